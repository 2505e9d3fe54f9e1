//! The plain data that describes a provider, and an account at one.

/// How a provider behaves. What it lets a request use is in [`Features`](crate::feature::Features).
#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    /// The provider speaks the Claude API's own dialect, so nothing needs translating.
    pub claude_api_dialect: bool,
    /// Replies have `anthropic-ratelimit-*` headers.
    pub limit_headers: bool,
    /// Accounts have the Claude API's usage tiers, with their ramp limit and spend caps.
    pub tiers: bool,
    /// A workspace can have limits of its own, below its organization's.
    pub workspace_limits: bool,
    /// The provider has the Rate Limits API.
    pub admin_api: bool,
    /// The provider answers `GET /v1/models`.
    pub models_route: bool,
    /// The provider runs the Claude API itself. Any other may refuse what the Claude API takes.
    pub runs_claude_api: bool,
    /// A stream has pings while the model is silent.
    pub pings: bool,
    /// The provider refuses a request whose body has more bytes than this.
    pub max_body: u64,
}

/// The headers and phrases by which a provider's replies are understood.
///
/// A reply is read against the vocabularies of all providers, because an upstream may be a proxy
/// that passes on the words of another provider.
#[derive(Clone, Copy, Debug)]
pub struct Vocabulary {
    /// This header carries the id of the request.
    pub request_id_header: &'static str,
    /// Headers that start like this may tell of the account, so callers do not see them.
    pub private_headers: &'static [&'static str],
    /// An error starts like this, in lower case, when the account cannot use the model.
    pub missing_model_phrases: &'static [&'static str],
    /// A 403 says this somewhere, in lower case, when the account or its role may not use the model.
    pub denied_model_phrases: &'static [&'static str],
    /// A 400 or a 403 starts like this, in lower case, when the credential is good for no request.
    pub refused_credential_phrases: &'static [&'static str],
}

/// Where an account lives at a provider. The configuration admits only letters, digits, `-`, `_`,
/// `.` and `:` in each part, so the parts need no escaping in a URL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccountAddress {
    pub region: Option<String>,
    pub project: Option<String>,
    pub workspace_id: Option<String>,
}

/// A cloud vendor's way to find credentials on the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CredentialChain {
    /// Requests are signed with SigV4 for `service`.
    Aws { service: &'static str },
    /// Requests carry a token from Application Default Credentials.
    Google,
}
