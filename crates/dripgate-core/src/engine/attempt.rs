//! One try at a request, and what it is charged along its flow.

use super::flows::{CheckResult, Flows};
use crate::demand::Demand;
use crate::ids::{FlowId, UpstreamPoolId};
use crate::meter::{Load, Meter};
use crate::money::Money;
use crate::request::AdmissionRequest;
use crate::reservation::Reservation;
use crate::scopes::{Chain, ScopeCharge};
use crate::time::Time;
use crate::upstream::{Evidence, ReplyStage, UpstreamCharge};
use crate::view::UseInFlight;

/// One try at a request, from its admission until it is settled or has failed.
#[derive(Debug)]
pub(super) struct Attempt {
    pub flow: FlowId,
    pub chain: Chain,
    pub sent_at: Time,
    pub demand: Demand,
    /// The estimate of the input, which `demand` may have cut to a limit.
    pub estimated_input: i64,
    pub is_retry: bool,
    /// The upstream has sent the head of a successful reply.
    pub is_accepted: bool,
    /// When the reply last generated output, or else when the attempt was sent.
    pub last_progress_at: Time,
    /// When the upstream's silence will count as a failure.
    pub answer_due: Option<Time>,
    /// The attempt has been counted against the upstream's health, which happens at most once.
    pub is_counted_as_error: bool,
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
        let chain = flows.chain(now, flow, demand.members);
        let exempt = result.scopes.exempt;
        let admit = |pool| UpstreamCharge::admit(&mut flows.upstreams, pool, now, &demand);
        Attempt {
            flow,
            sent_at: now,
            demand,
            estimated_input: request.load(request.tokens)[Meter::Input],
            is_retry: false,
            is_accepted: false,
            last_progress_at: now,
            answer_due: None,
            is_counted_as_error: false,
            reservation: request.reservation,
            upstream: result.upstream.pool.map(admit),
            scopes: ScopeCharge::admit(&mut flows.scopes, &chain, now, &demand, exempt),
            chain,
        }
    }

    pub fn upstream_pool(&self) -> Option<UpstreamPoolId> {
        self.upstream.as_ref().map(|charge| charge.pool)
    }

    pub fn stage(&self) -> ReplyStage {
        if self.is_accepted { ReplyStage::Body } else { ReplyStage::Head }
    }

    pub fn use_so_far(&self) -> UseInFlight {
        let debited = |meter| self.scopes.debited[meter].max(0).unsigned_abs();
        UseInFlight {
            requests: 1,
            input: debited(Meter::Input),
            cache_reads: debited(Meter::TotalInput).saturating_sub(debited(Meter::Input)),
            output: debited(Meter::Output),
        }
    }

    pub fn evidence(&self) -> Evidence {
        Evidence {
            workspace: self.demand.workspace,
            members: self.demand.members,
            sent_at: self.sent_at,
            is_retry: self.is_retry,
        }
    }

    /// Debits output that was seen as it was generated, up to `total` in all.
    pub fn see_output(&mut self, flows: &mut Flows, now: Time, total: i64) {
        let tokens = total - self.scopes.debited[Meter::Output];
        if tokens <= 0 || self.demand.uses_no_tokens {
            return;
        }
        self.last_progress_at = now;
        self.scopes.add_output(&mut flows.scopes, &self.chain, now, tokens);
        if let Some(charge) = &mut self.upstream {
            charge.add_output(&mut flows.upstreams, now, tokens);
        }
    }

    /// Raises what the attempt holds against daily and weekly budgets to `expected`.
    pub fn raise_hold(&mut self, flows: &mut Flows, expected: Money) {
        self.scopes.raise_hold(&mut flows.scopes, &self.chain, expected);
    }

    /// Corrects the input of an attempt that is still running.
    pub fn see_input(&mut self, flows: &mut Flows, now: Time, prompt: Load) {
        let load = prompt.with(Meter::Output, self.scopes.debited[Meter::Output]);
        let max_tokens = self.demand.max_tokens;
        // The scopes and the upstream may count a request by different rules.
        let chain = &self.chain;
        let total = self.reservation.while_running(load, max_tokens);
        self.scopes.set_debit(&mut flows.scopes, chain, now, total);
        if let Some(charge) = &mut self.upstream {
            let total = charge.reservation.while_running(load, max_tokens);
            charge.set_debit(&mut flows.upstreams, now, total);
        }
    }

    /// Ends the attempt with `load` as its debit, and adds `cost` to the spend.
    pub fn end(&mut self, flows: &mut Flows, now: Time, load: Load, cost: Money) {
        let chain = &self.chain;
        self.scopes.set_debit(&mut flows.scopes, chain, now, self.reservation.at_end(load));
        self.scopes.release(&mut flows.scopes, chain, cost);
        let Some(charge) = &mut self.upstream else { return };
        let total = charge.reservation.at_end(load);
        if self.is_accepted {
            charge.set_debit(&mut flows.upstreams, now, total);
        } else if self.is_counted_as_error {
            charge.end_in_error(&mut flows.upstreams, now);
        } else {
            charge.end_unanswered(&mut flows.upstreams, now, total);
        }
        charge.release(&mut flows.upstreams);
    }

    /// Counts an attempt that has been undone against the scopes' request buckets all the same.
    pub fn debit_one_request(&self, flows: &mut Flows, now: Time) {
        self.scopes.debit_one_request(&mut flows.scopes, &self.chain, now);
    }
}
