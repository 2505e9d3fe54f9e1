//! The task that keeps this replica's managed settings equal to the fleet's.
//!
//! The store numbers its changes, and a replica asks for those after the last that it has seen. If that
//! one is gone, or the store offers an entry that is outranked here, the store has lost data. The replica
//! then gives it every entry, as it also does when it starts. Entries merge by rank, so it does no harm if
//! all replicas do so at once.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::keys::fleet_wide_key;
use super::link::{ManagedCall, Task};
use super::replica::Replica;
use super::store::{LazyScript, Script};
use crate::managed::Entry;

static SCRIPT: LazyScript = LazyScript::new(|| Script::new(include_str!("managed.lua")));

/// A change that is made at another replica is in force here within about this time.
const PERIOD: Duration = Duration::from_millis(400);

/// Within this time, the running replicas have given a store that was emptied its entries back.
const REFILL_TIME: Duration = Duration::from_secs(1);

/// The store runs one command at a time, so no call reads or writes more entries than this.
const ENTRIES_PER_CALL: usize = 500;

pub(super) struct ManagedSync {
    replica: Arc<Replica>,
    wake: Arc<Notify>,
    seen: Option<SeenChange>,
    /// The entries that the store may lack.
    unsent: Vec<Entry>,
}

#[derive(Serialize)]
struct SeenChange {
    name: String,
    /// The number stays text, since Lua would write it back with too few digits.
    number: String,
}

impl ManagedSync {
    pub fn new(replica: Arc<Replica>) -> ManagedSync {
        let wake = replica.link.add_task(Task::ManagedSync).unwrap_or_default();
        let mut sync = ManagedSync { replica, wake, seen: None, unsent: Vec::new() };
        sync.send_all_again();
        sync
    }

    /// Learns what has changed while this replica was down. Call it before any request is served.
    pub async fn catch_up(&mut self) -> anyhow::Result<()> {
        let is_store_empty = self.call(&[]).await?.is_none_or(|entries| entries.is_empty());
        self.seen = None;
        if is_store_empty && self.replica.instance.config().has_admin_key() {
            sleep(REFILL_TIME).await;
        }
        self.sync(Vec::new()).await
    }

    pub async fn run(mut self) {
        let replica = self.replica.clone();
        loop {
            tokio::select! {
                () = self.wake.notified() => {}
                () = sleep(PERIOD) => {}
                () = replica.leaving.cancelled() => return,
            }
            let calls = mem::take(&mut replica.link.lock().managed_calls);
            let changes = calls.iter().filter_map(|call| call.change.clone()).collect();
            let synced = self.sync(changes).await.map_err(|error| replica.describe_failure(&error));
            match &synced {
                Ok(()) => replica.link.note_success(Task::ManagedSync),
                Err(cause) => replica.link.note_failure(Task::ManagedSync, cause.clone()),
            }
            for ManagedCall { outcome, .. } in calls {
                let _ = outcome.send(synced.clone());
            }
        }
    }

    /// Brings both copies in line, with `changes` in each. If this fails, it does not try them again.
    async fn sync(&mut self, mut changes: Vec<Entry>) -> anyhow::Result<()> {
        loop {
            let kept = self.unsent.len().saturating_sub(ENTRIES_PER_CALL);
            let entries = [&changes[..], &self.unsent[kept..]].concat();
            let Some(news) = self.call(&entries).await? else {
                self.seen = None;
                self.send_all_again();
                continue;
            };
            self.unsent.truncate(kept);
            let is_complete = news.len() < ENTRIES_PER_CALL;
            let has_outranked = self.replica.instance.merge_managed(&news);
            // The store has these changes now. It offers them back only in their turn.
            self.replica.instance.merge_managed(&mem::take(&mut changes));
            if has_outranked && self.unsent.is_empty() {
                self.send_all_again();
            }
            if is_complete && self.unsent.is_empty() {
                return Ok(());
            }
        }
    }

    /// Writes `entries`, and returns the store's next changes. Returns `None`, and writes nothing, if the
    /// store has lost data.
    async fn call(&mut self, entries: &[Entry]) -> anyhow::Result<Option<Vec<Entry>>> {
        let written = |entry: &Entry| json!({ "name": entry.name(), "rank": entry.rank(), "json": entry.to_json() });
        let entries: Vec<_> = entries.iter().map(written).collect();
        let argument = json!({ "entries": entries, "seen": self.seen, "most": ENTRIES_PER_CALL });
        let keys = ["managed", "managed_changes"].map(fleet_wide_key);
        let (has_lost_data, changes): (bool, Vec<Vec<String>>) =
            self.replica.store.run(&SCRIPT, &keys, argument.to_string().as_bytes()).await?;
        let mut news = Vec::new();
        for change in changes {
            let Ok([name, number, json]) = <[String; 3]>::try_from(change) else { continue };
            // An entry of a kind that a later release has added is left to that release.
            news.extend(serde_json::from_str::<Entry>(&json));
            self.seen = Some(SeenChange { name, number });
        }
        Ok((!has_lost_data).then_some(news))
    }

    fn send_all_again(&mut self) {
        self.unsent = self.replica.instance.identity.managed.read().entries().cloned().collect();
    }
}
