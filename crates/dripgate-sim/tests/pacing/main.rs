//! The pacing targets, in virtual time: a saturating batch, and a gateway that is told no limits.
//!
//! Run with `--nocapture` to see the worst figures of each row. `DRIPGATE_SEEDS=N` runs N seeds.

mod cases;
mod rows;
mod sizes;
mod variation;

use rows::{CLAUDE_API, Figures, PLATFORMS, REPLICAS, Row};
use sizes::Sizes;

/// Six seeds hold each pairing of streamed or not with an error of the estimate.
fn check(rows: &[Row], sizes: &Sizes, usual_seeds: u64) {
    let seeds = std::env::var("DRIPGATE_SEEDS").map(|n| n.parse().expect("a whole number"));
    let seeds = seeds.unwrap_or(usual_seeds);
    let mut misses = Vec::new();
    for row in rows {
        let mut worst = Figures { used: f64::MAX, ..Figures::default() };
        for seed in 0..seeds {
            let got = row.run(sizes, seed);
            if !row.is_met_by(&got) {
                misses.push(format!("{}, seed {seed}: {got:?}", row.name));
            }
            worst = worst.worst(&got);
        }
        println!(
            "{:<34} used {:5.1}%  429s per 100 {:4.2}  chat wait {:3} ms  longest wait {:3} s",
            row.name,
            worst.used * 100.0,
            worst.throttled_per_100,
            worst.chat_wait.as_millis(),
            worst.longest_wait.as_secs(),
        );
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn the_claude_api_with_generated_sizes() {
    check(CLAUDE_API, &Sizes::generated(), 6);
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn the_claude_api_with_azure_sizes() {
    check(CLAUDE_API, &Sizes::azure(), 12);
}

#[test]
fn the_platforms_with_generated_sizes() {
    check(PLATFORMS, &Sizes::generated(), 6);
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn the_platforms_with_azure_sizes() {
    check(PLATFORMS, &Sizes::azure(), 12);
}

#[test]
fn three_replicas_with_generated_sizes() {
    check(REPLICAS, &Sizes::generated(), 6);
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn three_replicas_with_azure_sizes() {
    check(REPLICAS, &Sizes::azure(), 12);
}
