//! `dripgate simulate`: replays traffic in virtual time, under several strategies.

use std::fs::Metadata;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ArgGroup;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use dripgate_config::{Config, parse_duration, parse_tier};
use dripgate_core::{MINUTE, RateLimits, Tokens};
use dripgate_sim::Strategy;
use dripgate_sim::scenario::Scenario;
use dripgate_tools::simulate::{
    CallFlags, Comparison, ProviderFlags, RunSetup, TrafficSource, compare,
};
use dripgate_tools::trace::{Trace, TraceRecord, has_trace_extension};
use dripgate_wire::catalog::Tier;
use dripgate_wire::format::{grouped, printable_text};
use dripgate_wire::platform::Platform;

use super::number::{count, limit, positive};
use super::{UsageError, print};

const MAX_REQUESTS: u64 = 1_000_000_000;
const MAX_WORKERS: u64 = 200_000;
const MAX_SCALE: u64 = 10_000;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(group = ArgGroup::new("source").required(true).args(["scenario", "trace", "rate", "requests"]))]
pub struct Args {
    /// A built-in scenario to run
    #[arg(value_parser = scenario_parser(), conflicts_with = "SetupFlags")]
    scenario: Option<Scenario>,
    /// Replay a log of requests: a CSV or JSON Lines file, a folder of them, or `-` for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["input", "cached", "output"])]
    trace: Option<PathBuf>,
    /// Offer so many requests a minute, at random times
    #[arg(long, value_name = "N", value_parser = positive::<MAX_REQUESTS>)]
    #[arg(requires_all = ["input", "output"])]
    rate: Option<f64>,
    /// Work through a batch of so many requests
    #[arg(long, value_name = "N", value_parser = count::<1, MAX_REQUESTS>)]
    #[arg(requires_all = ["input", "output"])]
    requests: Option<u64>,
    #[command(flatten)]
    setup: SetupFlags,
    /// The same seed gives the same output
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Also write a page with charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
}

/// The flags that a built-in scenario sets for itself, and so cannot be combined with.
#[derive(clap::Args)]
struct SetupFlags {
    /// Multiply a trace's requests [default: 1]
    #[arg(long, value_name = "FACTOR", value_parser = positive::<MAX_SCALE>)]
    #[arg(conflicts_with_all = ["rate", "requests"])]
    scale: Option<f64>,
    /// How long a rate is offered [default: 10m]
    #[arg(long, value_parser = parse_duration, conflicts_with_all = ["trace", "requests"])]
    duration: Option<Duration>,
    /// A batch's workers [default: twice as many as the limits keep busy]
    #[arg(long, value_name = "N", value_parser = count::<1, MAX_WORKERS>)]
    #[arg(conflicts_with_all = ["trace", "rate"])]
    concurrency: Option<u64>,
    /// Uncached input tokens of a request
    #[arg(long, value_name = "N", value_parser = count::<0, { Tokens::MAX }>)]
    input: Option<u64>,
    /// Tokens that a request reads from the cache
    #[arg(long, value_name = "N", value_parser = count::<0, { Tokens::MAX }>)]
    cached: Option<u64>,
    /// Output tokens of a request
    #[arg(long, value_name = "N", value_parser = count::<0, { Tokens::MAX }>)]
    output: Option<u64>,
    /// Every request's max_tokens, which Bedrock reserves [default: the trace's, or 4096]
    #[arg(long, value_name = "N", value_parser = count::<0, { Tokens::MAX }>)]
    max_tokens: Option<u64>,
    /// Every request's model [default: the trace's, or claude-sonnet-4-6]
    #[arg(long)]
    model: Option<String>,
    /// Which of sdk, tight-loop, next-minute and dripgate to compare [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    strategy: Vec<Strategy>,
    /// Apply the limits and priorities of this configuration
    #[arg(long, value_name = "PATH")]
    config: Option<PathBuf>,
    /// The configured workspace of the requests that name none
    #[arg(long, value_name = "NAME", requires = "config")]
    workspace: Option<String>,
    /// anthropic, aws, bedrock-mantle, bedrock-runtime, vertex or foundry [default: anthropic]
    #[arg(long)]
    platform: Option<Platform>,
    /// The provider's tier: start, build or scale [default: start]
    #[arg(long, value_parser = parse_tier)]
    tier: Option<Tier>,
    /// The provider's limit on requests a minute
    #[arg(long, value_name = "N", value_parser = limit)]
    rpm: Option<u64>,
    /// Its limit on input tokens a minute; on bedrock-runtime, the combined quota
    #[arg(long, value_name = "N", value_parser = limit)]
    itpm: Option<u64>,
    /// Its limit on output tokens a minute
    #[arg(long, value_name = "N", value_parser = limit)]
    otpm: Option<u64>,
    /// Give the provider a ramp limit, with assumed numbers, and start cold
    #[arg(long)]
    ramp: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let comparison = match &args.scenario {
        Some(scenario) => Comparison::of_scenario(scenario, args.seed),
        None => args.compare()?,
    };
    for note in &comparison.notes {
        // A closed standard error must not keep the answer from being printed.
        let _ = writeln!(io::stderr(), "note: {}", printable_text(note));
    }
    if args.json {
        print(format_args!("{:#}\n", comparison.to_json()))?;
    } else {
        print(&comparison)?;
    }
    let Some(path) = &args.report else { return Ok(()) };
    let written = std::fs::write(path, comparison.to_html());
    written.with_context(|| format!("cannot write {}", path.display()))
}

impl Args {
    fn compare(&self) -> anyhow::Result<Comparison> {
        let SetupFlags { platform, tier, rpm, itpm, otpm, ramp, max_tokens, .. } = self.setup;
        let setup = &self.setup;
        ensure!(
            !self.report_would_replace_input(),
            UsageError("--report would overwrite a file that the run reads".into())
        );
        let config = setup.config.as_deref().map(Config::load_for_simulation).transpose()?;
        let limits = RateLimits { rpm, itpm, otpm };
        let flags = ProviderFlags { platform, tier, limits, ramp, seed: self.seed };
        let run_setup = RunSetup::new(flags, config.as_ref())?;
        let is_wanted =
            |strategy: &Strategy| setup.strategy.is_empty() || setup.strategy.contains(strategy);
        let strategies: Vec<_> = Strategy::ALL.into_iter().filter(is_wanted).collect();
        let model = setup.model.clone();
        let workspace = setup.workspace.clone();
        compare(
            &run_setup,
            &strategies,
            &CallFlags { model, max_tokens, workspace },
            self.traffic_source()?,
        )
    }

    fn report_would_replace_input(&self) -> bool {
        let identity = |path: &Path| {
            path.metadata().ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
        };
        let Some(report) = self.report.as_deref() else { return false };
        let Some(existing) = identity(report) else { return false };
        let is_piped = self.trace.as_deref() == Some(Path::new("-"));
        let inputs = [
            self.trace.as_deref(),
            self.setup.config.as_deref(),
            is_piped.then_some(Path::new("/dev/stdin")),
        ];
        // A pipe or a folder does not show which files it has, so a file with a trace's name is spared too.
        inputs.into_iter().flatten().any(|input| identity(input) == Some(existing))
            || (self.trace.is_some() && has_trace_extension(report))
    }

    fn traffic_source(&self) -> anyhow::Result<TrafficSource> {
        let SetupFlags { scale, duration, concurrency, input, cached, output, .. } = self.setup;
        if let Some(path) = &self.trace {
            let trace = Box::new(Trace::open(path)?);
            return Ok(TrafficSource::Trace { trace, scale: scale.unwrap_or(1.0) });
        }
        let input = input.unwrap_or(0);
        let cached = cached.unwrap_or(0);
        let output = output.unwrap_or(0);
        ensure!(
            self.setup.max_tokens.is_none_or(|max_tokens| max_tokens >= output),
            UsageError("--max-tokens is less than the output".into())
        );
        let template = TraceRecord { input, cached, output, ..TraceRecord::default() };
        if let Some(requests) = self.requests {
            return Ok(TrafficSource::Batch { template, requests, workers: concurrency });
        }
        let per_minute = self.rate.unwrap_or_default();
        let duration = duration.unwrap_or(10 * MINUTE);
        let requests = per_minute * duration.div_duration_f64(MINUTE);
        ensure!(
            (1.0..=MAX_REQUESTS as f64).contains(&requests),
            UsageError(format!(
                "--rate and --duration must make from 1 to {} requests",
                grouped(MAX_REQUESTS)
            ))
        );
        Ok(TrafficSource::Rate { template, per_minute, duration })
    }
}

fn scenario_parser() -> impl TypedValueParser<Value = Scenario> {
    let names =
        Scenario::ALL.map(|scenario| PossibleValue::new(scenario.name).help(scenario.lesson));
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Scenario>())
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};

    use super::*;

    fn compare(line: &str) -> anyhow::Result<Comparison> {
        let command = Args::augment_args(clap::Command::new("simulate").no_binary_name(true));
        Args::from_arg_matches(&command.try_get_matches_from(line.split(' '))?)?.compare()
    }

    #[test]
    fn only_the_strategies_that_are_named_run() {
        let line = "--rate 60 --duration 1m --input 9 --output 9 --strategy dripgate,SDK,sdk";
        let json = compare(line).unwrap().to_json();
        let names: Vec<_> = json["strategies"].as_object().unwrap().keys().collect();
        assert!(names.len() == 2 && json["strategies"]["dripgate"]["served"].as_u64() > Some(30));
    }

    #[test]
    fn flags_that_cannot_be_meant_are_named() {
        let batch = |rest| format!("--requests 5 --input 9 --output 9 {rest}");
        let cases = [
            (batch("--max-tokens 8"), "--max-tokens is less"),
            (batch("--model gpt"), "--model: expected one of"),
            (batch("--platform vertex --tier build"), "vertex has no tiers"),
            (batch("--scale 2"), "cannot be used with"),
            (batch("--strategy patient"), "expected one of sdk"),
            ("--rate 1e9 --input 9 --output 9".into(), "--rate and --duration"),
            ("--rate 5".into(), "--input"),
            ("cron-tick --rpm 5".into(), "cannot be used with"),
            ("--trace Cargo.toml --report ./Cargo.toml".into(), "would overwrite"),
        ];
        for (line, cause) in cases {
            let error = compare(&line).err().map(|error| error.to_string()).unwrap_or_default();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
