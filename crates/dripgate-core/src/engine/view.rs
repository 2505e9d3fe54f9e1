//! Reading the engine without changing it.

use std::collections::BTreeMap;

use super::Engine;
use crate::ids::{FlowId, Members, ScopeId, UpstreamPoolId};
use crate::money::Money;
use crate::policy::{BudgetPeriod, PerPeriod};
use crate::saved::SavedState;
use crate::scopes::Ahead;
use crate::snapshot::{Levels, Snapshot};
use crate::time::Time;
use crate::view::{FlowView, ScopeView, UpstreamPoolView, UseInFlight, WaitReason};

impl Engine {
    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn in_flight(&self) -> usize {
        self.requests.len() - self.queue.len()
    }

    /// The levels of the configured buckets that a request of `members` passes along `flow`.
    pub fn levels(&self, now: Time, flow: FlowId, members: Members) -> Levels {
        self.flows.chain_for_reading(flow, members).levels(&self.flows.scopes, now)
    }

    /// The least that is left of any budget that a request of `members` meets along `flow`.
    pub fn budget_left(&self, flow: FlowId, members: Members) -> Option<Money> {
        self.flows.table[flow].chain.budget_left(&self.flows.scopes, members)
    }

    /// The levels that an upstream pool's buckets are believed to have.
    pub fn mirror(&self, now: Time, pool: UpstreamPoolId) -> Snapshot {
        Snapshot::of_families(
            self.flows.upstreams.pools[pool].mirror.map_families(|bucket| bucket.read(now)),
        )
    }

    pub fn view_flow(&self, now: Time, flow: FlowId) -> FlowView {
        let flows = || self.flows.with_narrowed(flow);
        let longest = flows().max_by_key(|&flow| self.queue.len_of(flow));
        FlowView {
            chain: self.flows.table[flow].chain.view(&self.flows.scopes, now),
            waiting: flows().map(|flow| self.queue.len_of(flow)).sum(),
            held_by: longest.and_then(|flow| self.wait_reason(now, flow)),
        }
    }

    /// Why the requests of `flow` wait. The request that is next is checked afresh, because what held it
    /// when it came may have given way to something else.
    fn wait_reason(&self, now: Time, flow: FlowId) -> Option<WaitReason> {
        let Some(next) = self.queue.any_waiting(flow) else {
            let delayed = &self.requests[self.queue.newest(flow)?];
            return Some(if delayed.is_following() {
                WaitReason::Warming
            } else {
                WaitReason::Retry
            });
        };
        let state = &self.requests[next];
        let demand = state.demand(now, &self.flows);
        let alone = self.flows.check(now, flow, &demand, Ahead::default());
        // A request that would fit stands behind others, or is being spaced out from them.
        if let Some(obstacle) = alone.obstacle().or(self.queue.obstacle_ahead_of(flow)) {
            return Some(WaitReason::Limit(obstacle));
        }
        let is_held_by_cold_start = self.cold_start_until(now, &alone, &demand).is_some();
        if !is_held_by_cold_start && let Some(earlier) = state.held_by {
            return Some(WaitReason::Limit(earlier));
        }
        // Any upstream's cold start counts, because the request ahead may wait for another upstream than
        // this one would go to.
        let mut upstreams = self.flows.table[flow].upstreams.iter();
        let is_any_cold =
            upstreams.any(|&pool| self.flows.upstreams.pools[pool].cold_start_until(now).is_some());
        is_any_cold.then_some(WaitReason::ColdStart)
    }

    /// What the requests in flight have taken so far, by the flow to which they were submitted.
    pub fn use_in_flight(&self) -> BTreeMap<FlowId, UseInFlight> {
        let mut by_own_flow = BTreeMap::<FlowId, UseInFlight>::new();
        for attempt in self.requests.values().filter_map(|state| state.attempt.as_ref()) {
            *by_own_flow.entry(attempt.flow).or_default() += attempt.use_so_far();
        }
        let mut by_flow = BTreeMap::<FlowId, UseInFlight>::new();
        for (flow, used) in by_own_flow {
            let widest = self.flows.with_narrowed(flow).next().unwrap_or(flow);
            *by_flow.entry(widest).or_default() += used;
        }
        by_flow
    }

    pub fn view_upstream_pool(&self, now: Time, pool: UpstreamPoolId) -> UpstreamPoolView {
        self.flows.upstreams.pools[pool].view(now, self.flows.upstreams.account_of(pool))
    }

    /// A scope's spend in the open period, without what other replicas have reported.
    pub fn spent_here(&self, scope: ScopeId, period: BudgetPeriod) -> Money {
        self.flows.scopes.scopes[scope].spend.of(period).here()
    }

    pub fn spend_cap(&self, scope: ScopeId, period: BudgetPeriod) -> Option<Money> {
        Some(self.flows.scopes.scopes[scope].policy.limits.spend_cap(period)?.amount)
    }

    pub fn view_scope(&self, scope: ScopeId) -> ScopeView {
        let scope = &self.flows.scopes.scopes[scope];
        let spent = PerPeriod::from_fn(|period| scope.spend.of(period).total);
        ScopeView { in_flight: scope.slots.in_flight(), spent, batches: scope.spend.batches }
    }

    /// The state of each scope of `flow`, for [`Engine::restore_flow`].
    pub fn save_flow(&self, now: Time, flow: FlowId) -> Vec<(ScopeId, SavedState)> {
        self.flows.table[flow].chain.save(&self.flows.scopes, now)
    }

    /// The state of an upstream pool, for [`Engine::restore_upstream_pool`].
    pub fn save_upstream_pool(&self, now: Time, pool: UpstreamPoolId) -> SavedState {
        let buckets =
            self.flows.upstreams.pools[pool].mirror.map_families(|bucket| bucket.view(now));
        SavedState { at: now, buckets, ..SavedState::default() }
    }
}
