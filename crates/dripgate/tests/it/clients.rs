//! The habits of particular clients: their paths, their spellings of models, and their retries.

use dripgate::config::Role;
use serde_json::json;

use crate::harness::{ScriptedReply, ScriptedUpstream, TestServer, client};

const KEYED: &str = "orgs.acme.workspaces.app.keys = ['test']";

#[tokio::test]
async fn a_path_with_one_version_too_few_or_too_many_is_served_and_metered() {
    for server in [TestServer::emulator(KEYED).await, TestServer::before_emulator(KEYED).await] {
        let paths =
            ["/messages", "/v1/v1/messages", "/chat/completions", "/v1/v1/chat/completions"];
        for path in paths {
            server.call().at(path).output(7).send().await.ok();
        }
        let lines = server.log(paths.len()).await;
        assert!(lines.iter().all(|line| line["usage"]["output_tokens"] == 7), "{lines:?}");

        let wrong = server.call().at("/anthropic/v1/messages").send().await;
        assert!(wrong.status >= 400 && wrong.text.contains("/anthropic/v1/messages"), "{wrong:?}");
    }
}

#[tokio::test]
async fn every_spelling_of_a_model_has_one_pool_one_price_and_one_permission() {
    let emulator = TestServer::emulator("").await;
    let config = format!(
        "[upstreams.main]
         url = '{}'
         key = 'fake'
         models.claude-haiku-4-5 = 'claude-haiku-4-5'
         models.'us.anthropic.claude-haiku-4-5-20251001-v1:0' = 'claude-haiku-4-5'",
        emulator.url
    );
    let server = TestServer::start(Role::Gateway, &config).await;
    let spellings = [
        "claude-haiku-4-5",
        "us.anthropic.claude-haiku-4-5-20251001-v1:0",
        "anthropic/claude-haiku-4.5",
        "claude-haiku-4-5@20251001",
    ];
    for spelling in spellings {
        let call = server.call().with("model", spelling);
        call.emulate("input_tokens=1000, output_tokens=100").send().await.ok();
    }
    let lines = server.log(spellings.len()).await;
    for line in &lines {
        assert!(line["pool"] == lines[0]["pool"] && line["cost_usd"] == "0.0015", "{line}");
    }
    assert_eq!(server.call().with("model", "anthropic/claude-opus-5").send().await.status, 404);
}

#[tokio::test]
async fn a_spelling_with_a_price_of_its_own_stays_under_the_limits_of_its_model() {
    let server = TestServer::before_emulator(
        "models.'eu.anthropic.claude-sonnet-4-6'.price = { input = 4, cache_read = 1, output = 20 }
         orgs.acme = { max_wait = '0s', limits.claude-sonnet-4-6.rpm = 1 }",
    )
    .await;
    let call = server.call().with("model", "eu.anthropic.claude-sonnet-4-6");
    call.emulate("input_tokens=1000, output_tokens=100").send().await.ok();
    assert_eq!(server.log(1).await[0]["cost_usd"], "0.006");
    server.call().with("model", "claude-sonnet-4-6").send().await.fails(429, "");
}

#[tokio::test]
async fn a_wrong_key_is_told_who_refused_it_and_not_to_retry() {
    let server = TestServer::before_emulator(KEYED).await;
    let reply = server.call().key("wrong").send().await.fails(401, "dripgate");
    assert_eq!(reply.header("x-should-retry"), Some("false"));

    let claude_code = server.call().key("wrong").header("user-agent", "claude-cli/2.1.0");
    assert!(!claude_code.send().await.fails(401, "dripgate").text.contains("x-api-key"));
}

#[tokio::test]
async fn claude_code_alone_is_told_to_wait_a_minute_at_most() {
    let config = "orgs.acme = { max_wait = '0s', limits.'*'.itpm = 1_000 }";
    let server = TestServer::before_emulator(config).await;
    server.call().emulate("input_tokens=5000").send().await.ok();
    let other = server.call().send().await.fails(429, "");
    let true_wait = other.header("retry-after").unwrap();
    assert!(true_wait.parse::<u64>().unwrap() > 200);

    let call = server.call().header("user-agent", "claude-cli/2.1.0 (external, cli)");
    let reply = call.send().await.fails(429, &format!("{true_wait} seconds"));
    assert_eq!(reply.header("retry-after"), Some("60"));
    assert_eq!(reply.header("retry-after-ms"), Some("60000"));
}

#[tokio::test]
async fn a_check_of_the_connection_needs_no_key_and_is_not_logged() {
    let server = TestServer::before_emulator(KEYED).await;
    for path in ["/", "/api/hello"] {
        let reply = client().head(format!("{}{path}", server.url)).send().await.unwrap();
        assert_eq!(reply.status(), 200);
    }
    server.call().send().await.ok();
    assert_eq!(server.log(1).await[0]["model"], server.call().body["model"]);
}

#[tokio::test]
async fn a_subscription_that_is_used_up_is_passed_on_whole_to_each_caller() {
    let upstream = ScriptedUpstream::start(|_| {
        ScriptedReply::error(429, "rate_limit_error", "This request would exceed your limit.")
            .header("anthropic-ratelimit-unified-status", "rejected")
            .header("retry-after", "7200")
    })
    .await;
    let server = TestServer::gateway(&upstream.url, "").await;
    let call = server.call().header("user-agent", "claude-cli/2.1.0");
    for sent in 1..=2 {
        let reply = call.send().await.fails(429, "exceed your limit");
        assert_eq!(reply.limit("unified-status"), "rejected");
        assert_eq!((reply.header("retry-after"), upstream.count()), (Some("7200"), sent));
    }
}

#[tokio::test]
async fn only_what_follows_a_compaction_block_counts() {
    let config = "orgs.acme = { max_wait = '0s', limits.'*'.itpm = 30_000 }";
    let server = TestServer::before_emulator(config).await;
    let messages = json!([
        { "role": "user", "content": "word ".repeat(180_000) },
        { "role": "assistant", "content": [{ "type": "compaction", "content": "A summary." }] },
        { "role": "user", "content": "Go on." },
    ]);
    let usage = &server.call().with("messages", messages).send().await.ok().json()["usage"];
    assert!(usage["input_tokens"].as_u64().unwrap() < 200, "{usage}");
}

#[tokio::test]
async fn the_emulator_refuses_what_the_api_refuses() {
    let server = TestServer::emulator("").await;
    let sampled = server.call().with("temperature", 0.5);
    sampled.clone().header("anthropic-version", "2023-06-01").send().await.ok();
    sampled.header("anthropic-version", "2026-10-21").send().await.fails(400, "temperature");

    let encoded = server.call().header("content-encoding", "rot13").send().await.fails(400, "");
    let details = &encoded.json()["error"]["details"];
    assert_eq!(details["error_code"], "request_body_encoding_unsupported");
}
