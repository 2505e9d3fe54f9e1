//! What the gateway changes in a request or a reply, so that a platform and its caller agree.

use std::time::Duration;

use serde_json::{Value, json};

use super::{gateway, upstream};
use crate::harness::{Call, ScriptedReply, ScriptedUpstream, events};

const BETAS: &str = "prompt-caching-scope-2026-01-05,advanced-tool-use-2025-11-20,users-2026-01-01";

/// Returns the request that an upstream of `platform`, with further `keys`, gets for a call.
async fn sent_to(
    platform: &str,
    keys: &str,
    call: impl FnOnce(Call) -> Call,
) -> http::Request<Value> {
    let only = ScriptedUpstream::always_ok().await;
    let gateway = gateway(&(upstream("only", platform, &only.url) + keys)).await;
    call(gateway.call()).send().await.ok();
    only.received().remove(0).map(|body| serde_json::from_slice(&body).unwrap())
}

#[tokio::test]
async fn betas_that_a_platform_refuses_are_dropped_or_renamed() {
    let with_betas = |call: Call| call.header("anthropic-beta", BETAS);
    let expected = ["tool-search-tool-2025-10-19", "users-2026-01-01"];
    let bedrock = sent_to("bedrock-runtime", "", with_betas).await;
    assert_eq!(bedrock.body()["anthropic_beta"], json!(expected));
    for platform in ["bedrock-mantle", "vertex"] {
        let sent = sent_to(platform, "", with_betas).await;
        assert_eq!(sent.headers()["anthropic-beta"], expected.join(","));
    }
    assert_eq!(sent_to("anthropic", "", with_betas).await.headers()["anthropic-beta"], BETAS);
}

#[tokio::test]
async fn the_operator_can_drop_more_betas() {
    let keys = "drop_betas = ['users', 'advanced-tool-use-2025-11-20']";
    let sent = sent_to("anthropic", keys, |call| call.header("anthropic-beta", BETAS)).await;
    assert_eq!(sent.headers()["anthropic-beta"], "prompt-caching-scope-2026-01-05");
}

#[tokio::test]
async fn an_older_bedrock_model_gets_the_only_version_that_it_takes() {
    for (model, version) in
        [("claude-sonnet-4-6", "bedrock-2023-05-31"), ("claude-opus-4-7", "2026-10-21")]
    {
        let call = |call: Call| call.with("model", model).header("anthropic-version", "2026-10-21");
        assert_eq!(sent_to("bedrock-runtime", "", call).await.body()["anthropic_version"], version);
    }
}

#[tokio::test]
async fn a_key_of_the_whole_organization_is_sent_with_its_workspace() {
    let sent = sent_to("anthropic", "workspace_id = 'wrkspc_7'", |call| call).await;
    assert_eq!(sent.headers()["anthropic-workspace-id"], "wrkspc_7");
}

#[tokio::test]
async fn a_bedrock_name_gets_no_second_prefix() {
    let name = "us.anthropic.claude-haiku-4-5-20251001-v1:0";
    let sent = sent_to("bedrock-runtime", "", |call| call.with("model", name)).await;
    assert_eq!(sent.uri().path().replace("%3A", ":"), format!("/model/{name}/invoke"));
}

#[tokio::test]
async fn a_government_region_has_its_own_inference_profiles() {
    let only = ScriptedUpstream::always_ok().await;
    let table =
        upstream("only", "bedrock-runtime", &only.url).replace("us-east-1", "us-gov-west-1");
    gateway(&table).await.call().send().await.ok();
    assert!(only.received()[0].uri().path().starts_with("/model/us-gov.anthropic."));
}

#[tokio::test]
async fn a_base_url_that_ends_in_the_version_gets_no_second_one() {
    let only = ScriptedUpstream::always_ok().await;
    let table = upstream("only", "anthropic", &format!("{}/v1/", only.url));
    gateway(&table).await.call().send().await.ok();
    assert_eq!(only.received()[0].uri().path(), "/v1/messages");
}

#[tokio::test]
async fn a_silent_bedrock_stream_gets_pings() {
    let (reply, stream) = ScriptedReply::live();
    let only = ScriptedUpstream::replying([reply]).await;
    let gateway = gateway(&upstream("only", "bedrock-mantle", &only.url)).await;
    stream.send(events::start(json!({ "input_tokens": 9, "output_tokens": 1 })));
    stream.send(events::text("Let me think."));
    let mut reply = gateway.call().streamed().open().await;
    let mut text = String::new();
    while !text.contains("Let me think.") {
        text.push_str(str::from_utf8(&reply.chunk().await.unwrap().unwrap()).unwrap());
    }
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(16)).await;
    tokio::time::resume();
    assert!(reply.chunk().await.unwrap().unwrap().starts_with(b"event: ping\n"));
}
