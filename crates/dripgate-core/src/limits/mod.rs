//! The limits that an operator configures, one rule to a file.
//!
//! A rule has a `check`, which says what stands in a request's way, and beside it `terms`, which
//! state the same comparison for a fleet's store. `batches` needs none, because each replica knows of
//! every batch. `profile` is no rule: it holds what replies have shown
//! of a scope's traffic, which the rules use to size a request.

mod batches;
mod bucket_set;
mod launch;
mod profile;
mod ramp;
mod slots;
mod spend;

pub use self::batches::{BatchExcess, BatchHold};
pub(crate) use bucket_set::{BucketSet, Ceiling};
pub(crate) use launch::Launch;
pub(crate) use profile::TrafficProfile;
pub(crate) use ramp::RampLimit;
pub(crate) use slots::Slots;
pub(crate) use spend::{Hold, PeriodSpend, Spend};

use crate::demand::Demand;
use crate::fleet::Sharing;
use crate::ids::{PoolId, ScopeId};
use crate::policy::ScopePolicy;
use crate::time::Time;
use crate::verdict::{Obstacle, Rule, ScopeKind};

/// One request at one scope of its chain, which is what every rule is asked about.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub now: Time,
    pub scope: ScopeId,
    pub kind: ScopeKind,
    pub policy: &'a ScopePolicy,
    pub sharing: Sharing,
    pub pool: PoolId,
    pub demand: &'a Demand,
}

impl Question<'_> {
    fn obstacle(&self, rule: Rule, until: Option<Time>) -> Obstacle {
        Obstacle::configured(self.kind, rule, until)
    }

    /// A bound for a fleet's store. A scope in shadow mode sets none, since it refuses nothing.
    fn enforced(&self, bound: i128) -> Option<i128> {
        if self.policy.limits.shadow { None } else { Some(bound) }
    }
}
