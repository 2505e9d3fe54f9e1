//! The engine's side of an exchange with a fleet's store. See [`crate::fleet`].

use std::collections::BTreeMap;
use std::mem;

use super::Engine;
use crate::fleet::{Answer, Cell, Claim, Exchange, Member, Owner, Reach, Term};
use crate::ids::{FlowId, OrgId};
use crate::meter::Load;
use crate::policy::Priority;
use crate::time::Time;

/// The store runs one script at a time, so none may be long.
const MOST_CLAIMS: usize = 256;

impl Engine {
    /// From now on, the organization's limits and spend are a fleet's.
    pub fn share(&mut self, org: OrgId) {
        self.chain.orgs[org].member.get_or_insert_default();
    }

    /// An organization that has come to need an exchange. Call until it returns `None`.
    pub fn poll_touched(&mut self) -> Option<OrgId> {
        self.chain.touched_orgs.pop()
    }

    /// Whether any replica is known to have one of its requests in flight.
    pub fn is_busy(&self, org: OrgId) -> bool {
        self.chain.orgs[org].tally.in_flight() > 0
    }

    /// The next exchange. It must be [absorbed](Engine::absorb), or else the organization
    /// [cut off](Engine::cut_off), before another is asked for.
    pub fn exchange(&mut self, now: Time, org: OrgId, reach: Reach) -> Exchange {
        let mut member = self.chain.orgs[org].member.take().unwrap_or_default();
        member.claims.retain(|claim| self.jobs.contains_key(claim.ticket));
        let flows = self.flows_within(org, &mut member, reach);
        let mut claimed = BTreeMap::<Cell, i64>::new();
        for term in member.claims.iter().flat_map(|claim| &claim.terms) {
            let sum = claimed.entry(term.cell).or_default();
            *sum = sum.saturating_add(term.amount);
        }

        let mut wanted: Vec<Cell> = claimed.keys().copied().collect();
        if reach > Reach::Touched && self.chain.orgs[org].policy.fence.max_concurrent.is_some() {
            member.present = Priority::ALL.map(|priority| self.is_present(org, priority));
            wanted.extend([Priority::High, Priority::Normal].map(Cell::Present));
        }
        self.chain.orgs[org].member = Some(member);
        flows.iter().for_each(|&flow| self.chain.cells_of(now, flow, reach, &mut wanted));
        if reach == Reach::Busy {
            self.chain.cells_of_tally(org, None, &mut wanted);
        } else if reach == Reach::All {
            self.owners(org).for_each(|owner| self.chain.cells_of_tally(org, owner, &mut wanted));
        }
        wanted.sort_unstable();
        wanted.dedup();

        let mut member = self.chain.orgs[org].member.take().unwrap_or_default();
        let report = |cell| {
            let claimed = claimed.get(&cell).copied().unwrap_or(0);
            Some((cell, self.chain.report(now, (org, &mut member), cell, claimed)?))
        };
        let cells: Vec<_> = wanted.into_iter().filter_map(report).collect();
        self.note_ramps_sent(now, org, &mut member, &flows);
        let index = |cell: Cell| cells.binary_search_by_key(&cell, |&(cell, _)| cell).ok();
        let indexed = |&Term { cell, amount, bound, plus }: &Term<Cell>| {
            Some(Term { cell: index(cell)?, amount, bound, plus: plus.and_then(index) })
        };
        let carried = member.claims.iter().take(MOST_CLAIMS);
        let claims =
            carried.map(|claim| claim.terms.iter().filter_map(indexed).collect()).collect();
        let heals = member.among.is_some();
        self.chain.orgs[org].member = Some(member);
        Exchange { heals, cells, claims, org, flows, month_ends: self.month_ends(org) }
    }

    /// Adopts the store's answer, and decides the claims. An organization that was cut off is back.
    pub fn absorb(&mut self, now: Time, exchange: &Exchange, answer: &Answer) {
        let org = exchange.org;
        let mut member = self.chain.orgs[org].member.take().unwrap_or_default();
        if member.among.take().is_some() {
            self.each_tally(org, |tally| tally.cut = None);
        }
        let carried = exchange.claims.len().min(member.claims.len());
        let claims: Vec<Claim> = member.claims.drain(..carried).collect();
        let granted = |place: usize| answer.granted.get(place) == Some(&true);
        let settled = claims.iter().enumerate().filter(|&(place, _)| granted(place));
        for term in settled.flat_map(|(_, claim)| &claim.terms) {
            if let Cell::Bucket(owner, pool, meter) = term.cell {
                member.note_debit(owner, pool, Load::default().with(meter, -term.amount));
            }
        }
        // The store has never had these, so undoing them is no news to it.
        let touched = mem::take(&mut member.touched);
        self.chain.orgs[org].member = Some(member);
        let mut doubted = Vec::new();
        for (place, claim) in claims.iter().enumerate() {
            doubted.extend(self.conclude(now, claim, granted(place)));
        }

        let mut member = self.chain.orgs[org].member.take().unwrap_or_default();
        member.touched = touched;
        let is_same_month = exchange.month_ends == self.month_ends(org);
        for (&(cell, _), &value) in exchange.cells.iter().zip(&answer.values) {
            if is_same_month || !matches!(cell, Cell::Spent(_)) {
                self.chain.adopt(now, (org, &member), cell, value);
            }
        }
        let left: Vec<FlowId> = member.claims.iter().map(|claim| claim.flow).collect();
        self.chain.orgs[org].member = Some(member);
        left.into_iter().for_each(|flow| self.chain.touch(flow));
        exchange.flows.iter().for_each(|&flow| self.queue.unpark_peers(flow));
        doubted.into_iter().for_each(|ticket| self.reconsider(now, ticket));
    }

    /// The store does not answer, or has lost what it knew. Until an answer is absorbed, the
    /// organization has one of `replicas` even shares of its limits. Call it again now and then.
    pub fn cut_off(&mut self, now: Time, org: OrgId, replicas: u32) {
        let replicas = replicas.max(1);
        let claims = mem::take(&mut self.chain.orgs[org].member.get_or_insert_default().claims);
        let doubted: Vec<_> = claims.iter().filter_map(|c| self.conclude(now, c, false)).collect();
        self.chain.orgs[org].member.get_or_insert_default().among = Some(replicas);
        self.each_tally(org, |tally| tally.cut_off(replicas));
        for flow in self.chain.orgs[org].flows.clone() {
            let (workspace, pool) =
                (self.chain.routes[flow].workspace, self.chain.routes[flow].pool);
            for owner in [Some(workspace), None] {
                let Some(ration) = self.chain.ration(org, owner, pool) else { continue };
                ration.expected_elsewhere =
                    ration.expected_output.saturating_mul((replicas - 1).into());
            }
            self.queue.unpark_peers(flow);
        }
        doubted.into_iter().for_each(|ticket| self.reconsider(now, ticket));
    }

    fn flows_within(&self, org: OrgId, member: &mut Member, reach: Reach) -> Vec<FlowId> {
        let mut flows = mem::take(&mut member.touched);
        flows.extend(member.claims.iter().map(|claim| claim.flow));
        if reach > Reach::Touched {
            flows.extend(self.chain.orgs[org].flows.iter().filter(|&&flow| {
                let workspace = &self.chain.workspaces[self.chain.routes[flow].workspace];
                reach == Reach::All || workspace.tally.in_flight() > 0
            }));
        }
        flows.into_iter().collect()
    }

    fn is_present(&self, org: OrgId, priority: Priority) -> bool {
        self.chain.orgs[org].flows.iter().any(|&flow| {
            let workspace = &self.chain.workspaces[self.chain.routes[flow].workspace];
            let has_requests = workspace.tally.slots.taken > 0 || self.queue.len_of(flow) > 0;
            has_requests && workspace.policy.priority == priority
        })
    }

    fn owners(&self, org: OrgId) -> impl Iterator<Item = Owner> {
        self.chain.orgs[org].workspaces.iter().copied().map(Some).chain([None])
    }

    fn note_ramps_sent(&self, now: Time, org: OrgId, member: &mut Member, flows: &[FlowId]) {
        let Some(policy) = &self.chain.orgs[org].policy.ramp else { return };
        for &flow in flows {
            let ramp = member.ramps.entry(self.chain.routes[flow].pool).or_default();
            ramp.stale_from = now.minute();
            ramp.minutes.retain(|&minute, _| minute + policy.minutes() >= now.minute());
        }
    }
}
