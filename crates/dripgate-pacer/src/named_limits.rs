//! A scope's limits as settings state them, with pools by name.

use std::collections::BTreeMap;

use dripgate_core::{Limits, PoolId, PoolLimits, ScopeLimits, SpendCap};

/// The limits of an organization or a workspace, with pools by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamedLimits {
    /// The pools whose limits differ from `others`.
    pub by_pool: BTreeMap<String, Limits>,
    pub others: Limits,
    pub max_concurrent: Option<u32>,
    /// The cap on a month's spend.
    pub spend_cap: Option<SpendCap>,
    pub shadow: bool,
}

impl NamedLimits {
    pub fn of_pool(&self, pool: &str) -> &Limits {
        self.by_pool.get(pool).unwrap_or(&self.others)
    }

    /// The same limits for the engine, which knows pools by number.
    pub fn numbered(&self, mut pool_id: impl FnMut(&str) -> PoolId) -> ScopeLimits {
        let listed = self.by_pool.iter().map(|(pool, limits)| (pool_id(pool), *limits)).collect();
        ScopeLimits {
            pools: PoolLimits { listed, others: self.others },
            max_concurrent: self.max_concurrent,
            spend_caps: self.spend_cap.into_iter().collect(),
            shadow: self.shadow,
        }
    }
}
