//! OpenAI's `x-ratelimit-*` headers. They show one bucket of requests and one of tokens, and give each
//! reset as the time until the bucket is full.

use std::time::Duration;

use dripgate_core::{Level, MINUTE, Snapshot, Time};
use http::{HeaderMap, HeaderName};
use jiff::SignedDuration;

use super::{Family, ascii_value, date, parse_rfc3339, text};

/// A bucket that takes longer than this to fill is not a limit per minute. Some servers show a day's
/// limit under the same names.
const LONGEST_REFILL: Duration = MINUTE.saturating_mul(2);

macro_rules! family {
    ($unit:literal) => {
        Family {
            limit: HeaderName::from_static(concat!("x-ratelimit-limit-", $unit)),
            remaining: HeaderName::from_static(concat!("x-ratelimit-remaining-", $unit)),
            reset: HeaderName::from_static(concat!("x-ratelimit-reset-", $unit)),
        }
    };
}

static REQUESTS: Family = family!("requests");
static TOKENS: Family = family!("tokens");

pub(crate) fn is_shown(headers: &HeaderMap) -> bool {
    headers.contains_key(&REQUESTS.limit) || headers.contains_key(&TOKENS.limit)
}

/// The headers do not say which tokens they count, so the engine finds that out as it does for a
/// workspace's limit.
pub(super) fn read(headers: &HeaderMap) -> Snapshot {
    let date = date(headers);
    let level = |family: &Family| {
        let reset = text(headers, &family.reset).unwrap_or_default();
        let full_at = match parse_duration(reset) {
            Some(refill) if refill > LONGEST_REFILL => return None,
            Some(refill) => date.map(|date| date + refill),
            None => parse_rfc3339(reset),
        };
        family.read_counts(headers, full_at.unwrap_or(Time::EPOCH))
    };
    Snapshot { requests: level(&REQUESTS), tokens: level(&TOKENS), date, ..Snapshot::default() }
}

/// Sets the families that `snapshot` has, and leaves every other header alone.
pub fn write(now: Time, snapshot: &Snapshot, headers: &mut HeaderMap) {
    // The one family of tokens must not hide a bucket of input that is tighter than a workspace's.
    let tokens = match (snapshot.workspace_tokens(), snapshot.input) {
        (Some(tokens), Some(input)) if input.remaining < tokens.remaining => Some(input),
        _ => snapshot.tokens,
    };
    for (family, level) in [(&REQUESTS, snapshot.requests), (&TOKENS, tokens)] {
        let Some(Level { limit, remaining, full_at }) = level else { continue };
        headers.insert(&family.limit, limit.into());
        headers.insert(&family.remaining, remaining.into());
        headers.insert(&family.reset, ascii_value(format_duration(full_at - now)));
    }
}

/// Reads Go's spelling, such as `6m0s` or `12ms`, or a bare number of seconds.
fn parse_duration(text: &str) -> Option<Duration> {
    match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<SignedDuration>().ok()?.try_into().ok(),
    }
}

/// Writes a duration as Go does, rounded up to a second.
fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_millis().div_ceil(1_000);
    match seconds / 60 {
        0 => format!("{seconds}s"),
        minutes => format!("{minutes}m{}s", seconds % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::from_pairs;

    const NEW_YEAR: Time = Time::from_secs(1_767_225_600);

    fn requests_with(reset: &str) -> Option<Level> {
        let headers = from_pairs(&[
            ("date", "Thu, 01 Jan 2026 00:00:00 GMT"),
            ("x-ratelimit-limit-requests", "50"),
            ("x-ratelimit-remaining-requests", "49"),
            ("x-ratelimit-reset-requests", reset),
        ]);
        crate::headers::read(&headers).requests
    }

    #[test]
    fn a_reset_is_read_in_each_spelling() {
        let millis = |reset| (requests_with(reset).unwrap().full_at - NEW_YEAR).as_millis();
        let resets = ["12ms", "1.606s", "1m26.4s", "10", "2026-01-01T00:00:03Z", "soon", "-1"];
        assert_eq!(resets.map(millis), [12, 1_606, 86_400, 10_000, 3_000, 0, 0]);
    }

    #[test]
    fn a_days_limit_is_not_taken_for_a_minutes() {
        assert_eq!(requests_with("20m52.666s"), None);
    }

    #[test]
    fn what_is_written_reads_back() {
        let full_at = NEW_YEAR + Duration::from_secs(61);
        let level = Some(Level { limit: 50, remaining: 0, full_at });
        let date = Some(NEW_YEAR);
        let snapshot = Snapshot { requests: level, tokens: level, date, ..Snapshot::default() };
        let mut headers = from_pairs(&[("date", "Thu, 01 Jan 2026 00:00:00 GMT")]);
        write(NEW_YEAR, &snapshot, &mut headers);
        assert_eq!(headers["x-ratelimit-reset-tokens"], "1m1s");
        assert_eq!(read(&headers), snapshot);
    }
}
