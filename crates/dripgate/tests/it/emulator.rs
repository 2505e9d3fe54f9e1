//! The emulator's directives, faults, clock and cache.

use serde_json::{Value, json};

use crate::harness::{Call, Process, Reply, TestServer};

fn manual(flags: &[&str]) -> Process {
    Process::start(&[&["emulate", "--clock", "manual"], flags].concat())
}

async fn control(emulator: &Process, route: &str, body: &'static str) -> Reply {
    Call::to(&emulator.url).at(&format!("/dripgate/{route}")).send_raw(body).await
}

#[tokio::test]
async fn a_directive_sets_the_counts_and_a_wrong_one_is_refused() {
    let server = TestServer::emulator("").await;
    let message = server.call().emulate("input_tokens=1000, output_tokens=300").send().await.json();
    assert_eq!(message["usage"]["input_tokens"], 1_000);
    assert_eq!(message["usage"]["output_tokens"], 300);
    for (directive, cause) in [
        ("output=3", "expected input_tokens, output_tokens, hold or fault"),
        ("output_tokens=-1", "whole number"),
        ("hold=5", "hold"),
        ("fault=fire", "disconnect"),
    ] {
        server.call().emulate(directive).send().await.fails(400, cause);
    }
}

#[tokio::test]
async fn each_fault_strikes_as_it_would_at_the_provider() {
    let server = TestServer::emulator("[orgs.acme]\nmax_concurrent = 1").await;
    let call = |fault| server.call().emulate(&format!("fault={fault}"));
    call("overloaded").streamed().send().await.fails(529, "Overloaded");
    call("api_error").send().await.fails(500, "Internal server error");
    call("overloaded_mid_stream").send().await.fails(529, "Overloaded");
    for line in server.log(3).await {
        assert!(line["model"] != "" && line["pool"] == "claude-sonnet-4-5", "{line}");
    }

    let text = call("overloaded_mid_stream").streamed().send().await.ok().text;
    assert!(text.contains("text_delta") && text.contains("overloaded_error"), "{text}");
    for stream in [false, true] {
        call("disconnect").with("stream", stream).follow().await.response.text().await.unwrap_err();
    }
    server.call().send().await.ok();
}

#[tokio::test]
async fn what_the_api_would_refuse_is_refused() {
    let server = TestServer::emulator("").await;
    server.call().with("messages", json!([])).send().await.fails(400, "messages");
    server.call().with("max_tokens", Value::Null).send().await.fails(400, "max_tokens");
    server.call().key("").send().await.fails(401, "x-api-key");
    server.call().at("/v1/complete").send().await.fails(404, "Not found");
}

#[tokio::test]
async fn the_manual_clock_moves_only_forward_and_when_told() {
    let emulator = manual(&["--rpm", "1"]);
    let call = Call::to(&emulator.url);
    assert_eq!(call.send().await.ok().header("date"), Some("Thu, 01 Jan 2026 00:00:00 GMT"));
    let moved = control(&emulator, "clock", r#"{"advance": "2500ms"}"#).await;
    assert_eq!(moved.json()["now"], "2026-01-01T00:00:02.5Z");
    assert_eq!(call.send().await.fails(429, "").header("retry-after"), Some("58"));

    control(&emulator, "clock", r#"{"set": "2026-02-01T00:00:00Z"}"#).await.ok();
    call.send().await.ok();
    control(&emulator, "clock", r#"{"set": "2026-01-01T00:00:00Z"}"#).await.fails(400, "forward");
    control(&emulator, "clock", r#"{"advance": 5}"#).await.fails(400, "2500ms");
    let real = Process::start(&["emulate"]);
    control(&real, "clock", r#"{"advance": "1s"}"#).await.fails(400, "--clock manual");
}

#[tokio::test]
async fn each_key_is_an_organization_and_resets_only_its_own() {
    let emulator = manual(&["--rpm", "1"]);
    let [own, other] = ["test", "other"].map(|key| Call::to(&emulator.url).key(key));
    let [first, second] = [own.send().await.ok(), other.send().await.ok()];
    let id = "anthropic-organization-id";
    assert_ne!(first.header(id), second.header(id));

    control(&emulator, "reset", "").await.ok();
    assert_eq!(own.served_of(2).await, 1);
    assert_eq!(other.served_of(1).await, 0);
}

#[tokio::test]
async fn the_ramp_is_on_unless_a_limit_is_given() {
    for (flags, served) in [(&[][..], 1), (&["--itpm", "2000000"], 4)] {
        let emulator = manual(flags);
        let call = Call::to(&emulator.url).emulate("input_tokens=500000");
        assert_eq!(call.served_of(5).await, served);
    }
}

#[tokio::test]
async fn a_seed_repeats_the_lengths_of_the_answers() {
    let lengths = async |seed| {
        let emulator = manual(&["--seed", seed]);
        let length =
            async || Call::to(&emulator.url).send().await.json()["usage"]["output_tokens"].take();
        [length().await, length().await, length().await]
    };
    assert_eq!(lengths("1").await, lengths("1").await);
    assert_ne!(lengths("1").await, lengths("2").await);
}

#[tokio::test]
async fn a_prefix_is_cached_for_five_minutes_from_its_last_use() {
    let server = TestServer::emulator("").await;
    let cache = async |call: &Call| {
        let usage = call.send().await.json()["usage"].take();
        ["creation", "read"]
            .map(|kind| usage[format!("cache_{kind}_input_tokens")].as_u64().unwrap())
    };
    let call = server.call().prefix(2_000);
    assert_eq!(cache(&call).await, [2_000, 0]);
    for _ in 0..2 {
        server.advance("299s");
        assert_eq!(cache(&call).await, [0, 2_000]);
    }
    assert_eq!(cache(&call.clone().key("other")).await, [2_000, 0]);
    server.advance("301s");
    assert_eq!(cache(&call).await, [2_000, 0]);
    call.clone().at("/dripgate/reset").send().await.ok();
    assert_eq!(cache(&call).await, [2_000, 0]);
    assert_eq!(cache(&server.call().prefix(1_023)).await, [0, 0]);
}

#[tokio::test]
async fn its_text_is_worth_its_token_count_to_the_gateway() {
    for model in ["claude-sonnet-4-5", "claude-sonnet-5"] {
        for tokens in [40, 300, 5_000] {
            let server = TestServer::before_emulator("").await;
            // This cuts the stream half way, before it has reported any count.
            let directive = format!("output_tokens={}, fault=overloaded_mid_stream", 2 * tokens);
            server.call().with("model", model).streamed().emulate(&directive).send().await.ok();
            let estimate = server.log(1).await[0]["usage"]["output_tokens"].as_u64().unwrap();
            assert!(estimate.abs_diff(tokens) <= 3, "{model}: {estimate} for {tokens}");
        }
    }
}
