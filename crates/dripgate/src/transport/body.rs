//! The bodies that pass to and from the HTTP client.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as HttpBody, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::{Failure, root_cause};
use crate::server::Body;

/// Errors and token counts are far smaller than this.
const MAX_SHORT_BYTES: usize = 1 << 20;
/// A short body comes with its headers, so an upstream that takes this long has stalled.
const SHORT_BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads the whole body of an error or of a token count, within bounds on its size and its time.
pub async fn read_short_body(body: Body) -> Result<Bytes, Failure> {
    match timeout(SHORT_BODY_TIMEOUT, Limited::new(body, MAX_SHORT_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(cause)) => Err(Failure::Broken(root_cause(&*cause))),
        Err(_) => Err(Failure::TimedOut(SHORT_BODY_TIMEOUT)),
    }
}

/// The transport sets this flag when it begins to write a request. The flag is shared, so that it
/// can still be read after a caller's hang-up has dropped the exchange.
#[derive(Clone, Debug, Default)]
pub struct WrittenFlag(Arc<AtomicBool>);

impl WrittenFlag {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub(super) fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub(super) fn clear(&self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// A request's body. The client asks for its bytes only once it has a connection to write them to.
pub(super) struct RequestBody {
    /// The client wants a body that is `Sync`, which a boxed stream is not.
    body: Mutex<Body>,
    written: WrittenFlag,
}

impl RequestBody {
    pub fn wrap(body: Body, written: &WrittenFlag) -> reqwest::Body {
        if body.is_end_stream() {
            // The client never asks for an empty body, so we must assume that the request went.
            written.set();
        }
        reqwest::Body::wrap(RequestBody { body: Mutex::new(body), written: written.clone() })
    }
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = <Body as HttpBody>::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        self.written.set();
        Pin::new(self.get_mut().body.get_mut()).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.lock().size_hint()
    }
}

/// A reply's body, which fails if the upstream falls silent.
pub(super) struct ReplyBody {
    body: reqwest::Body,
    longest_silence: Duration,
    timer: Pin<Box<Sleep>>,
    /// The timer runs only while we wait for the upstream, and not while a slow caller reads.
    is_waiting: bool,
}

impl ReplyBody {
    pub fn new(body: reqwest::Body, longest_silence: Duration) -> ReplyBody {
        let timer = Box::pin(sleep(longest_silence));
        ReplyBody { body, longest_silence, timer, is_waiting: false }
    }
}

impl HttpBody for ReplyBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) {
            this.is_waiting = false;
            return Poll::Ready(frame).map_err(|error| io::Error::other(error.without_url()));
        }
        if !this.is_waiting {
            this.is_waiting = true;
            this.timer.as_mut().reset(Instant::now() + this.longest_silence);
        }
        ready!(this.timer.as_mut().poll(cx));
        let message = format!("nothing came for {:?}", this.longest_silence);
        Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::TimedOut, message))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
