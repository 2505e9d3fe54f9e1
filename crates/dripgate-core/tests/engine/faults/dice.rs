//! Seeded choices.

use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Dice(ChaCha8Rng);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.random_bool(probability)
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.0.random_range(0..bound)
    }

    /// From 1 to `most`, with each order of magnitude about as likely as the next.
    pub fn scale(&mut self, most: u64) -> u64 {
        let bound = most >> self.below(u64::from(most.ilog2()) + 1);
        1 + self.below(bound)
    }

    pub fn millis(&mut self, most: u64) -> Duration {
        Duration::from_micros(self.scale(most) * 1_000 - self.below(1_000))
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    pub fn any_of<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| self.pick(choices))
    }

    pub fn maybe<T>(&mut self, probability: f64, value: impl FnOnce(&mut Dice) -> T) -> Option<T> {
        self.chance(probability).then(|| value(self))
    }

    /// `usual`, or with the chance `wild` a value at the edge of its type.
    pub fn or_extreme(&mut self, wild: f64, usual: u64) -> u64 {
        let extremes = [0, 1, u32::MAX.into(), 1_000_000_000_000, i64::MAX as u64, u64::MAX];
        if self.chance(wild) { self.pick(&extremes) } else { usual }
    }
}
