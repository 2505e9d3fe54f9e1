//! `dripgate serve`: the gateway.

use std::path::Path;

use super::daemon::ListenArgs;
use crate::service::Options;
use dripgate_config::{Config, DEFAULT_PATH, Role, Target};

#[derive(clap::Args)]
pub struct Args {
    /// With no file: `anthropic`, or the URL of a server that speaks the Messages API. Callers'
    /// own credentials are forwarded [default: the embedded emulator]
    #[arg(long, value_name = "UPSTREAM", conflicts_with = "config")]
    upstream: Option<String>,
    #[command(flatten)]
    listen_args: ListenArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let target =
        args.upstream.map(|text| super::parse_upstream("--upstream", &text)).transpose()?;
    let mut fallback = Config::in_front_of(target.unwrap_or(Target::Emulator), None);
    if Path::new(DEFAULT_PATH).is_file() {
        fallback
            .warnings
            .push(format!("{DEFAULT_PATH} is not read; to use it, add --config {DEFAULT_PATH}"));
    }
    args.listen_args.serve(Options::new(Role::Gateway), fallback, Ok, describe)
}

fn describe(config: &Config) -> String {
    let targets = config.upstreams.iter().map(|upstream| match upstream.target {
        Target::Emulator => format!("{}, whose answers are made up", upstream.target),
        Target::Url(_) => upstream.target.to_string(),
    });
    format!("a gateway in front of {}", targets.collect::<Vec<_>>().join(" and "))
}
