//! `explain` answers or refuses any input, and prints nothing that would steer a terminal.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let printed = match dripgate_tools::explain::explain(input) {
        Ok(explanation) => format!("{explanation}{}", explanation.to_json()),
        Err(error) => error.to_string(),
    };
    assert!(!printed.contains(|c: char| c.is_control() && c != '\n'), "{printed:?}");
});
