//! Each scenario teaches what it says, whatever the seed.

use std::time::Duration;

use dripgate_core::{Cause, Limit};
use dripgate_sim::Report;
use dripgate_sim::scenario::Scenario;

/// Checks the runs that are named, for a few seeds.
fn lesson<const N: usize>(scenario: &str, names: [&str; N], check: impl Fn([&Report; N])) {
    for seed in 0..3 {
        let runs = (scenario.parse::<Scenario>().expect("a scenario").run)(seed);
        check(names.map(|name| &runs.iter().find(|run| run.name == name).expect("a run").report));
    }
}

fn failed(report: &Report) -> u64 {
    report.all_workspaces().failed
}

fn quota_used(report: &Report) -> f64 {
    report.quota_used().map_or(0.0, |used| used.share)
}

fn is_unhindered(report: &Report) -> bool {
    report.upstream_429s == 0 && failed(report) == 0
}

#[test]
fn waiting_for_the_next_minute_gains_nothing() {
    lesson("next-minute", ["next-minute", "dripgate"], |[patient, paced]| {
        assert!(failed(patient) == 0 && is_unhindered(paced));
        assert!(patient.span >= paced.span.mul_f64(0.98));
        assert!(patient.all_workspaces().wait_at(0.99) > 3 * paced.all_workspaces().wait_at(0.99));
    });
}

#[test]
fn a_quiet_clients_burst_passes() {
    lesson("quiet-burst", ["sdk", "dripgate"], |runs| {
        for run in runs {
            assert!(is_unhindered(run) && run.all_workspaces().wait_at(1.0).is_zero());
        }
    });
}

#[test]
fn a_burst_adds_no_sustained_throughput() {
    lesson("sustained", ["at-limit", "double", "bursts"], |[at_limit, double, bursts]| {
        assert!(is_unhindered(at_limit) && at_limit.all_workspaces().served == 20_000);
        // One full bucket more, and the refill of the last retries' two seconds.
        for greedy in [double, bursts] {
            assert!((19_000..=21_050).contains(&greedy.all_workspaces().served));
        }
    });
}

#[test]
fn a_workspace_cap_keeps_a_batch_from_starving_chat() {
    lesson("workspace-cap", ["no-cap", "capped", "dripgate"], |[open, capped, paced]| {
        let [starved, fenced, first] = [open, capped, paced].map(|run| &run.workspaces[1]);
        assert!(starved.failed > starved.requests / 2);
        for chat in [fenced, first] {
            assert!(chat.failed == 0 && chat.wait_at(0.99) < Duration::from_millis(50));
        }
        assert!(quota_used(paced) > quota_used(capped) + 0.1);
    });
}

#[test]
fn a_cold_step_is_throttled_under_quota_and_a_staged_launch_is_not() {
    lesson("cold-step", ["step", "staged", "dripgate"], |[step, staged, paced]| {
        let reasons: Vec<_> = step.held_by.keys().collect();
        assert_eq!(reasons, [&(Cause::Acceleration, Some(Limit::Itpm))]);
        assert!(step.upstream_429s > 100 && quota_used(step) < 0.8);
        assert!(is_unhindered(staged));
        assert!(failed(paced) == 0 && paced.upstream_429s < step.upstream_429s / 10);
    });
}

#[test]
fn workers_on_one_tick_fail_where_jittered_ones_do_not() {
    lesson("cron-tick", ["tick", "jittered", "dripgate"], |[tick, jittered, paced]| {
        assert_eq!(tick.all_workspaces().requests, jittered.all_workspaces().requests);
        assert!(failed(tick) > tick.all_workspaces().requests / 2);
        assert!(is_unhindered(jittered) && failed(paced) == 0);
    });
}

#[test]
fn retries_turn_an_outage_into_a_storm() {
    let names = ["sdk", "tight-loop", "next-minute", "dripgate"];
    lesson("retry-storm", names, |[sdk, tight, herd, paced]| {
        assert!(tight.upstream_529s > 25 * sdk.upstream_529s);
        assert!(herd.upstream_429s > 500);
        assert!(paced.upstream_429s == 0 && paced.upstream_529s < sdk.upstream_529s * 13 / 10);
    });
}

#[test]
fn a_cold_cache_is_written_many_times_and_a_warmed_one_once() {
    lesson("cold-cache", ["cold", "warmed", "dripgate"], |[cold, warmed, paced]| {
        assert!(cold.cache_writes > 30 * 50_000 && cold.upstream_429s > 200);
        for run in [warmed, paced] {
            assert!(run.cache_writes == 50_000 && is_unhindered(run));
        }
    });
}

#[test]
fn bedrock_refuses_at_low_consumption_because_of_max_tokens() {
    let names = ["max-64000", "max-1024", "dripgate"];
    lesson("bedrock-max-tokens", names, |[greedy, modest, paced]| {
        assert!(failed(greedy) > 100 && quota_used(greedy) < 0.25);
        assert!(is_unhindered(modest));
        let reasons: Vec<_> = paced.held_by.keys().collect();
        assert_eq!(reasons, [&(Cause::Reservation, Some(Limit::Tpm))]);
    });
}
