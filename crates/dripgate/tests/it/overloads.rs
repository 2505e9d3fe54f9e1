//! Overloads that do not come as a 529.

use serde_json::{Value, json};

use crate::harness::{ScriptedReply, ScriptedUpstream, TestServer, events};

const PATIENT: &str = "[orgs.acme]\nmax_wait = '1h'";

fn start() -> String {
    events::start(json!({ "input_tokens": 1_000, "output_tokens": 1 }))
}

fn whole_stream() -> String {
    start() + &events::text("Hi") + &events::end(json!({ "output_tokens": 5 }))
}

fn input_and_output(line: &Value) -> Value {
    json!([line["usage"]["input_tokens"], line["usage"]["output_tokens"]])
}

#[tokio::test]
async fn an_api_error_that_says_overloaded_is_retried_for_nothing() {
    let upstream = ScriptedUpstream::replying([
        ScriptedReply::error(500, "api_error", "Overloaded"),
        ScriptedReply::stream(events::error("api_error", "Overloaded")),
        ScriptedReply::stream(whole_stream()),
    ])
    .await;
    let server = TestServer::gateway(&upstream.url, PATIENT).await;
    assert_eq!(server.finish(server.call().streamed().send()).await.ok().text, whole_stream());
    let line = &server.log(1).await[0];
    assert_eq!(line["verdict"], "cause=overloaded, origin=upstream");
    assert_eq!(input_and_output(line), json!([1_000, 5]));
}

#[tokio::test]
async fn an_overload_before_any_content_is_retried_and_its_input_is_charged() {
    let empty_block = events::block(json!({ "type": "text", "text": "" }));
    let upstream = ScriptedUpstream::replying([
        ScriptedReply::stream(start() + &events::overloaded()),
        ScriptedReply::stream(start() + &empty_block + &events::ping() + &events::overloaded()),
        ScriptedReply::stream(whole_stream()),
    ])
    .await;
    // One attempt costs $0.003, so only all three together reach the cap.
    let toml = format!("{PATIENT}\nmonthly_spend_usd = 0.009");
    let server = TestServer::gateway(&upstream.url, &toml).await;
    assert_eq!(server.finish(server.call().streamed().send()).await.ok().text, whole_stream());
    let line = &server.log(1).await[0];
    assert_eq!(input_and_output(line), json!([3_000, 5]));
    assert_eq!(line["cost_usd"], "0.009075");
    server.call().send().await.fails(400, "usage limits");
}

#[tokio::test]
async fn a_request_that_gives_up_pays_for_each_attempt_once() {
    let overloaded = || start() + &events::overloaded();
    let upstream = ScriptedUpstream::start(move |_| ScriptedReply::stream(overloaded())).await;
    let server = TestServer::gateway(&upstream.url, PATIENT).await;
    assert_eq!(server.finish(server.call().streamed().send()).await.ok().text, overloaded());
    assert!(upstream.count() > 1);
    assert_eq!(input_and_output(&server.log(1).await[0]), json!([1_000 * upstream.count(), 0]));
}

#[tokio::test]
async fn a_start_that_nothing_follows_is_passed_on_and_then_not_retried() {
    let (answer, feed) = ScriptedReply::live();
    let upstream = ScriptedUpstream::replying([answer]).await;
    let server = TestServer::gateway(&upstream.url, PATIENT).await;
    feed.send(start());
    let mut stream = server.call().streamed().follow().await;
    stream.until("message_start").await;
    feed.send(events::overloaded());
    stream.until("Overloaded").await;
    drop(stream);
    let line = &server.log(1).await[0];
    assert_eq!((input_and_output(line), upstream.count()), (json!([1_000, 1]), 1));
}
