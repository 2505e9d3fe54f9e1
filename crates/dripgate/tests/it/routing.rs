//! Where a request goes after a reload, and beside a neighbour's mistakes.

use dripgate::config::Role;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::harness::{Reply, ScriptedReply, ScriptedUpstream, TestServer, command};

const ONE_A_MINUTE: &str = "[orgs.acme]\nmax_wait = '5m'\nlimits.'*'.rpm = 1\n";

fn table(name: &str, upstream: &ScriptedUpstream, key: &str) -> String {
    format!("upstreams.{name} = {{ url = '{}', key = '{key}' }}\n", upstream.url)
}

/// Starts a gateway that serves one request, and keeps a second one waiting.
async fn with_waiter(toml: &str) -> (TestServer, JoinHandle<Reply>) {
    let server = TestServer::start(Role::Gateway, toml).await;
    server.call().send().await.ok();
    let waiter = server.call().spawn();
    server.until_waiting(1).await;
    (server, waiter)
}

fn keys_seen(upstream: &ScriptedUpstream) -> Vec<String> {
    let received = upstream.received();
    received.iter().map(|request| request.headers()["x-api-key"].to_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_waiter_uses_the_upstreams_new_key() {
    let upstream = ScriptedUpstream::always_ok().await;
    let toml = |key| table("main", &upstream, key) + ONE_A_MINUTE;
    let (server, waiter) = with_waiter(&toml("old")).await;
    server.reload(&toml("new"));
    server.finish(waiter).await.unwrap().ok();
    assert_eq!(keys_seen(&upstream), ["old", "new"]);
}

#[tokio::test]
async fn a_retry_uses_the_upstreams_new_key() {
    let throttle = ScriptedReply::error(429, "rate_limit_error", "No").header("retry-after", "7");
    let message = ScriptedReply::message(json!({ "input_tokens": 9 }));
    let upstream = ScriptedUpstream::replying([throttle, message]).await;
    let toml = |key| table("main", &upstream, key) + "orgs.acme.max_wait = '1h'";
    let server = TestServer::start(Role::Gateway, &toml("old")).await;
    let waiter = server.call().spawn();
    server.until_waiting(1).await;
    server.reload(&toml("new"));
    server.finish(waiter).await.unwrap().ok();
    assert_eq!(keys_seen(&upstream), ["old", "new"]);
}

#[tokio::test]
async fn a_waiter_never_goes_to_an_upstream_that_was_removed() {
    let (old, new) = (ScriptedUpstream::always_ok().await, ScriptedUpstream::always_ok().await);
    let (server, waiter) = with_waiter(&(table("old", &old, "k") + ONE_A_MINUTE)).await;
    server.reload(&(table("new", &new, "k") + ONE_A_MINUTE));
    server.finish(waiter).await.unwrap().ok();
    assert_eq!((old.count(), new.count()), (1, 1));
    assert_eq!(server.log(2).await[1]["upstream"], "new");
}

#[tokio::test]
async fn a_waiter_whose_key_has_moved_is_charged_to_its_new_workspace() {
    let upstream = ScriptedUpstream::always_ok().await;
    let toml = |first: &str, second: &str| {
        let keys = format!("workspaces.a.keys = ['{first}']\nworkspaces.b.keys = ['{second}']");
        table("main", &upstream, "k") + ONE_A_MINUTE + &keys
    };
    let (server, waiter) = with_waiter(&toml("test", "other")).await;
    server.reload(&toml("other", "test"));
    server.finish(waiter).await.unwrap().ok();
    let lines = server.log(2).await;
    assert_eq!([&lines[0]["workspace"], &lines[1]["workspace"]], ["a", "b"]);
}

#[tokio::test]
async fn one_workspaces_mistyped_models_leave_anothers_new_model_alone() {
    let upstream = ScriptedUpstream::start(|request| {
        if String::from_utf8_lossy(request.body()).contains("typo") {
            ScriptedReply::error(404, "not_found_error", "model: typo")
        } else {
            ScriptedReply::message(json!({ "input_tokens": 9 }))
        }
    })
    .await;
    let toml = "[orgs.acme]\nworkspaces.a.keys = ['a']\nworkspaces.b.keys = ['b']";
    let server = TestServer::gateway(&upstream.url, toml).await;
    for number in 0..40 {
        let call = server.call().key("a").with("model", format!("typo-{number}"));
        // A pool that has had no success yet lets only ten requests go each second.
        server.advance("100ms");
        call.send().await.fails(404, "model");
    }
    server.call().key("b").with("model", "claude-novel-9").send().await.ok();

    let file = table("main", &upstream, "k") + toml;
    std::fs::write(server.dir.path().join("dripgate.toml"), file).unwrap();
    let mut usage = command(server.dir.path());
    let report = usage.args(["usage", "--month", "2026-01", "--csv"]).output().unwrap().stdout;
    let report = String::from_utf8(report).unwrap();
    assert!(report.contains("acme,b,claude-novel-9,1,"), "{report}");
}
