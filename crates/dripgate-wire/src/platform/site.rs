//! Where an account lives on a platform, and how it proves who it is.

use super::Platform;
use super::accounting::Location;

/// The parts of an account's address. Each is made of letters, digits, `-`, `_`, `.` and `:`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub region: Option<String>,
    pub project: Option<String>,
    pub workspace_id: Option<String>,
}

/// A vendor's way to find credentials on the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CredentialChain {
    /// Requests are signed with SigV4 for `service`.
    Aws {
        service: &'static str,
    },
    Google,
}

impl Platform {
    /// The configuration keys without which it cannot be called.
    pub fn required_keys(self) -> &'static [&'static str] {
        match self {
            Platform::Anthropic => &[],
            Platform::Aws => &["region", "workspace_id"],
            Platform::BedrockMantle | Platform::BedrockRuntime => &["region"],
            Platform::Vertex => &["region", "project"],
            Platform::Foundry => &["url", "key"],
        }
    }

    /// The scheme and host of its API, unless each account has its own.
    pub fn origin(self, region: Option<&str>) -> Option<String> {
        let host = match self {
            Platform::Anthropic => "api.anthropic.com".to_owned(),
            Platform::Aws => format!("aws-external-anthropic.{}.api.aws", region?),
            Platform::BedrockMantle => format!("bedrock-mantle.{}.api.aws", region?),
            Platform::BedrockRuntime => format!("bedrock-runtime.{}.amazonaws.com", region?),
            Platform::Vertex => match Location::of(region) {
                Location::Global => "aiplatform.googleapis.com".to_owned(),
                Location::MultiRegion(name) => format!("aiplatform.{name}.rep.googleapis.com"),
                Location::Region(name) => format!("{name}-aiplatform.googleapis.com"),
            },
            Platform::Foundry => return None,
        };
        Some(format!("https://{host}"))
    }

    /// Where credentials come from when no key is given.
    pub fn credential_chain(self) -> Option<CredentialChain> {
        match self {
            Platform::Anthropic | Platform::Foundry => None,
            Platform::Aws => Some(CredentialChain::Aws { service: "aws-external-anthropic" }),
            Platform::BedrockMantle => Some(CredentialChain::Aws { service: "bedrock-mantle" }),
            Platform::BedrockRuntime => Some(CredentialChain::Aws { service: "bedrock" }),
            Platform::Vertex => Some(CredentialChain::Google),
        }
    }
}
