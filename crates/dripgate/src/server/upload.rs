//! A request's body as it arrives.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};

use super::reply;

/// The rest of an unwanted body is read and thrown away for at most this long.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Upload {
    /// The whole body is here if the request was made inside this process.
    in_memory: Option<Bytes>,
    socket: Option<Incoming>,
    /// The caller is sending the body: it sent no `Expect` header, or it has been asked to go on.
    is_being_sent: bool,
}

impl Upload {
    pub(super) fn wrap(request: http::Request<Incoming>) -> http::Request<Upload> {
        let is_being_sent = !request.headers().contains_key(http::header::EXPECT);
        request.map(|socket| Upload { in_memory: None, socket: Some(socket), is_being_sent })
    }

    /// Returns the length that the caller declared, or zero.
    pub fn declared_length(&self) -> u64 {
        let in_memory = self.in_memory.as_ref().map_or(0, |bytes| bytes.len() as u64);
        self.socket.as_ref().map_or(in_memory, |socket| socket.size_hint().lower())
    }

    pub async fn chunk(&mut self) -> hyper::Result<Option<Bytes>> {
        self.is_being_sent = true;
        while let Some(socket) = &mut self.socket {
            match socket.frame().await.transpose()? {
                Some(frame) if frame.is_data() => return Ok(frame.into_data().ok()),
                Some(_trailers) => {}
                None => self.socket = None,
            }
        }
        Ok(self.in_memory.take())
    }

    pub fn is_finished(&self) -> bool {
        self.in_memory.is_none() && self.socket.as_ref().is_none_or(Body::is_end_stream)
    }

    /// Turns the upload into a body that is sent on as it arrives.
    pub fn into_body(mut self) -> reply::Body {
        match self.socket.take() {
            Some(socket) => Either::Right(socket.map_err(io::Error::other).boxed_unsync()),
            None => reply::whole(self.in_memory.take().unwrap_or_default()),
        }
    }
}

impl From<Bytes> for Upload {
    fn from(bytes: Bytes) -> Upload {
        Upload { in_memory: Some(bytes), socket: None, is_being_sent: true }
    }
}

/// Most clients read no reply until they have sent everything. Closing on them would turn a clear
/// refusal into a connection reset.
impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut socket) = self.socket.take() else { return };
        if self.is_being_sent
            && !socket.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = socket.frame().await {} };
            runtime.spawn(tokio::time::timeout(LINGER, discard));
        }
    }
}
