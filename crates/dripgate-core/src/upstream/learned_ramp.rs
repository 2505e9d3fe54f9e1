//! An upstream's acceleration limit, learned from its 429s, and the fastest climb under it.

use std::time::Duration;

use super::Throttle;
use crate::meter::Meter;
use crate::time::{Time, micros};
use crate::verdict::{Obstacle, Rule, ScopeKind};
use crate::view::RampView;

/// A minute's allowance is handed out evenly from this long before the minute begins...
const HEAD_START: Duration = Duration::from_secs(3);
/// ...until this far into it. The rest is urgent traffic's room until then, and is spent at the
/// end, because allowance left unused lowers the next minute's.
const ALL_SPENT: Duration = Duration::from_secs(57);
/// After this many minutes without traffic, what was learned no longer holds.
const FORGET_MINUTES: u64 = 10;

/// All times here are on the upstream's clock, since its minutes are the ones that count.
#[derive(Debug, Default)]
pub(super) struct LearnedRamp {
    minute: u64,
    used: u64,
    /// Our busiest completed minute since the last long silence.
    peak: u64,
    learned: Option<Learned>,
}

#[derive(Clone, Copy, Debug)]
struct Learned {
    /// Unknown until a message states it, or a second minute's refusal shows it.
    step: Option<u64>,
    refused_in: u64,
    closed_until: Time,
}

impl LearnedRamp {
    /// Moves on to the minute of `now`. `limit` is the rate limit, at which the ramp ends.
    pub fn roll(&mut self, now: Time, limit: Option<u64>) {
        // A minute far ahead of `now` came from a false date, and is forgotten like an old one.
        let passed = now.minute().abs_diff(self.minute);
        if now.minute() <= self.minute && passed <= FORGET_MINUTES {
            return;
        }
        let peak = self.peak.max(self.used);
        let reached = peak.saturating_add(self.learned.and_then(|l| l.step).unwrap_or(0));
        let learned = self.learned.filter(|_| limit.is_none_or(|limit| reached < limit));
        *self = match passed > FORGET_MINUTES {
            true => LearnedRamp { minute: now.minute(), ..LearnedRamp::default() },
            false => LearnedRamp { minute: now.minute(), used: 0, peak, learned },
        };
    }

    /// Adds to this minute's use, or corrects it, unless `at` lies in an earlier minute.
    pub fn add(&mut self, at: Time, amount: i64) {
        if at.minute() >= self.minute {
            self.used = self.used.saturating_add_signed(amount);
        }
    }

    pub fn on_refused(&mut self, now: Time, sent_at: Time, throttle: &Throttle) {
        if sent_at.minute() < self.minute {
            return;
        }
        let stated = throttle.next.zip(throttle.stated).map(|(next, now)| next.saturating_sub(now));
        let follows_one = self.learned.is_some_and(|l| l.refused_in < self.minute);
        let shown = follows_one.then(|| self.used.saturating_sub(self.peak));
        let known = self.learned.and_then(|learned| learned.step);
        // A step under a hundredth of the use is noise from a peak that has since lapsed.
        let step = [stated, shown, known].into_iter().flatten().find(|&s| s > self.used / 100);
        let told = throttle.retry_after.map_or(Time::NEVER, |wait| now + wait);
        let closed_until = told.min(now.next_minute() + Duration::from_secs(1));
        self.learned = Some(Learned { step, refused_in: self.minute, closed_until });
        self.peak = self.peak.min(self.used);
    }

    /// `None` until the step is known.
    pub fn view(&self) -> Option<RampView> {
        Some(RampView { allowed: self.peak.saturating_add(self.learned?.step?), used: self.used })
    }

    /// `spread` is false for urgent traffic, which may take what is left at once.
    pub fn check(&self, now: Time, meter: Meter, cost: u64, spread: bool) -> Option<Obstacle> {
        let learned = self.learned?;
        // With the step unknown, aim at double, and find the truth in the last seconds.
        let step = learned.step.unwrap_or(self.peak);
        let (allowed, wanted) = (self.peak.saturating_add(step), self.used.saturating_add(cost));
        let start = Time::start_of_minute(self.minute);
        let until = if now < learned.closed_until {
            learned.closed_until
        } else if self.used == 0 || learned.refused_in == self.minute {
            return None;
        } else if wanted > allowed && learned.step.is_some() {
            start.next_minute()
        } else if spread {
            let span = u128::from(micros(HEAD_START + ALL_SPENT));
            let due = span * u128::from(wanted.min(allowed)) / u128::from(allowed.max(1));
            start + Duration::from_micros(due as u64) - HEAD_START
        } else {
            return None;
        };
        let rule =
            Rule::Ramp { meter, allowed, next: self.peak.max(self.used).saturating_add(step) };
        (now < until).then_some(Obstacle { scope: ScopeKind::Upstream, rule, until: Some(until) })
    }
}
