//! Questions that tests ask of a run's journal.

use std::ops::Range;
use std::time::Duration;

use dripgate_sim::{Happened, JournalEntry};

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A call whose caller gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub at: Duration,
    pub after: Duration,
}

pub fn failures(journal: &[JournalEntry], workspace: usize) -> Vec<Failure> {
    let failure = |entry: &JournalEntry| match entry.happened {
        Happened::Failed { after } => Some(Failure { at: entry.at, after }),
        _ => None,
    };
    journal.iter().filter(|entry| entry.workspace == workspace).filter_map(failure).collect()
}

/// This percentile of the waits of a workspace's calls that were served.
pub fn wait_at(journal: &[JournalEntry], workspace: usize, percentile: usize) -> Duration {
    let wait = |entry: &JournalEntry| match entry.happened {
        Happened::Admitted { waited, .. } if entry.workspace == workspace => Some(waited),
        _ => None,
    };
    let mut waits: Vec<_> = journal.iter().filter_map(wait).collect();
    waits.sort();
    waits.get(waits.len().saturating_sub(1) * percentile / 100).copied().unwrap_or_default()
}

/// The part of the journal from `seconds` on.
pub fn from(journal: &[JournalEntry], seconds: u64) -> &[JournalEntry] {
    &journal[journal.partition_point(|entry| entry.at < secs(seconds))..]
}

pub fn count(
    journal: &[JournalEntry],
    seconds: Range<u64>,
    matches: impl Fn(Happened) -> bool,
) -> usize {
    let within =
        from(journal, seconds.start).iter().take_while(|entry| entry.at < secs(seconds.end));
    within.filter(|entry| matches(entry.happened)).count()
}

pub fn is_admission(happened: Happened) -> bool {
    matches!(happened, Happened::Admitted { .. })
}

pub fn is_refusal(happened: Happened) -> bool {
    matches!(happened, Happened::Refused(_))
}

pub fn is_failed_attempt(happened: Happened) -> bool {
    matches!(happened, Happened::AttemptFailed { .. })
}

pub fn is_sent_to_first(happened: Happened) -> bool {
    matches!(happened, Happened::Sent { provider: 0 })
}

/// Prints what happened in each ten seconds.
pub fn print(journal: &[JournalEntry]) {
    println!("second  served  to first  failed attempts  refused");
    for second in (0..=journal.last().map_or(0, |entry| entry.at.as_secs())).step_by(10) {
        let [served, to_first, failed, refused] =
            [is_admission, is_sent_to_first, is_failed_attempt, is_refusal]
                .map(|kind| count(journal, second..second + 10, kind));
        println!("{second:6}  {served:6}  {to_first:8}  {failed:15}  {refused:7}");
    }
}
