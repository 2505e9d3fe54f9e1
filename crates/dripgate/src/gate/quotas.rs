//! An upstream's limits outside any request: what it publishes, and what is known of them.

use std::sync::Arc;

use dripgate_core::{Link, Meter, PerMeter, Reservation};
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Model};

use super::routes::Kind;
use super::{Gate, Tenant, accounts};
use crate::ledger::{StateKey, StateOwner};
use dripgate_config::Upstream;

/// One of an upstream's quotas.
#[derive(Clone, Copy)]
pub enum Quota<'a> {
    /// That of a model, in fast mode or not.
    Model(&'a Model, bool),
    Counting,
}

/// What the platform and the file say of a quota.
pub(super) struct Terms {
    /// The upstream's name for it.
    pub pool: Arc<str>,
    pub reservation: Reservation,
    pub stated: PerMeter<Option<u64>>,
}

impl<'a> Quota<'a> {
    pub(super) fn of(model: &'a Model, kind: Kind) -> Quota<'a> {
        match kind {
            Kind::Counting => Quota::Counting,
            kind => Quota::Model(model, kind == Kind::Fast),
        }
    }

    pub(super) fn at(self, upstream: &Upstream) -> Terms {
        match self {
            Quota::Counting => Terms {
                pool: COUNT_TOKENS_POOL.into(),
                reservation: Reservation::None,
                stated: PerMeter::default(),
            },
            Quota::Model(model, fast) => Terms {
                pool: upstream.quota_pool(model, fast).into(),
                reservation: upstream.platform.reservation(model),
                stated: upstream.quota_of(model, fast).per_meter(),
            },
        }
    }
}

impl Gate {
    /// Sets limits of the upstream's own credential. A `quota` in the file wins over them.
    pub fn inform(&self, upstream: &Upstream, quota: Quota, limits: PerMeter<Option<u64>>) {
        let Terms { pool, reservation, stated } = quota.at(upstream);
        let owner = accounts::name_of(upstream);
        self.locked(|state, now| {
            let holder = (owner.clone(), None);
            let lane = state.accounts.lane(&mut state.engine, holder, pool.clone(), reservation);
            // First, so that a limit that has not changed keeps the level that it had.
            let key = StateKey { owner, holder: StateOwner::Upstream, pool };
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
            let Terms { pool, stated, .. } = Quota::Model(model, fast).at(upstream);
            let holder = (accounts::name_of(upstream), None);
            let learned = self.locked(|state, now| {
                let lane = *state.accounts.0.get(&holder)?.lanes.get(&*pool)?;
                Some(state.engine.view_lane(now, lane).buckets[meter]?.per_minute)
            });
            learned.or(stated[meter])
        };
        tenant.upstreams().filter_map(known).reduce(u64::saturating_add)
    }
}
