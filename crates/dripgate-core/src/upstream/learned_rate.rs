//! The pace for a rate limit that the upstream enforces but does not show.
//!
//! **Inputs.** The times of our requests and of the 429s, and any wait that a 429 asks for.
//!
//! **Rule.** The upstream's bucket is empty at each 429, so what it accepted between two of them is its
//! refill. After a 429 we pause, resume a tenth below that rate, and creep up until the next 429
//! measures it again. If none has come by the end of a *steady time*, the limit has probably risen or gone,
//! and the pace doubles at short intervals until it no longer binds. While nothing at all is accepted
//! there is no rate to measure. The pauses then only space out probes, and the pace doubles from the
//! first probe that passes.
//!
//! **Invariant.** No pause and no spacing is longer than the probe interval.
//!
//! **Constants.** See [`Caution`]. The simulator's rows with no quota set guard the 429s that they
//! cost, and its stories guard the time to recover.

use std::time::Duration;

use super::belief::{Belief, PROBE_INTERVAL};
use crate::time::{MINUTE, Time};
use crate::verdict::{Basis, Obstacle, Rule, ScopeKind};

/// Until a rate has been measured, requests resume this far apart.
const FIRST_SPACING: Duration = Duration::from_millis(500);
/// A pause lets the bucket gain this many requests, so that 429s stay far apart.
const REQUESTS_PER_PAUSE: u32 = 8;
/// Each request shortens the spacing by one part in this many.
const CREEP: u32 = 500;
/// After this many doublings the pace no longer binds.
const MOST_DOUBLINGS: u32 = 16;

/// How slowly a learned rate is given up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caution {
    longest_pause: Duration,
    longest_steady_time: Duration,
    /// The longest steady time once the belief is established.
    established_steady_time: Duration,
    doubling: Duration,
}

impl Caution {
    /// The upstream's headers show room, so its 429s are likely a passing fault. These figures
    /// restore the full rate within 10 s.
    pub const SHOWS_LIMITS: Caution = Caution {
        longest_pause: Duration::from_secs(2),
        longest_steady_time: Duration::from_secs(2),
        established_steady_time: Duration::from_secs(2),
        doubling: Duration::from_millis(500),
    };
    /// The 429s are all that the upstream shows of a real limit. These figures restore the full rate
    /// within 30 s of a passing fault, and test an established limit once a minute.
    pub const SHOWS_NO_LIMITS: Caution = Caution {
        longest_pause: Duration::from_secs(4),
        longest_steady_time: Duration::from_secs(12),
        established_steady_time: MINUTE,
        doubling: Duration::from_millis(1_500),
    };
}

/// One 429, as the learned rate needs it.
#[derive(Clone, Copy, Debug)]
pub(super) struct UnshownThrottle {
    pub sent_at: Time,
    pub rule: Rule,
    pub retry_after: Option<Duration>,
    pub caution: Caution,
    /// A limit is known for the pool, and did not explain the 429.
    pub is_below_known_limit: bool,
}

#[derive(Debug)]
pub(super) struct LearnedRate {
    belief: Belief,
    rule: Rule,
    doubling: Duration,
    /// Until when the last 429 asked us to wait.
    told_until: Time,
    /// The time between requests, once it has been measured.
    spacing: Option<Duration>,
    /// When the pace begins to double.
    steady_until: Time,
    next_send: Time,
    /// The requests that have been sent since the last measurement, and not refused.
    accepted: u32,
    /// The probes in a row that have been refused.
    refused_probes: u32,
}

impl LearnedRate {
    pub fn new(now: Time, refusal: &UnshownThrottle) -> LearnedRate {
        let mut rate = LearnedRate {
            belief: Belief::new(now),
            rule: refusal.rule,
            doubling: refusal.caution.doubling,
            told_until: now,
            spacing: None,
            steady_until: now,
            next_send: now,
            accepted: 0,
            refused_probes: 0,
        };
        rate.pause(now, refusal, Duration::ZERO);
        rate
    }

    /// Counts a request that has been sent as accepted.
    pub fn count(&mut self) {
        self.accepted = self.accepted.saturating_add(1);
    }

    /// Takes a refused request out of the count of accepted ones.
    pub fn uncount(&mut self, sent_at: Time) {
        if self.belief.is_tested_by(sent_at) {
            self.accepted = self.accepted.saturating_sub(1);
        }
    }

    /// Measures the rate anew. The request must have been uncounted.
    pub fn on_refused(&mut self, now: Time, refusal: &UnshownThrottle) {
        if !self.belief.is_tested_by(refusal.sent_at) {
            return;
        }
        let since_last = now - self.belief.confirmed_at;
        if self.accepted > 0 {
            let measured = since_last / self.accepted;
            // Sizes vary, so one unlucky stretch may not slow the pace by much.
            let slowest = self.spacing.map_or(2 * FIRST_SPACING, |old| old * 3 / 2);
            self.spacing = Some((measured * 10 / 9).min(slowest).min(PROBE_INTERVAL));
            self.refused_probes = 0;
        } else {
            self.refused_probes = self.refused_probes.saturating_add(1);
            // One large request can be refused after a pause. Two mean that the rate no longer holds.
            if self.refused_probes > 1 {
                self.spacing = None;
                self.forget_age();
            }
        }
        self.belief.confirm(now);
        let caution = refusal.caution;
        let steady_time = match self.spacing {
            None => Duration::ZERO,
            Some(_) if self.belief.is_established(refusal.is_below_known_limit) => {
                caution.established_steady_time
            }
            Some(_) => caution.longest_steady_time,
        };
        self.pause(now, refusal, steady_time.min(since_last * 4));
    }

    /// A request that is held to the pace has been sent.
    pub fn take_turn(&mut self, now: Time) {
        self.spacing = self.spacing.map(|spacing| spacing - spacing / CREEP);
        let spacing = self.spacing.unwrap_or(FIRST_SPACING) / (1 << self.doublings(now));
        // A request that came late does not lose its turn, but a pause is not added to either.
        self.next_send = (self.next_send.max(now - spacing) + spacing).min(now + PROBE_INTERVAL);
    }

    /// Makes the belief count as new, so that it is soon tested.
    pub fn forget_age(&mut self) {
        self.belief.formed_at = self.belief.confirmed_at;
    }

    pub fn is_tested_by(&self, sent_at: Time) -> bool {
        self.belief.is_tested_by(sent_at)
    }

    pub fn is_forgotten(&self, now: Time) -> bool {
        self.belief.is_forgotten(now)
    }

    /// What holds a request, and when to look again. `is_paced` is false for urgent traffic, which
    /// heeds only the upstream's own word.
    pub fn check(&self, now: Time, is_paced: bool) -> Option<(Obstacle, Time)> {
        let told_pause = self.told_until.min(self.belief.confirmed_at + PROBE_INTERVAL);
        let is_binding = is_paced && self.doublings(now) < MOST_DOUBLINGS;
        let next_send = if is_binding { told_pause.max(self.next_send) } else { told_pause };
        if next_send <= now {
            return None;
        }
        let is_told = now < told_pause;
        let obstacle = Obstacle {
            scope: ScopeKind::Upstream,
            rule: self.rule,
            until: Some(if is_told { self.told_until.max(next_send) } else { next_send }),
            basis: if now < self.steady_until && self.spacing.is_some() {
                // The rate was measured, and the steady time is the time in which it is taken to stand.
                Basis::ConfirmedGuess
            } else {
                self.belief.basis(now)
            },
        };
        Some((obstacle, next_send))
    }

    fn pause(&mut self, now: Time, refusal: &UnshownThrottle, steady_time: Duration) {
        let own_pause = match self.spacing {
            Some(spacing) => spacing * REQUESTS_PER_PAUSE,
            None => FIRST_SPACING * (1 << self.refused_probes.min(4)),
        };
        let told = refusal.retry_after.unwrap_or_default();
        let pause = own_pause.min(refusal.caution.longest_pause).max(told.min(PROBE_INTERVAL));
        self.rule = refusal.rule;
        self.doubling = refusal.caution.doubling;
        self.told_until = now + told;
        self.next_send = now + pause;
        self.steady_until = self.next_send + steady_time;
        self.accepted = 0;
    }

    fn doublings(&self, now: Time) -> u32 {
        let doublings = (now - self.steady_until).as_micros() / self.doubling.as_micros();
        doublings.min(u128::from(MOST_DOUBLINGS)) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bucket::Bucket;
    use crate::verdict::Cause;

    const START: Time = Time::from_secs(1_000);
    const TICK: Duration = Duration::from_millis(1);

    fn refusal(sent_at: Time, caution: Caution) -> UnshownThrottle {
        let rule = Rule::UpstreamSaid { cause: Cause::Unknown, limit: None };
        UnshownThrottle { sent_at, rule, retry_after: None, caution, is_below_known_limit: false }
    }

    /// A sender that always has a request, and hears of each refusal at once.
    struct Sender {
        rate: LearnedRate,
        caution: Caution,
        now: Time,
    }

    #[derive(Debug, Default)]
    struct Counts {
        served: u32,
        refused: u32,
    }

    impl Sender {
        fn new(caution: Caution) -> Sender {
            Sender { rate: LearnedRate::new(START, &refusal(START, caution)), caution, now: START }
        }

        fn run(&mut self, seconds: u64, mut accepts: impl FnMut(Time) -> bool) -> Counts {
            let end = self.now + Duration::from_secs(seconds);
            let mut counts = Counts::default();
            while self.now < end {
                self.now = self.now + TICK;
                if self.rate.check(self.now, true).is_some() {
                    continue;
                }
                self.rate.count();
                self.rate.take_turn(self.now);
                if accepts(self.now) {
                    counts.served += 1;
                } else {
                    counts.refused += 1;
                    self.rate.uncount(self.now);
                    self.rate.on_refused(self.now, &refusal(self.now, self.caution));
                }
            }
            counts
        }
    }

    fn limited_to(per_minute: u64) -> impl FnMut(Time) -> bool {
        let mut bucket = Bucket::new(START, per_minute, MINUTE).holding(0);
        move |now| {
            let has_room = bucket.level(now) > 0;
            bucket.take(now, i64::from(has_room));
            has_room
        }
    }

    #[test]
    fn a_real_limit_is_used_up_with_few_refusals() {
        let counts = Sender::new(Caution::SHOWS_NO_LIMITS).run(600, limited_to(600));
        assert!(counts.served >= 5_950 && counts.refused <= 50, "{counts:?}");
    }

    #[test]
    fn an_upstream_that_refuses_everything_is_probed_every_few_seconds() {
        let counts = Sender::new(Caution::SHOWS_NO_LIMITS).run(600, |_| false);
        assert!((120..=160).contains(&counts.refused), "{counts:?}");
    }

    #[test]
    fn the_pace_returns_however_long_the_refusals_lasted() {
        for (caution, recovery) in [(Caution::SHOWS_LIMITS, 10), (Caution::SHOWS_NO_LIMITS, 30)] {
            for seconds in [3, 30, 3_000] {
                let mut sender = Sender::new(caution);
                sender.run(seconds, |_| false);
                sender.run(recovery, |_| true);
                assert_eq!(sender.run(1, |_| true).served, 1_000, "{caution:?}, {seconds} s");
            }
        }
    }

    #[test]
    fn a_limit_that_rises_is_followed_within_thirty_seconds() {
        let mut sender = Sender::new(Caution::SHOWS_NO_LIMITS);
        sender.run(60, limited_to(60));
        sender.run(30, |_| true);
        assert!(sender.run(1, |_| true).served >= 100);
    }

    #[test]
    fn a_long_wait_is_asked_about_again_and_refuses_only_once_it_is_repeated() {
        let told = |sent_at| UnshownThrottle {
            retry_after: Some(60 * MINUTE),
            ..refusal(sent_at, Caution::SHOWS_LIMITS)
        };
        let mut rate = LearnedRate::new(START, &told(START));
        let (obstacle, probe_at) = rate.check(START, false).unwrap();
        assert_eq!((obstacle.basis, probe_at), (Basis::UnconfirmedGuess, START + PROBE_INTERVAL));
        assert!(rate.check(probe_at, true).is_none());

        rate.on_refused(probe_at, &told(probe_at));
        let (obstacle, _) = rate.check(probe_at, false).unwrap();
        assert_eq!(obstacle.basis, Basis::ConfirmedGuess);
        assert_eq!(obstacle.until, Some(probe_at + 60 * MINUTE));
    }
}
