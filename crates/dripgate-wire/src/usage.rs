//! What a reply says it used.

use std::ops::Add;

use dripgate_core::Tokens;
use serde::Deserialize;

use crate::thread::{MessageId, ThreadSize};

/// A stream's start already counts this much output, before the model has written anything.
const OUTPUT_AT_START: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// This is the model that answered, as the reply spells it.
    pub model: Option<String>,
    /// A thread is continued by this id.
    pub message_id: Option<MessageId>,
    /// This tells whether fast mode served the request, if the reply says.
    pub fast: Option<bool>,
    /// This tells whether inference was kept in the US, if the reply says.
    pub us_only: Option<bool>,
    pub web_searches: u64,
    top_level: Counts,
    /// If a reply lists iterations, they replace its top level, which leaves out the iterations for
    /// compaction and for an advisor.
    iterations: Vec<Counts>,
}

/// One run of a model over a prompt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IterationUsage<'a> {
    /// The model is `None` if it is the one that answered.
    pub model: Option<&'a str>,
    pub tokens: Tokens,
    /// This part of `tokens.cache_write` is kept for an hour.
    pub write_1h: u64,
    /// The provider reports the tokens of some refusals, but does not bill them.
    pub is_free: bool,
}

impl Usage {
    /// Makes the usage of a single iteration with these counts.
    pub fn of(tokens: Tokens, write_1h: u64) -> Usage {
        Usage { top_level: Counts { tokens, write_1h, ..Counts::default() }, ..Usage::default() }
    }

    /// Returns the tokens of all iterations together.
    pub fn tokens(&self) -> Tokens {
        clamped(
            self.iterations().map(|iteration| iteration.tokens).fold(Tokens::default(), Add::add),
        )
    }

    /// Lists the iterations. A reply that reports none has one, which is its top level.
    pub fn iterations(&self) -> impl Iterator<Item = IterationUsage<'_>> {
        let top_level = self.iterations.is_empty().then_some(&self.top_level);
        self.iterations.iter().chain(top_level).map(Counts::as_iteration)
    }

    /// Returns what a thread holds after this reply. Where server tools have run, the counts are sums
    /// over several readings of the prompt, and the size is too large.
    pub fn thread_size(&self) -> ThreadSize {
        let last = clamped(self.iterations.last().unwrap_or(&self.top_level).tokens);
        ThreadSize {
            tokens: last.prompt() + last.output,
            cached: last.cache_read + last.cache_write,
        }
    }

    /// Charges output that a broken stream never reported to its last iteration.
    pub fn raise_output_to(&mut self, total: u64) {
        let missing = total.saturating_sub(self.tokens().output);
        self.add_tokens(Tokens { output: missing, ..Tokens::default() }, 0);
    }

    /// Adds tokens that the reply did not report to its last iteration. `write_1h` is the part of
    /// their cache writes that is kept for an hour.
    pub fn add_tokens(&mut self, tokens: Tokens, write_1h: u64) {
        let last = self.iterations.last_mut().unwrap_or(&mut self.top_level);
        last.tokens = clamped(clamped(last.tokens) + clamped(tokens));
        last.write_1h = last.write_1h.saturating_add(write_1h);
    }

    /// Makes the attempt of `model` free, if it refused before any output.
    pub(crate) fn waive_refusal_by(&mut self, model: &str) {
        self.waive_first_iteration_of(Some(model));
    }

    /// Makes the last attempt free, if it refused before any output.
    pub(crate) fn waive_last_refusal(&mut self) {
        let Some(last) = self.iterations.last() else { return self.top_level.waive_if_silent() };
        let model = last.model.clone();
        self.waive_first_iteration_of(model.as_deref());
    }

    /// A model that ran server tools has several iterations, and the first of them has output.
    fn waive_first_iteration_of(&mut self, model: Option<&str>) {
        let mut iterations = self.iterations.iter_mut();
        if let Some(first) = iterations.find(|counts| counts.model.as_deref() == model) {
            first.waive_if_silent();
        }
    }

    /// Returns the same usage without any output.
    pub fn input_only(mut self) -> Usage {
        for counts in self.iterations.iter_mut().chain([&mut self.top_level]) {
            counts.tokens.output = 0;
        }
        self
    }

    /// Takes in a report from a message that names `model`. Reports are cumulative, so a count
    /// replaces the one before it, and a count that is left out or has fallen changes nothing.
    pub(crate) fn update(&mut self, report: Report, model: Option<String>) {
        if model.is_some() {
            self.model = model;
        }
        self.top_level.update(&report);
        self.fast = report.speed.map(|speed| speed == "fast").or(self.fast);
        self.us_only = report.inference_geo.map(|geo| geo == "us").or(self.us_only);
        let searches = report.server_tool_use.and_then(|tools| tools.web_search_requests);
        raise(&mut self.web_searches, searches);
        if let Some(iterations) = report.iterations
            && !iterations.is_empty()
        {
            self.iterations = iterations.into_iter().map(Counts::from).collect();
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Counts {
    model: Option<String>,
    tokens: Tokens,
    write_1h: u64,
    is_free: bool,
}

impl Counts {
    fn as_iteration(&self) -> IterationUsage<'_> {
        let tokens = clamped(self.tokens);
        // Only `message_start` splits writes by lifetime, and the total may shrink after it.
        let write_1h = self.write_1h.min(tokens.cache_write);
        IterationUsage { model: self.model.as_deref(), tokens, write_1h, is_free: self.is_free }
    }

    fn waive_if_silent(&mut self) {
        self.is_free = self.tokens.output <= OUTPUT_AT_START;
    }

    fn update(&mut self, report: &Report) {
        let before = self.tokens;
        replace(&mut self.tokens.input, report.input_tokens);
        replace(&mut self.tokens.cache_write, report.cache_creation_input_tokens);
        replace(&mut self.tokens.cache_read, report.cache_read_input_tokens);
        // Tokens may move between the prompt's counts, but a prompt cannot shrink. Some compatible
        // upstreams end a stream with zeros.
        if self.tokens.prompt() < before.prompt() {
            self.tokens.input = self.tokens.input.max(before.input);
            self.tokens.cache_write = self.tokens.cache_write.max(before.cache_write);
            self.tokens.cache_read = self.tokens.cache_read.max(before.cache_read);
        }
        raise(&mut self.tokens.output, report.output_tokens);
        let split = report.cache_creation.as_ref();
        raise(&mut self.write_1h, split.and_then(|split| split.ephemeral_1h_input_tokens));
    }
}

impl From<Report> for Counts {
    fn from(mut iteration: Report) -> Counts {
        let mut counts = Counts { model: iteration.model.take(), ..Counts::default() };
        counts.update(&iteration);
        counts
    }
}

/// A count is read as a float, so that one negative, fractional or huge number does not lose the
/// whole report. Every count up to [`Tokens::MAX`] is exact.
type ReportedCount = Option<f64>;

fn replace(count: &mut u64, reported: ReportedCount) {
    if let Some(reported) = reported {
        *count = (reported as u64).min(Tokens::MAX);
    }
}

fn raise(count: &mut u64, reported: ReportedCount) {
    let before = *count;
    replace(count, reported);
    *count = before.max(*count);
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
#[derive(Default, Deserialize)]
pub(crate) struct Report {
    input_tokens: ReportedCount,
    cache_creation_input_tokens: ReportedCount,
    cache_read_input_tokens: ReportedCount,
    output_tokens: ReportedCount,
    cache_creation: Option<CacheCreation>,
    server_tool_use: Option<ServerToolUse>,
    speed: Option<String>,
    inference_geo: Option<String>,
    model: Option<String>,
    iterations: Option<Vec<Report>>,
}

impl Report {
    pub(crate) fn has_output(&self) -> bool {
        self.output_tokens.is_some_and(|output| output > 0.0) || self.has_iterations()
    }

    pub(crate) fn has_iterations(&self) -> bool {
        self.iterations.as_ref().is_some_and(|iterations| !iterations.is_empty())
    }
}

/// A `usage` object of the Chat Completions protocol, in which the details are parts of the totals.
#[derive(Deserialize)]
pub(crate) struct ChatReport {
    prompt_tokens: ReportedCount,
    completion_tokens: ReportedCount,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Default, Deserialize)]
struct PromptDetails {
    cached_tokens: ReportedCount,
    cache_write_tokens: ReportedCount,
}

impl From<ChatReport> for Report {
    fn from(report: ChatReport) -> Report {
        let details = report.prompt_tokens_details.unwrap_or_default();
        let cached =
            details.cached_tokens.unwrap_or(0.0) + details.cache_write_tokens.unwrap_or(0.0);
        Report {
            input_tokens: report.prompt_tokens.map(|prompt| prompt - cached),
            cache_creation_input_tokens: details.cache_write_tokens,
            cache_read_input_tokens: details.cached_tokens,
            output_tokens: report.completion_tokens,
            ..Report::default()
        }
    }
}

#[derive(Deserialize)]
struct CacheCreation {
    ephemeral_1h_input_tokens: ReportedCount,
}

#[derive(Deserialize)]
struct ServerToolUse {
    web_search_requests: ReportedCount,
}

#[cfg(test)]
impl Usage {
    pub(crate) fn reported(reports: &[serde_json::Value]) -> Usage {
        let mut usage = Usage::default();
        for report in reports {
            usage.update(Report::deserialize(report).unwrap(), None);
        }
        usage
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_later_report_replaces_counts_and_keeps_the_rest() {
        let usage = Usage::reported(&[
            json!({"input_tokens": 317, "cache_creation_input_tokens": 4425, "output_tokens": 1,
                   "speed": "fast", "inference_geo": "global"}),
            json!({"input_tokens": 317, "cache_creation_input_tokens": null, "output_tokens": 15}),
        ]);
        assert_eq!((usage.tokens().uncached(), usage.tokens().output), (4_742, 15));
        assert_eq!((usage.fast, usage.us_only), (Some(true), Some(false)));
    }

    #[test]
    fn a_count_never_falls_but_may_move_within_the_prompt() {
        let report = |input, read, output| json!({"input_tokens": input, "cache_read_input_tokens": read, "output_tokens": output});
        let after = |last| Usage::reported(&[report(100, 900, 7), last]);
        assert_eq!(after(report(0, 0, 0)), Usage::reported(&[report(100, 900, 7)]));
        assert_eq!(after(report(300, 0, 9)), Usage::reported(&[report(300, 900, 9)]));
        assert_eq!(after(report(10, 990, 9)), Usage::reported(&[report(10, 990, 9)]));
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
        let iterations: Vec<_> = usage
            .iterations()
            .map(|iteration| (iteration.model, iteration.tokens.output))
            .collect();
        assert_eq!(iterations, [(Some("advisor"), 70), (None, 30)]);

        let without = Usage::reported(&[json!({"input_tokens": 181, "iterations": []})]);
        assert_eq!(without.tokens().input, 181);
    }

    #[test]
    fn absurd_counts_are_clamped() {
        let usage = Usage::reported(&[json!({"input_tokens": -5, "output_tokens": 1e30})]);
        assert_eq!(usage.tokens(), Tokens { output: Tokens::MAX, ..Tokens::default() });

        let usage = Usage::of(Tokens { cache_write: 7, ..Tokens::default() }, u64::MAX);
        assert_eq!(usage.iterations().map(|iteration| iteration.write_1h).sum::<u64>(), 7);
    }
}
