//! The chain of limits that a request passes: workspace, organization, upstream.

use std::collections::BTreeMap;

use crate::fleet::Member;
use crate::ids::{
    AccountId, FlowId, OrgId, OrgPoolId, PoolId, Table, UpstreamPoolId, WorkspaceId,
    WorkspacePoolId,
};
use crate::limits::{Ceiling, Demand, Launch, Profile, Ramp, Ration, Tally};
use crate::meter::{Load, Meter, PerMeter};
use crate::policy::{OrgPolicy, Share, WorkspacePolicy};
use crate::spill::Choice;
use crate::time::Time;
use crate::upstream::{Account, Lane};
use crate::verdict::{Longest, Obstacle, ScopeKind};

#[derive(Debug, Default)]
pub(crate) struct Chain {
    pub orgs: Table<OrgId, Org>,
    pub workspaces: Table<WorkspaceId, Workspace>,
    pub org_pools: Table<OrgPoolId, OrgPool>,
    pub workspace_pools: Table<WorkspacePoolId, WorkspacePool>,
    pub accounts: Table<AccountId, Account>,
    pub lanes: Table<UpstreamPoolId, Lane>,
    pub routes: Table<FlowId, Route>,
    /// The shared organizations that have come to need an exchange.
    pub touched_orgs: Vec<OrgId>,
}

#[derive(Debug)]
pub(crate) struct Org {
    pub policy: OrgPolicy,
    pub tally: Tally,
    pub workspaces: Vec<WorkspaceId>,
    pub flows: Vec<FlowId>,
    pub pools: BTreeMap<PoolId, OrgPoolId>,
    /// `None` unless a fleet shares its limits.
    pub member: Option<Box<Member>>,
}

#[derive(Debug)]
pub(crate) struct Workspace {
    pub org: OrgId,
    pub policy: WorkspacePolicy,
    pub tally: Tally,
    pub pools: BTreeMap<PoolId, WorkspacePoolId>,
}

#[derive(Debug, Default)]
pub(crate) struct OrgPool {
    pub ration: Ration,
    pub input_ramp: Ramp,
    pub output_ramp: Ramp,
    /// The limits of which a ramp's shares are taken.
    pub limits: PerMeter<Option<u64>>,
}

#[derive(Debug, Default)]
pub(crate) struct WorkspacePool {
    pub ration: Ration,
    pub profile: Profile,
    pub launch: Launch,
}

/// The links that one flow passes.
#[derive(Debug)]
pub(crate) struct Route {
    pub org: OrgId,
    pub workspace: WorkspaceId,
    pub pool: PoolId,
    pub org_pool: OrgPoolId,
    pub workspace_pool: WorkspacePoolId,
    /// In order of preference.
    pub lanes: Vec<UpstreamPoolId>,
    /// The upstream's limits and the launch share for which the buckets were last sized.
    pub sized_for: Option<(PerMeter<Option<u64>>, Share)>,
}

/// The load that will be served before a request.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ahead {
    /// From its own workspace.
    pub own: Load,
    /// From everyone, its own workspace included.
    pub all: Load,
}

/// What the chain says to one request.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outlook {
    /// From the workspace's own limits, which must never hold up another workspace.
    pub own: Option<Obstacle>,
    pub shared: Option<Obstacle>,
    /// When `shared` is worth another look.
    pub wake: Option<Time>,
    pub lane: Option<UpstreamPoolId>,
    /// What the workspace's and the organization's limits would say, were they not in shadow mode.
    pub workspace_shadow: Option<Obstacle>,
    pub org_shadow: Option<Obstacle>,
}

impl Outlook {
    pub fn obstacle(&self) -> Option<Obstacle> {
        Longest::of(self.own, self.shared)
    }

    pub fn would_refuse(&self) -> Option<Obstacle> {
        Longest::of(self.workspace_shadow, self.org_shadow)
    }
}

impl Chain {
    /// Brings a flow's buckets in line with what they depend on: the policies, the limits learned
    /// from the upstream, and the launch step.
    pub fn refresh(&mut self, now: Time, flow: FlowId) {
        let route = &mut self.routes[flow];
        let mut known = PerMeter::<Option<u64>>::default();
        for &id in &route.lanes {
            let lane = &mut self.lanes[id];
            lane.roll(now, &self.accounts[lane.account]);
            for (meter, &limit) in lane.limits.present() {
                known[meter] = Some(limit.saturating_add(known[meter].unwrap_or(0)));
            }
        }
        let has_room = || route.lanes.iter().all(|&lane| self.lanes[lane].has_room(now));
        let policy = &self.workspaces[route.workspace].policy;
        let own = &mut self.workspace_pools[route.workspace_pool];
        let launch = policy.launch.as_ref();
        let share = launch.map_or(Share::ALL, |launch| own.launch.share(now, launch, has_room));
        if route.sized_for.replace((known, share)) == Some((known, share)) {
            return;
        }
        let shared = &mut self.org_pools[route.org_pool];
        let org_limits = self.orgs[route.org].policy.limits.pools.get(route.pool);
        let upstream = Ceiling { known, ..Ceiling::default() };
        let ceiling = shared.ration.size(now, org_limits, &upstream, Share::ALL);
        shared.limits = ceiling.known;
        own.ration.size(now, policy.limits.pools.get(route.pool), &ceiling, share);
    }

    /// Checks every link and debits none.
    pub fn check(&self, now: Time, flow: FlowId, demand: &Demand, ahead: Ahead) -> Outlook {
        let route = &self.routes[flow];
        let (workspace, org) = (&self.workspaces[route.workspace], &self.orgs[route.org]);

        let weight = org.member.as_ref().map_or(1, |member| member.weight());

        let mut own = Longest::default();
        let behind_own = Demand { ahead: ahead.own, ..*demand }.times(weight);
        let ration = &self.workspace_pools[route.workspace_pool].ration;
        ration.check(now, ScopeKind::Workspace, &behind_own, &mut own);
        workspace.tally.check(
            now,
            ScopeKind::Workspace,
            &workspace.policy.limits,
            demand,
            &mut own,
        );

        let mut shared = Longest::default();
        let behind_all = Demand { ahead: ahead.all, ..*demand };
        self.org_pools[route.org_pool].check(
            now,
            &org.policy,
            &behind_all.times(weight),
            &mut shared,
        );
        org.tally.check(now, ScopeKind::Organization, &org.policy.limits, demand, &mut shared);

        let workspace_shadow = own.0.take_if(|_| workspace.policy.limits.shadow);
        let org_shadow = shared.0.take_if(|_| org.policy.limits.shadow);
        let Choice { lane, obstacle, wake } = self.choose_lane(now, flow, &behind_all);
        let wake = wake.max(shared.0.and_then(|obstacle| obstacle.until));
        shared.add(obstacle);
        Outlook { own: own.0, shared: shared.0, wake, lane, workspace_shadow, org_shadow }
    }

    pub fn policy(&self, flow: FlowId) -> &WorkspacePolicy {
        &self.workspaces[self.routes[flow].workspace].policy
    }

    pub fn own(&mut self, flow: FlowId) -> &mut WorkspacePool {
        &mut self.workspace_pools[self.routes[flow].workspace_pool]
    }

    pub fn profile(&self, flow: FlowId) -> &Profile {
        &self.workspace_pools[self.routes[flow].workspace_pool].profile
    }

    pub fn upstream(&mut self, lane: Option<UpstreamPoolId>) -> Option<(&mut Lane, &mut Account)> {
        let lane = &mut self.lanes[lane?];
        let account = &mut self.accounts[lane.account];
        Some((lane, account))
    }
}

impl OrgPool {
    pub fn ramp(&self, meter: Meter) -> Option<&Ramp> {
        match meter {
            Meter::Input => Some(&self.input_ramp),
            Meter::Output => Some(&self.output_ramp),
            Meter::Requests | Meter::TotalInput => None,
        }
    }

    fn check(&self, now: Time, policy: &OrgPolicy, demand: &Demand, found: &mut Longest) {
        self.ration.check(now, ScopeKind::Organization, demand, found);
        let Some(policy) = policy.ramp.as_ref().filter(|_| !demand.free) else { return };
        for (meter, ramp) in [(Meter::Input, &self.input_ramp), (Meter::Output, &self.output_ramp)]
        {
            let cost = demand.cost(meter).unsigned_abs();
            found.add(ramp.check(now, policy, meter, self.limits[meter], cost));
        }
    }
}
