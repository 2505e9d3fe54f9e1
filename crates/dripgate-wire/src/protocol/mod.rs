//! The APIs that callers speak.
//!
//! A [`Protocol`] owns what a caller can see of its API: the routes, how a request is scanned, how
//! a reply is metered, and the shapes of errors and limit headers. What differs between the places
//! that serve one API belongs to a [`Provider`](crate::platform::Provider) instead.

mod messages;

use bytes::Bytes;
use dripgate_core::Snapshot;
use http::{HeaderMap, Method, Response};

use crate::catalog::Tokenizer;
use crate::error::{ApiError, Speaker};
use crate::request::{ScanError, ScannedRequest};
use crate::tap::Tap;

/// An API that callers speak. Each variant has a file of its own in this folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// The Claude API's Messages protocol. It also answers requests that match no route.
    #[default]
    Messages,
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
    pub const ALL: [Protocol; 1] = [Protocol::Messages];

    /// Returns the endpoint that this protocol has at `method` and `path`, if it has one.
    pub fn endpoint<'a>(self, method: &Method, path: &'a str) -> Option<Endpoint<'a>> {
        match self {
            Protocol::Messages => messages::endpoint(method, path),
        }
    }

    /// Returns the path to which a caller posts `operation`.
    pub fn path(self, operation: Operation) -> &'static str {
        match self {
            Protocol::Messages => messages::path(operation),
        }
    }

    /// Reads from a request's body what the limits need to know.
    pub fn scan(self, body: &[u8]) -> Result<ScannedRequest, ScanError> {
        match self {
            Protocol::Messages => messages::scan(body),
        }
    }

    /// Starts to meter the successful reply that has these headers.
    pub fn tap(self, headers: &HeaderMap, tokenizer: Tokenizer) -> Tap {
        match self {
            Protocol::Messages => messages::tap(headers, tokenizer),
        }
    }

    /// Renders an error as a whole reply, with its advice on retrying.
    pub fn error_reply(
        self,
        error: &ApiError,
        request_id: &str,
        speaker: Speaker,
    ) -> Response<Bytes> {
        match self {
            Protocol::Messages => messages::error_reply(error, request_id, speaker),
        }
    }

    /// Renders an error as the last event of a stream that has already begun.
    pub fn error_event(self, error: &ApiError, request_id: &str) -> Vec<u8> {
        match self {
            Protocol::Messages => error.event(request_id),
        }
    }

    /// Shows a caller the buckets in `snapshot`. `fast` says that they are those of fast mode.
    pub fn write_limits(self, snapshot: &Snapshot, fast: bool, headers: &mut HeaderMap) {
        match self {
            Protocol::Messages => messages::write_limits(snapshot, fast, headers),
        }
    }
}
