//! From a scope's `limits` entries and its tier to the limits of every pool.

use std::collections::BTreeMap;

use dripgate_core::{Amount, BudgetPeriod, Limits, Money, SpendCap};
use dripgate_pacer::NamedLimits;
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Catalog, Pool, Tier, UNKNOWN_POOL};

use super::METERS;

/// A scope's limits as they were written, before a tier fills the gaps.
#[derive(Clone, Debug, Default)]
pub(super) struct Stated {
    /// By pool name. The `"*"` entry is that of the unknown models' pool.
    pub entries: BTreeMap<String, Limits>,
    pub max_concurrent: Option<u32>,
    pub monthly_spend: Option<Money>,
    pub shadow: bool,
}

impl Stated {
    /// Puts each of rpm, itpm and otpm that is given in place for every model.
    pub fn override_models(&mut self, amounts: [Option<Amount>; 3]) {
        self.entries.entry(UNKNOWN_POOL.into()).or_default();
        for (_, entry) in self.entries.iter_mut().filter(|(pool, _)| *pool != COUNT_TOKENS_POOL) {
            for ((meter, _), amount) in METERS.into_iter().zip(amounts) {
                entry.amounts[meter] = amount.or(entry.amounts[meter]);
            }
        }
    }

    pub fn resolve(&self, catalog: &Catalog, tier: Option<Tier>) -> NamedLimits {
        let limits_of = |pool: &Pool| {
            let published = tier.map_or([None; 3], |tier| catalog.tier_limits(tier, pool).into());
            over_tier(self.entry_for(pool), published)
        };
        let others = catalog.pool(UNKNOWN_POOL).map(limits_of).unwrap_or_default();
        let by_pool = catalog.pools().filter_map(|pool| {
            let limits = limits_of(pool);
            (limits != others).then(|| (pool.name.clone(), limits))
        });
        let tier_cap = tier.and_then(|tier| catalog.tier_spend_cap(tier));
        let caps = [(tier_cap, true), (self.monthly_spend, false)].into_iter().filter_map(
            |(amount, set_by_tier)| {
                Some(SpendCap { period: BudgetPeriod::Month, amount: amount?, set_by_tier })
            },
        );
        NamedLimits {
            by_pool: by_pool.collect(),
            others,
            max_concurrent: self.max_concurrent,
            spend_cap: caps.min_by_key(|cap| cap.amount),
            shadow: self.shadow,
        }
    }

    fn entry_for(&self, pool: &Pool) -> Limits {
        let wildcard = (pool.name != COUNT_TOKENS_POOL).then_some(UNKNOWN_POOL);
        let names = [Some(pool.name.as_str()), pool.fast_of.as_deref(), wildcard];
        let entry = names.into_iter().flatten().find_map(|name| self.entries.get(name));
        entry.copied().unwrap_or_default()
    }
}

/// A figure that is left out is the tier's, and a share is a share of the tier's.
pub(super) fn over_tier(mut limits: Limits, published: [Option<u64>; 3]) -> Limits {
    for ((meter, _), published) in METERS.into_iter().zip(published) {
        let stated = limits.amounts[meter];
        let figure = stated.map_or(published, |amount| amount.resolve(published));
        limits.amounts[meter] = figure.map(Amount::PerMinute).or(stated);
    }
    limits
}
