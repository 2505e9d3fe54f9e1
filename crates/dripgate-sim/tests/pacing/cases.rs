//! Short cases of pacing, each under many seeds. The core's own tests hold their exact values.

use std::iter::{empty, once, repeat_n};
use std::time::Duration;

use dripgate_core::{Limits, MINUTE, Meter, Priority};
use dripgate_sim::traffic::{at_random, repeated};
use dripgate_sim::{Arrival, Call, Crew, Provider, Report, Setting, Strategy, Team};
use dripgate_wire::estimate::Prompt;
use dripgate_wire::platform::Platform;

use crate::weather::varied;

const SEEDS: u64 = 12;

fn itpm(limit: u64) -> Limits {
    Limits::per_minute([Some(100_000), Some(limit), Some(10_000_000)])
}

/// For each seed, two teams before an upstream with this ITPM.
fn settings(upstream_itpm: u64) -> impl Iterator<Item = Setting> {
    let provider = Provider::new(Platform::Anthropic, itpm(upstream_itpm));
    let teams = ["first", "second"].map(Team::named);
    (0..SEEDS).map(move |seed| varied(seed, vec![provider.clone()], teams.to_vec()))
}

/// Even seeds stream, and odd ones do not.
fn call(setting: &Setting, team: usize, input: u64) -> Call {
    Call { team, stream: setting.seed.is_multiple_of(2), ..Call::sized(input, 100) }
}

fn paced(setting: &Setting, crews: Vec<Crew>, arrivals: impl Iterator<Item = Arrival>) -> Report {
    dripgate_sim::run(setting, Strategy::Dripgate, arrivals, crews)
}

#[test]
fn calls_past_our_own_limit_wait_for_its_refill() {
    for mut setting in settings(10_000_000) {
        setting.gateway.limits.pools = itpm(60_000).into();
        let report = paced(&setting, vec![Crew::batch(9, 9, call(&setting, 0, 10_000))], empty());
        let team = &report.teams[0];
        let last = team.wait_at(1.0).as_secs_f64();
        // A low estimate lets all nine go before any reply can correct it.
        let soonest = if *setting.estimate.start() < 1.0 { 0.0 } else { 29.0 };
        assert!(team.served == 9 && (soonest..36.0).contains(&last), "{}: {last}", setting.seed);
    }
}

#[test]
fn an_urgent_call_passes_five_hundred_that_wait() {
    for mut setting in settings(600_000) {
        setting.teams[0].policy.priority = Priority::Low;
        setting.teams[1].policy.priority = Priority::High;
        let batch = Crew::batch(550, 2_000, call(&setting, 0, 2_000));
        let urgent = repeated(call(&setting, 1, 2_000), once(MINUTE));
        let report = paced(&setting, vec![batch], urgent);
        let [batch, chat] = [0, 1].map(|team| &report.teams[team]);
        assert!(batch.wait_at(0.5) > MINUTE && batch.failed == 0, "{}", setting.seed);
        assert_eq!((chat.served, chat.wait_at(1.0)), (1, Duration::ZERO), "{}", setting.seed);
    }
}

#[test]
fn equal_workspaces_get_equal_tokens() {
    for mut setting in settings(600_000) {
        setting.measured = MINUTE..5 * MINUTE;
        let crew = |team, input| Crew::batch(60, usize::MAX, call(&setting, team, input));
        let report = paced(&setting, vec![crew(0, 1_000), crew(1, 10_000)], empty());
        let share = report.teams[0].input_tokens as f64 / report.all_teams().input_tokens as f64;
        assert!((0.45..=0.55).contains(&share), "{}: {share}", setting.seed);
    }
}

#[test]
fn a_herd_writes_its_prefix_once() {
    for setting in settings(2_000_000) {
        let prompt = Some(Prompt::of_prefixes(20_100, once((1, 20_000)), 1_024));
        let herd = repeated(Call { prompt, ..call(&setting, 0, 0) }, repeat_n(Duration::ZERO, 100));
        let report = paced(&setting, Vec::new(), herd);
        assert_eq!((report.cache_writes, report.cache_reads), (20_000, 99 * 20_000));
    }
}

#[test]
fn a_minute_of_overload_stays_within_the_budget_and_changes_no_limit() {
    for mut setting in settings(600_000) {
        setting.providers[0].outage = MINUTE..2 * MINUTE;
        let calls = at_random(setting.seed, 300.0, Duration::ZERO..2 * MINUTE);
        let report = paced(&setting, Vec::new(), repeated(call(&setting, 0, 1_000), calls));
        let team = &report.teams[0];
        // The SDK makes three attempts. We add a fifth, one a second, and twenty saved up.
        let hit = team.failed + 50;
        assert!(report.upstream_529s <= 3 * hit * 6 / 5 + 80, "{}", setting.seed);

        setting.measured = 3 * MINUTE..5 * MINUTE;
        let batch = Crew::batch(120, usize::MAX, call(&setting, 0, 1_000));
        let after = paced(&setting, vec![batch], empty());
        let used = after.per_minute(Meter::Input) / 600_000.0;
        assert!(used > 0.97 && after.upstream_429s == 0, "{}: {used}", setting.seed);
    }
}
