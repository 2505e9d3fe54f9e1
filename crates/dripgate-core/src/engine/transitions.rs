//! How a request moves between its states: it is queued, admitted, refused or removed.

use super::Engine;
use super::attempt::Attempt;
use super::flows::CheckResult;
use super::request_state::{PricedTurn, RequestState};
use crate::demand::Demand;
use crate::ids::{FlowId, Members, Ticket};
use crate::meter::Load;
use crate::queue::{Bottleneck, Waiter};
use crate::request::{Admission, Decision};
use crate::scopes::Ahead;
use crate::time::{MINUTE, Time};
use crate::upstream::PROBE_INTERVAL;
use crate::verdict::{Obstacle, Rule, ScopeKind};

impl Engine {
    /// Makes a request wait for its turn, or first be delayed until some time.
    pub(super) fn enqueue(&mut self, now: Time, ticket: Ticket, delayed_until: Option<Time>) {
        self.dequeue(ticket);
        let state = &mut self.requests[ticket];
        let demand = state.demand(now, &self.flows);
        let load = self.flows.sure_load(now, state.flow, &demand);
        // A request that its user's, key's or workspace's limit holds is passed by the requests outside
        // that scope, so its load counts for nothing at the wider scopes.
        let held_at = state.held_by.map(|obstacle| obstacle.scope).filter(|at| !at.is_shared());
        let load_at = |scope: ScopeKind| match held_at {
            Some(narrower) if narrower < scope => Load::default(),
            _ if scope.is_shared() => self.flows.load_for_others(state.flow, load),
            _ => load,
        };
        let bottleneck = self.queue.bottleneck_within(state.flow, state.held_by);
        let waiter = Waiter {
            ticket,
            flow: state.flow,
            arrival: state.arrival,
            members: demand.members,
            load: Ahead::from_fn(load_at),
            price: bottleneck.price(demand.load, demand.duration),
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
            self.give_up_precedence(ticket);
        }
    }

    /// Admits a request and debits its limits. Returns `None` if a fleet's store has yet to agree.
    pub(super) fn admit(
        &mut self,
        now: Time,
        ticket: Ticket,
        demand: Demand,
        result: &CheckResult,
    ) -> Option<Decision> {
        let terms = self.terms_for_store(now, ticket, &demand, result);
        let state = &mut self.requests[ticket];
        let flow = state.flow;
        // A turn that came by the floor was checked as high priority, but counts under its flow's own.
        let demand = Demand { priority: self.flows.priority(flow), ..demand };

        let fair_queue = self.queue.fair_queue_of(flow);
        let bottleneck = fair_queue.bottleneck;
        let price = bottleneck.price(demand.load, demand.duration);
        fair_queue.on_served(now, demand.priority, price);
        if let Some(waiter) = state.waiter.take() {
            self.queue.serve(&waiter, price);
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
            // A key's or a user's own limit says nothing of when the others should come back.
            && !obstacle.scope.is_member()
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

    /// Counts a request as open in its flow and its members, which keeps them from being freed.
    pub(super) fn enter_flow(&mut self, now: Time, flow: FlowId, members: Members) {
        self.flows.table[flow].open_requests += 1;
        for member in members.iter() {
            self.flows.scopes.member_pool(now, member, self.flows.table[flow].chain.pool);
            self.flows.scopes.scopes[member].open_requests += 1;
        }
    }

    /// Takes a request out of its flow's queue and count, and hands on the prefixes that it was to warm.
    pub(super) fn leave_flow(&mut self, now: Time, ticket: Ticket) {
        self.dequeue(ticket);
        let Some(state) = self.requests.get(ticket) else { return };
        self.flows.table[state.flow].open_requests -= 1;
        for member in state.request.members.iter() {
            self.flows.scopes.scopes[member].open_requests -= 1;
        }
        let still_waits = |other| self.requests.get(other).is_some_and(RequestState::is_following);
        let prefixes = &state.request.cold_prefixes;
        for successor in self.warming.on_leader_gone(ticket, prefixes, still_waits) {
            self.enqueue(now, successor, Some(now));
        }
    }
}
