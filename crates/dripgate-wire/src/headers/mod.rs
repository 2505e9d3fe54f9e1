//! The headers that carry limits, waits and times.

pub mod openai;

use std::time::Duration;

use dripgate_core::{Level, Snapshot, Time, Tokens};
use http::header::{AsHeaderName, DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use jiff::fmt::{rfc2822, temporal};

pub(crate) const REQUEST_ID: &str = "request-id";
const RETRY_AFTER_MS: HeaderName = HeaderName::from_static("retry-after-ms");

/// Longer durations are cut to this, so that adding one to any clock is safe.
const MAX_DURATION: Duration = Duration::from_hours(366 * 24);
/// No larger count is believed. It is twice the largest limit, because the `tokens` family is a sum
/// of two.
const MAX_COUNT: u64 = 2 * Tokens::MAX;

/// The three headers that show one bucket.
struct Family {
    limit: HeaderName,
    remaining: HeaderName,
    reset: HeaderName,
}

macro_rules! family {
    ($prefix:literal) => {
        Family {
            limit: HeaderName::from_static(concat!($prefix, "-limit")),
            remaining: HeaderName::from_static(concat!($prefix, "-remaining")),
            reset: HeaderName::from_static(concat!($prefix, "-reset")),
        }
    };
}

static REQUESTS: Family = family!("anthropic-ratelimit-requests");
static INPUT: Family = family!("anthropic-ratelimit-input-tokens");
static OUTPUT: Family = family!("anthropic-ratelimit-output-tokens");
static TOKENS: Family = family!("anthropic-ratelimit-tokens");
static FAST_INPUT: Family = family!("anthropic-fast-input-tokens");
static FAST_OUTPUT: Family = family!("anthropic-fast-output-tokens");

impl Family {
    /// Reads the bucket if both of its counts are there. A reset that cannot be read is taken for
    /// the epoch, which says nothing.
    fn read(&self, headers: &HeaderMap) -> Option<Level> {
        let full_at = text(headers, &self.reset).and_then(parse_rfc3339).unwrap_or(Time::EPOCH);
        self.read_counts(headers, full_at)
    }

    fn read_counts(&self, headers: &HeaderMap, full_at: Time) -> Option<Level> {
        let number = |name| text(headers, name)?.parse::<i64>().ok();
        let believable = |number| u64::try_from(number).ok().filter(|&n| n <= MAX_COUNT);
        let limit = believable(number(&self.limit)?)?;
        let remaining = believable(number(&self.remaining)?.max(0))?;
        Some(Level { limit, remaining, full_at })
    }

    fn write(&self, level: Option<Level>, headers: &mut HeaderMap) {
        let Some(level) = level else { return };
        headers.insert(&self.limit, level.limit.into());
        headers.insert(&self.remaining, level.remaining.into());
        headers.insert(&self.reset, ascii_value(rfc3339(level.full_at)));
    }
}

/// Tells whether a reply has any of the Claude API's own limit headers.
pub(crate) fn is_shown(headers: &HeaderMap) -> bool {
    let families = [&REQUESTS, &INPUT, &OUTPUT, &TOKENS, &FAST_INPUT, &FAST_OUTPUT];
    families.iter().any(|family| headers.contains_key(&family.limit))
}

/// Reads the families of limit headers that a reply shows, and its date. The Claude API's own say
/// more than OpenAI's, so those are read only in their absence.
pub fn read(headers: &HeaderMap) -> Snapshot {
    if !is_shown(headers) {
        return openai::read(headers);
    }
    Snapshot {
        requests: REQUESTS.read(headers),
        input: INPUT.read(headers),
        output: OUTPUT.read(headers),
        tokens: TOKENS.read(headers),
        date: date(headers),
    }
}

/// Does what [`read`] does for a request in fast mode, which has its own buckets where the reply
/// shows them.
pub fn read_fast(headers: &HeaderMap) -> Snapshot {
    let standard = read(headers);
    match (FAST_INPUT.read(headers), FAST_OUTPUT.read(headers)) {
        (None, None) => standard,
        (input, output) => Snapshot {
            input: input.or(standard.input),
            output: output.or(standard.output),
            // Beside the fast buckets, the standard ones' sum would look like a workspace limit.
            tokens: standard.workspace_tokens(),
            ..standard
        },
    }
}

/// Sets the families that `snapshot` has, and leaves every other header alone.
pub fn write(snapshot: &Snapshot, headers: &mut HeaderMap) {
    write_with(snapshot, &INPUT, &OUTPUT, headers);
}

/// Does what [`write()`] does, with input and output in the families of fast mode.
pub fn write_fast(snapshot: &Snapshot, headers: &mut HeaderMap) {
    write_with(snapshot, &FAST_INPUT, &FAST_OUTPUT, headers);
}

fn write_with(snapshot: &Snapshot, input: &Family, output: &Family, headers: &mut HeaderMap) {
    REQUESTS.write(snapshot.requests, headers);
    input.write(snapshot.input, headers);
    output.write(snapshot.output, headers);
    TOKENS.write(snapshot.tokens, headers);
}

/// Reads the wait that a reply asks for. As in the SDKs, a wait that is not positive is none at
/// all.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let until_date = || {
        let wait = parse_http_date(text(headers, RETRY_AFTER)?)? - date(headers)?;
        positive_duration(wait.as_secs_f64())
    };
    let exact = decimal(headers, RETRY_AFTER_MS).and_then(|millis| positive_duration(millis / 1e3));
    exact.or_else(|| positive_duration(decimal(headers, RETRY_AFTER)?)).or_else(until_date)
}

/// Sets `retry-after`, and `retry-after-ms` if asked. Each is rounded up and is never zero.
pub fn set_retry_after(headers: &mut HeaderMap, wait: Duration, with_ms: bool) {
    let nanos = wait.min(MAX_DURATION).as_nanos().max(1);
    let in_units_of = |unit: u128| HeaderValue::from(nanos.div_ceil(unit) as u64);
    headers.insert(RETRY_AFTER, in_units_of(1_000_000_000));
    if with_ms {
        headers.insert(RETRY_AFTER_MS, in_units_of(1_000_000));
    } else {
        // SDKs would prefer a stale one to the header just set.
        headers.remove(RETRY_AFTER_MS);
    }
}

/// Whether an official SDK has marked a request as a retry.
pub fn is_repeat(headers: &HeaderMap) -> bool {
    text(headers, "x-stainless-retry-count").is_some_and(|count| count != "0")
}

/// Returns how long a request may wait in the queue, if its workspace allows `max_wait`. Half of the
/// caller's own timeout is left for the answer.
pub fn longest_wait(headers: &HeaderMap, max_wait: Duration) -> Duration {
    caller_timeout(headers).map_or(max_wait, |timeout| max_wait.min(timeout / 2))
}

/// Reads how long an official SDK says that it will wait for its answer.
pub fn caller_timeout(headers: &HeaderMap) -> Option<Duration> {
    let names = ["x-stainless-timeout", "x-stainless-read-timeout"];
    names.into_iter().find_map(|name| positive_duration(decimal(headers, name)?))
}

/// Tells whether a reply has the headers that show a Claude subscription's allowances.
pub fn is_about_subscription(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| name.as_str().starts_with("anthropic-ratelimit-unified-"))
}

pub(crate) fn should_retry(headers: &HeaderMap) -> Option<bool> {
    text(headers, "x-should-retry")?.parse().ok()
}

/// Writes a time to the second, such as `2026-01-01T00:00:00Z`.
pub fn rfc3339(time: Time) -> String {
    temporal::DateTimePrinter::new().timestamp_to_string(&timestamp(time))
}

/// Writes a time for the `date` header, such as `Thu, 01 Jan 2026 00:00:00 GMT`.
pub fn http_date(time: Time) -> HeaderValue {
    // Only a negative year cannot be printed, and a `Time` has none.
    let date = rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&timestamp(time));
    ascii_value(date.unwrap_or_default())
}

/// Converts a time, which is cut to the second and to the end of the calendar.
pub(crate) fn timestamp(time: Time) -> Timestamp {
    let second = (time.as_secs() as i64).min(Timestamp::MAX.as_second());
    Timestamp::from_second(second).unwrap_or_default()
}

pub(crate) fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

fn decimal(headers: &HeaderMap, name: impl AsHeaderName) -> Option<f64> {
    text(headers, name)?.parse().ok()
}

fn positive_duration(seconds: f64) -> Option<Duration> {
    let usable = seconds.is_finite() && seconds > 0.0;
    usable.then(|| Duration::from_secs_f64(seconds.min(MAX_DURATION.as_secs_f64())))
}

fn date(headers: &HeaderMap) -> Option<Time> {
    parse_http_date(text(headers, DATE)?)
}

fn parse_http_date(text: &str) -> Option<Time> {
    since_epoch(rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?)
}

fn parse_rfc3339(text: &str) -> Option<Time> {
    since_epoch(text.parse().ok()?)
}

fn since_epoch(timestamp: Timestamp) -> Option<Time> {
    timestamp.as_microsecond().try_into().ok().map(Time::from_micros)
}

/// A printed date or duration is ASCII, so the conversion cannot fail.
fn ascii_value(printed: String) -> HeaderValue {
    HeaderValue::try_from(printed).unwrap_or(HeaderValue::from_static(""))
}

#[cfg(test)]
pub(crate) fn from_pairs(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW_YEAR: Time = Time::from_secs(1_767_225_600);

    fn snapshot(input: u64, output: u64) -> Snapshot {
        let level = |limit| Some(Level { limit, remaining: limit / 2, full_at: NEW_YEAR });
        let tokens = level(input + output);
        Snapshot {
            requests: level(50),
            input: level(input),
            output: level(output),
            tokens,
            date: None,
        }
    }

    #[test]
    fn what_is_written_replaces_what_was_there_and_reads_back() {
        let mut headers = from_pairs(&[("anthropic-ratelimit-requests-limit", "1"); 2]);
        write(&snapshot(30_000, 8_000), &mut headers);
        assert_eq!(headers.len(), 12);
        assert_eq!(headers["anthropic-ratelimit-tokens-reset"], "2026-01-01T00:00:00Z");
        assert_eq!(read(&headers), snapshot(30_000, 8_000));
    }

    #[test]
    fn fast_families_win_and_standard_ones_stand_in() {
        let standard = snapshot(30_000, 8_000);
        let fast = snapshot(4_000, 2_000);
        let mut headers = HeaderMap::new();
        write_fast(&fast, &mut headers);
        assert_eq!((read_fast(&headers), read(&headers).input), (fast, None));

        write(&standard, &mut headers);
        assert_eq!(read_fast(&headers), Snapshot { tokens: None, ..fast });

        headers.clear();
        write(&standard, &mut headers);
        assert_eq!(read_fast(&headers), standard);
    }

    #[test]
    fn junk_loses_only_what_it_touches() {
        let snapshot = read(&from_pairs(&[
            ("anthropic-ratelimit-requests-limit", "50"),
            ("anthropic-ratelimit-requests-remaining", "-3"),
            ("anthropic-ratelimit-requests-reset", "soon"),
            ("anthropic-ratelimit-tokens-limit", "many"),
            ("anthropic-ratelimit-tokens-remaining", "5"),
            ("date", "today"),
        ]));
        let requests = Some(Level { limit: 50, remaining: 0, full_at: Time::EPOCH });
        assert_eq!(snapshot, Snapshot { requests, ..Snapshot::default() });
    }

    #[test]
    fn reads_a_wait_in_each_spelling() {
        let millis = |pairs: &[_]| retry_after(&from_pairs(pairs)).map(|wait| wait.as_millis());
        assert_eq!(millis(&[("retry-after", "3"), ("retry-after-ms", "2001")]), Some(2_001));
        assert_eq!(millis(&[("retry-after", "1.5"), ("retry-after-ms", "x")]), Some(1_500));
        let later = ("retry-after", "Thu, 01 Jan 2026 00:00:09 GMT");
        assert_eq!(millis(&[later, ("date", "Thu, 01 Jan 2026 00:00:00 GMT")]), Some(9_000));
        assert_eq!(millis(&[later]), None);
        assert_eq!(millis(&[("retry-after", "1e300")]), Some(MAX_DURATION.as_millis()));
        for junk in ["0", "-1", "NaN", "inf", ""] {
            assert_eq!(millis(&[("retry-after", junk)]), None);
        }
    }

    #[test]
    fn a_wait_is_rounded_up() {
        let mut headers = HeaderMap::new();
        set_retry_after(&mut headers, Duration::from_micros(2_400_001), true);
        assert_eq!(headers, from_pairs(&[("retry-after", "3"), ("retry-after-ms", "2401")]));
        set_retry_after(&mut headers, Duration::ZERO, false);
        assert_eq!(headers, from_pairs(&[("retry-after", "1")]));
    }

    #[test]
    fn a_timeout_that_is_not_given_falls_back_to_the_read_timeout() {
        let seconds = |timeout| {
            let pairs = [("x-stainless-timeout", timeout), ("x-stainless-read-timeout", "600")];
            caller_timeout(&from_pairs(&pairs)).map(|timeout| timeout.as_secs())
        };
        assert_eq!((seconds("30.0"), seconds("NOT_GIVEN")), (Some(30), Some(600)));
    }

    #[test]
    fn prints_any_time() {
        let time = NEW_YEAR + Duration::from_millis(999);
        assert_eq!(rfc3339(time), "2026-01-01T00:00:00Z");
        assert_eq!(http_date(time), "Thu, 01 Jan 2026 00:00:00 GMT");
        assert!(rfc3339(Time::NEVER).starts_with("9999-"));
        assert!(http_date(Time::NEVER).to_str().unwrap().contains(" 9999 "));
    }
}
