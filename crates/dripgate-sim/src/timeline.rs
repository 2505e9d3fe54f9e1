//! The course of a run, in a bounded number of bins. They widen as the run goes on.

use std::time::Duration;

use dripgate_core::{FlowView, Meter, PerMeter, ScopeKind};

/// Eight doublings make a minute, so that bins keep step with whatever goes by the minute.
const FIRST_WIDTH: Duration = Duration::from_micros(234_375);
const MOST_BINS: usize = 160;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bin {
    pub offered: u64,
    pub served: u64,
    pub failed: u64,
    /// Attempts that a provider turned away.
    pub refused: u64,
    /// Of the calls that were served.
    pub total_wait: Duration,
    pub longest_wait: Duration,
    /// The share that was left in the emptiest bucket of each kind. Negative in debt.
    pub levels: PerMeter<Option<f64>>,
    /// The ramp's allowance for the minute and its use so far, as shares of the rate limit.
    pub ramps: PerMeter<Option<(f64, f64)>>,
}

#[derive(Clone, Debug)]
pub struct Timeline {
    pub width: Duration,
    pub bins: Vec<Bin>,
    /// The last of the bins, until it ends.
    pub(crate) open: Bin,
}

impl Default for Timeline {
    fn default() -> Timeline {
        Timeline { width: FIRST_WIDTH, bins: Vec::new(), open: Bin::default() }
    }
}

impl Timeline {
    pub(crate) fn open_until(&self) -> Duration {
        self.width.saturating_mul(self.bins.len() as u32 + 1)
    }

    /// Ends the open bin, with the providers' pools as `views` show them.
    pub(crate) fn close(&mut self, views: impl Iterator<Item = FlowView>) {
        let bin = views.map(Bin::of).fold(std::mem::take(&mut self.open), Bin::merge);
        self.bins.push(bin);
        if self.bins.len() == MOST_BINS {
            self.widen();
        }
    }

    /// Makes the bins twice as wide.
    pub fn widen(&mut self) {
        let merge = |pair: &[Bin]| pair.iter().copied().fold(Bin::default(), Bin::merge);
        self.bins = self.bins.chunks(2).map(merge).collect();
        self.width = self.width.saturating_mul(2);
    }
}

impl Bin {
    fn of(view: FlowView) -> Bin {
        let level = |meter: Meter| {
            let bucket = view.scope(ScopeKind::Organization).buckets[meter]?;
            Some(bucket.level as f64 / bucket.capacity.max(1) as f64)
        };
        let ramp = |meter: Meter| {
            let (ramp, limit) = (
                view.scope(ScopeKind::Organization).ramp[meter]?,
                view.scope(ScopeKind::Organization).buckets[meter]?.per_minute as f64,
            );
            Some((ramp.allowed as f64 / limit, ramp.used as f64 / limit))
        };
        Bin { levels: PerMeter::from_fn(level), ramps: PerMeter::from_fn(ramp), ..Bin::default() }
    }

    pub(crate) fn count_served(&mut self, wait: Duration) {
        self.served += 1;
        self.total_wait = self.total_wait.saturating_add(wait);
        self.longest_wait = self.longest_wait.max(wait);
    }

    /// Of two readings, the one that is closer to its limit is kept.
    fn merge(self, other: Bin) -> Bin {
        let levels = |meter| [self.levels[meter], other.levels[meter]].into_iter().flatten();
        let ramps = |meter| [self.ramps[meter], other.ramps[meter]].into_iter().flatten();
        let tighter = |a: (f64, f64), b: (f64, f64)| if a.0 - a.1 < b.0 - b.1 { a } else { b };
        Bin {
            offered: self.offered + other.offered,
            served: self.served + other.served,
            failed: self.failed + other.failed,
            refused: self.refused + other.refused,
            total_wait: self.total_wait.saturating_add(other.total_wait),
            longest_wait: self.longest_wait.max(other.longest_wait),
            levels: PerMeter::from_fn(|meter| levels(meter).reduce(f64::min)),
            ramps: PerMeter::from_fn(|meter| ramps(meter).reduce(tighter)),
        }
    }
}
