//! Groups throttled minutes into episodes, and tells a step in traffic from a lasting shortage.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dripgate_core::{Cause, Limit, Verdict};
use jiff::Timestamp;

use crate::explain::Finding;
use dripgate_wire::format::{counted, grouped};
use dripgate_wire::request_log::Line;

/// A bucket holds one minute's worth, so no burst keeps it empty for this many.
const SUSTAINED_MINUTES: usize = 5;
/// The minutes before an episode whose median is its usual traffic.
const BASELINE_MINUTES: i64 = 10;
const STEP_FACTOR: u64 = 2;
const LISTED_EPISODES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    /// Demand stayed above the limit.
    Sustained,
    /// Traffic jumped.
    Step,
    /// It passed soon, and no jump came before it.
    Brief,
}

impl Pattern {
    pub fn name(self) -> &'static str {
        ["sustained", "step", "brief"][self as usize]
    }

    pub(crate) fn advice(self) -> &'static str {
        match self {
            Pattern::Sustained => "This is a sustained shortage, which no wait or retry will cure.",
            Pattern::Step => {
                "This looks like a step in traffic, not a shortage: stagger the starts, or let \
                 them queue with a longer max_wait."
            }
            Pattern::Brief => "This was brief, and the log shows no jump in traffic before it.",
        }
    }
}

/// One limit, and whose requests it held.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    verdict: Verdict,
    org: String,
    /// `None` where the limit spans them all.
    pool: Option<String>,
    workspace: Option<String>,
}

impl Subject {
    pub fn new(verdict: Verdict, org: &str, pool: &str, workspace: &str) -> Subject {
        let spans_pools = matches!(verdict.cause, Cause::Concurrency | Cause::Spend);
        let is_own = matches!(verdict.cause, Cause::Workspace | Cause::Spend | Cause::TooLarge);
        Subject {
            verdict: Verdict { enough: None, ..verdict },
            org: org.to_owned(),
            pool: (!spans_pools).then(|| pool.to_owned()),
            workspace: is_own.then(|| workspace.to_owned()),
        }
    }

    pub fn is_drawn_on_by(&self, org: &str, pool: &str, workspace: &str) -> bool {
        let fits = |own: &Option<String>, name| own.as_deref().is_none_or(|own| own == name);
        self.org == org && fits(&self.pool, pool) && fits(&self.workspace, workspace)
    }

    fn names(&self) -> String {
        let parts = [
            ("organization", Some(&self.org)),
            ("workspace", self.workspace.as_ref()),
            ("pool", self.pool.as_ref()),
        ];
        let named = parts.into_iter().filter_map(|(kind, name)| {
            name.filter(|name| !name.is_empty()).map(|name| format!("; {kind} {name}"))
        });
        named.collect()
    }
}

/// The requests that one limit held. More refusals sort as worse.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Held {
    refused: u64,
    delayed: u64,
    shadowed: u64,
    longest_wait_ms: u64,
}

impl Held {
    pub fn count(&mut self, line: &Line, is_refused: bool) {
        match (is_refused, line.would_refuse) {
            (true, _) => self.refused += 1,
            (_, true) => self.shadowed += 1,
            _ => self.delayed += 1,
        }
        self.longest_wait_ms = self.longest_wait_ms.max(line.waited_ms);
    }

    pub fn sum<'a>(parts: impl Iterator<Item = &'a Held>) -> Held {
        parts.fold(Held::default(), |sum, part| Held {
            refused: sum.refused + part.refused,
            delayed: sum.delayed + part.delayed,
            shadowed: sum.shadowed + part.shadowed,
            longest_wait_ms: sum.longest_wait_ms.max(part.longest_wait_ms),
        })
    }

    fn total(self) -> u64 {
        self.refused + self.delayed + self.shadowed
    }

    fn words(self) -> String {
        let delayed = format!("delayed by up to {:.1} s", self.longest_wait_ms as f64 / 1e3);
        let parts = [
            (self.refused, "refused"),
            (self.delayed, delayed.as_str()),
            (self.shadowed, "let through by shadow mode"),
        ];
        let some = parts.into_iter().filter(|&(count, _)| count > 0);
        some.map(|(count, fate)| format!("{} {fate}", grouped(count)))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// What arrived in one minute.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    requests: u64,
    prompt_tokens: u64,
}

impl Traffic {
    pub fn count(&mut self, line: &Line) {
        self.add(&Traffic { requests: 1, prompt_tokens: line.estimated_input_tokens });
    }

    pub fn add(&mut self, other: &Traffic) {
        self.requests += other.requests;
        self.prompt_tokens = self.prompt_tokens.saturating_add(other.prompt_tokens);
    }
}

/// What was offered to one limit, in the unit nearest to its own.
struct Offered<'a> {
    traffic: &'a BTreeMap<i64, Traffic>,
    in_tokens: bool,
    log_start: i64,
}

impl Offered<'_> {
    fn at(&self, minute: i64) -> u64 {
        let traffic = self.traffic.get(&minute).copied().unwrap_or_default();
        if self.in_tokens { traffic.prompt_tokens } else { traffic.requests }
    }

    /// `None` if the log begins at `minute`.
    fn usual_before(&self, minute: i64) -> Option<u64> {
        let earlier = (minute - BASELINE_MINUTES).max(self.log_start)..minute;
        let mut amounts: Vec<u64> = earlier.map(|minute| self.at(minute)).collect();
        amounts.sort_unstable();
        amounts.get(amounts.len().saturating_sub(1) / 2).copied()
    }
}

/// Throttled minutes that follow each other.
struct Episode {
    first: i64,
    minutes: usize,
    held: Held,
    usual: Option<u64>,
    peak: u64,
    /// No traffic follows it, so it may not be over.
    is_open: bool,
}

impl Episode {
    fn of(minutes: &[(i64, Held)], offered: &Offered) -> Option<Episode> {
        let (first, last) = (minutes.first()?.0, minutes.last()?.0);
        Some(Episode {
            first,
            minutes: minutes.len(),
            held: Held::sum(minutes.iter().map(|(_, held)| held)),
            usual: offered.usual_before(first),
            // A burst at the end of one minute is throttled in the next.
            peak: (first - 1..=last).map(|minute| offered.at(minute)).max()?,
            is_open: offered.traffic.range(last + 1..).next().is_none(),
        })
    }

    /// Length counts first, because retries make a shortage look like a jump.
    fn pattern(&self, cause: Cause) -> Option<Pattern> {
        let jumped = self.usual.is_some_and(|usual| self.peak / STEP_FACTOR >= usual.max(1));
        Some(match cause {
            Cause::Spend | Cause::TooLarge | Cause::Overloaded => return None,
            Cause::Acceleration => Pattern::Step,
            _ if self.minutes >= SUSTAINED_MINUTES => Pattern::Sustained,
            _ if jumped => Pattern::Step,
            _ => Pattern::Brief,
        })
    }

    /// With `unit`, it also gives the traffic.
    fn words(&self, unit: Option<&str>) -> String {
        let start = Timestamp::from_second(self.first * 60).unwrap_or_default();
        let traffic = unit.map(|unit| {
            let before = self.usual.map_or("the log starts here".to_owned(), |usual| {
                format!("{} before", grouped(usual))
            });
            format!(" Offered at the peak: {} {unit} a minute; {before}.", grouped(self.peak))
        });
        format!(
            "{} UTC, for {}{}: {}.{}",
            start.strftime("%Y-%m-%d %H:%M"),
            counted(self.minutes as u64, "minute"),
            if self.is_open { " so far" } else { "" },
            self.held.words(),
            traffic.unwrap_or_default()
        )
    }
}

/// A finding for each pattern among the episodes of `subject`.
pub fn findings(
    subject: &Subject,
    held: &BTreeMap<i64, Held>,
    traffic: &BTreeMap<i64, Traffic>,
    log_start: i64,
) -> Vec<Finding> {
    let in_tokens = matches!(subject.verdict.limit, Some(Limit::Itpm | Limit::Tpm))
        && traffic.values().any(|minute| minute.prompt_tokens > 0);
    let offered = Offered { traffic, in_tokens, log_start };
    let minutes: Vec<(i64, Held)> = held.iter().map(|(&minute, &held)| (minute, held)).collect();
    let mut by_pattern = BTreeMap::<_, Vec<Episode>>::new();
    let runs = minutes.chunk_by(|earlier, later| later.0 == earlier.0 + 1);
    for episode in runs.filter_map(|run| Episode::of(run, &offered)) {
        by_pattern.entry(episode.pattern(subject.verdict.cause)).or_default().push(episode);
    }
    let unit = if in_tokens { "prompt tokens" } else { "requests" };
    by_pattern
        .into_iter()
        .map(|(pattern, episodes)| finding(subject, pattern, episodes, unit))
        .collect()
}

fn finding(
    subject: &Subject,
    pattern: Option<Pattern>,
    mut episodes: Vec<Episode>,
    unit: &str,
) -> Finding {
    let count = episodes.iter().map(|episode| episode.held.total()).sum();
    let summary = format!(
        "{} in {}{}.{}",
        counted(count, "request"),
        counted(episodes.len() as u64, "episode"),
        subject.names(),
        if episodes.len() > LISTED_EPISODES { " The worst:" } else { "" },
    );
    episodes.sort_by_key(|episode| Reverse(episode.held));
    episodes.truncate(LISTED_EPISODES);
    episodes.sort_by_key(|episode| episode.first);
    let listed = episodes.iter().map(|episode| episode.words(pattern.map(|_| unit)));
    let evidence = std::iter::once(summary).chain(listed).collect();
    Finding { verdict: subject.verdict, count, pattern, evidence }
}
