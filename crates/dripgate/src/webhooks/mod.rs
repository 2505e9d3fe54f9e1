//! Tells webhooks when an alert fires and when it ends.
//!
//! Nothing is queued. Each second, the [`Notifier`] compares the alerts that fire with what each webhook has been
//! `told`, and sends the difference by `delivery`. What fails stays a difference, and so is tried again. The `saved`
//! state keeps a restart from sending anything twice. In a fleet, `fleet_sender` says which replica sends.

mod delivery;
mod fleet_sender;
mod saved;
mod told;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dripgate_config::Webhook;
use dripgate_wire::format::printable_text;
use futures_util::future::join_all;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::delivery::Undelivered;
pub use self::delivery::send_test_alert;
use self::fleet_sender::FleetSender;
use self::saved::{Saved, SavedFile};
use self::told::{Firing, Notice, Told};
use crate::fleet::SharedAlerts;
use crate::instance::Instance;
use crate::status::Status;
use crate::supervisor::supervised;

const ROUND_EVERY: Duration = Duration::from_secs(1);
/// A webhook gets no further notice in a round after this long, so that what it has got is soon saved.
const SENDING_TIME: Duration = Duration::from_secs(1);
/// A replica that is not the sender sends its own `store` alert once it has been cut off for this many
/// leases.
const LEASES_ALONE: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);

pub struct Notifier {
    instance: Arc<Instance>,
    status: Arc<Status>,
    fleet: Option<FleetSender>,
    file: SavedFile,
    state: Saved,
    receivers: Receivers,
    /// What a replica that is not the fleet's sender has said about being cut off.
    told_alone: Told,
}

/// Dropping this also stops the notifier, but does not wait for it.
pub struct RunningNotifier {
    stop: DropGuard,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Receivers {
    /// The webhooks whose last notice failed, by their ids.
    paused: HashMap<String, Pause>,
}

#[derive(Clone, Copy)]
struct Pause {
    length: Duration,
    until: Instant,
}

/// The notices that one webhook has taken in one round, and why it took no more.
struct Sent {
    done: Vec<Notice>,
    failure: Option<String>,
}

impl Notifier {
    /// Call this before the first sample of `status`. Returns `None` for a gateway that has no file.
    pub async fn start(
        instance: Arc<Instance>,
        status: Arc<Status>,
        fleet: Option<SharedAlerts>,
    ) -> Option<RunningNotifier> {
        let config = instance.config();
        let file = SavedFile::in_dir(config.data_dir.as_ref()?);
        let state = file.read().await;
        if !config.alerts.webhooks.is_empty() {
            status.restore_alerts(state.firing.clone()).await;
        }
        let fleet = fleet.map(FleetSender::new);
        let notifier = Notifier {
            instance,
            status,
            fleet,
            file,
            state,
            receivers: Receivers::default(),
            told_alone: Told::default(),
        };
        let stop = CancellationToken::new();
        let task = tokio::spawn(supervised("webhooks", notifier.run(stop.clone())));
        Some(RunningNotifier { stop: stop.drop_guard(), task })
    }

    /// A round is never cut short, because a notice that has arrived must also be saved.
    async fn run(mut self, stop: CancellationToken) {
        while stop.run_until_cancelled(sleep(ROUND_EVERY)).await.is_some() {
            let config = self.instance.config();
            if !config.alerts.webhooks.is_empty() {
                self.round(&config.alerts.webhooks).await;
            } else if !self.state.firing.is_empty() {
                // What is saved would go stale, and come back with the next webhook.
                self.state = Saved::default();
                self.file.write_if_changed(&self.state).await;
            }
        }
        if let Some(fleet) = &mut self.fleet {
            fleet.leave(&mut self.state.told).await;
        }
    }

    async fn round(&mut self, webhooks: &[Webhook]) {
        let own = self.status.firing_alerts().await;
        self.state.firing.clone_from(&own);
        let told = &mut self.state.told;
        let to_send = match &mut self.fleet {
            Some(fleet) => fleet.exchange(own, told).await,
            None => Some(Firing::of(own)),
        };
        if let Some(firing) = to_send {
            self.receivers.tell(webhooks, &firing, told).await;
        }
        self.file.write_if_changed(&self.state).await;
        // The sender may have died with the store, and a second message is better than none.
        let longest_silence = LEASES_ALONE * self.instance.config().store_lease;
        let is_alone = self
            .fleet
            .as_ref()
            .is_some_and(|fleet| fleet.is_cut_off_from_sender_for(longest_silence));
        let of_store =
            self.state.firing.iter().filter(|alert| is_alone && alert.subject.name == "store");
        self.receivers.tell(webhooks, &Firing::of(of_store.cloned()), &mut self.told_alone).await;
    }
}

impl RunningNotifier {
    /// Waits for the round under way, which takes some seconds at most.
    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

impl Receivers {
    async fn tell(&mut self, webhooks: &[Webhook], firing: &Firing, told: &mut Told) {
        told.keep_only(webhooks.iter().map(Webhook::id).collect());
        let mut due = Vec::new();
        for webhook in webhooks {
            let notices = told.update(&webhook.id(), firing);
            let is_paused =
                self.paused.get(&webhook.id()).is_some_and(|pause| pause.until > Instant::now());
            if !notices.is_empty() && !is_paused {
                due.push((webhook, notices));
            }
        }
        let sending = due
            .into_iter()
            .map(async |(webhook, notices)| (webhook, self.send(webhook, notices).await));
        for (webhook, Sent { done, failure }) in join_all(sending).await {
            for notice in done {
                told.note_sent(&webhook.id(), notice);
            }
            self.note_outcome(webhook, failure);
        }
    }

    async fn send(&self, webhook: &Webhook, notices: Vec<Notice>) -> Sent {
        let began = Instant::now();
        let mut done = Vec::new();
        for notice in notices.into_iter().take_while(|_| began.elapsed() < SENDING_TIME) {
            match delivery::send(webhook, &notice).await {
                Ok(()) => {}
                Err(Undelivered { cause, is_final: true }) => {
                    tracing::warn!(
                        "the {webhook} refuses the alert {}: {cause}",
                        printable_text(&notice.alert.subject.to_string())
                    );
                }
                Err(Undelivered { cause, .. }) => return Sent { done, failure: Some(cause) },
            }
            done.push(notice);
        }
        Sent { done, failure: None }
    }

    fn note_outcome(&mut self, webhook: &Webhook, failure: Option<String>) {
        let earlier = self.paused.remove(&webhook.id());
        let length = match (failure, earlier) {
            (None, None) => return,
            (None, Some(_)) => return tracing::info!("the {webhook} takes alerts again"),
            (Some(cause), None) => {
                tracing::warn!("the {webhook} fails, and is tried again until it answers: {cause}");
                FIRST_PAUSE
            }
            (Some(_), Some(earlier)) => LONGEST_PAUSE.min(2 * earlier.length),
        };
        self.paused.insert(webhook.id(), Pause { length, until: Instant::now() + length });
    }
}
