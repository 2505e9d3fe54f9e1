//! For the emulator: replies of the Claude API, as a platform would send them.

use bytes::Bytes;
use dripgate_core::{Limit, MINUTE, Throttle};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use super::accounting::Location;
use super::replies::{message_of, remove_headers, replace_body};
use super::{Call, EVENT_STREAM, Inbound, Platform, REQUEST_ID, SseToEvents};
use crate::classify::{classify, small_json};
use crate::error::{ApiError, OVERLOADED};
use crate::headers::text;

/// The starts of the headers that only the platforms with the Claude API's limits send.
const LIMIT_HEADERS: [&str; 3] = ["anthropic-", "retry-after", "x-should-retry"];

impl Platform {
    /// Rewrites a reply's headers. Returns an encoder if its body must become an event stream.
    pub fn native_headers(self, headers: &mut HeaderMap) -> Option<SseToEvents> {
        if !self.capabilities().limit_headers {
            remove_headers(headers, &LIMIT_HEADERS);
        }
        let id_header = match self {
            Platform::Aws | Platform::BedrockMantle | Platform::BedrockRuntime => {
                "x-amzn-requestid"
            }
            Platform::Foundry => "apim-request-id",
            Platform::Anthropic | Platform::Vertex => REQUEST_ID,
        };
        if let Some(id) = headers.get(REQUEST_ID).cloned() {
            headers.insert(id_header, id);
        }
        if self != Platform::BedrockRuntime {
            return None;
        }
        headers.remove(REQUEST_ID);
        text(headers, CONTENT_TYPE)?.starts_with("text/event-stream").then(|| {
            replace_body(headers, EVENT_STREAM);
            SseToEvents::default()
        })
    }

    /// Rewrites an error or a count, before [`Platform::native_headers`] takes away what explains
    /// it. `quota` names the quota that the request drew on.
    pub fn native_reply(self, reply: &mut Response<Bytes>, route: Option<&Inbound>, quota: &str) {
        let json = small_json(reply.headers(), reply.body());
        let (status, message) = (reply.status(), message_of(&json).unwrap_or_default());
        let throttle = classify(status, reply.headers(), reply.body());
        let throttle = throttle.filter(|_| status == StatusCode::TOO_MANY_REQUESTS);
        let is_unseen = matches!(status.as_u16(), 401 | 403 | 404);
        let body = match (self, throttle) {
            (Platform::BedrockRuntime, _) if status.is_success() => {
                json!({"inputTokens": json["input_tokens"]})
            }
            (Platform::BedrockRuntime, _) => {
                let (status, exception) = bedrock_exception(status);
                *reply.status_mut() = status;
                reply.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(exception));
                json!({"message": throttle.map_or(message, |it| bedrock_throttling(&it))})
            }
            (Platform::BedrockMantle, Some(throttle)) => {
                let kind = ApiError::new(status, "").kind;
                json!({"type": "error", "error": {"type": kind, "message": mantle_throttling(&throttle)}})
            }
            (Platform::Vertex, Some(throttle)) => {
                let location = Location::of(route.and_then(|route| route.location));
                let error = google_error(status, &vertex_throttling(&throttle, location, quota));
                // A stream is a list of replies to Google's front end, even one that fails.
                if route.is_some_and(|r| r.call == Call::Stream) { json!([error]) } else { error }
            }
            (Platform::Foundry, Some(throttle)) => {
                json!({"error": {"code": "RateLimitReached", "message": foundry_throttling(&throttle)}})
            }
            // Errors that the model's own server raises keep their shape.
            (Platform::Vertex, None) if is_unseen => google_error(status, message),
            (Platform::Foundry, None) if is_unseen => {
                json!({"error": {"code": status.as_str(), "message": message}})
            }
            _ => return,
        };
        replace_body(reply.headers_mut(), "application/json");
        *reply.body_mut() = body.to_string().into();
    }
}

fn bedrock_exception(status: StatusCode) -> (StatusCode, &'static str) {
    match status.as_u16() {
        401 | 403 => (StatusCode::FORBIDDEN, "AccessDeniedException"),
        404 => (status, "ResourceNotFoundException"),
        429 => (status, "ThrottlingException"),
        400..500 => (status, "ValidationException"),
        _ if status == OVERLOADED => {
            (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException")
        }
        _ => (status, "InternalServerException"),
    }
}

fn bedrock_throttling(throttle: &Throttle) -> &'static str {
    match throttle.limit {
        None | Some(Limit::Rpm) => "Too many requests, please wait before trying again.",
        Some(_) => "Too many tokens, please wait before trying again.",
    }
}

/// The real wording is not published.
fn mantle_throttling(throttle: &Throttle) -> &'static str {
    match throttle.limit {
        None | Some(Limit::Rpm) => bedrock_throttling(throttle),
        Some(Limit::Otpm) => "Too many output tokens per minute.",
        Some(_) => "Too many input tokens per minute, with max_tokens included.",
    }
}

fn vertex_throttling(throttle: &Throttle, location: Location, quota: &str) -> String {
    let scope = match location {
        Location::Global => "global_".to_owned(),
        Location::MultiRegion(name) => format!("{name}_multi_region_"),
        Location::Region(_) => String::new(),
    };
    let unit = match throttle.limit {
        None | Some(Limit::Rpm) => "requests",
        Some(Limit::Otpm) => "output_tokens_per_minute",
        Some(_) => "input_tokens_per_minute",
    };
    format!(
        "Quota exceeded for aiplatform.googleapis.com/{scope}online_prediction_{unit}_per_base_model \
         with base model: anthropic-{quota}. Please submit a quota increase request."
    )
}

fn google_error(status: StatusCode, message: &str) -> Value {
    let name = match status {
        StatusCode::UNAUTHORIZED => "UNAUTHENTICATED",
        StatusCode::FORBIDDEN => "PERMISSION_DENIED",
        StatusCode::NOT_FOUND => "NOT_FOUND",
        _ => "RESOURCE_EXHAUSTED",
    };
    json!({"error": {"code": status.as_u16(), "message": message, "status": name}})
}

fn foundry_throttling(throttle: &Throttle) -> String {
    // The name of the request limiter is that of Azure's other models.
    let limiter = match throttle.limit {
        None | Some(Limit::Rpm) => "",
        Some(Limit::Otpm) => "OutputTokens",
        Some(_) => "UncachedInputTokens",
    };
    let (limit, wait) = (throttle.stated.unwrap_or(0), throttle.retry_after.unwrap_or(MINUTE));
    format!(
        "Rate limit of {limit} per 60s exceeded for UserByModelByMinute{limiter}. \
         Please wait {} seconds before retrying.",
        wait.as_secs()
    )
}
