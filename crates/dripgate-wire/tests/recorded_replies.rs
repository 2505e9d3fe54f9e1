//! Replays replies that other projects recorded from the real API.
//!
//! The recordings are not part of this repository. Name their folder in `DRIPGATE_DATA`, and run
//! with `--ignored`.

#![cfg(test)]

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use dripgate_core::{Cause, Levels, Limit, Meter, Snapshot, Tokens};
use dripgate_wire::catalog::{Catalog, Tokenizer};
use dripgate_wire::classify::classify;
use dripgate_wire::headers;
use dripgate_wire::protocol::Protocol;
use dripgate_wire::tap::Tap;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::{HeaderMap, StatusCode};
use serde_json::{Map, Value, json};

/// Cutting a stream in two at every byte takes time by the square of its length.
const LONGEST_CUT_EVERYWHERE: usize = 8 << 10;

fn recording(name: &str) -> Vec<u8> {
    let folder = env::var_os("DRIPGATE_DATA").expect("DRIPGATE_DATA names the recordings");
    fs::read(PathBuf::from(folder).join(name)).expect(name)
}

fn json_lines(name: &str) -> Vec<Value> {
    let text = recording(name);
    serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
}

fn header_map(object: &Value) -> HeaderMap {
    let pairs = object.as_object().unwrap().iter();
    pairs.map(|(k, v)| (k.parse().unwrap(), v.as_str().unwrap().parse().unwrap())).collect()
}

/// Each stream's name, its body, and what `expected.json` says about it.
fn streams() -> Vec<(String, Vec<u8>, Value)> {
    let all: Map<_, _> = serde_json::from_slice(&recording("streams/expected.json")).unwrap();
    assert!(!all.is_empty());
    let with_body = |(name, expected)| {
        let body = recording(&format!("streams/{name}"));
        (name, body, expected)
    };
    all.into_iter().map(with_body).collect()
}

fn tapped<'a>(
    encoding: &str,
    tokenizer: Tokenizer,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Tap {
    let headers = json!({"content-type": "text/event-stream", "content-encoding": encoding});
    let mut tap = Protocol::Messages.tap(&header_map(&headers), tokenizer);
    pieces.into_iter().for_each(|piece| tap.feed(piece));
    tap.finish();
    tap
}

fn summed(usage: &Value) -> Option<Tokens> {
    let iterations =
        usage["iterations"].as_array().map_or(std::slice::from_ref(usage), Vec::as_slice);
    let sum = |key| iterations.iter().filter_map(|iteration| iteration[key].as_u64()).sum();
    usage.is_object().then(|| Tokens {
        input: sum("input_tokens"),
        cache_write: sum("cache_creation_input_tokens"),
        cache_read: sum("cache_read_input_tokens"),
        output: sum("output_tokens"),
    })
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn streams_give_their_usage_wherever_they_are_cut() {
    for (name, body, expected) in streams() {
        let tokens = summed(&expected["usage"]);
        let searches = expected["usage"]["server_tool_use"]["web_search_requests"].as_u64();
        let check = |tap: Tap| {
            assert_eq!(tap.usage().map(|usage| usage.tokens()), tokens, "{name}");
            assert_eq!(tap.usage().map_or(0, |usage| usage.web_searches), searches.unwrap_or(0));
            assert_eq!(tap.is_complete(), expected["complete"], "{name}");
            assert_eq!(tap.error().map(|error| &*error.kind), expected["error"].as_str(), "{name}");
        };
        check(tapped("identity", Tokenizer::Older, body.chunks(1)));

        let step = if body.len() <= LONGEST_CUT_EVERYWHERE { 1 } else { 61 };
        for cut in (0..=body.len()).step_by(step) {
            check(tapped("identity", Tokenizer::Older, [&body[..cut], &body[cut..]]));
        }

        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&body).unwrap();
        check(tapped("gzip", Tokenizer::Older, encoder.finish().unwrap().chunks(7)));
    }
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn the_live_estimate_is_near_the_reported_output() {
    let mut errors = Vec::new();
    for (_, body, expected) in streams() {
        let reported = summed(&expected["usage"]).unwrap_or_default().output;
        let end = memchr::memmem::find(&body, b"event: message_delta");
        let Some(end) = end else { continue };
        if reported < 20 {
            continue;
        }
        let model = Catalog::built_in().model(expected["model"].as_str().unwrap());
        let tokenizer = model.map_or(Tokenizer::Older, |model| model.tokenizer);
        let estimate = tapped("identity", tokenizer, [&body[..end]]).output_so_far();
        errors.push(estimate.abs_diff(reported) * 100 / reported);
    }
    errors.sort_unstable();
    println!("errors in percent, of {} streams: {errors:?}", errors.len());
    assert!(errors[errors.len() / 2] <= 20);
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn the_input_that_server_tools_add_is_estimated_within_a_tenth() {
    let with_tools = streams().into_iter().filter(|(name, ..)| name.starts_with("server_"));
    for (name, body, expected) in with_tools {
        let reported = summed(&expected["usage"]).unwrap().prompt();
        let end = memchr::memmem::find(&body, b"event: message_delta").unwrap();
        let tap = tapped("identity", Tokenizer::Older, [&body[..end]]);
        let estimate = tap.usage_so_far().unwrap().tokens().prompt();
        println!("{name}: {estimate} for {reported}");
        assert!(estimate.abs_diff(reported) <= reported / 10, "{name}");
    }
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn errors_get_their_cause() {
    let mut found = Vec::new();
    for line in json_lines("errors.jsonl") {
        let status = StatusCode::from_u16(line["status"].as_u64().unwrap() as u16).unwrap();
        let body = line["body"].to_string();
        let throttle = classify(status, &header_map(&line["headers"]), body.as_bytes()).unwrap();
        let expected = match status.as_u16() {
            529 => (Cause::Overloaded, None, None, true),
            _ if body.contains("prompt bytes") => (Cause::Quota, Some(Limit::Other), None, true),
            _ => (Cause::TooLarge, Some(Limit::Itpm), Some(450_000), false),
        };
        assert_eq!((throttle.cause, throttle.limit, throttle.stated, throttle.retryable), expected);
        found.push(throttle.cause);
    }
    let count = |cause| found.iter().filter(|&&found| found == cause).count();
    assert_eq!([Cause::Overloaded, Cause::Quota, Cause::TooLarge].map(count), [9, 4, 8]);
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn headers_are_written_back_as_they_were_read() {
    let lines = json_lines("headers.jsonl");
    assert!(!lines.is_empty());
    for line in lines {
        let recorded = header_map(&line["headers"]);
        let snapshot = headers::read(&recorded);
        let mut written = HeaderMap::new();
        headers::write(&snapshot, &mut written);
        let limits = recorded.iter().filter(|(name, _)| name.as_str().contains("-ratelimit-"));
        assert_eq!(written, limits.map(|(k, v)| (k.clone(), v.clone())).collect(), "{line}");
        assert_eq!(snapshot.date.map(headers::http_date).as_ref(), recorded.get("date"));
    }
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn our_header_rules_give_the_recorded_families() {
    let mut compared = 0;
    let mut sums_that_differ = 0;
    for line in json_lines("headers.jsonl") {
        let recorded = headers::read(&header_map(&line["headers"]));
        let Some((tokens, _)) = recorded.tokens.zip(recorded.input) else { continue };

        // Exact levels that round to the recorded ones, from below and from above.
        let mut levels = Levels { organization: recorded.families(), ..Levels::default() };
        for (meter, offset) in [(Meter::Input, -499), (Meter::Output, 499)] {
            let level = levels.organization[meter].as_mut().unwrap();
            level.remaining = level.remaining.saturating_add_signed(offset);
        }
        let shown = Snapshot::of(&levels, &Snapshot::default());
        assert_eq!(shown.families(), recorded.families(), "{line}");
        let sum = shown.tokens.unwrap();
        assert_eq!((sum.limit, sum.full_at), (tokens.limit, tokens.full_at), "{line}");
        compared += 1;
        sums_that_differ += u32::from(sum.remaining != tokens.remaining);
    }
    // In one recording the API's own sum is 1,000 short.
    assert_eq!((compared, sums_that_differ), (5_215, 1));
}
