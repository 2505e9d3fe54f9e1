//! Where an upstream's requests go.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use dripgate_wire::platform::Platform;
use url::Url;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A server that speaks the upstream's dialect. The Messages API may be under a path prefix.
    Url(Url),
    /// The emulator inside this process.
    Emulator,
}

impl Target {
    /// Whether this is the Claude API's own host.
    pub fn is_claude_api(&self) -> bool {
        static HOST: LazyLock<Option<String>> = LazyLock::new(|| {
            let origin = Url::parse(&Platform::Anthropic.origin(None)?).ok()?;
            origin.host_str().map(str::to_owned)
        });
        matches!(self, Target::Url(url) if url.host_str() == HOST.as_deref())
    }

    /// Whether both are one server with one path before `/v1`.
    pub fn is_same_server_as(&self, other: &Target) -> bool {
        let (Target::Url(own), Target::Url(other)) = (self, other) else { return false };
        own.origin() == other.origin() && path_prefix(own) == path_prefix(other)
    }

    /// Parses the URL of a server. An error never repeats the URL, which may hold a password.
    pub(super) fn server(url: &str) -> Result<Target, String> {
        const EXPECTED: &str = "expected a URL that starts with http:// or https://";
        let url = Url::parse(url).map_err(|error| format!("{EXPECTED} ({error})"))?;
        if !matches!(url.scheme(), "http" | "https") {
            Err(EXPECTED.into())
        } else if !url.username().is_empty() || url.password().is_some() {
            Err("the URL may not hold credentials".into())
        } else if url.query().is_some() || url.fragment().is_some() {
            Err("the URL may not have a query or a fragment".into())
        } else {
            Ok(Target::Url(url))
        }
    }
}

/// Returns the path of a base URL without a last `/v1`, which some clients expect there and others
/// add themselves.
pub fn path_prefix(base: &Url) -> &str {
    let path = base.path().trim_end_matches('/');
    path.strip_suffix("/v1").unwrap_or(path)
}

/// A flag names a target as `anthropic`, `emulator` or a URL.
impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Target, String> {
        match text {
            "anthropic" => Target::server(&Platform::Anthropic.origin(None).unwrap_or_default()),
            "emulator" => Ok(Target::Emulator),
            url if url.contains("://") => Target::server(url),
            _ => Err("expected `anthropic`, `emulator`, or an http:// or https:// URL".into()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Target::Url(url) => f.write_str(url.as_str().trim_end_matches('/')),
            Target::Emulator => f.write_str("the embedded emulator"),
        }
    }
}
