//! An attempt has failed before the upstream did any work: learn from it, and perhaps try again.

use std::time::Duration;

use rand::RngExt;

use super::Engine;
use super::attempt::Attempt;
use crate::ids::{Ticket, UpstreamPoolId};
use crate::snapshot::Snapshot;
use crate::time::{Time, micros};
use crate::upstream::{AttemptFailure, ReadAt, Throttle};
use crate::verdict::{Cause, Obstacle, Origin, ScopeKind, Verdict};

const MOST_ATTEMPTS: u32 = 10;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);

impl AttemptFailure {
    /// How many attempts a request gets at one upstream that keeps failing in this way.
    fn most_attempts(&self) -> u32 {
        match self {
            AttemptFailure::Throttled(throttle) if !throttle.retryable => 1,
            AttemptFailure::Throttled(throttle) if throttle.cause == Cause::Overloaded => 6,
            AttemptFailure::Throttled(_) => MOST_ATTEMPTS,
            AttemptFailure::Unreachable => 3,
            AttemptFailure::LacksModel => 0,
        }
    }

    /// After a 429 the mirror paces everyone, retries included. Nothing but the retry budget holds
    /// back retries at an upstream that is in trouble.
    fn is_trouble(&self) -> bool {
        match self {
            AttemptFailure::Throttled(throttle) => throttle.cause == Cause::Overloaded,
            AttemptFailure::Unreachable => true,
            AttemptFailure::LacksModel => false,
        }
    }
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
        let Some(attempt) = self.undo_attempt(now, ticket) else { return false };
        if let AttemptFailure::Throttled(throttle) = failure {
            self.learn(now, &attempt, throttle, snapshot);
        }
        let retry_at = if self.steer_elsewhere(now, ticket, attempt.upstream_pool(), failure) {
            Some(now)
        } else {
            self.retry_at(now, ticket, attempt.upstream_pool(), failure)
        };
        if retry_at.is_some() {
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
        let verdict = Obstacle { scope: ScopeKind::Upstream, rule, until: None }.verdict();
        (verdict.cause == Cause::Reservation).then_some(verdict)
    }

    fn learn(&mut self, now: Time, attempt: &Attempt, throttle: &Throttle, snapshot: &Snapshot) {
        // An overload says nothing about quota.
        if throttle.cause == Cause::Overloaded {
            return;
        }
        self.flows.table[attempt.flow].chain.change_pools(&mut self.flows.scopes, |_, pool| {
            if throttle.cause == Cause::Acceleration {
                pool.launch.on_ramp_refusal(now, attempt.sent_at);
            } else {
                pool.launch.on_throttled();
            }
        });
        let Some(charge) = &attempt.upstream else { return };
        let (pool, account) = self.flows.upstreams.pool_and_account(charge.pool);
        pool.observe(now, account, &charge.sent, snapshot, ReadAt::Admission);
        if throttle.cause == Cause::Concurrency {
            account.on_concurrency_refusal(now, attempt.sent_at, charge.others_in_flight);
        } else if throttle.retryable {
            pool.on_throttled(now, account, attempt.sent_at, &attempt.demand, throttle);
        }
    }

    /// Steers the request away from the pool that `failed`, and says whether another can be tried
    /// at once.
    fn steer_elsewhere(
        &mut self,
        now: Time,
        ticket: Ticket,
        failed: Option<UpstreamPoolId>,
        failure: &AttemptFailure,
    ) -> bool {
        let Some(failed) = failed else { return false };
        if failure.is_trouble() {
            let (_, account) = self.flows.upstreams.pool_and_account(failed);
            account.avoid(now);
        }
        let state = &mut self.requests[ticket];
        let flow = &self.flows.table[state.flow];
        if failure.most_attempts() <= 1
            && let Some(position) = flow.upstreams.iter().position(|&pool| pool == failed)
        {
            state.request.excluded_upstreams.insert(position);
        }
        // An upstream in trouble is a better hope than one without the model.
        let is_worth_trying = |pool| {
            let is_healthy = self.flows.upstreams.account_of(pool).avoided_until(now).is_none();
            pool != failed && (is_healthy || *failure == AttemptFailure::LacksModel)
        };
        let mut candidates = flow.candidates(state.request.excluded_upstreams).iter();
        state.attempts < MOST_ATTEMPTS && candidates.any(is_worth_trying)
    }

    /// When to try the same upstream again, if at all.
    fn retry_at(
        &mut self,
        now: Time,
        ticket: Ticket,
        pool: Option<UpstreamPoolId>,
        failure: &AttemptFailure,
    ) -> Option<Time> {
        let state = &self.requests[ticket];
        if state.attempts >= failure.most_attempts() {
            return None;
        }
        let ceiling = (FIRST_BACKOFF * (1 << (state.attempts - 1))).min(LONGEST_BACKOFF);
        let mut wait = Duration::from_micros(self.jitter.random_range(1..=micros(ceiling)));
        if let AttemptFailure::Throttled(Throttle { retry_after: Some(told), .. }) = failure {
            wait = wait.max(*told);
        }
        if !state.can_wait() || now + wait > state.deadline() {
            return None;
        }
        let (_, account) = self.flows.upstreams.pool_and_account(pool?);
        if failure.is_trouble() && !account.spend_retry(now) {
            return None;
        }
        Some(now + wait)
    }
}
