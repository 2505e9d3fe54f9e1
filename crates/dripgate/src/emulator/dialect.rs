//! Lets the emulator speak the dialect of the provider that it stands for. Requests are decoded on
//! the way in and replies are encoded on the way out, so the rest of it knows only the Claude
//! API's.

use std::io;

use bytes::Bytes;
use dripgate_core::Time;
use dripgate_wire::error::ApiError;
use dripgate_wire::feature::Feature;
use dripgate_wire::platform::{InboundRoute, Provider, SseToEvents};
use dripgate_wire::protocol::Protocol;
use futures_util::{TryStreamExt, future};
use http::{HeaderMap, Method, StatusCode};
use http_body_util::{BodyExt, Either};

use crate::server::{Body, Response, reply};

/// Translates one request and its reply, and keeps what the reply's wording depends on.
pub(super) struct Translator {
    pub provider: &'static dyn Provider,
    /// The route is `None` unless the request is for a message or a count.
    pub route: Option<InboundRoute>,
    /// This names the quota that the request draws on. It is empty until the model is known.
    pub quota: String,
}

impl Translator {
    pub fn new(provider: &'static dyn Provider, method: &Method, path: &str) -> Translator {
        let route = if method == Method::POST { provider.decode_path(path) } else { None };
        let has_chat = provider.features().contains(Feature::ChatCompletions);
        let route = route.filter(|route| route.protocol == Protocol::Messages || has_chat);
        Translator { provider, route, quota: String::new() }
    }

    /// Returns the body that the Claude API would get, or the error that the provider would give.
    pub fn decode_body(&self, headers: &HeaderMap, body: Bytes) -> Result<Bytes, ApiError> {
        if body.len() as u64 > self.provider.capabilities().max_body {
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "The request is too large."));
        }
        match &self.route {
            Some(route) => self.provider.decode_request_body(route, headers, body),
            None => Ok(body),
        }
    }

    /// Rewrites a reply as the provider would send it. Bedrock's streams report their latency,
    /// which is measured with `now`.
    pub fn encode_response(
        self,
        response: Response,
        now: impl Fn() -> Time + Send + 'static,
    ) -> Response {
        let Translator { provider, route, quota } = self;
        if provider.capabilities().claude_api_dialect {
            return response;
        }
        let is_rewritten = !response.status().is_success()
            || route.as_ref().is_some_and(|route| provider.rewrites_success(route.operation));
        let (head, body) = response.into_parts();
        let mut response = match body {
            Either::Left(whole) if is_rewritten => {
                let mut response = http::Response::from_parts(head, reply::bytes_of(whole));
                provider.encode_reply(&mut response, route.as_ref(), &quota);
                response.map(reply::whole)
            }
            body => Response::from_parts(head, body),
        };
        match provider.encode_reply_headers(response.headers_mut()) {
            Some(encoder) => response.map(|body| encode_event_stream(body, encoder, now)),
            None => response,
        }
    }
}

fn encode_event_stream(
    body: Body,
    mut encoder: SseToEvents,
    now: impl Fn() -> Time + Send + 'static,
) -> Body {
    let began = now();
    let frames = body
        .into_data_stream()
        .map_err(io::Error::other)
        .map_ok(move |events| encoder.feed(&events, now() - began))
        // A ping makes no frame, and leaves nothing to send.
        .try_filter(|frames| future::ready(!frames.is_empty()));
    reply::streamed(frames)
}
