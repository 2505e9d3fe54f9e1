//! Passes a successful reply to the caller as it comes, and meters it on the way.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use dripgate_core::{Cause, Throttle};
use dripgate_wire::protocol::Protocol;
use dripgate_wire::tap::{StreamError, Tap};
use futures_util::stream;
use http::response::Parts;
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::Body as _;

use crate::gate::Pass;
use crate::server::{Body, Response, reply};
use crate::transport::root_cause;

/// An unstreamed reply is held back whole, so that its headers show its own charge, up to this.
const LARGEST_HELD: usize = 16 << 20;
/// A stream's headers wait this long for its first event, which may be an overload to retry.
const FIRST_EVENT_WAIT: Duration = Duration::from_secs(5);

const OVERLOAD: Throttle = Throttle {
    cause: Cause::Overloaded,
    limit: None,
    retry_after: None,
    retryable: true,
    stated: None,
    next: None,
};

/// How a reply began, before the caller has seen any of it.
pub(super) enum Opening {
    Fine,
    Refused(Throttle),
    Broken(String),
}

pub(super) struct Relay {
    pub pass: Pass,
    tap: Tap,
    /// `None` once it has ended.
    body: Option<Body>,
    /// What was read before the headers were sent.
    held: Vec<Bytes>,
}

impl Relay {
    pub fn new(protocol: Protocol, pass: Pass, headers: &HeaderMap, body: Body) -> Relay {
        let tap = protocol.tap(headers, pass.model().tokenizer);
        Relay { pass, tap, body: Some(body), held: Vec::new() }
    }

    pub fn is_stream(&self) -> bool {
        self.tap.is_stream()
    }

    pub fn into_pass(self) -> Pass {
        self.pass
    }

    /// Reads as much as has to be known before the caller gets the headers.
    pub async fn open(&mut self) -> Opening {
        let read = match self.is_stream() {
            false => self.hold(|_, _| false).await,
            true if self.pass.call.max_wait.is_zero() => Ok(()),
            true => {
                let first_event = self.hold(|tap, last| tap.has_event() || last.ends_with(b"\n\n"));
                tokio::time::timeout(FIRST_EVENT_WAIT, first_event).await.unwrap_or(Ok(()))
            }
        };
        if let Some(throttle) = self.tap.error().filter(|error| error.first).and_then(throttle_in) {
            return Opening::Refused(throttle);
        }
        match read {
            Err(cause) => Opening::Broken(root_cause(&cause)),
            Ok(()) => {
                self.meter().await;
                Opening::Fine
            }
        }
    }

    async fn hold(&mut self, is_enough: impl Fn(&Tap, &[u8]) -> bool) -> io::Result<()> {
        let mut length = 0;
        while let Some(chunk) = self.read().await? {
            length += chunk.len();
            let is_enough = length > LARGEST_HELD || is_enough(&self.tap, &chunk);
            self.held.push(chunk);
            if is_enough {
                break;
            }
        }
        Ok(())
    }

    pub fn respond(mut self, mut head: Parts) -> Response {
        if self.is_stream() {
            head.headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        }
        let body = match self.body {
            None => reply::whole(self.take_held().unwrap_or_default()),
            Some(_) => reply::streamed(stream::unfold(Box::new(self), async |mut relay| {
                Some((relay.next().await.transpose()?, relay))
            })),
        };
        Response::from_parts(head, body)
    }

    fn take_held(&mut self) -> Option<Bytes> {
        let held = std::mem::take(&mut self.held);
        if held.len() > 1 { Some(held.concat().into()) } else { held.into_iter().next() }
    }

    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        if let Some(held) = self.take_held() {
            return Ok(Some(held));
        }
        let chunk = self.read().await;
        self.meter().await;
        chunk
    }

    async fn read(&mut self) -> io::Result<Option<Bytes>> {
        let Some(body) = &mut self.body else { return Ok(None) };
        let frame = body.frame().await.transpose().map_err(io::Error::other);
        let is_over = !matches!(frame, Ok(Some(_))) || body.is_end_stream();
        let chunk = frame.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()));
        if let Ok(Some(chunk)) = &chunk {
            self.tap.feed(chunk);
        }
        if is_over {
            self.body = None;
            self.tap.finish();
        }
        chunk
    }

    /// Tells the pass what the tap has seen. The chunk that completes a reply waits for the ledger.
    async fn meter(&mut self) {
        let (tap, pass) = (&self.tap, &mut self.pass);
        if let Some(usage) = tap.usage().filter(|_| tap.is_complete()) {
            return pass.settle(usage).committed().await;
        }
        pass.seen(tap.usage(), tap.output_so_far(), !tap.is_stream() || tap.is_thinking_unseen());
        if self.body.is_some() && tap.error().is_none() {
            return;
        }
        let error = tap.error().filter(|_| pass.flight_time().is_some());
        if let Some(throttle) = error.and_then(throttle_in) {
            pass.note_throttle(throttle.verdict());
        }
        if error.is_some_and(|error| error.first) {
            pass.settle_free();
        }
        pass.settle_unfinished().committed().await;
    }
}

fn throttle_in(event: &StreamError) -> Option<Throttle> {
    match event.kind.as_str() {
        "overloaded_error" => Some(OVERLOAD),
        // Bedrock may throttle inside a stream.
        "rate_limit_error" => Some(Throttle { cause: Cause::Unknown, ..OVERLOAD }),
        _ => None,
    }
}
