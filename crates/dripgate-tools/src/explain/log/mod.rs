//! Reads a request log as a stream, and keeps only counts by the minute.

mod episode;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{BufRead, Read};

use dripgate_core::Verdict;
use dripgate_wire::classify::classify;
use http::{HeaderMap, StatusCode};

pub use self::episode::Pattern;
use self::episode::{Held, Subject, Traffic};
use super::tally::Statuses;
use super::{Error, Explanation, MAX_FINDINGS};
use dripgate_wire::format::{counted, grouped};
use dripgate_wire::request_log::Line;

/// A real line is under 1 KiB.
const MAX_LINE: u64 = 64 << 10;
/// Minutes of traffic and of throttling, summed over pools and causes.
const MAX_MINUTES: u64 = 1_000_000;
const MAX_SERIES: usize = 10_000;
const MAX_NAME: usize = 64;

/// Other lines may come first: the start of one that `tail -c` cut, or what the gateway printed.
pub fn is_log(head: &[u8]) -> bool {
    let is_ours = |line: &[u8]| {
        let text = String::from_utf8_lossy(line);
        ["\"verdict\"", "\"usage\"", "\"waited_ms\""].iter().any(|key| text.contains(key))
    };
    head.split(|&byte| byte == b'\n').any(|line| is_ours(line) && parse(line).is_some())
}

fn parse(line: &[u8]) -> Option<Line<'_>> {
    serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
}

pub fn explain(mut input: impl BufRead) -> Result<Explanation, Error> {
    let (mut census, mut bytes) = (Census::default(), Vec::new());
    for number in 1.. {
        bytes.clear();
        if input.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if bytes.len() as u64 == MAX_LINE && !bytes.ends_with(b"\n") {
            return Err(Error::TooMany(format!("{} KiB on line {number}", MAX_LINE >> 10)));
        }
        if !bytes.trim_ascii().is_empty() && parse(&bytes).and_then(|l| census.add(&l)).is_none() {
            census.unread.get_or_insert((0, number)).0 += 1;
        }
        census.check_size()?;
    }
    Ok(census.finish())
}

#[derive(Default)]
struct Census {
    requests: u64,
    first_minute: Option<i64>,
    /// By organization and pool, then by workspace.
    traffic: BTreeMap<(String, String, String), BTreeMap<i64, Traffic>>,
    held: BTreeMap<Subject, BTreeMap<i64, Held>>,
    /// The entries of all the tables by minute.
    minutes: u64,
    /// For reservations, the largest `max_tokens` that a verdict advised.
    enough: BTreeMap<Subject, u64>,
    others: Statuses,
    /// How many lines could not be read, and the first of them.
    unread: Option<(u64, u64)>,
}

impl Census {
    /// `None` if it has a verdict that neither its text nor its status explains.
    fn add(&mut self, line: &Line) -> Option<()> {
        let verdict = match &line.verdict {
            Some(text) => Some(Verdict::parse(text).or_else(|| by_status(line.status))?),
            None => by_status(line.status),
        };
        let minute = line.time.as_second().div_euclid(60);
        self.requests += 1;
        self.first_minute = Some(self.first_minute.map_or(minute, |first| first.min(minute)));

        let pool = if line.pool.is_empty() { &line.model } else { &line.pool };
        let (org, pool, workspace) = (name(&line.org), name(pool), name(&line.workspace));
        let is_refused = verdict.is_some() && is_refusal(line);
        self.others.extend((line.status >= 400 && !is_refused).then_some(line.status));
        if let Some(verdict) = verdict {
            let subject = Subject::new(verdict, &org, &pool, &workspace);
            if let Some(enough) = verdict.enough {
                let most = self.enough.entry(subject.clone()).or_default();
                *most = enough.max(*most);
            }
            let series = self.held.entry(subject).or_default();
            cell(series, minute, &mut self.minutes).count(line, is_refused);
        }
        let series = self.traffic.entry((org, pool, workspace)).or_default();
        cell(series, minute, &mut self.minutes).count(line);
        Some(())
    }

    fn check_size(&self) -> Result<(), Error> {
        if self.minutes > MAX_MINUTES {
            return Err(Error::TooMany(format!("{} busy minutes", grouped(MAX_MINUTES))));
        }
        if self.traffic.len() + self.held.len() > MAX_SERIES {
            let most = grouped(MAX_SERIES as u64);
            return Err(Error::TooMany(format!("{most} workspaces, pools and causes")));
        }
        Ok(())
    }

    /// The traffic that draws on the limit of `subject`.
    fn traffic_of(&self, subject: &Subject) -> BTreeMap<i64, Traffic> {
        let mut sum = BTreeMap::<i64, Traffic>::new();
        let series = self
            .traffic
            .iter()
            .filter(|((org, pool, workspace), _)| subject.is_drawn_on_by(org, pool, workspace));
        for (&minute, traffic) in series.flat_map(|(_, minutes)| minutes) {
            sum.entry(minute).or_default().add(traffic);
        }
        sum
    }

    fn finish(self) -> Explanation {
        let mut worst: Vec<_> = self.held.iter().collect();
        worst.sort_by_cached_key(|(_, minutes)| Reverse(Held::sum(minutes.values())));
        let left_out = worst.len().saturating_sub(MAX_FINDINGS) as u64;
        let findings = worst.into_iter().take(MAX_FINDINGS).flat_map(|(subject, held)| {
            let (traffic, start) = (self.traffic_of(subject), self.first_minute.unwrap_or(0));
            let mut findings = episode::findings(subject, held, &traffic, start);
            findings.iter_mut().for_each(|f| f.verdict.enough = self.enough.get(subject).copied());
            findings
        });

        let mut notes = vec![format!("The log holds {}.", counted(self.requests, "request"))];
        notes.extend(self.others.notes());
        notes.extend(self.unread.map(|(count, first)| {
            format!("Could not read {}; the first is line {first}.", counted(count, "line"))
        }));
        notes.extend((left_out > 0).then(|| {
            format!("Left out: {} that held the fewest requests.", counted(left_out, "limit"))
        }));
        Explanation { findings: findings.collect(), notes }
    }
}

fn cell<'a, T: Default>(
    series: &'a mut BTreeMap<i64, T>,
    minute: i64,
    cells: &mut u64,
) -> &'a mut T {
    series.entry(minute).or_insert_with(|| {
        *cells += 1;
        T::default()
    })
}

fn by_status(status: u16) -> Option<Verdict> {
    let throttle = classify(StatusCode::from_u16(status).ok()?, &HeaderMap::new(), b"");
    throttle.map(|throttle| throttle.verdict())
}

/// A request that waited and then failed for another reason keeps the verdict of its wait.
fn is_refusal(line: &Line) -> bool {
    let is_spend = line.verdict.as_ref().is_some_and(|text| text.contains("cause=spend"));
    !line.would_refuse && (by_status(line.status).is_some() || line.status == 400 && is_spend)
}

/// A name from the log, short and safe to print.
fn name(text: &str) -> String {
    text.chars().take(MAX_NAME).flat_map(char::escape_debug).collect()
}
