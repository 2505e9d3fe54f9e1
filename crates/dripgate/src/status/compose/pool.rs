//! One organization's pools: the buckets that its workspaces share, and what draws on them.

use std::collections::{BTreeMap, BTreeSet};

use dripgate_core::{
    FlowView, Meter, Obstacle, Priority, RampView, Rule, ScopeKind, Time, UpstreamPoolId,
};

use super::{bucket, limit_name, mark_binding, place};
use crate::status::counts::Counts;
use crate::status::report::{Bucket, Load, Place, Pool, Ramp, Use};
use crate::status::traffic::{Series, Traffic};
use dripgate_pacer::{FlowSurvey, OrgSurvey, UpstreamPoolSurvey, WorkspaceSurvey};

/// The share of a limit from which urgent traffic would exhaust it even without any batch.
const NEARLY_ALL: f64 = 0.9;

/// One pool's flows, summed.
struct Draft<'a> {
    /// Any one of them: all pass the same buckets of the organization.
    view: &'a FlowView,
    lanes: BTreeSet<UpstreamPoolId>,
    waiting: usize,
    /// What holds the longest queue, and that queue's length.
    longest_queue: Option<(Obstacle, usize)>,
    all: Counts,
    /// Above low priority.
    urgent: Counts,
    is_urgent_queued: bool,
    has_batch: bool,
    ramp_refusal: Option<Time>,
}

pub(super) fn pools(
    org: &OrgSurvey,
    lanes: &BTreeMap<UpstreamPoolId, UpstreamPoolSurvey>,
    traffic: &Traffic,
) -> Vec<Pool> {
    let mut drafts: BTreeMap<&str, Draft> = BTreeMap::new();
    for workspace in &org.workspaces {
        for flow in &workspace.flows {
            drafts.entry(&flow.pool).or_insert_with(|| Draft::new(flow)).add_flow(workspace, flow);
        }
        for (pool, series) in traffic.of(&workspace.workspace).into_iter().flatten() {
            if let Some(draft) = drafts.get_mut(&**pool) {
                draft.add_traffic(workspace, series);
            }
        }
    }
    drafts.into_iter().map(|(pool, draft)| draft.finish(&org.first.org_name, pool, lanes)).collect()
}

fn is_batch(workspace: &WorkspaceSurvey) -> bool {
    workspace.workspace.settings.priority == Priority::Low
}

/// Whether `obstacle` is a want of room in a bucket like this one.
pub(super) fn is_about(obstacle: &Obstacle, Bucket { place, .. }: &Bucket) -> bool {
    let scope = match obstacle.scope {
        ScopeKind::Workspace => "workspace",
        ScopeKind::Organization => "organization",
        ScopeKind::Upstream => "upstream",
    };
    let limit = match obstacle.rule {
        Rule::Rate { meter, .. } | Rule::UpstreamWorkspace { meter, .. } => limit_name(meter),
        Rule::Reserving { limit, .. } => limit.name().into(),
        _ => return false,
    };
    place.scope == scope && place.limit == limit
}

impl<'a> Draft<'a> {
    fn new(flow: &'a FlowSurvey) -> Draft<'a> {
        Draft {
            view: &flow.view,
            lanes: BTreeSet::new(),
            waiting: 0,
            longest_queue: None,
            all: Counts::default(),
            urgent: Counts::default(),
            is_urgent_queued: false,
            has_batch: false,
            ramp_refusal: None,
        }
    }

    fn add_flow(&mut self, workspace: &WorkspaceSurvey, flow: &FlowSurvey) {
        let FlowView { waiting, held_by, .. } = flow.view;
        self.lanes.extend(&flow.upstream_pools);
        self.waiting += waiting;
        self.has_batch |= is_batch(workspace) && (waiting > 0 || workspace.view.in_flight > 0);
        let Some(shared) = held_by.filter(|held_by| held_by.scope != ScopeKind::Workspace) else {
            return;
        };
        self.is_urgent_queued |= !is_batch(workspace);
        if self.longest_queue.is_none_or(|(_, longest)| waiting > longest) {
            self.longest_queue = Some((shared, waiting));
        }
    }

    fn add_traffic(&mut self, workspace: &WorkspaceSurvey, series: &Series) {
        let counts = series.last_minute();
        self.all += counts;
        self.ramp_refusal = self.ramp_refusal.max(series.ramp_refusal);
        match is_batch(workspace) {
            true => self.has_batch |= counts.requests() > 0,
            false => self.urgent += counts,
        }
    }

    fn finish(
        self,
        org: &str,
        pool: &str,
        lanes: &BTreeMap<UpstreamPoolId, UpstreamPoolSurvey>,
    ) -> Pool {
        let lanes: Vec<&UpstreamPoolSurvey> =
            self.lanes.iter().filter_map(|id| lanes.get(id)).collect();
        let mut buckets = self.buckets(pool, &lanes);
        let is_low_at = |upstream: &str| {
            buckets.iter().any(|b| b.is_low() && b.place.upstream.as_deref() == Some(upstream))
        };
        let roomy: BTreeSet<&str> =
            lanes.iter().map(|lane| &*lane.upstream).filter(|name| !is_low_at(name)).collect();
        for bucket in &mut buckets {
            let own = bucket.place.upstream.as_deref();
            let can_spill = own.is_some_and(|own| roomy.iter().any(|&other| other != own));
            bucket.load = self.load_on(bucket, can_spill);
        }
        let held_by = self.longest_queue.map(|(obstacle, _)| obstacle);
        mark_binding(&mut buckets, |bucket| held_by.is_some_and(|by| is_about(&by, bucket)));
        let state = match buckets.iter().find(|bucket| bucket.binding) {
            None => "clear",
            Some(bucket) if bucket.load == Load::Batch => "batch",
            Some(_) => "burst",
        };
        Pool {
            org: org.to_owned(),
            pool: pool.to_owned(),
            state: state.into(),
            waiting: self.waiting,
            held_by: held_by.map(|obstacle| obstacle.verdict().cause.name().into()),
            buckets,
            ramps: self.ramps(pool, &lanes),
            learned_max_concurrent: lanes.iter().filter_map(|lane| lane.view.max_concurrent).min(),
            last_minute: self.all.into(),
            ramp_refusal: self.ramp_refusal,
        }
    }

    fn load_on(&self, bucket: &Bucket, can_spill: bool) -> Load {
        let urgent_use = Use::from(self.urgent).on(&bucket.place.limit) as f64;
        let fills_it = !self.has_batch || urgent_use >= NEARLY_ALL * bucket.per_minute as f64;
        let is_starved = self.is_urgent_queued || self.urgent.starved > 0;
        if is_starved || (self.urgent.requests() > 0 && fills_it && !can_spill) {
            Load::Urgent
        } else if self.has_batch {
            Load::Batch
        } else {
            Load::Slack
        }
    }

    /// Where callers bring their own credentials, the emptiest stands for all of them.
    fn buckets(&self, pool: &str, lanes: &[&UpstreamPoolSurvey]) -> Vec<Bucket> {
        let organization = self.view.scope(ScopeKind::Organization);
        let own = organization.buckets.present();
        let own = own.map(|(meter, view)| bucket(place(meter, "organization"), view));
        let mirrored = lanes.iter().flat_map(|lane| {
            lane.view.buckets.present().map(|(meter, view)| Bucket {
                learned: lane.configured.get(meter) != Some(view.per_minute),
                reserved: lane.view.reserved.filter(|_| meter == Meter::Input),
                ..bucket(place_at(lane, pool, meter), view)
            })
        });
        let mut buckets: Vec<Bucket> = own.chain(mirrored).collect();
        buckets.sort_by(|a, b| a.place.cmp(&b.place).then(a.fill().total_cmp(&b.fill())));
        buckets.dedup_by(|a, b| a.place == b.place);
        buckets
    }

    fn ramps(&self, pool: &str, lanes: &[&UpstreamPoolSurvey]) -> Vec<Ramp> {
        let organization = self.view.scope(ScopeKind::Organization);
        let own =
            organization.ramp.present().map(|(meter, view)| (place(meter, "organization"), view));
        let mirrored = lanes.iter().flat_map(|lane| {
            lane.view.ramp.present().map(|(meter, view)| (place_at(lane, pool, meter), view))
        });
        let ramp = |(place, &RampView { allowed, used })| Ramp { place, allowed, used };
        let mut ramps: Vec<Ramp> = own.chain(mirrored).map(ramp).collect();
        ramps.sort_by_key(|ramp| (ramp.place.clone(), ramp.allowed.saturating_sub(ramp.used)));
        ramps.dedup_by(|a, b| a.place == b.place);
        ramps
    }
}

fn place_at(lane: &UpstreamPoolSurvey, pool: &str, meter: Meter) -> Place {
    Place {
        limit: if meter == Meter::Input {
            lane.input_limit.name().into()
        } else {
            limit_name(meter)
        },
        scope: "upstream".into(),
        upstream: Some(lane.upstream.to_string()),
        upstream_pool: (*lane.pool != *pool).then(|| lane.pool.to_string()),
    }
}
