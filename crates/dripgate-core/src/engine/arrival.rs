//! A request arrives, and is sent, refused or made to wait.

use std::time::Duration;

use super::Engine;
use super::flows::CheckResult;
use super::request_state::RequestState;
use crate::demand::Demand;
use crate::ids::{FlowId, Ticket};
use crate::meter::{Load, Meter};
use crate::policy::Priority;
use crate::request::{AdmissionRequest, Decision};
use crate::time::Time;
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
        let flow = self.narrowed_flow(now, flow, request.excluded_upstreams, request.priority);
        self.flows.refresh(now, flow);
        self.enter_flow(now, flow, request.members);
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
        let flow = self.narrowed_flow(now, flow, request.excluded_upstreams, request.priority);
        self.enter_flow(now, flow, request.members);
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
        let is_next = self.queue.ahead(flow, demand.members, demand.load).is_none()
            && self.cold_start_until(now, &result, &demand).is_none();
        if obstacle.is_none() && (is_next || !demand.can_wait) {
            return self.admit(now, ticket, demand, &result);
        }
        self.requests[ticket].held_by = obstacle.or(self.queue.obstacle_ahead_of(flow));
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
        let ahead = self.queue.ahead(flow, demand.members, demand.load).unwrap_or_default();
        // No reply may have been seen when they arrived, so each is taken to generate as this one does.
        let with_output = |load: Load| {
            load.with(Meter::Output, load[Meter::Requests] * demand.load[Meter::Output])
        };
        self.flows.check(now, flow, demand, ahead.map(with_output))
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
            latest: state.arrived_at + state.request.max_wait / 2,
            may_lead: result.obstacle().is_none_or(|obstacle| !state.cannot_outwait(&obstacle)),
        };
        // The limit of one workspace, key or user must not hold up another by way of a shared prefix.
        let sender = |of: &RequestState| (self.flows.workspace(of.flow), of.request.members);
        let would_leave_before = |leader: Ticket| {
            let Some(leader) = self.requests.get(leader) else { return true };
            let leader_has_own_limit = self.queue.is_paused(leader.flow)
                || leader.held_by.is_some_and(|obstacle| !obstacle.scope.is_shared());
            sender(leader) != sender(state)
                && result.scopes.own().is_none()
                && (leader_has_own_limit || result.obstacle().is_none())
        };
        self.warming.join(now, &candidate, would_leave_before)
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
}
