//! What the gateway passes on, in both directions.

use serde_json::json;

use crate::harness::{
    Reply, ScriptedReply, ScriptedUpstream, TestServer, UPSTREAM_KEY, client, events, gzip,
};

const KEYED: &str = "orgs.acme.workspaces.app.keys = ['test']";

#[tokio::test]
async fn a_request_arrives_as_it_was_sent_but_for_its_credentials() {
    let upstream = ScriptedUpstream::always_ok().await;
    let server = TestServer::gateway(&format!("{}/prefix/", upstream.url), KEYED).await;
    let body = r#"{ "model":"claude-sonnet-4-5", "novel": [1e400], "max_tokens": 1,
                    "messages": [{"role": "user", "content": "\ud83d"}] }"#;
    let mut call =
        server.call().at("/v1/messages?beta=true").header("authorization", "Bearer test");
    call = call.header("anthropic-beta", "one-2099").header("anthropic-workspace-id", "test");
    call.headers.append("anthropic-beta", "two-2099".parse().unwrap());
    call.send_raw(body).await.ok();

    let seen = &upstream.received()[0];
    assert_eq!(seen.uri(), "/prefix/v1/messages?beta=true");
    assert_eq!(seen.body(), body);
    assert!(seen.headers().get_all("anthropic-beta").iter().eq(["one-2099", "two-2099"]));
    assert_eq!(seen.headers()["x-api-key"], UPSTREAM_KEY);
    assert!(!format!("{:?}", seen.headers()).contains("test"), "{seen:?}");
}

#[tokio::test]
async fn a_key_may_come_as_a_bearer_token() {
    let server = TestServer::before_emulator(KEYED).await;
    let mut call = server.call().header("authorization", "bearer test");
    call.headers.remove("x-api-key");
    call.send().await.ok();
}

#[tokio::test]
async fn a_compressed_body_is_estimated_and_sent_on_compressed() {
    let upstream = ScriptedUpstream::always_ok().await;
    let server = TestServer::gateway(&upstream.url, KEYED).await;
    let call = server.call().tokens(5_000).header("content-encoding", "gzip");
    let body = gzip(call.body.to_string());
    call.send_raw(body.clone()).await.ok();
    assert_eq!(upstream.received()[0].body(), &body);
    assert_eq!(upstream.received()[0].headers()["content-encoding"], "gzip");
    assert_eq!(server.log(1).await[0]["estimated_input_tokens"], 5_000);
}

#[tokio::test]
async fn large_bodies_pass() {
    let upstream = ScriptedUpstream::always_ok().await;
    let server = TestServer::gateway(&upstream.url, KEYED).await;
    for size in [2_500_000, 30_000_000] {
        let body = server.call().body.to_string().replace("Hello", &"x".repeat(size));
        server.call().send_raw(body.clone()).await.ok();
        assert!(upstream.received().pop().unwrap().body() == &body);
    }
}

#[tokio::test]
async fn each_event_is_relayed_before_the_next_is_sent() {
    let (answer, feed) = ScriptedReply::live();
    let upstream = ScriptedUpstream::replying([answer]).await;
    let server = TestServer::gateway(&upstream.url, KEYED).await;
    feed.send(events::start(json!({ "input_tokens": 9 })));
    let mut stream = server.call().streamed().follow().await;
    assert_eq!(stream.response.headers()["x-accel-buffering"], "no");
    for number in 1..=20 {
        feed.send(events::text("piece"));
        stream.until_count("piece", number).await;
    }
}

#[tokio::test]
async fn six_minutes_of_pings_keep_a_stream_alive() {
    let (answer, feed) = ScriptedReply::live();
    let upstream = ScriptedUpstream::replying([answer]).await;
    let server = TestServer::gateway(&upstream.url, KEYED).await;
    feed.send(events::ping());
    let mut stream = server.call().streamed().follow().await;
    for number in 2..=6 * 4 + 1 {
        // Timeouts run on the runtime's clock, and limits on the server's.
        tokio::time::pause();
        tokio::time::advance(std::time::Duration::from_secs(15)).await;
        tokio::time::resume();
        server.advance("15s");
        feed.send(events::ping());
        stream.until_count("event: ping", number).await;
    }
    feed.send(
        events::start(json!({ "input_tokens": 9 })) + &events::end(json!({ "output_tokens": 5 })),
    );
    stream.until("message_stop").await;
}

#[tokio::test]
async fn an_error_in_mid_stream_is_relayed_and_not_replayed() {
    let start = events::start(json!({ "input_tokens": 9 }));
    let stream = start + &events::text("piece").repeat(3) + &events::overloaded();
    let upstream = ScriptedUpstream::replying([ScriptedReply::stream(stream.clone())]).await;
    let server = TestServer::gateway(&upstream.url, KEYED).await;
    assert_eq!(server.call().streamed().send().await.ok().text, stream);
    assert_eq!(server.log(1).await[0]["verdict"], "cause=overloaded, origin=upstream");
    assert_eq!(upstream.count(), 1);
}

#[tokio::test]
async fn a_wait_of_days_is_passed_on_at_once() {
    let refusal = ScriptedReply::error(429, "rate_limit_error", "Come back next week.")
        .header("retry-after", "287441")
        .header("anthropic-ratelimit-unified-status", "rejected");
    let upstream = ScriptedUpstream::replying([refusal]).await;
    let server = TestServer::gateway(&upstream.url, KEYED).await;
    let reply = server.call().send().await.fails(429, "Come back next week.");
    assert_eq!(reply.header("retry-after"), Some("287441"));
    assert_eq!(reply.limit("unified-status"), "rejected");
    assert_eq!(reply.header("dripgate-verdict"), Some("cause=quota, limit=other, origin=upstream"));
    assert_eq!(upstream.count(), 1);
}

#[tokio::test]
async fn neither_the_gateway_nor_its_caller_follows_a_redirect() {
    let elsewhere = ScriptedUpstream::always_ok().await;
    let location = elsewhere.url.clone();
    let redirect = move |_: &_| ScriptedReply::error(307, "", "").header("location", &location);
    let server = TestServer::gateway(&ScriptedUpstream::start(redirect).await.url, KEYED).await;
    let following = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let models = client().get(format!("{}/v1/models", server.url)).header("x-api-key", "test");
    for request in [server.call().request(), models] {
        let response = following.execute(request.build().unwrap()).await.unwrap();
        assert_eq!(elsewhere.count(), 0);
        Reply::read(response).await.fails(502, "redirect");
    }
}
