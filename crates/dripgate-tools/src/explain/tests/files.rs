use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;

fn entry(status: i64, headers: Value, content: Value) -> Value {
    let request = json!({"headers": [{"name": "x-api-key", "value": "SECRET"}],
                         "postData": {"text": "Why this SECRET? API Error: 529 Overloaded"}});
    json!({"request": request, "response": {"status": status, "headers": headers, "content": content}})
}

fn archive() -> String {
    let left = |name: &str, value| json!({"name": format!("Anthropic-Ratelimit-Requests-{name}"), "value": value});
    let spent = r#"{"error":{"message":"Your credit balance is too low."}}"#;
    let event = "event: ping\n\nevent: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}";
    let entries = [
        entry(200, json!([]), json!({"text": "{\"text\":\"rate_limit_error means SECRET\"}"})),
        entry(429, json!([left("Limit", "50"), left("Remaining", "0")]), json!({})),
        entry(0, json!([]), json!({})),
        entry(400, json!([]), json!({"text": BASE64_STANDARD.encode(spent), "encoding": "base64"})),
        entry(200, json!([]), json!({"text": event})),
    ];
    format!("{:#}", json!({"log": {"version": "1.2", "entries": entries}}))
}

#[test]
fn a_har_file_is_judged_by_its_responses_alone() {
    assert_eq!(verdicts(&archive()), ["quota/rpm", "spend", "overloaded"]);
    assert_says(&archive(), &["At entry 2.", "0 of 50 requests", "error event after HTTP 200"]);
    assert!(!printed(&archive()).contains("SECRET"));
}

#[test]
fn a_har_file_that_is_cut_off_says_where() {
    let error = explain(&archive().as_bytes()[..500]).unwrap_err();
    assert!(matches!(error, Error::BrokenHar { line: 2.., .. }), "{error}");
}

#[test]
#[ignore = "reads the recordings named by DRIPGATE_DATA"]
fn recorded_errors_get_their_cause() {
    let folder = std::env::var("DRIPGATE_DATA").unwrap();
    let recorded = std::fs::read_to_string(format!("{folder}/errors.jsonl")).unwrap();
    for line in recorded.lines() {
        let expected = match (line.contains("overloaded_error"), line.contains("prompt bytes")) {
            (true, _) => "overloaded",
            (_, true) => "quota/other",
            _ => "too_large/itpm",
        };
        let sorted: Value = serde_json::from_str(line).unwrap();
        for spelling in [line.to_owned(), sorted.to_string(), format!("{sorted:#}")] {
            assert_eq!(verdicts(&spelling), [expected], "{spelling}");
        }
    }
    assert_eq!(verdicts(&recorded), ["quota/other x4", "too_large/itpm x8", "overloaded x9"]);
}
