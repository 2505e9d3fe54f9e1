//! A request arrives, and is sent, refused or made to wait.

use std::time::Duration;

use super::Engine;
use super::attempt::Attempt;
use super::flows::CheckResult;
use super::request_state::{PricedTurn, RequestState};
use crate::demand::Demand;
use crate::ids::{FlowId, Ticket};
use crate::meter::{Load, Meter};
use crate::policy::Priority;
use crate::queue::{Bottleneck, Waiter};
use crate::request::{Admission, AdmissionRequest, Decision};
use crate::scopes::Ahead;
use crate::time::{MINUTE, Time};
use crate::upstream::PROBE_INTERVAL;
use crate::verdict::{Obstacle, Rule, ScopeKind};
use crate::warming::{Candidate, WORTH_WARMING};

#[derive(Clone, Copy, Debug)]
pub struct Submission {
    pub ticket: Ticket,
    /// Without a decision the request waits, and [`Engine::poll`] will decide.
    pub decision: Option<Decision>,
}

impl Engine {
    pub fn submit(&mut self, now: Time, flow: FlowId, request: AdmissionRequest) -> Submission {
        self.arrivals += 1;
        self.count_overdue_answers(now);
        self.flows.refresh(now, flow);
        self.flows.table[flow].open_requests += 1;
        let ticket = self.requests.insert(RequestState::new(now, flow, self.arrivals, request));
        Submission { ticket, decision: self.decide_on_arrival(now, ticket) }
    }

    /// Moves a waiting request to another flow, as `request` describes it there. It keeps its age and
    /// its deadline. Returns false, and changes nothing, if the request does not wait in the queue.
    pub fn move_waiting(
        &mut self,
        now: Time,
        ticket: Ticket,
        flow: FlowId,
        request: AdmissionRequest,
    ) -> bool {
        if self.requests.get(ticket).is_none_or(|state| state.waiter.is_none()) {
            return false;
        }
        self.leave_flow(now, ticket);
        self.flows.table[flow].open_requests += 1;
        let state = &mut self.requests[ticket];
        state.flow = flow;
        state.request = AdmissionRequest { cold_prefixes: Vec::new(), ..request };
        state.held_by = None;
        state.overdue_at = None;
        self.enqueue(now, ticket, None);
        true
    }

    /// How long `request` would wait if it were submitted now. It is zero if no end is in sight.
    pub fn predict_wait(&self, now: Time, flow: FlowId, request: AdmissionRequest) -> Duration {
        let demand = RequestState::new(now, flow, self.arrivals, request).demand(now, &self.flows);
        let obstacle = self.check_behind_queue(now, flow, &demand).obstacle();
        obstacle.and_then(|obstacle| obstacle.wait(now)).unwrap_or_default()
    }

    pub(super) fn decide_on_arrival(&mut self, now: Time, ticket: Ticket) -> Option<Decision> {
        let state = &self.requests[ticket];
        let flow = state.flow;
        let demand = state.demand(now, &self.flows);
        let result = self.check_behind_queue(now, flow, &demand);
        let obstacle = result.obstacle();
        let must_refuse = obstacle.filter(|obstacle| state.cannot_outwait(obstacle));

        if obstacle.is_some_and(|obstacle| self.refresh_from_store_first(ticket, obstacle)) {
            return None;
        }
        // A follower will cost less once its prefix is cached, so it may fit after all.
        let is_final = obstacle.is_some_and(|obstacle| obstacle.is_final());
        if !is_final && let Some(until) = self.join_warming(now, ticket, &result) {
            self.enqueue(now, ticket, Some(until));
            self.shed(now, ticket);
            return None;
        }
        if let Some(obstacle) = must_refuse {
            return Some(self.refuse(now, ticket, obstacle));
        }
        let is_next = self.queue.ahead(flow, demand.load).is_none()
            && self.cold_start_until(now, &result, &demand).is_none();
        if obstacle.is_none() && (is_next || !demand.can_wait) {
            return self.send(now, ticket, demand, &result);
        }
        self.requests[ticket].held_by = obstacle.or(self.queue.fair_queue_of(flow).obstacle);
        self.enqueue(now, ticket, None);
        self.shed(now, ticket);
        None
    }

    /// What a request would meet once those that wait ahead of it have been served.
    pub(super) fn check_behind_queue(
        &self,
        now: Time,
        flow: FlowId,
        demand: &Demand,
    ) -> CheckResult {
        let ahead = self.queue.ahead(flow, demand.load).unwrap_or_default();
        // No reply may have been seen when they arrived, so each is taken to generate as this one does.
        let with_output = |load: Load| {
            load.with(Meter::Output, load[Meter::Requests] * demand.load[Meter::Output])
        };
        let ahead = Ahead { own: with_output(ahead.own), all: with_output(ahead.all) };
        self.flows.check(now, flow, demand, ahead)
    }

    /// Until when the request is held because its upstream has not replied to anything yet. That
    /// never delays high priority.
    pub(super) fn cold_start_until(
        &self,
        now: Time,
        result: &CheckResult,
        demand: &Demand,
    ) -> Option<Time> {
        if demand.priority == Priority::High {
            return None;
        }
        self.flows.upstreams.pools[result.upstream.pool?].cold_start_until(now)
    }

    /// Returns until when the request should wait for another that is warming its prefix.
    fn join_warming(&mut self, now: Time, ticket: Ticket, result: &CheckResult) -> Option<Time> {
        let prefixes = &mut self.requests[ticket].request.cold_prefixes;
        prefixes.retain(|prefix| prefix.tokens >= WORTH_WARMING);
        let state = &self.requests[ticket];
        let mut upstreams = self.flows.table[state.flow].upstreams.iter();
        if !upstreams.any(|&pool| self.flows.upstreams.pools[pool].caches) {
            return None;
        }
        let candidate = Candidate {
            ticket,
            priority: self.flows.priority(state.flow),
            prefixes: &state.request.cold_prefixes,
            latest: state.arrived + state.request.max_wait / 2,
            may_lead: result.obstacle().is_none_or(|obstacle| !state.cannot_outwait(&obstacle)),
        };
        // A workspace's own limit must not hold up another workspace by way of a shared prefix.
        let owner = |flow: FlowId| self.flows.table[flow].chain.owner();
        let would_leave_before = |leader: Ticket| {
            let Some(leader) = self.requests.get(leader) else { return true };
            let leader_has_own_limit = self.queue.is_paused(leader.flow)
                || leader.held_by.is_some_and(|obstacle| !obstacle.scope.is_shared());
            owner(leader.flow) != owner(state.flow)
                && result.scopes.own.is_none()
                && (leader_has_own_limit || result.obstacle().is_none())
        };
        self.warming.join(now, &candidate, would_leave_before)
    }

    /// Makes a request wait for its turn, or first be delayed until some time.
    pub(super) fn enqueue(&mut self, now: Time, ticket: Ticket, delayed_until: Option<Time>) {
        self.dequeue(ticket);
        let state = &mut self.requests[ticket];
        let load = self.flows.sure_load(now, state.flow, &state.demand(now, &self.flows));
        // Other flows will not wait for a request that a limit of its own workspace holds longest.
        let competing_load = match state.held_by {
            Some(obstacle) if !obstacle.scope.is_shared() => Load::default(),
            _ => self.flows.load_for_others(state.flow, load),
        };
        let waiter = Waiter {
            ticket,
            flow: state.flow,
            arrival: state.arrival,
            load,
            competing_load,
            bytes: state.request.bytes,
            is_delayed: delayed_until.is_some(),
            due: delayed_until.unwrap_or(Time::NEVER).min(state.deadline()),
        };
        self.queue.insert(&waiter);
        state.waiter = Some(waiter);
    }

    pub(super) fn dequeue(&mut self, ticket: Ticket) {
        if let Some(waiter) = self.requests.get_mut(ticket).and_then(|state| state.waiter.take()) {
            self.queue.remove(&waiter);
        }
    }

    /// Refuses waiting requests until the queue is within its limits again.
    fn shed(&mut self, now: Time, newcomer: Ticket) {
        // Shedding others cannot make room for a request that is larger than the whole queue.
        if self.requests[newcomer].request.bytes > self.queue_limits.bytes {
            self.refuse_for_full_queue(now, newcomer);
        }
        while let Some(ticket) = self.queue.excess(&self.queue_limits) {
            self.refuse_for_full_queue(now, ticket);
        }
    }

    fn refuse_for_full_queue(&mut self, now: Time, ticket: Ticket) {
        let state = &self.requests[ticket];
        let result = self.check_behind_queue(now, state.flow, &state.demand(now, &self.flows));
        let until = result.obstacle().and_then(|obstacle| obstacle.until);
        let full = Obstacle::configured(ScopeKind::Organization, Rule::QueueFull, until);
        let decision = self.refuse(now, ticket, full);
        self.decided.push_back((ticket, decision));
    }

    /// Admits a request and debits its limits. Returns `None` if a fleet's store has yet to agree.
    pub(super) fn send(
        &mut self,
        now: Time,
        ticket: Ticket,
        demand: Demand,
        result: &CheckResult,
    ) -> Option<Decision> {
        let terms = self.terms_for_store(now, ticket, &demand, result);
        let state = &mut self.requests[ticket];
        let flow = state.flow;
        // A turn that came by the floor was checked as urgent, but counts as what it is.
        let demand = Demand { priority: self.flows.priority(flow), ..demand };

        let fair_queue = self.queue.fair_queue_of(flow);
        let bottleneck = fair_queue.bottleneck;
        let price = bottleneck.price(demand.load, demand.duration);
        fair_queue.on_served(now, demand.priority, price);
        if let Some(waiter) = state.waiter.take() {
            self.queue.remove(&waiter);
            self.queue.charge_turn(flow, price);
            state.turn = Some(PricedTurn { bottleneck, price });
        }

        let mut attempt =
            Attempt::start(&mut self.flows, now, flow, demand, &state.request, result);
        attempt.is_retry = state.attempts > 0;
        if let Some(pool) = attempt.upstream_pool()
            && state.attempts == 0
        {
            let (_, account) = self.flows.upstreams.pool_and_account(pool);
            account.earn_retry(now);
        }
        state.attempt = Some(attempt);
        state.attempts += 1;

        let admission = Admission {
            upstream: result.upstream.pool,
            waited_for: state.held_by,
            would_refuse: result.scopes.would_refuse,
        };
        self.await_answer(now, ticket);
        match terms {
            Some(terms) => {
                self.claim_admission(ticket, admission, terms);
                None
            }
            None => Some(self.let_go(now, ticket, admission)),
        }
    }

    /// Makes an admission final, which starts the wait of the requests that follow this one.
    pub(super) fn let_go(&mut self, now: Time, ticket: Ticket, admission: Admission) -> Decision {
        let state = &mut self.requests[ticket];
        state.overdue_at = None;
        for follower in self.warming.on_sent(now, ticket, &state.request.cold_prefixes) {
            if self.requests.get(follower.ticket).is_some_and(RequestState::is_following) {
                self.enqueue(now, follower.ticket, Some(follower.waits_until(Some(now))));
            }
        }
        Decision::Admitted(admission)
    }

    pub(super) fn refuse(&mut self, now: Time, ticket: Ticket, mut obstacle: Obstacle) -> Decision {
        if let Some(state) = self.remove(now, ticket)
            && state.can_wait()
            && let Some(room_at) = obstacle.until
        {
            let demand = state.demand(now, &self.flows);
            let fair_queue = self.queue.fair_queue_of(state.flow);
            let bottleneck = Bottleneck::of(obstacle.rule).unwrap_or(fair_queue.bottleneck);
            let price = bottleneck.price(demand.load, demand.duration);
            obstacle.until = Some(if obstacle.basis.is_guess() {
                // The upstream is asked again within seconds. A caller is told to wait longer only
                // as far as it would have heard the same from the upstream.
                let is_upstreams_word =
                    matches!(obstacle.rule, Rule::UpstreamSaid { .. }) && room_at - now <= MINUTE;
                let room_at =
                    if is_upstreams_word { room_at } else { room_at.min(now + PROBE_INTERVAL) };
                fair_queue.advise_retry(room_at, price, PROBE_INTERVAL)
            } else {
                fair_queue.advise_retry(room_at, price, MINUTE)
            });
        }
        Decision::Refused(obstacle)
    }

    /// Spends a ticket. Every request leaves the engine through here.
    pub(super) fn remove(&mut self, now: Time, ticket: Ticket) -> Option<RequestState> {
        self.leave_flow(now, ticket);
        self.requests.remove(ticket)
    }

    /// Takes a request out of its flow's queue and count, and hands on the prefixes that it was to warm.
    fn leave_flow(&mut self, now: Time, ticket: Ticket) {
        self.dequeue(ticket);
        let Some(state) = self.requests.get(ticket) else { return };
        self.flows.table[state.flow].open_requests -= 1;
        let still_waits = |other| self.requests.get(other).is_some_and(RequestState::is_following);
        let prefixes = &state.request.cold_prefixes;
        for successor in self.warming.on_leader_gone(ticket, prefixes, still_waits) {
            self.enqueue(now, successor, Some(now));
        }
    }
}
