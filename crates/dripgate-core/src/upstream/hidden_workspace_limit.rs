//! A limit on the upstream's own workspace, which shows only in the `tokens` headers or in a 429.
//!
//! The headers do not say whether the limit counts input or output. So it is mirrored both ways, and
//! the bucket that better predicts the headers is believed, until a 429 names the limit.
//!
//! The `tokens` headers always show the tightest token limit. Headers that show another limit with
//! clearly more room than this one should have therefore disprove it.

use std::time::Duration;

use super::mirrored_bucket::{MirroredBucket, Reading};
use crate::mean::RunningMean;
use crate::meter::{Meter, signed};
use crate::time::{MINUTE, Time};

/// A limit that the headers have shown is forgotten when they have not shown it for this long.
const SHOWN_FOR: Duration = MINUTE.saturating_mul(10);
/// A limit that only a 429 has stated is forgotten when no other has for this long.
const STATED_FOR: Duration = Duration::from_secs(20);
/// The mirror may be wrong by one part in this many of the limit.
const TOLERANCE: i64 = 16;

#[derive(Debug)]
pub(super) struct HiddenWorkspaceLimit {
    as_input: Interpretation,
    as_output: Interpretation,
    /// The meter that a 429 has named.
    named: Option<Meter>,
    pub last_seen: Time,
    has_been_shown: bool,
}

#[derive(Debug)]
struct Interpretation {
    mirrored: MirroredBucket,
    /// By how much the bucket has usually missed the next headers.
    error: RunningMean,
}

impl HiddenWorkspaceLimit {
    pub fn new(now: Time, mirror: impl Fn(Meter) -> MirroredBucket) -> HiddenWorkspaceLimit {
        let interpret =
            |meter| Interpretation { mirrored: mirror(meter), error: RunningMean::default() };
        HiddenWorkspaceLimit {
            as_input: interpret(Meter::Input),
            as_output: interpret(Meter::Output),
            named: None,
            last_seen: now,
            has_been_shown: false,
        }
    }

    pub fn per_minute(&self) -> u64 {
        self.as_input.mirrored.bucket.per_minute()
    }

    pub fn observe(&mut self, now: Time, reading: &Reading) {
        self.last_seen = now;
        self.has_been_shown = true;
        for Interpretation { mirrored, error } in [&mut self.as_input, &mut self.as_output] {
            error.add(mirrored.observe(now, reading));
        }
    }

    /// Whether the limit is disproved by `tokens` headers that show another.
    pub fn is_disproved_by(&self, now: Time, tokens: &Reading) -> bool {
        let believed = self.believed();
        let bucket = &believed.bucket;
        let most_room_then = bucket.level(now).max(0)
            + tokens.sent_since[believed.meter]
            + bucket.capacity() / TOLERANCE;
        self.has_been_shown
            && tokens.level.limit != self.per_minute()
            && believed.is_older_than(tokens)
            && signed(tokens.level.remaining) > most_room_then.min(bucket.capacity())
    }

    pub fn is_forgotten(&self, now: Time) -> bool {
        now - self.last_seen >= if self.has_been_shown { SHOWN_FOR } else { STATED_FOR }
    }

    /// A 429 has said that the limit counts `meter`. Returns the bucket that is now believed.
    pub fn on_named(&mut self, now: Time, meter: Meter) -> &mut MirroredBucket {
        self.named = Some(meter);
        self.last_seen = now;
        match meter {
            Meter::Output => &mut self.as_output.mirrored,
            _ => &mut self.as_input.mirrored,
        }
    }

    pub fn believed(&self) -> &MirroredBucket {
        let fits_output = self.as_output.error.get() < self.as_input.error.get();
        let is_output = self.named.map_or(fits_output, |meter| meter == Meter::Output);
        if is_output { &self.as_output.mirrored } else { &self.as_input.mirrored }
    }

    pub fn both_mut(&mut self) -> [&mut MirroredBucket; 2] {
        [&mut self.as_input.mirrored, &mut self.as_output.mirrored]
    }
}
