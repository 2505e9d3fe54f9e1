//! Makes the records of new objects, and keeps those in memory that are to be stored later.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use dripgate_core::Time;
use dripgate_pacer::Workspace;
use dripgate_wire::objects::{CONTAINER_LIFETIME, ObjectId, ObjectKind};
use dripgate_wire::{batch, thread};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Object, State};

/// While the ledger fails, this many records wait in memory. Only a batch's are kept beyond that.
const MOST_UNSTORED: usize = 100_000;
/// A record outlasts its object by this much, so that no clock's error leaves a live object unowned.
const MARGIN: Duration = Duration::from_hours(24);
/// A thread's lifetime starts again when its id is used, so its record is kept for several lifetimes.
const THREAD_KEPT: Duration = thread::LIFETIME.saturating_mul(6);

#[derive(Default)]
pub struct NewObjects {
    last_created_micros: AtomicU64,
    unstored: Mutex<HashMap<ObjectId, Object>>,
    /// Notified when there is something to store.
    pub noted: Notify,
}

impl NewObjects {
    /// Makes the record of an object that `workspace` has just created at `upstream`.
    pub fn record(&self, now: Time, id: ObjectId, workspace: &Workspace, upstream: &str) -> Object {
        // Lists are in the order of creation, so no two records get the same time.
        self.last_created_micros.fetch_max(now.as_micros(), Ordering::Relaxed);
        let object = Object {
            id,
            org: workspace.org_name.to_string(),
            workspace: workspace.name().to_string(),
            upstream: upstream.to_owned(),
            created_micros: self.last_created_micros.fetch_add(1, Ordering::Relaxed),
            forget_at: None,
            state: State::Done,
            batch: None,
            is_orphan: false,
        };
        match object.id.kind {
            ObjectKind::File => object,
            ObjectKind::Batch => object.kept_for(batch::RESULTS_KEPT + MARGIN),
            ObjectKind::Container => object.kept_for(CONTAINER_LIFETIME + MARGIN),
            ObjectKind::Thread => object.kept_for(THREAD_KEPT),
        }
    }

    /// Queues `object` to be stored. This replica finds it at once, even while the ledger fails.
    pub fn note(&self, object: Object) {
        let mut unstored = self.unstored.lock();
        let is_news = match unstored.get(&object.id) {
            Some(known) => known.state.rank() < object.state.rank(),
            None => unstored.len() < MOST_UNSTORED || object.id.kind == ObjectKind::Batch,
        };
        if is_news {
            unstored.insert(object.id.clone(), object);
            self.noted.notify_one();
        }
    }

    pub fn find(&self, id: &ObjectId) -> Option<Object> {
        self.unstored.lock().get(id).cloned()
    }

    pub fn unstored(&self) -> Vec<Object> {
        self.unstored.lock().values().cloned().collect()
    }

    /// Forgets the records that have been `stored`, unless a later state has been noted since.
    pub fn forget(&self, stored: &[Object]) {
        let mut unstored = self.unstored.lock();
        for object in stored {
            if unstored.get(&object.id).is_some_and(|known| known.state == object.state) {
                unstored.remove(&object.id);
            }
        }
    }
}
