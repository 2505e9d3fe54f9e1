//! Whether this replica is the one that sends the fleet's alerts, and which alerts those are.
//!
//! An alert fires in a fleet while it fires at any replica. Every replica keeps a copy of what has been told, so
//! any can take over, and a store that is emptied gets it back. While the store is away, the last sender goes on.

use std::time::Duration;

use tokio::time::Instant;

use super::told::{Firing, Told};
use crate::fleet::{AlertsAnswer, AlertsCall, SharedAlerts};
use crate::status::report::Alert;

/// A new sender waits this long, so that the others can give an emptied store their alerts and their copies.
const TAKEOVER_TIME: Duration = Duration::from_secs(3);

pub(super) struct FleetSender {
    store: SharedAlerts,
    /// From when this replica sends, if it is the sender.
    sends_from: Option<Instant>,
    /// The alerts that this replica last published.
    own: Vec<Alert>,
    /// The other replicas' alerts, as the store last gave them.
    others: Vec<Alert>,
    version_in_store: u64,
    last_answer: Instant,
}

impl FleetSender {
    pub fn new(store: SharedAlerts) -> FleetSender {
        FleetSender {
            store,
            sends_from: None,
            own: Vec::new(),
            others: Vec::new(),
            version_in_store: 0,
            last_answer: Instant::now(),
        }
    }

    /// Publishes this replica's `own` alerts. Returns the fleet's if this replica is to send them.
    pub async fn exchange(&mut self, own: Vec<Alert>, told: &mut Told) -> Option<Firing> {
        self.own = Firing::of(own).most_important().into_iter().cloned().collect();
        self.call(told, false).await;
        let is_sending = self.sends_from.is_some_and(|from| from <= Instant::now());
        is_sending.then(|| Firing::of(self.own.iter().chain(&self.others).cloned()))
    }

    pub fn is_cut_off_from_sender_for(&self, span: Duration) -> bool {
        self.sends_from.is_none() && self.last_answer.elapsed() >= span
    }

    /// Gives the store what has last been told, and lets another replica take over at once.
    pub async fn leave(&mut self, told: &mut Told) {
        if self.sends_from.is_some() {
            self.call(told, true).await;
        }
    }

    async fn call(&mut self, told: &mut Told, is_leaving: bool) {
        let call = AlertsCall {
            firing: serde_json::to_string(&self.own).unwrap_or_default(),
            version: told.version,
            told: (told.version > self.version_in_store)
                .then(|| serde_json::to_string(told).unwrap_or_default()),
            is_leaving,
        };
        // A failure is not logged here, because the alert `store` reports it.
        let Ok(answer) = self.store.exchange(call).await else { return };
        let AlertsAnswer { is_sender, had_no_sender, others, version, newer_told } = answer;
        self.last_answer = Instant::now();
        self.version_in_store = version;
        if let Some(newer) = newer_told.and_then(|json| serde_json::from_str(&json).ok()) {
            *told = newer;
        }
        let of_replica =
            |json: &String| serde_json::from_str::<Vec<Alert>>(json).unwrap_or_default();
        self.others = others.iter().flat_map(of_replica).collect();
        if !is_sender {
            self.sends_from = None;
        } else if had_no_sender || self.sends_from.is_none() {
            self.sends_from = Some(Instant::now() + TAKEOVER_TIME);
        }
    }
}
