//! Reading an upstream's Rate Limits API at start.

use dripgate::config::Role;
use dripgate::server::reply;
use serde_json::{Value, json};

use crate::harness::{
    Call, JSON, Process, ScriptedReply, ScriptedUpstream, TestServer, eventually,
};

fn before(url: &str, more: &str) -> String {
    format!(
        "admin_key = 'admin'
         upstreams.main = {{ url = '{url}', key = 'theirs', admin_key = 'their-admin'{more} }}
         orgs.acme = {{ max_wait = '1s', workspaces.app.keys = ['test'] }}"
    )
}

/// The limits that the gateway shows for `model`, once it knows any.
async fn known(server: &TestServer, model: &str) -> Value {
    eventually(async || {
        let entries = server.admin().list(&format!("rate_limits?model={model}")).await;
        let limits = entries[0]["limits"].as_array().unwrap();
        (!limits.is_empty()).then(|| limits.iter().map(|limit| limit["value"].clone()).collect())
    })
    .await
}

#[tokio::test]
async fn pacing_begins_informed_and_a_restart_keeps_the_level() {
    let toml = "admin_key = 'their-admin'
                orgs.provider = { limits.'*'.itpm = 60_000, workspaces.a.keys = ['theirs'] }";
    let provider = TestServer::emulator(toml).await;
    let server = TestServer::start(Role::Gateway, &before(&provider.url, "")).await;
    assert_eq!(known(&server, "claude-sonnet-4-5").await, json!([60_000]));

    // Its reply shows nothing yet, so only the published limit can hold the second back.
    let first = server.call().tokens(40_000).emulate("hold=5s").spawn();
    eventually(async || {
        let probe = provider.call().key("theirs").tokens(60_001).send().await;
        (probe.limit("input-tokens-remaining") == "20000").then_some(())
    })
    .await;
    let second = |server: &TestServer| server.call().tokens(40_000);
    second(&server).send().await.fails(429, "upstream's rate limit of 60,000");
    provider.advance("5s");
    first.await.unwrap().ok();
    second(&server.restart().await).send().await.fails(429, "upstream's rate limit of 60,000");
}

#[tokio::test]
async fn pages_of_either_shape_are_read_and_the_files_quota_wins() {
    let limit = |kind: &str, value: u64| json!({ "type": kind, "value": value });
    let old = json!({ "next_page": "a b&c", "data": [
        { "group_type": "batch", "models": null, "limits": [limit("enqueued_batch_requests", 9)] },
        { "group_type": "model_group", "models": ["claude-new", "claude-haiku-4-5"],
          "limits": [limit("requests_per_minute", 50), limit("input_tokens_per_minute", 700)] }] });
    let new = json!({ "next_page": null, "data": [
        { "group": { "type": "model_group" }, "models": ["claude-opus-5-5"], "limits": [
            limit("input_tokens_per_minute", 999), limit("input_tokens_per_minute_cache_aware", 300),
            limit("fast_itpmca", 0), limit("fast_otpm", 40), limit("tokens_per_day", 1)] }] });
    let pages = [old, new].map(|page| ScriptedReply::of(200, JSON, reply::whole(page.to_string())));
    let upstream = ScriptedUpstream::replying(pages).await;
    let server = TestServer::start(
        Role::Gateway,
        &before(&upstream.url, ", quota.claude-haiku-4-5.rpm = 20"),
    )
    .await;

    assert_eq!(known(&server, "claude-opus-5-5").await, json!([300, 40]));
    assert_eq!(known(&server, "claude-haiku-4-5").await, json!([20, 700]));
    let asked = upstream.received();
    assert_eq!(asked[1].uri(), "/v1/organizations/rate_limits?page=a+b%26c");
    assert_eq!(asked[0].headers()["x-api-key"], "their-admin");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upstream_that_refuses_or_rambles_draws_only_a_warning() {
    let endless =
        || ScriptedReply::of(200, JSON, reply::whole(r#"{"data": [], "next_page": "more"}"#));
    let answers: [(fn() -> ScriptedReply, _); 3] = [
        (|| ScriptedReply::error(403, "permission_error", "no"), "403"),
        (|| ScriptedReply::of(200, "text/html", reply::whole("<html>")), "no list of limits"),
        (endless, "over 50 pages"),
    ];
    for (answer, words) in answers {
        let upstream = ScriptedUpstream::start(move |request| match request.uri().path() {
            "/v1/messages" => ScriptedReply::message(json!({ "input_tokens": 1 })),
            _ => answer(),
        })
        .await;
        let process = Process::configured("serve", &before(&upstream.url, ""), &[]);
        eventually(async || process.log().contains(words).then_some(())).await;
        assert!(!process.log().contains("their-admin"));
        Call::to(&process.url).send().await.ok();
    }
}

#[tokio::test]
async fn a_silent_upstream_does_not_keep_the_gateway_from_serving() {
    let answers = [ScriptedReply::Silence, ScriptedReply::message(json!({ "input_tokens": 1 }))];
    let upstream = ScriptedUpstream::replying(answers).await;
    let server = TestServer::start(Role::Gateway, &before(&upstream.url, "")).await;
    eventually(async || upstream.received().pop()).await;
    server.call().send().await.ok();
}
