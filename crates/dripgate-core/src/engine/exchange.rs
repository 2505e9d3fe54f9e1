//! The engine's side of an exchange with a fleet's store. See [`crate::fleet`].

use std::mem;

use super::Engine;
use crate::fleet::{Answer, Cell, Claim, Exchange, Reach, Term};
use crate::ids::{FlowId, OrgId, Ticket};
use crate::policy::Priority;
use crate::time::Time;

/// The store runs one script at a time, so none may be long.
const MOST_CLAIMS: usize = 256;

impl Engine {
    /// From now on, the organization's limits and spend are a fleet's.
    pub fn share(&mut self, org: OrgId) {
        self.chain.member(org);
    }

    /// An organization that has come to need an exchange. Call until it returns `None`.
    pub fn poll_touched(&mut self) -> Option<OrgId> {
        self.chain.touched_orgs.pop()
    }

    /// Whether any replica is known to have one of its requests in flight.
    pub fn is_busy(&self, org: OrgId) -> bool {
        self.chain.orgs[org].tally.in_flight() > 0
    }

    /// Whether half of any of `flow`'s limits is used, so that one request may decide the next.
    pub fn is_tight(&self, now: Time, flow: FlowId) -> bool {
        let (route, view) = (&self.chain.routes[flow], self.view_flow(now, flow));
        let (own, org) = (&self.chain.workspaces[route.workspace], &self.chain.orgs[route.org]);
        let mut buckets = view.workspace.present().chain(view.organization.present());
        buckets.any(|(_, bucket)| bucket.level <= bucket.capacity / 2)
            || view.ramp.present().any(|(_, ramp)| ramp.used >= ramp.allowed / 2)
            || own.tally.is_half_used(&own.policy.limits)
            || org.tally.is_half_used(&org.policy.limits)
    }

    /// The next exchange. It must be [absorbed](Engine::absorb), or else the organization
    /// [cut off](Engine::cut_off), before another is asked for.
    pub fn exchange(&mut self, now: Time, org: OrgId, reach: Reach) -> Exchange {
        self.chain.member(org).claims.retain(|claim| self.jobs.contains_key(claim.ticket));
        let flows = self.flows_within(org, reach);
        let claimed = self.chain.member(org).claimed();
        let mut wanted = self.cells_within(now, org, &flows, reach);
        wanted.extend(claimed.keys());
        wanted.sort_unstable();
        wanted.dedup();
        let report = |cell| {
            let claimed = claimed.get(&cell).copied().unwrap_or(0);
            Some((cell, self.chain.report(now, org, cell, claimed)?))
        };
        let cells: Vec<_> = wanted.into_iter().filter_map(report).collect();
        self.note_ramps_sent(now, org, &flows);

        let index = |cell: Cell| cells.binary_search_by_key(&cell, |&(cell, _)| cell).ok();
        let indexed = |&Term { cell, amount, bound, plus }: &Term<Cell>| {
            Some(Term { cell: index(cell)?, amount, bound, plus: plus.and_then(index) })
        };
        let member = self.chain.member(org);
        let carried = member.claims.iter().take(MOST_CLAIMS);
        let claims =
            carried.map(|claim| claim.terms.iter().filter_map(indexed).collect()).collect();
        let heals = member.among.is_some();
        Exchange { heals, cells, claims, org, flows, month_ends: self.month_ends(org) }
    }

    /// Adopts the store's answer, and decides the claims. An organization that was cut off is back.
    pub fn absorb(&mut self, now: Time, exchange: &Exchange, answer: &Answer) {
        let org = exchange.org;
        if self.chain.member(org).among.take().is_some() {
            self.each_tally(org, |tally| tally.cut = None);
        }
        let doubted = self.conclude_carried(now, exchange, &answer.granted);
        let is_same_month = exchange.month_ends == self.month_ends(org);
        for (&(cell, _), &value) in exchange.cells.iter().zip(&answer.values) {
            if is_same_month || !matches!(cell, Cell::Spent(_)) {
                self.chain.adopt(now, org, cell, value);
            }
        }
        // It may have found no room in this exchange.
        if let Some(flow) = self.chain.member(org).claims.first().map(|claim| claim.flow) {
            self.chain.touch(flow);
        }
        exchange.flows.iter().for_each(|&flow| self.queue.unpark_peers(flow));
        doubted.into_iter().for_each(|ticket| self.reconsider(now, ticket));
    }

    /// The store does not answer, or has lost what it knew. Until an answer is absorbed, the
    /// organization has one of `replicas` even shares of its limits. Call it again now and then.
    pub fn cut_off(&mut self, now: Time, org: OrgId, replicas: u32) {
        let replicas = replicas.max(1);
        let claims = mem::take(&mut self.chain.member(org).claims);
        let doubted: Vec<_> = claims.iter().filter_map(|c| self.conclude(now, c, false)).collect();
        self.chain.member(org).among = Some(replicas);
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

    /// Returns the requests that were only in doubt.
    fn conclude_carried(
        &mut self,
        now: Time,
        exchange: &Exchange,
        granted: &[bool],
    ) -> Vec<Ticket> {
        let member = self.chain.member(exchange.org);
        let carried = exchange.claims.len().min(member.claims.len());
        let claims: Vec<Claim> = member.claims.drain(..carried).collect();
        // The store never had a claim that it refused, so undoing one is no news to it.
        let (touched, mut doubted) = (mem::take(&mut member.touched), Vec::new());
        for (place, claim) in claims.iter().enumerate() {
            let is_granted = granted.get(place) == Some(&true);
            if is_granted {
                self.chain.member(exchange.org).note_granted(claim);
            }
            doubted.extend(self.conclude(now, claim, is_granted));
        }
        self.chain.member(exchange.org).touched = touched;
        doubted
    }

    fn flows_within(&mut self, org: OrgId, reach: Reach) -> Vec<FlowId> {
        let member = self.chain.member(org);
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

    /// Some may come more than once.
    fn cells_within(&mut self, now: Time, org: OrgId, flows: &[FlowId], reach: Reach) -> Vec<Cell> {
        let mut cells = Vec::new();
        flows.iter().for_each(|&flow| self.chain.cells_of(now, flow, reach, &mut cells));
        if reach == Reach::Touched {
            return cells;
        }
        let workspaces = self.chain.orgs[org].workspaces.iter().filter(|_| reach == Reach::All);
        for owner in workspaces.copied().map(Some).chain([None]) {
            self.chain.cells_of_tally(org, owner, &mut cells);
        }
        if self.chain.orgs[org].policy.limits.max_concurrent.is_some() {
            let present = Priority::ALL.map(|priority| self.is_present(org, priority));
            self.chain.member(org).present = present;
            cells.extend([Priority::High, Priority::Normal].map(Cell::Present));
        }
        cells
    }

    fn is_present(&self, org: OrgId, priority: Priority) -> bool {
        self.chain.orgs[org].flows.iter().any(|&flow| {
            let workspace = &self.chain.workspaces[self.chain.routes[flow].workspace];
            let has_requests = workspace.tally.slots.taken > 0 || self.queue.len_of(flow) > 0;
            has_requests && workspace.policy.priority == priority
        })
    }

    fn note_ramps_sent(&mut self, now: Time, org: OrgId, flows: &[FlowId]) {
        let Some(policy) = self.chain.orgs[org].policy.ramp else { return };
        for &flow in flows {
            let pool = self.chain.routes[flow].pool;
            let ramp = self.chain.member(org).ramps.entry(pool).or_default();
            ramp.stale_from = now.minute();
            ramp.minutes.retain(|&minute, _| minute + policy.minutes() >= now.minute());
        }
    }
}
