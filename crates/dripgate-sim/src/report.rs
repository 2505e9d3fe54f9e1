//! What a run measured. Its size does not depend on the run's length.

use std::time::Duration;

use dripgate_core::{Meter, PerMeter};
use hdrhistogram::Histogram;

#[derive(Debug, Default)]
pub struct Report {
    /// The length of the measured part.
    pub span: Duration,
    /// What the provider served in it.
    pub used: PerMeter<u64>,
    /// The time that requests spent in flight at the provider in it, summed.
    pub slot_time: Duration,
    pub upstream_429s: u64,
    pub upstream_529s: u64,
    pub teams: Vec<TeamReport>,
}

/// Served calls and waits are of the measured part; failures are of the whole run.
#[derive(Debug)]
pub struct TeamReport {
    pub served: u64,
    pub failed: u64,
    pub input_tokens: u64,
    /// Microseconds from a call's first attempt to the start of the attempt that was served.
    waits: Option<Histogram<u64>>,
}

impl Report {
    pub fn served(&self) -> u64 {
        self.teams.iter().map(|team| team.served).sum()
    }

    pub fn per_minute(&self, meter: Meter) -> f64 {
        self.used[meter] as f64 * 60.0 / self.span.as_secs_f64().max(1.0)
    }
}

impl TeamReport {
    pub(crate) fn new() -> TeamReport {
        TeamReport { served: 0, failed: 0, input_tokens: 0, waits: Histogram::new(2).ok() }
    }

    pub(crate) fn count_served(&mut self, wait: Duration, input: u64) {
        self.served += 1;
        self.input_tokens += input;
        if let Some(waits) = &mut self.waits {
            // The histogram grows to fit any value, so this cannot fail.
            let _ = waits.record(wait.as_micros() as u64);
        }
    }

    pub fn wait_at(&self, quantile: f64) -> Duration {
        Duration::from_micros(self.waits.as_ref().map_or(0, |w| w.value_at_quantile(quantile)))
    }
}
