//! Which upstream a request goes to.
//!
//! A request goes to the first of its upstreams that has room, with three exceptions. An upstream that
//! is failing is passed over, unless all the others have failed more often. An upstream that has just
//! failed this request is tried last. A request waits a little for the upstream
//! that has its prefix cached.
//!
//! A request that waits for one upstream, because the others cannot serve it, has [`Precedence`] there.

use super::Upstreams;
use super::health::Outage;
use super::pool::Blocker;
use crate::demand::Demand;
use crate::ids::{ScopeId, Ticket, UpstreamPoolId};
use crate::meter::Load;
use crate::policy::Priority;
use crate::request::PositionSet;
use crate::time::Time;
use crate::verdict::{Obstacle, ScopeKind};

/// The upstream pools that may serve one request, in order of preference.
#[derive(Clone, Copy)]
pub(crate) struct Candidates<'a> {
    pub listed: &'a [UpstreamPoolId],
    pub excluded: PositionSet,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Choice {
    /// The pool that has room, or else the one at which the request waits.
    pub pool: Option<UpstreamPoolId>,
    /// If no pool has room, the obstacle that may clear first.
    pub obstacle: Option<Obstacle>,
    /// When the choice is worth making again.
    pub check_again: Option<Time>,
    /// Requests outside this scope might find room where this one has found none, and must not wait for it.
    pub reach: ScopeKind,
}

/// The room that an upstream pool keeps for a waiting request which has fewer upstreams than others.
/// Without it, smaller requests that could go elsewhere would take every refill.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Precedence {
    pub ticket: Ticket,
    pub priority: Priority,
    pub load: Load,
    /// The number of upstreams that can serve the request.
    pub upstreams: usize,
}

/// One request's view of its upstreams at one moment.
struct Chooser<'a> {
    upstreams: &'a Upstreams,
    now: Time,
    demand: &'a Demand,
    advised_max_tokens: Option<u64>,
    /// The fewest rounds of failure among the candidates. It is zero if one of them is well.
    fewest_rounds: u32,
    /// The number of candidates that are not avoided.
    usable: i64,
}

impl Candidates<'_> {
    pub fn iter(self) -> impl Iterator<Item = UpstreamPoolId> {
        let allowed = move |&(position, _): &(usize, _)| !self.excluded.contains(position);
        self.listed.iter().copied().enumerate().filter(allowed).map(|(_, pool)| pool)
    }

    /// A refusal gives `advised_max_tokens` if a reservation is in the way.
    pub fn choose(
        self,
        upstreams: &Upstreams,
        now: Time,
        demand: &Demand,
        advised_max_tokens: Option<u64>,
    ) -> Choice {
        let mut chooser = Chooser {
            upstreams,
            now,
            demand,
            advised_max_tokens,
            fewest_rounds: u32::MAX,
            usable: 1,
        };
        if self.listed.len() > 1 {
            let rounds = |pool| chooser.outage(pool).map_or(0, |outage| outage.rounds);
            chooser.fewest_rounds = self.iter().map(rounds).min().unwrap_or(0);
            chooser.usable = self.iter().filter(|&pool| !chooser.avoids(pool)).count() as i64;
        }
        if let Some(choice) = chooser.stay_with_cache(self) {
            return choice;
        }

        let failed_by = demand.preference.failed_by;
        let others = self.iter().filter(|&pool| Some(pool) != failed_by);
        let last = self.iter().filter(|&pool| Some(pool) == failed_by);
        let mut soonest = Choice::NONE;
        for pool in others.chain(last).filter(|&pool| !chooser.avoids(pool)) {
            let Some(blocker) = chooser.blocker_at(pool) else { return Choice::of(pool) };
            soonest.check_again_by(blocker.check_again);
            soonest.reach = soonest.reach.min(blocker.reach);
            if soonest.obstacle.is_none_or(|known| blocker.obstacle.clears_before(&known)) {
                soonest.pool = Some(pool);
                soonest.obstacle = Some(blocker.obstacle);
            }
        }
        // No usable upstream has room, so the quota of those that are avoided is needed.
        for pool in self.iter().filter(|&pool| chooser.avoids(pool)) {
            let Some(outage) = chooser.outage(pool) else { continue };
            let next_probe = outage.next_probe(true);
            if next_probe > now {
                soonest.check_again_by(Some(next_probe));
            } else if let Some(blocker) = chooser.blocker_at(pool) {
                soonest.check_again_by(blocker.check_again);
            } else {
                return Choice::of(pool);
            }
            if upstreams.shared_outage(now, pool, demand.workspace).is_none() {
                soonest.reach = soonest.reach.min(ScopeKind::Workspace);
            }
        }
        soonest
    }
}

impl Choice {
    const NONE: Choice =
        Choice { pool: None, obstacle: None, check_again: None, reach: ScopeKind::Upstream };

    fn of(pool: UpstreamPoolId) -> Choice {
        Choice { pool: Some(pool), ..Choice::NONE }
    }

    fn check_again_by(&mut self, time: Option<Time>) {
        self.check_again = self.check_again.into_iter().chain(time).min();
    }
}

impl Chooser<'_> {
    fn outage(&self, pool: UpstreamPoolId) -> Option<Outage> {
        self.upstreams.outage(self.now, pool, self.demand.workspace)
    }

    fn avoids(&self, pool: UpstreamPoolId) -> bool {
        self.outage(pool).is_some_and(|outage| {
            outage.rounds > self.fewest_rounds && self.now < outage.next_probe(false)
        })
    }

    /// What keeps the request from `pool`. The requests ahead spread over the usable upstreams.
    fn blocker_at(&self, pool: UpstreamPoolId) -> Option<Blocker> {
        let mut ahead = Load::from_fn(|meter| self.demand.ahead[meter] / self.usable.max(1));
        if let Some(other) = self.upstreams.pools[pool].precedence
            && other.priority <= self.demand.priority
            && (other.upstreams as i64) < self.usable
        {
            ahead = ahead.plus(other.load);
        }
        let share = Demand { load: self.demand.load_at(pool), ahead, ..*self.demand };
        let account = self.upstreams.account_of(pool);
        self.upstreams.pools[pool].check(self.now, account, &share, self.advised_max_tokens)
    }

    /// The upstream that has the request's prefix, if it has room now or soon enough.
    fn stay_with_cache(&self, candidates: Candidates) -> Option<Choice> {
        let preference = self.demand.preference;
        let cached_at = preference.cached_at?;
        let is_an_option = self.usable > 1
            && candidates.iter().any(|pool| pool == cached_at)
            && preference.failed_by != Some(cached_at)
            && !self.avoids(cached_at);
        if !is_an_option {
            return None;
        }
        let Some(blocker) = self.blocker_at(cached_at) else { return Some(Choice::of(cached_at)) };
        let room_at = blocker.obstacle.until.unwrap_or(preference.wait_for_cache_until);
        if room_at <= self.now || room_at > preference.wait_for_cache_until {
            return None;
        }
        Some(Choice {
            pool: Some(cached_at),
            obstacle: Some(blocker.obstacle),
            check_again: Some(blocker.check_again.map_or(room_at, |at| at.min(room_at))),
            reach: blocker.reach,
        })
    }
}

impl Upstreams {
    /// The outage that `pool` is believed to have for `workspace`.
    pub fn outage(&self, now: Time, pool: UpstreamPoolId, workspace: ScopeId) -> Option<Outage> {
        let own = self.pools[pool].health.outage_of(workspace);
        self.shared_outage(now, pool, workspace).or(own.filter(|outage| outage.is_believed(now)))
    }

    fn shared_outage(&self, now: Time, pool: UpstreamPoolId, workspace: ScopeId) -> Option<Outage> {
        let of_pool = self.pools[pool].health.shared_outage_for(workspace);
        let outages = [self.account_of(pool).outage, of_pool];
        outages.into_iter().flatten().find(|outage| outage.is_believed(now))
    }
}
