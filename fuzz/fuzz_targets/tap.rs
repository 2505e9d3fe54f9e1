//! The usage tap reads the same from a reply however it is cut into chunks, and gzipped or not.

#![no_main]

use std::io::Read;

use dripgate_wire::catalog::Tokenizer;
use dripgate_wire::tap::Tap;
use flate2::Compression;
use flate2::read::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};

fn read(media_type: &'static str, encoding: &'static str, body: &[u8], step: usize) -> String {
    let headers = [(CONTENT_TYPE, media_type), (CONTENT_ENCODING, encoding)];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    let mut tap = Tap::new(&HeaderMap::from_iter(headers), Tokenizer::Newer);
    body.chunks(step).for_each(|chunk| tap.feed(chunk));
    tap.finish();
    let usage = (tap.usage(), tap.usage_so_far(), tap.output_so_far());
    format!("{usage:?} {:?}", (tap.has_content(), tap.is_complete(), tap.error()))
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let media_type = if body.starts_with(b"{") { "application/json" } else { "text/event-stream" };
    let step = 1 + body.len() % 61;
    let whole = read(media_type, "identity", body, usize::MAX);
    assert_eq!(read(media_type, "identity", body, step), whole);

    let mut gzipped = Vec::new();
    GzEncoder::new(body, Compression::none()).read_to_end(&mut gzipped).expect("it is in memory");
    assert_eq!(read(media_type, "gzip", &gzipped, step), whole);
    read(media_type, "gzip", body, step);
});
