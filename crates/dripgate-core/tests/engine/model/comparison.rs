//! The engine and the naive model side by side: each operation goes to both, and they must agree.

use dripgate_core::{
    AdmissionRequest, Decision, Engine, FlowId, Levels, Obstacle, QueueLimits, ScopeId, ScopeKind,
    ScopePolicy, Submission, Ticket, Time, Tokens,
};

use super::naive::{NaiveEngine, ORG, Obstacles, PERIODS, POOL, end_of};
use super::strategies::{Operation, Policies, WORKSPACES};

const START: Time = Time::from_secs(1_767_225_617);

/// What each side said to one request.
pub struct Answers {
    pub decision: Decision,
    pub model: Obstacles,
}

pub struct Comparison {
    engine: Engine,
    pub naive: NaiveEngine,
    org: ScopeId,
    workspaces: [ScopeId; WORKSPACES],
    flows: [FlowId; WORKSPACES],
    /// The tickets of the requests in flight, in the order in which the model has them.
    tickets: Vec<Ticket>,
}

impl Comparison {
    pub fn new(policies: &Policies) -> Comparison {
        let mut engine = Engine::new(0, QueueLimits::default());
        let org = engine.add_organization(policies.org.clone());
        for period in PERIODS {
            engine.open_period(org, period, end_of(period));
        }
        let workspaces = policies.workspaces.clone();
        let workspaces = workspaces
            .map(|limits| engine.add_scope(org, ScopeKind::Workspace, ScopePolicy::from(limits)));
        let flows = workspaces.map(|workspace| engine.flow(START, workspace, POOL, None));
        let mut naive = NaiveEngine::new(START, WORKSPACES);
        naive.configure(&policies.org, &policies.workspaces);
        Comparison { engine, naive, org, workspaces, flows, tickets: Vec::new() }
    }

    /// The engine's levels, for each workspace.
    pub fn levels(&self) -> [Levels; WORKSPACES] {
        self.flows.map(|flow| self.engine.levels(self.naive.now, flow))
    }

    pub fn submit(&mut self, workspace: usize, request: &AdmissionRequest) -> Answers {
        let found = self.naive.submit(workspace, request);
        let Submission { ticket, decision } =
            self.engine.submit(self.naive.now, self.flows[workspace], request.clone());
        let decision = decision.expect("a request that cannot wait is decided at once");
        match decision {
            Decision::Admitted(admission) => {
                assert_longest(None, &found.enforced);
                assert_longest(admission.would_refuse, &found.shadowed);
                self.tickets.push(ticket);
            }
            Decision::Refused(obstacle) => assert_longest(Some(obstacle), &found.enforced),
        }
        Answers { decision, model: found }
    }

    pub fn apply(&mut self, operation: &Operation) {
        let now = self.naive.now;
        match operation {
            Operation::Submit { workspace, request } => drop(self.submit(*workspace, request)),
            Operation::Advance(by) => self.naive.advance_to(now + *by),
            Operation::Reconfigure(policies) => {
                let workspaces = policies.workspaces.clone().map(ScopePolicy::from);
                let workspaces = self.workspaces.into_iter().zip(workspaces);
                self.engine.set_policies(now, workspaces.chain([(self.org, policies.org.clone())]));
                self.naive.configure(&policies.org, &policies.workspaces);
            }
            Operation::OpenPeriod(period) => {
                self.engine.open_period(self.org, *period, end_of(*period));
                self.naive.open_period(*period);
            }
            _ if self.tickets.is_empty() => {}
            Operation::Began { pick, prompt } => {
                let at = pick.index(self.tickets.len());
                let so_far = self.naive.in_flight[at].tokens;
                self.engine.began(now, self.tickets[at], *prompt);
                self.naive.report(at, Tokens { output: so_far.output, ..*prompt });
            }
            Operation::Generate { pick, more } => {
                let at = pick.index(self.tickets.len());
                let so_far = self.naive.in_flight[at].tokens;
                let output = so_far.output + more;
                self.engine.generated(now, self.tickets[at], output);
                self.naive.report(at, Tokens { output, ..so_far });
            }
            Operation::Settle { pick, usage } => {
                let at = pick.index(self.tickets.len());
                self.engine.settle(now, self.tickets.remove(at), usage);
                self.naive.settle(at, usage);
            }
            Operation::Withdraw(pick) => {
                let at = pick.index(self.tickets.len());
                self.engine.withdraw(now, self.tickets.remove(at));
                self.naive.withdraw(at);
            }
        }
    }

    pub fn assert_same_state(&self) {
        let NaiveEngine { now, scopes, in_flight, .. } = &self.naive;
        for (levels, workspace) in self.levels().iter().zip(&scopes[1..]) {
            assert_eq!(levels.workspace, workspace.levels(*now));
            assert_eq!(levels.organization, scopes[ORG].levels(*now));
        }
        assert_eq!(self.engine.in_flight(), in_flight.len());
        assert_eq!(self.engine.waiting(), 0);
    }
}

/// Of obstacles that hold a request equally long, the engine may name any.
fn assert_longest(named: Option<Obstacle>, all: &[Obstacle]) {
    let length = |obstacle: &Obstacle| (obstacle.is_final(), obstacle.until);
    let agrees = named.as_ref().map(length) == all.iter().map(length).max()
        && named.is_none_or(|named| all.contains(&named));
    assert!(agrees, "the engine names {named:?}, and the model finds {all:?}");
}
