//! The names that programs rely on. Each test gathers those that today's binary offers, and
//! compares them with a list in `fixtures/names`. A new name passes, and a missing one fails.

mod commands;
mod headers;
mod json_fields;
mod metrics;
mod pools;
mod routes;
mod scenario;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::fixture;

type Names = BTreeSet<String>;

/// Also writes `offered` to `target/tmp/names`, from where a new release's list can be copied.
#[track_caller]
fn assert_offers(list: &str, offered: &Names) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("names");
    fs::create_dir_all(&folder).unwrap();
    let lines: String = offered.iter().map(|name| format!("{name}\n")).collect();
    fs::write(folder.join(list), lines).unwrap();

    let released = fixture::text(&format!("names/{list}"));
    assert!(!released.is_empty(), "{list} is empty");
    let missing: Vec<&str> = released.lines().filter(|&name| !offered.contains(name)).collect();
    assert!(missing.is_empty(), "these names of {list} are no longer offered: {missing:#?}");
}
