//! Fits errors to the way in which Claude Code reads them.

use std::time::Duration;

use bytes::Bytes;
use dripgate_wire::error::ApiError;
use dripgate_wire::headers;
use http::HeaderMap;
use http::header::USER_AGENT;
use http_body_util::Either;
use serde_json::Value;

use crate::server::{Response, reply};

/// Claude Code ends its turn when it is told to wait longer, and otherwise tries again up to ten times.
const LONGEST_WAIT: Duration = Duration::from_mins(1);

pub(super) fn is_caller(headers: &HeaderMap) -> bool {
    headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"claude-cli/"))
}

/// Cuts the wait in an error's headers to a minute, and gives the true wait in its message.
pub(super) fn shorten_wait(mut response: Response) -> Response {
    let Some(wait) = headers::retry_after(response.headers()) else { return response };
    // A subscription's allowance returns after hours, which Claude Code tells its user by itself.
    let is_subscription = headers::is_about_subscription(response.headers());
    if response.status().is_success() || wait <= LONGEST_WAIT || is_subscription {
        return response;
    }
    headers::set_retry_after(response.headers_mut(), LONGEST_WAIT, true);
    response.map(|body| match body {
        Either::Left(whole) => {
            let bytes = reply::bytes_of(whole);
            reply::whole(with_wait_in_message(&bytes, wait).unwrap_or(bytes))
        }
        streamed => streamed,
    })
}

fn with_wait_in_message(error: &[u8], wait: Duration) -> Option<Bytes> {
    let mut error: Value = serde_json::from_slice(error).ok()?;
    let Value::String(message) = error.pointer_mut("/error/message")? else { return None };
    let seconds = wait.as_millis().div_ceil(1_000);
    message.push_str(&format!(" There will be room in about {seconds} seconds."));
    Some(error.to_string().into())
}

/// Claude Code replaces any message that has `x-api-key` in it by the advice to log in, which does not
/// help with a key of the gateway.
pub(super) fn reword_refused_key(error: &mut ApiError) {
    error.message = error.message.replace("x-api-key", "API key");
}
