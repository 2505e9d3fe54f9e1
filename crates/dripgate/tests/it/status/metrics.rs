//! What `/metrics` says, and the files that rely on it.

use std::collections::BTreeSet;
use std::fs;

use regex_lite::Regex;

use super::{busy_gateway, get, request, send, status_after};
use crate::harness::TestServer;

const SMALL: &str = r#"org="acme",workspace="small",pool="claude-sonnet-4-5""#;

fn value(metrics: &str, series: &str) -> f64 {
    let found = metrics.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
    found.unwrap_or_else(|| panic!("no {series} in\n{metrics}"))
}

#[tokio::test]
async fn requests_tokens_and_levels_are_exact() {
    let metrics = get(&busy_gateway().await, "/metrics").await.ok().text;
    let refusal = r#",cause="workspace",limit="itpm",origin="gateway",effect="refused""#;
    for (name, labels, expected) in [
        ("requests_total", r#",outcome="served""#, 1.0),
        ("requests_total", r#",outcome="throttled""#, 1.0),
        ("tokens_total", r#",kind="input""#, 5_000.0),
        ("tokens_total", r#",kind="output""#, 100.0),
        ("cost_usd_total", "", 0.0165),
        ("throttles_total", refusal, 1.0),
        ("bucket_remaining", r#",scope="workspace",limit="itpm""#, 1_000.0),
    ] {
        assert_eq!(value(&metrics, &format!("dripgate_{name}{{{SMALL}{labels}}}")), expected);
    }
    let waits =
        r#"dripgate_wait_seconds_count{org="acme",pool="claude-sonnet-4-5",priority="high"}"#;
    assert_eq!(value(&metrics, waits), 1.0);
}

#[tokio::test]
async fn openmetrics_is_for_those_who_ask() {
    let server = TestServer::emulator("").await;
    let accept = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5";
    let open = send(request(&server, "/metrics").header("accept", accept)).await;
    assert!(open.header("content-type").unwrap().starts_with("application/openmetrics-text"));
    assert!(open.text.ends_with("# EOF\n"));
    let classic = get(&server, "/metrics").await;
    assert!(classic.header("content-type").unwrap().starts_with("text/plain"));
}

#[tokio::test]
async fn callers_cannot_add_series_without_end() {
    let server = TestServer::before_emulator(
        "orgs.acme.workspaces.app = { keys = ['test'], max_wait = '0s' }",
    )
    .await;
    let mut lines = Vec::new();
    for round in 1..=2 {
        for number in 0..40 {
            let name = format!("made-up \"{round}\"\n{number}");
            server.call().with("model", name.as_str()).send().await.ok();
            server.call().key(&format!("{round}-{number}")).send().await.fails(401, "x-api-key");
        }
        status_after(&server, 40 * round).await;
        lines.push(get(&server, "/metrics").await.text.lines().count());
    }
    assert_eq!(lines[0], lines[1]);
    let metrics = get(&server, "/metrics").await.text;
    assert!(metrics.contains(r#"made-up \"1\"\n0"#), "{metrics}");
}

#[tokio::test]
async fn the_rules_the_grafana_queries_and_the_manual_name_only_real_metrics() {
    let metrics = get(&TestServer::emulator("").await, "/metrics").await.text;
    let types = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let real: BTreeSet<&str> = types.map(|(name, _)| name).collect();
    let pattern = Regex::new(r"\b(dripgate_[a-z_]+?)(?:_bucket|_sum|_count)?\b").unwrap();
    let named_in = |path: &str| -> BTreeSet<String> {
        let text = fs::read_to_string(format!("../../{path}")).unwrap();
        pattern.captures_iter(&text).map(|found| found[1].to_owned()).collect()
    };
    for path in ["prometheus/rules.yml", "prometheus/rules_test.yml", "grafana/dashboard.json"] {
        let named = named_in(&format!("deploy/{path}"));
        assert!(named.len() > 3, "{path}");
        named.iter().for_each(|name| assert!(real.contains(&**name), "{name} in {path}"));
    }
    assert_eq!(Vec::from_iter(named_in("docs/monitoring.md")), Vec::from_iter(real));
}
