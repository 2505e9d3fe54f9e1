//! Which upstream a request goes to: the first with room, unless its prefix is cached at another.

use super::Upstreams;
use crate::demand::Demand;
use crate::ids::UpstreamPoolId;
use crate::meter::Load;
use crate::request::PositionSet;
use crate::time::Time;
use crate::verdict::{Cause, Obstacle, Rule, ScopeKind};

/// The upstream pools that may serve one request, in order of preference.
#[derive(Clone, Copy)]
pub(crate) struct Candidates<'a> {
    pub listed: &'a [UpstreamPoolId],
    pub excluded: PositionSet,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Choice {
    pub pool: Option<UpstreamPoolId>,
    /// If no pool has room, the obstacle that may clear first.
    pub obstacle: Option<Obstacle>,
    /// When the choice is worth making again.
    pub check_again: Option<Time>,
}

impl Candidates<'_> {
    pub fn iter(self) -> impl Iterator<Item = UpstreamPoolId> {
        let allowed = move |&(position, _): &(usize, _)| !self.excluded.contains(position);
        self.listed.iter().copied().enumerate().filter(allowed).map(|(_, pool)| pool)
    }

    /// `enough` is the `max_tokens` to advise if a reservation is in the way.
    pub fn choose(
        self,
        upstreams: &Upstreams,
        now: Time,
        demand: &Demand,
        enough: Option<u64>,
    ) -> Choice {
        let avoided_until = |pool| upstreams.account_of(pool).avoided_until(now);
        let healthy = self.iter().filter(|&pool| avoided_until(pool).is_none()).count() as i64;
        let obstacle_at = |id: UpstreamPoolId| {
            // With nowhere better to go, an upstream in trouble is tried all the same.
            if let Some(until) = avoided_until(id)
                && healthy > 0
            {
                let rule = Rule::UpstreamSaid { cause: Cause::Overloaded, limit: None };
                return Some(Obstacle { scope: ScopeKind::Upstream, rule, until: Some(until) });
            }
            let share = Demand {
                load: demand.load_at(id),
                ahead: Load::from_fn(|meter| demand.ahead[meter] / healthy.max(1)),
                ..*demand
            };
            upstreams.pools[id].check(now, upstreams.account_of(id), &share, enough)
        };

        if let Some(cached_at) = demand.preference.cached_at
            && healthy > 1
            && self.iter().any(|pool| pool == cached_at)
            && avoided_until(cached_at).is_none()
        {
            let latest = demand.preference.wait_for_cache_until;
            let obstacle = obstacle_at(cached_at);
            let check_again = obstacle.map(|obstacle| obstacle.until.unwrap_or(latest));
            if check_again.is_none_or(|at| now < at && at <= latest) {
                return Choice { pool: Some(cached_at), obstacle, check_again };
            }
        }
        let mut soonest = Choice::default();
        for pool in self.iter() {
            let Some(obstacle) = obstacle_at(pool) else {
                return Choice { pool: Some(pool), ..Choice::default() };
            };
            soonest.check_again = soonest.check_again.into_iter().chain(obstacle.until).min();
            if soonest.obstacle.is_none_or(|known| obstacle.earliest() < known.earliest()) {
                soonest.pool = Some(pool);
                soonest.obstacle = Some(obstacle);
            }
        }
        soonest
    }
}
