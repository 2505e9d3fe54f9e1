//! The one thread that writes the ledger. Whatever arrives during a commit shares the next one.

use std::collections::HashMap;
use std::fs::File;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{SavedState, Time};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::file::LedgerFile;
use super::{OverrideChanges, StateKey, UsageEntry, overrides, tables};

/// While other requests are in flight, entries gather for this long after a commit: a commit
/// costs about as much as the rest of a request. A lone request waits for nothing.
const GATHER: Duration = Duration::from_millis(1);

/// What waits to be written.
#[derive(Default)]
pub(super) struct Batch {
    pub forgotten: Vec<Arc<str>>,
    pub entries: Vec<UsageEntry>,
    pub state: HashMap<StateKey, SavedState>,
    pub overrides: OverrideChanges,
    /// Dropped once the batch has been tried.
    pub receipts: Vec<oneshot::Sender<()>>,
    pub is_busy: bool,
    pub sync_at: Option<Time>,
    pub closing: Option<oneshot::Sender<()>>,
}

impl Batch {
    fn is_due(&self) -> bool {
        !self.receipts.is_empty() || self.sync_at.is_some() || self.closing.is_some()
    }

    pub fn forget(&mut self, org: Arc<str>) {
        self.entries.retain(|entry| entry.key.org != org);
        self.state.retain(|key, _| key.name != org);
        self.overrides.retain(|key, _| key.org != org);
        self.forgotten.push(org);
    }

    /// Leaves one entry for each account and minute.
    fn condense(&mut self) {
        fn key(entry: &UsageEntry) -> impl Ord {
            let account = &entry.key;
            (entry.minute, entry.month, &account.org, &account.workspace, &account.model)
        }
        self.entries.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
        self.entries.dedup_by(|next, kept| {
            let is_same = key(next) == key(kept);
            if is_same {
                kept.totals += next.totals;
            }
            is_same
        });
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    /// `None` once the writer has stopped.
    batch: Mutex<Option<Batch>>,
    posted: Condvar,
    failure: Mutex<Option<String>>,
}

impl Inbox {
    pub fn post(&self, add: impl FnOnce(&mut Batch)) {
        if self.batch.lock().as_mut().map(add).is_some() {
            self.posted.notify_one();
        }
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    fn take(&self) -> Batch {
        let mut batch = self.batch.lock();
        self.posted.wait_while(&mut batch, |batch| !batch.as_ref().is_some_and(Batch::is_due));
        let taken = batch.take().unwrap_or_default();
        *batch = taken.closing.is_none().then(Batch::default);
        taken
    }
}

pub(super) struct Writer {
    file: LedgerFile,
    inbox: Arc<Inbox>,
    /// What could not be written yet. Condensing keeps it small however long the disk is full.
    owed: Batch,
    pruned_in_minute: u64,
}

impl Writer {
    pub fn start(file: LedgerFile) -> std::io::Result<Arc<Inbox>> {
        let inbox = Arc::new(Inbox { batch: Some(Batch::default()).into(), ..Inbox::default() });
        let writer =
            Writer { file, inbox: inbox.clone(), owed: Batch::default(), pruned_in_minute: 0 };
        std::thread::Builder::new().name("ledger".into()).spawn(|| writer.run())?;
        Ok(inbox)
    }

    fn run(mut self) {
        let closed = loop {
            let mut batch = self.inbox.take();
            batch.forgotten.drain(..).for_each(|org| self.owed.forget(org));
            self.owed.overrides.append(&mut batch.overrides);
            self.owed.entries.append(&mut batch.entries);
            self.owed.state.extend(mem::take(&mut batch.state));
            // A disk that fails is tried again each second, and not for each request.
            let is_failing = self.inbox.failure.lock().is_some();
            let committed = (!is_failing || batch.sync_at.is_some()).then(|| self.commit());
            batch.receipts.clear();
            if let Some(committed) = committed {
                let synced = committed
                    .map_err(Into::into)
                    .and_then(|()| batch.sync_at.map_or(Ok(()), |t| self.sync(t)));
                self.report(synced);
            }
            if let Some(closed) = batch.closing {
                break closed;
            }
            if batch.is_busy {
                std::thread::sleep(GATHER);
            }
        };
        let lost: u64 = self.owed.entries.iter().map(|entry| entry.totals.requests).sum();
        if lost > 0 {
            tracing::error!("{lost} requests are missing from the ledger");
        }
        drop(self);
        drop(closed);
    }

    fn commit(&mut self) -> rusqlite::Result<()> {
        self.owed.condense();
        let Batch { forgotten, entries, state, overrides, .. } = &self.owed;
        let is_only_usage = forgotten.is_empty() && state.is_empty() && overrides.is_empty();
        if let ([entry], true) = (&entries[..], is_only_usage) {
            // A single statement is its own transaction.
            tables::append(&self.file.connection, entry)?;
        } else {
            let db = self.file.connection.transaction()?;
            forgotten.iter().try_for_each(|org| tables::forget(&db, org))?;
            entries.iter().try_for_each(|entry| tables::append(&db, entry))?;
            state.iter().try_for_each(|(key, memory)| tables::keep(&db, key, memory))?;
            overrides.iter().try_for_each(|(key, &figure)| overrides::write(&db, key, figure))?;
            db.commit()?;
        }
        self.owed = Batch::default();
        Ok(())
    }

    fn sync(&mut self, now: Time) -> anyhow::Result<()> {
        let db = self.file.connection.transaction()?;
        tables::fold(&db)?;
        if mem::replace(&mut self.pruned_in_minute, now.minute()) != now.minute() {
            tables::prune(&db, now)?;
        }
        db.commit()?;
        let (_, logged, copied): (i64, i64, i64) =
            self.file
                .connection
                .query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.try_into())?;
        // A checkpoint syncs the log first, unless a reader keeps it from running.
        if copied < logged {
            File::open(self.file.path.with_extension("sqlite3-wal"))?.sync_data()?;
        }
        Ok(())
    }

    fn report(&self, outcome: anyhow::Result<()>) {
        let (mut failure, path) = (self.inbox.failure.lock(), self.file.path.display());
        match (&*failure, &outcome) {
            (None, Err(error)) => tracing::error!(
                "cannot write the ledger {path}: {error}. Limits and spend caps still hold, and \
                 usage is kept in memory until it can be written"
            ),
            (Some(_), Ok(())) => tracing::info!("the ledger {path} has caught up"),
            _ => {}
        }
        *failure = outcome.err().map(|error| error.to_string());
    }
}
