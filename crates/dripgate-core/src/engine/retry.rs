//! An attempt failed before the upstream did any work: learn from it, and perhaps try again.

use std::time::Duration;

use rand::RngExt;

use super::Engine;
use crate::flight::Flight;
use crate::ids::{Ticket, UpstreamPoolId};
use crate::snapshot::Snapshot;
use crate::spill::Preference;
use crate::time::{Time, micros};
use crate::upstream::{AttemptFailure, ReadAt, Throttle};
use crate::verdict::{Cause, Obstacle, Origin, ScopeKind, Verdict};

const MOST_ATTEMPTS: u32 = 10;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);

impl AttemptFailure {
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
        let Some(mut flight) = self.jobs.get_mut(ticket).and_then(|job| job.flight.take()) else {
            return false;
        };
        flight.undo(&mut self.chain, now);
        self.queue.unpark_peers(flight.flow);
        if let Some((_, price)) = self.jobs[ticket].turn.take() {
            self.queue.correct_turn(flight.flow, 0_i64.saturating_sub_unsigned(price));
        }
        if let AttemptFailure::Throttled(throttle) = failure {
            self.learn(now, &flight, throttle, snapshot);
        }
        let retry_at = match self.has_elsewhere(now, ticket, flight.lane, failure) {
            true => Some(now),
            false => self.retry_at(now, ticket, flight.lane, failure),
        };
        if retry_at.is_some() {
            self.enqueue(now, ticket, retry_at);
        } else {
            flight.count_attempt(&mut self.chain, now);
            self.remove(now, ticket);
        }
        retry_at.is_some()
    }

    fn learn(&mut self, now: Time, flight: &Flight, throttle: &Throttle, snapshot: &Snapshot) {
        let launch = &mut self.chain.own(flight.flow).launch;
        match throttle.cause {
            // An overload says nothing about quota.
            Cause::Overloaded => return,
            Cause::Acceleration => launch.on_ramp_refusal(now, flight.sent_at),
            _ => launch.on_throttled(),
        }
        let Some((lane, account)) = self.chain.upstream(flight.lane) else { return };
        lane.observe(now, account, &flight.mark, snapshot, ReadAt::Admission);
        if throttle.cause == Cause::Concurrency {
            account.on_crowded(now, flight.sent_at, flight.others);
        } else if throttle.retryable {
            lane.on_throttled(now, account, flight.sent_at, &flight.demand, throttle);
        }
    }

    /// Steers away from the lane that `failed`, and says whether another can be tried at once.
    fn has_elsewhere(
        &mut self,
        now: Time,
        ticket: Ticket,
        failed: Option<UpstreamPoolId>,
        failure: &AttemptFailure,
    ) -> bool {
        let job = &mut self.jobs[ticket];
        let is_lasting = failure.most_attempts() <= 1;
        if let Some((_, account)) = self.chain.upstream(failed).filter(|_| failure.is_trouble()) {
            account.shun(now);
        }
        let place = self.chain.routes[job.flow].lanes.iter().position(|&lane| Some(lane) == failed);
        job.lacking |= place.filter(|_| is_lasting).map_or(0, Preference::bit);
        let mut lanes = self.chain.candidates(job.flow, job.preference());
        // An upstream in trouble is a better hope than one without the model.
        let is_worth_it = |lane| {
            *failure == AttemptFailure::LacksModel || self.chain.shunned_until(now, lane).is_none()
        };
        job.attempts < MOST_ATTEMPTS && lanes.any(|lane| Some(lane) != failed && is_worth_it(lane))
    }

    /// The verdict on a 429 for a request that is still in flight. Only we can see that what
    /// fills the quota is reserved and not consumed.
    pub fn verdict_on(&self, ticket: Ticket, throttle: &Throttle) -> Verdict {
        let reservation = || {
            let flight = self.jobs.get(ticket)?.flight.as_ref()?;
            let enough = self.chain.profile(flight.flow).enough_max_tokens();
            let rule = self.chain.lanes[flight.lane?].reserving(0, enough)?;
            let ours = Obstacle { scope: ScopeKind::Upstream, rule, until: None }.verdict();
            let could_be = matches!(throttle.cause, Cause::Quota | Cause::Unknown)
                && throttle.limit.is_none_or(|limit| Some(limit) == ours.limit);
            Some(ours).filter(|ours| could_be && ours.cause == Cause::Reservation)
        };
        Verdict { origin: Origin::Upstream, ..reservation().unwrap_or(throttle.verdict()) }
    }

    fn retry_at(
        &mut self,
        now: Time,
        ticket: Ticket,
        lane: Option<UpstreamPoolId>,
        failure: &AttemptFailure,
    ) -> Option<Time> {
        let job = &self.jobs[ticket];
        if job.attempts >= failure.most_attempts() {
            return None;
        }
        let ceiling = (FIRST_BACKOFF * (1 << (job.attempts - 1))).min(LONGEST_BACKOFF);
        let backoff = Duration::from_micros(self.jitter.random_range(1..=micros(ceiling)));
        let wait = match failure {
            AttemptFailure::Throttled(Throttle { retry_after: Some(told), .. }) => {
                backoff.max(*told)
            }
            _ => backoff,
        };
        let at = Some(now + wait).filter(|&at| job.is_patient() && at <= job.deadline())?;
        let (_, account) = self.chain.upstream(lane)?;
        (!failure.is_trouble() || account.spend_retry(now)).then_some(at)
    }
}
