//! Measures a workload from a trace: the mean request, the mean rate and the busiest minutes.

use std::collections::BTreeMap;

use anyhow::Context;
use dripgate_core::{Time, Tokens};
use dripgate_wire::catalog::{Catalog, Model};
use dripgate_wire::platform::canonical_model_name;

use super::Volume;
use crate::trace::{Record, Trace};
use dripgate_wire::format::counted;

#[derive(Debug)]
pub struct Measured {
    /// The most used model of the pool that was measured, if the catalog knows it.
    pub model: Option<&'static Model>,
    pub tokens: Tokens,
    pub max_tokens: Option<u64>,
    pub volume: Volume,
    pub notes: Vec<String>,
}

/// Limits are per pool, so it measures one: that of `wanted` if the trace has it, else the busiest.
pub fn measure(mut trace: Trace, wanted: Option<&Model>) -> anyhow::Result<Measured> {
    let mut pools = BTreeMap::<Option<&str>, Sums>::new();
    let (mut total, mut has_blocks) = (0, false);
    for record in &mut trace {
        let record = record?;
        let name = record.model.as_deref().map(canonical_model_name);
        let model = name.and_then(|name| Catalog::built_in().model(&name));
        pools.entry(model.map(|model| model.pool.as_str())).or_default().add(&record, model);
        (total, has_blocks) = (total + 1, has_blocks || !record.blocks.is_empty());
    }
    let sums = wanted.and_then(|model| pools.get(&Some(model.pool.as_str())));
    let sums = sums.or_else(|| pools.values().max_by_key(|sums| sums.requests));
    let sums = sums.context("the trace holds no request")?;

    let mut notes = trace.notes();
    notes.push(format!(
        "Measured from {} over {:.0} min, {:.1} a minute. The trace's busiest clock minutes size \
         the limits, and its mean the cost.",
        counted(sums.requests, "request"),
        sums.minutes(),
        sums.requests as f64 / sums.minutes(),
    ));
    notes.extend((total > sums.requests).then(|| {
        let others = counted(total - sums.requests, "request");
        format!("Left out {others} for other pools, which have limits of their own; see --model.")
    }));
    notes.extend(has_blocks.then(|| {
        "Prefix hashes were ignored, so nothing counts as cached; `dripgate simulate` uses them."
            .to_owned()
    }));
    Ok(sums.measured(notes))
}

#[derive(Default)]
struct Sums {
    requests: u64,
    tokens: Tokens,
    /// Their sum, and how many requests gave one.
    max_tokens: (u64, u64),
    models: BTreeMap<&'static str, u64>,
    span: Option<(Time, Time)>,
    /// Requests, input and output in the latest clock minute, and the most in any.
    minute: [u64; 3],
    peaks: [u64; 3],
}

impl Sums {
    fn add(&mut self, record: &Record, model: Option<&'static Model>) {
        let (first, last) = self.span.unwrap_or((record.time, record.time));
        if record.time.minute() != last.minute() {
            self.minute = [0; 3];
        }
        self.span = Some((first, record.time));
        for (index, amount) in [1, record.input, record.output].into_iter().enumerate() {
            self.minute[index] = self.minute[index].saturating_add(amount);
            self.peaks[index] = self.peaks[index].max(self.minute[index]);
        }
        let (input, cache_read, output) = (record.input, record.cached, record.output);
        self.tokens = self.tokens + Tokens { input, cache_read, output, cache_write: 0 };
        self.requests += 1;
        if let Some(max_tokens) = record.max_tokens {
            self.max_tokens = (self.max_tokens.0.saturating_add(max_tokens), self.max_tokens.1 + 1);
        }
        if let Some(model) = model {
            *self.models.entry(&model.id).or_default() += 1;
        }
    }

    fn minutes(&self) -> f64 {
        self.span.map_or(0.0, |(first, last)| (last - first).as_secs_f64() / 60.0).max(1.0)
    }

    fn measured(&self, notes: Vec<String>) -> Measured {
        let mean = |sum: u64| (sum as f64 / self.requests as f64).round() as u64;
        let Tokens { input, cache_read, output, .. } = self.tokens;
        let [input, cache_read, output] = [input, cache_read, output].map(mean);
        let sizes = [1, input, output];
        let peaks = std::array::from_fn(|index| match sizes[index] {
            0 => self.peaks[0] as f64,
            size => self.peaks[index] as f64 / size as f64,
        });
        let most_used = self.models.iter().max_by_key(|&(_, count)| count);
        Measured {
            model: most_used.and_then(|(id, _)| Catalog::built_in().model(id)),
            tokens: Tokens { input, cache_read, output, cache_write: 0 },
            max_tokens: self.max_tokens.0.checked_div(self.max_tokens.1).map(|m| m.max(output)),
            volume: Volume::Rate { mean: self.requests as f64 / self.minutes(), peaks },
            notes,
        }
    }
}
