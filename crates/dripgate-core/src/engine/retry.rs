//! An attempt has failed before the upstream did any work: learn from it, and perhaps try again.

use std::time::Duration;

use rand::RngExt;

use super::Engine;
use super::attempt::Attempt;
use crate::ids::{Ticket, UpstreamPoolId};
use crate::meter::Meter;
use crate::request::AdmissionRequest;
use crate::scopes::Ahead;
use crate::snapshot::Snapshot;
use crate::time::{Time, micros};
use crate::upstream::{
    AttemptFailure, PROBE_INTERVAL, ReadAt, ReplyStage, Throttle, ThrottleReach,
};
use crate::verdict::{Cause, Obstacle, Origin, ScopeKind, Verdict};

const MOST_ATTEMPTS: u32 = 10;
const MOST_ATTEMPTS_WHEN_OVERLOADED: u32 = 6;
const MOST_ATTEMPTS_WHEN_UNREACHABLE: u32 = 3;
/// A request that is refused without a reason while others are served is probably itself the cause, so
/// it gets few attempts.
const MOST_ATTEMPTS_WHILE_OTHERS_PASS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);

/// What a failure means for the request's next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Prospect {
    /// A limit was met. What has been learned of it paces the retry like any other request.
    Limited,
    /// The upstream refused without a reason, perhaps because of this very request.
    Unexplained,
    /// The upstream is in trouble. Only the retry budget holds back the retries there.
    InTrouble { most_attempts: u32 },
    /// This upstream will not serve the request, however often it is asked.
    Hopeless,
}

impl Engine {
    /// Returns true if the request waits for another attempt, which [`Engine::poll`] will decide.
    /// Otherwise its ticket is spent, and it has cost one request and no tokens.
    pub fn failed(
        &mut self,
        now: Time,
        ticket: Ticket,
        failure: &AttemptFailure,
        snapshot: &Snapshot,
    ) -> bool {
        // The turn stays used, or a workspace whose requests keep failing would get every turn.
        if let Some(state) = self.requests.get_mut(ticket) {
            state.turn = None;
        }
        let Some(attempt) = self.undo_attempt(now, ticket) else { return false };
        let mut retry_at = None;
        if let Some(pool) = attempt.upstream_pool() {
            let mut prospect = self.learn(now, &attempt, pool, failure, snapshot);
            if prospect == Prospect::Limited && !attempt.demand.can_wait {
                // What has been guessed of a limit holds only requests that can wait.
                prospect = Prospect::Unexplained;
            }
            retry_at = if self.steer_elsewhere(now, ticket, pool, prospect) {
                Some(now)
            } else {
                self.retry_at(now, ticket, pool, prospect, failure.retry_after())
            };
        }
        if retry_at.is_some() {
            // The upstream is well, so other requests must not wait behind this one to reach it.
            if matches!(failure, AttemptFailure::LacksModel | AttemptFailure::CannotServe) {
                self.move_to_narrower_flow(now, ticket);
            }
            self.enqueue(now, ticket, retry_at);
        } else {
            attempt.debit_one_request(&mut self.flows, now);
            self.remove(now, ticket);
        }
        retry_at.is_some()
    }

    /// The verdict on a 429 for a request that is still in flight. Only the gateway can see that
    /// what fills the quota is reserved and not consumed.
    pub fn verdict_on(&self, ticket: Ticket, throttle: &Throttle) -> Verdict {
        let could_be_quota = matches!(throttle.cause, Cause::Quota | Cause::Unknown);
        match self.reservation_verdict(ticket) {
            Some(ours)
                if could_be_quota
                    && throttle.limit.is_none_or(|named| Some(named) == ours.limit) =>
            {
                Verdict { origin: Origin::Upstream, ..ours }
            }
            _ => throttle.verdict(),
        }
    }

    fn reservation_verdict(&self, ticket: Ticket) -> Option<Verdict> {
        let attempt = self.requests.get(ticket)?.attempt.as_ref()?;
        let enough = self.flows.profile(attempt.flow).enough_max_tokens();
        let rule = self.flows.upstreams.pools[attempt.upstream_pool()?].reserving(0, enough)?;
        let verdict = Obstacle::configured(ScopeKind::Upstream, rule, None).verdict();
        (verdict.cause == Cause::Reservation).then_some(verdict)
    }

    /// Tells the failure to the belief that it concerns.
    fn learn(
        &mut self,
        now: Time,
        attempt: &Attempt,
        id: UpstreamPoolId,
        failure: &AttemptFailure,
        snapshot: &Snapshot,
    ) -> Prospect {
        let has_backlog = self.queue.has_backlog(attempt.flow);
        let (pool, account) = self.flows.upstreams.pool_and_account(id);
        match failure {
            AttemptFailure::LacksModel | AttemptFailure::CannotServe => {
                pool.on_rejected(now, attempt.demand.workspace, has_backlog);
                Prospect::Hopeless
            }
            AttemptFailure::Unreachable => {
                account.on_failure(now, attempt.sent_at);
                Prospect::InTrouble { most_attempts: MOST_ATTEMPTS_WHEN_UNREACHABLE }
            }
            AttemptFailure::CredentialRefused => {
                account.on_failure(now, attempt.sent_at);
                Prospect::Hopeless
            }
            AttemptFailure::Unavailable => {
                pool.health.on_error(now, attempt.evidence(), ReplyStage::Head);
                Prospect::Hopeless
            }
            // An overload says nothing about quota.
            AttemptFailure::Throttled(throttle) if throttle.cause == Cause::Overloaded => {
                pool.health.on_pool_failure(now, attempt.sent_at, attempt.stage());
                if !throttle.retryable {
                    return Prospect::Hopeless;
                }
                Prospect::InTrouble { most_attempts: MOST_ATTEMPTS_WHEN_OVERLOADED }
            }
            AttemptFailure::Throttled(throttle) => {
                self.learn_from_429(now, attempt, throttle, snapshot)
            }
        }
    }

    fn learn_from_429(
        &mut self,
        now: Time,
        attempt: &Attempt,
        throttle: &Throttle,
        snapshot: &Snapshot,
    ) -> Prospect {
        self.flows.table[attempt.flow].chain.change_pools(&mut self.flows.scopes, |_, pool| {
            if throttle.cause == Cause::Acceleration {
                pool.launch.on_ramp_refusal(now, attempt.sent_at);
            } else {
                pool.launch.on_throttled();
            }
        });
        let Some(charge) = &attempt.upstream else { return Prospect::Hopeless };
        let (pool, account) = self.flows.upstreams.pool_and_account(charge.pool);
        pool.observe(now, account, &charge.sent, snapshot, ReadAt::Admission);
        if !throttle.retryable {
            match throttle.cause {
                Cause::Spend => account.on_failure(now, attempt.sent_at),
                Cause::TooLarge => {}
                // A day's quota or a limit of zero concerns the pool, but so may a request's own fault.
                _ => pool.health.on_error(now, attempt.evidence(), ReplyStage::Head),
            }
            return Prospect::Hopeless;
        }
        if throttle.cause == Cause::Concurrency {
            if attempt.demand.uses_no_tokens {
                // Such a request takes none of our slots, so it says nothing of their number.
                return Prospect::Unexplained;
            }
            account.on_concurrency_refusal(now, attempt.sent_at, charge.others_in_flight);
            return Prospect::Limited;
        }
        let input = attempt.demand.load_at(charge.pool)[Meter::Input];
        if pool.is_far_over_limit(input.max(attempt.estimated_input)) {
            // Some platforms refuse a prompt that can never fit in the same words as any other.
            return Prospect::Hopeless;
        }
        let evidence = attempt.evidence();
        match pool.on_throttled(now, account, evidence, &attempt.demand, throttle, snapshot) {
            ThrottleReach::Shared => Prospect::Limited,
            ThrottleReach::Unknown => Prospect::Unexplained,
        }
    }

    /// Steers the request away from the pool that `failed`, and says whether another is worth trying
    /// without a backoff.
    fn steer_elsewhere(
        &mut self,
        now: Time,
        ticket: Ticket,
        failed: UpstreamPoolId,
        prospect: Prospect,
    ) -> bool {
        let state = &mut self.requests[ticket];
        let flow = &self.flows.table[state.flow];
        let has_just_been_steered = state.failed_by.is_some();
        state.failed_by = (prospect != Prospect::Limited).then_some(failed);
        if prospect == Prospect::Hopeless
            && let Some(position) = flow.upstreams.iter().position(|&pool| pool == failed)
        {
            state.request.excluded_upstreams.insert(position);
        }
        if state.attempts >= MOST_ATTEMPTS {
            return false;
        }
        let candidates = flow.candidates(state.request.excluded_upstreams);
        let mut others = candidates.iter().filter(|&pool| pool != failed);
        match prospect {
            Prospect::Hopeless => others.next().is_some(),
            Prospect::Limited | Prospect::InTrouble { .. } => {
                let workspace = flow.chain.workspace().scope;
                others.any(|pool| self.flows.upstreams.outage(now, pool, workspace).is_none())
            }
            // Nothing else would keep the request from going straight back and forth.
            Prospect::Unexplained if has_just_been_steered => false,
            Prospect::Unexplained => {
                let demand = state.demand(now, &self.flows);
                let choice = self.flows.check(now, state.flow, &demand, Ahead::default()).upstream;
                choice.obstacle.is_none() && choice.pool != Some(failed)
            }
        }
    }

    /// Moves a request that does not wait to the flow for the upstreams that are left to it.
    fn move_to_narrower_flow(&mut self, now: Time, ticket: Ticket) {
        let state = &self.requests[ticket];
        let wider = state.flow;
        let AdmissionRequest { excluded_upstreams, priority, .. } = state.request;
        let narrower = self.narrowed_flow(now, wider, excluded_upstreams, priority);
        self.flows.table[wider].open_requests -= 1;
        self.flows.table[narrower].open_requests += 1;
        self.requests[ticket].flow = narrower;
    }

    /// When to try again after a backoff, if at all. `told` is the wait that the upstream asked for.
    fn retry_at(
        &mut self,
        now: Time,
        ticket: Ticket,
        id: UpstreamPoolId,
        prospect: Prospect,
        told: Duration,
    ) -> Option<Time> {
        let state = &mut self.requests[ticket];
        let (pool, account) = self.flows.upstreams.pool_and_account(id);
        let most_attempts = match prospect {
            Prospect::Hopeless => return None,
            Prospect::Limited => MOST_ATTEMPTS,
            Prospect::InTrouble { most_attempts } => most_attempts,
            Prospect::Unexplained => {
                let first_refused = *state.first_unexplained_refusal.get_or_insert(now);
                if pool.latest_accepted <= Some(first_refused) {
                    MOST_ATTEMPTS
                } else if told <= Duration::from_secs(1) {
                    MOST_ATTEMPTS_WHILE_OTHERS_PASS
                } else {
                    return None;
                }
            }
        };
        if state.attempts >= most_attempts || !state.can_wait() {
            return None;
        }
        let ceiling = (FIRST_BACKOFF * (1 << (state.attempts - 1))).min(LONGEST_BACKOFF);
        let backoff = Duration::from_micros(self.jitter.random_range(1..=micros(ceiling)));
        if now + backoff.max(told) > state.deadline() {
            return None;
        }
        if matches!(prospect, Prospect::InTrouble { .. }) && !account.spend_retry(now) {
            return None;
        }
        // A wait that comes without a reason is a guess like any other, and is probed.
        let heeded =
            if prospect == Prospect::Unexplained { told.min(PROBE_INTERVAL) } else { told };
        Some(now + backoff.max(heeded))
    }
}
