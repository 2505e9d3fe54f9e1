//! The task that keeps this replica's records of objects equal to the fleet's.
//!
//! The store numbers its changes, and remembers the last that it has given to each replica. A replica
//! that has seen a later one knows that the store has lost data, and gives it every record again. While
//! replicas do so, the store cannot say that an id has no owner or that a batch has no claim, so each
//! sync counts as failed.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::keys::fleet_wide_key;
use super::replica::Replica;
use super::store::{LazyScript, Script};
use crate::ledger::Unshared;
use crate::objects::{Objects, SyncCall};
use crate::ownership::Object;

static SCRIPT: LazyScript = LazyScript::new(|| Script::new(include_str!("objects.lua")));

/// A batch's hold that is taken at another replica is in force here within about this time.
const PERIOD: Duration = Duration::from_millis(400);
/// Within this time, every running replica notices that the store has lost data.
const REFILL_TIME: Duration = Duration::from_secs(3);
/// The store runs one command at a time, so no call reads or writes much more than this.
const RECORDS_PER_CALL: usize = 500;
const BYTES_PER_CALL: usize = 1 << 20;

pub(super) struct ObjectSync {
    replica: Arc<Replica>,
    objects: Arc<Objects>,
    calls: mpsc::UnboundedReceiver<SyncCall>,
    /// The store has lost data, and this replica has not yet given it all that it has.
    is_refilling: bool,
}

struct StoreReply {
    has_lost_data: bool,
    is_refilling: bool,
    has_more: bool,
    seen: u64,
    news: Vec<Object>,
}

impl ObjectSync {
    /// Also learns what has changed while this replica was down. A failure of that is made good later.
    pub async fn start(replica: Arc<Replica>, objects: Arc<Objects>) -> ObjectSync {
        let mut sync =
            ObjectSync { replica, calls: objects.link_to_fleet(), objects, is_refilling: false };
        let _ = sync.sync(Vec::new()).await;
        sync
    }

    pub async fn run(mut self) {
        let replica = self.replica.clone();
        while !replica.leaving.is_cancelled() {
            let mut calls = Vec::new();
            tokio::select! {
                _ = self.calls.recv_many(&mut calls, usize::MAX) => {}
                () = sleep(PERIOD) => {}
                () = replica.leaving.cancelled() => {}
            }
            let proposals = calls.iter_mut().filter_map(|call| call.proposal.take()).collect();
            let synced = self.sync(proposals).await.map_err(|error| format!("{error:#}"));
            for SyncCall { outcome, .. } in calls {
                let _ = outcome.send(synced.clone());
            }
        }
    }

    async fn sync(&mut self, mut proposals: Vec<Object>) -> anyhow::Result<()> {
        let table = &self.objects.table;
        let mut was_refilling = false;
        loop {
            let Unshared { objects, seen, has_more } =
                table.unshared(RECORDS_PER_CALL, BYTES_PER_CALL).await?;
            let reply = self.call(&objects, &std::mem::take(&mut proposals), seen).await?;
            was_refilling |= reply.is_refilling;
            if reply.has_lost_data {
                self.is_refilling = true;
                table.note_all_unshared().await?;
                continue;
            }
            if reply.seen != seen {
                self.objects.merge(reply.news, Some(reply.seen)).await?;
            }
            if !objects.is_empty() {
                table.note_shared(objects).await?;
            }
            self.is_refilling &= has_more;
            if !has_more && !reply.has_more {
                ensure!(!was_refilling, "the store has lost data, and is being given it back");
                return Ok(());
            }
        }
    }

    async fn call(
        &self,
        records: &[Object],
        proposals: &[Object],
        seen: u64,
    ) -> anyhow::Result<StoreReply> {
        let argument = json!({
            "replica": &*self.replica.name.replica,
            // The number is text, since Lua would write it back with too few digits.
            "seen": seen.to_string(),
            "records": records.iter().map(as_argument).collect::<Value>(),
            "proposals": proposals.iter().map(as_argument).collect::<Value>(),
            "is_refilling": self.is_refilling,
            "refill_millis": REFILL_TIME.as_millis(),
            "most": RECORDS_PER_CALL,
            "most_bytes": BYTES_PER_CALL,
        });
        let names =
            ["objects", "object_changes", "object_expiry", "object_readers", "objects_refilling"];
        let keys = names.map(fleet_wide_key);
        let (has_lost_data, is_refilling, has_more, seen, news): (
            bool,
            bool,
            bool,
            u64,
            Vec<String>,
        ) = self.replica.store.run(&SCRIPT, &keys, argument.to_string().as_bytes()).await?;
        // A record of a kind that a later release has added is left to that release.
        let news = news.iter().filter_map(|json| serde_json::from_str(json).ok()).collect();
        Ok(StoreReply { has_lost_data, is_refilling, has_more, seen, news })
    }
}

fn as_argument(object: &Object) -> Value {
    json!({
        "name": object.id.to_string(),
        "rank": object.state.rank(),
        "forget_at": object.forget_at,
        "json": object.to_json(),
    })
}
