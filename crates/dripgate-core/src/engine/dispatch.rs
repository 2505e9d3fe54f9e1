//! Moving the queue: whose turn it is, whether it fits, and when to look again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use super::Engine;
use crate::chain::Ahead;
use crate::ids::{LineId, Ticket};
use crate::policy::Priority;
use crate::request::Decision;
use crate::time::Time;

/// A request is overdue when it has led its line for twice the wait first foreseen, and this.
const GRACE: Duration = Duration::from_secs(5);

enum Step {
    Moved,
    /// Until some time, or else until a request ends.
    Blocked(Option<Time>),
}

impl Engine {
    /// The next decision on a request that had to wait. Call until it returns `None`.
    pub fn poll(&mut self, now: Time) -> Option<(Ticket, Decision)> {
        while self.decided.is_empty() && !self.queue.is_empty() {
            self.queue.unpark_due(now);
            self.bring_back(now);
            self.dispatch(now);
            let expired = self.queue.first_due(now).filter(|_| self.decided.is_empty());
            let Some(ticket) = expired else { break };
            self.expire(now, ticket);
        }
        self.decided.pop_front()
    }

    /// When to poll again, if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Time> {
        self.queue.next_deadline().map(|due| due.min(self.wake.unwrap_or(due)))
    }

    /// Returns to their places those whose time aside is over.
    fn bring_back(&mut self, now: Time) {
        let is_aside =
            |engine: &Engine, ticket| engine.jobs[ticket].waiter.is_some_and(|w| w.aside);
        while let Some(ticket) = self.queue.first_due(now).filter(|&t| is_aside(self, t)) {
            self.enqueue(now, ticket, None);
        }
    }

    /// Lines can share a concurrency cap or an upstream, so they too go by priority, then by turns.
    fn dispatch(&mut self, now: Time) {
        let rank = |engine: &Engine, id: LineId| {
            let line = &engine.queue.lines[id];
            line.priority().map(|priority| Reverse((priority, line.last_served, id)))
        };
        let mut lines: BinaryHeap<_> =
            self.queue.busy.iter().filter_map(|&id| rank(self, id)).collect();
        self.wake = None;
        while let Some(Reverse((.., id))) = lines.pop() {
            match self.step(now, id) {
                Some(Step::Moved) => lines.extend(rank(self, id)),
                Some(Step::Blocked(until)) => self.wake = self.wake.into_iter().chain(until).min(),
                None => {}
            }
        }
    }

    fn step(&mut self, now: Time, id: LineId) -> Option<Step> {
        let line = &self.queue.lines[id];
        let (flow, by_floor) = line.head(|flow| {
            let demand = self.queue.first(flow).map(|t| self.jobs[t].demand(now, &self.chain));
            demand.map_or(0, |demand| line.binding.price(demand.load, demand.duration))
        })?;
        let ticket = self.queue.first(flow)?;
        self.queue.begin_turn(flow);
        self.chain.refresh(now, flow);

        let job = &mut self.jobs[ticket];
        let mut demand = job.demand(now, &self.chain);
        if by_floor {
            demand.priority = Priority::High;
        }
        let outlook = self.chain.check(now, flow, &demand, Ahead::default());
        let Some(obstacle) = outlook.obstacle() else {
            let slope = self.queue.lines[id].slope().filter(|_| demand.priority != Priority::High);
            let deadline = job.deadline();
            let eased =
                slope.max(self.blind_until(now, &outlook, &demand)).map(|at| at.min(deadline));
            if eased > Some(now) {
                return Some(Step::Blocked(eased));
            }
            let decision = self.send(now, ticket, demand, &outlook);
            self.decided.extend(decision.map(|decision| (ticket, decision)));
            return Some(Step::Moved);
        };

        job.held_by = Some(obstacle);
        if job.cannot_outwait(&obstacle) {
            let decision = self.refuse(now, ticket, obstacle);
            self.decided.push_back((ticket, decision));
        } else if let Some(own) = outlook.own {
            self.queue.park(flow, own.until);
        } else {
            self.queue.lines[id].on_blocked(obstacle);
            let overdue_at = obstacle.wait(now).map(|wait| now + wait + wait + GRACE);
            job.overdue_at = job.overdue_at.or(overdue_at);
            let overdue_at = job.overdue_at.filter(|&at| at > now);
            return Some(Step::Blocked(outlook.wake.into_iter().chain(overdue_at).min()));
        }
        Some(Step::Moved)
    }

    /// A waiter's time is up. If no limit is in its way, only care was, and it goes.
    fn expire(&mut self, now: Time, ticket: Ticket) {
        self.dequeue(ticket);
        let job = &self.jobs[ticket];
        let demand = job.demand(now, &self.chain);
        let (outlook, _) = self.foresee(now, job.flow, &demand);
        let decision = match outlook.obstacle() {
            Some(obstacle) => Some(self.refuse(now, ticket, obstacle)),
            None => self.send(now, ticket, demand, &outlook),
        };
        self.decided.extend(decision.map(|decision| (ticket, decision)));
    }
}
