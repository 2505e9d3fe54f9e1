//! `dripgate explain`: says why a request was throttled.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::print;
use dripgate_tools::explain::explain;

#[derive(clap::Args)]
pub struct Args {
    /// `curl -i` output, an exception, an error body, a HAR file or a request log; `-` is standard
    /// input
    file: PathBuf,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let explanation = if args.file == Path::new("-") {
        explain(io::stdin().lock()).context("cannot explain standard input")?
    } else {
        let explained = File::open(&args.file).map_err(Into::into).and_then(explain);
        explained.with_context(|| format!("cannot explain {}", args.file.display()))?
    };
    if args.json {
        print(format_args!("{:#}\n", explanation.to_json()))
    } else {
        print(explanation)
    }
}
