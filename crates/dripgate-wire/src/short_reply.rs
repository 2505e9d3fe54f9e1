//! Reads an upstream's short replies, which are its errors and its token counts.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use http::HeaderMap;
use serde_json::Value;

use crate::encoding::Encoding;

/// No more than this many bytes of a short reply are read. Real ones are under 1 KiB.
const MAX_BYTES: usize = 64 << 10;

/// Parses the body of a short reply. A body that cannot be read gives null.
pub(crate) fn parse(headers: &HeaderMap, body: &[u8]) -> Value {
    let parsed = match Encoding::of_reply(headers) {
        Encoding::Gzip => serde_json::from_reader(MultiGzDecoder::new(body).take(MAX_BYTES as u64)),
        _ => serde_json::from_slice(&body[..body.len().min(MAX_BYTES)]),
    };
    parsed.unwrap_or_default()
}

/// Finds the object that holds an error's type and message, in any provider's envelope.
pub(crate) fn error_object(json: &Value) -> &Value {
    // Vertex sometimes wraps the envelope in an array, and Bedrock has no envelope.
    let envelope = json.get(0).unwrap_or(json);
    envelope.get("error").unwrap_or(envelope)
}

/// Returns the last number, such as `58,276`, that follows `lead` in an error's message. The last
/// one is taken because names come before the numbers, and may look like them.
pub(crate) fn number_after(lead: &str, text: &str) -> Option<u64> {
    text.rmatch_indices(lead).find_map(|(at, _)| {
        let mut words = text[at + lead.len()..].split(|c: char| !c.is_ascii_digit() && c != ',');
        words.next()?.replace(',', "").parse().ok()
    })
}

/// Finds an error's message in any provider's envelope. Bedrock sometimes capitalizes the key.
pub(crate) fn error_message(json: &Value) -> Option<&str> {
    let error = error_object(json);
    error["message"].as_str().or(error["Message"].as_str())
}
