//! Pacing for a limit that the upstream enforces but never shows.
//!
//! Its bucket is empty at each 429, so what it accepted between two of them is its refill. We
//! pause, resume a little under that rate, and speed up until the next 429 measures it again.

use std::time::Duration;

use crate::time::{MINUTE, Time};
use crate::verdict::{Obstacle, Rule, ScopeKind};

/// Until a rate has been measured, the pace starts here and doubles every `DOUBLING`.
const FIRST_SPACING: Duration = Duration::from_millis(500);
const DOUBLING: Duration = Duration::from_secs(3);
/// A pause lets the bucket gain this many requests, so that 429s stay far apart.
const PAUSE_REQUESTS: u32 = 8;
/// So many requests without a 429 mean that the limit is gone.
const FORGET_AFTER: u32 = 1_000;
/// So long without a request means that the pace is out of date.
const FORGET_IDLE: Duration = MINUTE.saturating_mul(5);
/// A long wait is believed only this long, and then the upstream is asked again.
const TRUST: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct LearnedRate {
    rule: Rule,
    refused_at: Time,
    paused_until: Time,
    accepted: u32,
    /// Between requests, once measured.
    spacing: Option<Duration>,
    next_send: Time,
}

impl LearnedRate {
    /// Learns from a 429 for a request sent at `sent_at`, with the `wait` that it asked for.
    pub fn on_refused(
        known: Option<LearnedRate>,
        now: Time,
        sent_at: Time,
        rule: Rule,
        wait: Option<Duration>,
    ) -> LearnedRate {
        let spacing = match known {
            // One more of a herd that was already on its way.
            Some(known) if sent_at <= known.refused_at => return known,
            Some(known) if now - known.refused_at < 5 * MINUTE => {
                let measured = (now - known.refused_at) / known.accepted.saturating_sub(1).max(1);
                // Sizes vary, so one unlucky stretch may not slow the pace by much.
                let ceiling = known.spacing.map_or(2 * FIRST_SPACING, |old| old * 3 / 2);
                Some((measured * 10 / 9).min(ceiling).min(MINUTE))
            }
            _ => None,
        };
        let rest = (spacing.unwrap_or(FIRST_SPACING / 4) * PAUSE_REQUESTS).min(2 * TRUST);
        let paused_until = now + wait.unwrap_or_default();
        LearnedRate {
            rule,
            refused_at: now,
            paused_until,
            accepted: 0,
            spacing,
            next_send: now + rest,
        }
    }

    /// Returns false when the guess has outlived its use.
    pub fn on_sent(&mut self, now: Time) -> bool {
        let is_current = now - self.next_send < FORGET_IDLE;
        self.accepted += 1;
        self.spacing = self.spacing.map(|spacing| spacing - spacing / 500);
        let doublings = (now - self.refused_at).as_secs() / DOUBLING.as_secs();
        let spacing = self.spacing.unwrap_or(FIRST_SPACING / (1 << doublings.min(20)));
        self.next_send = self.next_send.max(now - spacing) + spacing;
        is_current && self.accepted < FORGET_AFTER
    }

    /// `paced` is false for urgent traffic, which heeds only the upstream's own word.
    pub fn check(&self, now: Time, paced: bool) -> Option<Obstacle> {
        let is_long = self.paused_until - self.refused_at > MINUTE;
        let believed = !is_long || now - self.refused_at < TRUST;
        let waits = [believed.then_some(self.paused_until), paced.then_some(self.next_send)];
        let until = waits.into_iter().flatten().max().filter(|&until| until > now);
        until.map(|_| Obstacle { scope: ScopeKind::Upstream, rule: self.rule, until })
    }
}
