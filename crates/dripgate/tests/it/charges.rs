//! What a request costs when its reply does not simply say so.

use dripgate::config::Role;
use dripgate::server::reply;
use serde_json::{Value, json};

use crate::harness::{JSON, ScriptedReply, ScriptedUpstream, TestServer, events, eventually};

const IMPATIENT: &str = "[orgs.acme]\nmax_wait = '0s'";

fn usage(input: u64, output: u64) -> Value {
    json!({ "input_tokens": input, "output_tokens": output })
}

fn whole(message: &Value) -> ScriptedReply {
    ScriptedReply::of(200, JSON, reply::whole(message.to_string()))
}

/// The same message as a stream, whose start reports `start`.
fn streamed(message: &Value, start: Value) -> ScriptedReply {
    let opening = json!({ "model": message["model"], "usage": start });
    let mut stream = events::event(json!({ "type": "message_start", "message": opening }));
    for block in message["content"].as_array().into_iter().flatten() {
        stream += &events::block(block.clone());
        stream += &block["text"].as_str().map(events::text).unwrap_or_default();
    }
    let delta =
        json!({ "stop_reason": message["stop_reason"], "stop_details": message["stop_details"] });
    let end = json!({ "type": "message_delta", "delta": delta, "usage": message["usage"] });
    stream += &(events::event(end) + &events::event(json!({ "type": "message_stop" })));
    ScriptedReply::stream(stream)
}

/// The log's line for a request of 1,000 tokens to `model` that gets `reply`.
async fn line_for(model: &str, reply: ScriptedReply, toml: &str) -> Value {
    let upstream = ScriptedUpstream::replying([reply]).await;
    let server = TestServer::gateway(&upstream.url, toml).await;
    server.call().with("model", model).tokens(1_000).send().await.ok();
    server.log(1).await.remove(0)
}

/// What `message` costs, which must be the same whether it comes whole or as a stream.
async fn cost_of(model: &str, message: &Value) -> Value {
    let line = line_for(model, whole(message), "").await;
    let stream_line = line_for(model, streamed(message, usage(1_000, 1)), "").await;
    assert_eq!(line["cost_usd"], stream_line["cost_usd"], "{message}");
    line["cost_usd"].clone()
}

#[tokio::test]
async fn tiny_replies_do_not_make_abandoned_calls_cheap() {
    let (answers, gives): (Vec<_>, Vec<_>) = (0..3).map(|_| ScriptedReply::later()).unzip();
    let silences = [(); 2].map(|()| ScriptedReply::Silence);
    let upstream = ScriptedUpstream::replying(answers.into_iter().chain(silences)).await;
    let toml = format!("{IMPATIENT}\nmonthly_spend_usd = 0.02");
    let server = TestServer::gateway(&upstream.url, &toml).await;
    let until_sent =
        async |count| eventually(async || (upstream.count() == count).then_some(())).await;
    for (index, give) in gives.into_iter().enumerate() {
        let caller = server.call().spawn();
        until_sent(index + 1).await;
        server.advance("500ms");
        give(ScriptedReply::message(usage(9, 1)));
        caller.await.unwrap().ok();
    }
    for index in 3..5 {
        let caller = server.call().spawn();
        until_sent(index + 1).await;
        server.advance("10s");
        caller.abort();
        assert_eq!(server.log(index + 1).await[index]["usage"]["output_tokens"], 800);
    }
    server.call().send().await.fails(400, "usage limits");
}

#[tokio::test]
async fn a_stream_that_is_left_pays_for_its_searches_and_their_results() {
    let (answer, feed) = ScriptedReply::live();
    let upstream = ScriptedUpstream::replying([answer]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    let call = events::block(json!({ "type": "server_tool_use", "name": "web_search" }));
    let page = json!({ "type": "web_search_result", "encrypted_content": "x".repeat(7_500) });
    let result = events::block(json!({ "type": "web_search_tool_result", "content": [page] }));
    feed.send(events::start(usage(2_000, 1)) + &(call + &result).repeat(10) + &events::text("So"));
    server.call().streamed().follow().await.until("So").await;

    feed.closed().await;
    let line = &server.log(1).await[0];
    // The prompt is read 11 times, and results of some 2,300 tokens 1 + 2 + ... + 10 times.
    let input = line["usage"]["input_tokens"].as_u64().unwrap();
    assert!((145_000..155_000).contains(&input), "{line}");
    let output = line["usage"]["output_tokens"].as_u64().unwrap();
    let micros = line["cost_usd"].as_str().unwrap().parse::<f64>().unwrap() * 1e6;
    assert_eq!(micros.round() as u64, input * 3 + output * 15 + 10 * 10_000);
    assert_eq!(line["usage_estimated"], true);
}

#[tokio::test]
async fn a_count_that_is_reported_as_zero_keeps_its_first_value_or_is_estimated() {
    let charged = async |reply| {
        let line = line_for("claude-sonnet-4-6", reply, "").await;
        json!([
            line["usage"]["input_tokens"],
            line["usage"]["output_tokens"],
            line["usage_estimated"]
        ])
    };
    let no_input = json!({ "usage": usage(0, 20) });
    assert_eq!(charged(streamed(&no_input, usage(700, 1))).await, json!([700, 20, false]));
    assert_eq!(charged(streamed(&no_input, usage(0, 0))).await, json!([1_000, 20, true]));
    assert_eq!(charged(whole(&no_input)).await, json!([1_000, 20, true]));

    assert_eq!(charged(whole(&json!({ "usage": usage(0, 0) }))).await, json!([1_000, 0, true]));

    let text = json!({ "type": "text", "text": "twelve chars".repeat(110) });
    let nothing = json!({ "content": [text], "usage": usage(0, 0) });
    assert_eq!(charged(streamed(&nothing, usage(0, 0))).await, json!([1_000, 300, true]));
}

#[tokio::test]
async fn a_stream_that_starts_with_no_input_does_not_refund_the_estimate() {
    let (answer, feed) = ScriptedReply::live();
    let upstream = ScriptedUpstream::replying([answer]).await;
    let toml = format!("{IMPATIENT}\nlimits.'*'.itpm = 1_500");
    let server = TestServer::gateway(&upstream.url, &toml).await;
    feed.send(events::start(usage(0, 0)));
    let call = server.call().tokens(1_000).streamed();
    let mut stream = call.follow().await;
    stream.until("message_start").await;
    call.send().await.fails(429, "input tokens");
}

#[tokio::test]
async fn a_refusal_before_any_output_is_free_unless_its_category_is_billed() {
    let refusal = |category: Option<&str>, output| {
        json!({ "content": [], "stop_reason": "refusal", "usage": usage(1_000, output),
                "stop_details": { "type": "refusal", "category": category } })
    };
    for category in [Some("cyber"), Some("cryptanalysis"), Some("general_harms"), None] {
        assert_eq!(cost_of("claude-opus-5-5", &refusal(category, 0)).await, "0.00");
    }
    for category in ["bio", "frontier_llm", "reasoning_extraction", "novel"] {
        let line = line_for("claude-opus-5-5", whole(&refusal(Some(category), 0)), "").await;
        assert_eq!(line["cost_usd"], "0.004");
    }
    assert_eq!(cost_of("claude-opus-5-5", &refusal(Some("cyber"), 50)).await, "0.005");
}

#[tokio::test]
async fn a_refusal_before_a_fallback_follows_the_same_rule() {
    let (first, second) = ("claude-opus-5-5", "claude-opus-4-8");
    let message = |category, output| {
        let fallback = json!({ "type": "fallback", "from": { "model": first }, "to": { "model": second },
                               "trigger": { "type": "refusal", "category": category } });
        let iterations = json!([
            { "type": "message", "model": first, "input_tokens": 1_000, "output_tokens": output },
            { "type": "fallback_message", "model": second, "input_tokens": 1_000, "output_tokens": 40 },
        ]);
        json!({ "model": second, "content": [fallback, { "type": "text", "text": "Hi" }],
                "usage": { "input_tokens": 1_000, "output_tokens": 40, "iterations": iterations } })
    };
    assert_eq!(cost_of(first, &message("cyber", 0)).await, "0.006");
    assert_eq!(cost_of(first, &message("bio", 0)).await, "0.01");
    assert_eq!(cost_of(first, &message("cyber", 50)).await, "0.011");
}

#[tokio::test]
async fn the_model_that_answered_sets_the_price_if_the_catalog_knows_it() {
    let answer_of = |model| json!({ "model": model, "usage": usage(1_000, 200) });
    for haiku in ["claude-haiku-4-5-20251001", "us.anthropic.claude-haiku-4-5-20251001-v1:0"] {
        assert_eq!(cost_of("claude-opus-5", &answer_of(haiku)).await, "0.002");
    }
    assert_eq!(cost_of("claude-opus-5", &answer_of("a-deployment")).await, "0.01");
    assert_eq!(cost_of("a-deployment", &answer_of("claude-haiku-4-5")).await, "0.002");

    let own = "models.own.price = { input = 7, cache_read = 0, output = 0 }";
    let line = line_for("own", whole(&answer_of("claude-haiku-4-5")), own).await;
    assert_eq!(line["cost_usd"], "0.007");
}

#[tokio::test]
async fn a_mapped_model_costs_what_answered_and_counts_where_it_was_admitted() {
    let upstream = ScriptedUpstream::start(|request| {
        let body: Value = serde_json::from_slice(request.body()).unwrap();
        whole(&json!({ "model": body["model"], "usage": usage(1_000, 200) }))
    })
    .await;
    let toml = format!(
        "[upstreams.main]\nurl = '{}'\nkey = 'k'\nmodels.claude-opus-5 = 'claude-haiku-4-5'\n\
         {IMPATIENT}\nlimits.claude-opus-5.itpm = 1_500",
        upstream.url
    );
    let server = TestServer::start(Role::Gateway, &toml).await;
    let call = server.call().with("model", "claude-opus-5").tokens(1_000);
    call.send().await.ok();
    assert_eq!(server.log(1).await[0]["cost_usd"], "0.002");
    call.send().await.fails(429, "input tokens");
}

#[tokio::test]
async fn a_hold_is_at_most_what_the_model_can_produce() {
    let answers = [ScriptedReply::Silence, ScriptedReply::message(usage(9, 1))];
    let upstream = ScriptedUpstream::replying(answers).await;
    let toml = format!(
        "{IMPATIENT}\nmonthly_spend_usd = 400\nworkspaces.chat.keys = ['chat']\n\
         workspaces.looping = {{ keys = ['looping'], monthly_spend_usd = 1 }}"
    );
    let server = TestServer::gateway(&upstream.url, &toml).await;
    let greedy = server.call().key("looping").with("max_tokens", i32::MAX);
    let _held = greedy.spawn();
    let sent = eventually(async || upstream.received().pop()).await;
    assert_eq!(sent.body(), &greedy.body.to_string());
    server.call().key("chat").send().await.ok();
}
