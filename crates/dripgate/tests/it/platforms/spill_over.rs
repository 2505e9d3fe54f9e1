//! A workspace with two upstreams.

use serde_json::json;

use super::{emulator, failing, gateway, upstream};
use crate::harness::{Process, TestServer};

/// A gateway that prefers the upstream `first`, and else goes to an emulated Vertex.
async fn before(first: &str) -> (TestServer, Process) {
    let second = emulator("vertex", &[]);
    let spare = upstream("second", "vertex", &second.url);
    (gateway(&format!("orgs.a.upstreams = ['first', 'second']{first}{spare}")).await, second)
}

/// Sends a request for each model in turn, and tells who served it.
async fn served_by(gateway: &TestServer, models: &[&str]) -> Vec<String> {
    for model in models {
        gateway.call().with("model", *model).send().await.ok();
    }
    let lines = gateway.log(models.len()).await;
    lines.iter().map(|line| line["upstream"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_request_goes_to_the_first_upstream_with_room() {
    let first = emulator("foundry", &[]);
    let (gateway, _second) =
        before(&(upstream("first", "foundry", &first.url) + "quota.'*'.rpm = 1")).await;
    assert_eq!(served_by(&gateway, &["claude-opus-5"; 3]).await, ["first", "second", "second"]);
}

#[tokio::test]
async fn it_leaves_one_that_is_overloaded_or_throttles() {
    for status in [503, 429] {
        let first = failing(status, "Too many tokens, please wait before trying again.").await;
        let (gateway, _second) = before(&upstream("first", "bedrock-runtime", &first.url)).await;
        assert_eq!(served_by(&gateway, &["claude-opus-5"]).await, ["second"]);
        assert_eq!(first.received().len(), 1);
    }
}

#[tokio::test]
async fn it_stays_where_its_prefix_is_cached() {
    let first = emulator("foundry", &[]);
    let table = upstream("first", "foundry", &first.url) + "quota.'*'.rpm = 1";
    let (gateway, _second) = before(&table).await;
    let marker = json!({ "type": "ephemeral" });
    let system =
        json!([{ "type": "text", "text": "word ".repeat(5_000), "cache_control": marker }]);
    let cached = gateway.call().with("system", system);
    gateway.call().send().await.ok();
    cached.send().await.ok();
    gateway.advance("1m");
    cached.send().await.ok();
    let last = gateway.log(3).await.remove(2);
    assert!(
        last["upstream"] == "second" && last["usage"]["cache_read_input_tokens"] != 0,
        "{last}"
    );
}

#[tokio::test]
async fn it_leaves_one_that_is_down() {
    // Bound and not listening, so that connections are refused and nobody else can have the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let (gateway, _second) = before(&upstream("first", "anthropic", &url)).await;
    assert_eq!(served_by(&gateway, &["claude-opus-5"]).await, ["second"]);
}

#[tokio::test]
async fn it_skips_one_whose_models_leave_its_model_out() {
    let first = emulator("foundry", &[]);
    let models = "models.claude-haiku-4-5 = 'small'";
    let (gateway, _second) = before(&(upstream("first", "foundry", &first.url) + models)).await;
    let asked = ["claude-opus-5", "claude-haiku-4-5-20251001"];
    assert_eq!(served_by(&gateway, &asked).await, ["second", "first"]);
}

#[tokio::test]
async fn an_account_that_is_denied_a_model_spills_over_and_is_not_named_to_the_caller() {
    let denials = [
        "anthropic.claude-opus-5 is not available for this account.",
        "User: arn:aws:sts::123456789012:assumed-role/gateway/i-1 is not authorized to perform: \
         bedrock:InvokeModel on resource: arn:aws:bedrock:us-east-1:123456789012:inference-profile/x",
    ];
    for denial in denials {
        let denied = failing(403, denial).await;
        let table = upstream("first", "bedrock-runtime", &denied.url);
        let (with_spare, _second) = before(&table).await;
        assert_eq!(served_by(&with_spare, &["claude-opus-5"]).await, ["second"]);

        let reply = gateway(&table).await.call().send().await;
        assert!(reply.status >= 400 && !reply.text.contains("123456789012"), "{reply:?}");
    }
}

#[tokio::test]
async fn one_that_lacks_a_model_is_not_asked_again_for_ten_minutes() {
    let first = failing(400, "The provided model identifier is invalid.").await;
    let (gateway, _second) = before(&upstream("first", "bedrock-runtime", &first.url)).await;
    let asked = ["claude-opus-5", "claude-opus-5", "claude-sonnet-5"];
    assert_eq!(served_by(&gateway, &asked).await, ["second"; 3]);
    assert_eq!(first.received().len(), 2);

    gateway.advance("10m");
    gateway.call().with("model", asked[0]).send().await.ok();
    assert_eq!(first.received().len(), 3);
}

#[tokio::test]
async fn where_all_lack_the_model_the_caller_hears_it_from_them_each_time() {
    let only = failing(404, "The API deployment claude-sonnet-4-5 does not exist.").await;
    let gateway = gateway(&upstream("u", "foundry", &only.url)).await;
    for calls in 1..=2 {
        let reply = gateway.call().send().await;
        assert_eq!(reply.json()["error"]["type"], "not_found_error");
        assert!(reply.text.contains("does not exist") && only.received().len() == calls);
    }
}

#[tokio::test]
async fn a_spent_daily_quota_spills_over_or_is_answered_at_once() {
    let spent = failing(429, "Too many tokens per day, please wait before trying again.").await;
    let table = upstream("first", "bedrock-runtime", &spent.url);
    let (with_spare, _second) = before(&table).await;
    assert_eq!(served_by(&with_spare, &["claude-opus-5"]).await, ["second"]);

    let reply = gateway(&table).await.call().send().await.fails(429, "tokens per day");
    assert_eq!(reply.header("dripgate-verdict"), Some("cause=quota, limit=other, origin=upstream"));
    assert_eq!(spent.count(), 2);
}
