//! Which time buckets are on one page of a report.

use dripgate_core::Time;
use dripgate_wire::error::ApiError;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::invalid;
use super::query::Query;
use crate::clock::{time_of, timestamp};
use crate::ledger::{Period, Width};

const TIMESTAMP: &str = "a time such as 2026-01-01T00:00:00Z";

pub(super) struct Window {
    width: Width,
    start: Time,
    /// Of this page.
    end: Time,
    has_more: bool,
}

/// A width's name, and the usual and the largest number of buckets on a page.
fn terms(width: Width) -> (&'static str, usize, usize) {
    match width {
        Width::Minute => ("1m", 60, 1_440),
        Width::Hour => ("1h", 24, 168),
        Width::Day => ("1d", 7, 31),
    }
}

impl Window {
    pub fn of(query: &Query, widths: &[Width], now: Time) -> Result<Window, ApiError> {
        let names: Vec<&str> = widths.iter().map(|&width| terms(width).0).collect();
        let named = query.chosen("bucket_width", &names)?.pop();
        let width = widths.iter().copied().find(|&width| Some(terms(width).0) == named);
        let width = width.unwrap_or(Width::Day);
        let (name, usual, most) = terms(width);

        let time = |name, expected| {
            query.parsed::<Timestamp>(name, expected).map(|time| time.map(time_of))
        };
        let from = time("starting_at", TIMESTAMP)?;
        let from = from.ok_or_else(|| invalid("starting_at: Field required"))?;
        let until = time("ending_at", TIMESTAMP)?.unwrap_or(Time::NEVER);
        if until <= from {
            return Err(invalid("ending_at: must be after starting_at"));
        }
        let start = width.start_of(time("page", "an earlier next_page")?.unwrap_or(from));
        // Empty buckets would pass for a time without traffic.
        if start < width.oldest(now) {
            let (days, oldest) = (width.days_kept(), timestamp(width.oldest(now)));
            let message = format!("{name} buckets are kept for {days} days, so from {oldest} on");
            return Err(invalid(format!("starting_at: {message}")));
        }
        // The bucket that is still filling is the last.
        let last_end = width.start_of(until.min(now + width.span()));
        let end = last_end.min(start + width.span() * query.limit(most)?.unwrap_or(usual) as u32);
        Ok(Window { width, start, end, has_more: end < last_end })
    }

    pub fn period(&self) -> Period {
        Period::Buckets(self.width, self.start..self.end)
    }

    /// The page, with the `results` for each bucket's start.
    pub fn page(&self, results: impl Fn(Time) -> Value) -> Value {
        let span = self.width.span();
        let starts = std::iter::successors(Some(self.start), |&start| Some(start + span));
        let buckets = starts.take_while(|&start| start < self.end).map(|start| {
            let (from, to) = (timestamp(start), timestamp(start + span));
            json!({ "starting_at": from, "ending_at": to, "results": results(start) })
        });
        json!({
            "data": buckets.collect::<Value>(),
            "has_more": self.has_more,
            "next_page": self.has_more.then(|| timestamp(self.end)),
        })
    }
}
