//! What a scripted upstream says.

use std::io;

use bytes::Bytes;
use dripgate::server::{Body, Response, reply};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

pub const JSON: &str = "application/json";
pub const SSE: &str = "text/event-stream; charset=utf-8";

pub enum ScriptedReply {
    Reply(Response),
    /// The connection stays open, and nothing comes.
    Silence,
    /// The connection is closed with no reply.
    Reset,
    /// Nothing comes until the test sends the reply.
    Later(oneshot::Receiver<ScriptedReply>),
}

/// The body of a [live](ScriptedReply::live) stream, which ends when this is dropped.
pub struct StreamSender(mpsc::UnboundedSender<io::Result<Bytes>>);

impl ScriptedReply {
    /// A whole message that reports `usage`.
    pub fn message(usage: Value) -> ScriptedReply {
        ScriptedReply::of(200, JSON, reply::whole(events::message(usage).to_string()))
    }

    /// A whole stream.
    pub fn stream(events: impl Into<Bytes>) -> ScriptedReply {
        ScriptedReply::of(200, SSE, reply::whole(events))
    }

    pub fn live() -> (ScriptedReply, StreamSender) {
        let (feed, mut chunks) = mpsc::unbounded_channel();
        let body = reply::streamed(stream::poll_fn(move |context| chunks.poll_recv(context)));
        (ScriptedReply::of(200, SSE, body), StreamSender(feed))
    }

    pub fn later() -> (ScriptedReply, impl FnOnce(ScriptedReply)) {
        let (sender, receiver) = oneshot::channel();
        (ScriptedReply::Later(receiver), |reply| assert!(sender.send(reply).is_ok()))
    }

    /// `body` in HTTP chunks of `size` bytes.
    pub fn in_pieces(content_type: &'static str, body: &[u8], size: usize) -> ScriptedReply {
        let pieces: Vec<Bytes> = body.chunks(size).map(Bytes::copy_from_slice).collect();
        ScriptedReply::of(200, content_type, reply::streamed(stream::iter(pieces).map(Ok)))
    }

    pub fn error(status: u16, kind: &str, message: &str) -> ScriptedReply {
        let body = json!({ "type": "error", "error": { "type": kind, "message": message } });
        ScriptedReply::of(status, JSON, reply::whole(body.to_string()))
    }

    pub fn of(status: u16, content_type: &'static str, body: Body) -> ScriptedReply {
        ScriptedReply::Reply(reply::typed(
            StatusCode::from_u16(status).unwrap(),
            content_type,
            body,
        ))
    }

    pub fn header(mut self, name: &'static str, value: &str) -> ScriptedReply {
        if let ScriptedReply::Reply(response) = &mut self {
            response.headers_mut().insert(name, value.parse().unwrap());
        }
        self
    }

    pub(super) async fn give(self) -> io::Result<Response> {
        match self {
            ScriptedReply::Reply(response) => Ok(response),
            ScriptedReply::Later(reply) => {
                Box::pin(reply.await.map_err(io::Error::other)?.give()).await
            }
            ScriptedReply::Silence => std::future::pending().await,
            ScriptedReply::Reset => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}

impl StreamSender {
    pub fn send(&self, text: impl Into<Bytes>) {
        self.0.send(Ok(text.into())).unwrap();
    }

    /// Cuts the connection.
    pub fn reset(self) {
        self.0.send(Err(io::ErrorKind::ConnectionReset.into())).unwrap();
    }

    /// Returns once the gateway has hung up.
    pub async fn closed(&self) {
        super::within_timeout(self.0.closed()).await;
    }
}

/// Server-sent events, as the API spells them.
pub mod events {
    use serde_json::{Value, json};

    pub fn message(usage: Value) -> Value {
        json!({ "type": "message", "role": "assistant", "content": [], "usage": usage })
    }

    pub fn start(usage: Value) -> String {
        event(json!({ "type": "message_start", "message": message(usage) }))
    }

    pub fn text(text: &str) -> String {
        let delta = json!({ "type": "text_delta", "text": text });
        event(json!({ "type": "content_block_delta", "index": 0, "delta": delta }))
    }

    pub fn ping() -> String {
        event(json!({ "type": "ping" }))
    }

    pub fn end(usage: Value) -> String {
        let delta = json!({ "stop_reason": "end_turn" });
        event(json!({ "type": "message_delta", "delta": delta, "usage": usage }))
            + &event(json!({ "type": "message_stop" }))
    }

    pub fn overloaded() -> String {
        error("overloaded_error", "Overloaded")
    }

    pub fn error(kind: &str, message: &str) -> String {
        event(json!({ "type": "error", "error": { "type": kind, "message": message } }))
    }

    pub fn block(block: Value) -> String {
        event(json!({ "type": "content_block_start", "index": 0, "content_block": block }))
    }

    pub fn event(data: Value) -> String {
        format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap())
    }
}
