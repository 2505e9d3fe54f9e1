//! One organization before its upstreams, on a clock that starts at zero.

use std::collections::BTreeMap;
use std::time::Duration;

use dripgate_core::{
    AdmissionRequest, AttemptFailure, Cause, Decision, Engine, FlowId, Limits, Obstacle, PoolId,
    Priority, QueueLimits, RateLimits, Reservation, ScopeId, ScopeKind, ScopeLimits, ScopePolicy,
    Snapshot, Submission, Throttle, Ticket, Time, Tokens, UpstreamPoolId,
};

const START: Time = Time::from_secs(1_767_225_600);

pub const HOUR: Duration = Duration::from_secs(3_600);

pub fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

pub fn rpm(limit: u64) -> ScopeLimits {
    ScopeLimits {
        pools: Limits::per_minute(RateLimits { rpm: Some(limit), ..RateLimits::NONE }).into(),
        ..ScopeLimits::default()
    }
}

pub fn itpm(limit: u64) -> ScopeLimits {
    ScopeLimits {
        pools: Limits::per_minute(RateLimits { itpm: Some(limit), ..RateLimits::NONE }).into(),
        ..ScopeLimits::default()
    }
}

pub fn ranked(priority: Priority) -> ScopePolicy {
    ScopePolicy { priority, ..ScopePolicy::default() }
}

pub fn call(input: u64, max_wait: Duration) -> AdmissionRequest {
    AdmissionRequest {
        tokens: Tokens { input, ..Tokens::default() },
        max_wait,
        ..AdmissionRequest::default()
    }
}

pub fn throttled(cause: Cause, retry_after: Option<Duration>) -> AttemptFailure {
    let (limit, stated, next) = (None, None, None);
    AttemptFailure::Throttled(Throttle { cause, limit, retry_after, retryable: true, stated, next })
}

pub struct Rig {
    pub engine: Engine,
    pub now: Time,
    pub org: ScopeId,
    pub lane: UpstreamPoolId,
    /// The latest decision on each ticket, and when it came.
    decisions: BTreeMap<Ticket, (Duration, Decision)>,
}

impl Rig {
    pub fn new(limits: ScopeLimits) -> Rig {
        Rig::with_queue(limits, QueueLimits::default())
    }

    pub fn with_queue(limits: ScopeLimits, queue: QueueLimits) -> Rig {
        let mut engine = Engine::new(0, queue);
        let (org, account) =
            (engine.add_organization(ScopePolicy::from(limits)), engine.add_account());
        let lane = engine.add_upstream_pool(account, Default::default());
        let mut rig = Rig { engine, now: START, org, lane, decisions: BTreeMap::new() };
        // A known limit, however high, spares the stories a blind start.
        rig.upstream_has(RateLimits { rpm: Some(1_000_000), ..RateLimits::NONE });
        rig
    }

    pub fn upstream_has(&mut self, limits: RateLimits) {
        self.engine.set_upstream_limits(self.now, self.lane, limits.per_meter());
    }

    /// One more upstream, under a credential of its own.
    pub fn add_upstream(&mut self, reservation: Reservation, itpm: u64) -> UpstreamPoolId {
        let account = self.engine.add_account();
        let lane = self.engine.add_upstream_pool(account, reservation);
        self.engine.set_upstream_limits(
            self.now,
            lane,
            RateLimits { itpm: Some(itpm), ..RateLimits::NONE }.per_meter(),
        );
        lane
    }

    pub fn workspace_over(&mut self, lanes: &[UpstreamPoolId]) -> FlowId {
        let workspace =
            self.engine.add_scope(self.org, ScopeKind::Workspace, ScopePolicy::default());
        self.engine.flow(self.now, workspace, PoolId(0), lanes.iter().copied())
    }

    pub fn workspace(&mut self, policy: ScopePolicy) -> FlowId {
        let workspace = self.engine.add_scope(self.org, ScopeKind::Workspace, policy);
        self.engine.flow(self.now, workspace, PoolId(0), Some(self.lane))
    }

    pub fn plain_workspace(&mut self) -> FlowId {
        self.workspace(ScopePolicy::default())
    }

    pub fn submit(&mut self, flow: FlowId, request: AdmissionRequest) -> Ticket {
        let Submission { ticket, decision } = self.engine.submit(self.now, flow, request);
        self.decisions.extend(decision.map(|decision| (ticket, (self.now - START, decision))));
        self.poll();
        ticket
    }

    pub fn submit_many(
        &mut self,
        count: usize,
        flow: FlowId,
        request: AdmissionRequest,
    ) -> Vec<Ticket> {
        (0..count).map(|_| self.submit(flow, request.clone())).collect()
    }

    /// Says whether the request will be tried again.
    pub fn fail(&mut self, ticket: Ticket, failure: &AttemptFailure) -> bool {
        self.decisions.remove(&ticket);
        let retried = self.engine.failed(self.now, ticket, failure, &Snapshot::default());
        self.poll();
        retried
    }

    pub fn poll(&mut self) {
        while let Some((ticket, decision)) = self.engine.poll(self.now) {
            self.decisions.insert(ticket, (self.now - START, decision));
        }
    }

    pub fn pass(&mut self, span: Duration) {
        let end = self.now + span;
        self.poll();
        while self.now < end {
            self.now = self.engine.next_deadline().unwrap_or(end).min(end);
            self.poll();
        }
    }

    pub fn admitted_at(&self, ticket: Ticket) -> Option<Duration> {
        let &(at, decision) = self.decisions.get(&ticket)?;
        matches!(decision, Decision::Admitted(_)).then_some(at)
    }

    pub fn sent_to(&self, ticket: Ticket) -> Option<UpstreamPoolId> {
        match self.decisions.get(&ticket)? {
            (_, Decision::Admitted(admission)) => admission.upstream,
            (_, Decision::Refused(_)) => None,
        }
    }

    pub fn count_admitted(&self, tickets: &[Ticket]) -> usize {
        tickets.iter().filter_map(|&ticket| self.admitted_at(ticket)).count()
    }

    pub fn refusal(&self, ticket: Ticket) -> Option<Obstacle> {
        match self.decisions.get(&ticket)? {
            (_, Decision::Refused(obstacle)) => Some(*obstacle),
            (_, Decision::Admitted(_)) => None,
        }
    }
}
