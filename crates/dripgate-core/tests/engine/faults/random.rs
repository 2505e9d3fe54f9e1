//! Random choices that a seed makes repeatable.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Random(ChaCha8Rng);

impl Random {
    pub fn new(seed: u64) -> Random {
        Random(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.random_range(0..bound)
    }

    /// A number from 1 to `most`, with each order of magnitude about as likely as the next.
    pub fn log_uniform(&mut self, most: u64) -> u64 {
        let bound = most >> self.below(u64::from(most.ilog2()) + 1);
        1 + self.below(bound)
    }

    pub fn millis(&mut self, most: u64) -> Duration {
        Duration::from_micros(self.log_uniform(most) * 1_000 - self.below(1_000))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub fn pick_if_any<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        if choices.is_empty() { None } else { Some(self.pick(choices)) }
    }

    pub fn maybe<T>(
        &mut self,
        probability: f64,
        value: impl FnOnce(&mut Random) -> T,
    ) -> Option<T> {
        if self.chance(probability) { Some(value(self)) } else { None }
    }

    /// Returns `usual` or, with the probability `extreme_rate`, a value at the edge of its type.
    pub fn or_extreme(&mut self, extreme_rate: f64, usual: u64) -> u64 {
        let extremes = [0, 1, u32::MAX.into(), 1_000_000_000_000, i64::MAX as u64, u64::MAX];
        if self.chance(extreme_rate) { self.pick(&extremes) } else { usual }
    }
}
