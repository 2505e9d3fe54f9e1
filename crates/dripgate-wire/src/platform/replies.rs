//! The parts from which providers build their translation of replies.

use std::time::Duration;

use bytes::Bytes;
use dripgate_core::Throttle;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde_json::Value;

use super::Platform;
use super::event_stream::{self, EventsToSse};
use super::provider::{Capabilities, Vocabulary};
use crate::classify::classify;
use crate::error::{ApiError, OVERLOADED};
use crate::headers::{REQUEST_ID, retry_after, set_retry_after, text};
use crate::short_reply::{self, error_message, number_after};

/// Only the providers that have limit headers send the headers that start like this.
const LIMIT_HEADERS: [&str; 3] = ["anthropic-", "retry-after", "x-should-retry"];

/// Lists every provider's vocabulary, with the Claude API's first.
fn vocabularies() -> impl Iterator<Item = Vocabulary> {
    Platform::ALL.into_iter().map(|platform| platform.provider().vocabulary())
}

/// Gives a reply the Claude API's headers. Returns a decoder if its body is an AWS event stream.
pub(super) fn decode_headers(headers: &mut HeaderMap) -> Option<EventsToSse> {
    let id = vocabularies().find_map(|vocabulary| headers.get(vocabulary.request_id_header));
    if let Some(id) = id.cloned() {
        headers.insert(REQUEST_ID, id);
    }
    for vocabulary in vocabularies() {
        remove_headers(headers, vocabulary.private_headers);
    }
    if !text(headers, CONTENT_TYPE)?.starts_with(event_stream::CONTENT_TYPE) {
        return None;
    }
    describe_new_body(headers, "text/event-stream; charset=utf-8");
    Some(EventsToSse::new(text(headers, REQUEST_ID).unwrap_or_default()))
}

/// Gives an error the Claude API's status and envelope, unless it has them already.
pub(super) fn decode_error(provider_name: &str, reply: &mut Response<Bytes>) {
    let status = reply.status();
    let json = short_reply::parse(reply.headers(), reply.body());
    let has_envelope = json["type"] == "error" && json["error"]["type"].is_string();
    let is_denial = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    if status.is_success() || (has_envelope && !is_denial) {
        return;
    }
    let fallback = format!("The upstream ({provider_name}) answered {status}.");
    let mut message = error_message(&json).unwrap_or(&fallback);
    if is_denial {
        // After its first line, AWS's complaint about a signature quotes the session token.
        message = message.lines().next().unwrap_or(message);
    }
    if retry_after(reply.headers()).is_none()
        && let Some(seconds) = number_after("Please wait ", message)
    {
        set_retry_after(reply.headers_mut(), Duration::from_secs(seconds), false);
    }
    let error = ApiError::new(claude_api_status(status), message);
    let body = error.body(text(reply.headers(), REQUEST_ID).unwrap_or_default());
    *reply.status_mut() = error.status;
    describe_new_body(reply.headers_mut(), "application/json");
    *reply.body_mut() = body.into();
}

fn claude_api_status(status: StatusCode) -> StatusCode {
    match status {
        StatusCode::SERVICE_UNAVAILABLE => OVERLOADED,
        // Bedrock answers 408 for a model that timed out, and 424 for one that failed.
        StatusCode::REQUEST_TIMEOUT => StatusCode::GATEWAY_TIMEOUT,
        StatusCode::FAILED_DEPENDENCY => StatusCode::INTERNAL_SERVER_ERROR,
        status => status,
    }
}

pub(super) fn lacks_model(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> bool {
    if !matches!(status.as_u16(), 400 | 403 | 404) {
        return false;
    }
    let json = short_reply::parse(headers, body);
    let message = error_message(&json).unwrap_or_default().to_ascii_lowercase();
    // A validation error reads `field: problem`, and the caller chose the field's name.
    if status == StatusCode::BAD_REQUEST && message.contains(": ") {
        return false;
    }
    let mut phrases = vocabularies().flat_map(|vocabulary| vocabulary.missing_model_phrases);
    phrases.any(|phrase| message.starts_with(phrase))
}

/// Gives one of the emulator's replies the headers that a provider would send.
pub(super) fn encode_headers(
    capabilities: Capabilities,
    vocabulary: Vocabulary,
    headers: &mut HeaderMap,
) {
    if !capabilities.limit_headers {
        remove_headers(headers, &LIMIT_HEADERS);
    }
    if let Some(id) = headers.get(REQUEST_ID).cloned() {
        headers.insert(vocabulary.request_id_header, id);
    }
}

/// Tells which limit one of the emulator's replies names, if the reply is a 429.
pub(super) fn rate_limit_in(reply: &Response<Bytes>) -> Option<Throttle> {
    if reply.status() != StatusCode::TOO_MANY_REQUESTS {
        return None;
    }
    classify(reply.status(), reply.headers(), reply.body())
}

/// Returns the message of one of the emulator's errors.
pub(super) fn message_in(reply: &Response<Bytes>) -> String {
    let json = short_reply::parse(reply.headers(), reply.body());
    error_message(&json).unwrap_or_default().to_owned()
}

/// A cloud's front end raises these errors in its own shape. The others come from the model's
/// server, and keep the Claude API's shape.
pub(super) fn is_raised_by_front_end(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403 | 404)
}

pub(super) fn set_json_body(reply: &mut Response<Bytes>, body: &Value) {
    describe_new_body(reply.headers_mut(), "application/json");
    *reply.body_mut() = body.to_string().into();
}

/// Makes the headers true of a body that replaces the one they came with.
pub(super) fn describe_new_body(headers: &mut HeaderMap, content_type: &'static str) {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.remove(CONTENT_LENGTH);
    headers.remove(CONTENT_ENCODING);
}

fn remove_headers(headers: &mut HeaderMap, prefixes: &[&str]) {
    let has_prefix = |name: &&HeaderName| prefixes.iter().any(|it| name.as_str().starts_with(it));
    let names: Vec<HeaderName> = headers.keys().filter(has_prefix).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}
