//! One reading of the whole gate, for those who watch it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dripgate_core::{
    FlowView, Limit, PerMeter, TallyView, Time, UpstreamPoolId, UpstreamPoolView, WorkspaceId,
};

use super::routes::Exit;
use super::state::State;
use super::{Gate, Quota, Route, Tenant};
use dripgate_config::Upstream;

/// The lock is let go after this many rows, so a survey never holds traffic up for long.
const BATCH: usize = 128;

pub struct Survey {
    pub now: Time,
    pub orgs: Vec<OrgSurvey>,
    pub lanes: BTreeMap<UpstreamPoolId, LaneSurvey>,
}

pub struct OrgSurvey {
    /// Any of its workspaces.
    pub tenant: Arc<Tenant>,
    pub tally: TallyView,
    pub month_ends: Time,
    pub workspaces: Vec<WorkspaceSurvey>,
}

pub struct WorkspaceSurvey {
    pub tenant: Arc<Tenant>,
    pub tally: TallyView,
    pub flows: Vec<FlowSurvey>,
}

pub struct FlowSurvey {
    pub pool: Arc<str>,
    pub view: FlowView,
    pub lanes: Vec<UpstreamPoolId>,
}

pub struct LaneSurvey {
    pub upstream: String,
    /// The upstream's name for the quota.
    pub pool: Arc<str>,
    /// What its input bucket counts.
    pub input_limit: Limit,
    /// The limits that the configuration gives for it.
    pub stated: PerMeter<Option<u64>>,
    pub view: UpstreamPoolView,
}

impl Gate {
    /// Leaves out the workspaces and upstreams that a reload has removed.
    pub fn survey(&self) -> Survey {
        let (tenants, routes) = self.in_use();
        let current: HashMap<WorkspaceId, &Tenant> = tenants.iter().map(|t| (t.id, &**t)).collect();
        let mut flows: HashMap<WorkspaceId, Vec<FlowSurvey>> = HashMap::new();
        let mut exits = BTreeMap::new();
        let views = self.read(&routes, |state, now, route| state.engine.view_flow(now, route.flow));
        for (route, view) in routes.iter().zip(views) {
            let Some(tenant) = current.get(&route.tenant.id) else { continue };
            let mut lanes = Vec::new();
            for (exit, upstream) in exits_kept(route, tenant) {
                exits.entry(exit.lane).or_insert((&**route, exit, upstream));
                lanes.push(exit.lane);
            }
            let flow = FlowSurvey { pool: route.pool.clone(), view, lanes };
            flows.entry(tenant.id).or_default().push(flow);
        }
        let exits: Vec<_> = exits.into_values().collect();
        let (lanes, orgs) = (self.survey_lanes(&exits), self.survey_orgs(&tenants, flows));
        Survey { now: self.clock.now(), orgs, lanes }
    }

    /// The workspaces that callers can reach, and one route for each flow.
    fn in_use(&self) -> (Vec<Arc<Tenant>>, Vec<Arc<Route>>) {
        let (guests, mut routes): (_, Vec<_>) = self.locked(|state, _| {
            (state.guests.clone(), state.routes.table.values().cloned().collect())
        });
        routes.sort_by_cached_key(|route| route.flow);
        routes.dedup_by_key(|route| route.flow);
        let directory = self.directory();
        let has_guests = !guests.is_empty() && !directory.config.has_keys();
        (if has_guests { guests } else { directory.tenants.clone() }, routes)
    }

    fn survey_lanes(
        &self,
        exits: &[(&Route, &Exit, &Upstream)],
    ) -> BTreeMap<UpstreamPoolId, LaneSurvey> {
        let views = self.read(exits, |state, now, way| state.engine.view_lane(now, way.1.lane));
        let lanes = exits.iter().zip(views).map(|(&(route, exit, upstream), view)| {
            let model = route.tenant.config.catalog.model_or_unknown(&route.model);
            let terms = Quota::of(model, route.kind).at(upstream);
            let lane = LaneSurvey {
                upstream: upstream.name.clone(),
                pool: exit.pool.clone(),
                input_limit: terms.reservation.limit(),
                stated: terms.stated,
                view,
            };
            (exit.lane, lane)
        });
        lanes.collect()
    }

    fn survey_orgs(
        &self,
        tenants: &[Arc<Tenant>],
        mut flows: HashMap<WorkspaceId, Vec<FlowSurvey>>,
    ) -> Vec<OrgSurvey> {
        let groups: Vec<_> = tenants.chunk_by(|one, next| one.row == next.row).collect();
        let months = self.read(&groups, |state, now, group| {
            // With no traffic since the month's end, nothing else has turned it.
            state.roster.month(&mut state.engine, now, group[0].row);
            let org = state.roster.orgs[group[0].row].id;
            (state.engine.view_org(org), state.engine.month_ends(org))
        });
        let tallies = self.read(tenants, |state, _, tenant| state.engine.view_workspace(tenant.id));
        let mut workspaces = tenants.iter().zip(tallies).map(|(tenant, tally)| {
            let flows = flows.remove(&tenant.id).unwrap_or_default();
            WorkspaceSurvey { tenant: tenant.clone(), tally, flows }
        });
        let orgs = groups.iter().zip(months).map(|(group, (tally, month_ends))| {
            let workspaces = workspaces.by_ref().take(group.len()).collect();
            OrgSurvey { tenant: group[0].clone(), tally, month_ends, workspaces }
        });
        orgs.collect()
    }

    fn read<T, V>(&self, rows: &[T], view: impl Fn(&mut State, Time, &T) -> V) -> Vec<V> {
        let mut views = Vec::with_capacity(rows.len());
        for batch in rows.chunks(BATCH) {
            self.locked(|state, now| views.extend(batch.iter().map(|row| view(state, now, row))));
        }
        views
    }
}

/// A route outlives a reload until its next request, and may lead to an upstream that is gone.
fn exits_kept<'a>(
    route: &'a Route,
    current: &'a Tenant,
) -> impl Iterator<Item = (&'a Exit, &'a Upstream)> {
    route.exits.iter().filter_map(|exit| {
        let old = route.tenant.config.upstreams.get(exit.upstream)?;
        let is_same = |new: &&Upstream| new.name == old.name && new.target == old.target;
        Some((exit, current.upstreams().find(is_same)?))
    })
}
