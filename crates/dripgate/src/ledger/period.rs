//! The stretches of time over which usage is summed.

use std::ops::Range;
use std::time::Duration;

use dripgate_core::Time;

use super::Month;

/// The width of the buckets in which usage is summed. They follow UTC.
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
        match self {
            Width::Minute => 60,
            Width::Hour => 3_600,
            Width::Day => 86_400,
        }
    }

    /// For how many days buckets of this width are kept. Totals by month are never deleted.
    pub fn days_kept(self) -> u32 {
        match self {
            Width::Minute => 2,
            Width::Hour => 35,
            Width::Day => 800,
        }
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
