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

    /// It speaks the Claude API's own dialect, so nothing needs translating.
    pub fn is_plain(self) -> bool {
        self == Platform::Anthropic
    }

    /// Its replies have `anthropic-ratelimit-*` headers. These are also the platforms with the
    /// Claude API's tiers, ramp and spend caps.
    pub fn sends_limit_headers(self) -> bool {
        matches!(self, Platform::Anthropic | Platform::Aws)
    }

    pub fn has_workspace_limits(self) -> bool {
        self == Platform::Anthropic
    }

    /// It has the Rate Limits API.
    pub fn has_admin_api(self) -> bool {
        self == Platform::Anthropic
    }

    pub fn has_models_route(self) -> bool {
        matches!(self, Platform::Anthropic | Platform::Aws)
    }

    pub fn has_fast_mode(self) -> bool {
        matches!(self, Platform::Anthropic | Platform::Vertex | Platform::Foundry)
    }

    /// It takes `cache_control` at the top level of a request.
    pub fn has_automatic_caching(self) -> bool {
        self != Platform::BedrockRuntime
    }

    /// The largest request body, in bytes.
    pub fn max_body(self) -> u64 {
        match self {
            Platform::BedrockMantle | Platform::BedrockRuntime => 20 << 20,
            Platform::Vertex => 30 << 20,
            _ => 128 << 20,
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
