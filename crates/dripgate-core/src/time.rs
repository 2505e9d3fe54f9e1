//! Points in time. The core never reads a clock: callers pass `now`.

use std::ops::{Add, Sub};
use std::time::Duration;

pub const MINUTE: Duration = Duration::from_secs(60);
pub(crate) const MINUTE_MICROS: u64 = 60_000_000;

/// Microseconds since the Unix epoch. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

impl Time {
    pub const EPOCH: Time = Time(0);
    pub const NEVER: Time = Time(u64::MAX);

    pub const fn from_micros(micros: u64) -> Time {
        Time(micros)
    }

    pub const fn from_secs(secs: u64) -> Time {
        Time(secs.saturating_mul(1_000_000))
    }

    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// Whole seconds, cut down.
    pub const fn as_secs(self) -> u64 {
        self.0 / 1_000_000
    }

    /// The number of the clock minute that holds this time.
    pub const fn minute(self) -> u64 {
        self.0 / MINUTE_MICROS
    }

    pub const fn start_of_minute(minute: u64) -> Time {
        Time(minute.saturating_mul(MINUTE_MICROS))
    }

    pub const fn next_minute(self) -> Time {
        Time::start_of_minute(self.minute() + 1)
    }
}

pub(crate) fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(micros(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(micros(span)))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero when `earlier` is in fact later.
    fn sub(self, earlier: Time) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}
