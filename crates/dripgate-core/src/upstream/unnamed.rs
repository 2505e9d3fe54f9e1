//! A workspace limit at the upstream that shows only in the `tokens` family.

use super::gauge::{Gauge, Reading};
use crate::mean::Mean;
use crate::meter::Meter;
use crate::time::Time;

/// The headers do not say whether it counts input or output. It is mirrored both ways, and the
/// gauge that better foretells the snapshots is believed, until a 429 names the limit.
#[derive(Debug)]
pub(super) struct Unnamed {
    pub candidates: [Gauge; 2],
    misses: [Mean; 2],
    pub named: Option<Meter>,
    pub last_seen: Time,
}

impl Unnamed {
    pub fn new(now: Time, gauge: impl FnMut(Meter) -> Gauge) -> Unnamed {
        let candidates = [Meter::Input, Meter::Output].map(gauge);
        Unnamed { candidates, misses: Default::default(), named: None, last_seen: now }
    }

    pub fn limit(&self) -> u64 {
        self.candidates[0].bucket.per_minute()
    }

    pub fn observe(&mut self, now: Time, reading: &Reading) {
        self.last_seen = now;
        for (gauge, misses) in self.candidates.iter_mut().zip(&mut self.misses) {
            misses.add(gauge.observe(now, reading));
        }
    }

    pub fn believed(&self) -> &Gauge {
        let fits_output = self.misses[1].get() < self.misses[0].get();
        let is_output = self.named.map_or(fits_output, |meter| meter == Meter::Output);
        &self.candidates[usize::from(is_output)]
    }
}
