//! Which upstream a request goes to: the first with room, unless its prefix is cached at another.

use std::time::Duration;

use crate::chain::Chain;
use crate::ids::{FlowId, UpstreamPoolId};
use crate::limits::Demand;
use crate::meter::{Load, Meter};
use crate::time::Time;
use crate::verdict::{Cause, Obstacle, Rule, ScopeKind};

/// How long after its arrival a request still waits for the upstream that has its prefix.
pub(crate) const CACHE_LOYALTY: Duration = Duration::from_secs(10);

/// What a request wants of an upstream.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Preference {
    pub cached_at: Option<UpstreamPoolId>,
    pub loyal_until: Time,
    /// One bit for each of the flow's lanes that can never serve it.
    pub lacking: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Choice {
    pub lane: Option<UpstreamPoolId>,
    /// Where no lane has room, the obstacle that may clear first.
    pub obstacle: Option<Obstacle>,
    /// When to look again.
    pub wake: Option<Time>,
}

impl Preference {
    pub fn bit(place: usize) -> u64 {
        1 << place.min(63)
    }
}

impl Chain {
    /// The lanes that may yet serve a request.
    pub fn candidates(
        &self,
        flow: FlowId,
        wants: Preference,
    ) -> impl Iterator<Item = UpstreamPoolId> {
        let lanes = self.routes[flow].lanes.iter().enumerate();
        lanes
            .filter(move |&(place, _)| wants.lacking & Preference::bit(place) == 0)
            .map(|(_, &l)| l)
    }

    pub fn shunned_until(&self, now: Time, lane: UpstreamPoolId) -> Option<Time> {
        self.accounts[self.lanes[lane].account].shunned_until(now)
    }

    pub fn choose_lane(&self, now: Time, flow: FlowId, demand: &Demand) -> Choice {
        let wants = demand.preference;
        let healthy =
            self.candidates(flow, wants).filter(|&l| self.shunned_until(now, l).is_none());
        let healthy = healthy.count() as i64;
        let obstacle_at = |id: UpstreamPoolId| {
            // With nowhere better to go, an upstream in trouble is tried all the same.
            if let Some(until) = self.shunned_until(now, id).filter(|_| healthy > 0) {
                let rule = Rule::Told { cause: Cause::Overloaded, limit: None };
                return Some(Obstacle { scope: ScopeKind::Upstream, rule, until: Some(until) });
            }
            let (lane, load) = (&self.lanes[id], demand.load_at(id));
            let ahead = Load::from_fn(|meter| demand.ahead[meter] / healthy.max(1));
            let enough = self.profile(flow).enough_max_tokens();
            lane.check(
                now,
                &self.accounts[lane.account],
                &Demand { load, ahead, ..*demand },
                enough,
            )
        };

        let is_usable = |&home: &UpstreamPoolId| {
            self.candidates(flow, wants).any(|lane| lane == home)
                && self.shunned_until(now, home).is_none()
        };
        if let Some(home) = wants.cached_at.filter(|_| healthy > 1).filter(is_usable) {
            let obstacle = obstacle_at(home);
            let wake = obstacle.map(|obstacle| obstacle.until.unwrap_or(wants.loyal_until));
            if wake.is_none_or(|wake| now < wake && wake <= wants.loyal_until) {
                return Choice { lane: Some(home), obstacle, wake };
            }
        }
        let mut soonest = Choice::default();
        for lane in self.candidates(flow, wants) {
            let Some(obstacle) = obstacle_at(lane) else {
                return Choice { lane: Some(lane), ..Choice::default() };
            };
            soonest.wake = soonest.wake.into_iter().chain(obstacle.until).min();
            if soonest.obstacle.is_none_or(|known| obstacle.earliest() < known.earliest()) {
                (soonest.lane, soonest.obstacle) = (Some(lane), Some(obstacle));
            }
        }
        soonest
    }
}

impl Demand {
    /// Away from the upstream that has its prefix, nothing is read from the cache.
    pub fn load_at(&self, lane: UpstreamPoolId) -> Load {
        match self.preference.cached_at {
            Some(home) if home != lane => {
                self.load.with(Meter::Input, self.load[Meter::TotalInput])
            }
            _ => self.load,
        }
    }
}
