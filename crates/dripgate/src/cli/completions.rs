//! `dripgate completions`: prints a shell's completion script.

use clap_complete::{Shell, generate};

use super::print;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will load the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: Args, mut program: clap::Command) -> anyhow::Result<()> {
    // The script goes through a buffer, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    generate(args.shell, &mut program, "dripgate", &mut script);
    print(String::from_utf8(script)?)
}
