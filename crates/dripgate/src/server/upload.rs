//! A request's body as it arrives.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use dripgate_wire::error::ApiError;
use http::StatusCode;
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};
use tokio::time::Instant;

use super::{StallTimer, reply};

/// The rest of an unwanted body is read and thrown away for at most this long.
const LINGER: Duration = Duration::from_secs(30);
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A file or a batch is not held in memory, so it may take longer to send than a message may.
const LONG_UPLOAD_TIMEOUT: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Upload {
    /// The body comes from a socket, or else from inside this process. It is `None` once it has ended.
    source: Option<Either<Incoming, reply::Body>>,
    /// The caller is sending the body: it sent no `Expect` header, or it has been asked to go on.
    is_being_sent: bool,
    stall_timer: StallTimer,
}

impl Upload {
    pub(super) fn wrap(request: http::Request<Incoming>) -> http::Request<Upload> {
        let is_being_sent = !request.headers().contains_key(http::header::EXPECT);
        request.map(|socket| Upload {
            source: Some(Either::Left(socket)),
            is_being_sent,
            stall_timer: StallTimer::default(),
        })
    }

    /// The time by which a file or a batch that begins now must have come.
    pub fn long_deadline() -> Instant {
        Instant::now() + LONG_UPLOAD_TIMEOUT
    }

    /// Returns the length that the caller declared, or zero.
    pub fn declared_length(&self) -> u64 {
        self.source.as_ref().map_or(0, |source| source.size_hint().lower())
    }

    pub async fn chunk(&mut self) -> io::Result<Option<Bytes>> {
        poll_fn(|cx| self.poll_chunk(cx)).await
    }

    /// As [`Upload::chunk`], for a body that must not stall and must have ended by `deadline`.
    pub async fn chunk_by(&mut self, deadline: Instant) -> Result<Option<Bytes>, ApiError> {
        poll_fn(|cx| {
            let Poll::Ready(chunk) = self.poll_chunk(cx) else {
                ready!(self.stall_timer.poll_stalled(cx, STALL_TIMEOUT, Some(deadline)));
                return Poll::Ready(Err(ApiError::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "The request body stalled.",
                )));
            };
            self.stall_timer.note_piece();
            Poll::Ready(chunk.map_err(|_| ApiError::invalid("The request body was cut short.")))
        })
        .await
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        self.is_being_sent = true;
        while let Some(source) = &mut self.source {
            match ready!(Pin::new(source).poll_frame(cx)).transpose().map_err(io::Error::other)? {
                Some(frame) if frame.is_data() => return Poll::Ready(Ok(frame.into_data().ok())),
                Some(_trailers) => {}
                None => self.source = None,
            }
        }
        Poll::Ready(Ok(None))
    }

    pub fn is_finished(&self) -> bool {
        self.source.as_ref().is_none_or(Body::is_end_stream)
    }

    /// Turns the upload into a body that is sent on as it arrives.
    pub fn into_body(mut self) -> reply::Body {
        match self.source.take() {
            Some(Either::Left(socket)) => {
                Either::Right(socket.map_err(io::Error::other).boxed_unsync())
            }
            Some(Either::Right(body)) => body,
            None => reply::whole(""),
        }
    }
}

impl From<reply::Body> for Upload {
    fn from(body: reply::Body) -> Upload {
        Upload {
            source: Some(Either::Right(body)),
            is_being_sent: true,
            stall_timer: StallTimer::default(),
        }
    }
}

/// Most clients read no reply until they have sent everything. Closing on them would turn a clear
/// refusal into a connection reset.
impl Drop for Upload {
    fn drop(&mut self) {
        let Some(Either::Left(mut socket)) = self.source.take() else { return };
        if self.is_being_sent
            && !socket.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = socket.frame().await {} };
            runtime.spawn(tokio::time::timeout(LINGER, discard));
        }
    }
}
