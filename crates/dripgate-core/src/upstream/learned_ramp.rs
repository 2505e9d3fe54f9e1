//! An upstream's acceleration limit, learned from its 429s, and the fastest climb under it.
//!
//! **Inputs.** The tokens that we use in each clock minute, and the ramp 429s. All times here are on
//! the upstream's clock, since its minutes are the ones that count.
//!
//! **Rule.** The provider allows in each minute the *peak* of the recent minutes plus a *step*. A 429
//! closes the rest of its minute. Its message usually states the step; if it does not, a 429 in a later
//! minute shows it. From then on each minute's allowance is spread evenly over that minute.
//!
//! **Invariant.** The whole allowance is handed out before the minute ends, because what is left
//! unused lowers the next minute's.
//!
//! **Ending.** The belief ends when the allowance reaches the rate limit, or after ten minutes without
//! traffic. It is disproved by probes that pass during a closed minute. One small request may still
//! fit where a large one did not, so it takes three in a row.

use std::time::Duration;

use super::Throttle;
use super::belief::PROBE_INTERVAL;
use crate::meter::Meter;
use crate::time::{Time, micros};
use crate::verdict::{Basis, Obstacle, Rule, ScopeKind};
use crate::view::RampView;

/// A minute's allowance is spread as if the minute had begun this much earlier, so that some of it
/// is there from the start.
const HEAD_START: Duration = Duration::from_secs(3);
/// This far into a minute, all of its allowance has been handed out.
const ALL_SPENT: Duration = Duration::from_secs(57);
/// After this many minutes without traffic, what was learned no longer holds.
const FORGET_MINUTES: u64 = 10;
/// So many probes in a row must pass during a closed minute to disprove the limit.
const PROBES_TO_DISPROVE: u32 = 3;
/// A probe that has not been refused within this time has passed.
const TIME_TO_REFUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct LearnedRamp {
    minute: u64,
    /// The tokens that we have used in `minute`.
    used: u64,
    /// Our busiest completed minute since the last long silence.
    peak: u64,
    limit: Option<ObservedLimit>,
}

/// What the 429s have shown of the limit.
#[derive(Clone, Copy, Debug)]
struct ObservedLimit {
    step: Option<u64>,
    refused_at: Time,
    closed_until: Time,
    /// The probes that have been sent since the last 429, and when the last of them was.
    probes: u32,
    probed_at: Time,
}

impl LearnedRamp {
    /// Moves on to the minute of `now`. The ramp ends at `rate_limit`.
    pub fn advance(&mut self, now: Time, rate_limit: Option<u64>) {
        self.limit.take_if(|limit| {
            limit.probes >= PROBES_TO_DISPROVE && now - limit.probed_at >= TIME_TO_REFUSE
        });
        // A minute far ahead of `now` came from a false date, and is forgotten like an old one.
        if now.minute().abs_diff(self.minute) > FORGET_MINUTES {
            *self = LearnedRamp { minute: now.minute(), ..LearnedRamp::default() };
        } else if now.minute() > self.minute {
            self.peak = self.peak.max(self.used);
            self.minute = now.minute();
            self.used = 0;
            let step = self.limit.and_then(|limit| limit.step).unwrap_or(0);
            if rate_limit.is_some_and(|rate_limit| self.peak.saturating_add(step) >= rate_limit) {
                self.limit = None;
            }
        }
    }

    /// Adds to this minute's use, or corrects it, unless `at` lies in an earlier minute.
    pub fn add(&mut self, at: Time, amount: i64) {
        if at.minute() >= self.minute {
            self.used = self.used.saturating_add_signed(amount);
        }
    }

    pub fn on_sent(&mut self, now: Time) {
        if let Some(limit) = &mut self.limit
            && now < limit.closed_until
        {
            limit.probes += 1;
            limit.probed_at = now;
        }
    }

    pub fn on_refused(&mut self, now: Time, sent_at: Time, throttle: &Throttle) {
        if sent_at.minute() < self.minute {
            return;
        }
        let stated_step = match (throttle.stated, throttle.next) {
            (Some(this_minute), Some(next_minute)) => Some(next_minute.saturating_sub(this_minute)),
            _ => None,
        };
        let follows_another = self.limit.is_some_and(|old| old.refused_at.minute() < self.minute);
        let shown_step = follows_another.then(|| self.used.saturating_sub(self.peak));
        let known_step = self.limit.and_then(|old| old.step);
        // A step under a hundredth of the use is noise from a peak that has since lapsed.
        let mut steps = [stated_step, shown_step, known_step].into_iter().flatten();
        let step = steps.find(|&step| step > self.used / 100);

        let told_until = throttle.retry_after.map_or(Time::NEVER, |wait| now + wait);
        let closed_until = told_until.min(now.next_minute() + Duration::from_secs(1));
        self.limit =
            Some(ObservedLimit { step, refused_at: now, closed_until, probes: 0, probed_at: now });
        self.peak = self.peak.min(self.used);
    }

    /// Returns `None` until the step is known.
    pub fn view(&self) -> Option<RampView> {
        Some(RampView { allowed: self.peak.saturating_add(self.limit?.step?), used: self.used })
    }

    /// What holds a request of this `cost`, and when to look again. `is_spread` is false for urgent
    /// traffic, which may take what is left of the minute at once.
    pub fn check(
        &self,
        now: Time,
        meter: Meter,
        cost: u64,
        is_spread: bool,
    ) -> Option<(Obstacle, Time)> {
        let limit = self.limit?;
        // While the step is unknown we aim at double the peak, and let a 429 show the truth.
        let step = limit.step.unwrap_or(self.peak);
        let allowed = self.peak.saturating_add(step);
        let is_closed = now < limit.closed_until;
        let until = if is_closed {
            limit.closed_until
        } else {
            self.room_at(&limit, allowed, cost, is_spread)?
        };
        let check_again = if is_closed { until.min(limit.next_probe()) } else { until };
        if check_again <= now {
            return None;
        }
        let next = self.peak.max(self.used).saturating_add(step);
        let obstacle = Obstacle {
            scope: ScopeKind::Upstream,
            rule: Rule::Ramp { meter, allowed, next },
            until: Some(until),
            basis: if is_closed && limit.probes > 0 {
                Basis::UnconfirmedGuess
            } else {
                Basis::Shown
            },
        };
        Some((obstacle, check_again))
    }

    /// When an open minute has room for `cost`. Returns `None` if it surely has now.
    fn room_at(
        &self,
        limit: &ObservedLimit,
        allowed: u64,
        cost: u64,
        is_spread: bool,
    ) -> Option<Time> {
        if self.used == 0 || limit.refused_at.minute() == self.minute {
            return None;
        }
        let start = Time::start_of_minute(self.minute);
        let wanted = self.used.saturating_add(cost);
        if wanted > allowed && limit.step.is_some() {
            return Some(start.next_minute());
        }
        let span = u128::from(micros(HEAD_START + ALL_SPENT));
        let due = span * u128::from(wanted.min(allowed)) / u128::from(allowed.max(1));
        is_spread.then(|| start + Duration::from_micros(due as u64) - HEAD_START)
    }
}

impl ObservedLimit {
    fn next_probe(&self) -> Time {
        self.probed_at + if self.probes == 0 { PROBE_INTERVAL } else { TIME_TO_REFUSE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::verdict::Cause;

    const START: Time = Time::start_of_minute(1_000);

    fn at(seconds: u64) -> Time {
        START + Duration::from_secs(seconds)
    }

    /// A ramp that was refused ten seconds into its first minute, after 1,000 tokens.
    fn refused(stated_step: Option<u64>) -> LearnedRamp {
        let mut ramp = LearnedRamp::default();
        ramp.advance(START, None);
        ramp.add(START, 1_000);
        ramp.on_refused(at(10), at(10), &throttle(stated_step));
        ramp
    }

    fn throttle(step: Option<u64>) -> Throttle {
        Throttle {
            cause: Cause::Acceleration,
            limit: None,
            retry_after: None,
            retryable: true,
            stated: step.map(|_| 1_000),
            next: step.map(|step| 1_000 + step),
        }
    }

    fn held_until(ramp: &LearnedRamp, now: Time, cost: u64, is_spread: bool) -> Option<Time> {
        ramp.check(now, Meter::Input, cost, is_spread).and_then(|(obstacle, _)| obstacle.until)
    }

    #[test]
    fn a_refusal_closes_its_minute_but_for_probes() {
        let ramp = refused(Some(200));
        assert_eq!(held_until(&ramp, at(11), 1, false), Some(at(61)));
        assert_eq!(held_until(&ramp, at(15), 1, true), None);
    }

    #[test]
    fn the_next_allowance_is_spread_over_its_minute() {
        let mut ramp = refused(Some(200));
        ramp.advance(at(61), None);
        ramp.add(at(61), 100);
        assert_eq!(ramp.view(), Some(RampView { allowed: 1_200, used: 100 }));
        assert_eq!(held_until(&ramp, at(61), 500, true), Some(at(87)));
        assert_eq!(held_until(&ramp, at(61), 1_100, true), Some(at(117)));
        assert_eq!(
            held_until(&ramp, at(61), 1_100, false),
            None,
            "urgent traffic takes it at once"
        );
        assert_eq!(held_until(&ramp, at(61), 1_101, false), Some(at(120)));
    }

    #[test]
    fn a_second_refusal_shows_a_step_that_was_not_stated() {
        let mut ramp = refused(None);
        ramp.advance(at(61), None);
        assert_eq!(ramp.view(), None);
        ramp.add(at(61), 1_300);
        ramp.on_refused(at(100), at(100), &throttle(None));
        ramp.advance(at(121), None);
        assert_eq!(ramp.view(), Some(RampView { allowed: 1_600, used: 0 }));
    }

    #[test]
    fn the_ramp_ends_at_the_rate_limit_or_after_a_long_silence() {
        let mut reached = refused(Some(200));
        reached.advance(at(61), Some(1_200));
        let mut idle = refused(Some(200));
        idle.advance(at(11 * 60), None);
        assert_eq!([reached.view(), idle.view()], [None, None]);
    }

    #[test]
    fn three_probes_that_pass_disprove_it_and_a_refused_one_does_not() {
        let mut ramp = refused(Some(200));
        for second in [15, 16, 17] {
            assert_eq!(held_until(&ramp, at(second), 1, true), None);
            ramp.on_sent(at(second));
        }
        let mut confirmed = LearnedRamp { ..ramp };
        confirmed.on_refused(at(17), at(17), &throttle(Some(200)));
        for ramp in [&mut ramp, &mut confirmed] {
            ramp.advance(at(18), None);
        }
        assert_eq!(ramp.view(), None);
        assert_eq!(held_until(&confirmed, at(18), 1, true), Some(at(61)));
    }
}
