//! Calendar months, over which spend is summed.

use std::fmt;
use std::str::FromStr;

use dripgate_core::Time;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::clock::{time_of, timestamp};

/// A month as the number YYYYMM, which is how the ledger stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Month(pub u32);

impl Month {
    pub fn of(time: Time, zone: &TimeZone) -> Month {
        zone.to_datetime(timestamp(time)).date().into()
    }

    /// When the month that holds `time` is over.
    pub fn end(time: Time, zone: &TimeZone) -> Time {
        let next = zone.to_datetime(timestamp(time)).date().last_of_month().tomorrow();
        let start = next.and_then(|day| zone.to_timestamp(day.into()));
        start.map_or(Time::NEVER, time_of)
    }
}

impl From<Date> for Month {
    fn from(date: Date) -> Month {
        Month(u32::from(date.year().unsigned_abs()) * 100 + u32::from(date.month().unsigned_abs()))
    }
}

impl FromStr for Month {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Month, Self::Err> {
        let first = format!("{}-01", text.trim()).parse::<Date>();
        first.map(Month::from).map_err(|_| "expected a month such as 2026-05")
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:02}", self.0 / 100, self.0 % 100)
    }
}
