//! `dripgate emulate`: the API's limits offline, with made-up answers.

use dripgate_core::Tokens;
use dripgate_wire::catalog::Tier;

use super::daemon::Listening;
use crate::clock::Clock;
use crate::config::{Config, Role, parse_tier};
use crate::service::Options;

#[derive(clap::Args)]
pub struct Args {
    /// The tier whose limits and spend cap apply: start, build or scale [default: start]
    #[arg(long, value_parser = parse_tier)]
    tier: Option<Tier>,
    /// Requests per minute, for every model
    #[arg(long, value_name = "N", value_parser = limit())]
    rpm: Option<u64>,
    /// Input tokens per minute, for every model
    #[arg(long, value_name = "N", value_parser = limit())]
    itpm: Option<u64>,
    /// Output tokens per minute, for every model
    #[arg(long, value_name = "N", value_parser = limit())]
    otpm: Option<u64>,
    /// A manual clock starts at 2026-01-01T00:00:00Z, and moves by POST /dripgate/clock
    #[arg(long, value_enum, default_value_t = ClockKind::Real)]
    clock: ClockKind,
    /// Seeds the lengths of the answers
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    listening: Listening,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ClockKind {
    Real,
    Manual,
}

fn limit() -> impl clap::builder::TypedValueParser<Value = u64> {
    clap::value_parser!(u64).range(..=Tokens::MAX)
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { tier, rpm, itpm, otpm, clock, seed, listening } = args;
    let (clock, description) = match clock {
        ClockKind::Real => (Clock::system(), "an emulator of the Claude API"),
        ClockKind::Manual => (Clock::manual(), "an emulator of the Claude API, on a manual clock"),
    };
    let options = Options { clock, seed, ..Options::new(Role::Emulator) };
    let adjust = move |config: Config| Ok(config.with_flags(tier, [rpm, itpm, otpm]));
    listening.serve(options, Config::emulated(), adjust, |_| description.to_owned())
}
