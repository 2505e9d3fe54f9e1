//! The task that watches every unbooked batch until it ends, whether or not a caller asks for it.
//!
//! Each replica of a fleet follows all of the fleet's batches, so none depends on the replica that sent it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::Time;
use dripgate_wire::batch::LONGEST_RUN;
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::booking::{Booking, Bookings};
use super::orphans::OrphanSearch;
use super::own_calls::{OwnCalls, has_ended};
use crate::objects::{Objects, UnbookedBatch};
use crate::ownership::{Object, State};

const PERIOD: Duration = Duration::from_secs(15);
/// A batch that must have ended is given up when it has been tried in vain for this long.
const LONGEST_FAILURE: Duration = Duration::from_hours(1);

pub struct Follower {
    objects: Arc<Objects>,
    own_calls: OwnCalls,
    bookings: Arc<Bookings>,
    orphans: OrphanSearch,
    /// The bookings that this task has started, by the id of their batch.
    started: HashMap<String, Booking>,
    /// Since when each batch could not be followed, by its id.
    failing_since: HashMap<String, Time>,
}

/// What a look at the upstream has shown of one batch.
enum Finding {
    NothingToDo,
    Ended,
    Failure(String),
}

impl Follower {
    pub(super) fn new(
        objects: Arc<Objects>,
        own_calls: OwnCalls,
        bookings: Arc<Bookings>,
    ) -> Follower {
        Follower {
            orphans: OrphanSearch::new(objects.clone(), own_calls.clone(), bookings.clone()),
            objects,
            own_calls,
            bookings,
            started: HashMap::new(),
            failing_since: HashMap::new(),
        }
    }

    /// Looks at every unbooked batch once in each [`PERIOD`]. It never returns.
    pub async fn run(mut self) {
        let instance = self.objects.instance.clone();
        loop {
            let next_round = instance.clock().now() + PERIOD;
            self.look_at_all().await;
            instance.clock().sleep_until(next_round).await;
        }
    }

    async fn look_at_all(&mut self) {
        let batches = self.objects.all_unbooked();
        let ids: HashSet<&String> = batches.iter().map(|batch| &batch.object.id.id).collect();
        self.started.retain(|id, _| ids.contains(id));
        self.failing_since.retain(|id, _| ids.contains(id));
        if batches.iter().all(|batch| batch.object.state != State::Submitted) {
            self.orphans.forget_candidates();
        }
        let mut by_upstream = HashMap::<&str, Vec<&UnbookedBatch>>::new();
        for batch in &batches {
            by_upstream.entry(&batch.object.upstream).or_default().push(batch);
        }
        let findings =
            join_all(by_upstream.into_values().map(|there| self.look_at_upstream(there))).await;
        for (batch, finding) in findings.into_iter().flatten() {
            let id = &batch.id.id;
            match finding {
                Finding::NothingToDo => drop(self.failing_since.remove(id)),
                Finding::Failure(cause) => self.note_failure(batch, &cause).await,
                Finding::Ended => {
                    // A booking is awaited only once it is over, so that a long one holds up no other.
                    if let Some(Err(cause)) =
                        self.started.get(id).and_then(|it| it.clone().now_or_never())
                    {
                        self.note_failure(batch, &cause).await;
                    }
                    self.started.insert(id.clone(), self.bookings.start(id));
                }
            }
        }
    }

    /// `batches` are all at one upstream.
    async fn look_at_upstream<'a>(
        &self,
        batches: Vec<&'a UnbookedBatch>,
    ) -> Vec<(&'a Object, Finding)> {
        let (mut submitted, created): (Vec<_>, Vec<_>) =
            batches.into_iter().partition(|batch| batch.object.state == State::Submitted);
        let created: Vec<&Object> = created.into_iter().map(|batch| &*batch.object).collect();
        let described = self.own_calls.describe_all(&created).await;
        let mut findings = Vec::new();
        for batch in created {
            let finding = match described.as_ref().map(|described| described.get(&batch.id.id)) {
                Ok(Some(description)) if has_ended(description) => Finding::Ended,
                Ok(Some(_)) => Finding::NothingToDo,
                Ok(None) if self.own_calls.upstream(&batch.upstream).is_err() => Finding::Failure(
                    format!("its upstream {} has left the configuration", batch.upstream),
                ),
                Ok(None) => {
                    Finding::Failure(format!("the upstream {} does not have it", batch.upstream))
                }
                Err(error) => Finding::Failure(error.message.clone()),
            };
            findings.push((batch, finding));
        }
        // Creations with the same custom ids are paired with their batches in the order of time.
        submitted.sort_by_key(|batch| batch.object.created_micros);
        for batch in submitted {
            if let Err(error) = self.orphans.resolve(batch).await {
                findings.push((&*batch.object, Finding::Failure(format!("{error:#}"))));
            }
        }
        findings
    }

    /// Reports the first failure of a batch, and gives the batch up once there is no hope for it.
    async fn note_failure(&mut self, batch: &Object, cause: &str) {
        let now = self.objects.instance.clock().calendar_now();
        let Object { id, org, workspace, .. } = batch;
        let since = *self.failing_since.entry(id.id.clone()).or_insert_with(|| {
            tracing::warn!(
                "cannot follow the {id} of {org}/{workspace}, whose hold stays for now: {cause}"
            );
            now
        });
        if now < since.max(batch.created() + LONGEST_RUN) + LONGEST_FAILURE {
            return;
        }
        let (given_up, consequence) = if batch.state == State::Submitted {
            (self.objects.store(vec![batch.deleted(now)]).await.is_ok(), "nothing is booked")
        } else if self.bookings.is_claimed_elsewhere(batch) {
            (self.objects.store(vec![batch.booked()]).await.is_ok(), "its cost may be missing")
        } else {
            (self.bookings.start_estimate(&id.id).await.is_ok(), "its expected cost is booked")
        };
        if given_up {
            tracing::error!(
                "the {id} of {org}/{workspace} is given up, and {consequence}: {cause}"
            );
        }
    }
}
