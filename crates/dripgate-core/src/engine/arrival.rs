//! A request arrives, and is sent, refused or made to wait.

use std::time::Duration;

use super::Engine;
use super::job::Job;
use crate::chain::{Ahead, Outlook};
use crate::fleet::Claim;
use crate::flight::Flight;
use crate::ids::{FlowId, Ticket};
use crate::limits::Demand;
use crate::meter::{Load, Meter};
use crate::policy::Priority;
use crate::queue::{Binding, Waiter};
use crate::request::{Admission, Decision, Request};
use crate::time::Time;
use crate::verdict::{Obstacle, Rule, ScopeKind};

impl Engine {
    /// Decides at once where it can. Otherwise the request waits, and [`Engine::poll`] decides.
    pub fn submit(
        &mut self,
        now: Time,
        flow: FlowId,
        request: Request,
    ) -> (Ticket, Option<Decision>) {
        self.arrivals += 1;
        self.chain.refresh(now, flow);
        let ticket = self.jobs.insert(Job::new(now, flow, self.arrivals, request));
        (ticket, self.arrive(now, ticket))
    }

    pub(super) fn arrive(&mut self, now: Time, ticket: Ticket) -> Option<Decision> {
        let job = &self.jobs[ticket];
        let (flow, demand) = (job.flow, job.demand(now, &self.chain));
        let (outlook, is_next) = self.foresee(now, flow, &demand);
        let obstacle = outlook.obstacle();
        let hopeless = obstacle.filter(|obstacle| job.cannot_outwait(obstacle));

        if obstacle.is_some_and(|obstacle| self.doubt(ticket, obstacle)) {
            return None;
        }
        let is_final = obstacle.is_some_and(|obstacle| obstacle.is_final());
        if !is_final && self.follow(now, ticket, hopeless.is_none()) {
            self.shed(now, ticket);
            return None;
        }
        if let Some(obstacle) = hopeless {
            return Some(self.refuse(now, ticket, obstacle));
        }
        let unhindered = is_next && self.blind_until(now, &outlook, &demand).is_none();
        if obstacle.is_none() && (unhindered || !demand.patient) {
            return self.send(now, ticket, demand, &outlook);
        }
        self.jobs[ticket].held_by = obstacle.or(self.queue.line_of(flow).obstacle);
        self.enqueue(now, ticket, None);
        self.shed(now, ticket);
        None
    }

    /// How long `request` would wait if it were submitted now. Zero if no end is in sight.
    pub fn predict_wait(&self, now: Time, flow: FlowId, request: Request) -> Duration {
        let demand = Job::new(now, flow, self.arrivals, request).demand(now, &self.chain);
        let obstacle = self.foresee(now, flow, &demand).0.obstacle();
        obstacle.and_then(|obstacle| obstacle.wait(now)).unwrap_or_default()
    }

    /// What a request would meet behind those who wait already, and whether that is nobody.
    pub(super) fn foresee(&self, now: Time, flow: FlowId, demand: &Demand) -> (Outlook, bool) {
        let ahead = self.queue.ahead(flow, demand.load);
        // Their output may not have been known when they came, so each is taken to be like this.
        let with_output = |load: Load| {
            load.with(Meter::Output, load[Meter::Requests] * demand.load[Meter::Output])
        };
        let Ahead { own, all } = ahead.unwrap_or_default();
        let loads = Ahead { own: with_output(own), all: with_output(all) };
        (self.chain.check(now, flow, demand, loads), ahead.is_none())
    }

    /// A blind start only ever delays callers who may wait, and never urgent ones.
    pub(super) fn blind_until(
        &self,
        now: Time,
        outlook: &Outlook,
        demand: &Demand,
    ) -> Option<Time> {
        let lane = outlook.lane.filter(|_| demand.priority != Priority::High)?;
        self.chain.lanes[lane].blind_until(now)
    }

    /// Makes a request wait for its turn, or first stand `aside` until some time.
    pub(super) fn enqueue(&mut self, now: Time, ticket: Ticket, aside: Option<Time>) {
        self.dequeue(ticket);
        let job = &mut self.jobs[ticket];
        let waiter = Waiter {
            ticket,
            flow: job.flow,
            arrival: job.arrival,
            load: job.demand(now, &self.chain).load,
            fenced_in: job.held_by.is_some_and(|obstacle| obstacle.scope == ScopeKind::Workspace),
            bytes: job.request.bytes,
            aside: aside.is_some(),
            due: aside.unwrap_or(Time::NEVER).min(job.deadline()),
        };
        self.queue.insert(job.waiter.insert(waiter));
    }

    pub(super) fn dequeue(&mut self, ticket: Ticket) {
        if let Some(waiter) = self.jobs.get_mut(ticket).and_then(|job| job.waiter.take()) {
            self.queue.remove(&waiter);
        }
    }

    fn shed(&mut self, now: Time, newcomer: Ticket) {
        // Evicting others cannot make room for one that is larger than the whole queue.
        let is_oversized = self.jobs[newcomer].request.bytes > self.queue_limits.bytes;
        let mut oversized = is_oversized.then_some(newcomer);
        while let Some(ticket) = oversized.take().or_else(|| self.queue.excess(&self.queue_limits))
        {
            let job = &self.jobs[ticket];
            let (outlook, _) = self.foresee(now, job.flow, &job.demand(now, &self.chain));
            let until = outlook.obstacle().and_then(|obstacle| obstacle.until);
            let full = Obstacle { scope: ScopeKind::Organization, rule: Rule::QueueFull, until };
            let decision = self.refuse(now, ticket, full);
            self.decided.push_back((ticket, decision));
        }
    }

    /// Admits a request. `None` if a fleet's store has yet to agree.
    pub(super) fn send(
        &mut self,
        now: Time,
        ticket: Ticket,
        demand: Demand,
        outlook: &Outlook,
    ) -> Option<Decision> {
        let terms = self.terms(now, ticket, &demand, outlook);
        let job = &mut self.jobs[ticket];
        let (flow, held) = (job.flow, job.request.worst_cost);
        let line = self.queue.line_of(flow);
        let (binding, priority) = (line.binding, self.chain.policy(flow).priority);
        let price = binding.price(demand.load, demand.duration);
        line.on_served(now, priority, price);
        if let Some(waiter) = job.waiter.take() {
            self.queue.remove(&waiter);
            self.queue.charge_turn(flow, price);
            job.turn = Some((binding, price));
        }
        let demand = Demand { priority, ..demand };
        job.flight = Some(Flight::start(&mut self.chain, now, flow, demand, held, outlook));
        if let Some((_, account)) = self.chain.upstream(outlook.lane).filter(|_| job.attempts == 0)
        {
            account.earn_retry(now);
        }
        job.attempts += 1;
        let overdue_at = job.overdue_at.take();
        let admission = Admission {
            lane: outlook.lane,
            waited_for: job.held_by,
            would_refuse: outlook.would_refuse(),
        };
        if let Some(terms) = terms {
            self.claim(Claim { ticket, flow, admission: Some(admission), terms, overdue_at });
            return None;
        }
        self.lead(now, ticket);
        Some(Decision::Admitted(admission))
    }

    pub(super) fn refuse(&mut self, now: Time, ticket: Ticket, mut obstacle: Obstacle) -> Decision {
        let patient = self.remove(now, ticket).filter(Job::is_patient);
        if let (Some(job), Some(until)) = (patient, &mut obstacle.until) {
            let (demand, line) = (job.demand(now, &self.chain), self.queue.line_of(job.flow));
            let binding = Binding::of(obstacle.rule).unwrap_or(line.binding);
            let price = binding.price(demand.load, demand.duration);
            *until = line.spread(*until, price);
        }
        Decision::Refused(obstacle)
    }

    /// The one way in which a ticket is spent.
    pub(super) fn remove(&mut self, now: Time, ticket: Ticket) -> Option<Job> {
        self.dequeue(ticket);
        self.hand_over(now, ticket);
        self.jobs.remove(ticket)
    }
}
