//! A limit that the upstream states only in its 429s.
//!
//! While we keep under such a limit, nothing tells us if it has risen. So after a *steady time* it is tested:
//! each reply credits our copy of the bucket with a little more than it has. A limit that still holds is
//! then met by a few requests, and stated again. One that is not met during the test is dropped.

use std::time::Duration;

use super::belief::Belief;
use crate::bucket::Bucket;
use crate::time::Time;
use crate::verdict::Basis;

/// With the test, this steady time restores the full rate within 30 s of a passing fall of the limit.
const STEADY_TIME: Duration = Duration::from_secs(10);
const ESTABLISHED_STEADY_TIME: Duration = Duration::from_secs(90);
const TEST: Duration = Duration::from_secs(15);
/// Each reply credits one part in this many of the bucket.
const CREDIT: i64 = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StatedLimit {
    belief: Belief,
    /// The limit is below the one that we knew before. It may be an incident, so it is tested often
    /// until it has lasted for ten minutes.
    has_fallen: bool,
}

impl StatedLimit {
    pub fn new(now: Time, has_fallen: bool) -> StatedLimit {
        StatedLimit { belief: Belief::new(now), has_fallen }
    }

    /// A request that was sent at `sent_at` has met the limit.
    pub fn on_refused(&mut self, now: Time, sent_at: Time) {
        if self.belief.is_tested_by(sent_at) {
            self.belief.confirm(now);
        }
    }

    /// It takes a second 429 to confirm the limit, which then stands until its next test.
    pub fn basis(&self, now: Time) -> Basis {
        let is_confirmed = !self.belief.age().is_zero() && now < self.test_begins();
        if is_confirmed { Basis::ConfirmedGuess } else { Basis::UnconfirmedGuess }
    }

    /// A request has been served. Returns false once the limit is to be dropped.
    pub fn on_accepted(&self, now: Time, bucket: &mut Bucket) -> bool {
        let test_begins = self.test_begins();
        if now >= test_begins {
            bucket.take(now, -(bucket.capacity() / CREDIT).max(1));
        }
        now < test_begins + TEST
    }

    fn test_begins(&self) -> Time {
        let is_established = self.belief.is_established(self.has_fallen);
        let steady_time = if is_established { ESTABLISHED_STEADY_TIME } else { STEADY_TIME };
        self.belief.confirmed_at + steady_time
    }
}
