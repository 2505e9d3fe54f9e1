//! A caller who speaks the plain Messages API, through the gateway to each platform.

use std::time::Duration;

use bytes::Bytes;
use dripgate_wire::error::ApiError;
use dripgate_wire::platform::SseToEvents;
use http::StatusCode;
use serde_json::{Value, json};

use super::{CLOUDS, emulator, failing, gateway, upstream};
use crate::harness::{ScriptedReply, ScriptedUpstream, command};

const EVENT_STREAM: &str = "application/vnd.amazon.eventstream";
const NO_WAIT: &str = "orgs.a.max_wait = '0s'";
const START: &str = r#"event: message_start
data: {"type":"message_start","message":{"usage":{"input_tokens":700,"output_tokens":1}}}

"#;
const END: &str = r#"event: message_delta
data: {"type":"message_delta","usage":{"output_tokens":9}}

event: message_stop
data: {"type":"message_stop"}

"#;

fn frames(events: impl AsRef<[u8]>) -> Bytes {
    SseToEvents::default().feed(events.as_ref(), Duration::ZERO)
}

#[tokio::test]
async fn messages_streams_and_counts_are_translated_and_metered() {
    for platform in CLOUDS {
        let cloud = emulator(platform, &[]);
        let gateway =
            gateway(&(upstream("u", platform, &cloud.url) + "quota.'*'.itpm = 2e6")).await;
        let call = gateway.call().emulate("input_tokens=3000, output_tokens=40");
        let whole = call.send().await;
        assert_eq!(whole.json()["usage"]["output_tokens"], 40, "{platform} {whole:?}");
        assert_eq!(whole.header("anthropic-ratelimit-input-tokens-limit"), Some("2000000"));
        assert!(whole.header("request-id").is_some() && whole.header("x-amzn-requestid").is_none());

        let streamed = call.clone().streamed().send().await;
        assert!(streamed.header("content-type").unwrap().starts_with("text/event-stream"));
        assert!(streamed.text.ends_with("{\"type\":\"message_stop\"}\n\n"), "{streamed:?}");

        let count = call.at("/v1/messages/count_tokens").send().await;
        assert_eq!(count.json(), json!({"input_tokens": 3000}), "{platform}");
        for line in &gateway.log(2).await[..2] {
            let usage = (&line["usage"]["input_tokens"], &line["usage"]["output_tokens"]);
            assert_eq!(usage, (&json!(3000), &json!(40)), "{platform}");
            assert_eq!(line["usage_estimated"], false);
        }
    }
}

#[tokio::test]
async fn a_platforms_429_reaches_the_caller_as_the_claude_apis_with_a_wait() {
    for (platform, limit) in CLOUDS.into_iter().zip(["itpm", "itpm", "tpm", "itpm", "itpm"]) {
        let cloud = emulator(platform, &["--itpm", "10000"]);
        let gateway = gateway(&format!("{NO_WAIT}{}", upstream("u", platform, &cloud.url))).await;
        let call = gateway.call().emulate("input_tokens=6000").streamed();
        assert_eq!(call.send().await.status, 200);
        let refusal = call.send().await;
        assert_eq!(refusal.json()["error"]["type"], "rate_limit_error", "{platform}");
        let verdict = format!("cause=quota, limit={limit}, origin=upstream");
        assert_eq!(refusal.header("dripgate-verdict"), Some(&*verdict));
        assert!(refusal.header("retry-after").unwrap().parse::<u64>().unwrap() >= 1);
    }
}

#[tokio::test]
async fn a_configured_quota_refuses_before_the_platform_does() {
    let cloud = emulator("vertex", &[]);
    let table = upstream("u", "vertex", &cloud.url);
    let gateway = gateway(&format!("{NO_WAIT}{table}quota.claude-opus-5.rpm = 1")).await;
    assert_eq!(gateway.call().with("model", "claude-opus-5").send().await.status, 200);
    let refusal = gateway.call().with("model", "claude-opus-4-8").send().await;
    assert_eq!(refusal.header("dripgate-verdict"), Some("cause=quota, limit=rpm, origin=gateway"));
    assert_eq!(refusal.header("anthropic-ratelimit-requests-remaining"), Some("0"));
}

#[tokio::test]
async fn a_quota_that_is_reserved_and_not_consumed_says_so() {
    let cloud = emulator("bedrock-runtime", &["--itpm", "100000"]);
    let table = upstream("u", "bedrock-runtime", &cloud.url);
    let gateway = gateway(&format!("{NO_WAIT}{table}quota.'*'.itpm = 100_000")).await;
    let call = gateway.call().with("max_tokens", 64_000).streamed();
    for _ in 0..10 {
        assert_eq!(call.clone().emulate("output_tokens=100").send().await.status, 200);
    }
    let _held = call.clone().emulate("hold=1m").open().await;
    let refusal = call.send().await;
    let verdict = refusal.header("dripgate-verdict").unwrap();
    let enough = verdict.strip_prefix("cause=reservation, limit=tpm, origin=gateway, max_tokens=");
    let enough: u64 = enough.expect(verdict).parse().unwrap();
    assert!((100..1_000).contains(&enough), "{verdict}");
    assert_eq!(call.with("max_tokens", enough).send().await.status, 200);
}

#[tokio::test]
async fn a_broken_frame_ends_the_stream_with_an_error_and_settles_what_was_seen() {
    let mut flipped = [frames(START), frames(END)].concat();
    flipped[frames(START).len() + 40] ^= 1;
    let cut = flipped[..frames(START).len() + 20].to_vec();
    for body in [flipped, cut] {
        let cloud =
            ScriptedUpstream::replying([ScriptedReply::in_pieces(EVENT_STREAM, &body, 7)]).await;
        let gateway = gateway(&upstream("u", "bedrock-runtime", &cloud.url)).await;
        let reply = gateway.call().streamed().send().await;
        let error = reply.text.strip_prefix(START).expect(&reply.text);
        assert!(
            error.starts_with("event: error\n") && error.contains("stream is broken"),
            "{error}"
        );
        let line = &gateway.log(1).await[0];
        assert!(line["usage"]["input_tokens"] == 700 && line["usage_estimated"] == true, "{line}");
    }
}

#[tokio::test]
async fn a_throttle_in_the_first_frame_is_retried() {
    let throttled = frames(ApiError::new(StatusCode::TOO_MANY_REQUESTS, "Too many").event(""));
    let whole = frames(format!("{START}{END}"));
    let answers = [throttled, whole].map(|body| ScriptedReply::in_pieces(EVENT_STREAM, &body, 7));
    let cloud = ScriptedUpstream::replying(answers).await;
    let gateway = gateway(&upstream("u", "bedrock-runtime", &cloud.url)).await;
    let reply = gateway.finish(gateway.call().streamed().send()).await;
    assert_eq!((reply.text, cloud.received().len()), (format!("{START}{END}"), 2));
}

#[tokio::test]
async fn an_upstream_gets_its_own_name_for_the_model_and_nothing_of_the_callers_key() {
    for platform in ["anthropic", "foundry"] {
        let cloud = failing(400, "Enough").await;
        let gateway =
            gateway(&(upstream("u", platform, &cloud.url) + "models.claude-sonnet-4-5 = 'mine'"))
                .await;
        gateway.call().header("authorization", "Bearer test").send().await;
        let sent = cloud.received().remove(0);
        let (headers, body): (_, Value) =
            (sent.headers(), serde_json::from_slice(sent.body()).unwrap());
        assert_eq!((&body["model"], &body["max_tokens"]), (&json!("mine"), &json!(1024)));
        assert!(headers["x-api-key"] == "fake" && !headers.contains_key("authorization"));
    }
}

#[test]
fn missing_credentials_fail_check_and_start_up_by_name() {
    let dir = tempfile::tempdir().unwrap();
    for (platform, chain) in [("bedrock-mantle", "AWS"), ("vertex", "Google")] {
        let config = upstream("cloud", platform, "http://127.0.0.1:1").replace("key = 'fake'", "");
        std::fs::write(dir.path().join("dripgate.toml"), config).unwrap();
        for subcommand in ["check", "serve"] {
            let mut command = command(dir.path());
            // With a file named, Google's chain does not go on to the metadata server.
            command.env("GOOGLE_APPLICATION_CREDENTIALS", "absent.json").env("HOME", dir.path());
            let output = command.args([subcommand, "--config", "dripgate.toml"]).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), Some(2), "{said}");
            assert!(said.contains("upstreams.cloud: `key` is not set") && said.contains(chain));
        }
    }
}
