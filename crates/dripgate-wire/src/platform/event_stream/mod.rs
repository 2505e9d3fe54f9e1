//! Translates between AWS's binary event stream, in which Bedrock streams, and server-sent events.
//! Each `chunk` frame holds one event of the Claude API, in base64.

pub(super) mod frames;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use self::frames::{Frame, FrameError};
use super::replies::without_account_details;
use crate::error::{ApiError, OVERLOADED, kind_of};
use crate::short_reply::error_message;
use crate::tap::sse::Framer;

pub(super) const CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";

/// Between frames, a stream keeps at most this many bytes allocated.
const IDLE_CAPACITY: usize = 4 << 10;

/// These exceptions can end a stream. Each stands beside the Claude API's status for it.
const EXCEPTIONS: [(&str, StatusCode); 4] = [
    ("throttlingException", StatusCode::TOO_MANY_REQUESTS),
    ("serviceUnavailableException", OVERLOADED),
    ("validationException", StatusCode::BAD_REQUEST),
    ("modelTimeoutException", StatusCode::GATEWAY_TIMEOUT),
];

/// Decodes an event stream for a caller of the gateway. It holds at most one unfinished frame.
pub struct EventsToSse {
    request_id: String,
    carried: Vec<u8>,
    has_ended: bool,
}

impl EventsToSse {
    pub fn new(request_id: &str) -> EventsToSse {
        EventsToSse { request_id: request_id.to_owned(), carried: Vec::new(), has_ended: false }
    }

    /// Returns the events that `chunk` completes. A chunk may end anywhere.
    pub fn feed(&mut self, chunk: &[u8]) -> Bytes {
        if self.has_ended {
            return Bytes::new();
        }
        self.carried.extend_from_slice(chunk);
        let mut rest = self.carried.as_slice();
        let mut sse = Vec::new();
        let outcome = write_events(&mut rest, &mut sse);
        let used = self.carried.len() - rest.len();
        if used > 0 {
            self.carried.drain(..used);
            self.carried.shrink_to(IDLE_CAPACITY);
        }
        if let Err(error) = outcome {
            self.has_ended = true;
            sse.extend(error.event(&self.request_id));
        }
        sse.into()
    }

    /// Notes the end of the body. Returns an error event if it ended within a frame.
    pub fn finish(&mut self) -> Bytes {
        if std::mem::replace(&mut self.has_ended, true) || self.carried.is_empty() {
            return Bytes::new();
        }
        ApiError::from(FrameError::Truncated).event(&self.request_id).into()
    }

    /// Tells whether nothing more will come out, so that the upstream need not be read further.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }
}

impl From<FrameError> for ApiError {
    fn from(error: FrameError) -> ApiError {
        let message = format!("The upstream's event stream is broken: {error}.");
        ApiError::new(StatusCode::BAD_GATEWAY, message)
    }
}

fn write_events(bytes: &mut &[u8], sse: &mut Vec<u8>) -> Result<(), ApiError> {
    while let Some(frame) = Frame::take(bytes)? {
        match frame.header(":message-type").ok_or(FrameError::Content)? {
            "event" if frame.header(":event-type") == Some("chunk") => {
                write_event(frame.payload, sse).ok_or(FrameError::Content)?;
            }
            "event" => {}
            _ => return Err(exception(&frame)),
        }
    }
    Ok(())
}

fn write_event(payload: &[u8], sse: &mut Vec<u8>) -> Option<()> {
    #[derive(Deserialize)]
    struct Chunk {
        bytes: String,
    }
    #[derive(Deserialize)]
    struct Typed<'a> {
        r#type: &'a str,
    }

    let json = BASE64_STANDARD.decode(serde_json::from_slice::<Chunk>(payload).ok()?.bytes).ok()?;
    // A borrowed string has no escapes, so it cannot break the line.
    let name = serde_json::from_slice::<Typed>(&json).ok()?.r#type;
    // Bedrock adds metrics of its own to the last event.
    let data =
        if name == "message_stop" { br#"{"type":"message_stop"}"#.as_slice() } else { &json };
    sse.extend([b"event: ", name.as_bytes(), b"\ndata: "].into_iter().flatten());
    sse.extend(data.iter().filter(|byte| !matches!(byte, b'\r' | b'\n')));
    sse.extend(b"\n\n");
    Some(())
}

fn exception(frame: &Frame) -> ApiError {
    let name = frame.header(":exception-type").or(frame.header(":error-code"));
    let name = name.unwrap_or("An unnamed exception");
    let known = EXCEPTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    let status = known.map_or(StatusCode::INTERNAL_SERVER_ERROR, |&(_, status)| status);
    let json: Value = serde_json::from_slice(frame.payload).unwrap_or_default();
    let message = error_message(&json).or(frame.header(":error-message")).unwrap_or(name);
    ApiError::new(status, without_account_details(message))
}

/// Encodes the emulator's server-sent events as Bedrock sends them.
#[derive(Default)]
pub struct SseToEvents {
    framer: Framer,
    metrics: Value,
}

impl SseToEvents {
    /// Returns the frames for `chunk`, which comes `elapsed` after the request.
    pub fn feed(&mut self, chunk: &[u8], elapsed: Duration) -> Bytes {
        let mut out = Vec::new();
        let metrics = &mut self.metrics;
        let latency = Value::from(elapsed.as_millis() as u64);
        self.framer.feed(chunk, |event| {
            let json = || serde_json::from_slice::<Value>(&event.data).unwrap_or_default();
            match event.name {
                b"ping" => return,
                b"error" => return write_exception(&mut out, &json()),
                b"message_start" => {
                    metrics["inputTokenCount"] = json()["message"]["usage"]["input_tokens"].clone();
                    metrics["firstByteLatency"] = latency.clone();
                }
                b"message_delta" => {
                    metrics["outputTokenCount"] = json()["usage"]["output_tokens"].clone();
                    metrics["invocationLatency"] = latency.clone();
                }
                b"message_stop" => {
                    let stop =
                        json!({"type": "message_stop", "amazon-bedrock-invocationMetrics": metrics});
                    return write_chunk(&mut out, stop.to_string().as_bytes());
                }
                _ => {}
            }
            write_chunk(&mut out, event.data.trim_ascii());
        });
        out.into()
    }
}

fn write_chunk(out: &mut Vec<u8>, event: &[u8]) {
    let payload = json!({"bytes": BASE64_STANDARD.encode(event)});
    write_frame(out, "event", "chunk", &payload);
}

fn write_exception(out: &mut Vec<u8>, event: &Value) {
    let is_reported = |status| event["error"]["type"] == kind_of(status);
    let known = EXCEPTIONS.iter().find(|&&(_, status)| is_reported(status));
    let name = known.map_or("internalServerException", |&(name, _)| name);
    write_frame(out, "exception", name, &json!({"message": error_message(event)}));
}

/// Writes a frame of the message type `kind`, which is `event` or `exception`.
fn write_frame(out: &mut Vec<u8>, kind: &str, name: &str, payload: &Value) {
    let name_header = format!(":{kind}-type");
    let headers = [
        (name_header.as_str(), name),
        (":content-type", "application/json"),
        (":message-type", kind),
    ];
    frames::write(out, &headers, payload.to_string().as_bytes());
}
