//! Checks the scan and the built-in weights against requests that the real API counted.

use std::path::Path;
use std::{env, fs};

use dripgate_wire::catalog::Catalog;
use dripgate_wire::request::scan;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

const INPUT_FIELDS: [&str; 3] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];

#[derive(Deserialize)]
struct Recording<'a> {
    #[serde(borrow)]
    request: &'a RawValue,
    usage: Value,
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn every_recording_scans_and_the_estimates_are_close() {
    let folder = env::var("DRIPGATE_DATA").expect("DRIPGATE_DATA names the recordings' folder");
    let lines = fs::read_to_string(Path::new(&folder).join("token_counts.jsonl")).unwrap();
    let mut errors = Vec::new();
    for (line, number) in lines.lines().zip(1..) {
        let Recording { request, usage } = serde_json::from_str(line).unwrap();
        let request =
            scan(request.get().as_bytes()).unwrap_or_else(|e| panic!("line {number}: {e}"));
        assert_eq!(request.cache_error(), None, "line {number}");
        let model = Catalog::built_in().model(request.model.as_deref().unwrap()).unwrap();
        let counted: f64 = INPUT_FIELDS.iter().filter_map(|field| usage[field].as_f64()).sum();
        errors.push((request.prompt(model).tokens() as f64 / counted - 1.0).abs());
    }
    errors.sort_by(f64::total_cmp);
    let median = errors[errors.len() / 2];
    let high = errors[errors.len() * 9 / 10];
    assert!(median <= 0.08 && high <= 0.30, "median {median:.3}, 90th percentile {high:.3}");
}
