//! The engine as one replica of a fleet. [`crate::fleet`] describes the exchange.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::Engine;
use super::flows::{CheckResult, Flows};
use crate::demand::Demand;
use crate::fleet::{Cell, CellReport, Coverage, Exchange, Sharing, StoreAnswer, Term};
use crate::ids::{FlowId, Members, ScopeId, Ticket};
use crate::policy::{Priority, ScopeLimits};
use crate::request::Admission;
use crate::scopes::StoreMirror;
use crate::time::Time;
use crate::verdict::{Obstacle, ScopeKind};

/// The store runs one script at a time, so no exchange may be long.
const MOST_CLAIMS: usize = 256;
/// Beside those of its claims, an exchange covers this many members that have changed, and as many
/// that have requests.
const MOST_MEMBERS: usize = 256;

/// What the engine has yet to tell the store.
#[derive(Debug, Default)]
pub(super) struct Replica {
    /// Only an organization that is shared has an entry.
    pending: BTreeMap<ScopeId, Pending>,
    /// The organizations that have come to need an exchange since the host last asked.
    due: Vec<ScopeId>,
}

#[derive(Debug, Default)]
struct Pending {
    changed_flows: BTreeSet<FlowId>,
    changed_members: BTreeSet<ScopeId>,
    /// The members that the exchange under way covers. They must stay until it is answered.
    members_under_way: BTreeSet<ScopeId>,
    /// The last member that was covered for having requests. The next exchange goes on from there.
    last_busy_member: Option<ScopeId>,
    /// The claims, oldest first. An exchange that is under way carries the first of them.
    claims: Vec<Claim>,
}

/// A request that waits for the store.
#[derive(Debug)]
struct Claim {
    ticket: Ticket,
    flow: FlowId,
    members: Members,
    /// A claim with no admission has no terms either. Its request only waits for a fresh mirror.
    admission: Option<Admission>,
    terms: Vec<Term<Cell>>,
}

impl Replica {
    /// Calls for an exchange that covers `flow` and `members`, if their organization is shared.
    pub fn note_change(&mut self, flows: &Flows, flow: FlowId, members: Members) {
        let org = flows.organization(flow);
        let Some(pending) = self.pending.get_mut(&org) else { return };
        if pending.changed_flows.is_empty() {
            self.due.push(org);
        }
        pending.changed_flows.insert(flow);
        for member in members.iter() {
            self.note_member(flows, member);
        }
    }

    /// While a replica is cut off, nothing is noted, or an outage would keep every member in memory.
    fn note_member(&mut self, flows: &Flows, member: ScopeId) {
        let org = flows.scopes.organization_of(member);
        if flows.scopes.scopes[org].sharing == Sharing::Joined {
            self.of(org).changed_members.insert(member);
        }
    }

    /// Whether the store has yet to hear of a change to `member`, or to answer.
    pub fn has_news_of(&self, org: ScopeId, member: ScopeId) -> bool {
        self.pending.get(&org).is_some_and(|pending| {
            pending.changed_members.contains(&member) || pending.members_under_way.contains(&member)
        })
    }

    pub fn forget_organization(&mut self, org: ScopeId) {
        self.pending.remove(&org);
    }

    fn add_claim(&mut self, flows: &Flows, claim: Claim) {
        self.note_change(flows, claim.flow, claim.members);
        self.of(flows.organization(claim.flow)).claims.push(claim);
    }

    fn of(&mut self, org: ScopeId) -> &mut Pending {
        self.pending.entry(org).or_default()
    }
}

impl Pending {
    /// What the open claims come to in each cell.
    fn claimed(&self) -> BTreeMap<Cell, i64> {
        let mut claimed = BTreeMap::<Cell, i64>::new();
        for term in self.claims.iter().flat_map(|claim| &claim.terms) {
            let sum = claimed.entry(term.cell).or_default();
            *sum = sum.saturating_add(term.amount);
        }
        claimed
    }
}

impl Engine {
    /// From now on, the organization's limits and spend are a fleet's.
    pub fn share(&mut self, org: ScopeId) {
        self.replica.of(org);
        self.flows.scopes.scopes[org].sharing = Sharing::Joined;
    }

    /// Calls for an exchange that covers `member`, if its organization is shared.
    pub fn exchange_member(&mut self, member: ScopeId) {
        let org = self.flows.scopes.organization_of(member);
        if self.replica.pending.contains_key(&org) {
            self.replica.note_member(&self.flows, member);
            self.replica.due.push(org);
        }
    }

    /// Calls for an exchange that covers `flow`, if its organization is shared.
    pub fn exchange_flow(&mut self, flow: FlowId) {
        self.replica.note_change(&self.flows, flow, Members::NONE);
    }

    /// An organization that has come to need an exchange. Call it until it returns `None`.
    pub fn poll_exchange_due(&mut self) -> Option<ScopeId> {
        self.replica.due.pop()
    }

    /// Whether any replica is known to have a request of `scope` in flight.
    pub fn is_busy(&self, scope: ScopeId) -> bool {
        self.flows.scopes.scopes[scope].slots.in_flight() > 0
    }

    /// Whether a fleet shares `flow`'s limits and half of any of them is used, so that one request
    /// may decide the fate of the next.
    pub fn is_near_shared_limit(&self, now: Time, flow: FlowId, members: Members) -> bool {
        self.asks_store(flow)
            && self.flows.chain_for_reading(flow, members).is_half_used(&self.flows.scopes, now)
    }

    /// The next exchange. Before another is asked for, its answer must be
    /// [applied](Engine::apply_answer), or else the organization [cut off](Engine::cut_off).
    pub fn exchange(&mut self, now: Time, org: ScopeId, coverage: Coverage) -> Exchange {
        self.replica.of(org).claims.retain(|claim| self.requests.contains_key(claim.ticket));
        let flows = self.flows_to_exchange(org, coverage);
        let members = self.members_to_exchange(org, coverage);
        let claimed = self.replica.of(org).claimed();
        let mut cells = self.presence_reports(org, coverage);

        let mut mirror = StoreMirror { scopes: &mut self.flows.scopes, org, now };
        let is_member = |scope: ScopeId| mirror.scopes.scopes[scope].kind.is_member();
        let mut wanted: Vec<Cell> =
            claimed.keys().copied().filter(|cell| !is_member(cell.scope())).collect();
        for &member in &members {
            mirror.list_cells_of_member(member, &mut wanted);
        }
        for &flow in &flows {
            mirror.list_cells(&self.flows.table[flow].chain, coverage, &mut wanted);
        }
        let idle_scopes = match coverage {
            Coverage::Changed => Vec::new(),
            Coverage::Busy => vec![org],
            Coverage::All => mirror.scopes.subtree(org),
        };
        for scope in idle_scopes.into_iter().filter(|&scope| !is_member(scope)) {
            mirror.list_cells_across_pools(scope, &mut wanted);
        }
        wanted.sort_unstable();
        wanted.dedup();
        for cell in wanted {
            if let Some(report) = mirror.report(cell, claimed.get(&cell).copied().unwrap_or(0)) {
                cells.push((cell, report));
            }
        }
        cells.sort_by_key(|&(cell, _)| cell);
        for &flow in &flows {
            mirror.note_ramp_reported(&self.flows.table[flow].chain);
        }

        let index = |cell: Cell| cells.binary_search_by_key(&cell, |&(cell, _)| cell).ok();
        let indexed = |&Term { cell, amount, bound, plus }: &Term<Cell>| {
            Some(Term { cell: index(cell)?, amount, bound, plus: plus.and_then(index) })
        };
        let carried = self.replica.of(org).claims.iter().take(MOST_CLAIMS);
        let claims =
            carried.map(|claim| claim.terms.iter().filter_map(indexed).collect()).collect();
        Exchange { rejoins: mirror.sharing().is_cut_off(), cells, claims, org, flows, members }
    }

    /// Takes on the store's answer, and decides the claims. An organization that was cut off is back.
    pub fn apply_answer(&mut self, now: Time, exchange: &Exchange, answer: &StoreAnswer) {
        let org = exchange.org;
        self.store_mirror(now, org).rejoin();

        let pending = self.replica.of(org);
        let carried = exchange.claims.len().min(pending.claims.len());
        let claims: Vec<Claim> = pending.claims.drain(..carried).collect();
        // The store has debited nothing for a claim that it refused, so undoing one leaves nothing to
        // report. The sets of changes are put aside meanwhile, to keep those claims out of them.
        let changed_flows = mem::take(&mut pending.changed_flows);
        let changed_members = mem::take(&mut pending.changed_members);
        pending.members_under_way.clear();
        for (position, claim) in claims.iter().enumerate() {
            let is_granted = answer.granted.get(position) == Some(&true);
            if is_granted {
                self.store_mirror(now, org).note_granted(&claim.terms);
            }
            self.resolve_claim(now, claim, is_granted);
        }
        self.replica.of(org).changed_flows = changed_flows;
        self.replica.of(org).changed_members = changed_members;

        let mut mirror = self.store_mirror(now, org);
        for (&(cell, _), &value) in exchange.cells.iter().zip(&answer.values) {
            mirror.adopt(cell, value);
        }
        // A claim or a member that did not fit into this exchange needs the next one.
        let pending = self.replica.of(org);
        if !pending.claims.is_empty() || !pending.changed_members.is_empty() {
            self.replica.due.push(org);
        }
        for &flow in &exchange.flows {
            if self.has_flow(flow) {
                self.queue.resume_held_by(self.flows.workspace(flow));
            }
        }
        for &member in &exchange.members {
            self.queue.resume_held_by(member);
        }
        self.decide_refreshed(now, &claims);
    }

    /// The store does not answer, or has lost what it knew. Until an answer is applied, the
    /// organization has one of `replicas` even shares of its limits. Call it again now and then.
    pub fn cut_off(&mut self, now: Time, org: ScopeId, replicas: u32) {
        let claims = mem::take(&mut self.replica.of(org).claims);
        for claim in &claims {
            self.resolve_claim(now, claim, false);
        }
        self.store_mirror(now, org).cut_off(replicas.max(1));
        let pending = self.replica.of(org);
        pending.changed_members.clear();
        pending.members_under_way.clear();
        self.resume_within(org);
        self.decide_refreshed(now, &claims);
    }

    /// The terms of a request that is about to be sent, if the store could turn it down.
    pub(super) fn terms_for_store(
        &mut self,
        now: Time,
        ticket: Ticket,
        demand: &Demand,
        result: &CheckResult,
    ) -> Option<Vec<Term<Cell>>> {
        let state = &self.requests[ticket];
        if !self.asks_store(state.flow) {
            return None;
        }
        self.replica.note_change(&self.flows, state.flow, demand.members);
        let chain = self.flows.chain_for_reading(state.flow, demand.members);
        let terms = chain.terms(&self.flows.scopes, now, demand, result.scopes.exempt);
        terms.iter().any(|term| term.bound.is_some()).then_some(terms)
    }

    /// Holds an admission back until the store has granted its `terms`.
    pub(super) fn claim_admission(
        &mut self,
        ticket: Ticket,
        admission: Admission,
        terms: Vec<Term<Cell>>,
    ) {
        let state = &self.requests[ticket];
        let members = state.request.members;
        let claim = Claim { ticket, flow: state.flow, members, admission: Some(admission), terms };
        self.replica.add_claim(&self.flows, claim);
    }

    /// Another replica may just have given back what a new request lacks. So before the request is
    /// refused, or made to wait for some other request's end, the mirror is refreshed. Returns true
    /// if the request now waits for that.
    pub(super) fn refresh_from_store_first(&mut self, ticket: Ticket, obstacle: Obstacle) -> bool {
        let state = &mut self.requests[ticket];
        let flow = state.flow;
        let has_refreshed = mem::replace(&mut state.has_refreshed_from_store, true);
        let store_could_clear_it = !obstacle.is_final() && obstacle.scope != ScopeKind::Upstream;
        let is_costly = obstacle.until.is_none() || state.cannot_outwait(&obstacle);
        if has_refreshed || !store_could_clear_it || !is_costly || !self.asks_store(flow) {
            return false;
        }
        let members = self.requests[ticket].request.members;
        let claim = Claim { ticket, flow, members, admission: None, terms: Vec::new() };
        self.replica.add_claim(&self.flows, claim);
        true
    }

    fn asks_store(&self, flow: FlowId) -> bool {
        self.flows.table[flow].chain.sharing(&self.flows.scopes) == Sharing::Joined
    }

    /// Lets a claim's request go, or takes its admission back.
    fn resolve_claim(&mut self, now: Time, claim: &Claim, is_granted: bool) {
        let ticket = claim.ticket;
        let Some(admission) = claim.admission else { return };
        if !self.requests.contains_key(ticket) {
            return;
        }
        if is_granted {
            let decision = self.let_go(now, ticket, admission);
            self.decided.push_back((ticket, decision));
        } else if self.undo_attempt(now, ticket).is_some() {
            self.requests[ticket].attempts -= 1;
            // The request keeps its place. If it may not wait, the next poll refuses it.
            self.enqueue(now, ticket, None);
        }
    }

    /// Decides on the requests among `claims` that only waited for a fresh mirror.
    fn decide_refreshed(&mut self, now: Time, claims: &[Claim]) {
        for claim in claims {
            if claim.admission.is_none()
                && self.requests.contains_key(claim.ticket)
                && let Some(decision) = self.decide_on_arrival(now, claim.ticket)
            {
                self.decided.push_back((claim.ticket, decision));
            }
        }
    }

    fn flows_to_exchange(&mut self, org: ScopeId, coverage: Coverage) -> Vec<FlowId> {
        let pending = self.replica.of(org);
        let mut flows = mem::take(&mut pending.changed_flows);
        flows.extend(pending.claims.iter().map(|claim| claim.flow));
        if coverage != Coverage::Changed {
            for &flow in &self.flows.scopes.scopes[org].flows {
                if coverage == Coverage::All || self.is_busy(self.flows.workspace(flow)) {
                    flows.insert(flow);
                }
            }
        }
        flows.into_iter().filter(|&flow| self.has_flow(flow)).collect()
    }

    fn members_to_exchange(&mut self, org: ScopeId, coverage: Coverage) -> Vec<ScopeId> {
        let scopes = &self.flows.scopes;
        let pending = self.replica.of(org);
        let claims = pending.claims.iter().take(MOST_CLAIMS);
        let mut members: BTreeSet<ScopeId> =
            claims.flat_map(|claim| claim.members.iter()).collect();
        pending.changed_members.retain(|member| !members.contains(member));
        members
            .extend(std::iter::from_fn(|| pending.changed_members.pop_first()).take(MOST_MEMBERS));
        if coverage != Coverage::Changed {
            // A member with no limit has no lease to renew, and waits for no other replica.
            let has_use_for_store = |&id: &ScopeId| {
                let scope = &scopes.scopes[id];
                scope.open_requests > 0 && scope.policy.limits != ScopeLimits::default()
            };
            let mut busy: Vec<ScopeId> =
                scopes.subtree(org).into_iter().filter(has_use_for_store).collect();
            busy.sort_unstable_by_key(|&id| (Some(id) <= pending.last_busy_member, id));
            busy.truncate(MOST_MEMBERS);
            pending.last_busy_member = busy.last().copied();
            members.extend(busy);
        }
        pending.members_under_way.clone_from(&members);
        members.into_iter().collect()
    }

    /// Says which priorities have requests here, so that the other replicas keep slots for them.
    fn presence_reports(&self, org: ScopeId, coverage: Coverage) -> Vec<(Cell, CellReport)> {
        let organization = &self.flows.scopes.scopes[org];
        if coverage == Coverage::Changed || organization.policy.limits.max_concurrent.is_none() {
            return Vec::new();
        }
        let has_requests = |flow: FlowId| {
            let scope = self.flows.workspace(flow);
            self.flows.scopes.scopes[scope].slots.taken > 0 || self.queue.len_of(flow) > 0
        };
        let report = |priority| {
            let mut flows = organization.flows.iter().copied();
            let is_present =
                flows.any(|flow| self.flows.priority(flow) == priority && has_requests(flow));
            (Cell::Present { scope: org, priority }, CellReport::Part(is_present.into()))
        };
        vec![report(Priority::High), report(Priority::Normal)]
    }

    fn store_mirror(&mut self, now: Time, org: ScopeId) -> StoreMirror<'_> {
        StoreMirror { scopes: &mut self.flows.scopes, org, now }
    }
}
