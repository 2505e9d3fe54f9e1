//! One workspace: what it may use, and what it does use.

use dripgate_core::{Priority, ScopeKind};

use super::spend::Month;
use super::{bucket, mark_binding, place, pool};
use crate::status::counts::Counts;
use crate::status::report::{Allocation, Bucket, Load, Pool, Workspace, WorkspacePool};
use crate::status::traffic::Traffic;
use dripgate_pacer::{FlowSurvey, WorkspaceSurvey};

pub(super) fn workspace(
    WorkspaceSurvey { workspace: tenant, view: tally, flows }: &WorkspaceSurvey,
    month: &Month,
    shared: &[Pool],
    traffic: &Traffic,
) -> Workspace {
    let (settings, series) = (&tenant.settings, traffic.of(tenant));
    let mut flows: Vec<&FlowSurvey> = flows.iter().collect();
    flows.sort_by_key(|flow| &flow.pool);
    let pools = flows.chunk_by(|one, next| one.pool == next.pool).map(|flows| {
        let counts = series.and_then(|pools| pools.get(&flows[0].pool)).map(|s| s.last_minute());
        own_pool(flows, settings.priority, counts.unwrap_or_default())
    });
    let pools: Vec<WorkspacePool> = pools.collect();
    let mut last_minute = Counts::default();
    series.iter().flat_map(|pools| pools.values()).for_each(|s| last_minute += s.last_minute());
    Workspace {
        org: tenant.org_name.to_string(),
        workspace: tenant.name().to_string(),
        priority: settings.priority.name().into(),
        in_flight: tally.in_flight,
        waiting: flows.iter().map(|flow| flow.view.waiting).sum(),
        allocation: allocation(&pools, shared),
        spend: month.spend(tally.spent, &settings.limits),
        last_minute: last_minute.into(),
        pools,
    }
}

/// `flows` differ only in their callers' credentials, so they pass the same buckets.
fn own_pool(flows: &[&FlowSurvey], priority: Priority, counts: Counts) -> WorkspacePool {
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
    mark_binding(&mut buckets, |bucket| own.is_some_and(|own| pool::is_about(&own, bucket)));
    WorkspacePool {
        pool: pool.to_string(),
        launch_percent: view.scope(ScopeKind::Workspace).launch.map(|share| share.as_percent()),
        buckets,
        last_minute: counts.into(),
    }
}

fn allocation(own: &[WorkspacePool], shared: &[Pool]) -> Option<Allocation> {
    let candidates = own.iter().flat_map(|own| {
        let pool = shared.iter().filter(|pool| pool.pool == own.pool);
        let all = pool.flat_map(|pool| &pool.buckets).chain(&own.buckets);
        all.clone().map(move |bucket| {
            // Several upstreams add up to one allowance.
            let is_alike = |other: &&Bucket| {
                (&other.place.scope, &other.place.limit)
                    == (&bucket.place.scope, &bucket.place.limit)
            };
            let limits = all.clone().filter(is_alike).map(|other| other.per_minute);
            let per_minute = limits.fold(0, u64::saturating_add);
            (own, &bucket.place, per_minute, own.last_minute.on(&bucket.place.limit))
        })
    });
    let share = |per_minute: u64, used: u64| used as f64 / per_minute.max(1) as f64;
    let (own, place, per_minute, used) =
        candidates.max_by(|a, b| share(a.2, a.3).total_cmp(&share(b.2, b.3)))?;
    let (limit, scope) = (place.limit.clone(), place.scope.clone());
    Some(Allocation { pool: own.pool.clone(), limit, scope, per_minute, used })
}
