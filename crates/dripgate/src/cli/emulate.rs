//! `dripgate emulate`: the API's limits offline, with made-up answers.

use dripgate_core::{Limit, RateLimits};
use dripgate_wire::catalog::{Catalog, Tier, UNKNOWN_POOL};
use dripgate_wire::platform::Platform;

use super::UsageError;
use super::daemon::ListenArgs;
use super::number::limit;
use crate::clock::Clock;
use crate::service::Options;
use dripgate_config::{Config, Role, parse_tier};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// Whose routes, errors and quotas to serve: anthropic, aws, bedrock-mantle, bedrock-runtime,
    /// vertex or foundry
    #[arg(long, default_value_t)]
    platform: Platform,
    /// The tier whose limits and spend cap apply: start, build or scale [default: start]
    #[arg(long, value_parser = parse_tier)]
    tier: Option<Tier>,
    /// Requests per minute, for every model
    #[arg(long, value_name = "N", value_parser = limit)]
    rpm: Option<u64>,
    /// Input tokens per minute, for every model
    #[arg(long, value_name = "N", value_parser = limit)]
    itpm: Option<u64>,
    /// Output tokens per minute, for every model
    #[arg(long, value_name = "N", value_parser = limit)]
    otpm: Option<u64>,
    /// A manual clock starts at 2026-01-01T00:00:00Z, and moves by POST /dripgate/clock
    #[arg(long, value_enum, default_value_t = ClockKind::Real)]
    clock: ClockKind,
    /// Seeds the lengths of the answers
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    listen_args: ListenArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ClockKind {
    Real,
    Manual,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { platform, tier, rpm, itpm, otpm, clock, seed, listen_args } = args;
    let reservation = platform.reservation(Catalog::built_in().model_or_unknown(UNKNOWN_POOL));
    if tier.is_some() && !platform.capabilities().tiers {
        let message = format!("--tier: {platform} has no tiers; --rpm and --itpm set its quotas");
        return Err(UsageError(message).into());
    } else if otpm.is_some() && reservation.limit() == Limit::Tpm {
        let message = format!("--otpm: {platform} has one quota for input and output, --itpm");
        return Err(UsageError(message).into());
    }
    let clock_note = match clock {
        ClockKind::Real => "",
        ClockKind::Manual => ", on a manual clock",
    };
    let clock = match clock {
        ClockKind::Real => Clock::system(),
        ClockKind::Manual => Clock::manual(),
    };
    let subject =
        if platform.capabilities().claude_api_dialect { "the Claude API" } else { platform.name() };
    let options = Options { clock, seed, ..Options::new(Role::Emulator) };
    let limits = RateLimits { rpm, itpm, otpm };
    let adjust = move |config: Config| Ok(config.with_flags(tier, limits).on_platform(platform));
    listen_args.serve(options, Config::emulated(), adjust, |_| {
        format!("an emulator of {subject}{clock_note}")
    })
}
