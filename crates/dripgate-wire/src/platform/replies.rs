//! For the gateway: a platform's replies, in the Claude API's shapes.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::{Call, EVENT_STREAM, EventsToSse, Platform, REQUEST_ID};
use crate::classify::{figure_after, small_json};
use crate::error::{ApiError, OVERLOADED};
use crate::headers::{retry_after, set_retry_after, text};

/// The clouds' own headers, which may tell of the account behind the gateway.
const NATIVE_HEADERS: [&str; 5] = ["x-amz", "x-goog", "x-ms-", "apim-", "azureml-"];

/// How an error begins when the model is not there, or the account may not use it.
const NO_SUCH_MODEL: [&str; 7] = [
    "model: ",
    // Bedrock
    "the provided model identifier is invalid",
    "invocation of model id ",
    "you don't have access to the model",
    "the model '",
    // Vertex
    "publisher model ",
    // Foundry
    "the api deployment ",
];

impl Platform {
    /// Rewrites a reply's headers. Returns a decoder if its body is Bedrock's event stream.
    pub fn plain_headers(self, headers: &mut HeaderMap) -> Option<EventsToSse> {
        let ids = [REQUEST_ID, "x-amzn-requestid", "apim-request-id"];
        if let Some(id) = ids.into_iter().find_map(|name| headers.get(name).cloned()) {
            headers.insert(REQUEST_ID, id);
        }
        remove_headers(headers, &NATIVE_HEADERS);
        if !text(headers, CONTENT_TYPE)?.starts_with(EVENT_STREAM) {
            return None;
        }
        replace_body(headers, "text/event-stream; charset=utf-8");
        Some(EventsToSse::new(text(headers, REQUEST_ID).unwrap_or_default()))
    }

    /// A successful reply to `call` must be read whole, for [`Platform::plain_reply`].
    pub fn rewrites_reply(self, call: Call) -> bool {
        self == Platform::BedrockRuntime && call == Call::Count
    }

    /// Rewrites the status and body of an error, or of a count. One that is in the Claude API's
    /// shape already is left alone.
    pub fn plain_reply(self, reply: &mut Response<Bytes>) {
        let json = small_json(reply.headers(), reply.body());
        let body = if let Some(count) = json.get("inputTokens") {
            json!({"input_tokens": count}).to_string().into_bytes()
        } else if reply.status().is_success() || is_plain(reply.status(), &json) {
            return;
        } else {
            let error = self.plain_error(reply.status(), &json);
            *reply.status_mut() = error.status;
            if let (Some(wait), None) = (error.retry_after, retry_after(reply.headers())) {
                set_retry_after(reply.headers_mut(), wait, false);
            }
            error.body(text(reply.headers(), REQUEST_ID).unwrap_or_default())
        };
        replace_body(reply.headers_mut(), "application/json");
        *reply.body_mut() = body.into();
    }

    fn plain_error(self, status: StatusCode, json: &Value) -> ApiError {
        let silent = format!("The upstream ({self}) answered {status}.");
        let message = message_of(json).unwrap_or(&silent);
        // After its first line, AWS's complaint about a signature quotes the session token.
        let message = message.lines().next().filter(|_| is_denial(status)).unwrap_or(message);
        let wait = figure_after("Please wait ", message).map(Duration::from_secs);
        ApiError { retry_after: wait, ..ApiError::new(plain_status(status), message) }
    }
}

/// Whether an error says that the upstream does not have the model that it was asked for.
pub fn lacks_model(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> bool {
    if !matches!(status.as_u16(), 400 | 403 | 404) {
        return false;
    }
    let json = small_json(headers, body);
    let message = message_of(&json).unwrap_or_default().to_ascii_lowercase();
    // A validation error reads `field: problem`, and the caller chose the field's name.
    let is_validation = status == StatusCode::BAD_REQUEST && message.contains(": ");
    !is_validation && NO_SUCH_MODEL.iter().any(|opening| message.starts_with(opening))
}

pub(super) fn message_of(json: &Value) -> Option<&str> {
    // Vertex sometimes wraps the envelope in an array, and Bedrock has no envelope.
    let envelope = json.get(0).unwrap_or(json);
    let error = envelope.get("error").unwrap_or(envelope);
    error["message"].as_str().or(error["Message"].as_str())
}

fn is_plain(status: StatusCode, json: &Value) -> bool {
    json["type"] == "error" && json["error"]["type"].is_string() && !is_denial(status)
}

fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn plain_status(status: StatusCode) -> StatusCode {
    match status {
        StatusCode::SERVICE_UNAVAILABLE => OVERLOADED,
        // Bedrock's statuses for a model that timed out, and for one that failed.
        StatusCode::REQUEST_TIMEOUT => StatusCode::GATEWAY_TIMEOUT,
        StatusCode::FAILED_DEPENDENCY => StatusCode::INTERNAL_SERVER_ERROR,
        status => status,
    }
}

pub(super) fn remove_headers(headers: &mut HeaderMap, starts: &[&str]) {
    let is_meant = |name: &&HeaderName| starts.iter().any(|start| name.as_str().starts_with(start));
    for name in headers.keys().filter(is_meant).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Makes the headers true of a new body.
pub(super) fn replace_body(headers: &mut HeaderMap, content_type: &'static str) {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.remove(CONTENT_LENGTH);
    headers.remove(CONTENT_ENCODING);
}
