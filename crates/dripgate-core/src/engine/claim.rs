//! In a fleet, the store has the last word on each request. See [`crate::fleet`].

use super::Engine;
use crate::chain::Outlook;
use crate::fleet::{Cell, Claim, Term};
use crate::ids::{FlowId, Ticket};
use crate::limits::Demand;
use crate::request::Decision;
use crate::time::Time;
use crate::verdict::{Obstacle, ScopeKind};

impl Engine {
    fn asks_store(&self, flow: FlowId) -> bool {
        let member = &self.chain.orgs[self.chain.routes[flow].org].member;
        member.as_ref().is_some_and(|member| member.among.is_none())
    }

    /// The terms of a request that is about to start, if the store could turn it down.
    pub(super) fn terms(
        &mut self,
        now: Time,
        ticket: Ticket,
        demand: &Demand,
        outlook: &Outlook,
    ) -> Option<Vec<Term<Cell>>> {
        let job = Some(&self.jobs[ticket]).filter(|job| self.asks_store(job.flow))?;
        let terms = self.chain.terms(now, job.flow, (demand, job.request.worst_cost), outlook);
        self.chain.touch(job.flow);
        terms.iter().any(|term| term.bound.is_some()).then_some(terms)
    }

    pub(super) fn claim(&mut self, claim: Claim) {
        self.chain.touch(claim.flow);
        let org = self.chain.routes[claim.flow].org;
        self.chain.member(org).claims.push(claim);
    }

    /// Another replica may just have given back what a new request lacks. So before it is refused,
    /// or made to wait for some request's end, the mirror is refreshed. Says whether it will be.
    pub(super) fn doubt(&mut self, ticket: Ticket, obstacle: Obstacle) -> bool {
        let job = &mut self.jobs[ticket];
        let is_open = !obstacle.is_final() && obstacle.scope != ScopeKind::Upstream;
        let matters = obstacle.until.is_none() || job.cannot_outwait(&obstacle);
        let (flow, is_new) = (job.flow, !std::mem::replace(&mut job.doubted, true));
        let doubts = is_new && is_open && matters && self.asks_store(flow);
        if doubts {
            self.claim(Claim {
                ticket,
                flow,
                admission: None,
                terms: Vec::new(),
                overdue_at: None,
            });
        }
        doubts
    }

    /// Lets a claim's request go, or takes its admission back. Returns one that was only in doubt.
    pub(super) fn conclude(&mut self, now: Time, claim: &Claim, granted: bool) -> Option<Ticket> {
        let ticket = claim.ticket;
        let job = self.jobs.get_mut(ticket)?;
        let Some(admission) = claim.admission else { return Some(ticket) };
        if granted {
            self.lead(now, ticket);
            self.decided.push_back((ticket, Decision::Admitted(admission)));
            return None;
        }
        job.flight.take()?.undo(&mut self.chain, now);
        (job.attempts, job.overdue_at) = (job.attempts - 1, claim.overdue_at);
        if let Some((_, price)) = job.turn.take() {
            self.queue.correct_turn(claim.flow, 0_i64.saturating_sub_unsigned(price));
        }
        // It keeps its place. If it may not wait, the next poll refuses it.
        self.enqueue(now, ticket, None);
        None
    }

    pub(super) fn reconsider(&mut self, now: Time, ticket: Ticket) {
        if let Some(decision) = self.arrive(now, ticket) {
            self.decided.push_back((ticket, decision));
        }
    }
}
