//! What an admitted request holds along the chain, from its admission until it is released.

use crate::chain::{Chain, Outlook};
use crate::ids::{FlowId, UpstreamPoolId};
use crate::limits::{Demand, Tally};
use crate::meter::{Load, Meter};
use crate::money::Money;
use crate::reservation::Reservation;
use crate::time::Time;
use crate::upstream::Mark;

#[derive(Debug)]
pub(crate) struct Flight {
    pub flow: FlowId,
    pub lane: Option<UpstreamPoolId>,
    pub sent_at: Time,
    pub demand: Demand,
    /// Its place in the order of sending to the upstream.
    pub mark: Mark,
    /// How many others were in flight at the upstream when it left.
    pub others: u32,
    /// What our own buckets, and the upstream's, have been debited so far.
    charged: Load,
    charged_upstream: Load,
    /// The output that is still expected of it.
    expected: i64,
    held: Money,
    debits: Debits,
}

/// A scope in shadow mode is not debited for a request that it would have refused.
#[derive(Clone, Copy, Debug)]
struct Debits {
    workspace: bool,
    org: bool,
    ramp: bool,
}

impl Flight {
    /// Debits every link.
    pub fn start(
        chain: &mut Chain,
        now: Time,
        flow: FlowId,
        demand: Demand,
        held: Money,
        outlook: &Outlook,
    ) -> Flight {
        let debits = Debits {
            workspace: outlook.workspace_shadow.is_none(),
            org: outlook.org_shadow.is_none(),
            ramp: !demand.free,
        };
        // A sum that saturated would lose the other holds when this one is released.
        let held = held.min(Money::LARGEST_CAP);
        let charged = demand.load.with(Meter::Output, 0);
        let (mut mark, mut others, mut charged_upstream) = Default::default();
        let load = outlook.lane.map_or(charged, |lane| demand.load_at(lane).with(Meter::Output, 0));
        if let Some((lane, account)) = chain.upstream(outlook.lane) {
            charged_upstream = lane.reservation.while_running(load, demand.max_tokens);
            (mark, others) = (lane.on_sent(now, account, charged_upstream), account.slots.taken);
            lane.reserved += reserved_by(&demand, lane.reservation);
            if !demand.free {
                account.slots.take(now, demand.priority);
            }
        }
        if !demand.free {
            for tally in chain.tallies(flow) {
                tally.slots.take(now, demand.priority);
                tally.held += held;
            }
        }
        chain.own(flow).launch.on_sent(now);
        chain.debit(now, now, flow, debits, charged);
        let mut flight = Flight {
            flow,
            lane: outlook.lane,
            sent_at: now,
            demand,
            mark,
            others,
            charged,
            charged_upstream,
            expected: 0,
            held,
            debits,
        };
        flight.expect(chain, demand.load[Meter::Output]);
        flight
    }

    /// Debits output that was seen as it was generated, up to `total` in all.
    pub fn see_output(&mut self, chain: &mut Chain, now: Time, total: i64) {
        let new = total - self.charged[Meter::Output];
        if new <= 0 || self.demand.free {
            return;
        }
        (self.charged[Meter::Output], self.charged_upstream[Meter::Output]) = (total, total);
        chain.debit(now, now, self.flow, self.debits, Load::default().with(Meter::Output, new));
        if let Some((lane, account)) = chain.upstream(self.lane) {
            lane.on_output(now, account, new);
        }
        self.expect(chain, (self.expected - new).max(0));
    }

    /// Corrects the input of a request that still runs. Our own buckets count it by `own`.
    pub fn see_input(&mut self, chain: &mut Chain, now: Time, load: Load, own: Reservation) {
        let load = load.with(Meter::Output, self.charged[Meter::Output]);
        let max_tokens = self.demand.max_tokens;
        self.recharge(chain, now, own, |rule| rule.while_running(load, max_tokens));
    }

    /// Ends with `load` as its charge, gives up its slots and holds, and adds `cost` to the spend.
    pub fn end(&mut self, chain: &mut Chain, now: Time, load: Load, own: Reservation, cost: Money) {
        self.recharge(chain, now, own, |rule| rule.at_end(load));
        self.release(chain, cost);
        chain.touch(self.flow);
    }

    /// Ends as if it had never been admitted.
    pub fn undo(&mut self, chain: &mut Chain, now: Time) {
        self.end(chain, now, Load::default(), Reservation::None, Money::ZERO);
    }

    fn recharge(
        &mut self,
        chain: &mut Chain,
        now: Time,
        own: Reservation,
        charge: impl Fn(Reservation) -> Load,
    ) {
        let change = |charged: &mut Load, new: Load| {
            Some(new.minus(std::mem::replace(charged, new))).filter(|&c| c != Load::default())
        };
        if let Some(change) = change(&mut self.charged, charge(own)) {
            chain.debit(now, self.sent_at, self.flow, self.debits, change);
        }
        if let Some((lane, account)) = chain.upstream(self.lane)
            && let Some(change) = change(&mut self.charged_upstream, charge(lane.reservation))
        {
            lane.correct(now, account, &self.mark, change);
        }
    }

    /// Counts a request that the upstream turned down against our own request buckets.
    pub fn count_attempt(&self, chain: &mut Chain, now: Time) {
        chain.debit(now, now, self.flow, self.debits, Load::default().with(Meter::Requests, 1));
    }

    fn release(&mut self, chain: &mut Chain, cost: Money) {
        self.expect(chain, 0);
        if self.demand.free {
            return;
        }
        for tally in chain.tallies(self.flow) {
            tally.slots.release();
            tally.held -= self.held;
            tally.spent += cost;
        }
        if let Some((lane, account)) = chain.upstream(self.lane) {
            lane.reserved -= reserved_by(&self.demand, lane.reservation);
            account.slots.release();
        }
    }

    fn expect(&mut self, chain: &mut Chain, output: i64) {
        let change = output - std::mem::replace(&mut self.expected, output);
        let route = &chain.routes[self.flow];
        if self.debits.workspace {
            chain.workspace_pools[route.workspace_pool].ration.expected_output += change;
        }
        if self.debits.org {
            chain.org_pools[route.org_pool].ration.expected_output += change;
        }
        if let Some(lane) = self.lane {
            chain.lanes[lane].expected_output += change;
        }
    }
}

fn reserved_by(demand: &Demand, reservation: Reservation) -> i64 {
    if reservation == Reservation::None { 0 } else { demand.max_tokens }
}

impl Chain {
    /// Debits our own buckets for tokens that belong to no request of this flow.
    pub fn surcharge(&mut self, now: Time, flow: FlowId, load: Load) {
        self.touch(flow);
        self.debit(now, now, flow, Debits { workspace: true, org: true, ramp: true }, load);
    }

    /// A ramp counts input in the minute of `admitted`, and output in the minute it is generated.
    fn debit(&mut self, now: Time, admitted: Time, flow: FlowId, debits: Debits, load: Load) {
        let load = self.note_for_fleet(now, admitted, flow, debits, load);
        let route = &self.routes[flow];
        if debits.workspace {
            self.workspace_pools[route.workspace_pool].ration.take(now, load);
        }
        if !debits.org {
            return;
        }
        let pool = &mut self.org_pools[route.org_pool];
        pool.ration.take(now, load);
        let Some(policy) = self.orgs[route.org].policy.ramp.as_ref().filter(|_| debits.ramp) else {
            return;
        };
        pool.input_ramp.add(admitted, policy, load[Meter::Input]);
        pool.output_ramp.add(now, policy, load[Meter::Output]);
        if load[Meter::Requests] > 0 {
            pool.input_ramp.last_admitted = Some(now.minute());
            pool.output_ramp.last_admitted = Some(now.minute());
        }
    }

    /// Keeps a debit for a fleet's store, and returns what it comes to in the mirror.
    fn note_for_fleet(
        &mut self,
        now: Time,
        admitted: Time,
        flow: FlowId,
        debits: Debits,
        load: Load,
    ) -> Load {
        let route = &self.routes[flow];
        let org = &mut self.orgs[route.org];
        let Some(member) = &mut org.member else { return load };
        if debits.workspace {
            member.note_debit(Some(route.workspace), route.pool, load);
        }
        if debits.org {
            member.note_debit(None, route.pool, load);
        }
        if debits.org && debits.ramp && org.policy.ramp.is_some() {
            member.note_use(now, admitted, route.pool, load);
        }
        load.times(member.weight())
    }

    fn tallies(&mut self, flow: FlowId) -> [&mut Tally; 2] {
        let route = &self.routes[flow];
        [&mut self.workspaces[route.workspace].tally, &mut self.orgs[route.org].tally]
    }
}
