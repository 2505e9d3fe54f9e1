//! Reads a reply of the Chat Completions protocol: its chunks, or its one JSON completion.
//!
//! Servers differ in where they put the usage: in a chunk of its own, beside the last choice, or in
//! every chunk. Each report is cumulative, so the last one is the total.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::progress::Progress;
use super::shapes::parse;
use super::sse::Event;
use crate::usage::{ChatReport, Report};

pub(super) struct ChatReader {
    /// A choice has given its `finish_reason`, so the stream may end without `[DONE]`.
    has_finished: bool,
    /// Some report has counted output.
    has_counted_output: bool,
}

/// A chunk of a stream, or a whole completion.
#[derive(Deserialize)]
pub(super) struct Chunk {
    pub choices: Option<Vec<Choice>>,
    pub usage: Option<ChatReport>,
    model: Option<String>,
    /// Groq puts the usage here.
    x_groq: Option<Extension>,
    pub error: Option<Value>,
}

#[derive(Deserialize)]
pub(super) struct Choice {
    finish_reason: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Extension {
    usage: Option<ChatReport>,
}

impl ChatReader {
    pub fn new(progress: &mut Progress) -> ChatReader {
        // Claude's thinking is not returned in this protocol, so it may precede the first content.
        progress.is_thinking = true;
        ChatReader { has_finished: false, has_counted_output: false }
    }

    pub fn whole_completion(&mut self, progress: &mut Progress, json: &[u8]) {
        if let Some(completion) = parse(json) {
            self.take_usage(progress, completion);
            progress.estimate.add_chat_chunk(json);
            progress.has_total = self.is_counted(progress);
        }
    }

    pub fn event(&mut self, progress: &mut Progress, event: &Event<'_>) {
        let data = event.data.trim_ascii();
        if data == b"[DONE]" {
            return self.stop(progress);
        }
        let chunk = parse::<Chunk>(data);
        if let Some(error) = chunk.as_ref().and_then(|chunk| chunk.error.as_ref()) {
            progress.fail(error_kind(error), data);
        } else if event.name == b"error" {
            progress.fail("api_error", data);
        } else if event.name == b"ping" {
            return;
        } else {
            progress.estimate.add_chat_chunk(data);
        }
        if let Some(chunk) = chunk {
            let mut choices = chunk.choices.iter().flatten();
            self.has_finished |= choices.any(|choice| choice.finish_reason.is_some());
            self.take_usage(progress, chunk);
        }
        progress.has_event = true;
        progress.has_content = progress.estimate.tokens() > 0 || self.has_finished;
        progress.is_thinking = !progress.has_content;
    }

    pub fn end_stream(&self, progress: &mut Progress) {
        if self.has_finished {
            self.stop(progress);
        }
    }

    fn stop(&self, progress: &mut Progress) {
        if progress.error.is_none() {
            progress.has_total = self.is_counted(progress);
            progress.stop();
        }
    }

    /// Some servers report zero for what they do not count, so a zero holds only for an empty reply.
    fn is_counted(&self, progress: &Progress) -> bool {
        let is_empty = progress.usage.is_some() && progress.estimate.tokens() == 0;
        self.has_counted_output || is_empty
    }

    fn take_usage(&mut self, progress: &mut Progress, chunk: Chunk) {
        let Some(report) = chunk.usage.or(chunk.x_groq.and_then(|groq| groq.usage)) else { return };
        let report = Report::from(report);
        self.has_counted_output |= report.has_output();
        progress.usage.get_or_insert_default().update(report, chunk.model);
    }
}

/// The Claude API has its own type of error in `code`, and other servers have theirs in `type`.
fn error_kind(error: &Value) -> &str {
    let code = error["code"].as_str().filter(|code| code.ends_with("_error"));
    code.or(error["type"].as_str()).unwrap_or("api_error")
}
