//! Input and output sizes to draw calls from.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Sizes(Vec<(u64, u64)>);

impl Sizes {
    pub fn azure() -> Sizes {
        let folder = std::env::var("DRIPGATE_DATA").expect("DRIPGATE_DATA names the recordings");
        let path = format!("{folder}/traces/AzureLLMInferenceTrace_conv.csv");
        let text = std::fs::read_to_string(path).expect("the trace is readable");
        let row = |line: &str| {
            let mut counts = line.split(',').skip(1).map(|count| count.parse().expect("a count"));
            counts.next().zip(counts.next()).expect("two counts")
        };
        Sizes(text.lines().skip(1).map(row).collect())
    }

    /// Mostly small, with a long tail.
    pub fn generated() -> Sizes {
        let mut rng = ChaCha8Rng::seed_from_u64(0);
        let mut draw = |least: f64, mean: f64| {
            (least - (mean - least) * rng.random_range(1e-4..1.0_f64).ln()) as u64
        };
        Sizes((0..10_000).map(|_| (draw(50.0, 1_200.0), draw(20.0, 200.0))).collect())
    }

    pub fn mean_input(&self) -> f64 {
        self.0.iter().map(|&(input, _)| input as f64).sum::<f64>() / self.0.len() as f64
    }

    pub fn draws(&self, seed: u64) -> impl Iterator<Item = (u64, u64)> + '_ {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        std::iter::repeat_with(move || self.0[rng.random_range(0..self.0.len())])
    }
}
