//! No reply, however mangled, makes the code that reads replies panic.

use std::io::Write;

use dripgate_core::Tokens;
use dripgate_wire::catalog::{Catalog, Tokenizer};
use dripgate_wire::classify::classify;
use dripgate_wire::protocol::Protocol;
use dripgate_wire::tap::Tap;
use dripgate_wire::{headers, price};
use flate2::Compression;
use flate2::write::GzEncoder;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const EVENTS: &[&str] = &[
    "event: message_start\ndata: {\"message\":{\"usage\":{\"input_tokens\":1e300}}}\n\n",
    "event: content_block_start\ndata: {\"content_block\":{\"type\":\"tool_use\"}}\n\n",
    "event: content_block_delta\r\ndata: {\"delta\":{\"text\":\"é\\u00e9\\\\\\\"\"}}\r\n\r\n",
    "event: message_delta\ndata: {\"usage\":{\"iterations\":[{\"output_tokens\":-1}]}}\n\n",
    "data: {\"type\":\"error\",\"error\":{\"type\":\"x\"}}\n\n",
    "event: message_stop\ndata: {}\n\n",
    "{\"usage\":{\"output_tokens\":18446744073709551615}}",
];
const PHRASES: &[&str] = &[
    "rate limit",
    " of ",
    "current limit is ",
    "usage increase rate",
    " input tokens per minute",
    "(org: ",
    "99,999,999,999",
    ",",
    "İ語",
];
const NAMES: &[&str] = &[
    "anthropic-ratelimit-input-tokens-limit",
    "anthropic-ratelimit-input-tokens-remaining",
    "anthropic-ratelimit-input-tokens-reset",
    "anthropic-fast-input-tokens-limit",
    "anthropic-fast-input-tokens-remaining",
    "retry-after",
    "retry-after-ms",
    "date",
    "x-stainless-timeout",
    "x-should-retry",
    "content-encoding",
];
const VALUES: &[&str] = &[
    "0",
    "1000",
    "-9223372036854775808",
    "18446744073709551615",
    "1e308",
    "1e-320",
    "NaN",
    "false",
    "gzip",
    "9999-12-30T22:00:00.999999999Z",
    "1969-12-31T23:59:59Z",
    "Thu, 30 Dec 9999 22:00:00 GMT",
];

/// Up to `most` of these pieces, joined, with a few bytes changed.
fn mangled(pieces: &'static [&str], most: usize) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![any::<u8>(), select(b"\\\"\n\r:u".as_slice())];
    let changes = vec((any::<Index>(), byte), 0..3);
    (vec(select(pieces), 1..=most), changes).prop_map(|(pieces, changes)| {
        let mut bytes = pieces.concat().into_bytes();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        bytes
    })
}

fn any_headers() -> impl Strategy<Value = HeaderMap> {
    vec((select(NAMES), mangled(VALUES, 1)), 0..24).prop_map(|pairs| {
        let header = |(name, value)| {
            Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?))
        };
        pairs.into_iter().filter_map(header).collect()
    })
}

fn tapped(content_type: &'static str, encoding: &'static str, body: &[u8], piece: usize) -> Tap {
    let mut headers = HeaderMap::new();
    headers.insert("content-type", HeaderValue::from_static(content_type));
    headers.insert("content-encoding", HeaderValue::from_static(encoding));
    let mut tap = Protocol::Messages.tap(&headers, Tokenizer::Newer);
    body.chunks(piece).for_each(|chunk| tap.feed(chunk));
    tap.finish();
    tap
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_tap_reads_the_same_however_a_body_is_cut_or_encoded(
        content_type in select(&["text/event-stream", "application/json"]),
        body in mangled(EVENTS, 8),
        piece in 1..64usize,
        (at, byte) in any::<(Index, u8)>(),
    ) {
        let seen = |tap: &Tap| {
            let tokens = tap.usage().map(|usage| usage.tokens());
            (tokens, tap.output_so_far(), tap.is_complete(), tap.error().cloned())
        };
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&body)?;
        let mut gzipped = encoder.finish()?;

        let whole = tapped(content_type, "identity", &body, body.len());
        prop_assert_eq!(seen(&tapped(content_type, "identity", &body, piece)), seen(&whole));
        prop_assert_eq!(seen(&tapped(content_type, "gzip", &gzipped, piece)), seen(&whole));
        *at.get_mut(&mut gzipped) = byte;
        tapped(content_type, "gzip", &gzipped, piece);

        if let Some(usage) = whole.usage() {
            prop_assert!(usage.tokens().input.max(usage.tokens().output) <= Tokens::MAX);
            let catalog = Catalog::built_in();
            price::cost(catalog, catalog.model_or_unknown(""), usage, Default::default());
        }
    }

    #[test]
    fn any_headers_can_be_read_and_written_back(mut map in any_headers()) {
        let snapshot = headers::read_fast(&map);
        if let Some(wait) = headers::retry_after(&map).or(headers::caller_timeout(&map)) {
            headers::set_retry_after(&mut map, wait, true);
        }
        headers::write(&snapshot, &mut map);
        let counts = |level: dripgate_core::Level| (level.limit, level.remaining);
        prop_assert_eq!(headers::read(&map).input.map(counts), snapshot.input.map(counts));
    }

    #[test]
    fn any_429_is_a_throttle(map in any_headers(), text in mangled(PHRASES, 8)) {
        let enveloped = serde_json::json!({"error": {"message": String::from_utf8_lossy(&text)}});
        for body in [enveloped.to_string().as_bytes(), &text] {
            prop_assert!(classify(StatusCode::TOO_MANY_REQUESTS, &map, body).is_some());
            prop_assert!(classify(StatusCode::OK, &map, body).is_none());
        }
    }
}
