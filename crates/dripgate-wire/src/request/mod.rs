//! Reads a Messages request in one pass. What is kept is settings, counts and hashes: no text.

mod block;
mod body;
mod content;
mod image;
mod json;
mod layout;
mod pdf;
mod string;
#[cfg(test)]
mod tests;
mod tool;

use crate::catalog::{Model, UNKNOWN_POOL};
use crate::estimate::{Prompt, Tally};
use layout::Layout;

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
    /// The upstream might read the other value, and serve what was never metered.
    #[error("{0}: this key appears more than once.")]
    RepeatedKey(&'static str),
    #[error("{key}: must be {expected}.")]
    WrongType { key: &'static str, expected: &'static str },
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub model: Option<String>,
    pub max_tokens: Option<u64>,
    pub stream: bool,
    /// `speed` is `"fast"`.
    pub fast: bool,
    /// `inference_geo` is `"us"`.
    pub us_only: bool,
    /// How many messages there are, if `messages` is a list of them.
    pub messages: Option<usize>,
    layout: Layout,
}

/// Reads the body of a Messages or `count_tokens` request.
pub fn scan(body: &[u8]) -> Result<Request, ScanError> {
    json::read_body::<body::Body>(body)?.finish()
}

impl Request {
    /// The prompt as `model` would count and cache it.
    pub fn prompt(&self, model: &Model) -> Prompt {
        // Unknown models share a catalog entry, but not a cache.
        let own_name = self.model.as_deref().filter(|_| model.id == UNKNOWN_POOL);
        self.layout.prompt(model, own_name.unwrap_or(&model.id))
    }

    /// The counts behind [`Request::prompt`], to which the estimator's weights are fitted.
    pub fn tally(&self, model: &Model) -> Tally {
        self.layout.tally(model)
    }

    /// It has `cache_control` at its top level.
    pub fn caches_automatically(&self) -> bool {
        self.layout.automatic.is_some()
    }

    /// Why the API would answer 400 to this request's `cache_control` markers, if it would.
    pub fn cache_error(&self) -> Option<&'static str> {
        self.layout.cache_error()
    }
}
