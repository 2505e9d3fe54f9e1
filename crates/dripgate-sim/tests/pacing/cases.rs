//! Short cases of pacing, each under many seeds. The core's own tests hold their exact values.

use std::iter::{empty, once, repeat_n};
use std::time::Duration;

use dripgate_core::{Limits, MINUTE, Meter, Priority, RateLimits};
use dripgate_sim::traffic::{at_random, repeated};
use dripgate_sim::{
    Arrival, Call, Fault, FaultPeriod, ProviderSetup, Report, Setup, Strategy, Workers,
    WorkspaceSetup,
};
use dripgate_wire::estimate::Prompt;
use dripgate_wire::platform::Platform;

use crate::variation::varied;

const SEEDS: u64 = 12;

fn itpm(limit: u64) -> Limits {
    Limits::per_minute(RateLimits::new(100_000, limit, 10_000_000))
}

/// For each seed, two workspaces before an upstream with this ITPM.
fn settings(upstream_itpm: u64) -> impl Iterator<Item = Setup> {
    let provider = ProviderSetup::new(Platform::Anthropic, itpm(upstream_itpm));
    let workspaces = ["first", "second"].map(WorkspaceSetup::named);
    (0..SEEDS).map(move |seed| varied(seed, vec![provider.clone()], workspaces.to_vec()))
}

/// Even seeds stream, and odd ones do not.
fn call(setup: &Setup, workspace: usize, input: u64) -> Call {
    Call { workspace, stream: setup.seed.is_multiple_of(2), ..Call::sized(input, 100) }
}

fn paced(
    setup: &Setup,
    worker_groups: Vec<Workers>,
    arrivals: impl Iterator<Item = Arrival>,
) -> Report {
    dripgate_sim::run(setup, Strategy::Dripgate, arrivals, worker_groups)
}

#[test]
fn calls_past_our_own_limit_wait_for_its_refill() {
    for mut setup in settings(10_000_000) {
        setup.gateway.limits.others = itpm(60_000);
        let report = paced(&setup, vec![Workers::batch(9, 9, call(&setup, 0, 10_000))], empty());
        let workspace = &report.workspaces[0];
        let last = workspace.wait_at(1.0).as_secs_f64();
        // A low estimate lets all nine go before any reply can correct it.
        let soonest = if *setup.estimate.start() < 1.0 { 0.0 } else { 29.0 };
        assert!(workspace.served == 9 && (soonest..36.0).contains(&last), "{}: {last}", setup.seed);
    }
}

#[test]
fn an_urgent_call_passes_five_hundred_that_wait() {
    for mut setup in settings(600_000) {
        setup.workspaces[0].at_gateway.priority = Priority::Low;
        setup.workspaces[1].at_gateway.priority = Priority::High;
        let batch = Workers::batch(550, 2_000, call(&setup, 0, 2_000));
        let urgent = repeated(call(&setup, 1, 2_000), once(MINUTE));
        let report = paced(&setup, vec![batch], urgent);
        let [batch, chat] = [0, 1].map(|workspace| &report.workspaces[workspace]);
        assert!(batch.wait_at(0.5) > MINUTE && batch.failed == 0, "{}", setup.seed);
        assert_eq!((chat.served, chat.wait_at(1.0)), (1, Duration::ZERO), "{}", setup.seed);
    }
}

#[test]
fn equal_workspaces_get_equal_tokens() {
    for mut setup in settings(600_000) {
        setup.measured = MINUTE..5 * MINUTE;
        let group =
            |workspace, input| Workers::batch(60, usize::MAX, call(&setup, workspace, input));
        let report = paced(&setup, vec![group(0, 1_000), group(1, 10_000)], empty());
        let share =
            report.workspaces[0].input_tokens as f64 / report.all_workspaces().input_tokens as f64;
        assert!((0.45..=0.55).contains(&share), "{}: {share}", setup.seed);
    }
}

#[test]
fn a_herd_writes_its_prefix_once() {
    for setup in settings(2_000_000) {
        let prompt = Some(Prompt::of_prefixes(20_100, once((1, 20_000)), 1_024));
        let herd = repeated(Call { prompt, ..call(&setup, 0, 0) }, repeat_n(Duration::ZERO, 100));
        let report = paced(&setup, Vec::new(), herd);
        assert_eq!((report.cache_writes, report.cache_reads), (20_000, 99 * 20_000));
    }
}

#[test]
fn a_minute_of_overload_stays_within_the_budget_and_changes_no_limit() {
    for mut setup in settings(600_000) {
        setup.providers[0].faults =
            vec![FaultPeriod { during: MINUTE..2 * MINUTE, fault: Fault::Overloaded }];
        let calls = at_random(setup.seed, 300.0, Duration::ZERO..2 * MINUTE);
        let report = paced(&setup, Vec::new(), repeated(call(&setup, 0, 1_000), calls));
        let workspace = &report.workspaces[0];
        // The SDK makes three attempts. We add a fifth, one a second, and twenty saved up.
        let hit = workspace.failed + 50;
        assert!(report.upstream_529s <= 3 * hit * 6 / 5 + 80, "{}", setup.seed);

        setup.measured = 3 * MINUTE..5 * MINUTE;
        let batch = Workers::batch(120, usize::MAX, call(&setup, 0, 1_000));
        let after = paced(&setup, vec![batch], empty());
        let used = after.per_minute(Meter::Input) / 600_000.0;
        assert!(used > 0.97 && after.upstream_429s == 0, "{}: {used}", setup.seed);
    }
}
