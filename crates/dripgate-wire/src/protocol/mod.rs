//! The APIs that callers speak.
//!
//! A [`Protocol`] owns what a caller can see of its API: the routes, how a request is scanned, how
//! a reply is metered, and the shapes of errors and limit headers. What differs between the places
//! that serve one API belongs to a [`Provider`](crate::platform::Provider) instead.

mod chat;
mod messages;

use bytes::Bytes;
use dripgate_core::{Snapshot, Time};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Method, Response};

pub use self::chat::ask_for_usage;
use crate::catalog::Tokenizer;
use crate::error::{ApiError, Speaker};
use crate::headers::{self, REQUEST_ID};
use crate::objects::ObjectRoute;
use crate::request::{self, ScanCache, ScanError, ScannedRequest};
use crate::tap::Tap;

/// An API that callers speak. Each variant has a file of its own in this folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// The Claude API's Messages protocol. It also answers requests that match no route.
    #[default]
    Messages,
    /// OpenAI's protocol, as the Claude API serves it for Claude's models.
    ChatCompletions,
}

/// What a metered request asks a model to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Generate a reply, and send it whole.
    Message,
    /// Generate a reply, and send it as events.
    Stream,
    /// Count the prompt's tokens, and generate nothing.
    CountTokens,
}

/// What a method and a path ask for, and in which protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteMatch<'a> {
    pub protocol: Protocol,
    pub endpoint: Endpoint<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint<'a> {
    /// A request that limits apply to. Only its body tells whether it wants a stream, so the
    /// operation is never [`Operation::Stream`].
    Metered(Operation),
    /// The list of models, or the model with this id.
    Models(Option<&'a str>),
    Objects(ObjectRoute<'a>),
}

impl<'a> RouteMatch<'a> {
    /// Looks a request up in every protocol's routes. Only the exact spelling of a path counts,
    /// because an upstream may read any other spelling as a different route.
    pub fn find(method: &Method, path: &'a str) -> Option<RouteMatch<'a>> {
        Protocol::ALL.into_iter().find_map(|protocol| {
            let endpoint = protocol.endpoint(method, path)?;
            Some(RouteMatch { protocol, endpoint })
        })
    }
}

impl Protocol {
    pub const ALL: [Protocol; 2] = [Protocol::Messages, Protocol::ChatCompletions];

    /// Returns the endpoint that this protocol has at `method` and `path`, if it has one.
    pub fn endpoint<'a>(self, method: &Method, path: &'a str) -> Option<Endpoint<'a>> {
        match self {
            Protocol::Messages => messages::endpoint(method, path),
            Protocol::ChatCompletions => chat::endpoint(method, path),
        }
    }

    /// Returns the path to which a caller posts `operation`.
    pub fn path(self, operation: Operation) -> &'static str {
        match self {
            Protocol::Messages => messages::path(operation),
            Protocol::ChatCompletions => chat::PATH,
        }
    }

    /// Reads from a request's body what the limits need to know.
    pub fn scan(self, body: &[u8], cache: Option<&ScanCache>) -> Result<ScannedRequest, ScanError> {
        match self {
            Protocol::Messages => request::scan_with(body, cache),
            Protocol::ChatCompletions => request::scan_chat(body),
        }
    }

    /// Starts to meter the successful reply that has these headers.
    pub fn tap(self, headers: &HeaderMap, tokenizer: Tokenizer) -> Tap {
        Tap::new(self, headers, tokenizer)
    }

    /// Renders an error as a whole reply, with its advice on retrying.
    pub fn error_reply(
        self,
        error: &ApiError,
        request_id: &str,
        speaker: Speaker,
    ) -> Response<Bytes> {
        let body = match self {
            Protocol::Messages => error.body(request_id),
            Protocol::ChatCompletions => chat::error_body(error),
        };
        let mut reply = Response::new(Bytes::from(body));
        *reply.status_mut() = error.status;
        let head = reply.headers_mut();
        head.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        error.write_advice(head, speaker);
        if let Ok(id) = HeaderValue::from_str(request_id) {
            head.insert(REQUEST_ID, id);
        }
        reply
    }

    /// Renders an error as the last event of a stream that has already begun.
    pub fn error_event(self, error: &ApiError, request_id: &str) -> Vec<u8> {
        match self {
            Protocol::Messages => error.event(request_id),
            Protocol::ChatCompletions => chat::error_event(error),
        }
    }

    /// Returns an event that says nothing, and keeps a silent stream from being taken for dead.
    pub fn ping(self) -> Bytes {
        Bytes::from_static(match self {
            Protocol::Messages => b"event: ping\ndata: {\"type\":\"ping\"}\n\n",
            Protocol::ChatCompletions => b": ping\n\n",
        })
    }

    /// Shows a caller the buckets in `snapshot`. `fast` says that they are those of fast mode.
    pub fn write_limits(self, now: Time, snapshot: &Snapshot, fast: bool, head: &mut HeaderMap) {
        match self {
            Protocol::Messages if fast => headers::write_fast(snapshot, head),
            Protocol::Messages => headers::write(snapshot, head),
            Protocol::ChatCompletions => headers::openai::write(now, snapshot, head),
        }
    }

    /// Tells whether a reply shows limits in the headers that this protocol's callers read.
    pub fn shows_limits(self, head: &HeaderMap) -> bool {
        match self {
            Protocol::Messages => headers::is_shown(head),
            Protocol::ChatCompletions => headers::openai::is_shown(head),
        }
    }
}

/// Returns the route that a client means when its base URL has one `/v1` too few or too many.
pub fn usual_path(method: &Method, path: &str) -> Option<String> {
    let usual = match path.strip_prefix("/v1") {
        Some(rest) if rest.starts_with("/v1/") => rest.to_owned(),
        Some(_) => return None,
        None => format!("/v1{path}"),
    };
    RouteMatch::find(method, &usual).is_some().then_some(usual)
}
