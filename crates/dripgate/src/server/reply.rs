//! Replies that dripgate writes itself.

use std::io;

use bytes::Bytes;
use dripgate_wire::error::{ApiError, Speaker};
use dripgate_wire::protocol::Protocol;
use futures_util::{FutureExt, Stream, StreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::Frame;
use rand::distr::{Alphanumeric, SampleString};
use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("request-id");

/// The body of a reply, or of a request to an upstream. It is whole on the left and streamed on the
/// right, so that a whole body needs no box.
pub type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, io::Error>>;
pub type Response = http::Response<Body>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Either::Left(Full::new(bytes.into()))
}

/// Takes the bytes back out of a body that [`whole`] made, without copying them.
pub fn bytes_of(mut whole: Full<Bytes>) -> Bytes {
    // Such a body has at most one frame, which is ready at once.
    match whole.frame().now_or_never() {
        Some(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        _ => Bytes::new(),
    }
}

/// Makes a body that is sent as it comes. An error cuts the connection.
pub fn streamed(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    let frames = chunks.then(|chunk| async {
        if chunk.is_err() {
            // The server writes out what it has buffered only while a body keeps it waiting.
            tokio::task::yield_now().await;
        }
        chunk.map(Frame::data)
    });
    Either::Right(StreamBody::new(frames).boxed_unsync())
}

pub fn typed(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json(value: &impl Serialize) -> Response {
    let mut body = Vec::new();
    // Our own types always serialize.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut body, EscapeAllControls));
    typed(StatusCode::OK, "application/json", whole(body))
}

/// JSON lets DEL and the C1 controls stand raw in a string, and a terminal acts on them.
struct EscapeAllControls;

impl Formatter for EscapeAllControls {
    fn write_string_fragment<W>(&mut self, out: &mut W, mut text: &str) -> io::Result<()>
    where
        W: ?Sized + io::Write,
    {
        while let Some((at, control)) = text.char_indices().find(|(_, each)| each.is_control()) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(control))?;
            text = &text[at + control.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

/// Renders an error in the default protocol, with its advice on retrying.
pub fn error(error: &ApiError, request_id: &str, speaker: Speaker) -> Response {
    Protocol::default().error_reply(error, request_id, speaker).map(whole)
}

/// Sets a header, unless no header could hold `text`.
pub fn set_text(headers: &mut HeaderMap, name: HeaderName, text: &str) {
    if let Ok(value) = HeaderValue::from_str(text) {
        headers.insert(name, value);
    }
}

/// Makes a random id in the API's style, such as `req_…`.
pub fn new_id(prefix: &str) -> String {
    let mut id = format!("{prefix}_");
    Alphanumeric.append_string(&mut rand::rng(), &mut id, 24);
    id
}
