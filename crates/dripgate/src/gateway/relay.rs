//! Passes a successful reply to the caller as it comes, and meters it on the way.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use dripgate_core::{Snapshot, Throttle};
use dripgate_pacer::{Ending, ReplyProgress};
use dripgate_wire::encoding::Encoding;
use dripgate_wire::objects::ObjectId;
use dripgate_wire::tap::{Tap, UsageChunkFilter};
use futures_util::stream;
use http::header::CONTENT_LENGTH;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Body as _;
use tokio::time::timeout;

use crate::request::{ActiveRequest, InFlight, Settled};
use crate::server::{Body, Response, reply};
use crate::transport::root_cause;

/// An unstreamed reply of up to this size is held back whole, so that its headers show its own charge.
const MAX_HELD_BYTES: usize = 16 << 20;
/// The events before a stream's first content are a hundred times smaller than this.
const MAX_HELD_STREAM_BYTES: usize = 256 << 10;
/// A stream's headers wait this long for its first event, which may be an overload to retry.
const FIRST_EVENT_WAIT: Duration = Duration::from_secs(5);
/// They then wait this long for its first content, because an overload may also follow the start.
const FIRST_CONTENT_WAIT: Duration = Duration::from_secs(1);
/// A stream that has no pings of its own gets one after this much silence.
const PING_AFTER: Duration = Duration::from_secs(15);

/// An upstream's body, with the tap that watches it.
pub(super) struct MeteredBody {
    tap: Tap,
    /// The body is `None` once it has ended.
    body: Option<Body>,
    is_broken: bool,
    /// What was read before the caller got the headers.
    held: Vec<Bytes>,
    usage_filter: Option<UsageChunkFilter>,
    /// The event that fills a silence, if the upstream sends none.
    ping: Option<Bytes>,
    /// The bytes so far end with a whole event, so a ping cannot break one.
    is_between_events: bool,
}

/// How a reply began, before the caller has seen any of it.
pub(super) enum Beginning {
    Fine,
    Throttled(Throttle),
    Broken(String),
}

/// A reply may go on after its request has been settled, as with the last bytes of a stream.
enum Stage {
    InFlight(InFlight),
    Settled(Settled),
}

/// What the reply's body owns. If the caller hangs up it is dropped, which settles the request.
struct Relay {
    stage: Stage,
    body: MeteredBody,
}

/// Builds the caller's reply from the upstream's `head` and `body`.
pub(super) async fn relay(
    request: InFlight,
    mut head: Parts,
    mut body: MeteredBody,
    limits: &Snapshot,
) -> Response {
    let mut stage = Stage::InFlight(request).meter(&mut body);
    stage.committed().await;
    stage.active().write_reply_head(head.status, &mut head.headers, limits);
    if body.tap.is_stream() {
        head.headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    }
    if body.body.is_none() {
        return Response::from_parts(head, reply::whole(body.take_held().unwrap_or_default()));
    }
    let chunks = stream::unfold(Box::new(Relay { stage, body }), async |mut relay| {
        if let Some(held) = relay.body.take_held() {
            return Some((Ok(held), relay));
        }
        let chunk = relay.body.read_or_ping().await;
        relay.stage = relay.stage.meter(&mut relay.body);
        relay.stage.committed().await;
        Some((chunk.transpose()?, relay))
    });
    Response::from_parts(head, reply::streamed(chunks))
}

impl Stage {
    /// Tells the pacer what the tap has seen, and settles the request if the reply has ended.
    fn meter(self, body: &mut MeteredBody) -> Stage {
        let Stage::InFlight(mut request) = self else { return self };
        request.note_made(body.tap.take_made());
        let tap = &body.tap;
        let ending = body.ending();
        if !matches!(ending, Some(Ending::Complete(_))) {
            request.progressed(body.progress());
        }
        let Some(ending) = ending else { return Stage::InFlight(request) };
        if request.active.paced().request.thread.is_some() {
            request
                .note_made(tap.usage().and_then(|usage| usage.message_id).map(ObjectId::of_thread));
        }
        // A throttle at the beginning has already been counted, as a failed attempt.
        let attempt = request.active.paced().history.attempts.last();
        let is_counted = attempt.is_some_and(|attempt| attempt.throttle.is_some());
        if !is_counted && let Some(throttle) = tap.error().and_then(|error| error.throttle) {
            request.throttled_in_stream(&throttle);
        }
        Stage::Settled(request.finish(ending))
    }

    /// Makes the chunk that ends a reply wait for the ledger.
    async fn committed(&mut self) {
        if let Stage::Settled(settled) = self {
            settled.committed().await;
        }
    }

    fn active(&mut self) -> &mut ActiveRequest {
        match self {
            Stage::InFlight(request) => &mut request.active,
            Stage::Settled(request) => &mut request.active,
        }
    }
}

impl MeteredBody {
    pub fn new(body: Body, tap: Tap) -> MeteredBody {
        MeteredBody {
            tap,
            body: Some(body),
            is_broken: false,
            held: Vec::new(),
            usage_filter: None,
            ping: None,
            is_between_events: true,
        }
    }

    /// Keeps the chunk of usage from the caller, unless the reply with these `headers` is compressed.
    pub fn hide_usage_chunk(&mut self, headers: &mut HeaderMap) {
        if self.is_plain_stream(headers) {
            headers.remove(CONTENT_LENGTH);
            self.usage_filter = Some(UsageChunkFilter::default());
        }
    }

    /// Events can be added or dropped only in a stream that is not compressed.
    fn is_plain_stream(&self, headers: &HeaderMap) -> bool {
        self.tap.is_stream() && Encoding::of_reply(headers) == Encoding::Identity
    }

    /// Has a stream send `ping` whenever it has been silent for a while.
    pub fn ping_with(&mut self, ping: Bytes, headers: &mut HeaderMap) {
        if self.is_plain_stream(headers) {
            headers.remove(CONTENT_LENGTH);
            self.ping = Some(ping);
        }
    }

    /// Reads as much as has to be known before the caller gets the headers. That is all of an
    /// unstreamed reply, and a stream up to its first content if the request can be tried again.
    pub async fn read_beginning(&mut self, request: &mut InFlight) -> Beginning {
        let read = if !self.tap.is_stream() {
            self.hold_until(|_, _| false).await
        } else if request.active.paced().request.max_wait.is_zero() {
            Ok(())
        } else {
            self.hold_until_content(request).await
        };
        if let Some(error) = self.tap.error()
            && !self.tap.has_content()
            && let Some(throttle) = error.throttle
        {
            return Beginning::Throttled(throttle);
        }
        match read {
            Ok(()) => Beginning::Fine,
            Err(cause) => Beginning::Broken(root_cause(&cause)),
        }
    }

    async fn hold_until_content(&mut self, request: &mut InFlight) -> io::Result<()> {
        let first_event = self.hold_until(|tap, last| tap.has_event() || last.ends_with(b"\n\n"));
        let Ok(read) = timeout(FIRST_EVENT_WAIT, first_event).await else { return Ok(()) };
        read?;
        // Requests that wait for this one's cache entry need not wait for its content.
        request.progressed(self.progress());
        let is_decided = |tap: &Tap| tap.has_content() || tap.error().is_some();
        if is_decided(&self.tap) {
            return Ok(());
        }
        let read = timeout(FIRST_CONTENT_WAIT, self.hold_until(|tap, _| is_decided(tap))).await;
        request.progressed(self.progress());
        read.unwrap_or(Ok(()))
    }

    fn progress(&self) -> ReplyProgress<'_> {
        let tap = &self.tap;
        ReplyProgress {
            reported: tap.usage_so_far(),
            output: tap.output_so_far(),
            has_hidden_output: !tap.is_stream() || tap.is_thinking(),
        }
    }

    /// How the reply has ended, as far as its charge goes. Returns `None` while it goes on.
    fn ending(&self) -> Option<Ending> {
        let tap = &self.tap;
        if tap.is_complete()
            && let Some(usage) = tap.usage()
        {
            return Some(Ending::Complete(usage.clone()));
        }
        match tap.error() {
            Some(error) if error.first && error.throttle.is_some() => Some(Ending::Throttled),
            Some(error) if error.first => Some(Ending::Error(StatusCode::BAD_GATEWAY)),
            Some(_) => Some(Ending::Interrupted),
            None if tap.has_stopped() => Some(Ending::CompleteWithoutUsage),
            None if self.body.is_some() => None,
            None if self.is_broken || (tap.is_stream() && tap.has_event()) => {
                Some(Ending::Interrupted)
            }
            None => Some(Ending::CompleteWithoutUsage),
        }
    }

    async fn hold_until(&mut self, is_enough: impl Fn(&Tap, &[u8]) -> bool) -> io::Result<()> {
        let most = if self.tap.is_stream() { MAX_HELD_STREAM_BYTES } else { MAX_HELD_BYTES };
        let mut length: usize = self.held.iter().map(Bytes::len).sum();
        while length <= most
            && let Some(chunk) = self.read().await?
        {
            length += chunk.len();
            let is_enough = is_enough(&self.tap, &chunk);
            self.held.push(chunk);
            if is_enough {
                break;
            }
        }
        Ok(())
    }

    fn take_held(&mut self) -> Option<Bytes> {
        let held = std::mem::take(&mut self.held);
        if held.len() > 1 { Some(held.concat().into()) } else { held.into_iter().next() }
    }

    async fn read_or_ping(&mut self) -> io::Result<Option<Bytes>> {
        match self.ping.clone().filter(|_| self.is_between_events) {
            Some(ping) => timeout(PING_AFTER, self.read()).await.unwrap_or(Ok(Some(ping))),
            None => self.read().await,
        }
    }

    /// Returns the next bytes for the caller, which may be none while the body goes on.
    async fn read(&mut self) -> io::Result<Option<Bytes>> {
        let Some(body) = &mut self.body else { return Ok(None) };
        let frame = body.frame().await.transpose().map_err(io::Error::other);
        let has_ended = !matches!(frame, Ok(Some(_))) || body.is_end_stream();
        self.is_broken = frame.is_err();
        let chunk = frame.map(|frame| frame.map(|frame| frame.into_data().unwrap_or_default()));
        if let Ok(Some(chunk)) = &chunk {
            self.tap.feed(chunk);
            self.is_between_events = chunk.ends_with(b"\n\n");
        }
        if has_ended {
            self.body = None;
            self.tap.finish();
        }
        let Some(filter) = &mut self.usage_filter else { return chunk };
        let passed = filter.feed(&chunk?.unwrap_or_default());
        if !has_ended {
            return Ok(Some(passed));
        }
        let last = Bytes::from([passed, filter.finish()].concat());
        Ok(Some(last).filter(|last| !last.is_empty()))
    }
}

#[cfg(test)]
mod tests {
    use dripgate_wire::catalog::Tokenizer;
    use dripgate_wire::protocol::Protocol;
    use http::header::CONTENT_TYPE;

    use super::*;

    #[tokio::test]
    async fn a_stream_that_never_has_an_event_is_held_only_up_to_its_bound() {
        let headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"))]);
        let endless =
            reply::streamed(stream::repeat_with(|| Ok(Bytes::from_static(&[b'x'; 1_000]))));
        let mut body =
            MeteredBody::new(endless, Protocol::Messages.tap(&headers, Tokenizer::Newer));
        for _wait in 0..2 {
            body.hold_until(|tap, _| tap.has_event()).await.unwrap();
        }
        assert_eq!(body.take_held().unwrap().len(), MAX_HELD_STREAM_BYTES.next_multiple_of(1_000));
    }
}
