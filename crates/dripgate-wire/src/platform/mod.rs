//! Where Claude is served. A platform is a dialect (routes, credentials, framing, errors) plus an
//! accounting rule. Nothing outside this module matches on one.
//!
//! The gateway and the emulator work in the Claude API's *plain* dialect and translate at their
//! edges: the gateway with `outbound` and `replies`, the emulator with `inbound` and `native`.

mod accounting;
mod events;
mod frames;
mod inbound;
mod names;
mod native;
mod object;
mod outbound;
mod replies;
mod site;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

pub use events::{EventsToSse, SseToEvents};
pub use inbound::Inbound;
pub use names::plain_model_name;
pub use outbound::Outbound;
pub use replies::lacks_model;
pub use site::{CredentialChain, Site};

const EVENT_STREAM: &str = "application/vnd.amazon.eventstream";
const REQUEST_ID: &str = "request-id";
const VERSION: &str = "anthropic-version";
const WORKSPACE_ID: &str = "anthropic-workspace-id";

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Message,
    Stream,
    Count,
}

impl Call {
    fn plain_path(self) -> &'static str {
        if self == Call::Count { "/v1/messages/count_tokens" } else { "/v1/messages" }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum Platform {
    /// The Claude API.
    #[default]
    Anthropic,
    /// Claude Platform on AWS.
    Aws,
    BedrockMantle,
    BedrockRuntime,
    Vertex,
    Foundry,
}

/// What a provider supports.
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// The provider speaks the Claude API's own dialect, so nothing needs translating.
    pub claude_api_dialect: bool,
    /// Replies have `anthropic-ratelimit-*` headers.
    pub limit_headers: bool,
    /// Accounts have the Claude API's usage tiers, with their ramp limit and spend caps.
    pub tiers: bool,
    pub workspace_limits: bool,
    /// The provider has the Rate Limits API.
    pub admin_api: bool,
    pub models_route: bool,
    pub fast_mode: bool,
    /// The provider takes `cache_control` at the top level of a request.
    pub automatic_caching: bool,
    /// The largest request body, in bytes.
    pub max_body: u64,
}

impl Platform {
    pub const ALL: [Platform; 6] = [
        Platform::Anthropic,
        Platform::Aws,
        Platform::BedrockMantle,
        Platform::BedrockRuntime,
        Platform::Vertex,
        Platform::Foundry,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Platform::Anthropic => "anthropic",
            Platform::Aws => "aws",
            Platform::BedrockMantle => "bedrock-mantle",
            Platform::BedrockRuntime => "bedrock-runtime",
            Platform::Vertex => "vertex",
            Platform::Foundry => "foundry",
        }
    }

    pub fn capabilities(self) -> Capabilities {
        Capabilities {
            claude_api_dialect: self == Platform::Anthropic,
            limit_headers: matches!(self, Platform::Anthropic | Platform::Aws),
            tiers: matches!(self, Platform::Anthropic | Platform::Aws),
            workspace_limits: self == Platform::Anthropic,
            admin_api: self == Platform::Anthropic,
            models_route: matches!(self, Platform::Anthropic | Platform::Aws),
            fast_mode: matches!(self, Platform::Anthropic | Platform::Vertex | Platform::Foundry),
            automatic_caching: self != Platform::BedrockRuntime,
            max_body: match self {
                Platform::BedrockMantle | Platform::BedrockRuntime => 20 << 20,
                Platform::Vertex => 30 << 20,
                _ => 128 << 20,
            },
        }
    }

    /// What stands before the Claude API's paths, on a platform that keeps them.
    fn prefix(self) -> &'static str {
        if matches!(self, Platform::BedrockMantle | Platform::Foundry) { "/anthropic" } else { "" }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Platform {
    type Err = String;

    fn from_str(text: &str) -> Result<Platform, String> {
        let named = |platform: &Platform| text.trim().eq_ignore_ascii_case(platform.name());
        let expected = || format!("expected one of {}", Self::ALL.map(Self::name).join(", "));
        Platform::ALL.into_iter().find(named).ok_or_else(expected)
    }
}

impl TryFrom<String> for Platform {
    type Error = String;

    fn try_from(text: String) -> Result<Platform, String> {
        text.parse()
    }
}
