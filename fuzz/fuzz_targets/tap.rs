//! Each protocol's usage tap reads the same from a reply however it is cut into chunks, and gzipped
//! or not. The filter that hides a chunk of usage passes the same bytes however they are cut.

#![no_main]

use std::io::Read;

use dripgate_wire::catalog::Tokenizer;
use dripgate_wire::protocol::Protocol;
use dripgate_wire::tap::UsageChunkFilter;
use flate2::Compression;
use flate2::read::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};

fn headers(media_type: &'static str, encoding: &'static str) -> HeaderMap {
    let headers = [(CONTENT_TYPE, media_type), (CONTENT_ENCODING, encoding)];
    headers.into_iter().map(|(name, value)| (name, HeaderValue::from_static(value))).collect()
}

fn read(protocol: Protocol, headers: &HeaderMap, body: &[u8], step: usize) -> String {
    let mut tap = protocol.tap(headers, Tokenizer::Newer);
    body.chunks(step).for_each(|chunk| tap.feed(chunk));
    tap.finish();
    let usage = (tap.usage(), tap.usage_so_far(), tap.output_so_far());
    format!("{usage:?} {:?}", (tap.has_content(), tap.is_complete(), tap.error()))
}

fn filtered(body: &[u8], step: usize) -> Vec<u8> {
    let mut filter = UsageChunkFilter::default();
    let mut passed: Vec<u8> = body.chunks(step).flat_map(|chunk| filter.feed(chunk)).collect();
    passed.extend(filter.finish());
    passed
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let media_type = if body.starts_with(b"{") { "application/json" } else { "text/event-stream" };
    let (plain, zipped) = (headers(media_type, "identity"), headers(media_type, "gzip"));
    let step = 1 + body.len() % 61;
    let mut gzipped = Vec::new();
    GzEncoder::new(body, Compression::none()).read_to_end(&mut gzipped).expect("it is in memory");
    for protocol in Protocol::ALL {
        let whole = read(protocol, &plain, body, usize::MAX);
        assert_eq!(read(protocol, &plain, body, step), whole);
        assert_eq!(read(protocol, &zipped, &gzipped, step), whole);
        read(protocol, &zipped, body, step);
    }
    assert_eq!(filtered(body, step), filtered(body, usize::MAX));
});
