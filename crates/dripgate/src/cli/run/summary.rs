//! The summary of a command's traffic, which `run` prints when the command ends.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use dripgate_core::{Money, Tokens, Verdict};
use indicatif::HumanCount;
use parking_lot::Mutex;

use dripgate_pacer::Outcome;

use crate::record::{Observer, Record};

#[derive(Default)]
pub(super) struct Summary(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    requests: u64,
    served: u64,
    /// These requests are in no other count.
    unmetered: u64,
    upstream_throttles: u64,
    tokens: Tokens,
    cost: Money,
    waited: Duration,
    longest_wait: Duration,
    held_by: BTreeMap<Verdict, HeldBack>,
}

/// What one limit held back. The limit that cost the most time sorts last.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct HeldBack {
    time: Duration,
    requests: u64,
}

impl Observer for Summary {
    fn ended(&self, record: &Record) {
        let totals = &mut *self.0.lock();
        if record.unmetered {
            totals.unmetered += 1;
            return;
        }
        totals.requests += 1;
        totals.served += u64::from(record.outcome == Outcome::Served);
        totals.tokens = totals.tokens + record.tokens;
        totals.cost += record.cost;
        totals.waited += record.waited;
        totals.longest_wait = totals.longest_wait.max(record.waited);
        if let Some(verdict) = record.verdict {
            let held = totals.held_by.entry(Verdict { enough: None, ..verdict }).or_default();
            held.time += record.waited;
            held.requests += 1;
        }
    }

    fn throttled(&self, _: &Record, _: Verdict) {
        self.0.lock().upstream_throttles += 1;
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let totals = self.0.lock();
        if totals.requests == 0 && totals.unmetered == 0 {
            return writeln!(
                f,
                "dripgate: no requests came; does the command use {}?",
                super::BASE_URL
            );
        }
        let requests = HumanCount(totals.requests);
        let served = HumanCount(totals.served);
        let failed = HumanCount(totals.requests - totals.served);
        let throttles = HumanCount(totals.upstream_throttles);
        let input = HumanCount(totals.tokens.uncached());
        let cached = HumanCount(totals.tokens.cache_read);
        let output = HumanCount(totals.tokens.output);
        let waited = totals.waited.as_secs_f64();
        let longest = totals.longest_wait.as_secs_f64();
        writeln!(f, "dripgate:")?;
        writeln!(
            f,
            "  requests  {requests}: {served} served, {failed} failed; {throttles} throttled by the upstream"
        )?;
        writeln!(
            f,
            "  tokens    {input} in, {cached} from the cache, {output} out (${:.2} at list prices)",
            totals.cost
        )?;
        if totals.unmetered > 0 {
            let unmetered = HumanCount(totals.unmetered);
            writeln!(
                f,
                "  unmetered {unmetered} more: no limit applied, and their cost is not known"
            )?;
        }
        writeln!(f, "  waited    {waited:.1} s in all, {longest:.1} s at most")?;
        match totals.held_by.iter().max_by_key(|(_, held)| **held) {
            Some((verdict, held)) => {
                writeln!(f, "  bound by  {verdict} (requests held: {})", HumanCount(held.requests))
            }
            None => writeln!(f, "  bound by  no limit"),
        }
    }
}
