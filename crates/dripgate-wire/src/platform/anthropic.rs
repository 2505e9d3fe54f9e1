//! The Claude API itself. Its behaviour is the default of every method of [`Provider`].

use super::description::Capabilities;
use super::provider::Provider;
use crate::request::MAX_BODY_BYTES;

pub(super) struct Anthropic;

const CAPABILITIES: Capabilities = Capabilities {
    claude_api_dialect: true,
    limit_headers: true,
    tiers: true,
    workspace_limits: true,
    admin_api: true,
    models_route: true,
    runs_claude_api: true,
    pings: true,
    max_body: MAX_BODY_BYTES as u64,
};

impl Provider for Anthropic {
    fn name(&self) -> &'static str {
        "anthropic"
    }

    fn capabilities(&self) -> Capabilities {
        CAPABILITIES
    }

    /// A key that belongs to a whole organization must say which workspace it calls.
    fn optional_keys(&self) -> &'static [&'static str] {
        &["workspace_id"]
    }

    fn origin(&self, _region: Option<&str>) -> Option<String> {
        Some("https://api.anthropic.com".to_owned())
    }
}
