//! The command line: a file for each command.

mod check;
mod init;
mod key;

use std::process::ExitCode;

use clap::Parser;

use crate::config::ConfigError;

/// The Claude API's rate limits, from both sides: a gateway that enforces and paces, an emulator,
/// a simulator, a planner and a 429 explainer.
#[derive(Parser)]
#[command(name = "dripgate", version)]
enum Command {
    /// Write a commented starter configuration
    Init(init::Args),
    /// Validate a configuration and print each workspace's limits
    Check(check::Args),
    /// Make keys for workspaces
    Key(key::Args),
}

/// The command was asked for something that it cannot mean. The exit status is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub String);

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Init(args) => init::run(args),
        Command::Check(args) => check::run(args),
        Command::Key(args) => key::run(args),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    let is_usage = error.chain().any(|cause| cause.is::<ConfigError>() || cause.is::<UsageError>());
    ExitCode::from(if is_usage { 2 } else { 1 })
}
