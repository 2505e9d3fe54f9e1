//! A trace yields records in order of time or else an error, and ends after its first error.

#![no_main]

use std::io::Cursor;

use dripgate_tools::trace::Trace;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(mut trace) = Trace::from_reader("trace", Cursor::new(input.to_vec())) else { return };
    let items: Vec<_> = trace.by_ref().collect();
    let (_, before_last) = items.split_last().expect("a record or an error");
    assert!(before_last.iter().all(Result::is_ok));
    assert!(items.iter().flatten().is_sorted_by_key(|record| record.time));
    trace.notes();
});
