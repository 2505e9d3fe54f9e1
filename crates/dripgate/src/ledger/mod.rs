//! The ledger: usage, spend and the limits' state, in one SQLite file with one writer.

mod file;
mod in_memory;
mod overrides;
mod period;
mod reader;
mod stored_state;
mod tables;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use dripgate_core::{SavedState, Time};
use tokio::sync::oneshot;

pub use dripgate_pacer::{
    LimitKey, Month, OverrideChanges, Overrides, Recovered, RecoveredSpend, StateKey, StateOwner,
    UsageEntry, UsageKey, UsageTotals,
};
pub use file::path;
pub use in_memory::InMemoryUsage;
pub use period::{Period, Width};
pub use reader::{UsageRows, replica, usage};
use writer::{Inbox, Writer};

use dripgate_config::Role;

pub struct Ledger {
    pub path: PathBuf,
    /// Its name in a fleet.
    pub replica: Arc<str>,
    inbox: Arc<Inbox>,
}

/// Proof that entries will survive the death of the process.
#[derive(Debug, Default)]
#[must_use = "a reply's last byte waits for its receipt"]
pub struct Receipt {
    ledger: Option<oneshot::Receiver<()>>,
    store: Option<oneshot::Receiver<()>>,
}

impl From<oneshot::Receiver<()>> for Receipt {
    fn from(commit: oneshot::Receiver<()>) -> Receipt {
        Receipt { ledger: Some(commit), store: None }
    }
}

impl Receipt {
    /// Makes the receipt also wait for a call to a fleet's store.
    pub fn and_store(self, store: Option<oneshot::Receiver<()>>) -> Receipt {
        Receipt { store, ..self }
    }

    /// Also ends if the commit fails: a full disk must not stop traffic.
    pub async fn committed(self) {
        for commit in [self.ledger, self.store].into_iter().flatten() {
            let _ = commit.await;
        }
    }
}

impl Ledger {
    /// Opens or creates the ledger in `dir`. A file that cannot be used is left as it is.
    pub fn open(dir: &Path, role: Role, now: Time) -> anyhow::Result<(Ledger, Recovered)> {
        let (file, past) = file::open(dir, role, now)?;
        let (path, replica) = (file.path.clone(), file.replica.clone());
        Ok((Ledger { path, replica, inbox: Writer::start(file)? }, past))
    }

    /// `is_busy` says that other requests are in flight, whose entries are worth gathering.
    pub fn record(&self, entries: impl IntoIterator<Item = UsageEntry>, is_busy: bool) -> Receipt {
        let (commit, receipt) = oneshot::channel();
        self.inbox.post(|batch| {
            batch.entries.extend(entries);
            batch.is_busy |= is_busy;
            batch.receipts.push(commit);
        });
        receipt.into()
    }

    /// Stores `state`, rolls usage up and syncs the file to disk. To be called each second.
    pub fn save(&self, now: Time, state: Vec<(StateKey, SavedState)>) {
        self.inbox.post(|batch| {
            batch.state.extend(state);
            batch.sync_at = Some(now);
        });
    }

    pub fn set_overrides(&self, changes: OverrideChanges) -> Receipt {
        let (commit, receipt) = oneshot::channel();
        self.inbox.post(|batch| {
            batch.overrides.extend(changes);
            batch.receipts.push(commit);
        });
        receipt.into()
    }

    /// Removes all that is known of an organization.
    pub fn forget(&self, org: Arc<str>) -> Receipt {
        let (commit, receipt) = oneshot::channel();
        self.inbox.post(|batch| {
            batch.forget(org);
            batch.receipts.push(commit);
        });
        receipt.into()
    }

    /// Why writing fails, for as long as it does.
    pub fn failure(&self) -> Option<String> {
        self.inbox.failure()
    }

    /// Writes what is left and lets go of the file.
    pub async fn close(&self) {
        let (closed, receipt) = oneshot::channel();
        self.inbox.post(|batch| batch.closing = Some(closed));
        let _ = receipt.await;
    }
}
