//! `POST /v1/chat/completions`, in the emulator and through the gateway.

use dripgate::server::reply;
use serde_json::{Value, json};

use crate::harness::{JSON, Reply, ScriptedReply, ScriptedUpstream, TestServer};

const SIZES: &str = "input_tokens=1000, output_tokens=40";

async fn emulator_and_gateway(config: &str) -> [TestServer; 2] {
    [TestServer::emulator(config).await, TestServer::before_emulator(config).await]
}

fn chunks(reply: &Reply) -> Vec<Value> {
    let text = reply.text.strip_suffix("data: [DONE]\n\n").unwrap();
    let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
    data.map(|data| serde_json::from_str(data).unwrap()).collect()
}

#[track_caller]
fn assert_error(reply: &Reply, status: u16, kind: &str) {
    let body = reply.json();
    let is_in_envelope = body.get("type").is_none() && body["error"].get("param").is_some();
    assert!(reply.status == status && is_in_envelope && body["error"]["type"] == kind, "{reply:?}");
}

#[tokio::test]
async fn a_completion_is_answered_and_priced_as_a_message_is() {
    for server in emulator_and_gateway("").await {
        let body = server.call().chat().emulate(SIZES).send().await.ok().json();
        assert_eq!(body["object"], "chat.completion");
        assert_eq!(body["choices"][0]["finish_reason"], "stop");
        assert_eq!(body["usage"]["total_tokens"], 1_040);

        server.call().emulate(SIZES).send().await.ok();
        let lines = server.log(2).await;
        assert_eq!(lines[0]["usage"]["input_tokens"], 1_000);
        for field in ["usage", "cost_usd", "pool"] {
            assert!(!lines[0][field].is_null() && lines[0][field] == lines[1][field], "{lines:?}");
        }
    }
}

#[tokio::test]
async fn a_stream_is_metered_exactly_and_shows_its_usage_only_if_asked() {
    for server in emulator_and_gateway("").await {
        let call = server.call().chat().streamed().emulate(SIZES);
        let plain = chunks(&call.send().await.ok());
        assert!(plain.iter().all(|chunk| chunk["choices"][0].is_object()), "{plain:?}");

        let asking = call.with("stream_options", json!({ "include_usage": true }));
        let last = chunks(&asking.send().await.ok()).pop().unwrap();
        assert_eq!(last["usage"]["completion_tokens"], 40);
        for line in server.log(2).await {
            assert!(
                line["usage"]["output_tokens"] == 40 && line["usage_estimated"] != true,
                "{line}"
            );
        }
    }
}

#[tokio::test]
async fn both_protocols_draw_on_one_limit_which_each_shows_in_its_own_headers() {
    let config = "orgs.acme = { max_wait = '0s', limits.'*'.rpm = 2 }";
    for server in emulator_and_gateway(config).await {
        assert_eq!(server.call().send().await.ok().limit("requests-remaining"), "1");
        let served = server.call().chat().send().await.ok();
        assert_eq!(served.header("x-ratelimit-limit-requests"), Some("2"));
        assert_eq!(served.header("x-ratelimit-remaining-requests"), Some("0"));
        assert_eq!(served.header("x-ratelimit-reset-requests"), Some("1m0s"));

        let refused = server.call().chat().send().await;
        assert_error(&refused, 429, "rate_limit_error");
        assert!(refused.header("retry-after").is_some());
    }
}

#[tokio::test]
async fn it_waits_in_the_same_queue() {
    let server =
        TestServer::before_emulator("orgs.acme = { max_wait = '5m', limits.'*'.rpm = 1 }").await;
    server.call().send().await.ok();
    let waiting = server.call().chat().spawn();
    server.until_waiting(1).await;
    server.finish(waiting).await.unwrap().ok();
}

#[tokio::test]
async fn it_spends_under_the_same_cap() {
    let server = TestServer::before_emulator("orgs.acme.monthly_spend_usd = 0.1").await;
    server.call().chat().emulate("input_tokens=50000").send().await.ok();
    assert_ne!(server.call().send().await.status, 200);
    let refused = server.call().chat().send().await;
    assert!(refused.status >= 400 && refused.json()["error"].get("param").is_some(), "{refused:?}");
}

#[tokio::test]
async fn a_malformed_request_gets_an_error_in_the_envelope_and_costs_nothing() {
    let bodies = [
        "",
        "[]",
        "{\"model\":",
        r#"{"messages":[]}"#,
        r#"{"model":7,"messages":[]}"#,
        r#"{"model":"claude-opus-5","messages":[{"role":"user","content":"Hi"}],"n":50}"#,
        r#"{"model":"claude-opus-5","messages":"Hello"}"#,
        r#"{"model":"claude-opus-5","messages":[],"max_completion_tokens":"many"}"#,
    ];
    for server in emulator_and_gateway("orgs.acme.limits.'*'.rpm = 100").await {
        for body in bodies {
            let reply = server.call().chat().send_raw(body).await;
            assert_error(&reply, 400, "invalid_request_error");
        }
        let lines = server.log(bodies.len()).await;
        assert!(lines.iter().all(|line| line["cost_usd"] == "0.00"), "{lines:?}");
    }
}

#[tokio::test]
async fn a_completion_without_usage_is_charged_by_its_text() {
    let message = json!({ "role": "assistant", "content": "word ".repeat(3_000) });
    let body = json!({ "choices": [{ "message": message, "finish_reason": "stop" }] });
    let reply = ScriptedReply::in_pieces("application/json", body.to_string().as_bytes(), 1_000);
    let upstream = ScriptedUpstream::replying([reply]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    server.call().chat().with("max_tokens", 8_000).send().await.ok();
    let line = &server.log(1).await[0];
    let output = line["usage"]["output_tokens"].as_u64().unwrap();
    assert!(line["usage_estimated"] == true && (2_500..4_000).contains(&output), "{line}");
}

#[tokio::test]
async fn a_demand_for_residency_is_priced_as_in_the_messages_api() {
    let server = TestServer::before_emulator("").await;
    for call in [server.call(), server.call().chat()] {
        let call = call.with("model", "claude-sonnet-4-6").with("inference_geo", "us");
        call.emulate("input_tokens=1000, output_tokens=100").send().await.ok();
    }
    let lines = server.log(2).await;
    assert!(lines.iter().all(|line| line["cost_usd"] == "0.00495"), "{lines:?}");
}

#[tokio::test]
async fn a_wrong_key_gets_an_error_in_the_envelope() {
    for server in emulator_and_gateway("orgs.acme.workspaces.app.keys = ['good']").await {
        assert_error(&server.call().key("bad").chat().send().await, 401, "invalid_request_error");
        server.call().key("good").chat().send().await.ok();
    }
}

#[tokio::test]
async fn the_limit_on_requests_is_learned_from_either_family_of_headers() {
    let upstream = ScriptedUpstream::start(|_| {
        let usage = json!({ "prompt_tokens": 9, "completion_tokens": 1 });
        let body = json!({ "choices": [], "usage": usage }).to_string();
        ScriptedReply::of(200, JSON, reply::whole(body))
            .header("x-ratelimit-limit-requests", "2")
            .header("x-ratelimit-remaining-requests", "0")
            .header("x-ratelimit-reset-requests", "1m0s")
    })
    .await;
    let server = TestServer::gateway(&upstream.url, "orgs.acme.max_wait = '5m'").await;
    server.call().chat().send().await.ok();
    let _waiting = server.call().chat().spawn();
    server.until_waiting(1).await;
    assert_eq!(upstream.count(), 1);
}
