//! A host that keeps its own books of every ticket, and audits the engine against them.

use std::collections::BTreeMap;

use dripgate_core::{
    AdmissionRequest, AttemptFailure, Decision, Engine, FinalUsage, FlowId, Obstacle, QueueLimits,
    Snapshot, Submission, Ticket, Time,
};

/// More wakings than any stretch of time here can need.
const MOST_WAKINGS: usize = 100_000;

#[derive(Clone, Copy)]
struct Entry {
    deadline: Time,
    bytes: u64,
    is_waiting: bool,
    is_retry: bool,
}

pub struct Host {
    pub engine: Engine,
    pub now: Time,
    /// The furthest that the clock has been.
    pub latest: Time,
    pub spent: Vec<Ticket>,
    pub last_obstacle: Option<Obstacle>,
    limits: QueueLimits,
    open: BTreeMap<Ticket, Entry>,
    submitted: usize,
}

impl Host {
    pub fn new(seed: u64, now: Time, limits: QueueLimits) -> Host {
        let (engine, (spent, last_obstacle, open, submitted)) =
            (Engine::new(seed, limits), Default::default());
        Host { engine, now, latest: now, spent, last_obstacle, limits, open, submitted }
    }

    pub fn waiting(&self) -> Vec<Ticket> {
        self.open.iter().filter(|(_, entry)| entry.is_waiting).map(|(&ticket, _)| ticket).collect()
    }

    pub fn in_flight(&self) -> Vec<Ticket> {
        self.open.iter().filter(|(_, entry)| !entry.is_waiting).map(|(&ticket, _)| ticket).collect()
    }

    pub fn submit(&mut self, flow: FlowId, request: AdmissionRequest) -> Ticket {
        let (deadline, bytes) = (self.now + request.max_wait, request.bytes);
        let Submission { ticket, decision } = self.engine.submit(self.now, flow, request);
        assert!(decision.is_some() || deadline > self.now, "a request that may not wait does");
        let entry = Entry { deadline, bytes, is_waiting: true, is_retry: false };
        assert!(self.open.insert(ticket, entry).is_none(), "a ticket is issued twice");
        self.submitted += 1;
        if let Some(decision) = decision {
            self.record(ticket, decision);
        }
        ticket
    }

    pub fn settle(&mut self, ticket: Ticket, outcome: &FinalUsage) {
        self.engine.settle(self.now, ticket, outcome);
        self.close(ticket);
    }

    pub fn withdraw(&mut self, ticket: Ticket) {
        self.engine.withdraw(self.now, ticket);
        self.close(ticket);
    }

    pub fn fail(&mut self, ticket: Ticket, failure: &AttemptFailure, snapshot: &Snapshot) {
        if self.engine.failed(self.now, ticket, failure, snapshot) {
            let entry = self.open.get_mut(&ticket).expect("only an open ticket is retried");
            (entry.is_waiting, entry.is_retry) = (true, true);
        } else {
            self.close(ticket);
        }
    }

    /// Moves the clock without a look at the engine, as a step or a paused process does.
    pub fn jump_to(&mut self, now: Time) {
        (self.now, self.latest) = (now, self.latest.max(now));
    }

    /// Lets time pass, and polls at each deadline on the way.
    pub fn run_until(&mut self, end: Time) {
        for _ in 0..MOST_WAKINGS {
            self.jump_to(self.engine.next_deadline().unwrap_or(end).min(end));
            self.poll_and_audit();
            if self.now == end {
                return;
            }
        }
        panic!("the engine keeps waking");
    }

    pub fn poll_and_audit(&mut self) {
        while let Some((ticket, decision)) = self.engine.poll(self.now) {
            self.record(ticket, decision);
        }
        let (engine, waiters) = (&self.engine, self.open.values().filter(|e| e.is_waiting));
        assert_eq!(engine.waiting(), waiters.clone().count());
        assert_eq!(self.submitted, self.spent.len() + engine.waiting() + engine.in_flight());

        let first_attempts = waiters.clone().filter(|entry| !entry.is_retry);
        assert!(first_attempts.clone().count() <= self.limits.requests);
        assert!(first_attempts.map(|entry| entry.bytes).sum::<u64>() <= self.limits.bytes);

        let (wakes, first_to_give_up) = (engine.next_deadline(), waiters.map(|e| e.deadline).min());
        assert_eq!(wakes.is_some(), first_to_give_up.is_some());
        assert!(wakes <= first_to_give_up, "a request would wait past its max_wait");
        assert!(wakes.is_none_or(|at| at > self.now), "the host would spin");
    }

    fn record(&mut self, ticket: Ticket, decision: Decision) {
        let entry = self.open.get_mut(&ticket).expect("a spent ticket gets no decision");
        assert!(std::mem::take(&mut entry.is_waiting), "an attempt gets one decision");
        self.last_obstacle = match decision {
            Decision::Admitted(admission) => admission.waited_for,
            Decision::Refused(obstacle) => Some(obstacle),
        };
        if let Decision::Refused(obstacle) = decision {
            assert!(obstacle.until.is_none_or(|until| until > self.now), "{obstacle:?} is past");
            self.close(ticket);
        }
    }

    fn close(&mut self, ticket: Ticket) {
        self.spent.extend(self.open.remove(&ticket).map(|_| ticket));
    }
}
