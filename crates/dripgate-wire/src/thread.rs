//! Message threads, in which the upstream keeps a conversation and a request sends only its new turn.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde::Deserialize;
use twox_hash::XxHash3_64;

use crate::error::ApiError;
use crate::short_reply;

/// The API keeps a thread for this long after its last use.
pub const LIFETIME: Duration = Duration::from_mins(5);

/// A hash of a message's id, which has the same size whatever an upstream or a caller sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "String")]
pub struct MessageId(u64);

impl MessageId {
    pub fn of(id: &[u8]) -> MessageId {
        MessageId(XxHash3_64::oneshot(id))
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl From<String> for MessageId {
    fn from(id: String) -> MessageId {
        MessageId::of(id.as_bytes())
    }
}

/// What a request's `thread` field asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadUse {
    Create,
    /// The request goes on from the reply that had this id.
    Continue(MessageId),
}

/// The size of the conversation that a thread holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ThreadSize {
    /// All tokens of the last turn's prompt and reply.
    pub tokens: u64,
    /// The part of `tokens` that the last turn read from the prompt cache or wrote to it.
    pub cached: u64,
}

/// The errors about threads. The SDKs know each by its code, and recover from all but the mismatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadError {
    NotFound,
    AlreadyContinued,
    ContinueInFlight,
    FingerprintMismatch,
    UnsupportedRequest,
}

impl ThreadError {
    pub fn code(self) -> &'static str {
        match self {
            ThreadError::NotFound => "thread_not_found",
            ThreadError::AlreadyContinued => "thread_already_continued",
            ThreadError::ContinueInFlight => "thread_continue_in_flight",
            ThreadError::FingerprintMismatch => "thread_fingerprint_mismatch",
            ThreadError::UnsupportedRequest => "thread_unsupported_request",
        }
    }

    /// Tells whether an upstream's error is this one.
    pub fn is_in(self, headers: &HeaderMap, body: &[u8]) -> bool {
        let json = short_reply::parse(headers, body);
        short_reply::error_object(&json)["details"]["error_code"] == self.code()
    }
}

/// The codes and statuses are the API's, and the messages are ours.
impl From<ThreadError> for ApiError {
    fn from(error: ThreadError) -> ApiError {
        let message = match error {
            ThreadError::NotFound => "No thread was found for previous_message_id.",
            ThreadError::AlreadyContinued => "previous_message_id has already been continued.",
            ThreadError::ContinueInFlight => "Another request is continuing previous_message_id.",
            ThreadError::FingerprintMismatch => "The thread was created with another model.",
            ThreadError::UnsupportedRequest => "This request cannot use a thread.",
        };
        let status = match error {
            ThreadError::NotFound => StatusCode::NOT_FOUND,
            _ => StatusCode::BAD_REQUEST,
        };
        ApiError { code: Some(error.code()), ..ApiError::new(status, message) }
    }
}
