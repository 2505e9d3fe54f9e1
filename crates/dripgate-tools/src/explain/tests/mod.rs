mod files;
mod logs;
mod pastes;

use super::*;

/// Each finding as `cause`, `cause/limit` or either with ` x2`.
fn verdicts(input: &str) -> Vec<String> {
    let short = |finding: &Finding| {
        let limit = finding.verdict.limit.map(|limit| format!("/{}", limit.name()));
        let count = (finding.count > 1).then(|| format!(" x{}", finding.count));
        [Some(finding.verdict.cause.name().to_owned()), limit, count]
            .into_iter()
            .flatten()
            .collect()
    };
    let explanation = explain(input.as_bytes()).unwrap_or_else(|error| panic!("{error}: {input}"));
    explanation.findings.iter().map(short).collect()
}

/// The text on one line, and then the JSON.
fn printed(input: &str) -> String {
    let explanation = explain(input.as_bytes()).unwrap();
    let text = explanation.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
    format!("{} {}", text.split_whitespace().collect::<Vec<_>>().join(" "), explanation.to_json())
}

#[track_caller]
fn assert_says(input: &str, phrases: &[&str]) {
    let printed = printed(input);
    for phrase in phrases {
        assert!(printed.contains(phrase), "expected {phrase:?} in {printed}");
    }
}
