//! Replays traffic in virtual time, and compares what becomes of it under each strategy.
//!
//! The runs themselves are `dripgate_sim`'s. This module sets them up and presents them.

mod cast;
mod drive;
mod json;
mod page;
mod stage;
mod tables;
#[cfg(test)]
mod tests;

use std::fmt;

use dripgate_sim::Report;
use dripgate_sim::scenario::Scenario;

pub use self::drive::{Traffic, Volume, compare};
pub use self::stage::{Overrides, Stage};
use dripgate_wire::format::hanging;

/// Runs to look at side by side.
pub struct Comparison {
    title: String,
    /// What was run, a paragraph each.
    setup: Vec<String>,
    runs: Vec<(&'static str, Report)>,
    /// What was assumed or left out.
    pub notes: Vec<String>,
}

impl Comparison {
    pub fn of_scenario(scenario: &Scenario, seed: u64) -> Comparison {
        let runs = (scenario.run)(seed);
        let setup = vec![scenario.story.to_owned(), tables::quotas(&runs)];
        Comparison { title: scenario.lesson.to_owned(), setup, runs, notes: Vec::new() }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", printable(&self.title))?;
        for paragraph in &self.setup {
            writeln!(f, "{}", hanging("", &printable(paragraph)))?;
        }
        self.tables().try_for_each(|table| write!(f, "\n{table}"))
    }
}

/// A name from a trace cannot move the terminal's cursor.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
