//! The scan reads a Messages request once, from start to end, and keeps what the limits need:
//! settings, counts and hashes. It keeps no text of the prompt.
//!
//! Its input is the whole body, which may be anything. `json` walks it without building a tree, and
//! shows each object's fields to a reader: `body` for the top level, `tool` for a tool definition,
//! and `content` for a message. Each tool and each content block becomes a `Block`, which holds a
//! digest for the prompt cache and term counts for the estimate. `layout` then puts the blocks in
//! the order in which the model reads them. `chat` reads a Chat Completions request into the same
//! layout. `scan_cache` spares reading again what an earlier request has already sent.
//!
//! The invariant is that two spellings of one request give the same result. White space, the choice
//! of escapes and the order of a block's own fields change neither the counts nor the digests. The
//! result does not depend on the model either, since `model` may be the last key;
//! [`ScannedRequest::prompt`] applies the model afterwards.
//!
//! Time is linear in the size of the body. `MAX_DEPTH` bounds the stack, `MAX_BLOCKS` bounds the
//! blocks that are kept, and `image` and `pdf` bound how much of a file they open.

mod block;
mod body;
mod chat;
mod content;
mod image;
mod json;
mod layout;
mod other_model;
mod pdf;
mod scan_cache;
mod segment;
mod string;
#[cfg(test)]
mod tests;
mod tool;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Model, UNKNOWN_POOL};
use crate::estimate::{Prompt, TermCounts};
use crate::feature::Features;
use crate::objects::ObjectId;
use crate::thread::ThreadUse;
use layout::Layout;
pub use other_model::OtherModel;
pub use scan_cache::ScanCache;

/// The Claude API refuses a request whose body is larger than this, before or after decoding.
pub const MAX_BODY_BYTES: usize = 128 << 20;

/// Why a body cannot be metered. The message is meant for the caller, and quotes none of the body.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScanError {
    #[error("The request body is not valid JSON: {0}.")]
    Malformed(String),
    #[error("The request body is not valid JSON: invalid UTF-8 at byte {0}.")]
    NotUtf8(usize),
    #[error("The request body must be a JSON object.")]
    NotAnObject,
    #[error("The request body is nested too deeply.")]
    TooDeep,
    #[error("A list of objects holds something else at line {line} column {column}.")]
    MixedList { line: usize, column: usize },
    /// A repeat is refused because the upstream might read the other value, and serve what was
    /// never metered.
    #[error("{0}: this key appears more than once.")]
    RepeatedKey(&'static str),
    #[error("A request may name at most {0} models in its fallbacks and tools.")]
    TooManyModels(usize),
    #[error("A request may name at most {0} files.")]
    TooManyObjects(usize),
    #[error("{key}: must be {expected}.")]
    WrongType { key: &'static str, expected: &'static str },
}

/// What the scan keeps of a request.
#[derive(Clone, Debug, Default)]
pub struct ScannedRequest {
    pub model: Option<String>,
    pub other_models: Vec<OtherModel>,
    pub user: Option<Arc<str>>,
    pub max_tokens: Option<u64>,
    pub stream: bool,
    /// The request's `speed` is `"fast"`.
    pub fast: bool,
    /// The request's `inference_geo` is `"us"`.
    pub us_only: bool,
    /// This is the number of messages, or `None` if `messages` is not a list of objects.
    pub messages: Option<usize>,
    /// The request can be served only where these features exist.
    pub needs: Features,
    pub thread: Option<ThreadUse>,
    /// The files, containers and threads that the request names.
    pub named: BTreeSet<ObjectId>,
    /// The request asks for a stream that would report no usage, as only a chat request can.
    pub omits_usage: bool,
    /// This names the first of `temperature`, `top_p` and `top_k` that a Messages request has.
    pub sampling_key: Option<&'static str>,
    /// This is what the Claude API would refuse the request for, whatever its version.
    flaw: Option<&'static str>,
    layout: Layout,
}

/// Reads the body of a Messages or `count_tokens` request.
pub fn scan(body: &[u8]) -> Result<ScannedRequest, ScanError> {
    scan_with(body, None)
}

/// As [`scan`], which is quicker for a request that repeats much of one that `cache` has seen.
pub fn scan_with(body: &[u8], cache: Option<&ScanCache>) -> Result<ScannedRequest, ScanError> {
    let (reader, named) = json::read_body::<body::Body>(body, cache)?;
    Ok(ScannedRequest { named, ..reader.finish()? })
}

/// Reads the body of a Chat Completions request.
pub fn scan_chat(body: &[u8]) -> Result<ScannedRequest, ScanError> {
    let (reader, named) = json::read_body::<chat::ChatBody>(body, None)?;
    Ok(ScannedRequest { named, ..reader.finish()? })
}

impl ScannedRequest {
    /// Returns the prompt as `model` would count and cache it.
    pub fn prompt(&self, model: &Model) -> Prompt {
        // Unknown models share a catalog entry, but not a cache.
        let name = match &self.model {
            Some(own_name) if model.id == UNKNOWN_POOL => own_name,
            _ => &model.id,
        };
        self.layout.prompt(model, name)
    }

    /// Returns the counts behind [`ScannedRequest::prompt`], to which the estimator's weights are fitted.
    pub fn term_counts(&self, model: &Model) -> TermCounts {
        self.layout.term_counts(model)
    }

    /// Returns the message with which the Claude API would refuse the request, as far as the scan
    /// can tell.
    pub fn flaw(&self) -> Option<&'static str> {
        match self.messages {
            None => Some("messages: Field required"),
            Some(0) => Some("messages: at least one message is required"),
            Some(_) => self.flaw.or(self.cache_error()),
        }
    }

    /// Returns the message with which the API would refuse this request's `cache_control` markers,
    /// if it would.
    pub fn cache_error(&self) -> Option<&'static str> {
        self.layout.cache_error()
    }
}
