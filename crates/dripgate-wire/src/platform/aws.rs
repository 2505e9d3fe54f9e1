//! Claude Platform on AWS: the Claude API, with its tiers and limit headers, behind AWS's
//! credentials. This file also holds what the two Bedrock providers have in common with it.

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};

use super::description::{AccountAddress, Capabilities, CredentialChain, Vocabulary};
use super::provider::Provider;
use super::requests::{self, InboundRoute, WORKSPACE_ID};
use crate::error::ApiError;
use crate::headers::text;
use crate::request::MAX_BODY_BYTES;

pub(super) struct Aws;

pub(super) const VOCABULARY: Vocabulary = Vocabulary {
    request_id_header: "x-amzn-requestid",
    private_headers: &["x-amz"],
    missing_model_phrases: &[
        "the provided model identifier is invalid",
        "invocation of model id ",
        "you don't have access to the model",
        "the model '",
    ],
    denied_model_phrases: &[" is not available for this account", " is not authorized to perform"],
    refused_credential_phrases: &[
        "the security token included in the request is ",
        "the request signature we calculated does not match",
        "signature expired",
        "signature not yet current",
        "credential should be scoped to ",
        "missing authentication token",
        "invalid api key format",
        "authentication failed",
        "bearer token has expired",
    ],
};

const CAPABILITIES: Capabilities = Capabilities {
    claude_api_dialect: false,
    limit_headers: true,
    tiers: true,
    workspace_limits: false,
    admin_api: false,
    models_route: true,
    runs_claude_api: true,
    pings: true,
    max_body: MAX_BODY_BYTES as u64,
};

impl Provider for Aws {
    fn name(&self) -> &'static str {
        "aws"
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    fn vocabulary(&self) -> Vocabulary {
        VOCABULARY
    }

    fn required_keys(&self) -> &'static [&'static str] {
        &["region", "workspace_id"]
    }

    fn origin(&self, region: Option<&str>) -> Option<String> {
        Some(format!("https://aws-external-anthropic.{}.api.aws", region?))
    }

    fn credential_chain(&self) -> Option<CredentialChain> {
        Some(CredentialChain::Aws { service: "aws-external-anthropic" })
    }

    fn set_key(&self, headers: &mut HeaderMap, key: &str) {
        requests::set_bearer_token(headers, key);
    }

    fn presented_key<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        access_key_id(headers)
    }

    fn encode_request_headers(&self, address: &AccountAddress, caller: &HeaderMap) -> HeaderMap {
        let mut headers = requests::forwarded_headers(caller, &[]);
        if let Some(id) = &address.workspace_id
            && let Ok(id) = HeaderValue::from_str(id)
        {
            headers.insert(WORKSPACE_ID, id);
        }
        headers
    }

    fn decode_request_body(
        &self,
        _route: &InboundRoute,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Bytes, ApiError> {
        if !headers.contains_key(WORKSPACE_ID) {
            return Err(ApiError::invalid(format!("The {WORKSPACE_ID} header is required.")));
        }
        Ok(body)
    }
}

/// Reads the access key id of a signed request. The emulator has no secret to check the signature
/// with, so it knows a caller by that id alone.
pub(super) fn access_key_id(headers: &HeaderMap) -> Option<&str> {
    let signature = text(headers, AUTHORIZATION)?.strip_prefix("AWS4-HMAC-SHA256")?;
    let (_, scope) = signature.split_once("Credential=")?;
    scope.split('/').next()
}
