//! An emulated provider, and the little that it shows of itself.

use std::mem::{Discriminant, discriminant};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use dripgate_core::{
    AdmissionRequest, Cause, Decision, Engine, FinalUsage, FlowId, FlowView, Levels, Meter,
    Obstacle, PoolId, QueueLimits, Reservation, Rule, ScopeId, ScopeKind, ScopePolicy, Snapshot,
    Submission, Throttle, Ticket, Time, Tokens,
};
use dripgate_wire::cache::PromptCache;
use dripgate_wire::classify::classify;
use dripgate_wire::error::Speaker;
use dripgate_wire::headers;
use dripgate_wire::platform::Platform;
use dripgate_wire::refusal::{RefusalContext, refusal};
use http::Response;

use crate::client::Advice;
use crate::grid::Grid;
use crate::report::PoolUsage;
use crate::setup::{CACHE_ENTRIES, Setup, WorkspaceSetup};
use crate::traffic::Call;

const SUBJECT: RefusalContext<'static> = RefusalContext {
    org: "simulated",
    workspace: "simulated",
    model: "simulated",
    fast: false,
    speaker: Speaker::Provider,
};
const OVERLOADED: Obstacle = Obstacle {
    scope: ScopeKind::Organization,
    rule: Rule::UpstreamSaid { cause: Cause::Overloaded, limit: None },
    until: None,
};
/// A coarse piece of output is this part of the bucket, and at most a few seconds' worth.
const PIECES_PER_BUCKET: u64 = 1_000;
const LARGEST_PIECE: u64 = 250;

/// How one workspace's calls to one model are counted.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    flow: FlowId,
    /// An index into [`EmulatedProvider::quotas`].
    pub quota: usize,
    pub reservation: Reservation,
    pub counts_cache_reads: bool,
    /// The least output that is debited at once.
    pub piece: u64,
}

/// Every `now` here is on the callers' clock.
pub(crate) struct EmulatedProvider {
    number: usize,
    platform: Platform,
    engine: Engine,
    org: ScopeId,
    workspaces: Vec<ScopeId>,
    /// For each workspace, whether its calls come with the key of a gateway.
    comes_through_gateway: Vec<bool>,
    routes: Grid<Route>,
    /// The pools that have been called, each with one of its flows.
    pools: Vec<(PoolId, FlowId)>,
    pub quotas: Vec<PoolUsage>,
    cache: PromptCache,
    /// Wording a refusal is slow, and a caller needs only what each kind of refusal advises.
    advice: Vec<(Discriminant<Rule>, Advice)>,
    clock_ahead: Duration,
    hides_workspace_limits: bool,
    outage: Range<Time>,
}

impl EmulatedProvider {
    pub fn new(start: Time, setup: &Setup, number: usize) -> EmulatedProvider {
        let provider = &setup.providers[number];
        let mut engine = Engine::new(setup.seed, QueueLimits::default());
        EmulatedProvider {
            number,
            platform: provider.platform,
            org: engine.add_organization(provider.policy.clone()),
            engine,
            workspaces: Vec::new(),
            comes_through_gateway: Vec::new(),
            routes: Grid::new(),
            pools: Vec::new(),
            quotas: Vec::new(),
            cache: PromptCache::new(CACHE_ENTRIES),
            advice: Vec::new(),
            clock_ahead: provider.clock_ahead,
            hides_workspace_limits: provider.hides_workspace_limits,
            outage: start + provider.outage.start..start + provider.outage.end,
        }
    }

    pub fn add_workspace(&mut self, workspace: &WorkspaceSetup, has_gateway: bool) {
        self.comes_through_gateway.push(has_gateway && !workspace.bypasses);
        let policy = ScopePolicy { limits: workspace.at_provider.clone(), ..Default::default() };
        self.workspaces.push(self.engine.add_scope(self.org, ScopeKind::Workspace, policy));
    }

    pub fn route(&mut self, now: Time, setup: &Setup, call: &Call) -> Route {
        if let Some(route) = self.routes.cell(call.workspace, call.model) {
            return *route;
        }
        let (now, model) = (now + self.clock_ahead, &setup.models[call.model]);
        let pool = setup.pool(self.platform, call.model);
        let flow = self.engine.flow(now, self.workspaces[call.workspace], pool, None);
        let (view, reservation) =
            (self.engine.view_flow(now, flow), self.platform.reservation(model));
        let quota = self.pools.iter().position(|&(known, _)| known == pool).unwrap_or_else(|| {
            let name = self.platform.quota_pool(model, false, None);
            self.quotas.push(PoolUsage::new(
                name,
                reservation,
                view.scope(ScopeKind::Organization).buckets,
            ));
            self.pools.push((pool, flow));
            self.pools.len() - 1
        });
        let buckets = view.chain.iter().filter_map(|scope| scope.buckets[Meter::Output]);
        let pieces = buckets.map(|b| b.capacity.unsigned_abs() / PIECES_PER_BUCKET);
        let largest = if setup.providers[self.number].timing.coarse { LARGEST_PIECE } else { 0 };
        let (piece, counts_cache_reads) =
            (pieces.fold(largest, u64::min), model.counts_cache_reads);
        let route = Route { flow, quota, reservation, counts_cache_reads, piece };
        *self.routes.cell(call.workspace, call.model).insert(route)
    }

    /// The ticket of a call that is admitted, and how the cache splits its prompt.
    pub fn admit(
        &mut self,
        now: Time,
        route: &Route,
        call: &Call,
    ) -> Result<(Ticket, Tokens), Obstacle> {
        if self.outage.contains(&now) {
            return Err(OVERLOADED);
        }
        let tokens = call.split(now, &self.cache, self.cache_scope(call));
        let request = AdmissionRequest {
            tokens,
            max_tokens: call.max_tokens,
            counts_cache_reads: route.counts_cache_reads,
            reservation: route.reservation,
            ..AdmissionRequest::default()
        };
        match self.engine.submit(now + self.clock_ahead, route.flow, request) {
            Submission { decision: Some(Decision::Refused(obstacle)), .. } => Err(obstacle),
            Submission { ticket, .. } => Ok((ticket, tokens)),
        }
    }

    /// The reply to a call that was admitted at `started` begins, so what it cached can be read.
    pub fn begin_reply(&mut self, started: Time, call: &Call) {
        if let Some(prompt) = &call.prompt {
            self.cache.record(started, self.cache_scope(call), prompt);
        }
    }

    pub fn generated(&mut self, now: Time, ticket: Ticket, total: u64) {
        self.engine.generated(now + self.clock_ahead, ticket, total);
    }

    pub fn finish(&mut self, now: Time, ticket: Ticket, tokens: Tokens) {
        let outcome = FinalUsage { tokens, ..FinalUsage::default() };
        self.engine.settle(now + self.clock_ahead, ticket, &outcome);
    }

    pub fn views(&self, now: Time) -> impl Iterator<Item = FlowView> {
        self.pools.iter().map(move |&(_, flow)| self.engine.view_flow(now + self.clock_ahead, flow))
    }

    /// The levels that its headers would show.
    pub fn levels(&self, now: Time, route: &Route) -> Levels {
        match self.platform.capabilities().limit_headers && !self.outage.contains(&now) {
            true => self.engine.levels(now + self.clock_ahead, route.flow),
            false => Levels::default(),
        }
    }

    /// The headers of a reply that is written at `now` and shows `levels`.
    pub fn headers(&self, now: Time, levels: &Levels) -> Snapshot {
        let date = Some(Time::from_secs((now + self.clock_ahead).as_secs()));
        let dated = Snapshot { date, ..Snapshot::default() };
        let shown = Snapshot::of(levels, &dated);
        if !self.hides_workspace_limits {
            return shown;
        }
        let plain = Levels { organization: levels.organization, ..Levels::default() };
        Snapshot { tokens: shown.tokens, ..Snapshot::of(&plain, &dated) }
    }

    /// What an SDK reads in a refusal.
    pub fn advice(&mut self, now: Time, obstacle: &Obstacle) -> Advice {
        let kind = discriminant(&obstacle.rule);
        let known = self.advice.iter().find(|(known, _)| *known == kind).map(|&(_, advice)| advice);
        let advice = known.unwrap_or_else(|| {
            let advice = Advice::in_reply(&self.refusal(now, obstacle, &Snapshot::default()));
            self.advice.push((kind, advice));
            advice
        });
        let wait = advice.wait.and(obstacle.wait(now + self.clock_ahead));
        Advice { wait: wait.map(whole_seconds), ..advice }
    }

    /// What the gateway makes of a refusal, from its bytes.
    pub fn throttle(&self, now: Time, obstacle: &Obstacle, shown: &Snapshot) -> Option<Throttle> {
        let mut reply = self.refusal(now, obstacle, shown);
        self.platform.provider().decode_reply(&mut reply);
        classify(reply.status(), reply.headers(), reply.body())
    }

    /// Calls share cache entries only if they have the same model and the same key. All the workspaces
    /// behind a gateway have its key.
    fn cache_scope(&self, call: &Call) -> u64 {
        let key =
            if self.comes_through_gateway[call.workspace] { 0 } else { call.workspace as u64 + 1 };
        (call.model as u64) << 32 | key
    }

    /// A refusal in the platform's own words.
    fn refusal(&self, now: Time, obstacle: &Obstacle, shown: &Snapshot) -> Response<Bytes> {
        let error = refusal(obstacle, now + self.clock_ahead, &SUBJECT);
        let mut reply = Response::new(error.body("req_simulated").into());
        *reply.status_mut() = error.status;
        headers::write(shown, reply.headers_mut());
        error.write_advice(reply.headers_mut(), Speaker::Provider);
        self.platform.provider().encode_reply(&mut reply, None, SUBJECT.model);
        self.platform.provider().encode_reply_headers(reply.headers_mut());
        reply
    }
}

fn whole_seconds(wait: Duration) -> Duration {
    Duration::from_secs(wait.as_secs() + u64::from(wait.subsec_nanos() > 0))
}
