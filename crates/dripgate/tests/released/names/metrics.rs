//! Metrics, with their types and their labels.

use regex_lite::Regex;

use super::scenario::Scenario;
use super::{Names, assert_offers};
use crate::gateway::now_within_one_month;

/// The values of these labels come from a fixed list, so queries name them.
const ENUMERATED: [&str; 9] =
    ["alert", "cause", "effect", "kind", "limit", "origin", "outcome", "priority", "scope"];

#[tokio::test]
async fn every_metric_and_label_is_still_exported() {
    now_within_one_month().await;
    let scenario = Scenario::run().await;
    let metrics = scenario.gateway.read_status_listener("/metrics").await.expect_status(200);

    let label = Regex::new(r#"(\w+)="([^"]*)""#).unwrap();
    let mut names = Names::new();
    for line in metrics.text.lines() {
        if let Some(name_and_type) = line.strip_prefix("# TYPE ") {
            names.insert(name_and_type.replace(' ', " is a "));
        } else if !line.starts_with('#') {
            let metric = line.split(['{', ' ']).next().unwrap();
            names.insert(metric.to_owned());
            for found in label.captures_iter(line) {
                let shown = if ENUMERATED.contains(&&found[1]) { &found[0] } else { &found[1] };
                names.insert(format!("{metric} {shown}"));
            }
        }
    }
    assert_offers("metrics.txt", &names);
}
