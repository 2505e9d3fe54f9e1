//! For the gateway: a request of the Claude API, put into a platform's dialect.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::object::{Object, read};
use super::{Call, Platform, Site, VERSION, WORKSPACE_ID};
use crate::error::ApiError;
use crate::headers::text;

const BETA: &str = "anthropic-beta";
const USER_PROFILE: &str = "anthropic-user-profile-id";
/// The first version of the Claude API. Bedrock and Vertex each have their own name for it.
const FIRST_VERSION: &str = "2023-06-01";
/// A cloud takes orders from its own headers, so of a caller's it gets only these.
const FORWARDED: [&str; 5] =
    ["anthropic-", "dripgate-emulate", "user-agent", "trace", "x-stainless-"];
/// What may not stand for itself in a segment of a path.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b':').remove(b'@');

/// A request to `/v1/messages` or `/v1/messages/count_tokens`, and where it is to go.
pub struct Outbound<'a> {
    pub platform: Platform,
    pub site: &'a Site,
    pub call: Call,
    /// The upstream's name for the model.
    pub model: &'a str,
    pub fast: bool,
}

impl Outbound<'_> {
    /// The path, with the caller's query where the platform knows it.
    pub fn uri(&self, query: Option<&str>) -> Result<Uri, ApiError> {
        let too_long = |_| ApiError::new(StatusCode::URI_TOO_LONG, "The query is too long.");
        self.path(query).try_into().map_err(too_long)
    }

    fn path(&self, query: Option<&str>) -> String {
        let model = utf8_percent_encode(self.model, ESCAPED);
        match (self.platform, self.call) {
            (Platform::BedrockRuntime, Call::Message) => format!("/model/{model}/invoke"),
            (Platform::BedrockRuntime, Call::Stream) => {
                format!("/model/{model}/invoke-with-response-stream")
            }
            (Platform::BedrockRuntime, Call::Count) => {
                // Counting is offered for models, and not for the profiles that route to them.
                let id = self.model.find("anthropic.").map_or(self.model, |at| &self.model[at..]);
                format!("/model/{}/count-tokens", utf8_percent_encode(id, ESCAPED))
            }
            (Platform::Vertex, call) => {
                let [project, location] = [&self.site.project, &self.site.region]
                    .map(|part| part.as_deref().unwrap_or_default());
                let method = match call {
                    Call::Message => format!("{model}:rawPredict"),
                    Call::Stream => format!("{model}:streamRawPredict"),
                    Call::Count => "count-tokens:rawPredict".to_owned(),
                };
                format!(
                    "/v1/projects/{project}/locations/{location}/publishers/anthropic/models/{method}"
                )
            }
            (platform, call) => {
                let query = query.map(|query| format!("?{query}")).unwrap_or_default();
                format!("{}{}{query}", platform.prefix(), call.plain_path())
            }
        }
    }

    /// The platform's body, from the caller's headers and body.
    pub fn body(&self, headers: &HeaderMap, plain: &[u8]) -> Result<Bytes, ApiError> {
        let (platform, version) = (self.platform, text(headers, VERSION));
        let profile = text(headers, USER_PROFILE).filter(|_| platform == Platform::BedrockMantle);
        let replaced: &[&str] = match platform {
            Platform::BedrockRuntime => return self.invocation(headers, plain),
            Platform::Vertex => &["model", "anthropic_version"],
            Platform::Foundry if self.fast => &["model", "speed"],
            _ if profile.is_some() => &["model", "user_profile_id"],
            _ => &["model"],
        };
        let mut body = Object::filtered(plain, |key, _| !replaced.contains(&key))?;
        match platform {
            Platform::Vertex if self.call != Call::Count => {}
            Platform::Foundry if self.fast => body.add("model", format!("{}-fast", self.model)),
            _ => body.add("model", self.model),
        }
        if platform == Platform::Vertex {
            body.add("anthropic_version", later(version).unwrap_or("vertex-2023-10-16"));
        }
        profile.into_iter().for_each(|profile| body.add("user_profile_id", profile));
        Ok(body.close())
    }

    /// The body for bedrock-runtime, which reads from it what the others read from headers.
    fn invocation(&self, headers: &HeaderMap, plain: &[u8]) -> Result<Bytes, ApiError> {
        #[derive(Deserialize)]
        struct Thinking {
            budget_tokens: u64,
        }

        let is_count = self.call == Call::Count;
        let profile = text(headers, USER_PROFILE).filter(|_| !is_count);
        let (mut betas, mut budget) = (Vec::<String>::new(), 0);
        let mut body = Object::filtered(plain, |key, value| match key {
            "anthropic_beta" => read(value).map(|listed| betas = listed).is_none(),
            "thinking" => {
                budget = read::<Thinking>(value).map_or(0, |thinking| thinking.budget_tokens);
                true
            }
            "max_tokens" => !is_count,
            "user_profile_id" => profile.is_none(),
            _ => !matches!(key, "model" | "stream" | "anthropic_version"),
        })?;
        let lines = headers.get_all(BETA).iter().filter_map(|line| line.to_str().ok());
        betas.extend(lines.flat_map(|line| line.split(',')).map(|beta| beta.trim().to_owned()));
        betas.retain(|beta| !beta.is_empty());
        betas.sort();
        betas.dedup();
        body.add(
            "anthropic_version",
            later(text(headers, VERSION)).unwrap_or("bedrock-2023-05-31"),
        );
        if !betas.is_empty() {
            body.add("anthropic_beta", betas);
        }
        profile.into_iter().for_each(|profile| body.add("user_profile_id", profile));
        if !is_count {
            return Ok(body.close());
        }
        // What is counted must be a valid invocation, which has room for its thinking.
        body.add("max_tokens", budget.saturating_add(1));
        let mut wrapped = String::from(r#"{"input":{"invokeModel":{"body":""#);
        BASE64_STANDARD.encode_string(body.close(), &mut wrapped);
        Ok((wrapped + r#""}}}"#).into())
    }
}

fn later(version: Option<&str>) -> Option<&str> {
    version.filter(|&version| version != FIRST_VERSION)
}

impl Platform {
    /// The platform's headers, without a credential, from the caller's.
    pub fn request_headers(self, site: &Site, plain: &HeaderMap) -> HeaderMap {
        let left_out: &[&str] = match self {
            Platform::BedrockRuntime => &[VERSION, BETA, USER_PROFILE],
            Platform::BedrockMantle => &[USER_PROFILE],
            Platform::Vertex => &[VERSION],
            _ => &[],
        };
        let is_forwarded = |name: &str| {
            FORWARDED.iter().any(|start| name.starts_with(start))
                && name != WORKSPACE_ID
                && !left_out.contains(&name)
        };
        let forwarded = plain.iter().filter(|(name, _)| is_forwarded(name.as_str()));
        let mut headers: HeaderMap = forwarded.map(|(n, v)| (n.clone(), v.clone())).collect();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let workspace = site.workspace_id.as_deref().filter(|_| self == Platform::Aws);
        let workspace = workspace.and_then(|id| HeaderValue::try_from(id).ok());
        headers.extend(workspace.map(|id| (HeaderName::from_static(WORKSPACE_ID), id)));
        headers
    }

    /// Presents `key`, unless no header could hold it.
    pub fn set_key(self, headers: &mut HeaderMap, key: &str) {
        let mut set = |name, value: &str| {
            if let Ok(mut value) = HeaderValue::from_str(value) {
                value.set_sensitive(true);
                headers.insert(HeaderName::from_static(name), value);
            }
        };
        let token = key.strip_prefix("Bearer ");
        match self {
            Platform::Anthropic => set("x-api-key", key),
            // Entra's access tokens are JWTs, and Foundry's keys are not.
            Platform::Foundry if token.is_none() && !key.starts_with("eyJ") => {
                set("x-api-key", key);
                set("api-key", key);
            }
            _ => set("authorization", &format!("Bearer {}", token.unwrap_or(key))),
        }
    }
}
