//! The bodies that pass to and from an upstream.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use tokio::time::timeout;

use super::pool::{Connection, Pool};
use super::{Failure, root_cause};
use crate::server::{Body, StallTimer};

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

/// A request's body. Its bytes are asked for only once there is a connection to write them to.
pub(super) struct RequestBody {
    body: Body,
    written: WrittenFlag,
}

impl RequestBody {
    pub fn new(body: Body, written: &WrittenFlag) -> RequestBody {
        if body.is_end_stream() {
            // An empty body is never asked for, so we must assume that the request went.
            written.set();
        }
        RequestBody { body, written: written.clone() }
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
        Pin::new(&mut self.get_mut().body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A reply's body, which fails if the upstream falls silent. At its end the connection returns to its pool. If it
/// is dropped before then, the connection is closed, which tells the upstream to stop.
pub(super) struct ReplyBody {
    body: Incoming,
    connection: Option<Box<Connection>>,
    pool: Arc<Pool>,
    longest_silence: Duration,
    stall_timer: StallTimer,
}

impl ReplyBody {
    pub fn new(
        body: Incoming,
        connection: Box<Connection>,
        pool: Arc<Pool>,
        longest_silence: Duration,
    ) -> ReplyBody {
        let mut reply = ReplyBody {
            body,
            connection: Some(connection),
            pool,
            longest_silence,
            stall_timer: StallTimer::default(),
        };
        if reply.body.is_end_stream() {
            reply.release_connection();
        }
        reply
    }

    fn release_connection(&mut self) {
        if let Some(connection) = self.connection.take() {
            self.pool.put_back(connection);
        }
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
        let mut frame = Pin::new(&mut this.body).poll_frame(cx);
        if frame.is_pending()
            && let Some(connection) = &mut this.connection
        {
            connection.drive(cx);
            frame = Pin::new(&mut this.body).poll_frame(cx);
        }
        let Poll::Ready(frame) = frame else {
            ready!(this.stall_timer.poll_stalled(cx, this.longest_silence, None));
            let message = format!("nothing came for {:?}", this.longest_silence);
            return Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::TimedOut, message))));
        };
        this.stall_timer.note_piece();
        if frame.is_none() || this.body.is_end_stream() {
            this.release_connection();
        }
        Poll::Ready(frame).map_err(io::Error::other)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
