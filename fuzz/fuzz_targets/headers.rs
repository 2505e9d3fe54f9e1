//! Limit headers and errors. The input is header lines, an empty line and a body.

#![no_main]

use dripgate_wire::classify::classify;
use dripgate_wire::headers;
use dripgate_wire::platform::Platform;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let mut parts = line.splitn(2, |&byte| byte == b':');
    Some((parts.next()?.try_into().ok()?, parts.next()?.trim_ascii().try_into().ok()?))
}

libfuzzer_sys::fuzz_target!(|reply: &[u8]| {
    let end = reply.windows(2).position(|pair| pair == b"\n\n").unwrap_or(reply.len());
    let (head, body) = reply.split_at(end);
    let head: HeaderMap = head.split(|&byte| byte == b'\n').filter_map(header).collect();

    let mut written = HeaderMap::new();
    headers::write(&headers::read(&head), &mut written);
    headers::write_fast(&headers::read_fast(&head), &mut written);
    for wait in [headers::retry_after(&head), headers::caller_timeout(&head)].into_iter().flatten()
    {
        headers::set_retry_after(&mut written, wait, true);
    }
    for status in [400, 403, 404, 429, 503, 529].into_iter().flat_map(StatusCode::from_u16) {
        classify(status, &head, body.trim_ascii_start());
        Platform::Anthropic.provider().lacks_model(status, &head, body.trim_ascii_start());
    }
});
