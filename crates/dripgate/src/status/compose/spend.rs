//! A month's spend, and where it is heading.

use std::time::Duration;

use dripgate_core::{Money, Time};
use jiff::tz::TimeZone;

use crate::clock::{time_of, timestamp};
use crate::status::report::{Dollars, Spend};
use dripgate_config::NamedLimits;

/// A month's first busy minute would otherwise be multiplied by 40,000.
const LEAST_BASIS: Duration = Duration::from_hours(24);

pub(super) struct Month {
    /// The whole month, over the part of it that has passed.
    scale: f64,
}

impl Month {
    pub fn new(now: Time, ends: Time, zone: &TimeZone) -> Month {
        let last_day = zone.to_datetime(timestamp(ends - Duration::from_secs(1))).date();
        let began = zone.to_timestamp(last_day.first_of_month().into()).map_or(now, time_of);
        Month { scale: (ends - began).div_duration_f64((now - began).max(LEAST_BASIS)).max(1.0) }
    }

    pub fn spend(&self, spent: Money, limits: &NamedLimits) -> Spend {
        const CENT: u64 = 10_000_000;
        let cents = (spent.as_nanos() as f64 * self.scale / CENT as f64).round() as u64;
        Spend {
            spent_usd: Dollars(spent),
            projected_usd: Dollars(Money::from_nanos(cents.saturating_mul(CENT))),
            cap_usd: limits.spend_cap.map(|cap| Dollars(cap.amount)),
        }
    }
}
