//! The pacing targets, in virtual time: a saturating batch, and a gateway that is told no limits.
//!
//! Run with `--nocapture` to see the worst figures of each row.

mod rows;
mod sizes;

use rows::{Figures, ROWS};
use sizes::Sizes;

fn check_every_row(sizes: &Sizes, seeds: u64) {
    let mut misses = Vec::new();
    for row in ROWS {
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
fn targets_hold_for_generated_sizes() {
    check_every_row(&Sizes::generated(), 6);
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn targets_hold_for_the_azure_trace() {
    check_every_row(&Sizes::azure(), 36);
}
