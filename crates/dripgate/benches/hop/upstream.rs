//! A canned upstream. The request header `x-reply` asks it for a `stream`, or for one that is
//! `held`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use dripgate::server::{Listener, Request, Response, reply};
use dripgate_core::{Level, Snapshot, Time};
use dripgate_wire::headers;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, StatusCode};

/// The events in each stream. They come a millisecond apart, so that each is relayed on its own.
pub const EVENTS: u32 = 100;
/// A rate that the benchmark never comes near.
pub const AMPLE: u64 = 10_000_000_000;

const MESSAGE: &str = r#"{"id":"msg_01","type":"message","role":"assistant","model":"claude-sonnet-4-5","content":[{"type":"text","text":"Sales rose by 12% in the third quarter, and costs stayed flat, so the margin widened."}],"stop_reason":"end_turn","stop_sequence":null,"usage":{"input_tokens":240,"cache_creation_input_tokens":600,"cache_read_input_tokens":2000,"output_tokens":24,"service_tier":"standard"}}"#;
const START: &str = r#"event: message_start
data: {"type":"message_start","message":{"id":"msg_01","type":"message","role":"assistant","model":"claude-sonnet-4-5","content":[],"usage":{"input_tokens":240,"cache_creation_input_tokens":0,"cache_read_input_tokens":0,"output_tokens":1}}}

"#;
const DELTA: &str = r#"event: content_block_delta
data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" costs stayed flat"}}

"#;
const END: &str = r#"event: message_delta
data: {"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":400}}

event: message_stop
data: {"type":"message_stop"}

"#;

pub async fn start() -> Result<SocketAddr> {
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), None)?;
    let address = listener.address();
    listener.serve(answer);
    Ok(address)
}

async fn answer(request: Request) -> Response {
    let (head, mut upload) = request.into_parts();
    while let Ok(Some(_)) = upload.chunk().await {}
    let start = stream::iter([Ok(Bytes::from(START))]);
    let (content_type, body) = match head.headers.get("x-reply").map(HeaderValue::as_bytes) {
        Some(b"held") => ("text/event-stream", reply::streamed(start.chain(stream::pending()))),
        Some(b"stream") => {
            let rest = stream::iter(2..=EVENTS).then(async |number| {
                tokio::time::sleep(Duration::from_millis(1)).await;
                Ok(Bytes::from(if number == EVENTS { END } else { DELTA }))
            });
            ("text/event-stream", reply::streamed(start.chain(rest)))
        }
        _ => ("application/json", reply::whole(MESSAGE)),
    };
    let mut response = reply::typed(StatusCode::OK, content_type, body);
    let now = dripgate::clock::time_of(jiff::Timestamp::now());
    let level =
        |limit| Some(Level { limit, remaining: limit, full_at: Time::from_secs(now.as_secs()) });
    let [requests, input, output, tokens] = [AMPLE, AMPLE, AMPLE, 2 * AMPLE].map(level);
    headers::write(
        &Snapshot { requests, input, output, tokens, date: None },
        response.headers_mut(),
    );
    response.headers_mut().insert(reply::REQUEST_ID, HeaderValue::from_static("req_01"));
    response
}
