//! What a reply says it used.

use std::ops::Add;

use dripgate_core::Tokens;
use serde::Deserialize;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Whether fast mode served the request, if the reply says.
    pub fast: Option<bool>,
    /// Whether inference was kept in the US, if the reply says.
    pub us_only: Option<bool>,
    pub web_searches: u64,
    top_level: Counts,
    /// When there are any, they are the whole truth: the top level leaves out compaction and
    /// advisor passes.
    iterations: Vec<Counts>,
}

/// One run of a model over a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IterationUsage<'a> {
    /// `None` for the model of the request.
    pub model: Option<&'a str>,
    pub tokens: Tokens,
    /// The part of `tokens.cache_write` that is kept for an hour.
    pub write_1h: u64,
}

impl Usage {
    /// A single pass with these counts.
    pub fn of(tokens: Tokens, write_1h: u64) -> Usage {
        Usage { top_level: Counts { model: None, tokens, write_1h }, ..Usage::default() }
    }

    /// The tokens of all passes together.
    pub fn tokens(&self) -> Tokens {
        clamped(self.iterations().map(|pass| pass.tokens).fold(Tokens::default(), Add::add))
    }

    /// One for each iteration, or else the single one of the top level.
    pub fn iterations(&self) -> impl Iterator<Item = IterationUsage<'_>> {
        let top_level = self.iterations.is_empty().then_some(&self.top_level);
        self.iterations.iter().chain(top_level).map(Counts::pass)
    }

    /// Charges output that a broken stream never reported to its last pass.
    pub fn raise_output_to(&mut self, total: u64) {
        let missing = total.saturating_sub(self.tokens().output);
        let last = self.iterations.last_mut().unwrap_or(&mut self.top_level);
        last.tokens.output = last.tokens.output.saturating_add(missing);
    }

    /// Reports are cumulative: a figure replaces the one before it, and a gap changes nothing.
    pub(crate) fn overlay(&mut self, report: Report) {
        self.top_level.overlay(&report);
        self.fast = report.speed.map(|speed| speed == "fast").or(self.fast);
        self.us_only = report.inference_geo.map(|geo| geo == "us").or(self.us_only);
        let searches = report.server_tool_use.and_then(|tools| tools.web_search_requests);
        replace(&mut self.web_searches, searches);
        if let Some(iterations) = report.iterations {
            self.iterations = iterations.into_iter().map(Counts::from).collect();
        }
    }
}

#[derive(Clone, Debug, Default)]
struct Counts {
    model: Option<String>,
    tokens: Tokens,
    write_1h: u64,
}

impl Counts {
    fn pass(&self) -> IterationUsage<'_> {
        let tokens = clamped(self.tokens);
        // Only `message_start` splits writes by lifetime, and the total may shrink after it.
        let write_1h = self.write_1h.min(tokens.cache_write);
        IterationUsage { model: self.model.as_deref(), tokens, write_1h }
    }

    fn overlay(&mut self, report: &Report) {
        replace(&mut self.tokens.input, report.input_tokens);
        replace(&mut self.tokens.cache_write, report.cache_creation_input_tokens);
        replace(&mut self.tokens.cache_read, report.cache_read_input_tokens);
        replace(&mut self.tokens.output, report.output_tokens);
        let split = report.cache_creation.as_ref();
        replace(&mut self.write_1h, split.and_then(|split| split.ephemeral_1h_input_tokens));
    }
}

impl From<Report> for Counts {
    fn from(mut iteration: Report) -> Counts {
        let mut counts = Counts { model: iteration.model.take(), ..Counts::default() };
        counts.overlay(&iteration);
        counts
    }
}

/// Read as a float, so that one negative, fractional or huge number does not lose the report.
/// Every count up to [`Tokens::MAX`] is exact.
type Figure = Option<f64>;

fn replace(count: &mut u64, figure: Figure) {
    if let Some(figure) = figure {
        *count = (figure as u64).min(Tokens::MAX);
    }
}

fn clamped(tokens: Tokens) -> Tokens {
    Tokens {
        input: tokens.input.min(Tokens::MAX),
        cache_write: tokens.cache_write.min(Tokens::MAX),
        cache_read: tokens.cache_read.min(Tokens::MAX),
        output: tokens.output.min(Tokens::MAX),
    }
}

/// A `usage` object, or one of its iterations, as the API spells it.
#[derive(Deserialize)]
pub(crate) struct Report {
    input_tokens: Figure,
    cache_creation_input_tokens: Figure,
    cache_read_input_tokens: Figure,
    output_tokens: Figure,
    cache_creation: Option<CacheCreation>,
    server_tool_use: Option<ServerToolUse>,
    speed: Option<String>,
    inference_geo: Option<String>,
    model: Option<String>,
    iterations: Option<Vec<Report>>,
}

#[derive(Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: Figure,
}

#[derive(Deserialize)]
struct ServerToolUse {
    web_search_requests: Figure,
}

#[cfg(test)]
impl Usage {
    pub(crate) fn reported(reports: &[serde_json::Value]) -> Usage {
        let mut usage = Usage::default();
        for report in reports {
            usage.overlay(Report::deserialize(report).unwrap());
        }
        usage
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_later_report_replaces_figures_and_keeps_the_rest() {
        let usage = Usage::reported(&[
            json!({"input_tokens": 317, "cache_creation_input_tokens": 4425, "output_tokens": 1,
                   "speed": "fast", "inference_geo": "global"}),
            json!({"input_tokens": 317, "cache_creation_input_tokens": null, "output_tokens": 15}),
        ]);
        assert_eq!((usage.tokens().uncached(), usage.tokens().output), (4_742, 15));
        assert_eq!((usage.fast, usage.us_only), (Some(true), Some(false)));
    }

    #[test]
    fn cache_reads_are_kept_apart() {
        let usage = Usage::reported(&[json!({"input_tokens": 50,
            "cache_creation_input_tokens": 5000, "cache_read_input_tokens": 20000})]);
        assert_eq!((usage.tokens().uncached(), usage.tokens().prompt()), (5_050, 25_050));
    }

    #[test]
    fn iterations_stand_in_for_the_top_level() {
        let mut usage = Usage::reported(&[json!({"input_tokens": 181, "iterations": [
            {"input_tokens": 55196, "output_tokens": 70, "model": "advisor"},
            {"input_tokens": 181, "output_tokens": 5}]})]);
        assert_eq!(usage.tokens().input, 55_377);
        usage.raise_output_to(100);
        usage.raise_output_to(10);
        let passes: Vec<_> =
            usage.iterations().map(|pass| (pass.model, pass.tokens.output)).collect();
        assert_eq!(passes, [(Some("advisor"), 70), (None, 30)]);

        let without = Usage::reported(&[json!({"input_tokens": 181, "iterations": []})]);
        assert_eq!(without.tokens().input, 181);
    }

    #[test]
    fn absurd_counts_are_clamped() {
        let usage = Usage::reported(&[json!({"input_tokens": -5, "output_tokens": 1e30})]);
        assert_eq!(usage.tokens(), Tokens { output: Tokens::MAX, ..Tokens::default() });

        let usage = Usage::of(Tokens { cache_write: 7, ..Tokens::default() }, u64::MAX);
        assert_eq!(usage.iterations().map(|pass| pass.write_1h).sum::<u64>(), 7);
    }
}
