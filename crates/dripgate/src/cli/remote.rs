//! What the commands that call a running dripgate have in common.

use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use url::Url;

use super::UsageError;
use crate::transport::{client_builder_for, root_cause};

const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: usize = 256 << 20;

/// A bare address is accepted, since the configuration file spells a listener so. The key for the
/// server belongs in `key_variable`.
pub fn parse_url(text: &str, example: &str, key_variable: &str) -> Result<Url, UsageError> {
    let text = text.trim();
    let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| UsageError(format!("expected a URL such as {example}")))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(UsageError(format!("the URL may not hold credentials; set {key_variable}")));
    }
    Ok(url)
}

pub fn client_for(url: &Url) -> reqwest::Result<reqwest::Client> {
    client_builder_for(url).timeout(TIMEOUT).build()
}

/// Sends a request to the server at `url`, and reads its whole answer.
pub async fn send(
    url: &Url,
    request: reqwest::RequestBuilder,
) -> anyhow::Result<http::Response<Bytes>> {
    let response = request.send().await.map_err(|error| {
        let cause = root_cause(&error);
        anyhow!("cannot read {url}: {cause}; is `dripgate serve` running there?")
    })?;
    let (head, body) = http::Response::from(response).into_parts();
    let body = Limited::new(body, LARGEST_ANSWER).collect().await;
    let body = body.map_err(|error| anyhow!("cannot read {url}: {error}"))?;
    Ok(http::Response::from_parts(head, body.to_bytes()))
}
