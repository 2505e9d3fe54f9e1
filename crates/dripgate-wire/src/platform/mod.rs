//! Where Claude is served. A platform is a dialect (routes, credentials, framing, errors) plus an
//! accounting rule. Nothing outside this module matches on one.

mod accounting;
mod names;
mod site;

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

pub use names::plain_model_name;
pub use site::{CredentialChain, Site};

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
