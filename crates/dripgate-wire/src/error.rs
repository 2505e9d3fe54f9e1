//! An error for a caller. Its [`Protocol`](crate::protocol::Protocol) gives it a shape on the wire.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};

use crate::headers;

pub(crate) const RAMP_CODE: &str = "ramp_limit_exceeded";
pub(crate) const TIER_SPEND_CODE: &str = "enforced_spend_limit_reached";

/// The API answers an overload with this status, which no standard names.
pub(crate) const OVERLOADED: StatusCode = match StatusCode::from_u16(529) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

/// Who gives an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaker {
    /// The emulator answers, and says only what the real API would.
    Provider,
    /// The gateway answers. It names itself, and gives more exact advice on retrying.
    Gateway,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub status: StatusCode,
    /// The kind becomes the body's `error.type`.
    pub kind: &'static str,
    pub message: String,
    /// The code becomes the body's `error.details.error_code`.
    pub code: Option<&'static str>,
    pub retry_after: Option<Duration>,
    /// This becomes the `x-should-retry` header, which SDKs obey before they look at the status.
    pub should_retry: Option<bool>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> ApiError {
        let kind = kind_of(status);
        let message = message.into();
        ApiError { status, kind, message, code: None, retry_after: None, should_retry: None }
    }

    /// A 400, which blames the request.
    pub fn invalid(message: impl Into<String>) -> ApiError {
        ApiError::new(StatusCode::BAD_REQUEST, message)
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
}

/// Returns the `error.type` that the API gives with `status`.
pub(crate) fn kind_of(status: StatusCode) -> &'static str {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statuses_without_a_type_of_their_own_take_that_of_their_class() {
        assert_eq!(kind_of(StatusCode::METHOD_NOT_ALLOWED), "invalid_request_error");
        assert_eq!(kind_of(StatusCode::BAD_GATEWAY), "api_error");
        assert_eq!(kind_of(StatusCode::SERVICE_UNAVAILABLE), "api_error");
    }
}
