//! One try at a request, and what it is charged along its flow.

use super::flows::{CheckResult, Flows};
use crate::demand::Demand;
use crate::ids::{FlowId, UpstreamPoolId};
use crate::meter::{Load, Meter};
use crate::money::Money;
use crate::request::AdmissionRequest;
use crate::reservation::Reservation;
use crate::scopes::ScopeCharge;
use crate::time::Time;
use crate::upstream::UpstreamCharge;

/// One try at a request, from its admission until it is settled or has failed.
#[derive(Debug)]
pub(super) struct Attempt {
    pub flow: FlowId,
    pub sent_at: Time,
    pub demand: Demand,
    /// How the scopes' input buckets count the request.
    reservation: Reservation,
    scopes: ScopeCharge,
    /// The attempt has no upstream if its flow has none, as in the emulator.
    pub upstream: Option<UpstreamCharge>,
}

impl Attempt {
    /// Debits every limit for a request that has passed its check with `result`.
    pub fn start(
        flows: &mut Flows,
        now: Time,
        flow: FlowId,
        demand: Demand,
        request: &AdmissionRequest,
        result: &CheckResult,
    ) -> Attempt {
        let chain = &flows.table[flow].chain;
        let exempt = result.scopes.exempt;
        let send = |pool| UpstreamCharge::send(&mut flows.upstreams, pool, now, &demand);
        Attempt {
            flow,
            sent_at: now,
            demand,
            reservation: request.reservation,
            upstream: result.upstream.pool.map(send),
            scopes: ScopeCharge::admit(
                &mut flows.scopes,
                chain,
                now,
                &demand,
                request.hold(),
                exempt,
            ),
        }
    }

    pub fn upstream_pool(&self) -> Option<UpstreamPoolId> {
        self.upstream.as_ref().map(|charge| charge.pool)
    }

    /// Debits output that was seen as it was generated, up to `total` in all.
    pub fn see_output(&mut self, flows: &mut Flows, now: Time, total: i64) {
        let tokens = total - self.scopes.debited[Meter::Output];
        if tokens <= 0 || self.demand.uses_no_tokens {
            return;
        }
        self.scopes.add_output(&mut flows.scopes, &flows.table[self.flow].chain, now, tokens);
        if let Some(charge) = &mut self.upstream {
            charge.add_output(&mut flows.upstreams, now, tokens);
        }
    }

    /// Corrects the input of an attempt that is still running.
    pub fn see_input(&mut self, flows: &mut Flows, now: Time, prompt: Load) {
        let load = prompt.with(Meter::Output, self.scopes.debited[Meter::Output]);
        let max_tokens = self.demand.max_tokens;
        self.set_debits(flows, now, |reservation| reservation.while_running(load, max_tokens));
    }

    /// Ends the attempt with `load` as its debit, and adds `cost` to the spend.
    pub fn end(&mut self, flows: &mut Flows, now: Time, load: Load, cost: Money) {
        self.set_debits(flows, now, |reservation| reservation.at_end(load));
        self.scopes.release(&mut flows.scopes, &flows.table[self.flow].chain, cost);
        if let Some(charge) = &self.upstream {
            charge.release(&mut flows.upstreams);
        }
    }

    /// Counts an attempt that has been undone against the scopes' request buckets all the same.
    pub fn debit_one_request(&self, flows: &mut Flows, now: Time) {
        self.scopes.debit_one_request(&mut flows.scopes, &flows.table[self.flow].chain, now);
    }

    /// The scopes and the upstream may count a request by different rules, so each gets its own total.
    fn set_debits(&mut self, flows: &mut Flows, now: Time, total: impl Fn(Reservation) -> Load) {
        let chain = &flows.table[self.flow].chain;
        self.scopes.set_debit(&mut flows.scopes, chain, now, total(self.reservation));
        if let Some(charge) = &mut self.upstream {
            charge.set_debit(&mut flows.upstreams, now, total(charge.reservation));
        }
    }
}
