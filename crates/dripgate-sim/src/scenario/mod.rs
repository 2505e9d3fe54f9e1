//! Small runs that each show one lesson.

mod buckets;
mod platforms;
mod surges;

use std::str::FromStr;
use std::time::Duration;

use dripgate_core::Limits;
use dripgate_wire::catalog::Catalog;
use dripgate_wire::platform::Platform;

use crate::{
    Arrival, ProviderSetup, Report, Setup, Strategy, USUAL_MODEL, Workers, WorkspaceSetup, run,
};

/// One of the runs that are compared.
#[derive(Debug)]
pub struct NamedRun {
    pub name: &'static str,
    pub report: Report,
}

impl NamedRun {
    pub fn new(name: &'static str, report: Report) -> NamedRun {
        NamedRun { name, report }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub name: &'static str,
    pub lesson: &'static str,
    /// The traffic, and what sets the runs apart.
    pub description: &'static str,
    /// Makes the scenario's runs from a seed.
    pub run: fn(u64) -> Vec<NamedRun>,
}

impl Scenario {
    pub const ALL: [Scenario; 9] = [
        buckets::NEXT_MINUTE,
        buckets::QUIET_BURST,
        buckets::SUSTAINED,
        buckets::WORKSPACE_CAP,
        surges::COLD_STEP,
        surges::CRON_TICK,
        surges::RETRY_STORM,
        surges::COLD_CACHE,
        platforms::BEDROCK_MAX_TOKENS,
    ];
}

impl FromStr for Scenario {
    type Err = String;

    fn from_str(text: &str) -> Result<Scenario, String> {
        let named = |scenario: &Scenario| text.trim().eq_ignore_ascii_case(scenario.name);
        let expected =
            || format!("expected one of {}", Self::ALL.map(|scenario| scenario.name).join(", "));
        Scenario::ALL.into_iter().find(named).ok_or_else(expected)
    }
}

/// One workspace, and a provider with the limits that a new account has at `platform`.
fn new_account(platform: Platform, seed: u64) -> Setup {
    let model = Catalog::built_in().model_or_unknown(USUAL_MODEL);
    let provider =
        ProviderSetup::new(platform, Limits::per_minute(platform.default_quota(model, None)));
    Setup {
        seed,
        ..Setup::at(provider, vec![model.clone()], vec![WorkspaceSetup::named("default")])
    }
}

fn replay(setup: &Setup, strategy: Strategy, calls: impl Iterator<Item = Arrival>) -> Report {
    run(setup, strategy, calls, Vec::new())
}

fn run_workers(setup: &Setup, strategy: Strategy, group: Workers) -> Report {
    run(setup, strategy, std::iter::empty(), vec![group])
}

/// A run for each of `strategies`, under its name.
fn one_run_each(strategies: &[Strategy], run: impl Fn(Strategy) -> Report) -> Vec<NamedRun> {
    strategies.iter().map(|&strategy| NamedRun::new(strategy.name(), run(strategy))).collect()
}

const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

const fn mins(mins: u64) -> Duration {
    Duration::from_mins(mins)
}
