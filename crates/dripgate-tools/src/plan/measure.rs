//! Measures a workload from a trace: the mean request, the mean rate and the busiest minutes.

use std::collections::BTreeMap;

use anyhow::Context;
use dripgate_core::{Time, Tokens};
use dripgate_wire::catalog::{Catalog, Model};
use dripgate_wire::format::counted;

use super::capacity::Capacity;
use super::figures::{money, percent};
use super::{LimitSource, MINUTES_PER_MONTH, PeakRates, Volume, Workload};
use crate::trace::{Trace, TraceRecord};

#[derive(Debug)]
pub struct MeasuredWorkload {
    /// The most used model of the pool that was measured, if the catalog knows it.
    pub model: Option<&'static Model>,
    pub tokens: Tokens,
    pub max_tokens: Option<u64>,
    pub volume: Volume,
    pub notes: Vec<String>,
}

/// Measures the requests of one pool, because each pool has limits of its own. It is the pool of
/// `wanted` if the trace has it, and otherwise the one that needs the largest share of its limits.
pub fn measure(
    mut trace: Trace,
    wanted: Option<&Model>,
    source: &LimitSource,
) -> anyhow::Result<MeasuredWorkload> {
    let mut pools = BTreeMap::<Option<&str>, PoolTotals>::new();
    let mut has_blocks = false;
    for record in &mut trace {
        let record = record?;
        let model = record.model.as_deref().and_then(|name| Catalog::built_in().model(name));
        pools.entry(model.map(|model| model.pool.as_str())).or_default().add(&record, model);
        has_blocks |= !record.blocks.is_empty();
    }
    let chosen = match wanted.map(|model| Some(model.pool.as_str())) {
        Some(pool) if pools.contains_key(&pool) => Some(pool),
        // Whoever names a model that the trace lacks wants to move traffic to it, so the pool with
        // the most requests is measured.
        Some(_) => pools.iter().max_by_key(|(_, totals)| totals.requests).map(|(pool, _)| *pool),
        None => most_loaded(&pools, source),
    };
    let totals =
        chosen.and_then(|pool| pools.remove(&pool)).context("the trace holds no request")?;

    let mut notes = trace.notes();
    notes.push(format!(
        "Measured from {} over {:.0} min. What is needed comes from the trace's busiest minute, and the \
         cost from its mean rate.",
        counted(totals.requests, "request"),
        totals.minutes(),
    ));
    notes.extend(pools.values().map(|other| other.describe_as_left_out(source)));
    if totals.tokens.cache_read > 0 {
        notes.push("Writes to the cache are priced as plain input here, though they cost at least a quarter more.".into());
    }
    if has_blocks {
        let note = "Prefix hashes were ignored, so nothing counts as cached; \
                    `dripgate simulate` uses them.";
        notes.push(note.to_owned());
    }
    Ok(totals.measured(notes))
}

/// Returns the key of the pool that needs the largest share of its limits. The requests for unknown
/// models have no limits to compare, so they are chosen only if there are no others.
fn most_loaded<'a>(
    pools: &BTreeMap<Option<&'a str>, PoolTotals>,
    source: &LimitSource,
) -> Option<Option<&'a str>> {
    let known = pools.iter().filter_map(|(pool, totals)| {
        let workload = totals.workload()?;
        Some((*pool, share_of_limits(&workload, source)))
    });
    let most = known.max_by(|(_, one), (_, other)| one.total_cmp(other));
    most.map(|(pool, _)| pool).or(pools.keys().next().copied())
}

/// The share of its tightest limit that `workload` needs.
fn share_of_limits(workload: &Workload, source: &LimitSource) -> f64 {
    let capacity = Capacity::of(workload, source);
    capacity.load(capacity.binding(workload.volume), workload.volume)
}

/// The sums over one pool's requests, which are added in time order.
#[derive(Default)]
struct PoolTotals {
    requests: u64,
    tokens: Tokens,
    max_tokens_sum: u64,
    requests_with_max_tokens: u64,
    requests_by_model: BTreeMap<&'static str, u64>,
    first_at: Time,
    last_at: Time,
    requests_by_minute: BusiestMinute,
    input_by_minute: BusiestMinute,
    output_by_minute: BusiestMinute,
}

/// The most of some amount that any 60 seconds in a row have had.
#[derive(Default)]
struct BusiestMinute {
    /// The amounts of the last minute by their second, oldest first.
    recent: BTreeMap<u64, u64>,
    sum: u64,
    peak: u64,
}

impl BusiestMinute {
    fn add(&mut self, at: Time, amount: u64) {
        let now = at.as_secs();
        while let Some(oldest) = self.recent.first_entry().filter(|oldest| oldest.key() + 60 <= now)
        {
            self.sum = self.sum.saturating_sub(oldest.remove());
        }
        let this_second = self.recent.entry(now).or_default();
        *this_second = this_second.saturating_add(amount);
        self.sum = self.sum.saturating_add(amount);
        self.peak = self.peak.max(self.sum);
    }
}

impl PoolTotals {
    /// The pool's requests as a workload, if the catalog knows its model.
    fn workload(&self) -> Option<Workload> {
        let MeasuredWorkload { model, tokens, max_tokens, volume, .. } = self.measured(Vec::new());
        Some(Workload { model: model?, tokens, max_tokens, volume, concurrency: None })
    }

    fn describe_as_left_out(&self, source: &LimitSource) -> String {
        let requests = counted(self.requests, "request");
        let Some(workload) = self.workload() else {
            return format!("Left out {requests} that name no known model.");
        };
        let monthly =
            self.requests as f64 / self.minutes() * MINUTES_PER_MONTH * workload.dollars();
        format!(
            "Left out {requests} for the pool of {}, which needs {} of its own limits, and adds {} a month under the \
             same spend cap. Plan it with --model {}.",
            workload.model.display_name,
            percent(share_of_limits(&workload, source)),
            money(monthly),
            workload.model.id,
        )
    }

    fn add(&mut self, record: &TraceRecord, model: Option<&'static Model>) {
        if self.requests == 0 {
            self.first_at = record.time;
        }
        self.last_at = record.time;
        self.requests += 1;
        self.requests_by_minute.add(record.time, 1);
        self.input_by_minute.add(record.time, record.input);
        self.output_by_minute.add(record.time, record.output);
        let tokens = Tokens {
            input: record.input,
            cache_write: 0,
            cache_read: record.cached,
            output: record.output,
        };
        self.tokens = self.tokens + tokens;
        if let Some(max_tokens) = record.max_tokens {
            self.max_tokens_sum = self.max_tokens_sum.saturating_add(max_tokens);
            self.requests_with_max_tokens += 1;
        }
        if let Some(model) = model {
            *self.requests_by_model.entry(&model.id).or_default() += 1;
        }
    }

    /// The time from the first request to the last, but at least a minute.
    fn minutes(&self) -> f64 {
        ((self.last_at - self.first_at).as_secs_f64() / 60.0).max(1.0)
    }

    /// How many requests of `mean_size` make up the peak of `busiest`.
    fn peak_rate(&self, busiest: &BusiestMinute, mean_size: u64) -> f64 {
        if mean_size == 0 {
            return self.requests_by_minute.peak as f64;
        }
        busiest.peak as f64 / mean_size as f64
    }

    fn measured(&self, notes: Vec<String>) -> MeasuredWorkload {
        let mean = |sum: u64| (sum as f64 / self.requests as f64).round() as u64;
        let tokens = Tokens {
            input: mean(self.tokens.input),
            cache_write: 0,
            cache_read: mean(self.tokens.cache_read),
            output: mean(self.tokens.output),
        };
        let peaks = PeakRates {
            requests: self.requests_by_minute.peak as f64,
            input: self.peak_rate(&self.input_by_minute, tokens.input),
            output: self.peak_rate(&self.output_by_minute, tokens.output),
        };
        let mean_max_tokens = self.max_tokens_sum.checked_div(self.requests_with_max_tokens);
        let most_used = self.requests_by_model.iter().max_by_key(|&(_, count)| count);
        MeasuredWorkload {
            model: most_used.and_then(|(id, _)| Catalog::built_in().model(id)),
            tokens,
            max_tokens: mean_max_tokens.map(|max_tokens| max_tokens.max(tokens.output)),
            volume: Volume::Rate { mean: self.requests as f64 / self.minutes(), peaks },
            notes,
        }
    }
}
