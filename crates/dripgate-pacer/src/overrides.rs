//! Workspace limits that are set while running. They win over the file until they are cleared.

use std::collections::BTreeMap;
use std::sync::Arc;

use dripgate_core::{Amount, Meter};

use crate::named_limits::NamedLimits;

/// One limit of one workspace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LimitKey {
    pub org: Arc<str>,
    pub workspace: Arc<str>,
    pub pool: Arc<str>,
    pub meter: Meter,
}

/// The limit per minute that each override sets.
pub type Overrides = BTreeMap<LimitKey, u64>;
/// A change of `None` clears the override.
pub type OverrideChanges = BTreeMap<LimitKey, Option<u64>>;

/// Lays the overrides of one workspace over its `limits`.
pub(crate) fn overlay(
    limits: &mut NamedLimits,
    overrides: &Overrides,
    org: &Arc<str>,
    workspace: &Arc<str>,
) {
    let first = LimitKey {
        org: org.clone(),
        workspace: workspace.clone(),
        pool: "".into(),
        meter: Meter::Requests,
    };
    for (key, &per_minute) in overrides.range(first..) {
        if key.org != *org || key.workspace != *workspace {
            break;
        }
        let of_pool = limits.by_pool.entry(key.pool.to_string()).or_insert(limits.others);
        of_pool.amounts[key.meter] = Some(Amount::PerMinute(per_minute));
    }
}
