//! One workspace: what it may use, and what it does use.

use dripgate_core::{Priority, ScopeKind};
use dripgate_pacer::{FlowSurvey, WorkspaceSurvey};

use super::spend::MonthProjection;
use super::{bucket, mark_binding, place, pool};
use crate::status::counts::Counts;
use crate::status::report::{Allocation, Bucket, Load, Place, Pool, Workspace, WorkspacePool};
use crate::status::traffic::Traffic;

pub(super) fn workspace(
    WorkspaceSurvey { workspace, view, flows }: &WorkspaceSurvey,
    month: &MonthProjection,
    shared: &[Pool],
    traffic: &Traffic,
) -> Workspace {
    let settings = &workspace.settings;
    let series = traffic.of(workspace);
    let mut flows: Vec<&FlowSurvey> = flows.iter().collect();
    flows.sort_by_key(|flow| &flow.pool);
    let pools = flows.chunk_by(|one, next| one.pool == next.pool).map(|flows| {
        let counts =
            series.and_then(|pools| pools.get(&flows[0].pool)).map(|series| series.last_minute());
        workspace_pool(flows, settings.priority, counts.unwrap_or_default())
    });
    let pools: Vec<WorkspacePool> = pools.collect();
    let mut last_minute = Counts::default();
    for of_pool in series.iter().flat_map(|pools| pools.values()) {
        last_minute += of_pool.last_minute();
    }
    Workspace {
        org: workspace.org_name.to_string(),
        workspace: workspace.name().to_string(),
        priority: settings.priority.name().into(),
        in_flight: view.in_flight,
        waiting: flows.iter().map(|flow| flow.view.waiting).sum(),
        allocation: allocation(&pools, shared),
        spend: month.spend(view.spent, &settings.limits),
        last_minute: last_minute.into(),
        pools,
    }
}

/// `flows` differ only in their callers' credentials, so they pass the same buckets.
fn workspace_pool(flows: &[&FlowSurvey], priority: Priority, counts: Counts) -> WorkspacePool {
    let FlowSurvey { pool, view, .. } = flows[0];
    let is_busy = counts.requests() > 0 || flows.iter().any(|flow| flow.view.waiting > 0);
    let load = match priority {
        _ if !is_busy => Load::Slack,
        Priority::Low => Load::Batch,
        _ => Load::Urgent,
    };
    let own_limits = view.scope(ScopeKind::Workspace);
    let buckets = own_limits.buckets.present();
    let mut buckets: Vec<Bucket> = buckets
        .map(|(meter, view)| Bucket { load, ..bucket(place(meter, "workspace"), view) })
        .collect();
    let mut obstacles = flows.iter().filter_map(|flow| flow.view.held_by);
    let own = obstacles.find(|obstacle| obstacle.scope == ScopeKind::Workspace);
    mark_binding(&mut buckets, |bucket| own.is_some_and(|own| pool::is_shortage_in(&own, bucket)));
    WorkspacePool {
        pool: pool.to_string(),
        launch_percent: view.scope(ScopeKind::Workspace).launch.map(|share| share.as_percent()),
        buckets,
        last_minute: counts.into(),
    }
}

/// The limit of which the workspace has used the largest share in the last minute, among its own
/// limits and those of its organization's pools.
fn allocation(own_pools: &[WorkspacePool], shared_pools: &[Pool]) -> Option<Allocation> {
    let mut candidates = Vec::new();
    for own in own_pools {
        let shared = shared_pools.iter().filter(|shared| shared.pool == own.pool);
        let buckets = shared.flat_map(|shared| &shared.buckets).chain(&own.buckets);
        for Bucket { place, .. } in buckets.clone() {
            // The buckets of several upstreams add up to one allowance.
            let alike = buckets.clone().filter(|other| {
                other.place.scope == place.scope && other.place.limit == place.limit
            });
            let per_minute = alike.map(|other| other.per_minute).fold(0, u64::saturating_add);
            let used = own.last_minute.on(&place.limit);
            candidates.push(AllocationCandidate { pool: &own.pool, place, per_minute, used });
        }
    }
    let largest = candidates.into_iter().max_by(|a, b| a.share().total_cmp(&b.share()))?;
    Some(Allocation {
        pool: largest.pool.to_owned(),
        limit: largest.place.limit.clone(),
        scope: largest.place.scope.clone(),
        per_minute: largest.per_minute,
        used: largest.used,
    })
}

/// One limit that could be a workspace's [`Allocation`].
struct AllocationCandidate<'a> {
    pool: &'a str,
    place: &'a Place,
    per_minute: u64,
    used: u64,
}

impl AllocationCandidate<'_> {
    fn share(&self) -> f64 {
        self.used as f64 / self.per_minute.max(1) as f64
    }
}
