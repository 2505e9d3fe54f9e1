//! A workspace limit at the upstream that shows only in the `tokens` family.

use super::mirrored_bucket::{MirroredBucket, Reading};
use crate::mean::RunningMean;
use crate::meter::Meter;
use crate::time::Time;

/// The headers do not say whether it counts input or output. It is mirrored both ways, and the
/// mirrored that better foretells the snapshots is believed, until a 429 names the limit.
#[derive(Debug)]
pub(super) struct HiddenWorkspaceLimit {
    pub candidates: [MirroredBucket; 2],
    misses: [RunningMean; 2],
    pub named: Option<Meter>,
    pub last_seen: Time,
}

impl HiddenWorkspaceLimit {
    pub fn new(now: Time, mirrored: impl FnMut(Meter) -> MirroredBucket) -> HiddenWorkspaceLimit {
        let candidates = [Meter::Input, Meter::Output].map(mirrored);
        HiddenWorkspaceLimit { candidates, misses: Default::default(), named: None, last_seen: now }
    }

    pub fn limit(&self) -> u64 {
        self.candidates[0].bucket.per_minute()
    }

    pub fn observe(&mut self, now: Time, reading: &Reading) {
        self.last_seen = now;
        for (mirrored, misses) in self.candidates.iter_mut().zip(&mut self.misses) {
            misses.add(mirrored.observe(now, reading));
        }
    }

    pub fn believed(&self) -> &MirroredBucket {
        let fits_output = self.misses[1].get() < self.misses[0].get();
        let is_output = self.named.map_or(fits_output, |meter| meter == Meter::Output);
        &self.candidates[usize::from(is_output)]
    }
}
