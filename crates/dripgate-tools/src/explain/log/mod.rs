//! Reads a request log as a stream, and keeps only counts by the minute.

mod episode;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use dripgate_core::{Detail, Verdict};
use dripgate_wire::classify::classify;
use dripgate_wire::format::{counted, grouped};
use dripgate_wire::request_log::LogLine;
use http::{HeaderMap, StatusCode};

pub use self::episode::Pattern;
use self::episode::{LimitKey, ThrottleCounts, Traffic, TrafficKey};
use super::grouping::StatusCounts;
use super::{Error, Explanation, MAX_FINDINGS};

/// A real line is under 1 KiB, so a line this long is not from a request log.
const MAX_LINE: u64 = 64 << 10;
/// The tables by minute may have this many entries together, which bounds the memory.
const MAX_MINUTES: u64 = 1_000_000;
/// There may be this many tables by minute, because each holds its own names.
const MAX_SERIES: usize = 10_000;
const MAX_NAME: usize = 64;

/// Whether any line of `head` is from a request log. The first need not be, as it may be one that
/// `tail -c` cut, or something that the gateway printed.
pub fn is_log(head: &[u8]) -> bool {
    let is_ours = |line: &[u8]| {
        let text = String::from_utf8_lossy(line);
        ["\"verdict\"", "\"usage\"", "\"waited_ms\""].iter().any(|key| text.contains(key))
    };
    head.split(|&byte| byte == b'\n').any(|line| is_ours(line) && parse(line).is_some())
}

fn parse(line: &[u8]) -> Option<LogLine<'_>> {
    serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
}

pub fn explain(mut input: impl BufRead) -> Result<Explanation, Error> {
    let mut counts = LogCounts::default();
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        if input.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if bytes.len() as u64 == MAX_LINE && !bytes.ends_with(b"\n") {
            return Err(Error::TooMany(format!("{} KiB on line {number}", MAX_LINE >> 10)));
        }
        if bytes.trim_ascii().is_empty() {
            continue;
        }
        let was_counted = parse(&bytes).is_some_and(|line| counts.add(&line));
        if !was_counted {
            counts.unread_lines += 1;
            counts.first_unread_line.get_or_insert(number);
        }
        counts.check_size()?;
    }
    Ok(counts.finish())
}

#[derive(Default)]
struct LogCounts {
    requests: u64,
    first_minute: Option<i64>,
    /// What arrived in each minute, with minutes counted from the Unix epoch.
    traffic: BTreeMap<TrafficKey, BTreeMap<i64, Traffic>>,
    /// What each limit throttled in each minute.
    throttled: BTreeMap<LimitKey, BTreeMap<i64, ThrottleCounts>>,
    /// The number of entries in all the tables by minute.
    minutes: u64,
    /// The largest `max_tokens` that a verdict advised, for each limit that reservations used up.
    enough: BTreeMap<LimitKey, u64>,
    other_failures: StatusCounts,
    unread_lines: u64,
    first_unread_line: Option<u64>,
}

impl LogCounts {
    /// Counts a line, or returns `false` if neither the text of its verdict nor its status says
    /// what the verdict was.
    fn add(&mut self, line: &LogLine) -> bool {
        let verdict = line
            .verdict
            .as_deref()
            .and_then(Verdict::parse)
            .map(|verdict| Verdict { detail: detail_of(line), ..verdict })
            .or_else(|| verdict_of_status(line.status));
        if line.verdict.is_some() && verdict.is_none() {
            return false;
        }
        let minute = line.time.as_second().div_euclid(60);
        self.requests += 1;
        self.first_minute = Some(self.first_minute.map_or(minute, |first| first.min(minute)));

        let pool = if line.pool.is_empty() { &line.model } else { &line.pool };
        let traffic_key =
            TrafficKey { org: name(&line.org), pool: name(pool), workspace: name(&line.workspace) };
        let is_refused = verdict.is_some() && is_refusal(line);
        if line.status >= 400 && !is_refused {
            self.other_failures.add(line.status);
        }
        if let Some(verdict) = verdict {
            let key = LimitKey::new(verdict, &traffic_key);
            if let Some(enough) = verdict.enough {
                let most = self.enough.entry(key.clone()).or_default();
                *most = enough.max(*most);
            }
            let series = self.throttled.entry(key).or_default();
            minute_entry(series, minute, &mut self.minutes).count(line, is_refused);
        }
        let series = self.traffic.entry(traffic_key).or_default();
        minute_entry(series, minute, &mut self.minutes).count(line);
        true
    }

    fn check_size(&self) -> Result<(), Error> {
        if self.minutes > MAX_MINUTES {
            return Err(Error::TooMany(format!("{} busy minutes", grouped(MAX_MINUTES))));
        }
        if self.traffic.len() + self.throttled.len() > MAX_SERIES {
            let most = grouped(MAX_SERIES as u64);
            return Err(Error::TooMany(format!("{most} workspaces, pools and causes")));
        }
        Ok(())
    }

    /// Sums the traffic that draws on the limit of `key`.
    fn traffic_of(&self, key: &LimitKey) -> BTreeMap<i64, Traffic> {
        let mut sum = BTreeMap::<i64, Traffic>::new();
        let series = self.traffic.iter().filter(|(traffic_key, _)| key.is_drawn_on_by(traffic_key));
        for (&minute, traffic) in series.flat_map(|(_, minutes)| minutes) {
            sum.entry(minute).or_default().add(traffic);
        }
        sum
    }

    fn finish(self) -> Explanation {
        let mut worst: Vec<_> = self.throttled.iter().collect();
        worst.sort_by_cached_key(|(_, minutes)| Reverse(ThrottleCounts::sum(minutes.values())));
        let left_out = worst.len().saturating_sub(MAX_FINDINGS) as u64;
        let log_start = self.first_minute.unwrap_or(0);
        let mut findings = Vec::new();
        for (key, throttled) in worst.into_iter().take(MAX_FINDINGS) {
            for mut finding in episode::findings(key, throttled, &self.traffic_of(key), log_start) {
                finding.verdict.enough = self.enough.get(key).copied();
                findings.push(finding);
            }
        }

        let mut notes = vec![format!("The log holds {}.", counted(self.requests, "request"))];
        notes.extend(self.other_failures.notes());
        if let Some(first) = self.first_unread_line {
            let lines = counted(self.unread_lines, "line");
            notes.push(format!("Could not read {lines}; the first is line {first}."));
        }
        if left_out > 0 {
            let limits = counted(left_out, "limit");
            notes.push(format!("Left out: {limits} that held the fewest requests."));
        }
        Explanation { findings, notes }
    }
}

/// Returns the entry of `minute`, and counts it in `entries` if it is new.
fn minute_entry<'a, T: Default>(
    series: &'a mut BTreeMap<i64, T>,
    minute: i64,
    entries: &mut u64,
) -> &'a mut T {
    series.entry(minute).or_insert_with(|| {
        *entries += 1;
        T::default()
    })
}

fn detail_of(line: &LogLine) -> Option<Detail> {
    Detail::ALL.into_iter().find(|detail| Some(detail.name()) == line.verdict_detail.as_deref())
}

fn verdict_of_status(status: u16) -> Option<Verdict> {
    let throttle = classify(StatusCode::from_u16(status).ok()?, &HeaderMap::new(), b"");
    throttle.map(|throttle| throttle.verdict())
}

/// Whether a limit refused the request. A verdict alone does not say so, because a request that
/// waited and then failed for another reason keeps the verdict of its wait.
fn is_refusal(line: &LogLine) -> bool {
    let is_spend = line.verdict.as_ref().is_some_and(|text| text.contains("cause=spend"));
    !line.would_refuse
        && (verdict_of_status(line.status).is_some() || (line.status == 400 && is_spend))
}

/// Cuts a name from the log short and escapes it, so that it is safe to print.
fn name(text: &str) -> String {
    text.chars().take(MAX_NAME).flat_map(char::escape_debug).collect()
}
