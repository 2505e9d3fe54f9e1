//! A scripted upstream on loopback, which keeps what it was sent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;

use super::ScriptedReply;

pub type Received = http::Request<Bytes>;

/// It serves until the test ends.
pub struct ScriptedUpstream {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    connections: Arc<AtomicUsize>,
}

impl ScriptedUpstream {
    /// Gives these answers in turn, and then resets every connection.
    pub async fn replying(answers: impl IntoIterator<Item = ScriptedReply>) -> ScriptedUpstream {
        let mut answers = Vec::from_iter(answers).into_iter();
        ScriptedUpstream::start(move |_| answers.next().unwrap_or(ScriptedReply::Reset)).await
    }

    /// Answers every request with a small message.
    pub async fn always_ok() -> ScriptedUpstream {
        ScriptedUpstream::start(|_| {
            ScriptedReply::message(json!({ "input_tokens": 9, "output_tokens": 1 }))
        })
        .await
    }

    pub async fn start(
        script: impl FnMut(&Received) -> ScriptedReply + Send + 'static,
    ) -> ScriptedUpstream {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (script, received) = (Arc::new(Mutex::new(script)), Arc::new(Mutex::new(Vec::new())));
        let kept = received.clone();
        let service = service_fn(move |request: http::Request<Incoming>| {
            let (script, kept) = (script.clone(), kept.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
                let request = Received::from_parts(head, body);
                let answer = script.lock()(&request);
                kept.lock().push(request);
                answer.give().await
            }
        });
        let connections = Arc::new(AtomicUsize::new(0));
        let accepted = connections.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                accepted.fetch_add(1, Ordering::Relaxed);
                socket.set_nodelay(true).unwrap();
                let socket = TokioIo::new(socket);
                tokio::spawn(http1::Builder::new().serve_connection(socket, service.clone()));
            }
        });
        ScriptedUpstream { url, received, connections }
    }

    /// The number of connections that it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub fn count(&self) -> usize {
        self.received.lock().len()
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }
}
