//! Amazon Bedrock's `bedrock-mantle` endpoint. It keeps the Claude API's paths and streams, and
//! holds `max_tokens` against the input quota while a request runs.

use bytes::Bytes;
use dripgate_core::{Limit, Reservation, Throttle};
use http::{HeaderMap, Response};
use serde_json::json;

use super::description::{AccountAddress, Capabilities, CredentialChain, Vocabulary};
use super::provider::Provider;
use super::requests::{self, CloudBody, InboundRoute, OutboundRequest, USER_PROFILE};
use super::{aws, bedrock_runtime, replies};
use crate::catalog::Model;
use crate::error::{ApiError, kind_of};
use crate::headers::text;
use crate::model_names::undated;
use crate::object::ObjectWriter;

pub(super) struct BedrockMantle;

const CAPABILITIES: Capabilities = Capabilities {
    claude_api_dialect: false,
    limit_headers: false,
    tiers: false,
    workspace_limits: false,
    admin_api: false,
    models_route: false,
    runs_claude_api: false,
    pings: false,
    max_body: 20 << 20,
};

impl Provider for BedrockMantle {
    fn name(&self) -> &'static str {
        "bedrock-mantle"
    }

    fn telemetry_name(&self) -> &'static str {
        "aws.bedrock"
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn vocabulary(&self) -> Vocabulary {
        aws::VOCABULARY
    }

    fn required_keys(&self) -> &'static [&'static str] {
        &["region"]
    }

    fn origin(&self, region: Option<&str>) -> Option<String> {
        Some(format!("https://bedrock-mantle.{}.api.aws", region?))
    }

    fn path_prefix(&self) -> &'static str {
        "/anthropic"
    }

    fn credential_chain(&self) -> Option<CredentialChain> {
        Some(CredentialChain::Aws { service: "bedrock-mantle" })
    }

    fn set_key(&self, headers: &mut HeaderMap, key: &str) {
        requests::set_bearer_token(headers, key);
    }

    fn presented_key<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        aws::access_key_id(headers)
    }

    fn model_id(&self, id: &str, _region: Option<&str>) -> String {
        format!("anthropic.{}", undated(id))
    }

    fn reservation(&self, _model: &Model) -> Reservation {
        Reservation::Input
    }

    fn encode_request_headers(&self, _address: &AccountAddress, caller: &HeaderMap) -> HeaderMap {
        requests::forwarded_headers(caller, &[USER_PROFILE])
    }

    /// Bedrock reads the user's profile from the body, where the Claude API has a header.
    fn encode_request_body(
        &self,
        request: &OutboundRequest,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Bytes, ApiError> {
        let Some(profile) = text(headers, USER_PROFILE) else {
            return requests::with_model(body, request.model);
        };
        let mut object = ObjectWriter::copy_without(body, &["model", "user_profile_id"])?;
        object.add("model", request.model);
        object.add("user_profile_id", profile);
        Ok(object.finish())
    }

    fn decode_request_body(
        &self,
        route: &InboundRoute,
        _headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Bytes, ApiError> {
        Ok(CloudBody::read(&body, route, &[])?.finish())
    }

    fn encode_reply(&self, reply: &mut Response<Bytes>, _: Option<&InboundRoute>, _quota: &str) {
        if let Some(throttle) = replies::rate_limit_in(reply) {
            let kind = kind_of(reply.status());
            let error = json!({"type": kind, "message": throttling_message(&throttle)});
            replies::set_json_body(reply, &json!({"type": "error", "error": error}));
        }
    }
}

/// The messages about tokens are ours, because AWS does not publish the real ones.
fn throttling_message(throttle: &Throttle) -> &'static str {
    match throttle.limit {
        None | Some(Limit::Rpm) => bedrock_runtime::TOO_MANY_REQUESTS,
        Some(Limit::Otpm) => "Too many output tokens per minute.",
        Some(_) => "Too many input tokens per minute, with max_tokens included.",
    }
}
