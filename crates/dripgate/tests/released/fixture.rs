//! Reading the fixtures, and comparing today's answers with them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/fixtures").join(name)
}

pub fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

pub fn json(name: &str) -> Value {
    serde_json::from_str(&text(name)).unwrap()
}

/// Fails unless `actual` equals `expected`, apart from fields that its objects have in addition.
#[track_caller]
pub fn assert_includes(actual: &Value, expected: &Value) {
    assert!(includes(actual, expected), "{actual:#}\ndoes not include\n{expected:#}");
}

/// The one element of `list` that includes `wanted`.
#[track_caller]
pub fn find(list: &Value, wanted: Value) -> &Value {
    let elements = list.as_array().unwrap().iter();
    let found: Vec<&Value> = elements.filter(|element| includes(element, &wanted)).collect();
    assert_eq!(found.len(), 1, "expected one {wanted} in {list:#}");
    found[0]
}

fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected
            .iter()
            .all(|(name, value)| actual.get(name).is_some_and(|field| includes(field, value))),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(actual, expected)| includes(actual, expected))
        }
        _ => actual == expected,
    }
}
