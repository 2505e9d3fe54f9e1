//! An emulated provider: its limits, its prompt cache and its faults.

use std::time::Duration;

use dripgate_core::{
    AdmissionRequest, Amount, Decision, Engine, FinalUsage, FlowId, FlowView, Levels, Limits,
    Members, Meter, PoolId, QueueLimits, Reservation, ScopeId, ScopeKind, ScopePolicy, Snapshot,
    Submission, Ticket, Time, Tokens,
};
use dripgate_wire::cache::PromptCache;

use crate::client::Advice;
use crate::fault::{Fault, FaultPeriod};
use crate::grid::Grid;
use crate::headers::HeaderWriter;
use crate::rejection::{Rejection, RejectionCodec, SeenByGateway};
use crate::report::PoolUsage;
use crate::setup::{CACHE_ENTRIES, ProviderSetup, Setup, WorkspaceSetup};
use crate::traffic::Call;

/// A coarse piece of output is one part in this many of the smallest output bucket, and at most
/// [`LARGEST_PIECE`] tokens.
const PIECES_PER_BUCKET: u64 = 1_000;
const LARGEST_PIECE: u64 = 250;

/// How one workspace's calls to one model are counted.
#[derive(Clone, Copy)]
pub(crate) struct Metering {
    flow: FlowId,
    /// An index into [`EmulatedProvider::quotas`].
    pub quota: usize,
    pub reservation: Reservation,
    pub counts_cache_reads: bool,
    /// The least output that is debited at once.
    pub piece: u64,
}

/// A call that the provider is serving.
#[derive(Clone, Copy)]
pub(crate) struct Admitted {
    pub metering: Metering,
    pub ticket: Ticket,
    pub at: Time,
    /// What the provider charges the call, with the output generated so far.
    pub tokens: Tokens,
}

/// Every `now` here is on the callers' clock.
pub(crate) struct EmulatedProvider {
    setup: ProviderSetup,
    start: Time,
    engine: Engine,
    org: ScopeId,
    workspaces: Vec<ScopeId>,
    /// The policy of each scope while there is no fault.
    usual_policies: Vec<(ScopeId, ScopePolicy)>,
    /// For each workspace, whether its calls come with the key of a gateway.
    comes_through_gateway: Vec<bool>,
    meterings: Grid<Metering>,
    /// The pools that have been called, each with one of its flows.
    pools: Vec<(PoolId, FlowId)>,
    pub quotas: Vec<PoolUsage>,
    cache: PromptCache,
    headers: HeaderWriter,
    rejections: RejectionCodec,
    flawed_attempts: u64,
}

impl EmulatedProvider {
    pub fn new(start: Time, seed: u64, setup: &ProviderSetup) -> EmulatedProvider {
        let mut engine = Engine::new(seed, QueueLimits::default());
        let org = engine.add_organization(setup.policy.clone());
        EmulatedProvider {
            setup: setup.clone(),
            start,
            org,
            usual_policies: vec![(org, setup.policy.clone())],
            engine,
            workspaces: Vec::new(),
            comes_through_gateway: Vec::new(),
            meterings: Grid::new(),
            pools: Vec::new(),
            quotas: Vec::new(),
            cache: PromptCache::new(CACHE_ENTRIES),
            headers: HeaderWriter::new(setup.hides_workspace_limits),
            rejections: RejectionCodec::new(setup.platform),
            flawed_attempts: 0,
        }
    }

    pub fn add_workspace(&mut self, workspace: &WorkspaceSetup, has_gateway: bool) {
        self.comes_through_gateway.push(has_gateway && !workspace.bypasses);
        let policy = ScopePolicy { limits: workspace.at_provider.clone(), ..Default::default() };
        let scope = self.engine.add_workspace(self.org, policy.clone());
        self.workspaces.push(scope);
        self.usual_policies.push((scope, policy));
    }

    /// Puts in force the limits that the provider has at `now`. Call it when a fault begins or ends.
    pub fn update_limits(&mut self, now: Time) {
        let fault = self.fault_at(now).map(|period| period.fault);
        let mut policies = self.usual_policies.clone();
        for (scope, policy) in &mut policies {
            match fault {
                Some(Fault::ConcurrencyCap(cap)) if *scope == self.org => {
                    policy.limits.max_concurrent = Some(cap);
                }
                Some(Fault::LimitsScaled { percent }) => {
                    scale(&mut policy.limits.pools.others, percent)
                }
                _ => {}
            }
        }
        self.engine.set_policies(self.own_time(now), policies);
    }

    pub fn metering(&mut self, now: Time, setup: &Setup, call: &Call) -> Metering {
        if let Some(metering) = self.meterings.cell(call.workspace, call.model) {
            return *metering;
        }
        let now = self.own_time(now);
        let platform = self.setup.platform;
        let model = &setup.models[call.model];
        let pool = setup.pool(platform, call.model);
        let flow = self.engine.flow(now, self.workspaces[call.workspace], pool, None);
        let view = self.engine.view_flow(now, flow);
        let reservation = platform.reservation(model);
        let quota = self.pools.iter().position(|&(known, _)| known == pool).unwrap_or_else(|| {
            let name = platform.quota_pool(model, false, None);
            let buckets = view.scope(ScopeKind::Organization).buckets;
            self.quotas.push(PoolUsage::new(name, reservation, buckets));
            self.pools.push((pool, flow));
            self.pools.len() - 1
        });
        let buckets = view.chain.iter().filter_map(|scope| scope.buckets[Meter::Output]);
        let pieces = buckets.map(|bucket| bucket.capacity.unsigned_abs() / PIECES_PER_BUCKET);
        let largest = if self.setup.timing.coarse { LARGEST_PIECE } else { 0 };
        let metering = Metering {
            flow,
            quota,
            reservation,
            counts_cache_reads: model.counts_cache_reads,
            piece: pieces.fold(largest, u64::min),
        };
        *self.meterings.cell(call.workspace, call.model).insert(metering)
    }

    pub fn admit(
        &mut self,
        now: Time,
        metering: Metering,
        call: &Call,
    ) -> Result<Admitted, Rejection> {
        let by_fault = self.fault_at(now).and_then(|period| {
            Rejection::of_fault(period.fault, self.start + period.during.end - now)
        });
        if let Some(rejection) = by_fault {
            return Err(rejection);
        }
        let by_flaw = call.flaw.and_then(|flaw| Rejection::of_flaw(flaw, self.flawed_attempts));
        if let Some(rejection) = by_flaw {
            self.flawed_attempts += 1;
            if !rejection.is_throttle() {
                // We assume that a request which fails by its own fault costs one request.
                let empty = self.submit(now, metering, AdmissionRequest::default())?;
                self.finish(now, &empty);
            }
            return Err(rejection);
        }
        let tokens = call.split(now, &self.cache, self.cache_scope(call));
        let request = AdmissionRequest {
            tokens,
            max_tokens: call.max_tokens,
            counts_cache_reads: metering.counts_cache_reads,
            reservation: metering.reservation,
            ..AdmissionRequest::default()
        };
        self.submit(now, metering, request)
    }

    fn submit(
        &mut self,
        now: Time,
        metering: Metering,
        request: AdmissionRequest,
    ) -> Result<Admitted, Rejection> {
        let tokens = request.tokens;
        match self.engine.submit(self.own_time(now), metering.flow, request) {
            Submission { decision: Some(Decision::Refused(obstacle)), .. } => {
                Err(Rejection::Limit(obstacle))
            }
            Submission { ticket, .. } => Ok(Admitted { metering, ticket, at: now, tokens }),
        }
    }

    /// The reply to a call begins, so what it cached can be read.
    pub fn begin_reply(&mut self, admitted: &Admitted, call: &Call) {
        if let Some(prompt) = &call.prompt {
            self.cache.record(admitted.at, self.cache_scope(call), prompt);
        }
    }

    pub fn generated(&mut self, now: Time, admitted: &Admitted) {
        self.engine.generated(self.own_time(now), admitted.ticket, admitted.tokens.output);
    }

    pub fn finish(&mut self, now: Time, admitted: &Admitted) {
        let usage = FinalUsage { tokens: admitted.tokens, ..FinalUsage::default() };
        self.engine.settle(self.own_time(now), admitted.ticket, &usage);
    }

    pub fn views(&self, now: Time) -> impl Iterator<Item = FlowView> {
        self.pools.iter().map(move |&(_, flow)| self.engine.view_flow(self.own_time(now), flow))
    }

    /// Whether the provider has served nothing at some time in the last `span`.
    pub fn had_outage_within(&self, now: Time, span: Duration) -> bool {
        let elapsed = now - self.start;
        self.setup.faults.iter().any(|FaultPeriod { during, fault }| {
            fault.is_outage() && (during.start..during.end + span).contains(&elapsed)
        })
    }

    /// Whether the provider has been called, has room for all of `calls` twice over, and would stay half full
    /// after the largest of them.
    pub fn has_room_for(&self, now: Time, calls: &[&Call]) -> bool {
        self.views(now).any(|view| {
            view.scope(ScopeKind::Organization).buckets.present().all(|(meter, bucket)| {
                let costs = calls.iter().map(|call| match meter {
                    Meter::Requests => 1,
                    Meter::Input | Meter::TotalInput => call.input,
                    Meter::Output => call.output,
                });
                let largest = costs.clone().max().unwrap_or(0);
                bucket.level.saturating_sub_unsigned(largest) >= bucket.capacity / 2
                    && bucket.level.saturating_sub_unsigned(2 * costs.sum::<u64>()) >= 0
            })
        })
    }

    /// The levels that the provider's headers would show.
    pub fn levels(&self, now: Time, metering: &Metering) -> Levels {
        if !self.setup.platform.capabilities().limit_headers {
            return Levels::default();
        }
        self.true_levels(now, metering)
    }

    pub fn true_levels(&self, now: Time, metering: &Metering) -> Levels {
        self.engine.levels(self.own_time(now), metering.flow, Members::NONE)
    }

    /// The headers of a reply that is written at `now` and shows `levels`.
    pub fn headers(&mut self, now: Time, levels: &Levels) -> Snapshot {
        let fault = self.fault_at(now).map(|period| period.fault);
        self.headers.write(self.own_time(now), levels, fault)
    }

    pub fn advice(&mut self, now: Time, rejection: &Rejection) -> Advice {
        self.rejections.advice(self.own_time(now), rejection)
    }

    pub fn seen_by_gateway(
        &self,
        now: Time,
        rejection: &Rejection,
        shown: &Snapshot,
    ) -> SeenByGateway {
        self.rejections.seen_by_gateway(self.own_time(now), rejection, shown)
    }

    fn own_time(&self, now: Time) -> Time {
        now + self.setup.clock_ahead
    }

    fn fault_at(&self, now: Time) -> Option<&FaultPeriod> {
        let elapsed: Duration = now - self.start;
        self.setup.faults.iter().find(|period| period.during.contains(&elapsed))
    }

    /// Calls share cache entries only if they have the same model and the same key. All the workspaces
    /// behind a gateway have its key.
    fn cache_scope(&self, call: &Call) -> u64 {
        let key =
            if self.comes_through_gateway[call.workspace] { 0 } else { call.workspace as u64 + 1 };
        (call.model as u64) << 32 | key
    }
}

fn scale(limits: &mut Limits, percent: u64) {
    for meter in Meter::ALL {
        if let Some(Amount::PerMinute(limit)) = &mut limits.amounts[meter] {
            *limit = limit.saturating_mul(percent) / 100;
        }
    }
}
