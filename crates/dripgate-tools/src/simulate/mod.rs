//! Replays traffic in virtual time, and compares what becomes of it under each strategy.
//!
//! The runs themselves are `dripgate_sim`'s. `run_setup` describes the provider and the gateway,
//! `trace_mapper` turns records into calls, and `runner` feeds those to each strategy. `tables`,
//! `json` and `page` present the result.

mod json;
mod page;
mod run_setup;
mod runner;
mod tables;
#[cfg(test)]
mod tests;
mod trace_mapper;

use std::fmt;

use dripgate_sim::scenario::{NamedRun, Scenario};
use dripgate_wire::format::{hanging, printable_text};

pub use self::run_setup::{ProviderFlags, RunSetup};
pub use self::runner::{TrafficSource, compare};
pub use self::trace_mapper::CallFlags;

/// Runs that are shown side by side.
pub struct Comparison {
    title: String,
    /// The paragraphs that say what was run.
    setup: Vec<String>,
    runs: Vec<NamedRun>,
    seed: u64,
    /// The `max_tokens` that a flag gave to every request.
    max_tokens: Option<u64>,
    /// What was assumed or left out.
    pub notes: Vec<String>,
}

impl Comparison {
    pub fn of_scenario(scenario: &Scenario, seed: u64) -> Comparison {
        let runs = (scenario.run)(seed);
        let setup = vec![scenario.description.to_owned(), tables::quotas(&runs)];
        Comparison {
            title: scenario.lesson.to_owned(),
            setup,
            runs,
            seed,
            max_tokens: None,
            notes: Vec::new(),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", printable_text(&self.title))?;
        for paragraph in &self.setup {
            writeln!(f, "{}", hanging("", &printable_text(paragraph)))?;
        }
        for table in self.tables() {
            write!(f, "\n{table}")?;
        }
        Ok(())
    }
}
