//! Each protocol's scan accepts the JSON objects that serde_json does, apart from its named errors.

#![no_main]

use dripgate_wire::catalog::Catalog;
use dripgate_wire::protocol::{Protocol, ask_for_usage};
use dripgate_wire::request::{ScanCache, ScanError, scan_with};
use serde::de::IgnoredAny;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for protocol in Protocol::ALL {
        check(protocol, body);
    }
    check_cache(body);
    if Protocol::ChatCompletions.scan(body, None).is_ok()
        && let Ok(asking) = ask_for_usage(body)
    {
        assert!(Protocol::ChatCompletions.scan(&asking, None).is_ok());
    }
});

/// Puts `item` into the first segment of a list, and scans that with an empty cache and again with a filled one.
fn check_cache(item: &[u8]) {
    let padding = format!(r#",{{"content":"{}"}},"#, "x".repeat(8 << 10));
    let body = [br#"{"messages":["#, item, padding.as_bytes(), item, b"]}"].concat();
    let cache = ScanCache::new(std::array::from_fn(|index| (index * index % 251) as u8));
    let scan = |cache| format!("{:?}", scan_with(&body, cache));
    let expected = scan(None);
    assert_eq!(scan(Some(&cache)), expected);
    assert_eq!(scan(Some(&cache)), expected);
}

fn check(protocol: Protocol, body: &[u8]) {
    let text = str::from_utf8(body);
    let is_json = text.is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let is_object = is_json && body.trim_ascii_start().starts_with(b"{");
    match protocol.scan(body, None) {
        Ok(request) => {
            assert!(is_object);
            let name = request.model.as_deref().unwrap_or_default();
            request.prompt(Catalog::built_in().model_or_unknown(name));
            request.cache_error();
        }
        Err(ScanError::NotUtf8(_)) => assert!(text.is_err()),
        Err(ScanError::Malformed(_)) => assert!(!is_json),
        Err(ScanError::NotAnObject) => assert!(is_json && !is_object),
        Err(ScanError::TooDeep) => {
            assert!(body.iter().filter(|byte| b"[{".contains(byte)).count() > 128);
        }
        // The scan says this of any valid object that it cannot walk, so see that it is true.
        Err(ScanError::MixedList { line, column }) => {
            let lines = body.split_inclusive(|&byte| byte == b'\n').take(line - 1);
            let (before, after) = body.split_at(lines.map(<[u8]>::len).sum::<usize>() + column - 1);
            assert!(is_object && before.trim_ascii_end().ends_with(b","));
            assert!(!after.starts_with(b"{"));
        }
        Err(
            ScanError::RepeatedKey(_)
            | ScanError::WrongType { .. }
            | ScanError::TooManyModels(_)
            | ScanError::TooManyObjects(_),
        ) => assert!(is_object),
    }
}
