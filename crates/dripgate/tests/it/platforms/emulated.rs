//! Each platform's accounting, in its own dialect.

use serde_json::json;
use tempfile::TempDir;

use super::{CLOUDS, emulator};
use crate::harness::{Call, Process, client, command};

fn configured(platform: &str, config: &str) -> (Process, TempDir) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("dripgate.toml");
    std::fs::write(&path, config).unwrap();
    (emulator(platform, &["--config", path.to_str().unwrap()]), dir)
}

fn at(server: &Process, path: &str) -> Call {
    Call::to(&server.url).at(path)
}

/// For the platforms that have the model in the path.
fn invoking(server: &Process, path: &str) -> Call {
    let mut call = at(server, path).with("anthropic_version", "2026-10-21");
    call.body.as_object_mut().unwrap().remove("model");
    call
}

fn vertex(server: &Process, location: &str, method: &str) -> Call {
    let path = format!("/v1/projects/p/locations/{location}/publishers/anthropic/models/{method}");
    invoking(server, &path)
}

async fn advance(server: &Process, span: &str) {
    let call = Call { body: json!({"advance": span}), ..at(server, "/dripgate/clock") };
    assert_eq!(call.send().await.status, 200);
}

#[tokio::test]
async fn mantle_reserves_max_tokens_and_returns_what_was_not_used() {
    let server = emulator("bedrock-mantle", &["--itpm", "10000"]);
    let call = at(&server, "/anthropic/v1/messages").with("model", "anthropic.claude-opus-5");
    let held = call.clone().with("max_tokens", 8_000).with("stream", true);
    let held = held.emulate("input_tokens=1000, output_tokens=500, hold=1ms").open().await;
    let small = call.emulate("input_tokens=500, output_tokens=1");
    assert_eq!(small.clone().with("max_tokens", 501).send().await.status, 429);

    advance(&server, "1ms").await;
    assert!(held.text().await.unwrap().contains("message_stop"));
    assert_eq!(small.clone().with("max_tokens", 8_001).send().await.status, 429);
    assert_eq!(small.with("max_tokens", 8_000).send().await.status, 200);
}

#[tokio::test]
async fn bedrock_runtime_burns_output_down_from_one_quota() {
    let server = emulator("bedrock-runtime", &["--itpm", "10000"]);
    let call = invoking(&server, "/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/invoke");
    let call = call.emulate("input_tokens=1000, output_tokens=1000");
    assert_eq!(call.send().await.status, 200);

    // 1,000 + 5 x 1,000 are gone.
    let refusal = call.clone().with("max_tokens", 3_001).send().await;
    assert_eq!(refusal.header("x-amzn-errortype"), Some("ThrottlingException"), "{refusal:?}");
    assert_eq!(refusal.json()["message"], "Too many tokens, please wait before trying again.");
    assert_eq!(call.with("max_tokens", 3_000).send().await.status, 200);
    // On the Claude API it would share the pool.
    let relative = invoking(&server, "/model/global.anthropic.claude-sonnet-4-6/invoke");
    assert_eq!(relative.send().await.status, 200);
}

#[tokio::test]
async fn vertex_has_a_quota_for_each_lineage_and_location() {
    let server = emulator("vertex", &["--rpm", "1"]);
    for (location, model, status) in [
        ("global", "claude-opus-5", 200),
        ("global", "claude-opus-4-8", 429),
        ("global", "claude-opus-4-7", 200),
        ("eu", "claude-opus-5", 200),
        ("us-east5", "claude-opus-5", 200),
        ("us-east5", "claude-opus-4-8", 200),
    ] {
        let reply = vertex(&server, location, &format!("{model}:rawPredict")).send().await;
        assert_eq!(reply.status, status, "{location} {model} {reply:?}");
    }
    let stream = vertex(&server, "eu", "claude-opus-5-5:streamRawPredict").with("stream", true);
    let error = &stream.send().await.json()[0]["error"];
    assert_eq!(error["status"], "RESOURCE_EXHAUSTED");
    let metric = "eu_multi_region_online_prediction_requests_per_base_model \
                  with base model: anthropic-claude-opus.";
    assert!(error["message"].as_str().unwrap().contains(metric), "{error}");
}

#[tokio::test]
async fn foundry_has_its_own_defaults_and_puts_the_wait_in_the_message() {
    let server = emulator("foundry", &[]);
    let call = at(&server, "/anthropic/v1/messages").emulate("input_tokens=60000");
    let (served, refusal) = (call.send().await, call.send().await);
    let message = "Rate limit of 80000 per 60s exceeded for \
                   UserByModelByMinuteUncachedInputTokens. Please wait 30 seconds before retrying.";
    assert_eq!(refusal.json(), json!({"error": {"code": "RateLimitReached", "message": message}}));
    for name in served.headers.keys().chain(refusal.headers.keys()).map(|name| name.as_str()) {
        assert!(!name.starts_with("anthropic-") && !name.contains("retry"), "{name}");
    }
    advance(&server, "30s").await;
    assert_eq!(call.send().await.status, 200);
}

#[tokio::test]
async fn aws_has_the_claude_apis_limits_but_none_for_a_workspace() {
    let config = "orgs.a.workspaces.w = { keys = ['test'], limits.'*'.rpm = 1 }";
    let (server, _dir) = configured("aws", config);
    assert_eq!(Call::to(&server.url).send().await.status, 400);
    for remaining in ["999", "998"] {
        let reply = Call::to(&server.url).header("anthropic-workspace-id", "wrkspc_1").send().await;
        assert_eq!(reply.header("anthropic-ratelimit-requests-remaining"), Some(remaining));
    }
    assert!(server.log().contains("aws has no workspace limits"));
}

#[tokio::test]
async fn no_cloud_has_the_rate_limits_api() {
    for platform in CLOUDS {
        let server = emulator(platform, &[]);
        let url = format!("{}/v1/organizations/rate_limits", server.url);
        let reply = client().get(url).header("x-api-key", "test").send().await.unwrap();
        assert_eq!(reply.status(), 404, "{platform}");
    }
}

#[tokio::test]
async fn a_file_sets_a_platforms_quota_for_a_model() {
    let config = "orgs.a.limits.claude-opus-4-8.rpm = 1";
    let (server, _dir) = configured("vertex", config);
    let lineage = vertex(&server, "us", "claude-opus-5:rawPredict");
    let other = vertex(&server, "us", "claude-sonnet-5:rawPredict");
    for (call, status) in [(&lineage, 200), (&lineage, 429), (&other, 200), (&other, 200)] {
        assert_eq!(call.send().await.status, status);
    }
}

#[test]
fn a_flag_that_means_nothing_on_a_platform_is_refused() {
    let dir = TempDir::new().unwrap();
    for [platform, flag, value] in
        [["vertex", "--tier", "build"], ["bedrock-runtime", "--otpm", "9"]]
    {
        let args = ["emulate", "--platform", platform, flag, value];
        let output = command(dir.path()).args(args).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(&format!("{flag}: {platform}")));
    }
}
