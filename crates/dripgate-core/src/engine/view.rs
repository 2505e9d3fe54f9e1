//! Reading the engine without moving it.

use super::Engine;
use crate::ids::{FlowId, OrgId, UpstreamPoolId, WorkspaceId};
use crate::limits::{Ration, Tally};
use crate::meter::{Meter, PerMeter};
use crate::time::Time;
use crate::view::{BucketView, FlowView, TallyView, UpstreamPoolView};

impl From<&Tally> for TallyView {
    fn from(tally: &Tally) -> TallyView {
        TallyView { in_flight: tally.in_flight(), spent: tally.spent }
    }
}

impl Engine {
    pub fn view_flow(&self, now: Time, flow: FlowId) -> FlowView {
        let (chain, route) = (&self.chain, &self.chain.routes[flow]);
        let (shared, policy) = (&chain.org_pools[route.org_pool], &chain.orgs[route.org].policy);
        let buckets = |ration: &Ration| {
            let view = |bucket| BucketView::of(now, bucket);
            PerMeter::from_fn(|meter| ration.buckets[meter].as_ref().map(view))
        };
        let ramp = |meter: Meter| {
            shared.ramp(meter)?.view(now, policy.ramp.as_ref()?, shared.limits[meter])
        };
        let share = route.sized_for.map(|(_, share)| share);
        FlowView {
            workspace: buckets(&chain.workspace_pools[route.workspace_pool].ration),
            organization: buckets(&shared.ration),
            ramp: PerMeter::from_fn(ramp),
            launch: share.filter(|_| chain.policy(flow).launch.is_some()),
            waiting: self.queue.len_of(flow),
            held_by: self.queue.first(flow).and_then(|ticket| self.jobs[ticket].held_by),
        }
    }

    pub fn view_lane(&self, now: Time, lane: UpstreamPoolId) -> UpstreamPoolView {
        let lane = &self.chain.lanes[lane];
        lane.view(now, &self.chain.accounts[lane.account])
    }

    pub fn view_org(&self, org: OrgId) -> TallyView {
        (&self.chain.orgs[org].tally).into()
    }

    pub fn view_workspace(&self, workspace: WorkspaceId) -> TallyView {
        (&self.chain.workspaces[workspace].tally).into()
    }
}
