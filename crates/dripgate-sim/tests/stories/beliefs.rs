//! What the gateway has learned of an upstream is given up as soon as it is wrong.

use std::iter::{empty, once};
use std::time::Duration;

use dripgate_core::{Limits, MINUTE, Priority, RateLimits, ScopeLimits};
use dripgate_sim::traffic::{evenly, repeated};
use dripgate_sim::{
    Arrival, Call, Fault, FaultPeriod, Maintenance, PlannedMaintenance, ProviderSetup, Setup,
    Strategy, Workers, WorkspaceSetup, run,
};
use dripgate_wire::estimate::Prompt;
use dripgate_wire::platform::Platform;

use crate::journal::{
    count, failures, from, is_admission, is_failed_attempt, is_refusal, secs, wait_at,
};
use crate::story::{Story, Upstream, Workspace};
use crate::variation::varied;

/// One workspace with the default `max_wait` before the Claude API, under six seeds.
fn setups(itpm: u64) -> impl Iterator<Item = Setup> {
    let limits = Limits::per_minute(RateLimits::new(100_000, itpm, 10_000_000));
    let provider = ProviderSetup::new(Platform::Anthropic, limits);
    let mut workspace = WorkspaceSetup::named("only");
    workspace.at_gateway.max_wait = secs(50);
    (0..6).map(move |seed| Setup {
        keeps_journal: true,
        ..varied(seed, vec![provider.clone()], vec![workspace.clone()])
    })
}

fn endless(workers: usize, call: Call) -> Vec<Workers<'static>> {
    vec![Workers::batch(workers, usize::MAX, call)]
}

#[test]
fn the_full_rate_is_back_ten_seconds_after_bare_429s() {
    for length in [3, 30] {
        let well_at = 30 + length;
        let upstream = Upstream::claude_api().with(Fault::Bare429, 30..well_at);
        let story = Story::of(&[upstream], &[Workspace::streamed(Priority::Normal, 300)]);
        for story in story.variations() {
            let journal = story.through_gateway();
            assert_eq!(failures(from(&journal, well_at), 0), [], "{story}");
            assert_eq!(count(&journal, well_at..u64::MAX, is_refusal), 0, "{story}");
            assert_eq!(wait_at(from(&journal, well_at + 10), 0, 100), Duration::ZERO, "{story}");
        }
    }
}

#[test]
fn a_workspace_limit_that_rises_tenfold_is_followed_from_the_next_reply() {
    for mut setup in setups(100_000_000) {
        let own = Limits::per_minute(RateLimits { itpm: Some(1_000_000), ..RateLimits::NONE });
        setup.workspaces[0].at_provider = ScopeLimits { pools: own.into(), ..Default::default() };
        let fault = Fault::LimitsScaled { percent: 10 };
        setup.providers[0].faults = vec![FaultPeriod { during: secs(0)..secs(120), fault }];
        setup.measured = secs(0)..secs(200);
        let report = run(&setup, Strategy::Dripgate, empty(), endless(60, Call::sized(1_000, 50)));
        assert!(count(&report.journal, 60..120, is_admission) <= 105, "{}", setup.seed);
        // The new limit refills 1,000 calls a minute, of which some are left as headroom.
        let after = count(&report.journal, 120..180, is_admission);
        assert!(after >= 850, "{}: {after}", setup.seed);
    }
}

#[test]
fn one_concurrency_429_is_forgotten_within_thirty_seconds() {
    for mut setup in setups(100_000_000) {
        let fault = Fault::ConcurrencyCap(0);
        let during = secs(0)..Duration::from_millis(500);
        setup.providers[0].faults = vec![FaultPeriod { during, fault }];
        setup.providers[0].timing.per_token = Duration::from_millis(10);
        let call = Call { stream: setup.seed.is_multiple_of(2), ..Call::sized(100, 1_000) };
        let times = once(secs(0)).chain(evenly(120, secs(1)..secs(61)));
        let report = run(&setup, Strategy::Dripgate, repeated(call, times), Vec::new());
        assert!(report.upstream_429s >= 1);
        // Two calls a second of ten seconds each keep twenty in flight.
        assert_eq!(wait_at(from(&report.journal, 30), 0, 100), Duration::ZERO, "{}", setup.seed);
    }
}

#[test]
fn a_cold_start_under_a_cap_costs_few_429s_however_uneven_the_delays() {
    for slowest_trip in [20, 400] {
        for mut setup in setups(100_000_000) {
            let provider = &mut setup.providers[0];
            provider.policy.limits.max_concurrent = Some(25);
            provider.timing.network =
                Duration::from_millis(1)..=Duration::from_millis(slowest_trip);
            provider.timing.per_token = Duration::from_millis(20);
            setup.measured = secs(0)..5 * MINUTE;
            let sizes = (0..).map(|number| Call::sized(1_000, 250 + number * 37 % 500));
            let workers = Workers { workers: 120, calls: Box::new(sizes) };
            let report = run(&setup, Strategy::Dripgate, empty(), vec![workers]);
            let refused = count(&report.journal, 0..60, is_failed_attempt);
            let used = report.slot_time.div_duration_f64(report.span * 25);
            assert!(
                refused <= 30 && used >= 0.92,
                "{slowest_trip} ms, {}: {refused}, {used}",
                setup.seed
            );
        }
    }
}

#[test]
fn a_restart_refuses_no_agent_whose_prefix_is_still_cached() {
    for has_ledger in [false, true] {
        for mut setup in setups(450_000) {
            let restart_at = 10 * MINUTE;
            let what = Maintenance::Restart { has_ledger };
            setup.maintenance = vec![PlannedMaintenance { at: restart_at, what }];
            let turn = |at, agent| {
                let prompt = Prompt::of_prefixes(100_200, once((agent, 100_000)), 1_024);
                let stream = setup.seed.is_multiple_of(2);
                Arrival { at, call: Call { prompt: Some(prompt), stream, ..Call::sized(0, 100) } }
            };
            // The agents join one at a time, and each takes a turn every minute from then on.
            let mut turns = Vec::new();
            for agent in 0..30 {
                let joins = secs(18 * agent);
                let times = (0..10).map(|minute| joins + MINUTE * minute);
                turns.extend(times.filter(|&at| at < restart_at).map(|at| turn(at, agent + 1)));
                turns.push(turn(restart_at + secs(1), agent + 1));
            }
            turns.sort_by_key(|arrival| arrival.at);
            let report = run(&setup, Strategy::Dripgate, turns.into_iter(), Vec::new());
            assert_eq!(count(&report.journal, 600..u64::MAX, is_refusal), 0, "{}", setup.seed);
            assert_eq!(count(&report.journal, 601..620, is_admission), 30, "{}", setup.seed);
        }
    }
}
