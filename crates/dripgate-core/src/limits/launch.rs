//! A staged launch, in which a cold scope climbs through shares of its limits.
//!
//! The scope stays on each step for the policy's soak time. It then moves up if few of its requests
//! met a 429 and the upstream has room. A ramp 429 takes it one step down, and a long silence takes it
//! back to the first step.

use std::time::Duration;

use crate::policy::{LaunchPolicy, Share};
use crate::saved::LaunchProgress;
use crate::time::{MINUTE, Time};

/// After this much silence, we assume that the provider has forgotten our busiest minute.
const COLD_AFTER: Duration = MINUTE.saturating_mul(10);
/// A step is passed with at most one 429 in this many requests.
const SENT_PER_THROTTLE: u64 = 50;

#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    step: usize,
    on_step_since: Time,
    last_sent: Option<Time>,
    /// The requests that were sent on this step, and how many of them met a 429.
    sent: u64,
    throttled: u64,
}

impl Launch {
    pub fn progress(&self) -> LaunchProgress {
        LaunchProgress { step: self.step, since: self.on_step_since }
    }

    /// The launch that had made `progress` when it was saved `at` that time.
    pub fn restored(at: Time, progress: LaunchProgress) -> Launch {
        Launch {
            step: progress.step,
            on_step_since: progress.since.min(at),
            last_sent: Some(at),
            ..Launch::default()
        }
    }

    /// The share that is in force at `now`. `has_room` says whether the upstream's buckets could
    /// take more traffic.
    pub fn share(
        &mut self,
        now: Time,
        policy: &LaunchPolicy,
        has_room: impl Fn() -> bool,
    ) -> Share {
        let last_step = policy.steps.len().saturating_sub(1);
        if self.last_sent.is_none_or(|sent| now - sent >= COLD_AFTER) {
            self.begin_step(now, 0);
        } else if now - self.on_step_since >= policy.soak {
            let was_calm = self.sent > 0 && self.throttled * SENT_PER_THROTTLE <= self.sent;
            let next = if was_calm && has_room() { self.step.saturating_add(1) } else { self.step };
            self.begin_step(now, next.min(last_step));
        }
        policy.steps.get(self.step.min(last_step)).copied().unwrap_or(Share::ALL)
    }

    pub fn on_sent(&mut self, now: Time) {
        self.last_sent = Some(now);
        self.sent += 1;
    }

    pub fn on_throttled(&mut self) {
        self.throttled += 1;
    }

    /// Steps down, but only once for all the requests that were sent on one step.
    pub fn on_ramp_refusal(&mut self, now: Time, sent_at: Time) {
        if sent_at >= self.on_step_since {
            self.begin_step(now + Duration::from_micros(1), self.step.saturating_sub(1));
        }
    }

    fn begin_step(&mut self, now: Time, step: usize) {
        self.step = step;
        self.on_step_since = now;
        self.sent = 0;
        self.throttled = 0;
    }
}
