//! A staged launch: a cold workspace climbs through shares of its limits.

use std::time::Duration;

use crate::policy::{LaunchPolicy, Share};
use crate::time::{MINUTE, Time};

/// After this much silence the provider is assumed to have forgotten our peak.
const COLD_AFTER: Duration = MINUTE.saturating_mul(10);
/// A step is passed with at most one 429 in this many requests.
const SENT_PER_THROTTLE: u64 = 50;

#[derive(Clone, Debug, Default)]
pub(crate) struct Launch {
    pub step: usize,
    pub last_sent: Option<Time>,
    pub soaking_since: Time,
    sent: u64,
    throttled: u64,
}

impl Launch {
    pub fn resumed(step: usize, soaking_since: Time, last_sent: Time) -> Launch {
        Launch { step, soaking_since, last_sent: Some(last_sent), ..Launch::default() }
    }

    /// The share in force for a request at `now`. `has_room` tells whether the upstream's
    /// buckets could take more.
    pub fn share(
        &mut self,
        now: Time,
        policy: &LaunchPolicy,
        has_room: impl FnOnce() -> bool,
    ) -> Share {
        let last = policy.steps.len().saturating_sub(1);
        if self.last_sent.is_none_or(|sent| now - sent >= COLD_AFTER) {
            self.soak(now, 0);
        } else if now - self.soaking_since >= policy.soak {
            let calm = self.sent > 0 && self.throttled * SENT_PER_THROTTLE <= self.sent;
            self.soak(now, (self.step.min(last) + usize::from(calm && has_room())).min(last));
        }
        policy.steps.get(self.step.min(last)).copied().unwrap_or(Share::ALL)
    }

    pub fn on_sent(&mut self, now: Time) {
        self.last_sent = Some(now);
        self.sent += 1;
    }

    pub fn on_throttled(&mut self) {
        self.throttled += 1;
    }

    /// Steps back, but only once for all the requests that were sent on one step.
    pub fn on_ramp_refusal(&mut self, now: Time, sent_at: Time) {
        if sent_at >= self.soaking_since {
            self.soak(now + Duration::from_micros(1), self.step.saturating_sub(1));
        }
    }

    fn soak(&mut self, now: Time, step: usize) {
        *self =
            Launch { step, soaking_since: now, last_sent: self.last_sent, sent: 0, throttled: 0 };
    }
}
