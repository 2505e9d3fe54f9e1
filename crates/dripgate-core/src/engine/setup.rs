//! Who exists and what they may use. All of it can change while requests wait and run.

use super::Engine;
use crate::bucket::Bucket;
use crate::chain::{Org, Route, Workspace};
use crate::ids::{AccountId, FlowId, OrgId, PoolId, UpstreamPoolId, WorkspaceId};
use crate::limits::Tally;
use crate::meter::PerMeter;
use crate::money::Money;
use crate::policy::{OrgPolicy, WorkspacePolicy};
use crate::reservation::Reservation;
use crate::time::{MINUTE, Time};
use crate::upstream::{Account, Lane};

impl Engine {
    pub fn add_org(&mut self, policy: OrgPolicy) -> OrgId {
        let (tally, workspaces, flows, pools, member) = Default::default();
        self.chain.orgs.push(Org { policy, tally, workspaces, flows, pools, member })
    }

    pub fn add_workspace(&mut self, org: OrgId, policy: WorkspacePolicy) -> WorkspaceId {
        let tally = Tally { resets: self.chain.orgs[org].tally.resets, ..Tally::default() };
        let id =
            self.chain.workspaces.push(Workspace { org, policy, tally, pools: Default::default() });
        self.chain.orgs[org].workspaces.push(id);
        id
    }

    pub fn add_account(&mut self) -> AccountId {
        self.chain.accounts.push(Account::new())
    }

    pub fn add_lane(&mut self, account: AccountId, reservation: Reservation) -> UpstreamPoolId {
        self.chain.lanes.push(Lane::new(account, reservation))
    }

    /// A workspace's traffic for `pool` over `lanes`, in order of preference, made on first use.
    pub fn flow(
        &mut self,
        now: Time,
        workspace: WorkspaceId,
        pool: PoolId,
        lanes: impl IntoIterator<Item = UpstreamPoolId>,
    ) -> FlowId {
        let lanes: Vec<UpstreamPoolId> = lanes.into_iter().collect();
        let key = (workspace, pool, lanes.clone());
        if let Some(&flow) = self.index.flows.get(&key) {
            return flow;
        }
        let (index, chain) = (&mut self.index, &mut self.chain);
        let org = chain.workspaces[workspace].org;
        let org_pool = chain.orgs[org].pools.entry(pool);
        let org_pool = *org_pool.or_insert_with(|| chain.org_pools.push_default());
        let own_pool = chain.workspaces[workspace].pools.entry(pool);
        let workspace_pool = *own_pool.or_insert_with(|| chain.workspace_pools.push_default());
        let line = index.lines.entry((org_pool, lanes.clone()));
        let line = *line.or_insert_with(|| self.queue.lines.push_default());

        let route =
            Route { org, workspace, pool, org_pool, workspace_pool, lanes, sized_for: None };
        chain.routes.push(route);
        let flow = self.queue.add_flow(line, workspace);
        chain.orgs[org].flows.push(flow);
        index.flows.insert(key, flow);
        self.apply_policy(now, flow);
        flow
    }

    /// Replaces the policies of an organization and of those of its workspaces that are given.
    /// Levels, waiters and requests in flight are kept, so a change grants no fresh burst.
    pub fn reconfigure(
        &mut self,
        now: Time,
        org: OrgId,
        policy: OrgPolicy,
        workspaces: impl IntoIterator<Item = (WorkspaceId, WorkspacePolicy)>,
    ) {
        self.chain.orgs[org].policy = policy;
        for (workspace, policy) in workspaces {
            self.chain.workspaces[workspace].policy = policy;
        }
        for flow in self.chain.orgs[org].flows.clone() {
            self.apply_policy(now, flow);
        }
    }

    pub(super) fn apply_policy(&mut self, now: Time, flow: FlowId) {
        self.chain.routes[flow].sized_for = None;
        self.chain.refresh(now, flow);
        let policy = self.chain.policy(flow);
        self.queue.rank(flow, policy.priority, policy.weight);
    }

    /// Fills an organization's buckets and forgets its ramp and its spend.
    pub fn reset_org(&mut self, now: Time, org: OrgId) {
        self.open_month(org, self.month_ends(org));
        let flows = self.chain.orgs[org].flows.clone();
        for &flow in &flows {
            let shared = &mut self.chain.org_pools[self.chain.routes[flow].org_pool];
            (shared.ration.buckets, shared.input_ramp, shared.output_ramp) = Default::default();
            let own = self.chain.own(flow);
            (own.ration.buckets, own.launch) = Default::default();
        }
        flows.into_iter().for_each(|flow| self.apply_policy(now, flow));
    }

    /// Forgets what was learned of an account that has no request, so that another credential
    /// can have its rows.
    pub fn reset_account(
        &mut self,
        account: AccountId,
        lanes: impl IntoIterator<Item = UpstreamPoolId>,
    ) {
        self.chain.accounts[account] = Account::new();
        for lane in lanes {
            self.chain.lanes[lane] = Lane::new(account, self.chain.lanes[lane].reservation);
        }
    }

    /// Tells a lane its limits before any reply has shown them.
    pub fn inform(&mut self, now: Time, lane: UpstreamPoolId, limits: PerMeter<Option<u64>>) {
        for (meter, &limit) in limits.present() {
            self.chain.lanes[lane].inform(meter, Bucket::new(now, limit, MINUTE));
        }
    }

    /// Starts a month of spend that lasts until `ends`. The calendar is the host's.
    pub fn open_month(&mut self, org: OrgId, ends: Time) {
        self.each_tally(org, |tally| tally.open_month(ends));
        self.chain.orgs[org].flows.iter().for_each(|&flow| self.queue.unpark_peers(flow));
    }

    /// Gives the month another end, and keeps its spend.
    pub fn move_month_end(&mut self, org: OrgId, ends: Time) {
        self.each_tally(org, |tally| tally.resets = ends);
    }

    pub(super) fn each_tally(&mut self, org: OrgId, change: impl Fn(&mut Tally)) {
        let org = &mut self.chain.orgs[org];
        change(&mut org.tally);
        org.workspaces.iter().for_each(|&id| change(&mut self.chain.workspaces[id].tally));
    }

    pub fn month_ends(&self, org: OrgId) -> Time {
        self.chain.orgs[org].tally.resets
    }

    /// Adds spend that this engine did not see, such as a ledger's from before a restart.
    pub fn add_spend(&mut self, org: OrgId, workspace: Option<WorkspaceId>, amount: Money) {
        self.chain.orgs[org].tally.spent += amount;
        if let Some(workspace) = workspace {
            self.chain.workspaces[workspace].tally.spent += amount;
        }
    }
}
