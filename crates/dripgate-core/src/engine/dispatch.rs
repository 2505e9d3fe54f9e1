//! Moving the queue: whose turn it is, whether that request fits, and when to look again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::Engine;
use crate::demand::Demand;
use crate::ids::{FairQueueId, Ticket, UpstreamPoolId};
use crate::policy::Priority;
use crate::queue::Turn;
use crate::request::{Decision, PositionSet};
use crate::scopes::Ahead;
use crate::time::Time;
use crate::upstream::Precedence;

/// A request is overdue when it has been first for twice the wait that was predicted, plus this much.
const GRACE: Duration = Duration::from_secs(5);

/// A flow or a user that an upstream holds up while others may pass is checked at least this often,
/// since what frees it may be the reply to one of those others.
const RECHECK_PAUSED_FLOW: Duration = Duration::from_millis(250);

/// What became of a fair queue's first request.
enum TurnResult {
    /// The request was sent, refused or paused, so the queue may have another turn.
    Moved,
    /// Without a time, only the end of another request can make room.
    Blocked { until: Option<Time> },
}

/// Fair queues can share a concurrency cap or an upstream, so they too have an order: by priority,
/// and then the one that was served longest ago.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    priority: Priority,
    last_served: Time,
    id: FairQueueId,
}

impl Engine {
    /// The next decision on a request that had to wait. Call it until it returns `None`.
    pub fn poll(&mut self, now: Time) -> Option<(Ticket, Decision)> {
        self.count_overdue_answers(now);
        while self.decided.is_empty() && !self.queue.is_empty() {
            self.queue.resume_due(now);
            self.end_delays(now);
            self.dispatch(now);
            match self.queue.first_due(now) {
                Some(ticket) if self.decided.is_empty() => self.expire(now, ticket),
                _ => break,
            }
        }
        self.decided.pop_front()
    }

    /// When to poll again, if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Time> {
        let due = self.queue.next_deadline()?;
        Some(self.next_dispatch.map_or(due, |dispatch| dispatch.min(due)))
    }

    fn end_delays(&mut self, now: Time) {
        while let Some(ticket) = self.queue.first_due(now)
            && self.requests[ticket].waiter.is_some_and(|waiter| waiter.is_delayed)
        {
            self.enqueue(now, ticket, None);
        }
    }

    /// Moves every fair queue until it is empty or blocked.
    fn dispatch(&mut self, now: Time) {
        let mut movable: BinaryHeap<_> =
            self.queue.busy.iter().filter_map(|&id| self.rank(id)).collect();
        self.next_dispatch = None;
        while let Some(Reverse(Rank { id, .. })) = movable.pop() {
            match self.step(now, id) {
                Some(TurnResult::Moved) => movable.extend(self.rank(id)),
                Some(TurnResult::Blocked { until }) => {
                    self.next_dispatch = self.next_dispatch.into_iter().chain(until).min();
                }
                None => {}
            }
        }
    }

    fn rank(&self, id: FairQueueId) -> Option<Reverse<Rank>> {
        let fair_queue = &self.queue.fair_queues[id];
        Some(Reverse(Rank {
            priority: fair_queue.priority()?,
            last_served: fair_queue.last_served,
            id,
        }))
    }

    fn next_turn(&self, now: Time, id: FairQueueId) -> Option<Turn> {
        let fair_queue = &self.queue.fair_queues[id];
        fair_queue.next_turn(|flow| {
            let Some(ticket) = self.queue.first(flow) else { return 0 };
            let demand = self.requests[ticket].demand(now, &self.flows);
            fair_queue.bottleneck.price(demand.load, demand.duration)
        })
    }

    /// Tries the request whose turn it is. Returns `None` if the fair queue is empty.
    fn step(&mut self, now: Time, id: FairQueueId) -> Option<TurnResult> {
        let Turn { flow, by_floor } = self.next_turn(now, id)?;
        let ticket = self.queue.first(flow)?;
        self.queue.begin_turn(flow);
        self.flows.refresh(now, flow);
        self.give_up_precedence(ticket);

        let state = &mut self.requests[ticket];
        let mut demand = state.demand(now, &self.flows);
        if by_floor {
            // More urgent traffic keeps the bucket below this request's usual headroom.
            demand.priority = Priority::High;
        }
        let result = self.flows.check(now, flow, &demand, Ahead::default());
        let Some(obstacle) = result.obstacle() else {
            let deadline = state.deadline();
            let mut not_before = self.cold_start_until(now, &result, &demand);
            if demand.priority != Priority::High {
                not_before = not_before.max(self.queue.fair_queues[id].spaced_until());
            }
            let until = not_before.map(|at| at.min(deadline));
            if until > Some(now) {
                return Some(TurnResult::Blocked { until });
            }
            if let Some(decision) = self.admit(now, ticket, demand, &result) {
                self.decided.push_back((ticket, decision));
            }
            return Some(TurnResult::Moved);
        };

        state.held_by = Some(obstacle);
        if state.cannot_outwait(&obstacle) {
            let decision = self.refuse(now, ticket, obstacle);
            self.decided.push_back((ticket, decision));
            return Some(TurnResult::Moved);
        }
        // The narrowest scope is paused, so that the others within the wider ones can go on.
        if let Some(own) = result.scopes.user.or(result.scopes.key).or(result.scopes.workspace) {
            self.queue.pause(flow, demand.members, own.scope, own.until);
            return Some(TurnResult::Moved);
        }
        if !result.upstream.reach.is_shared() {
            let soon = now + RECHECK_PAUSED_FLOW;
            let until = result.check_again().map_or(soon, |at| at.min(soon));
            self.queue.pause(flow, demand.members, result.upstream.reach, Some(until));
            return Some(TurnResult::Moved);
        }
        let fair_queue = &mut self.queue.fair_queues[id];
        fair_queue.on_blocked(obstacle);
        let price = fair_queue.bottleneck.price(demand.load, demand.duration);
        if state.overdue_at.is_none() {
            state.overdue_at = obstacle.wait(now).map(|wait| now + wait + wait + GRACE);
        }
        if self.queue.let_small_requests_pass(flow, price) {
            return Some(TurnResult::Moved);
        }
        let becomes_overdue = state.overdue_at.filter(|&at| at > now);
        if result.scopes.shared.is_none()
            && let Some(pool) = result.upstream.pool
        {
            self.take_precedence(ticket, pool, &demand);
        }
        Some(TurnResult::Blocked {
            until: result.check_again().into_iter().chain(becomes_overdue).min(),
        })
    }

    /// Gives a request of a narrowed flow precedence at `pool`, unless one as urgent has it already.
    fn take_precedence(&mut self, ticket: Ticket, pool: UpstreamPoolId, demand: &Demand) {
        let flow = &self.flows.table[self.requests[ticket].flow];
        if flow.excluded == PositionSet::EMPTY {
            return;
        }
        let precedence = &mut self.flows.upstreams.pools[pool].precedence;
        if precedence.is_none_or(|other| demand.priority < other.priority) {
            let upstreams = flow.usable_upstreams().count();
            let load = demand.load_at(pool);
            *precedence = Some(Precedence { ticket, priority: demand.priority, load, upstreams });
        }
    }

    pub(super) fn give_up_precedence(&mut self, ticket: Ticket) {
        let Some(state) = self.requests.get(ticket) else { return };
        for &pool in &self.flows.table[state.flow].upstreams {
            self.flows.upstreams.pools[pool].precedence.take_if(|held| held.ticket == ticket);
        }
    }

    /// Decides on a request whose `max_wait` is over. It is sent if it was held only by a guess, by
    /// the spacing of a backlog or by a cold start.
    fn expire(&mut self, now: Time, ticket: Ticket) {
        self.dequeue(ticket);
        let state = &self.requests[ticket];
        let demand = Demand { overrides_guesses: true, ..state.demand(now, &self.flows) };
        let mut result = self.check_behind_queue(now, state.flow, &demand);
        let queue_held_by = self.queue.obstacle_ahead_of(state.flow);
        let mut held_by = state.held_by.iter().chain(&queue_held_by);
        if held_by.any(|obstacle| obstacle.basis.is_guess()) {
            // The backlog that a guess has built up is no reason to refuse either.
            let alone = self.flows.check(now, state.flow, &demand, Ahead::default());
            if alone.obstacle().is_none() {
                result = alone;
            }
        }
        let decision = match result.obstacle() {
            Some(obstacle) => Some(self.refuse(now, ticket, obstacle)),
            None => self.admit(now, ticket, demand, &result),
        };
        if let Some(decision) = decision {
            self.decided.push_back((ticket, decision));
        }
    }
}
