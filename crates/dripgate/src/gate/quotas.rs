//! An upstream's limits outside any request: what it publishes, and what is known of them.

use std::sync::Arc;

use dripgate_core::{Link, Meter, PerMeter, Reservation};
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Model};

use super::{Gate, Tenant, accounts};
use crate::config::Upstream;
use crate::ledger::{Holder, StateKey};

/// One of an upstream's quotas.
#[derive(Clone, Copy)]
pub enum Quota<'a> {
    /// That of a model, in fast mode or not.
    Model(&'a Model, bool),
    Counting,
}

impl Gate {
    /// Sets limits of the upstream's own credential. A `quota` in the file wins over them.
    pub fn inform(&self, upstream: &Upstream, quota: Quota, limits: PerMeter<Option<u64>>) {
        let (pool, reservation, stated): (Arc<str>, _, _) = match quota {
            Quota::Counting => (COUNT_TOKENS_POOL.into(), Reservation::None, [None; 3]),
            Quota::Model(model, fast) => (
                upstream.quota_pool(model, fast).into(),
                upstream.platform.reservation(model),
                upstream.quota_of(model, fast),
            ),
        };
        let (owner, stated) = (accounts::name_of(upstream), PerMeter::from(stated));
        self.locked(|state, now| {
            let holder = (owner.clone(), None);
            let lane = state.accounts.lane(&mut state.engine, holder, pool.clone(), reservation);
            // First, so that a limit that has not changed keeps the level that it had.
            let key = StateKey { owner, holder: Holder::Upstream, pool };
            state.restore(now, &key, Link::Upstream(lane));
            state.engine.inform(now, lane, PerMeter::from_fn(|m| stated[m].or(limits[m])));
        });
    }

    /// One limit for `model`, summed over those of a workspace's upstreams where it is known.
    pub fn upstream_limit(
        &self,
        tenant: &Tenant,
        model: &Model,
        fast: bool,
        meter: Meter,
    ) -> Option<u64> {
        let known = |upstream: &Upstream| {
            let (holder, pool) =
                ((accounts::name_of(upstream), None), upstream.quota_pool(model, fast));
            let learned = self.locked(|state, now| {
                let lane = *state.accounts.0.get(&holder)?.lanes.get(&*pool)?;
                Some(state.engine.view_lane(now, lane).buckets[meter]?.per_minute)
            });
            learned.or(PerMeter::from(upstream.quota_of(model, fast))[meter])
        };
        tenant.upstreams().filter_map(known).reduce(u64::saturating_add)
    }
}
