//! For the emulator: a request in a platform's dialect, read as one of the Claude API.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::object::{Object, read};
use super::{Call, Platform, WORKSPACE_ID, plain_model_name};
use crate::error::ApiError;
use crate::headers::text;

/// What the path of a request for a message or a count says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inbound {
    pub platform: Platform,
    /// Where one path serves messages and streams, this is [`Call::Message`].
    pub call: Call,
    /// One of [`Platform::locations`].
    pub location: Option<&'static str>,
    model: Option<String>,
}

impl Platform {
    /// `None` for a path that is none of the platform's routes for messages and counts.
    pub fn inbound(self, path: &str) -> Option<Inbound> {
        let (call, model, location) = match self {
            Platform::BedrockRuntime => runtime_route(path)?,
            Platform::Vertex => vertex_route(&percent_decode_str(path).decode_utf8().ok()?)?,
            _ => {
                let plain = path.strip_prefix(self.prefix())?;
                let calls = [Call::Message, Call::Count];
                (calls.into_iter().find(|call| call.plain_path() == plain)?, None, None)
            }
        };
        Some(Inbound { platform: self, call, location, model })
    }

    /// The key in a header that the Claude API does not have. A signed request is known by its
    /// access key id; the signature is not checked.
    pub fn presented_key(self, headers: &HeaderMap) -> Option<&str> {
        match self {
            Platform::Aws | Platform::BedrockMantle | Platform::BedrockRuntime => {
                let signed = text(headers, AUTHORIZATION)?.strip_prefix("AWS4-HMAC-SHA256")?;
                signed.split_once("Credential=")?.1.split('/').next()
            }
            Platform::Foundry => text(headers, "api-key"),
            Platform::Anthropic | Platform::Vertex => None,
        }
    }
}

type Route = (Call, Option<String>, Option<&'static str>);

fn runtime_route(path: &str) -> Option<Route> {
    let (model, action) = path.strip_prefix("/model/")?.rsplit_once('/')?;
    let call = match action {
        "invoke" => Call::Message,
        "invoke-with-response-stream" => Call::Stream,
        "count-tokens" => Call::Count,
        _ => return None,
    };
    Some((call, Some(percent_decode_str(model).decode_utf8().ok()?.into_owned()), None))
}

fn vertex_route(path: &str) -> Option<Route> {
    let (_project, rest) = path.strip_prefix("/v1/projects/")?.split_once("/locations/")?;
    let (location, method) = rest.split_once("/publishers/anthropic/models/")?;
    let (call, model) = match method.rsplit_once(':')? {
        ("count-tokens", "rawPredict") => (Call::Count, None),
        (model, "rawPredict") => (Call::Message, Some(model.to_owned())),
        (model, "streamRawPredict") => (Call::Stream, Some(model.to_owned())),
        _ => return None,
    };
    Some((call, model, Platform::Vertex.location(location)))
}

impl Inbound {
    /// The body that the Claude API would get for this request, or why the platform refuses it.
    pub fn plain_body(&self, headers: &HeaderMap, body: Bytes) -> Result<Bytes, ApiError> {
        let platform = self.platform;
        if body.len() as u64 > platform.capabilities().max_body {
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "The request is too large."));
        }
        let is_runtime = platform == Platform::BedrockRuntime;
        let body = match platform {
            Platform::Aws if !headers.contains_key(WORKSPACE_ID) => {
                return Err(invalid(&format!("The {WORKSPACE_ID} header is required.")));
            }
            Platform::Anthropic | Platform::Aws => return Ok(body),
            _ if is_runtime && self.call == Call::Count => counted_invocation(&body)?,
            _ => body,
        };
        let (mut model, mut has_version, mut extra) = (self.model.clone(), false, None);
        let mut plain = Object::filtered(&body, |key, value| {
            match key {
                "model" | "stream" if is_runtime => extra = Some(key.to_owned()),
                "cache_control" if !platform.capabilities().automatic_caching => {
                    extra = Some(key.to_owned())
                }
                "model" => model = model.take().or_else(|| read(value)),
                "anthropic_version" => has_version = true,
                _ => return true,
            }
            false
        })?;
        if let Some(key) = extra {
            return Err(invalid(&format!("{key}: Extra inputs are not permitted")));
        } else if self.model.is_some() && !has_version {
            return Err(invalid("anthropic_version: Field required"));
        }
        let model = plain_model_name(&model.ok_or_else(|| invalid("model: Field required"))?);
        let slow = model.strip_suffix("-fast").filter(|_| platform == Platform::Foundry);
        plain.add("model", slow.unwrap_or(&model));
        if slow.is_some() {
            plain.add("speed", "fast");
        }
        if is_runtime && self.call == Call::Stream {
            plain.add("stream", true);
        }
        Ok(plain.close())
    }
}

fn counted_invocation(body: &[u8]) -> Result<Bytes, ApiError> {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let encoded = json["input"]["invokeModel"]["body"].as_str();
    let decoded = encoded.and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    decoded.map(Bytes::from).ok_or_else(|| invalid("input.invokeModel.body: must be base64"))
}

fn invalid(message: &str) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}
