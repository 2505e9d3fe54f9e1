//! Where usage and state are written: a ledger, an emulator's memory, or nowhere.

use std::sync::Arc;

use dripgate_config::{Config, Role};
use dripgate_core::{SavedState, Time};
use dripgate_pacer::{OverrideChanges, Recovered, StateKey, UsageEntry};

use crate::ledger::{InMemoryUsage, Ledger, Receipt};

pub enum Accounting {
    Ledger(Ledger),
    /// An emulator with no file still answers the Admin API's usage reports.
    InMemory(InMemoryUsage),
    /// A gateway with no file keeps nothing.
    None,
}

impl Accounting {
    /// Also returns what an earlier run left in the ledger.
    pub fn open(config: &Config, role: Role) -> anyhow::Result<(Accounting, Recovered)> {
        let accounting = match (&config.data_dir, role) {
            (Some(dir), _) => {
                let (ledger, recovered) = Ledger::open(dir, role)?;
                return Ok((Accounting::Ledger(ledger), recovered));
            }
            (None, Role::Emulator) => Accounting::InMemory(InMemoryUsage::default()),
            (None, Role::Gateway) => Accounting::None,
        };
        Ok((accounting, Recovered::default()))
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        match self {
            Accounting::Ledger(ledger) => Some(ledger),
            Accounting::InMemory(_) | Accounting::None => None,
        }
    }

    /// `others_in_flight` says that more entries will follow soon, which are worth gathering.
    pub fn record(&self, entries: Vec<UsageEntry>, others_in_flight: bool) -> Receipt {
        match self {
            Accounting::Ledger(ledger) if !entries.is_empty() => {
                return ledger.record(entries, others_in_flight);
            }
            Accounting::InMemory(usage) => usage.record(&entries),
            Accounting::Ledger(_) | Accounting::None => {}
        }
        Receipt::default()
    }

    pub fn save(&self, state: Vec<(StateKey, SavedState)>, prune_at: Option<Time>) {
        if let Some(ledger) = self.ledger() {
            ledger.save(state, prune_at);
        }
    }

    pub fn set_overrides(&self, changes: &OverrideChanges) -> Receipt {
        self.ledger().map(|ledger| ledger.set_overrides(changes.clone())).unwrap_or_default()
    }

    /// Removes all that is known of an organization.
    pub fn forget(&self, org: &Arc<str>) -> Receipt {
        match self {
            Accounting::Ledger(ledger) => return ledger.forget(org.clone()),
            Accounting::InMemory(usage) => usage.forget(org),
            Accounting::None => {}
        }
        Receipt::default()
    }
}
