//! The stretches of time over which usage is summed.

use std::ops::Range;
use std::time::Duration;

use dripgate_core::Time;

use super::Month;

/// The width of a roll-up. Its buckets follow UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Minute,
    Hour,
    Day,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Period {
    /// Each bucket that starts in the range.
    Buckets(Width, Range<Time>),
    /// A month of the organization's calendar, as one bucket.
    Month(Month),
}

impl Width {
    pub const ALL: [Width; 3] = [Width::Minute, Width::Hour, Width::Day];

    pub fn seconds(self) -> u32 {
        [60, 3_600, 86_400][self as usize]
    }

    /// Months are kept for good.
    pub fn days_kept(self) -> u32 {
        [2, 35, 800][self as usize]
    }

    pub fn span(self) -> Duration {
        Duration::from_secs(self.seconds().into())
    }

    /// The start of the bucket that holds `time`.
    pub fn start_of(self, time: Time) -> Time {
        Time::from_secs(time.as_secs() - time.as_secs() % u64::from(self.seconds()))
    }

    /// The start of the oldest bucket that is still kept at `now`.
    pub fn oldest(self, now: Time) -> Time {
        self.start_of(now - Width::Day.span() * self.days_kept())
    }
}
