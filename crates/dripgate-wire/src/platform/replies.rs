//! The parts from which providers build their translation of replies.

use std::time::Duration;

use bytes::Bytes;
use dripgate_core::Throttle;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde_json::Value;

use super::Platform;
use super::description::{Capabilities, Vocabulary};
use super::event_stream::{self, EventsToSse};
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
    let fallback = format!("The upstream ({provider_name}) answered {status}.");
    let mut message = error_message(&json).unwrap_or(&fallback);
    if status.is_success() || (has_envelope && !is_denial && !names_account(message)) {
        return;
    }
    if is_denial {
        // After its first line, AWS's complaint about a signature quotes the session token.
        message = message.lines().next().unwrap_or(message);
    }
    if retry_after(reply.headers()).is_none()
        && let Some(seconds) = number_after("Please wait ", message)
    {
        set_retry_after(reply.headers_mut(), Duration::from_secs(seconds), false);
    }
    let error = ApiError::new(claude_api_status(status), without_account_details(message));
    let body = error.body(text(reply.headers(), REQUEST_ID).unwrap_or_default());
    *reply.status_mut() = error.status;
    describe_new_body(reply.headers_mut(), "application/json");
    *reply.body_mut() = body.into();
}

fn names_account(text: &str) -> bool {
    text.contains("arn:aws") || text.contains("projects/")
}

/// Hides the words that hold an account's number, a role or a project, which are the operator's.
pub(super) fn without_account_details(message: &str) -> String {
    let words = message.split(' ').map(|word| if names_account(word) { "[hidden]" } else { word });
    words.collect::<Vec<_>>().join(" ")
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
    let message = trusted_message(status, headers, body);
    let mut phrases = vocabularies().flat_map(|vocabulary| vocabulary.missing_model_phrases);
    let mut denials = vocabularies().flat_map(|vocabulary| vocabulary.denied_model_phrases);
    phrases.any(|phrase| message.starts_with(phrase))
        || (status == StatusCode::FORBIDDEN && denials.any(|phrase| message.contains(phrase)))
}

pub(super) fn refuses_credential(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> bool {
    if !matches!(status.as_u16(), 400 | 401 | 403) {
        return false;
    }
    let message = trusted_message(status, headers, body);
    if status == StatusCode::UNAUTHORIZED {
        // The API documents this one 401 as the fault of the caller's `Origin` header.
        return !message.starts_with("cors requests ");
    }
    let mut phrases = vocabularies().flat_map(|vocabulary| vocabulary.refused_credential_phrases);
    phrases.any(|phrase| message.starts_with(phrase))
}

/// Returns an error's message in lower case, or nothing if a caller may have chosen how it starts.
fn trusted_message(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> String {
    let json = short_reply::parse(headers, body);
    let message = error_message(&json).unwrap_or_default();
    // A validation error reads `field: problem`, and the caller chose the field's name.
    if status == StatusCode::BAD_REQUEST && message.contains(": ") {
        return String::new();
    }
    message.to_ascii_lowercase()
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Decodes an error as the gateway does, and asks whether it refuses the credential.
    fn refuses(platform: Platform, status: u16, message: &str) -> bool {
        let body = match platform {
            Platform::Anthropic | Platform::Aws | Platform::BedrockMantle => {
                json!({"type": "error", "error": {"type": "permission_error", "message": message}})
            }
            Platform::BedrockRuntime => json!({"Message": message}),
            Platform::Vertex => json!([{"error": {"code": status, "message": message}}]),
            Platform::Foundry => json!({"error": {"code": "Denied", "message": message}}),
        };
        let mut reply = Response::builder().status(status).body(body.to_string().into()).unwrap();
        let provider = platform.provider();
        if !provider.capabilities().claude_api_dialect {
            provider.decode_reply(&mut reply);
        }
        provider.refuses_credential(reply.status(), reply.headers(), reply.body())
    }

    #[test]
    fn a_401_refuses_the_credential_unless_the_caller_drew_it() {
        for platform in Platform::ALL {
            assert!(refuses(platform, 401, "Any words"));
            assert!(!refuses(platform, 401, "CORS requests are not allowed for this Organization"));
            assert!(!refuses(platform, 500, "invalid x-api-key"));
        }
    }

    #[test]
    fn the_claude_api_refuses_an_organization_or_one_resource() {
        let refuses = |status, message| refuses(Platform::Anthropic, status, message);
        assert!(refuses(400, "This organization has been disabled."));
        assert!(!refuses(
            400,
            "this organization has been disabled: Extra inputs are not permitted"
        ));
        assert!(!refuses(
            403,
            "Your API key does not have permission to use the specified resource."
        ));
    }

    #[test]
    fn aws_refuses_a_token_or_a_signature_or_one_model() {
        for platform in [Platform::Aws, Platform::BedrockMantle, Platform::BedrockRuntime] {
            let refuses = |message| refuses(platform, 403, message);
            assert!(refuses("The security token included in the request is expired"));
            assert!(refuses("The request signature we calculated does not match.\nSee below."));
            assert!(refuses("Authentication failed: Please make sure your API Key is valid."));
            assert!(!refuses("You don't have access to the model with the specified model ID."));
            assert!(!refuses(
                "User: r is not authorized to perform: bedrock:InvokeModel on resource: m"
            ));
        }
    }

    #[test]
    fn vertex_refuses_a_project_or_one_model() {
        let refuses = |message| refuses(Platform::Vertex, 403, message);
        assert!(refuses("Permission denied on resource project p."));
        assert!(refuses("Request had insufficient authentication scopes."));
        assert!(!refuses("Permission 'aiplatform.endpoints.predict' denied on resource 'm'."));
    }

    #[test]
    fn foundry_refuses_a_key_or_one_request() {
        let refuses = |message| refuses(Platform::Foundry, 403, message);
        assert!(refuses("Key based authentication is disabled for this resource."));
        assert!(!refuses("The request was blocked by a content policy."));
    }
}
