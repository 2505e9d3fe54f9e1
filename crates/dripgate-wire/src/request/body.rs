//! Reads the top level of a request.

use std::sync::Arc;

use super::block::{CacheControl, Digest, MAX_BLOCKS, extend_bounded, push_bounded};
use super::content::{Content, Message, read_content};
use super::json::{ObjectReader, Shape, Text, Value, WalkResult};
use super::segment::Segment;
use super::tool::Tool;
use super::{OtherModel, ScanError, ScannedRequest, string};
use crate::estimate::Term;
use crate::feature::Feature;
use crate::objects::ObjectKind;
use crate::thread::{MessageId, ThreadUse};
use crate::user;

/// These keys decide what a request costs or where it may go, so each may appear only once.
const UNIQUE_KEYS: [&str; 11] = [
    "inference_geo",
    "max_completion_tokens",
    "max_tokens",
    "messages",
    "model",
    "speed",
    "stream",
    "stream_options",
    "system",
    "thread",
    "tools",
];

/// These keys add nothing to the prompt. Any unknown key is counted as text, so that a new feature
/// of the API is not free.
const FREE_KEYS: [&str; 5] =
    ["anthropic_beta", "anthropic_version", "context_management", "service_tier", "stop_sequences"];
/// A request may name this many models beside its own.
const MOST_OTHER_MODELS: usize = 16;
/// Room is made for the blocks as if each had this many bytes, because growing their list would copy it.
const USUAL_BLOCK_BYTES: usize = 512;
const SAMPLING_KEYS: [&str; 3] = ["temperature", "top_k", "top_p"];

#[derive(Default)]
pub(super) struct Body {
    pub request: ScannedRequest,
    seen: [bool; UNIQUE_KEYS.len()],
    /// The walk goes on after this error, so that malformed JSON is reported before it.
    first_error: Option<ScanError>,
}

impl Body {
    pub fn finish(mut self) -> Result<ScannedRequest, ScanError> {
        let request = &mut self.request;
        request.layout.finish(request.fast);
        request.needs |= request.layout.needs();
        request.needs.set(Feature::FastMode, request.fast);
        request.needs.set(Feature::Threads, request.thread.is_some());
        let has_preamble =
            !request.layout.system.blocks.is_empty() || !request.layout.tools.blocks.is_empty();
        if has_preamble && matches!(request.thread, Some(ThreadUse::Continue(_))) {
            request.flaw = Some("thread: a continuation must omit system and tools");
        }
        match self.first_error {
            Some(error) => Err(error),
            None => Ok(self.request),
        }
    }

    pub fn note_key(&mut self, key: &[u8]) {
        if let Some(index) = UNIQUE_KEYS.iter().position(|unique| unique.as_bytes() == key)
            && std::mem::replace(&mut self.seen[index], true)
        {
            self.first_error.get_or_insert(ScanError::RepeatedKey(UNIQUE_KEYS[index]));
        }
    }

    /// Passes `value` on, and notes an error if it is `None`.
    pub fn require<T>(
        &mut self,
        key: &'static str,
        expected: &'static str,
        value: Option<T>,
    ) -> Option<T> {
        if value.is_none() {
            self.first_error.get_or_insert(ScanError::WrongType { key, expected });
        }
        value
    }

    /// Reads a top-level field that is needed only as text.
    fn read_other(&mut self, key: &[u8], is_string: bool, text: &[u8]) {
        // A number or a boolean in quotes has the wrong type.
        let literal = || if is_string { None } else { str::from_utf8(text).ok() };
        match key {
            b"model" => {
                let name = is_string.then(|| string::decode(text));
                self.request.model = self.require("model", "a string", name);
            }
            b"max_tokens" => {
                let count = literal().and_then(|digits| digits.parse().ok());
                self.request.max_tokens =
                    self.require("max_tokens", "a non-negative integer", count);
            }
            b"stream" => {
                let flag = literal().and_then(|word| word.parse().ok());
                self.request.stream = self.require("stream", "a boolean", flag) == Some(true);
            }
            b"speed" => self.request.fast = text == b"fast",
            b"inference_geo" => {
                self.request.us_only = text == b"us";
                self.request.needs |= Feature::InferenceGeo.into();
            }
            b"mcp_servers" if text == b"[]" => {}
            b"mcp_servers" => self.request.needs |= Feature::McpServers.into(),
            b"fallbacks" => self.add_fallback(OtherModel::default()),
            b"fallback_credit_token" => self.request.needs |= Feature::Fallbacks.into(),
            b"output_format" => self.add_output_schema(text),
            _ if FREE_KEYS.iter().any(|free| free.as_bytes() == key) => {}
            _ => match SAMPLING_KEYS.into_iter().find(|name| name.as_bytes() == key) {
                Some(name) => self.request.sampling_key = self.request.sampling_key.or(Some(name)),
                None => self.request.layout.tail.add_text(text),
            },
        }
    }

    fn add_fallback(&mut self, model: OtherModel) {
        self.request.needs |= Feature::Fallbacks.into();
        self.add_other_model(model);
    }

    fn add_other_model(&mut self, model: OtherModel) {
        if model.is_ambiguous {
            self.first_error.get_or_insert(ScanError::RepeatedKey("model"));
        } else if self.request.other_models.len() == MOST_OTHER_MODELS {
            self.first_error.get_or_insert(ScanError::TooManyModels(MOST_OTHER_MODELS));
        } else {
            self.request.other_models.push(model);
        }
    }

    fn add_tools(&mut self, segment: &Segment) {
        for model in &segment.other_models {
            self.add_other_model(model.clone());
        }
        extend_bounded(&mut self.request.layout.tools.blocks, &segment.blocks);
    }

    fn read_messages(&mut self, list: Value) -> WalkResult<()> {
        let layout = &mut self.request.layout;
        let likely_blocks = list.bytes_left() / USUAL_BLOCK_BYTES;
        layout.messages.blocks.reserve(likely_blocks.min(MAX_BLOCKS));
        let count = self.request.messages.insert(0);
        list.for_each_segment::<Message>(|segment| {
            *count += segment.messages;
            layout.add_messages(segment);
        })
    }

    fn read_thread(&mut self, thread: ThreadField) {
        // Whatever else it says, a request that names an earlier message may bring in its history.
        let wanted = thread.previous.map_or(ThreadUse::Create, ThreadUse::Continue);
        let type_name: &[u8] = if wanted == ThreadUse::Create { b"create" } else { b"continue" };
        if *thread.type_name != *type_name {
            self.request.flaw =
                Some("thread: must be create, or continue with a previous_message_id");
        }
        self.request.thread = Some(wanted);
    }

    fn read_setting(&mut self, key: &[u8], setting: Setting) {
        let layout = &mut self.request.layout;
        match (key, &*setting.type_name) {
            // These two settings are the defaults, so they hash as if the key were left out.
            (b"thinking", b"disabled") => return,
            (b"tool_choice", b"auto") if setting.fields == 1 => return,
            (b"thinking", b"enabled") => layout.messages.preamble.add(Term::ThinkingEnabled, 1),
            (b"tool_choice", b"any" | b"tool") => layout.forces_tool = true,
            _ => {}
        }
        layout.messages.settings.add_nested(key, setting.digest);
        if let Some(format) = setting.format {
            self.add_output_schema(&format);
        }
    }

    fn add_output_schema(&mut self, format: &[u8]) {
        let section = &mut self.request.layout.messages;
        section.settings.add(b"format", format);
        section.preamble.add(Term::OutputSchema, 1);
        section.preamble.add_schema(Term::OutputSchemaByte, format);
    }
}

impl<'a> ObjectReader<'a> for Body {
    /// Nulls are read because a null also counts as a repeat of its key.
    const READS_NULLS: bool = true;

    fn read(&mut self, key: &[u8], mut value: Value<'_, 'a>) -> WalkResult<()> {
        self.note_key(key);
        if self.first_error.is_some() {
            // A body that repeats a short list many times would cost a lookup for each.
            value.stop_using_cache();
        }
        let layout = &mut self.request.layout;
        match (key, value.shape) {
            (_, Shape::Null) => value.skip()?,
            (b"tools", Shape::Objects) => {
                value.for_each_segment::<Tool>(|segment| self.add_tools(segment))?
            }
            (b"fallbacks", Shape::Objects) => value.for_each(|model| self.add_fallback(model))?,
            (b"metadata", _) => self.request.user = value.object::<Metadata>()?.user,
            (b"system", Shape::Objects) => value.for_each_segment::<Content>(|segment| {
                extend_bounded(&mut layout.system.blocks, &segment.blocks);
            })?,
            (b"system", _) => {
                read_content(value, |block| push_bounded(&mut layout.system.blocks, block))?;
            }
            (b"messages", Shape::Objects) => self.read_messages(value)?,
            (b"cache_control", _) => layout.automatic = Some(value.object::<CacheControl>()?.ttl),
            (b"container", shape) => {
                self.request.needs |= Feature::Containers.into();
                if shape == Shape::Object {
                    value.object::<Container>()?;
                } else {
                    value.object_id(ObjectKind::Container)?;
                }
            }
            (b"thread", _) => self.read_thread(value.object()?),
            (b"thinking" | b"tool_choice" | b"output_config", _) => {
                self.read_setting(key, value.object()?);
            }
            (_, shape) => self.read_other(key, shape == Shape::String, &value.text()?),
        }
        Ok(())
    }
}

/// The value of `thinking`, `tool_choice` or `output_config`. A change to any of them misses the
/// cache of the messages.
#[derive(Default)]
struct Setting<'a> {
    digest: Digest,
    fields: usize,
    type_name: Text<'a>,
    format: Option<Text<'a>>,
}

impl<'a> ObjectReader<'a> for Setting<'a> {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        let text = value.text()?;
        self.digest.add(key, &text);
        self.fields += 1;
        match key {
            b"type" => self.type_name = text,
            b"format" => self.format = Some(text),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
struct ThreadField<'a> {
    type_name: Text<'a>,
    previous: Option<MessageId>,
}

impl<'a> ObjectReader<'a> for ThreadField<'a> {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        match key {
            b"type" => self.type_name = value.text()?,
            b"previous_message_id" => {
                self.previous = Some(MessageId::of(&value.object_id(ObjectKind::Thread)?))
            }
            _ => value.skip()?,
        }
        Ok(())
    }
}

/// The long form of `container`, which can also list skills.
#[derive(Default)]
struct Container;

impl<'a> ObjectReader<'a> for Container {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        if key == b"id" { value.object_id(ObjectKind::Container).map(drop) } else { value.skip() }
    }
}

#[derive(Default)]
struct Metadata {
    user: Option<Arc<str>>,
}

impl<'a> ObjectReader<'a> for Metadata {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        if key != b"user_id" {
            return value.skip();
        }
        self.user = read_user(value)?;
        Ok(())
    }
}

/// Reads the value that names a request's user.
pub(super) fn read_user(value: Value) -> WalkResult<Option<Arc<str>>> {
    let text = value.text()?;
    if text.len() > user::LONGEST_READ {
        return Ok(None);
    }
    Ok(user::name_in_metadata(&string::decode(&text)))
}
