//! What the gateway debits for a reply.

use dripgate::server::reply;
use serde_json::{Value, json};

use crate::harness::{
    JSON, SSE, ScriptedReply, ScriptedUpstream, TestServer, events, eventually, gzip,
};

async fn gateway(upstream: &ScriptedUpstream, limits: &str) -> TestServer {
    TestServer::gateway(&upstream.url, &format!("[orgs.acme]\nmax_wait = '0s'\n{limits}")).await
}

/// Checks that exactly `tokens` of ITPM are left, by taking them. The upstream must have one
/// more reply to give.
async fn assert_left(server: &TestServer, model: &str, tokens: u64) {
    let call = server.call().with("model", model);
    call.clone().tokens(tokens + 1).send().await.fails(429, "input tokens");
    call.tokens(tokens).send().await.ok();
}

fn small_message() -> ScriptedReply {
    ScriptedReply::message(usage(1, 0, 0, 1))
}

fn usage(input: u64, cache_write: u64, cache_read: u64, output: u64) -> Value {
    json!({
        "input_tokens": input,
        "cache_creation_input_tokens": cache_write,
        "cache_read_input_tokens": cache_read,
        "output_tokens": output,
    })
}

#[tokio::test]
async fn the_last_event_of_a_stream_overwrites_the_first() {
    let stream = events::start(usage(317, 4_425, 0, 1)) + &events::end(usage(317, 4_425, 0, 15));
    let upstream =
        ScriptedUpstream::replying([ScriptedReply::stream(stream), small_message()]).await;
    let server = gateway(&upstream, "limits.'*'.itpm = 10_000").await;
    server.call().tokens(4_742).streamed().send().await.ok();
    assert_eq!(server.log(1).await[0]["usage"], usage(317, 4_425, 0, 15));
    assert_left(&server, "claude-sonnet-4-5", 10_000 - 4_742).await;
}

#[tokio::test]
async fn cache_reads_count_only_where_the_catalog_says_so() {
    for (model, debit) in [("claude-sonnet-4-5", 5_050), ("claude-3-5-haiku-20241022", 25_050)] {
        let cached = ScriptedReply::message(usage(50, 5_000, 20_000, 1));
        let upstream = ScriptedUpstream::replying([cached, small_message()]).await;
        let server = gateway(&upstream, "limits.'*'.itpm = 30_000").await;
        server.call().with("model", model).tokens(25_050).send().await.ok();
        assert_left(&server, model, 30_000 - debit).await;
    }
}

#[tokio::test]
async fn a_cached_prefix_is_foreseen_and_not_refunded_afterwards() {
    let server =
        TestServer::before_emulator("[orgs.acme]\nmax_wait = '0s'\nlimits.'*'.itpm = 10_000").await;
    let call = server.call().prefix(8_000).tokens(8_000 + 2_000);
    call.send().await.ok();
    server.advance("1m");
    assert_eq!(call.served_of(6).await, 5);
}

#[tokio::test]
async fn a_huge_prompt_that_may_be_cached_goes_on_a_bucket_that_is_nine_tenths_full() {
    let server =
        TestServer::before_emulator("[orgs.acme]\nmax_wait = '0s'\nlimits.'*'.itpm = 100_000")
            .await;
    let huge = server.call().prefix(198_000).tokens(200_000);
    server.call().tokens(15_000).send().await.ok();
    assert_eq!(huge.send().await.fails(429, "input tokens").header("retry-after"), Some("3"));
    server.advance("3s");
    huge.send().await.ok();
}

fn after_a_tool_call(result: Value) -> Value {
    let tool_use = json!({ "type": "tool_use", "id": "t", "name": "read", "input": {} });
    let tool_result = json!({ "type": "tool_result", "tool_use_id": "t", "content": result });
    json!([
        { "role": "user", "content": "Read it." },
        { "role": "assistant", "content": [tool_use] },
        { "role": "user", "content": [tool_result] },
    ])
}

#[tokio::test]
async fn tool_results_the_system_prompt_and_tools_are_all_estimated() {
    let server = TestServer::before_emulator("orgs.acme.limits.'*'.itpm = 20_000").await;
    let text = "The quick brown fox jumps over a lazy dog. ".repeat(200_000 / 43);
    let tools = json!([{ "name": "read", "description": text, "input_schema": {} }]);
    let messages = after_a_tool_call(json!(text));
    for (key, value) in [("messages", messages), ("system", json!(text)), ("tools", tools)] {
        server.call().with(key, value).send().await.fails(429, "waiting will not help");
    }
}

#[tokio::test]
async fn an_image_is_estimated_from_its_pixels() {
    let server = TestServer::before_emulator("").await;
    // The start of a PNG of 1,000 by 1,000 pixels, and 2 MB of zeros.
    let data = "iVBORw0KGgoAAAANSUhEUgAAA+gAAAPo".to_owned() + &"AAAA".repeat(2_000_000 / 3);
    let source = json!({ "type": "base64", "media_type": "image/png", "data": data });
    let image = json!([{ "type": "image", "source": source }]);
    for messages in [json!([{ "role": "user", "content": image }]), after_a_tool_call(image)] {
        server.call().with("messages", messages).send().await.ok();
    }
    for line in server.log(2).await {
        let estimate = line["estimated_input_tokens"].as_u64().unwrap();
        assert!((36 * 36..1_500).contains(&estimate), "{line}");
    }
}

#[tokio::test]
async fn gzipped_replies_in_small_pieces_are_metered_and_untouched() {
    let whole = events::message(usage(317, 0, 0, 15)).to_string();
    let stream = events::start(usage(317, 0, 0, 1)) + &events::end(json!({ "output_tokens": 15 }));
    for (content_type, body) in [(JSON, gzip(whole)), (SSE, gzip(stream))] {
        let answer =
            ScriptedReply::in_pieces(content_type, &body, 7).header("content-encoding", "gzip");
        let upstream = ScriptedUpstream::replying([answer]).await;
        let server = TestServer::gateway(&upstream.url, "").await;
        let response = server.call().with("stream", content_type == SSE).open().await;
        assert_eq!(response.headers()["content-encoding"], "gzip");
        assert_eq!(response.bytes().await.unwrap(), body);
        assert_eq!(server.log(1).await[0]["usage"], usage(317, 0, 0, 15));
    }
}

#[tokio::test]
async fn a_caller_who_hangs_up_pays_for_what_was_seen() {
    let (answer, feed) = ScriptedReply::live();
    let upstream = ScriptedUpstream::replying([answer]).await;
    let server = gateway(&upstream, "").await;
    feed.send(events::start(usage(1_000, 0, 0, 1)) + &events::text("word ").repeat(270));
    server.call().streamed().follow().await.until_count("word", 270).await;

    feed.closed().await;
    let line = &server.log(1).await[0];
    assert_eq!(line["usage"]["input_tokens"], 1_000);
    assert!((280..320).contains(&line["usage"]["output_tokens"].as_u64().unwrap()), "{line}");
    assert_eq!(line["usage_estimated"], true);
}

#[tokio::test]
async fn unseen_output_is_charged_by_the_time_it_had() {
    let upstream = ScriptedUpstream::replying([ScriptedReply::Silence]).await;
    let server = gateway(&upstream, "").await;
    let caller = server.call().with("max_tokens", 500).tokens(1_000).spawn();
    eventually(async || upstream.received().pop()).await;
    server.advance("1m");
    caller.abort();
    let line = &server.log(1).await[0];
    assert_eq!((&line["status"], &line["usage"]), (&json!(499), &usage(1_000, 0, 0, 500)));
}

#[tokio::test]
async fn an_upstream_error_costs_no_tokens() {
    let page = ScriptedReply::of(503, "text/html", reply::whole("<h1>Down</h1>"));
    let invalid = ScriptedReply::error(400, "invalid_request_error", "No");
    let upstream = ScriptedUpstream::replying([invalid, page, small_message()]).await;
    let server = gateway(&upstream, "limits.'*'.itpm = 1_000").await;
    server.call().tokens(1_000).send().await.fails(400, "No");
    assert_eq!(server.call().tokens(1_000).send().await.text, "<h1>Down</h1>");
    server.call().tokens(1_000).send().await.ok();
}

#[tokio::test]
async fn no_way_of_ending_leaves_a_request_in_flight() {
    let (mut answers, mut feeds) = (Vec::new(), Vec::new());
    for _ in 0..100 {
        let [(left, left_feed), (reset, reset_feed)] =
            [ScriptedReply::live(), ScriptedReply::live()];
        answers.extend([
            ScriptedReply::message(usage(1, 0, 0, 1)),
            ScriptedReply::Silence,
            left,
            reset,
        ]);
        feeds.push((left_feed, reset_feed));
    }
    answers.push(ScriptedReply::message(usage(1, 0, 0, 1)));
    let upstream = ScriptedUpstream::replying(answers).await;
    let server = gateway(&upstream, "max_concurrent = 1").await;
    let call = server.call().streamed();
    // The gateway takes a moment to notice that a caller has left.
    let admitted = async || {
        eventually(async || Some(call.open().await).filter(|reply| reply.status() == 200)).await
    };

    for (round, (left_feed, reset_feed)) in feeds.into_iter().enumerate() {
        server.call().send().await.ok();

        let impatient = call.spawn();
        eventually(async || (upstream.count() == 4 * round + 2).then_some(())).await;
        impatient.abort();

        left_feed.send(events::start(usage(1, 0, 0, 1)));
        admitted().await.chunk().await.unwrap();

        let cut = admitted().await;
        reset_feed.reset();
        cut.bytes().await.unwrap_err();
    }
    server.call().send().await.ok();
}
