//! Calendar months, over which spend is summed.

use std::fmt;
use std::str::FromStr;

use dripgate_core::Time;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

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

/// `time` in the calendar. The end of the calendar stands for anything later.
pub fn timestamp(time: Time) -> Timestamp {
    let micros = i64::try_from(time.as_micros()).unwrap_or(i64::MAX);
    Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX)
}

/// `timestamp` on the engine's scale. The epoch stands for anything earlier.
pub fn time_of(timestamp: Timestamp) -> Time {
    Time::from_micros(timestamp.as_microsecond().try_into().unwrap_or(0))
}
