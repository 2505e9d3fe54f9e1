//! Connections to an upstream that are stale, slow or never made.

use std::time::Duration;

use dripgate::config::Role;
use dripgate::server::reply;
use futures_util::stream;
use serde_json::json;
use tokio::net::TcpListener;

use crate::harness::{
    Call, JSON, Reply, ScriptedReply, ScriptedUpstream, TestServer, events, eventually,
    within_timeout,
};

fn message() -> ScriptedReply {
    ScriptedReply::message(json!({ "input_tokens": 9, "output_tokens": 1 }))
}

/// A gateway that forwards every route, under the caller's own key.
async fn pass_through(upstream: &ScriptedUpstream) -> TestServer {
    TestServer::start(Role::Gateway, &format!("upstreams.main.url = '{}'", upstream.url)).await
}

/// Moves the runtime's clock, on which the deadlines of connections run.
async fn skip(span: Duration) {
    tokio::time::pause();
    tokio::time::advance(span).await;
    tokio::time::resume();
}

/// Sends `call` in the background, from a caller that waits for a day.
fn patiently(call: &Call) -> tokio::task::JoinHandle<Reply> {
    let request = call.request().timeout(Duration::from_hours(24));
    tokio::spawn(async move { Reply::read(request.send().await.unwrap()).await })
}

async fn until_received(upstream: &ScriptedUpstream, count: usize) {
    eventually(async || (upstream.count() == count).then_some(())).await;
}

#[tokio::test]
async fn a_request_on_a_closed_pooled_connection_is_sent_again_on_a_new_one() {
    let answers = [message(), ScriptedReply::Reset, message()];
    let upstream = ScriptedUpstream::replying(answers).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    assert_eq!(server.call().served_of(2).await, 2);
    let received = upstream.received();
    assert_eq!((received.len(), upstream.connections()), (3, 2));
    assert_eq!(received[1].headers(), received[2].headers());
    assert_eq!(received[1].body(), received[2].body());
    assert_eq!(server.log(2).await[1]["usage"]["input_tokens"], 9);
}

#[tokio::test]
async fn a_request_is_sent_again_only_once() {
    let upstream = ScriptedUpstream::replying([message()]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    server.call().send().await.ok();
    server.call().send().await.fails(502, "broke off");
    assert_eq!(upstream.count(), 3);
}

#[tokio::test]
async fn a_pooled_connection_that_breaks_late_may_have_done_work() {
    let (answer, give) = ScriptedReply::later();
    let upstream = ScriptedUpstream::replying([message(), answer, message()]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    server.call().send().await.ok();
    let reply = server.call().spawn();
    until_received(&upstream, 2).await;
    skip(Duration::from_secs(3)).await;
    give(ScriptedReply::Reset);
    reply.await.unwrap().fails(502, "broke off");
    assert_eq!(upstream.count(), 2);
}

#[tokio::test]
async fn a_batch_or_an_upload_is_never_written_twice_but_a_get_is() {
    for path in ["/v1/messages/batches", "/v1/files"] {
        let closing = || [message(), ScriptedReply::Reset];
        let answers = closing().into_iter().chain(closing()).chain([message()]);
        let upstream = ScriptedUpstream::replying(answers).await;
        let server = pass_through(&upstream).await;
        let call = server.call().at(path);
        call.get().await.ok();
        call.send().await.fails(502, "broke off");
        assert_eq!(upstream.count(), 2);

        call.get().await.ok();
        call.get().await.ok();
        assert_eq!(upstream.count(), 5);
    }
}

#[tokio::test]
async fn an_unstreamed_reply_may_take_forty_minutes() {
    let (answer, give) = ScriptedReply::later();
    let upstream = ScriptedUpstream::replying([answer]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    let reply = patiently(&server.call());
    until_received(&upstream, 1).await;
    skip(Duration::from_mins(40)).await;
    give(message());
    reply.await.unwrap().ok();
}

#[tokio::test]
async fn silence_ends_in_a_504() {
    for (path, is_stream, minutes) in
        [("/v1/messages", false, 65), ("/v1/messages", true, 15), ("/v1/files", false, 65)]
    {
        let upstream = ScriptedUpstream::replying([ScriptedReply::Silence]).await;
        let server = pass_through(&upstream).await;
        let reply = patiently(&server.call().at(path).with("stream", is_stream));
        until_received(&upstream, 1).await;
        skip(Duration::from_mins(minutes)).await;
        within_timeout(reply).await.unwrap().fails(504, &format!("for {}s", minutes * 60));
    }
}

#[tokio::test]
async fn a_stream_that_falls_silent_is_cut() {
    let (answer, feed) = ScriptedReply::live();
    let upstream = ScriptedUpstream::replying([answer]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    feed.send(events::start(json!({ "input_tokens": 9 })) + &events::text("Hi"));
    let mut stream = server.call().streamed().follow().await;
    stream.until("Hi").await;
    skip(Duration::from_mins(15)).await;
    feed.closed().await;
    stream.response.text().await.unwrap_err();
}

#[tokio::test]
async fn an_error_whose_body_never_comes_is_not_waited_for() {
    let stalled = ScriptedReply::of(400, JSON, reply::streamed(stream::pending()));
    let upstream = ScriptedUpstream::replying([stalled]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    let reply = patiently(&server.call());
    until_received(&upstream, 1).await;
    while !reply.is_finished() {
        skip(Duration::from_secs(1)).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    reply.await.unwrap().fails(504, "sent nothing for 10s");
}

/// A gateway before a listener that never answers the TLS handshake, so no request is written.
async fn before_mute_listener(toml: &str) -> (TestServer, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    (TestServer::gateway(&url, toml).await, listener)
}

#[tokio::test]
async fn a_connection_that_is_never_made_has_a_deadline_and_costs_nothing() {
    let (server, listener) = before_mute_listener("orgs.acme.max_wait = '0s'").await;
    let reply = server.call().spawn();
    let _socket = within_timeout(listener.accept()).await.unwrap();
    server.advance("10s");
    skip(Duration::from_secs(10)).await;
    reply.await.unwrap().fails(502, "could not be reached");
    assert_eq!(server.log(1).await[0]["cost_usd"], "0.00");
}

#[tokio::test]
async fn a_caller_who_leaves_before_the_request_is_written_pays_nothing() {
    let (server, listener) = before_mute_listener("").await;
    let caller = server.call().tokens(1_000).spawn();
    let _socket = within_timeout(listener.accept()).await.unwrap();
    server.advance("5s");
    caller.abort();
    let line = &server.log(1).await[0];
    assert_eq!((&line["status"], &line["cost_usd"]), (&json!(499), &json!("0.00")));
    assert_eq!(line["usage"]["input_tokens"], 0);
}
