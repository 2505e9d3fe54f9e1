//! What a reply's events, or its one JSON message, have told us.

use serde::Deserialize;

use super::StreamError;
use super::output::OutputEstimate;
use super::sse::Event;
use crate::catalog::Tokenizer;
use crate::classify::classify_event;
use crate::usage::{Report, Usage};

pub(super) struct Progress {
    pub usage: Option<Usage>,
    pub error: Option<StreamError>,
    pub has_event: bool,
    pub has_content: bool,
    pub is_complete: bool,
    pub is_thinking: bool,
    /// The usage holds the output's total, and not just the first few tokens.
    has_total: bool,
    estimate: OutputEstimate,
}

impl Progress {
    pub fn new(tokenizer: Tokenizer) -> Progress {
        Progress {
            usage: None,
            error: None,
            has_event: false,
            has_content: false,
            is_complete: false,
            is_thinking: false,
            has_total: false,
            estimate: OutputEstimate::new(tokenizer),
        }
    }

    pub fn output_so_far(&self) -> u64 {
        let reported = self.usage.as_ref().map_or(0, |usage| usage.tokens().output);
        if self.has_total { reported } else { reported.max(self.estimate.tokens()) }
    }

    pub fn whole_message(&mut self, json: &[u8]) {
        self.take_total(json);
        self.is_complete = self.has_total;
    }

    pub fn event(&mut self, event: &Event<'_>) {
        let data = &*event.data;
        // An event that has no name is known by the `type` in its data.
        let name = match event.name {
            b"" => parse::<Typed>(data).unwrap_or_default().kind.as_bytes(),
            name => name,
        };
        match name {
            b"" | b"ping" => return,
            b"content_block_delta" => self.estimate.add_delta(data),
            b"content_block_start" => self.start_block(data),
            b"content_block_stop" => self.is_thinking = false,
            b"message_start" => self.start_message(data),
            b"message_delta" => self.take_total(data),
            b"message_stop" => self.is_complete = self.has_total,
            b"error" => self.fail(data),
            _ => {}
        }
        self.has_event = true;
        self.has_content |= !matches!(name, b"message_start" | b"content_block_start" | b"error");
    }

    fn start_message(&mut self, data: &[u8]) {
        if let Some(MessageStart { message }) = parse(data) {
            self.usage.get_or_insert_default().update(message.usage);
        }
    }

    fn take_total(&mut self, data: &[u8]) {
        if let Some(WithUsage { usage }) = parse(data) {
            self.usage.get_or_insert_default().update(usage);
            self.has_total = true;
        }
    }

    fn start_block(&mut self, data: &[u8]) {
        let kind = parse::<BlockStart>(data).map_or("", |start| start.content_block.kind);
        self.is_thinking = matches!(kind, "thinking" | "redacted_thinking");
        // These blocks start empty, and all that they hold comes in deltas.
        self.has_content |= !matches!(kind, "text" | "thinking");
        // The suffix also matches calls of server tools and MCP tools.
        if kind.ends_with("tool_use") {
            self.estimate.add_tool_call();
        }
    }

    fn fail(&mut self, data: &[u8]) {
        let kind = parse::<ErrorEvent>(data).map_or("api_error", |event| event.error.kind);
        self.error.get_or_insert(StreamError {
            kind: kind.to_owned(),
            first: !self.has_event,
            throttle: classify_event(kind, data),
        });
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    serde_json::from_slice(json).ok()
}

#[derive(Default, Deserialize)]
struct Typed<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
}

#[derive(Deserialize)]
struct WithUsage {
    usage: Report,
}

#[derive(Deserialize)]
struct MessageStart {
    message: WithUsage,
}

#[derive(Deserialize)]
struct BlockStart<'a> {
    #[serde(borrow)]
    content_block: Typed<'a>,
}

#[derive(Deserialize)]
struct ErrorEvent<'a> {
    #[serde(borrow)]
    error: Typed<'a>,
}
