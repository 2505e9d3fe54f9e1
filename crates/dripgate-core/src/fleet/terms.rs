//! An admission in the store's terms: the figures that the limits' own checks compare.

use super::{Cell, Owner, Term};
use crate::chain::{Chain, Outlook, Route};
use crate::ids::FlowId;
use crate::limits::{Demand, Ration, Tally};
use crate::meter::Meter;
use crate::money::Money;
use crate::policy::ScopeLimits;
use crate::time::Time;
use crate::verdict::ScopeKind;

/// The terms of one request, as they are gathered.
struct Terms<'a> {
    now: Time,
    route: &'a Route,
    demand: &'a Demand,
    list: Vec<Term<Cell>>,
}

impl Chain {
    /// What the store must find and do for a request that is about to start.
    pub fn terms(
        &self,
        now: Time,
        flow: FlowId,
        (demand, held): (&Demand, Money),
        outlook: &Outlook,
    ) -> Vec<Term<Cell>> {
        let route = &self.routes[flow];
        let (workspace, org) = (&self.workspaces[route.workspace], &self.orgs[route.org]);
        let mut terms = Terms { now, route, demand, list: Vec::new() };
        if outlook.workspace_shadow.is_none() {
            let ration = &self.workspace_pools[route.workspace_pool].ration;
            terms.ration(Some(route.workspace), ration, &workspace.policy.limits);
        }
        if outlook.org_shadow.is_none() {
            terms.ration(None, &self.org_pools[route.org_pool].ration, &org.policy.limits);
            terms.ramp(self);
        }
        if !demand.free {
            terms.tally(Some(route.workspace), &workspace.tally, &workspace.policy.limits, held);
            terms.tally(None, &org.tally, &org.policy.limits, held);
        }
        terms.list
    }
}

impl Terms<'_> {
    fn add(&mut self, cell: Cell, amount: i64, bound: Option<i128>) {
        self.list.push(Term { cell, amount, bound, plus: None });
    }

    fn ration(&mut self, owner: Owner, ration: &Ration, limits: &ScopeLimits) {
        let (demand, pool) = (self.demand, self.route.pool);
        let scope = owner.map_or(ScopeKind::Organization, |_| ScopeKind::Workspace);
        for (meter, bucket) in ration.buckets.present().filter(|&(meter, _)| demand.meets(meter)) {
            let (need, owed) = demand.needs(scope, meter, bucket, ration.all_expected());
            let least = (!limits.shadow).then(|| bucket.target(need, owed));
            let mut debit = demand.load[meter];
            if meter == Meter::Output {
                self.add(Cell::Expected(owner, pool), std::mem::take(&mut debit), None);
            }
            self.add(Cell::Bucket(owner, pool, meter), debit, least);
        }
    }

    fn ramp(&mut self, chain: &Chain) {
        let (now, demand, route) = (self.now, self.demand, self.route);
        let (org, pool) = (&chain.orgs[route.org].policy, &chain.org_pools[route.org_pool]);
        let Some(policy) = org.ramp.as_ref().filter(|_| !demand.free) else { return };
        let mut must_be_first = false;
        for (meter, amount) in [(Meter::Input, demand.load[Meter::Input]), (Meter::Output, 0)] {
            let view = pool.ramp(meter).and_then(|ramp| ramp.view(now, policy, pool.limits[meter]));
            let most = view.filter(|_| !org.limits.shadow).and_then(|view| {
                let most = i128::from(view.allowed) - i128::from(demand.cost(meter));
                // It has passed all the same, as the first request of its minute.
                must_be_first |= i128::from(view.used) > most;
                (i128::from(view.used) <= most).then_some(most)
            });
            self.add(Cell::Ramp(route.pool, meter, now.minute()), amount, most);
        }
        let requests = Cell::Ramp(route.pool, Meter::Requests, now.minute());
        self.add(requests, 1, must_be_first.then_some(0));
    }

    fn tally(&mut self, owner: Owner, tally: &Tally, limits: &ScopeLimits, held: Money) {
        let below = |limit: u64| (!limits.shadow).then_some(i128::from(limit) - 1);
        let usable =
            limits.max_concurrent.map(|cap| tally.slots.usable(self.now, self.demand, cap));
        self.add(Cell::Slots(owner), 1, usable.and_then(|usable| below(usable.into())));
        if let Some(cap) = limits.spend_cap {
            let (amount, bound) = (held.min(Money::LARGEST_CAP), below(cap.amount.as_nanos()));
            let (cell, plus) = (Cell::Held(owner), Some(Cell::Spent(owner)));
            self.list.push(Term { cell, amount: amount.as_nanos().cast_signed(), bound, plus });
        }
    }
}
