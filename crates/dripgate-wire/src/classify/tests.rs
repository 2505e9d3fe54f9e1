use std::io::Write;
use std::time::Duration;

use Cause::*;
use Limit::*;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::*;
use crate::headers::from_pairs;

const OVER_ITPM: &str = "This request would exceed your rate limit of 2,000,000 input tokens per \
                         minute (org: o, model: m). For details, see the docs.";

fn reply(status: u16, headers: &[(&str, &str)], body: Value) -> Option<Throttle> {
    classify(status.try_into().unwrap(), &from_pairs(headers), body.to_string().as_bytes())
}

fn saying(message: &str) -> Value {
    json!({"type": "error", "error": {"message": message, "details": null}})
}

fn coded(code: &str) -> Value {
    json!({"error": {"message": "Reworded.", "details": {"error_code": code}}})
}

fn on(cause: Cause, limit: Limit, stated: Option<u64>) -> Throttle {
    Throttle { limit: Some(limit), stated, ..throttle_for(cause) }
}

fn hopeless(throttle: Throttle) -> Option<Throttle> {
    Some(Throttle { retryable: false, ..throttle })
}

fn input_left(remaining: &str) -> [(&str, &str); 3] {
    [
        ("anthropic-ratelimit-input-tokens-limit", "2000000"),
        ("anthropic-ratelimit-input-tokens-remaining", remaining),
        ("anthropic-ratelimit-input-tokens-reset", "2026-01-01T00:00:06Z"),
    ]
}

#[test]
fn reads_every_generation_of_wording() {
    let cases = [
        ("your rate limit of 50 requests per minute (org: o, model: m).", on(Quota, Rpm, Some(50))),
        (
            "your organization's rate limit of 8,000 output tokens per minute (org: o, model: m).",
            on(Quota, Otpm, Some(8_000)),
        ),
        (
            "the rate limit for your organization (1f2e) of 20,000 input tokens per minute. For",
            on(Quota, Itpm, Some(20_000)),
        ),
        (
            "the rate limit you configured in workspace team of 5 of 900 input tokens per minute.",
            on(Workspace, Itpm, Some(900)),
        ),
        (
            "your rate limit of 0 fast mode input tokens per minute (org: o, model: m).",
            Throttle { retryable: false, ..on(Quota, Itpm, Some(0)) },
        ),
        ("your rate limit of 20,000,000 prompt bytes per hour (org: o).", on(Quota, Other, None)),
    ];
    for (ending, expected) in cases {
        let message = format!("This request would exceed {ending}");
        assert_eq!(reply(429, &[], saying(&message)), Some(expected), "{message}");
    }
}

#[test]
fn reads_the_platforms() {
    let bedrock = json!({"message": "Too many tokens, please wait before trying again."});
    assert_eq!(reply(429, &[], bedrock), Some(on(Quota, Tpm, None)));
    let vertex = saying("Quota exceeded for online_prediction_input_tokens_per_minute_per_base");
    assert_eq!(reply(429, &[], json!([vertex])), Some(on(Quota, Itpm, None)));
    let vertex = saying("Quota exceeded for global_online_prediction_requests_per_base_model");
    assert_eq!(reply(429, &[], vertex), Some(on(Quota, Rpm, None)));
    let foundry = saying("Rate limit of 500 per 60s exceeded for UserByModelByMinuteOutputTokens.");
    assert_eq!(reply(429, &[], foundry), Some(on(Quota, Otpm, Some(500))));
}

#[test]
fn a_ramp_is_known_by_its_wording_or_its_code() {
    for (unit, limit) in [("input tokens per minute", Itpm), ("output tokens per minute", Otpm)] {
        let message = format!(
            "This request would exceed your organization's maximum usage increase rate for {unit} \
             (org: o, model: m). Your current limit is 58,276 {unit}, and will increase to 68,276 \
             at the next minute boundary."
        );
        let expected = Throttle { next: Some(68_276), ..on(Acceleration, limit, Some(58_276)) };
        assert_eq!(reply(429, &input_left("1800000"), saying(&message)), Some(expected));
    }
    assert_eq!(reply(429, &[], coded(RAMP_CODE)), Some(throttle_for(Acceleration)));
}

#[test]
fn spent_money_is_never_worth_a_retry() {
    let replies = [
        (429, coded(TIER_SPEND_CODE)),
        (429, coded("contract_spend_limit_reached")),
        (429, json!({"error": {"type": "billing_error"}})),
        (402, Value::Null),
        (400, saying("You have reached your specified workspace API usage limits.")),
        (400, saying("Your credit balance is too low to access the Anthropic API.")),
    ];
    for (status, body) in replies {
        assert_eq!(reply(status, &[], body), hopeless(throttle_for(Spend)));
    }
}

#[test]
fn a_request_over_the_whole_limit_is_too_large() {
    let expected = hopeless(on(TooLarge, Itpm, Some(2_000_000)));
    assert_eq!(reply(429, &[("x-should-retry", "false")], saying(OVER_ITPM)), expected);

    let mut full = input_left("2000000");
    assert_eq!(reply(429, &full, saying(OVER_ITPM)).unwrap().cause, Quota);
    full[2].1 = "1970-01-01T00:00:00Z";
    assert_eq!(reply(429, &full, saying(OVER_ITPM)), expected);
}

#[test]
fn the_headers_speak_when_the_message_does_not() {
    assert_eq!(reply(429, &input_left("0"), saying("Error")), Some(on(Quota, Itpm, None)));
    assert_eq!(reply(429, &input_left("1000"), saying("Error")), Some(throttle_for(Unknown)));
    assert_eq!(reply(429, &[], saying("Too Many Requests")), Some(throttle_for(Unknown)));

    let expected =
        Throttle { retry_after: Some(Duration::from_secs(7)), ..throttle_for(Overloaded) };
    assert_eq!(reply(529, &[("retry-after", "7")], Value::Null), Some(expected));
}

#[test]
fn other_replies_are_not_throttles() {
    for status in [200, 400, 401, 413, 500] {
        assert_eq!(reply(status, &[("retry-after", "24")], saying(OVER_ITPM)), None);
    }
}

#[test]
fn the_older_words_for_a_concurrency_cap_are_known() {
    let older = saying("Number of concurrent connections has exceeded your rate limit.");
    assert_eq!(reply(429, &[], older).map(|throttle| throttle.cause), Some(Cause::Concurrency));
}

#[test]
fn names_that_a_caller_chose_decide_nothing() {
    let echo = "Your credit balance is too low: Extra inputs are not permitted";
    assert_eq!(reply(400, &[], saying(echo)), None);
    let echo = OVER_ITPM.replace("model: m", "model: concurrent requests of 1");
    assert_eq!(reply(429, &[], saying(&echo)), Some(on(Quota, Itpm, Some(2_000_000))));
}

#[test]
fn reads_a_gzipped_error() {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(saying(OVER_ITPM).to_string().as_bytes()).unwrap();
    let headers = from_pairs(&[("content-encoding", "gzip")]);
    let throttle = classify(StatusCode::TOO_MANY_REQUESTS, &headers, &encoder.finish().unwrap());
    assert_eq!(throttle, Some(on(Quota, Itpm, Some(2_000_000))));
}

#[test]
fn a_subscription_is_a_limit_that_we_do_not_model() {
    let rejected = [("anthropic-ratelimit-unified-status", "rejected")];
    assert_eq!(reply(429, &rejected, saying("Error")), hopeless(on(Quota, Other, None)));
}

#[test]
fn a_request_is_not_too_large_for_a_limit_that_nothing_names() {
    let refusal = reply(429, &[("x-should-retry", "false")], saying("Error"));
    assert_eq!(refusal, hopeless(throttle_for(Unknown)));
}

#[test]
fn a_server_error_that_says_overloaded_is_an_overload() {
    let api_error = |message| json!({"error": {"type": "api_error", "message": message}});
    assert_eq!(reply(500, &[], api_error("Overloaded")), Some(throttle_for(Overloaded)));
    assert_eq!(reply(500, &[], api_error("Internal server error")), None);
    assert_eq!(reply(400, &[], saying("overloaded: Extra inputs are not permitted")), None);
}

#[test]
fn a_days_quota_is_not_retried_unless_the_upstream_gives_a_time() {
    let spent = || saying("Too many tokens per day, please wait before trying again.");
    assert_eq!(reply(429, &[], spent()), hopeless(on(Quota, Other, None)));
    assert!(reply(429, &[("retry-after", "3")], spent()).unwrap().retryable);
    let event = spent().to_string();
    assert_eq!(classify_event("rate_limit_error", event.as_bytes()), reply(429, &[], spent()));
}
