//! Bedrock's event stream decodes the same however it is cut into chunks.
//!
//! No fuzzer guesses a checksum, so the input is also put into frames that have the right ones.

#![no_main]

use base64::prelude::{BASE64_STANDARD, Engine};
use dripgate_wire::platform::EventsToSse;

const CHUNK: &[u8] = b"\x0d:message-type\x07\0\x05event\x0b:event-type\x07\0\x05chunk";
const EXCEPTION: &[u8] = b"\x0d:message-type\x07\0\x09exception";

fn summed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
    bytes
}

fn frame(headers_length: usize, content: &[u8]) -> Vec<u8> {
    let lengths = [content.len() + 16, headers_length].map(|length| (length as u32).to_be_bytes());
    summed([&summed(lengths.concat()), content].concat())
}

fn decode(stream: &[u8], step: usize) -> Vec<u8> {
    let mut decoder = EventsToSse::new("req_1");
    let mut events: Vec<u8> = stream.chunks(step).flat_map(|chunk| decoder.feed(chunk)).collect();
    events.extend(decoder.finish());
    events
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&headers_length, content)) = input.split_first() else { return };
    let event = format!(r#"{{"bytes":"{}"}}"#, BASE64_STANDARD.encode(input));
    let streams = [
        input.to_vec(),
        frame(headers_length.into(), content),
        frame(CHUNK.len(), &[CHUNK, event.as_bytes()].concat()).repeat(2),
        frame(EXCEPTION.len(), &[EXCEPTION, input].concat()),
    ];
    for stream in streams {
        assert_eq!(decode(&stream, 1 + input.len() % 61), decode(&stream, usize::MAX));
    }
});
