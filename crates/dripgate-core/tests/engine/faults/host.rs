//! A host that keeps its own record of every ticket, and audits the engine against that record.

use std::collections::BTreeMap;

use dripgate_core::{
    AdmissionRequest, AttemptFailure, Decision, Engine, FinalUsage, FlowId, Obstacle, QueueLimits,
    Snapshot, Submission, Ticket, Time,
};

/// No stretch of time in these tests needs so many wakeups, so an engine that does is spinning.
const MAX_WAKEUPS: usize = 100_000;

#[derive(Clone, Copy)]
struct OpenTicket {
    deadline: Time,
    bytes: u64,
    is_waiting: bool,
    is_retry: bool,
}

pub struct AuditingHost {
    pub engine: Engine,
    pub now: Time,
    /// The latest time that the clock has shown. The clock can step back from it.
    pub latest: Time,
    /// The tickets that were refused, settled or withdrawn.
    pub closed: Vec<Ticket>,
    pub last_obstacle: Option<Obstacle>,
    limits: QueueLimits,
    open: BTreeMap<Ticket, OpenTicket>,
    submitted: usize,
}

impl AuditingHost {
    pub fn new(seed: u64, now: Time, limits: QueueLimits) -> AuditingHost {
        AuditingHost {
            engine: Engine::new(seed, limits),
            now,
            latest: now,
            closed: Vec::new(),
            last_obstacle: None,
            limits,
            open: BTreeMap::new(),
            submitted: 0,
        }
    }

    pub fn waiting(&self) -> Vec<Ticket> {
        self.open.iter().filter(|(_, entry)| entry.is_waiting).map(|(&ticket, _)| ticket).collect()
    }

    pub fn in_flight(&self) -> Vec<Ticket> {
        self.open.iter().filter(|(_, entry)| !entry.is_waiting).map(|(&ticket, _)| ticket).collect()
    }

    pub fn submit(&mut self, flow: FlowId, request: AdmissionRequest) -> Ticket {
        let deadline = self.now + request.max_wait;
        let bytes = request.bytes;
        let Submission { ticket, decision } = self.engine.submit(self.now, flow, request);
        assert!(decision.is_some() || deadline > self.now, "a request that may not wait does");
        let entry = OpenTicket { deadline, bytes, is_waiting: true, is_retry: false };
        assert!(self.open.insert(ticket, entry).is_none(), "a ticket is issued twice");
        self.submitted += 1;
        if let Some(decision) = decision {
            self.record(ticket, decision);
        }
        ticket
    }

    pub fn settle(&mut self, ticket: Ticket, final_usage: &FinalUsage) {
        self.engine.settle(self.now, ticket, final_usage);
        self.close(ticket);
    }

    pub fn withdraw(&mut self, ticket: Ticket) {
        self.engine.withdraw(self.now, ticket);
        self.close(ticket);
    }

    pub fn fail(&mut self, ticket: Ticket, failure: &AttemptFailure, snapshot: &Snapshot) {
        if self.engine.failed(self.now, ticket, failure, snapshot) {
            let entry = self.open.get_mut(&ticket).expect("only an open ticket is retried");
            entry.is_waiting = true;
            entry.is_retry = true;
        } else {
            self.close(ticket);
        }
    }

    /// Moves the clock without polling the engine, as a clock step or a paused process does.
    pub fn jump_to(&mut self, now: Time) {
        self.now = now;
        self.latest = self.latest.max(now);
    }

    /// Lets time pass, and polls at each deadline on the way.
    pub fn run_until(&mut self, end: Time) {
        for _ in 0..MAX_WAKEUPS {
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
        let engine = &self.engine;
        let waiters = self.open.values().filter(|entry| entry.is_waiting);
        assert_eq!(engine.waiting(), waiters.clone().count());
        assert_eq!(self.submitted, self.closed.len() + engine.waiting() + engine.in_flight());

        let first_attempts = waiters.clone().filter(|entry| !entry.is_retry);
        assert!(first_attempts.clone().count() <= self.limits.requests);
        assert!(first_attempts.map(|entry| entry.bytes).sum::<u64>() <= self.limits.bytes);

        let next_wakeup = engine.next_deadline();
        let first_to_give_up = waiters.map(|entry| entry.deadline).min();
        assert_eq!(next_wakeup.is_some(), first_to_give_up.is_some());
        assert!(next_wakeup <= first_to_give_up, "a request would wait past its max_wait");
        assert!(next_wakeup.is_none_or(|at| at > self.now), "the host would spin");
    }

    fn record(&mut self, ticket: Ticket, decision: Decision) {
        let entry = self.open.get_mut(&ticket).expect("a closed ticket gets no decision");
        assert!(entry.is_waiting, "an attempt gets one decision");
        entry.is_waiting = false;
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
        if self.open.remove(&ticket).is_some() {
            self.closed.push(ticket);
        }
    }
}
