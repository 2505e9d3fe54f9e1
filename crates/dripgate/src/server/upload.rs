//! A request's body as it arrives.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};

use super::reply;

/// How long the rest of an unwanted body is read and thrown away.
const LINGER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Upload {
    /// The whole body, if the request was made inside this process.
    at_hand: Option<Bytes>,
    socket: Option<Incoming>,
    /// The caller sends without waiting to be asked.
    is_coming: bool,
}

impl Upload {
    pub(super) fn wrap(request: http::Request<Incoming>) -> http::Request<Upload> {
        let is_coming = !request.headers().contains_key(http::header::EXPECT);
        request.map(|socket| Upload { at_hand: None, socket: Some(socket), is_coming })
    }

    /// The length that the caller declared, or zero.
    pub fn declared(&self) -> u64 {
        let at_hand = self.at_hand.as_ref().map_or(0, |bytes| bytes.len() as u64);
        self.socket.as_ref().map_or(at_hand, |socket| socket.size_hint().lower())
    }

    pub async fn chunk(&mut self) -> hyper::Result<Option<Bytes>> {
        self.is_coming = true;
        while let Some(socket) = &mut self.socket {
            match socket.frame().await.transpose()? {
                Some(frame) if frame.is_data() => return Ok(frame.into_data().ok()),
                Some(_trailers) => {}
                None => self.socket = None,
            }
        }
        Ok(self.at_hand.take())
    }

    pub fn is_finished(&self) -> bool {
        self.at_hand.is_none() && self.socket.as_ref().is_none_or(Body::is_end_stream)
    }

    /// Turns the upload into a body that is sent on as it arrives.
    pub fn into_body(mut self) -> reply::Body {
        match self.socket.take() {
            Some(socket) => Either::Right(socket.map_err(io::Error::other).boxed_unsync()),
            None => reply::whole(self.at_hand.take().unwrap_or_default()),
        }
    }
}

impl From<Bytes> for Upload {
    fn from(bytes: Bytes) -> Upload {
        Upload { at_hand: Some(bytes), socket: None, is_coming: true }
    }
}

/// Most clients read no reply until they have sent everything. Closing on them would turn a clear
/// refusal into a connection reset.
impl Drop for Upload {
    fn drop(&mut self) {
        let unread = self.socket.take().filter(|socket| self.is_coming && !socket.is_end_stream());
        if let (Some(mut socket), Ok(runtime)) = (unread, tokio::runtime::Handle::try_current()) {
            let discard = async move { while let Some(Ok(_)) = socket.frame().await {} };
            runtime.spawn(tokio::time::timeout(LINGER, discard));
        }
    }
}
