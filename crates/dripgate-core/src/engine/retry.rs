//! An attempt failed before the upstream did any work: learn from it, and perhaps try again.

use std::time::Duration;

use rand::RngExt;

use super::Engine;
use crate::flight::Flight;
use crate::ids::Ticket;
use crate::meter::Load;
use crate::money::Money;
use crate::snapshot::Snapshot;
use crate::time::{Time, micros};
use crate::upstream::{ReadAt, Setback, Throttle};
use crate::verdict::Cause;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);

impl Setback {
    fn most_attempts(&self) -> u32 {
        match self {
            Setback::Throttled(throttle) if !throttle.retryable => 1,
            Setback::Throttled(throttle) if throttle.cause == Cause::Overloaded => 6,
            Setback::Throttled(_) => 10,
            Setback::Unreachable => 3,
        }
    }

    /// After a 429 the mirror paces everyone, retries included. Nothing but the budget holds back
    /// retries at an upstream that is in trouble.
    fn needs_budget(&self) -> bool {
        !matches!(self, Setback::Throttled(throttle) if throttle.cause != Cause::Overloaded)
    }
}

impl Engine {
    /// Returns true if the request waits for another attempt, which [`Engine::poll`] will decide.
    /// Otherwise its ticket is spent, and it has cost one request and no tokens.
    pub fn failed(
        &mut self,
        now: Time,
        ticket: Ticket,
        setback: &Setback,
        snapshot: &Snapshot,
    ) -> bool {
        let Some(mut flight) = self.jobs.get_mut(ticket).and_then(|job| job.flight.take()) else {
            return false;
        };
        flight.correct(&mut self.chain, now, Load::default());
        flight.release(&mut self.chain, Money::ZERO);
        self.queue.unpark_peers(flight.flow);
        if let Some((_, price)) = self.jobs[ticket].turn.take() {
            self.queue.correct_turn(flight.flow, 0_i64.saturating_sub_unsigned(price));
        }
        if let Setback::Throttled(throttle) = setback {
            self.learn(now, &flight, throttle, snapshot);
        }
        let retry_at = self.retry_at(now, ticket, setback);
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
        let Some((lane, account)) = self.chain.upstream(flight.flow) else { return };
        lane.observe(now, account, &flight.mark, snapshot, ReadAt::Admission);
        if throttle.cause == Cause::Concurrency {
            account.on_crowded(now, flight.sent_at, flight.others);
        } else if throttle.retryable {
            lane.on_throttled(now, account, flight.sent_at, &flight.demand, throttle);
        }
    }

    fn retry_at(&mut self, now: Time, ticket: Ticket, setback: &Setback) -> Option<Time> {
        let job = &self.jobs[ticket];
        if job.attempts >= setback.most_attempts() {
            return None;
        }
        let ceiling = (FIRST_BACKOFF * (1 << (job.attempts - 1))).min(LONGEST_BACKOFF);
        let backoff = Duration::from_micros(self.jitter.random_range(1..=micros(ceiling)));
        let wait = match setback {
            Setback::Throttled(Throttle { retry_after: Some(told), .. }) => backoff.max(*told),
            _ => backoff,
        };
        let at = Some(now + wait).filter(|&at| job.is_patient() && at <= job.deadline())?;
        let (_, account) = self.chain.upstream(job.flow)?;
        (!setback.needs_budget() || account.spend_retry(now)).then_some(at)
    }
}
