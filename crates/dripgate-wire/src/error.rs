//! Errors in the API's own shape.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use serde::Serialize;

use crate::headers;
use crate::refusal::Speaker;

pub(crate) const RAMP_CODE: &str = "ramp_limit_exceeded";
pub(crate) const TIER_SPEND_CODE: &str = "enforced_spend_limit_reached";

/// The API's status for an overload. No standard names it.
pub(crate) const OVERLOADED: StatusCode = match StatusCode::from_u16(529) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub status: StatusCode,
    /// The body's `error.type`.
    pub kind: &'static str,
    pub message: String,
    /// The body's `error.details.error_code`.
    pub code: Option<&'static str>,
    pub retry_after: Option<Duration>,
    /// The `x-should-retry` header, which SDKs obey before they look at the status.
    pub should_retry: Option<bool>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> ApiError {
        let (kind, message) = (kind_of(status), message.into());
        ApiError { status, kind, message, code: None, retry_after: None, should_retry: None }
    }

    pub fn overloaded() -> ApiError {
        ApiError { should_retry: Some(true), ..ApiError::new(OVERLOADED, "Overloaded") }
    }

    /// Sets the headers that say whether and when to try again.
    pub fn write_advice(&self, head: &mut HeaderMap, speaker: Speaker) {
        if let Some(wait) = self.retry_after {
            headers::set_retry_after(head, wait, speaker == Speaker::Gateway);
        }
        if let Some(retry) = self.should_retry {
            let value = HeaderValue::from_static(if retry { "true" } else { "false" });
            head.insert("x-should-retry", value);
        }
    }

    /// The JSON envelope.
    pub fn body(&self, request_id: &str) -> Vec<u8> {
        let details = self.code.map(|error_code| Details { error_code });
        let error = Fault { kind: self.kind, message: &self.message, details };
        // Writing strings to memory cannot fail.
        serde_json::to_vec(&Envelope { error, request_id }).unwrap_or_default()
    }

    /// The envelope as a server-sent event, for a stream that has already begun.
    pub fn event(&self, request_id: &str) -> Vec<u8> {
        [b"event: error\ndata: ", self.body(request_id).as_slice(), b"\n\n"].concat()
    }
}

fn kind_of(status: StatusCode) -> &'static str {
    match status.as_u16() {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        409 => "conflict_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        504 => "timeout_error",
        529 => "overloaded_error",
        400..500 => "invalid_request_error",
        _ => "api_error",
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "error")]
struct Envelope<'a> {
    error: Fault<'a>,
    request_id: &'a str,
}

#[derive(Serialize)]
struct Fault<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    message: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Details<'a>>,
}

#[derive(Serialize)]
struct Details<'a> {
    error_code: &'a str,
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_body_is_the_envelope_of_the_api() {
        let plain = ApiError::new(StatusCode::TOO_MANY_REQUESTS, "a \"b\"\n");
        let body = ApiError { code: Some("some_code"), ..plain }.body("req_1");
        let error = json!({"type": "rate_limit_error", "message": "a \"b\"\n",
                           "details": {"error_code": "some_code"}});
        assert_eq!(
            serde_json::from_slice::<Value>(&body).unwrap(),
            json!({"type": "error", "error": error, "request_id": "req_1"})
        );
    }

    #[test]
    fn an_event_wraps_the_body() {
        let data = r#"{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"},"request_id":"r"}"#;
        let expected = format!("event: error\ndata: {data}\n\n");
        assert_eq!(ApiError::overloaded().event("r"), expected.as_bytes());
    }

    #[test]
    fn statuses_without_a_type_of_their_own_take_that_of_their_class() {
        assert_eq!(kind_of(StatusCode::METHOD_NOT_ALLOWED), "invalid_request_error");
        assert_eq!(kind_of(StatusCode::BAD_GATEWAY), "api_error");
        assert_eq!(kind_of(StatusCode::SERVICE_UNAVAILABLE), "api_error");
    }
}
