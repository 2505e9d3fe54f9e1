use std::process::ExitCode;

use clap::Parser;
use dripgate::cli::{check, init, key};
use dripgate::config::ConfigError;

#[derive(Parser)]
enum Command {
    Check(check::Args),
    Init(init::Args),
    Key(key::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Check(args) => check::run(args),
        Command::Init(args) => init::run(args),
        Command::Key(args) => key::run(args),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::from(if error.chain().any(|cause| cause.is::<ConfigError>()) { 2 } else { 1 })
}
