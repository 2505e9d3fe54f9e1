//! The engine and the naive model side by side: each operation goes to both, and they must agree.

use dripgate_core::{
    AdmissionRequest, Decision, Engine, FlowId, Levels, Obstacle, QueueLimits, ScopeId, ScopeKind,
    ScopePolicy, Submission, Ticket, Time, Tokens,
};
use proptest::sample::Index;

use super::cases::{Op, Policies, WORKSPACES};
use super::naive::{Naive, PERIODS, POOL, Ruling};

const START: Time = Time::from_secs(1_767_225_617);

pub struct Pair {
    engine: Engine,
    pub naive: Naive,
    org: ScopeId,
    workspaces: [ScopeId; WORKSPACES],
    flows: [FlowId; WORKSPACES],
    /// In the order of the model's flights.
    tickets: Vec<Ticket>,
}

impl Pair {
    pub fn new(policies: &Policies) -> Pair {
        let mut engine = Engine::new(0, QueueLimits::default());
        let org = engine.add_organization(policies.org.clone());
        for (period, ends) in PERIODS {
            engine.open_period(org, period, ends);
        }
        let workspaces = policies.workspaces.clone();
        let workspaces = workspaces
            .map(|limits| engine.add_scope(org, ScopeKind::Workspace, ScopePolicy::from(limits)));
        let flows = workspaces.map(|workspace| engine.flow(START, workspace, POOL, None));
        let mut naive = Naive::new(START, WORKSPACES);
        naive.configure(&policies.org, &policies.workspaces);
        Pair { engine, naive, org, workspaces, flows, tickets: Vec::new() }
    }

    /// The engine's levels, for each workspace.
    pub fn levels(&self) -> [Levels; WORKSPACES] {
        self.flows.map(|flow| self.engine.levels(self.naive.now, flow))
    }

    pub fn submit(&mut self, workspace: usize, request: &AdmissionRequest) -> (Decision, Ruling) {
        let ruling = self.naive.submit(workspace, request);
        let Submission { ticket, decision } =
            self.engine.submit(self.naive.now, self.flows[workspace], request.clone());
        let decision = decision.expect("a request that cannot wait is decided at once");
        match decision {
            Decision::Admitted(admission) => {
                assert_longest(None, &ruling.enforced);
                assert_longest(admission.would_refuse, &ruling.shadowed);
                self.tickets.push(ticket);
            }
            Decision::Refused(obstacle) => assert_longest(Some(obstacle), &ruling.enforced),
        }
        (decision, ruling)
    }

    pub fn apply(&mut self, op: &Op) {
        let now = self.naive.now;
        match op {
            Op::Submit(workspace, request) => drop(self.submit(*workspace, request)),
            Op::Advance(by) => self.naive.advance_to(now + *by),
            Op::Reconfigure(policies) => {
                let workspaces = policies.workspaces.clone().map(ScopePolicy::from);
                let workspaces = self.workspaces.into_iter().zip(workspaces);
                self.engine.set_policies(now, workspaces.chain([(self.org, policies.org.clone())]));
                self.naive.configure(&policies.org, &policies.workspaces);
            }
            Op::OpenPeriod(index) => {
                let (period, ends) = PERIODS[*index];
                self.engine.open_period(self.org, period, ends);
                self.naive.open_period(period);
            }
            _ if self.tickets.is_empty() => {}
            Op::Began(pick, prompt) => {
                let (at, so_far) = self.flight(pick);
                self.engine.began(now, self.tickets[at], *prompt);
                self.naive.report(at, Tokens { output: so_far.output, ..*prompt });
            }
            Op::Generate(pick, more) => {
                let (at, so_far) = self.flight(pick);
                let output = so_far.output + more;
                self.engine.generated(now, self.tickets[at], output);
                self.naive.report(at, Tokens { output, ..so_far });
            }
            Op::Settle(pick, outcome) => {
                let (at, _) = self.flight(pick);
                self.engine.settle(now, self.tickets.remove(at), outcome);
                self.naive.settle(at, outcome);
            }
            Op::Withdraw(pick) => {
                let (at, _) = self.flight(pick);
                self.engine.withdraw(now, self.tickets.remove(at));
                self.naive.withdraw(at);
            }
        }
    }

    fn flight(&self, pick: &Index) -> (usize, Tokens) {
        let at = pick.index(self.tickets.len());
        (at, self.naive.flights[at].tokens)
    }

    pub fn assert_same_state(&self) {
        let Naive { now, parties, flights, .. } = &self.naive;
        for (levels, workspace) in self.levels().iter().zip(&parties[1..]) {
            assert_eq!(levels.workspace, workspace.levels(*now));
            assert_eq!(levels.organization, parties[0].levels(*now));
        }
        assert_eq!((self.engine.in_flight(), self.engine.waiting()), (flights.len(), 0));
    }
}

/// Of obstacles that hold a request equally long, the engine may name any.
fn assert_longest(named: Option<Obstacle>, all: &[Obstacle]) {
    let length = |obstacle: &Obstacle| (obstacle.is_final(), obstacle.until);
    let agrees = named.as_ref().map(length) == all.iter().map(length).max()
        && named.is_none_or(|named| all.contains(&named));
    assert!(agrees, "the engine names {named:?}, and the model finds {all:?}");
}
