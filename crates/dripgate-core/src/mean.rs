//! A running mean in which old samples fade.

use crate::meter::signed;

/// Old samples fade as if the mean were over this many.
const MEMORY: i64 = 64;
/// The mean is kept in parts of this size, so that small samples still move it.
const SCALE: i64 = 1 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RunningMean {
    scaled: i64,
    samples: i64,
}

impl RunningMean {
    pub fn add(&mut self, sample: u64) {
        self.samples = (self.samples + 1).min(MEMORY);
        self.scaled += (signed(sample) * SCALE - self.scaled) / self.samples;
    }

    /// The mean, which is zero while there is no sample.
    pub fn get(&self) -> u64 {
        ((self.scaled + SCALE / 2) / SCALE).unsigned_abs()
    }

    pub fn is_empty(&self) -> bool {
        self.samples == 0
    }

    /// `amount` times this mean over `other`; `amount` itself while `other` is zero.
    pub fn ratio_to(&self, other: &RunningMean, amount: u64) -> u64 {
        if amount == 0 || other.scaled == 0 {
            return amount;
        }
        let scaled = i128::from(amount) * i128::from(self.scaled) / i128::from(other.scaled);
        u64::try_from(scaled).unwrap_or(u64::MAX)
    }
}
