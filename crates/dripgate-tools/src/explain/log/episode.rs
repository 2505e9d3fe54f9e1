//! Groups throttled minutes into episodes, and tells a step in traffic from a lasting shortage.
//!
//! The inputs are two series by minute for one limit: the requests that it throttled, and the
//! traffic that drew on it. An episode is a run of throttled minutes with no gap, so each throttled
//! request is in exactly one. An episode of `SUSTAINED_MINUTES` or more is a shortage. A shorter one
//! is a step if its peak is `STEP_FACTOR` times the baseline, and is otherwise brief. The baseline is
//! the median of the `BASELINE_MINUTES` before it, so that an earlier burst does not raise it. These
//! thresholds are our own choice, and `tests/logs.rs` has a case of each pattern.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dripgate_core::{Cause, Limit, Verdict};
use dripgate_wire::format::{counted, grouped};
use dripgate_wire::request_log::LogLine;
use jiff::Timestamp;

use crate::explain::Finding;

/// A bucket holds one minute's worth, so no burst keeps it empty for this many minutes.
const SUSTAINED_MINUTES: usize = 5;
const BASELINE_MINUTES: i64 = 10;
const STEP_FACTOR: u64 = 2;
const LISTED_EPISODES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pattern {
    /// Demand stayed above the limit.
    Sustained,
    /// Traffic jumped.
    Step,
    /// The throttling passed soon, and no jump came before it.
    Brief,
}

impl Pattern {
    pub fn name(self) -> &'static str {
        match self {
            Pattern::Sustained => "sustained",
            Pattern::Step => "step",
            Pattern::Brief => "brief",
        }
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

/// Whose requests a series of traffic counts, and in which pool.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct TrafficKey {
    pub org: String,
    pub pool: String,
    pub workspace: String,
}

/// One limit, and whose requests it throttled.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LimitKey {
    verdict: Verdict,
    org: String,
    /// The pool, unless the limit spans all pools.
    pool: Option<String>,
    /// The workspace, unless the limit spans all workspaces.
    workspace: Option<String>,
}

impl LimitKey {
    pub fn new(verdict: Verdict, traffic: &TrafficKey) -> LimitKey {
        let spans_pools = matches!(verdict.cause, Cause::Concurrency | Cause::Spend);
        let is_per_workspace = matches!(
            verdict.cause,
            Cause::Workspace | Cause::Key | Cause::User | Cause::Spend | Cause::TooLarge
        );
        LimitKey {
            verdict: Verdict { enough: None, ..verdict },
            org: traffic.org.clone(),
            pool: (!spans_pools).then(|| traffic.pool.clone()),
            workspace: is_per_workspace.then(|| traffic.workspace.clone()),
        }
    }

    pub fn is_drawn_on_by(&self, traffic: &TrafficKey) -> bool {
        let fits = |own: &Option<String>, name: &str| own.as_deref().is_none_or(|own| own == name);
        self.org == traffic.org
            && fits(&self.pool, &traffic.pool)
            && fits(&self.workspace, &traffic.workspace)
    }

    fn names(&self) -> String {
        let mut names = String::new();
        let mut add = |kind: &str, name: &str| {
            if !name.is_empty() {
                names.push_str(&format!("; {kind} {name}"));
            }
        };
        add("organization", &self.org);
        add("workspace", self.workspace.as_deref().unwrap_or_default());
        add("pool", self.pool.as_deref().unwrap_or_default());
        names
    }
}

/// The requests that one limit throttled. The fields are ordered so that more refusals sort as
/// worse.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThrottleCounts {
    refused: u64,
    delayed: u64,
    shadowed: u64,
    longest_wait_ms: u64,
}

impl ThrottleCounts {
    pub fn count(&mut self, line: &LogLine, is_refused: bool) {
        if is_refused {
            self.refused += 1;
        } else if line.would_refuse {
            self.shadowed += 1;
        } else {
            self.delayed += 1;
        }
        self.longest_wait_ms = self.longest_wait_ms.max(line.waited_ms);
    }

    pub fn sum<'a>(parts: impl Iterator<Item = &'a ThrottleCounts>) -> ThrottleCounts {
        parts.fold(ThrottleCounts::default(), |sum, part| ThrottleCounts {
            refused: sum.refused + part.refused,
            delayed: sum.delayed + part.delayed,
            shadowed: sum.shadowed + part.shadowed,
            longest_wait_ms: sum.longest_wait_ms.max(part.longest_wait_ms),
        })
    }

    fn total(self) -> u64 {
        self.refused + self.delayed + self.shadowed
    }

    fn describe(self) -> String {
        let mut parts = Vec::new();
        if self.refused > 0 {
            parts.push(format!("{} refused", grouped(self.refused)));
        }
        if self.delayed > 0 {
            let seconds = self.longest_wait_ms as f64 / 1e3;
            parts.push(format!("{} delayed by up to {seconds:.1} s", grouped(self.delayed)));
        }
        if self.shadowed > 0 {
            parts.push(format!("{} let through by shadow mode", grouped(self.shadowed)));
        }
        parts.join(", ")
    }
}

/// What arrived in one minute.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    requests: u64,
    prompt_tokens: u64,
}

impl Traffic {
    pub fn count(&mut self, line: &LogLine) {
        self.add(&Traffic { requests: 1, prompt_tokens: line.estimated_input_tokens });
    }

    pub fn add(&mut self, other: &Traffic) {
        self.requests += other.requests;
        self.prompt_tokens = self.prompt_tokens.saturating_add(other.prompt_tokens);
    }
}

/// The traffic that drew on one limit, in requests or in prompt tokens, whichever is nearer to the
/// limit's own unit.
struct OfferedTraffic<'a> {
    traffic: &'a BTreeMap<i64, Traffic>,
    in_tokens: bool,
    log_start: i64,
}

impl OfferedTraffic<'_> {
    fn at(&self, minute: i64) -> u64 {
        let traffic = self.traffic.get(&minute).copied().unwrap_or_default();
        if self.in_tokens { traffic.prompt_tokens } else { traffic.requests }
    }

    /// Returns the median of the minutes before `minute`, or `None` if the log begins there.
    fn baseline_before(&self, minute: i64) -> Option<u64> {
        let earlier = (minute - BASELINE_MINUTES).max(self.log_start)..minute;
        let mut amounts: Vec<u64> = earlier.map(|minute| self.at(minute)).collect();
        amounts.sort_unstable();
        amounts.get(amounts.len().saturating_sub(1) / 2).copied()
    }
}

/// A run of throttled minutes with no gap.
struct Episode {
    first: i64,
    minutes: usize,
    throttled: ThrottleCounts,
    baseline: Option<u64>,
    peak: u64,
    /// Whether no traffic follows the episode, so that it may not be over.
    is_open: bool,
}

impl Episode {
    fn of(minutes: &[(i64, ThrottleCounts)], offered: &OfferedTraffic) -> Option<Episode> {
        let &(first, _) = minutes.first()?;
        let &(last, _) = minutes.last()?;
        Some(Episode {
            first,
            minutes: minutes.len(),
            throttled: ThrottleCounts::sum(minutes.iter().map(|(_, throttled)| throttled)),
            baseline: offered.baseline_before(first),
            // The minute before counts too, as a burst at its end is throttled in the next.
            peak: (first - 1..=last).map(|minute| offered.at(minute)).max()?,
            is_open: offered.traffic.range(last + 1..).next().is_none(),
        })
    }

    /// An episode's length is judged first, because retries make a shortage look like a jump.
    fn pattern(&self, cause: Cause) -> Option<Pattern> {
        let jumped =
            self.baseline.is_some_and(|baseline| self.peak / STEP_FACTOR >= baseline.max(1));
        Some(match cause {
            Cause::Spend | Cause::TooLarge | Cause::Overloaded => return None,
            Cause::Acceleration => Pattern::Step,
            _ if self.minutes >= SUSTAINED_MINUTES => Pattern::Sustained,
            _ if jumped => Pattern::Step,
            _ => Pattern::Brief,
        })
    }

    /// Describes the episode, and with a `unit` its traffic too.
    fn describe(&self, unit: Option<&str>) -> String {
        let start = Timestamp::from_second(self.first * 60).unwrap_or_default();
        let traffic = unit.map(|unit| {
            let before = self.baseline.map_or("the log starts here".to_owned(), |baseline| {
                format!("{} before", grouped(baseline))
            });
            format!(" Offered at the peak: {} {unit} a minute; {before}.", grouped(self.peak))
        });
        format!(
            "{} UTC, for {}{}: {}.{}",
            start.strftime("%Y-%m-%d %H:%M"),
            counted(self.minutes as u64, "minute"),
            if self.is_open { " so far" } else { "" },
            self.throttled.describe(),
            traffic.unwrap_or_default()
        )
    }
}

/// Returns a finding for each pattern among the episodes of `key`.
pub fn findings(
    key: &LimitKey,
    throttled: &BTreeMap<i64, ThrottleCounts>,
    traffic: &BTreeMap<i64, Traffic>,
    log_start: i64,
) -> Vec<Finding> {
    let in_tokens = matches!(key.verdict.limit, Some(Limit::Itpm | Limit::Tpm))
        && traffic.values().any(|minute| minute.prompt_tokens > 0);
    let offered = OfferedTraffic { traffic, in_tokens, log_start };
    let minutes: Vec<(i64, ThrottleCounts)> =
        throttled.iter().map(|(&minute, &throttled)| (minute, throttled)).collect();
    let mut by_pattern = BTreeMap::<_, Vec<Episode>>::new();
    let runs = minutes.chunk_by(|(earlier, _), (later, _)| *later == earlier + 1);
    for episode in runs.filter_map(|run| Episode::of(run, &offered)) {
        by_pattern.entry(episode.pattern(key.verdict.cause)).or_default().push(episode);
    }
    let unit = if in_tokens { "prompt tokens" } else { "requests" };
    by_pattern
        .into_iter()
        .map(|(pattern, episodes)| finding(key, pattern, episodes, unit))
        .collect()
}

fn finding(
    key: &LimitKey,
    pattern: Option<Pattern>,
    mut episodes: Vec<Episode>,
    unit: &str,
) -> Finding {
    let count = episodes.iter().map(|episode| episode.throttled.total()).sum();
    let summary = format!(
        "{} in {}{}.{}",
        counted(count, "request"),
        counted(episodes.len() as u64, "episode"),
        key.names(),
        if episodes.len() > LISTED_EPISODES { " The worst:" } else { "" },
    );
    episodes.sort_by_key(|episode| Reverse(episode.throttled));
    episodes.truncate(LISTED_EPISODES);
    episodes.sort_by_key(|episode| episode.first);
    let listed = episodes.iter().map(|episode| episode.describe(pattern.map(|_| unit)));
    let evidence = std::iter::once(summary).chain(listed).collect();
    Finding { verdict: key.verdict, count, pattern, evidence }
}
