//! What a reply's events, or its one JSON message, have told us.

use dripgate_core::Tokens;
use memchr::memmem;

use super::StreamError;
use super::output::OutputEstimate;
use super::server_tools::ServerToolWork;
use super::shapes::{BlockStart, Content, ErrorEvent, Fallback, Message, Typed, parse};
use super::sse::{Event, MAX_EVENT};
use crate::catalog::Tokenizer;
use crate::classify::classify_event;
use crate::price;
use crate::usage::Usage;

/// A request can name only a few fallback models, so further ones are not remembered.
const MOST_FALLBACKS: usize = 16;

pub(super) struct Progress {
    pub usage: Option<Usage>,
    /// This is `usage` with an estimate of the server tools' work, until the stream reports that.
    pub usage_with_tools: Option<Usage>,
    pub error: Option<StreamError>,
    pub has_event: bool,
    pub has_content: bool,
    pub has_stopped: bool,
    pub is_complete: bool,
    pub is_thinking: bool,
    /// The usage holds the output's total, and not just the first few tokens.
    has_total: bool,
    estimate: OutputEstimate,
    tools: ServerToolWork,
    /// These models refused in a category that is not billed, and a fallback model took over.
    unbilled_models: Vec<String>,
}

impl Progress {
    pub fn new(tokenizer: Tokenizer) -> Progress {
        Progress {
            usage: None,
            usage_with_tools: None,
            error: None,
            has_event: false,
            has_content: false,
            has_stopped: false,
            is_complete: false,
            is_thinking: false,
            has_total: false,
            estimate: OutputEstimate::new(tokenizer),
            tools: ServerToolWork::default(),
            unbilled_models: Vec::new(),
        }
    }

    pub fn output_so_far(&self) -> u64 {
        let reported = self.usage.as_ref().map_or(0, |usage| usage.tokens().output);
        if self.has_total { reported } else { reported.max(self.estimate.tokens()) }
    }

    pub fn whole_message(&mut self, json: &[u8]) {
        let Some(message) = Message::parse(json) else { return };
        // The content is read only where a fallback may have happened, because it can be long.
        if message.usage.has_iterations()
            && let Some(Content { content }) = parse(json)
        {
            content.into_iter().for_each(|block| self.fall_back(block));
        }
        self.take_total(message);
        // An upstream that reports nothing but zeros does not count.
        self.is_complete = self
            .usage
            .as_ref()
            .is_some_and(|usage| usage.tokens() != Tokens::default() || usage.web_searches > 0);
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
            b"message_start" => {
                if let Some(message) = Message::parse_start(data) {
                    self.usage.get_or_insert_default().update(message.usage, message.model);
                }
            }
            b"message_delta" => {
                if let Some(message) = Message::parse(data) {
                    self.take_total(message);
                }
            }
            b"message_stop" => {
                self.has_stopped = true;
                self.is_complete = self.has_total;
            }
            b"error" => self.fail(data),
            _ => {}
        }
        self.has_event = true;
        self.has_content |= !matches!(name, b"message_start" | b"content_block_start" | b"error");
    }

    fn take_total(&mut self, message: Message) {
        // Some compatible upstreams report zero for what they do not count.
        self.has_total |= message.usage.has_output() || self.estimate.tokens() == 0;
        self.usage_with_tools = None;
        let refusal = message.refusal();
        let usage = self.usage.get_or_insert_default();
        usage.update(message.usage, message.model);
        for model in &self.unbilled_models {
            usage.waive_refusal_by(model);
        }
        if let Some(refusal) = refusal
            && self.has_total
            && price::is_unbilled_refusal(refusal.category.as_deref())
        {
            usage.waive_last_refusal();
        }
    }

    fn start_block(&mut self, data: &[u8]) {
        let kind = parse::<BlockStart<Typed>>(data).map_or("", |start| start.content_block.kind);
        self.is_thinking = matches!(kind, "thinking" | "redacted_thinking");
        // These blocks start empty, and all that they hold comes in deltas.
        self.has_content |= !matches!(kind, "text" | "thinking");
        // The suffix also matches calls of server tools and MCP tools.
        if kind.ends_with("tool_use") {
            self.estimate.add_tool_call();
        }
        // Only a tool's result can be so long that its event is cut, and cannot be parsed.
        if kind.ends_with("_tool_result") || data.len() > MAX_EVENT / 2 {
            self.tools.add_result(data.len(), self.estimate.tokens());
            // A search that fails is not billed.
            if kind == "web_search_tool_result"
                && memmem::find(data, br#""web_search_tool_result_error""#).is_none()
            {
                self.tools.add_web_search();
            }
            self.estimate_tools();
        } else {
            self.tools.end_round();
        }
        if kind == "fallback"
            && let Some(BlockStart { content_block }) = parse(data)
        {
            self.fall_back(content_block);
            self.estimate_tools();
        }
    }

    fn estimate_tools(&mut self) {
        if !self.has_total {
            self.usage_with_tools = self.tools.added_to(self.usage.get_or_insert_default());
        }
    }

    fn fall_back(&mut self, block: Fallback) {
        let Fallback { from: Some(from), to: Some(to), trigger } = block else { return };
        self.usage.get_or_insert_default().model = Some(to.model);
        if let Some(refusal) = trigger
            && price::is_unbilled_refusal(refusal.category.as_deref())
            && self.unbilled_models.len() < MOST_FALLBACKS
        {
            self.unbilled_models.push(from.model);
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
