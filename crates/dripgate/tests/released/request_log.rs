//! The request log that the release wrote, in the three commands that read one.

use serde_json::{Value, json};

use crate::fixture::{self, assert_includes};
use crate::program::Folder;

fn run_on_the_log(arguments: &str) -> Value {
    let folder = Folder::empty();
    folder.write("requests.jsonl", fixture::text("requests.jsonl"));
    folder.run_json(arguments)
}

#[test]
fn explain_finds_the_one_refusal() {
    let explanation = run_on_the_log("explain requests.jsonl --json");
    let finding = json!({ "cause": "spend", "origin": "gateway", "count": 1 });
    assert_includes(&explanation["findings"], &json!([finding]));
}

#[test]
fn plan_measures_its_tokens() {
    let plan = run_on_the_log("plan --trace requests.jsonl --model claude-sonnet-4-5 --json");
    assert_includes(&plan["needed"], &json!({ "rpm": 2, "itpm": 42_000, "otpm": 3_500 }));
}

#[test]
fn simulate_replays_its_requests() {
    let comparison = run_on_the_log("simulate --trace requests.jsonl --json");
    assert_includes(&comparison["strategies"]["dripgate"], &json!({ "requests": 8 }));
}
