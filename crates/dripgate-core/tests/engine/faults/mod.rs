//! The whole public API under faults, with waiting on. A seed picks the policies, the traffic and
//! the rate of each fault. Then the faults stop, and the engine must recover.
//!
//! `DRIPGATE_SEEDS=N` runs N seeds, and `DRIPGATE_SEED=S` starts from seed S.

mod dice;
mod host;
mod inputs;
mod recovery;
mod storm;

use std::panic::catch_unwind;

use self::storm::Storm;

const DEFAULT_SEEDS: u64 = 200;
const STEPS: usize = 1_500;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

fn run(seed: u64) {
    let mut storm = Storm::new(seed);
    (0..STEPS).for_each(|_| storm.step());
    recovery::assert_recovers(storm.host, &storm.site);
}

#[test]
fn the_books_balance_under_faults_and_the_engine_recovers() {
    let seeds = (setting("DRIPGATE_SEED", 0)..).take(setting("DRIPGATE_SEEDS", DEFAULT_SEEDS) as _);
    let failed: Vec<u64> =
        seeds.filter(|&seed| catch_unwind(|| run(seed)).is_err()).take(10).collect();
    assert!(failed.is_empty(), "replay with DRIPGATE_SEEDS=1 and DRIPGATE_SEED in {failed:?}");
}
