//! The engine and the naive model side by side: each operation goes to both, and they must agree.

use dripgate_core::{
    Decision, Engine, FlowId, Levels, Obstacle, OrgId, QueueLimits, Request, ScopeLimits, Ticket,
    Time, Tokens, WorkspaceId, WorkspacePolicy,
};
use proptest::sample::Index;

use super::cases::{Op, Policies, WORKSPACES};
use super::naive::{Naive, POOL, Ruling};

const START: Time = Time::from_secs(1_767_225_617);
const MONTH_ENDS: Time = Time::from_secs(1_769_904_000);

pub struct Pair {
    engine: Engine,
    pub naive: Naive,
    org: OrgId,
    workspaces: [WorkspaceId; WORKSPACES],
    flows: [FlowId; WORKSPACES],
    /// In the order of the model's flights.
    tickets: Vec<Ticket>,
}

fn workspace_policy(limits: ScopeLimits) -> WorkspacePolicy {
    WorkspacePolicy { limits, ..WorkspacePolicy::default() }
}

impl Pair {
    pub fn new(policies: &Policies) -> Pair {
        let mut engine = Engine::new(0, QueueLimits::default());
        let org = engine.add_org(policies.org.clone());
        engine.open_month(org, MONTH_ENDS);
        let fences = policies.workspaces.clone();
        let workspaces = fences.map(|limits| engine.add_workspace(org, workspace_policy(limits)));
        let flows = workspaces.map(|workspace| engine.flow(START, workspace, POOL, None));
        let mut naive = Naive::new(START, MONTH_ENDS, WORKSPACES);
        naive.configure(&policies.org, &policies.workspaces);
        Pair { engine, naive, org, workspaces, flows, tickets: Vec::new() }
    }

    /// The engine's levels, for each workspace.
    pub fn levels(&self) -> [Levels; WORKSPACES] {
        self.flows.map(|flow| self.engine.levels(self.naive.now, flow))
    }

    pub fn submit(&mut self, workspace: usize, request: &Request) -> (Decision, Ruling) {
        let ruling = self.naive.submit(workspace, request);
        let (ticket, decision) =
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
                let workspaces = policies.workspaces.clone().map(workspace_policy);
                let workspaces = self.workspaces.into_iter().zip(workspaces);
                self.engine.reconfigure(now, self.org, policies.org.clone(), workspaces);
                self.naive.configure(&policies.org, &policies.workspaces);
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
