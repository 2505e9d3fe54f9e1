//! Workspace limits that are set while running. They win over the file until they are cleared.

use std::sync::Arc;

use dripgate_core::{Amount, Meter, Time};

use super::state::State;
use super::{Gate, Tenant};
use crate::ledger::{LimitKey, OverrideChanges, Overrides, Receipt};
use dripgate_config::NamedLimits;

impl Gate {
    pub fn overrides(&self) -> Overrides {
        self.locked(|state, _| state.roster.overrides.clone())
    }

    /// Puts the changes in force at once. Levels are kept, as in a reload.
    pub fn set_overrides(&self, changes: OverrideChanges) -> Receipt {
        self.locked(|state, now| {
            let shared = state.fleet.as_mut().map(|outbox| outbox.share_overrides(&changes));
            self.change_overrides(state, now, changes).and(shared.unwrap_or_default())
        })
    }

    /// Under the lock, so that the ledger gets changes in the order that they took effect.
    pub(super) fn change_overrides(
        &self,
        state: &mut State,
        now: Time,
        changes: OverrideChanges,
    ) -> Receipt {
        state.roster.change_overrides(&mut state.engine, now, &changes);
        self.ledger.as_ref().map(|ledger| ledger.set_overrides(changes)).unwrap_or_default()
    }

    /// A workspace's own limits as they are in force.
    pub fn fence_of(&self, tenant: &Tenant) -> NamedLimits {
        self.locked(|state, _| state.roster.limits(tenant.row, tenant.settings()))
    }
}

/// Lays the overrides of one workspace over its `limits`.
pub(super) fn overlay(limits: &mut NamedLimits, overrides: &Overrides, org: &str, workspace: &str) {
    let (org, workspace) = (Arc::from(org), Arc::from(workspace));
    let first = LimitKey { org, workspace, pool: "".into(), meter: Meter::Requests };
    let is_its = |key: &LimitKey| key.org == first.org && key.workspace == first.workspace;
    for (key, &figure) in overrides.range(&first..).take_while(|(key, _)| is_its(key)) {
        let limits = limits.by_pool.entry(key.pool.to_string()).or_insert(limits.others);
        limits.amounts[key.meter] = Some(Amount::PerMinute(figure));
    }
}
