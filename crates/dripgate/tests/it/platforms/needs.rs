//! A request goes only to an upstream that has what it needs.

use serde_json::{Value, json};

use super::{failing, gateway, upstream};
use crate::harness::{Call, ScriptedUpstream, TestServer, eventually};

/// A gateway whose first upstream is the Claude API, with room for one request a minute.
async fn with_spare(platform: &str, first: &str, spare: &str) -> TestServer {
    let first = upstream("first", "anthropic", first) + "quota.'*'.rpm = 1";
    let spare = upstream("spare", platform, spare);
    gateway(&format!(
        "orgs.a = {{ upstreams = ['first', 'spare'], max_wait = '10m' }}{first}{spare}"
    ))
    .await
}

/// Requests that Bedrock cannot serve, each with the name of the feature that it needs.
fn beyond_bedrock(call: &Call) -> Vec<(&'static str, Call)> {
    let with = |key: &str, value: Value| call.clone().with(key, value);
    let document = |source: Value| {
        let content = json!([{ "type": "document", "source": source }]);
        with("messages", json!([{ "role": "user", "content": content }]))
    };
    let tool = |kind: &str| with("tools", json!([{ "type": kind, "name": "tool" }]));
    vec![
        ("web_search", tool("web_search_20250305")),
        ("web_fetch", tool("web_fetch_20250910")),
        ("code_execution", tool("code_execution_20250825")),
        ("files", document(json!({ "type": "file", "file_id": "file_1" }))),
        ("url_sources", document(json!({ "type": "url", "url": "https://example.com/a.pdf" }))),
        ("containers", with("container", json!("container_1"))),
        ("mcp_servers", with("mcp_servers", json!([{ "type": "url", "name": "a" }]))),
        ("fallbacks", with("fallbacks", json!([{ "model": "claude-opus-5" }]))),
        ("inference_geo", with("inference_geo", json!("us"))),
        ("automatic_caching", with("cache_control", json!({ "type": "ephemeral" }))),
        ("threads", with("thread", json!({ "type": "create" }))),
        ("chat_completions", call.clone().chat()),
    ]
}

#[tokio::test]
async fn it_waits_for_the_upstream_that_has_its_feature() {
    let (first, spare) = (ScriptedUpstream::always_ok().await, ScriptedUpstream::always_ok().await);
    let gateway = with_spare("bedrock-runtime", &first.url, &spare.url).await;
    gateway.call().send().await.ok();
    for (feature, call) in beyond_bedrock(&gateway.call()) {
        gateway.finish(call.send()).await.ok();
        assert_eq!(spare.count(), 0, "{feature}");
    }
}

#[tokio::test]
async fn its_wait_does_not_keep_other_requests_from_spilling_over() {
    let (first, spare) = (ScriptedUpstream::always_ok().await, ScriptedUpstream::always_ok().await);
    let gateway = with_spare("bedrock-runtime", &first.url, &spare.url).await;
    gateway.call().send().await.ok();
    let _resident = gateway.call().with("inference_geo", "us").spawn();
    gateway.until_waiting(1).await;
    gateway.call().send().await.ok();
    assert_eq!((spare.count(), gateway.waiting()), (1, 1));
}

#[tokio::test]
async fn a_demand_for_residency_holds_when_its_upstream_fails() {
    let (first, spare) = (failing(500, "Broken.").await, ScriptedUpstream::always_ok().await);
    let gateway = with_spare("bedrock-runtime", &first.url, &spare.url).await;
    let resident = gateway.call().with("inference_geo", "us");
    for _ in 0..10 {
        assert_ne!(gateway.finish(resident.send()).await.status, 200);
    }
    assert_eq!(spare.count(), 0);
}

#[tokio::test]
async fn what_no_upstream_has_is_named_in_the_error() {
    let only = ScriptedUpstream::always_ok().await;
    let gateway = gateway(&upstream("only", "bedrock-runtime", &only.url)).await;
    for (feature, call) in beyond_bedrock(&gateway.call()) {
        let reply = call.send().await;
        assert!(reply.status == 400 && reply.text.contains(feature), "{feature}: {reply:?}");
    }
    assert_eq!(only.count(), 0);
}

#[tokio::test]
async fn the_operator_can_correct_what_an_upstream_supports() {
    let only = ScriptedUpstream::always_ok().await;
    let supports = "supports = { web_search = true, automatic_caching = false }";
    let gateway = gateway(&(upstream("only", "bedrock-mantle", &only.url) + supports)).await;
    let search = json!([{ "type": "web_search_20250305", "name": "web_search" }]);
    gateway.call().with("tools", search).send().await.ok();
    let cached = gateway.call().with("cache_control", json!({ "type": "ephemeral" }));
    cached.send().await.fails(400, "automatic_caching");
}

#[tokio::test]
async fn after_an_unforeseen_refusal_it_goes_back_to_an_upstream_that_takes_it() {
    let first = ScriptedUpstream::always_ok().await;
    let spare = failing(400, "novelty: Extra inputs are not permitted").await;
    let gateway = with_spare("bedrock-runtime", &first.url, &spare.url).await;
    gateway.call().send().await.ok();
    let novel = gateway.call().with("novelty", true).spawn();
    eventually(async || (spare.count() == 1).then_some(())).await;
    gateway.finish(novel).await.unwrap().ok();
    assert_eq!((first.count(), spare.count()), (2, 1));
}
