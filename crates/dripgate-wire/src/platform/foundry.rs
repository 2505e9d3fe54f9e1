//! Microsoft Foundry. Each account has a host of its own, and `model` names a deployment. Fast mode
//! is a second deployment, where the Claude API has a `speed` field.

use bytes::Bytes;
use dripgate_core::{Limit, MINUTE, Throttle};
use http::{HeaderMap, Response};
use serde_json::json;

use super::description::{Capabilities, Vocabulary};
use super::provider::Provider;
use super::replies;
use super::requests::{self, CloudBody, InboundRoute, OutboundRequest};
use crate::error::ApiError;
use crate::headers::text;
use crate::model_names::undated;
use crate::object::ObjectWriter;
use crate::request::MAX_BODY_BYTES;

pub(super) struct Foundry;

/// The name of a model's fast deployment ends with this.
const FAST_SUFFIX: &str = "-fast";

const VOCABULARY: Vocabulary = Vocabulary {
    request_id_header: "apim-request-id",
    private_headers: &["x-ms-", "apim-", "azureml-"],
    missing_model_phrases: &["the api deployment "],
    denied_model_phrases: &[],
    refused_credential_phrases: &[
        "access denied due to ",
        "key based authentication is disabled",
        "public access is disabled",
    ],
};

const CAPABILITIES: Capabilities = Capabilities {
    claude_api_dialect: false,
    limit_headers: false,
    tiers: false,
    workspace_limits: false,
    admin_api: false,
    models_route: false,
    runs_claude_api: false,
    pings: true,
    max_body: MAX_BODY_BYTES as u64,
};

impl Provider for Foundry {
    fn name(&self) -> &'static str {
        "foundry"
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn vocabulary(&self) -> Vocabulary {
        VOCABULARY
    }

    fn required_keys(&self) -> &'static [&'static str] {
        &["url", "key"]
    }

    fn origin(&self, _region: Option<&str>) -> Option<String> {
        None
    }

    fn path_prefix(&self) -> &'static str {
        "/anthropic"
    }

    fn set_key(&self, headers: &mut HeaderMap, key: &str) {
        // Entra's access tokens are JWTs, which start with `eyJ`, and Foundry's keys are not.
        if key.starts_with("Bearer ") || key.starts_with("eyJ") {
            requests::set_bearer_token(headers, key);
        } else {
            requests::set_secret(headers, "x-api-key", key);
            requests::set_secret(headers, "api-key", key);
        }
    }

    fn presented_key<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        text(headers, "api-key")
    }

    fn model_id(&self, id: &str, _region: Option<&str>) -> String {
        undated(id).to_owned()
    }

    fn encode_request_body(
        &self,
        request: &OutboundRequest,
        _headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Bytes, ApiError> {
        if !request.fast {
            return requests::with_model(body, request.model);
        }
        let mut object = ObjectWriter::copy_without(body, &["model", "speed"])?;
        object.add("model", format!("{}{FAST_SUFFIX}", request.model));
        Ok(object.finish())
    }

    fn decode_request_body(
        &self,
        route: &InboundRoute,
        _headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Bytes, ApiError> {
        let CloudBody { mut object, model: deployment } = CloudBody::read(&body, route, &[])?;
        match deployment.strip_suffix(FAST_SUFFIX) {
            Some(model) => {
                object.add("model", model);
                object.add("speed", "fast");
            }
            None => object.add("model", deployment),
        }
        Ok(object.finish())
    }

    fn encode_reply(&self, reply: &mut Response<Bytes>, _: Option<&InboundRoute>, _quota: &str) {
        let error = if let Some(throttle) = replies::rate_limit_in(reply) {
            json!({"code": "RateLimitReached", "message": throttling_message(&throttle)})
        } else if replies::is_raised_by_front_end(reply.status()) {
            json!({"code": reply.status().as_str(), "message": replies::message_in(reply)})
        } else {
            return;
        };
        replies::set_json_body(reply, &json!({"error": error}));
    }
}

fn throttling_message(throttle: &Throttle) -> String {
    // The name of the limit on requests is assumed to be that of Azure's other models.
    let limiter = match throttle.limit {
        None | Some(Limit::Rpm) => "",
        Some(Limit::Otpm) => "OutputTokens",
        Some(_) => "UncachedInputTokens",
    };
    let limit = throttle.stated.unwrap_or(0);
    let seconds = throttle.retry_after.unwrap_or(MINUTE).as_secs();
    format!(
        "Rate limit of {limit} per 60s exceeded for UserByModelByMinute{limiter}. \
         Please wait {seconds} seconds before retrying."
    )
}
