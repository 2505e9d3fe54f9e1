//! Credentials that AWS's and Google's own libraries find on this machine, and keep fresh.

mod aws;
mod google;

use std::time::Duration;

use anyhow::{Context, anyhow};
use dripgate_wire::platform::CredentialChain;
use http::HeaderMap;

use crate::cli::UsageError;
use crate::config::{Config, Upstream};

/// A chain ends at a metadata server, which off the cloud may never answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// One upstream's credentials. Nothing is looked up until they are first used.
pub enum Credentials {
    Aws(aws::Signer),
    Google(google::Tokens),
}

impl Credentials {
    /// `None` unless the upstream relies on its vendor's chain.
    pub fn of(upstream: &Upstream) -> Option<Credentials> {
        let region = upstream.site.region.clone().unwrap_or_default();
        Some(match upstream.credential_chain()? {
            CredentialChain::Aws { service } => Credentials::Aws(aws::Signer::new(service, region)),
            CredentialChain::Google => Credentials::Google(google::Tokens::default()),
        })
    }

    /// The headers that authorize a POST of `body` to `url`.
    pub async fn authorize(
        &self,
        url: &str,
        headers: &HeaderMap,
        body: &[u8],
    ) -> anyhow::Result<HeaderMap> {
        let proof = async {
            match self {
                Credentials::Aws(signer) => signer.sign(url, headers, body).await,
                Credentials::Google(tokens) => tokens.headers().await,
            }
        };
        let proof = tokio::time::timeout(PATIENCE, proof).await;
        proof.unwrap_or_else(|_| Err(anyhow!("no answer in {PATIENCE:?}"))).context(match self {
            Credentials::Aws(_) => "the AWS credential chain gives no credentials",
            Credentials::Google(_) => "Google's default credentials give no token",
        })
    }
}

/// Fails, by the upstream's name, if a chain that `config` relies on has nothing to give.
pub async fn verify(config: &Config) -> anyhow::Result<()> {
    for upstream @ Upstream { name, target, .. } in &config.upstreams {
        let Some(credentials) = Credentials::of(upstream) else { continue };
        if let Err(error) = credentials.authorize(&target.to_string(), &HeaderMap::new(), b"").await
        {
            let message = format!("upstreams.{name}: `key` is not set, and {error:#}");
            return Err(UsageError(message).into());
        }
    }
    Ok(())
}
