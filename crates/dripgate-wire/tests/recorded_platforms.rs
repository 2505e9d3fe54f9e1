//! Meters replies that other projects recorded from Bedrock and Vertex, after translation.

#![cfg(test)]

use std::path::PathBuf;
use std::{env, fs};

use dripgate_wire::catalog::Tokenizer;
use dripgate_wire::platform::Platform;
use dripgate_wire::protocol::Protocol;
use http::HeaderMap;
use serde_json::{Map, Value};

const COUNTS: [&str; 4] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens"];

fn recording(name: &str) -> Vec<u8> {
    let folder = env::var_os("DRIPGATE_DATA").expect("DRIPGATE_DATA names the recordings");
    fs::read(PathBuf::from(folder).join(name)).expect(name)
}

fn metered<'a>(
    platform: Platform,
    mut headers: HeaderMap,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> [u64; 4] {
    let mut decoder = platform.provider().decode_reply_headers(&mut headers);
    let mut tap = Protocol::Messages.tap(&headers, Tokenizer::Older);
    for piece in pieces {
        match &mut decoder {
            Some(decoder) => tap.feed(&decoder.feed(piece)),
            None => tap.feed(piece),
        }
    }
    tap.finish();
    assert!(tap.is_complete() && decoder.is_none_or(|mut decoder| decoder.finish().is_empty()));
    let tokens = tap.usage().unwrap().tokens();
    [tokens.input, tokens.cache_write, tokens.cache_read, tokens.output]
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn invoke_and_vertex_replies_meter_exactly_wherever_they_are_cut() {
    let mut checked = 0;
    for folder in ["platforms", "streams"] {
        let index = recording(&format!("{folder}/expected.json"));
        for (name, expected) in serde_json::from_slice::<Map<_, Value>>(&index).unwrap() {
            let platform = match name.split(['_', '.']).collect::<Vec<_>>()[..] {
                ["bedrock", "invoke", ..] => Platform::BedrockRuntime,
                ["vertex", ..] => Platform::Vertex,
                _ => continue,
            };
            let content_type = expected["headers"]["content-type"].as_str();
            let content_type = content_type.unwrap_or("text/event-stream").parse().unwrap();
            let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, content_type)]);
            let usage = COUNTS.map(|count| expected["usage"][count].as_u64().unwrap_or(0));
            let body = recording(&format!("{folder}/{name}"));
            assert_eq!(metered(platform, headers.clone(), body.chunks(1)), usage, "{name}");
            for (front, back) in (0..body.len()).step_by(7).map(|cut| body.split_at(cut)) {
                assert_eq!(metered(platform, headers.clone(), [front, back]), usage, "{name}");
            }
            checked += 1;
        }
    }
    assert_eq!(checked, 7);
}
