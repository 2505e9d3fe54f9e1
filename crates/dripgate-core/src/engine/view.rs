//! Reading the engine without changing it.

use super::Engine;
use crate::ids::{FlowId, ScopeId, UpstreamPoolId};
use crate::money::Money;
use crate::policy::BudgetPeriod;
use crate::saved::SavedState;
use crate::snapshot::{Levels, Snapshot};
use crate::time::Time;
use crate::view::{FlowView, ScopeView, UpstreamPoolView};

impl Engine {
    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn in_flight(&self) -> usize {
        self.requests.len() - self.queue.len()
    }

    /// The levels of the configured buckets that `flow` passes.
    pub fn levels(&self, now: Time, flow: FlowId) -> Levels {
        self.flows.table[flow].chain.levels(&self.flows.scopes, now)
    }

    /// The levels that an upstream pool's buckets are believed to have.
    pub fn mirror(&self, now: Time, pool: UpstreamPoolId) -> Snapshot {
        Snapshot::of_families(
            self.flows.upstreams.pools[pool].mirror.map_families(|bucket| bucket.read(now)),
        )
    }

    pub fn view_flow(&self, now: Time, flow: FlowId) -> FlowView {
        let flows = || self.flows.with_narrowed(flow);
        FlowView {
            chain: self.flows.table[flow].chain.view(&self.flows.scopes, now),
            waiting: flows().map(|flow| self.queue.len_of(flow)).sum(),
            held_by: flows().find_map(|flow| self.requests[self.queue.first(flow)?].held_by),
        }
    }

    pub fn view_upstream_pool(&self, now: Time, pool: UpstreamPoolId) -> UpstreamPoolView {
        self.flows.upstreams.pools[pool].view(now, self.flows.upstreams.account_of(pool))
    }

    /// A scope's spend in the open period, without what other replicas have reported.
    pub fn spent_here(&self, scope: ScopeId, period: BudgetPeriod) -> Money {
        let budget = self.flows.scopes.scopes[scope].spend.budget(period);
        budget.map_or(Money::ZERO, |budget| budget.spent_here())
    }

    pub fn view_scope(&self, scope: ScopeId, period: BudgetPeriod) -> ScopeView {
        let scope = &self.flows.scopes.scopes[scope];
        let spent = scope.spend.budget(period).map_or(Money::ZERO, |budget| budget.spent);
        ScopeView { in_flight: scope.slots.in_flight(), spent }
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
