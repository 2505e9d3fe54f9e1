//! Each dialect from both sides: what the gateway writes, the emulator must read, and the reverse.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use dripgate_core::{Cause, Limit};
use http::{HeaderMap, Response, StatusCode};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::requests::{VERSION, WORKSPACE_ID};
use super::*;
use crate::classify::classify;
use crate::error::ApiError;
use crate::headers::from_pairs;
use crate::protocol::{Operation, Protocol};

const CLOUDS: [Platform; 4] =
    [Platform::BedrockMantle, Platform::BedrockRuntime, Platform::Vertex, Platform::Foundry];
const MODEL: &str = "claude-haiku-4-5-20251001";
const EVENTS: &str = "event: message_start\ndata: {\"type\":\"message_start\"}\n\n\
    event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"text\":\"é\\n\"}\n\n\
    event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n";

/// A request as the gateway sends it.
struct Sent {
    path: String,
    headers: HeaderMap,
    body: Bytes,
}

/// Encodes a request to Haiku 4.5.
fn sent(platform: Platform, operation: Operation, head: &HeaderMap, body: &str) -> Sent {
    let address = &AccountAddress {
        region: Some("eu".into()),
        project: Some("p".into()),
        workspace_id: Some("wrkspc_1".into()),
    };
    let provider = platform.provider();
    let model = &provider.model_id(MODEL, None);
    let request = OutboundRequest {
        address,
        protocol: Protocol::Messages,
        operation,
        model,
        fast: body.contains("fast"),
    };
    Sent {
        path: provider.encode_path(&request, Some("beta=true")),
        headers: provider.encode_request_headers(address, head),
        body: provider.encode_request_body(&request, head, body.as_bytes()).unwrap(),
    }
}

fn json(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap()
}

fn reply(status: u16, body: impl ToString) -> Response<Bytes> {
    Response::builder().status(status).body(body.to_string().into()).unwrap()
}

fn frames(sse: &str) -> Bytes {
    SseToEvents::default().feed(sse.as_bytes(), Duration::ZERO)
}

fn decoded<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut decoder = EventsToSse::new("req_1");
    let mut sse: Vec<u8> = pieces.into_iter().flat_map(|piece| decoder.feed(piece)).collect();
    sse.extend(decoder.finish());
    String::from_utf8(sse).unwrap()
}

#[test]
fn each_platform_has_its_routes() {
    let paths = Platform::ALL.map(|p| sent(p, Operation::Stream, &HeaderMap::new(), "{}").path);
    let expected = [
        "/v1/messages?beta=true",
        "/v1/messages?beta=true",
        "/anthropic/v1/messages?beta=true",
        "/model/global.anthropic.claude-haiku-4-5-20251001-v1:0/invoke-with-response-stream",
        "/v1/projects/p/locations/eu/publishers/anthropic/models/\
         claude-haiku-4-5@20251001:streamRawPredict",
        "/anthropic/v1/messages?beta=true",
    ];
    assert_eq!(paths, expected);
}

#[test]
fn a_model_name_stays_one_segment_of_the_path() {
    let address = &AccountAddress::default();
    let operation = Operation::Message;
    let request = OutboundRequest {
        address,
        protocol: Protocol::Messages,
        operation,
        model: "a/../b?#",
        fast: false,
    };
    let path = Platform::BedrockRuntime.provider().encode_path(&request, None);
    assert_eq!(path, "/model/a%2F..%2Fb%3F%23/invoke");
}

#[test]
fn the_emulator_reads_what_the_gateway_writes() {
    for platform in Platform::ALL {
        for operation in [Operation::Message, Operation::Stream, Operation::CountTokens] {
            let mut original = json!({"model": "alias", "messages": [{"content": "hi"}]});
            if operation == Operation::Stream {
                original["stream"] = true.into();
            }
            let Sent { path, headers, body } =
                sent(platform, operation, &HeaderMap::new(), &original.to_string());
            let route = platform.provider().decode_path(path.split('?').next().unwrap()).unwrap();
            let read =
                json(&platform.provider().decode_request_body(&route, &headers, body).unwrap());
            assert_eq!(
                route.operation == Operation::CountTokens,
                operation == Operation::CountTokens
            );
            assert_eq!(
                (&read["messages"], &read["stream"]),
                (&original["messages"], &original["stream"])
            );
            assert!(read["model"].as_str().unwrap().starts_with("claude-haiku-4-5"), "{read}");
        }
    }
}

#[test]
fn a_prompt_is_copied_as_it_was_spelled() {
    let members = r#""messages":[ {"model":"\ud83d \u0041", "n":1.50e0} ],"\ud83d":null"#;
    let body = format!(r#" {{ "mod\u0065l" : "m", {members}, "stream":true }}"#);
    let Sent { body, .. } =
        sent(Platform::BedrockRuntime, Operation::Stream, &HeaderMap::new(), &body);
    assert_eq!(body, format!(r#"{{{members},"anthropic_version":"bedrock-2023-05-31"}}"#));
}

#[test]
fn versions_and_betas_go_where_the_platform_reads_them() {
    let mut head = from_pairs(&[
        ("anthropic-version", "2026-10-21"),
        ("anthropic-beta", "b, a"),
        ("anthropic-workspace-id", "theirs"),
        ("x-amzn-bedrock-service-tier", "priority"),
        ("x-api-key", "secret"),
    ]);
    let Sent { headers, body, .. } = sent(
        Platform::BedrockRuntime,
        Operation::Message,
        &head,
        r#"{"anthropic_beta":["c","a"]}"#,
    );
    let expected = json!({"anthropic_version": "2026-10-21", "anthropic_beta": ["a", "b", "c"]});
    assert_eq!(json(&body), expected);
    let names: Vec<_> = headers.keys().map(|name| name.as_str()).collect();
    assert_eq!(names, ["content-type", "accept", "accept-encoding"]);

    assert_eq!(
        sent(Platform::Aws, Operation::Message, &head, "{}").headers[WORKSPACE_ID],
        "wrkspc_1"
    );

    head.insert(VERSION, "2023-06-01".parse().unwrap());
    let Sent { headers, body, .. } = sent(Platform::Vertex, Operation::Message, &head, "{}");
    assert_eq!(json(&body), json!({"anthropic_version": "vertex-2023-10-16"}));
    assert!(headers["anthropic-beta"] == "b, a" && !headers.contains_key(VERSION));
}

#[test]
fn fast_mode_is_a_deployment_on_foundry() {
    let Sent { headers, body, .. } =
        sent(Platform::Foundry, Operation::Message, &HeaderMap::new(), r#"{"speed":"fast"}"#);
    assert_eq!(json(&body), json!({"model": "claude-haiku-4-5-fast"}));
    let route = Platform::Foundry.provider().decode_path("/anthropic/v1/messages").unwrap();
    let read =
        json(&Platform::Foundry.provider().decode_request_body(&route, &headers, body).unwrap());
    assert_eq!(read, json!({"model": "claude-haiku-4-5", "speed": "fast"}));
}

#[test]
fn bedrock_counts_a_wrapped_invocation() {
    let platform = Platform::BedrockRuntime;
    let body = r#"{"thinking":{"budget_tokens":2000}}"#;
    let Sent { path, body, .. } = sent(platform, Operation::CountTokens, &HeaderMap::new(), body);
    assert_eq!(path, "/model/anthropic.claude-haiku-4-5-20251001-v1:0/count-tokens");
    let inner =
        BASE64_STANDARD.decode(json(&body)["input"]["invokeModel"]["body"].as_str().unwrap());
    assert_eq!(json(&inner.unwrap())["max_tokens"], 2_001);

    let mut count = reply(200, json!({"input_tokens": 7}));
    platform.provider().encode_reply(&mut count, None, "");
    assert_eq!(count.body(), r#"{"inputTokens":7}"#);
    platform.provider().decode_reply(&mut count);
    assert_eq!(count.body(), r#"{"input_tokens":7}"#);
}

#[test]
fn the_emulator_refuses_what_the_platform_would() {
    let refusal = |platform: Platform, path: &str, body: &'static str| {
        let route = platform.provider().decode_path(path).unwrap();
        platform
            .provider()
            .decode_request_body(&route, &HeaderMap::new(), body.into())
            .unwrap_err()
            .message
    };
    let invoke = |body| refusal(Platform::BedrockRuntime, "/model/m/invoke", body);
    assert!(invoke("{}").starts_with("anthropic_version"));
    assert!(invoke(r#"{"anthropic_version":"v","stream":true}"#).starts_with("stream"));
    assert!(invoke("[]").contains("JSON object"));
    assert!(refusal(Platform::Aws, "/v1/messages", "{}").contains(WORKSPACE_ID));
    assert!(
        CLOUDS.iter().all(|platform| platform.provider().decode_path("/v1/messages").is_none())
    );
}

#[test]
fn keys_are_presented_as_each_platform_wants() {
    let signed = "AWS4-HMAC-SHA256 Credential=AKID/20260101/us-east-1/bedrock/aws4_request, S=1";
    let signed = from_pairs(&[("authorization", signed)]);
    assert_eq!(Platform::BedrockRuntime.provider().presented_key(&signed), Some("AKID"));
    let with_key = |platform: Platform, key| {
        let mut headers = HeaderMap::new();
        platform.provider().set_key(&mut headers, key);
        headers
    };
    assert_eq!(
        Platform::Foundry.provider().presented_key(&with_key(Platform::Foundry, "k")),
        Some("k")
    );
    assert_eq!(with_key(Platform::Foundry, "eyJa.b.c")["authorization"], "Bearer eyJa.b.c");
    assert_eq!(with_key(Platform::Vertex, "Bearer t")["authorization"], "Bearer t");
}

#[test]
fn a_throttle_names_its_limit_after_both_translations() {
    let units =
        [("requests", Limit::Rpm), ("input tokens", Limit::Itpm), ("output tokens", Limit::Otpm)];
    for (platform, (unit, limit)) in CLOUDS.into_iter().flat_map(|p| units.map(|unit| (p, unit))) {
        let message = format!("This request would exceed your rate limit of 50 {unit} per minute");
        let body = ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).body("req_1");
        let mut refusal = reply(429, String::from_utf8(body).unwrap());
        refusal.headers_mut().insert("retry-after", 46.into());
        platform.provider().encode_reply(&mut refusal, None, "claude-opus");
        platform.provider().encode_reply_headers(refusal.headers_mut());
        assert!(!refusal.headers().contains_key("retry-after"));

        platform.provider().decode_reply(&mut refusal);
        assert_eq!(json(refusal.body())["error"]["type"], "rate_limit_error");
        let throttle = classify(refusal.status(), refusal.headers(), refusal.body()).unwrap();
        let is_combined = platform == Platform::BedrockRuntime && limit != Limit::Rpm;
        let limit = Some(if is_combined { Limit::Tpm } else { limit });
        assert_eq!((throttle.cause, throttle.limit), (Cause::Quota, limit), "{platform}");
        let wait = (platform == Platform::Foundry).then_some(Duration::from_secs(46));
        assert_eq!(throttle.retry_after, wait);
    }
}

#[test]
fn errors_take_the_claude_apis_statuses_and_envelope() {
    let translated = |status, body: &str| {
        let mut reply = reply(status, body);
        Platform::Vertex.provider().decode_reply(&mut reply);
        let error = &json(reply.body())["error"];
        format!("{} {} {}", reply.status().as_u16(), error["type"], error["message"])
    };
    assert_eq!(translated(503, r#"{"message":"Busy"}"#), r#"529 "overloaded_error" "Busy""#);
    assert_eq!(translated(404, r#"[{"error":{"message":"No"}}]"#), r#"404 "not_found_error" "No""#);
    assert!(translated(502, "<html>").ends_with(r#"(vertex) answered 502 Bad Gateway.""#));
    let mismatch = r#"{"message":"No match.\n\nx-amz-security-token:secret"}"#;
    assert_eq!(translated(403, mismatch), r#"403 "permission_error" "No match.""#);

    let theirs = r#"{"type":"error","error":{"type":"x","message":"m"}   }"#;
    let mut untouched = reply(400, theirs);
    Platform::Vertex.provider().decode_reply(&mut untouched);
    assert_eq!(untouched.body(), theirs);
}

#[test]
fn a_missing_model_is_told_from_other_errors() {
    let lacks = |status: u16, message: &str| {
        let body = json!({"error": {"message": message}}).to_string();
        Platform::Anthropic.provider().lacks_model(
            status.try_into().unwrap(),
            &HeaderMap::new(),
            body.as_bytes(),
        )
    };
    assert!(lacks(404, "model: claude-next"));
    assert!(lacks(404, "Publisher Model `projects/p/models/m` was not found."));
    assert!(lacks(404, "The API deployment m does not exist."));
    assert!(lacks(400, "The provided model identifier is invalid."));
    assert!(lacks(403, "You don't have access to the model with the specified model ID."));
    assert!(!lacks(404, "File not found: file_model"));
    assert!(!lacks(
        400,
        "The provided model identifier is invalid: Extra inputs are not permitted"
    ));
    assert!(!lacks(400, "max_tokens is too large for this model"));
}

#[test]
fn an_event_stream_decodes_wherever_it_is_cut() {
    let stream = frames(&format!("event: ping\ndata: {{}}\n\n{EVENTS}"));
    assert_eq!(decoded(stream.chunks(1)), EVENTS);
    for cut in 0..stream.len() {
        assert_eq!(decoded([&stream[..cut], &stream[cut..]]), EVENTS);
    }
}

#[test]
fn any_flipped_byte_or_lost_end_gives_whole_events_and_then_an_error() {
    let stream = frames(EVENTS);
    let flipped = (0..stream.len()).map(|at| {
        let mut damaged = stream.to_vec();
        damaged[at] ^= 0x10;
        damaged
    });
    for damaged in flipped.chain([stream[..stream.len() - 1].to_vec()]) {
        let sse = decoded(damaged.chunks(7));
        let (before, error) = sse.split_once("event: error\n").unwrap();
        assert!(EVENTS.starts_with(before) && error.matches("\n\n").count() == 1, "{sse}");
    }
}

#[test]
fn an_exception_is_an_error_event() {
    let overloaded = String::from_utf8(ApiError::overloaded().event("req_1")).unwrap();
    let stream = frames(&format!("{overloaded}{EVENTS}"));
    assert!(stream.windows(27).any(|bytes| bytes == b"serviceUnavailableException"));
    assert_eq!(decoded([&stream[..]]), overloaded);
}

proptest! {
    #[test]
    fn a_sound_frame_of_anything_gives_at_most_one_event(event in ".*", header in ".{0,20}") {
        let payload = json!({"bytes": BASE64_STANDARD.encode(&event)}).to_string();
        for kind in ["event", &header] {
            let mut frame = Vec::new();
            let headers = [(":message-type", kind), (":event-type", "chunk")];
            event_stream::frames::write(&mut frame, &headers, payload.as_bytes());
            prop_assert_eq!(decoded([&frame[..]]).matches("\n\n").count(), 1);
        }
    }
}
