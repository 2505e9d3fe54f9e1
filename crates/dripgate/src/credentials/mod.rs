//! Credentials that AWS's and Google's own libraries find on this machine, and keep fresh.
//!
//! Those libraries are large, so each is behind a cargo feature: `aws` and `gcp`.

#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "gcp")]
mod google;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use dripgate_config::{Config, Target, Upstream, UsageError};
use dripgate_wire::platform::CredentialChain;
use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use url::Url;

/// A chain ends at a metadata server, which off the cloud may never answer.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// The parts of a request that a signature may cover.
#[cfg_attr(not(feature = "aws"), expect(dead_code, reason = "only AWS signs requests"))]
#[derive(Clone, Copy)]
pub struct UnsignedRequest<'a> {
    pub method: &'a Method,
    pub url: &'a Url,
    pub headers: &'a HeaderMap,
    pub body: &'a Bytes,
}

/// A vendor's credential chain. It looks nothing up until it is first used.
trait Authorizer: Send + Sync {
    /// Returns the headers that prove who sends `request`.
    fn headers<'a>(
        &'a self,
        request: UnsignedRequest<'a>,
    ) -> BoxFuture<'a, anyhow::Result<HeaderMap>>;
}

/// The chains in use. They are found by vendor and region, not by upstream, so they outlive
/// reloads.
#[derive(Default)]
pub struct CredentialCache {
    authorizers: Mutex<HashMap<ChainKey, Arc<dyn Authorizer>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ChainKey {
    chain: CredentialChain,
    region: String,
}

impl CredentialCache {
    /// Returns the headers to add to `request`, which are none unless `upstream` relies on a chain.
    pub async fn headers_for(
        &self,
        upstream: &Upstream,
        request: UnsignedRequest<'_>,
    ) -> anyhow::Result<HeaderMap> {
        let Some(chain) = upstream.credential_chain() else { return Ok(HeaderMap::new()) };
        let region = upstream.address.region.clone().unwrap_or_default();
        let authorizer = self.authorizer(ChainKey { chain, region })?;
        let headers = match tokio::time::timeout(LOOKUP_TIMEOUT, authorizer.headers(request)).await
        {
            Ok(headers) => headers,
            Err(_) => Err(anyhow!("no answer in {LOOKUP_TIMEOUT:?}")),
        };
        headers.context(match chain {
            CredentialChain::Aws { .. } => "the AWS credential chain gives no credentials",
            CredentialChain::Google => "Google's default credentials give no token",
        })
    }

    fn authorizer(&self, key: ChainKey) -> anyhow::Result<Arc<dyn Authorizer>> {
        let mut authorizers = self.authorizers.lock();
        if let Some(authorizer) = authorizers.get(&key) {
            return Ok(authorizer.clone());
        }
        let authorizer = new_authorizer(&key)?;
        authorizers.insert(key, authorizer.clone());
        Ok(authorizer)
    }
}

/// Fails, and names the cargo feature, if this build lacks the chain.
fn new_authorizer(key: &ChainKey) -> anyhow::Result<Arc<dyn Authorizer>> {
    match key.chain {
        #[cfg(feature = "aws")]
        CredentialChain::Aws { service } => {
            Ok(Arc::new(aws::Signer::new(service, key.region.clone())))
        }
        #[cfg(not(feature = "aws"))]
        CredentialChain::Aws { .. } => Err(anyhow!(
            "this dripgate was built without the cargo feature `aws`, which the AWS credential \
             chain needs"
        )),
        #[cfg(feature = "gcp")]
        CredentialChain::Google => Ok(Arc::new(google::TokenSource::default())),
        #[cfg(not(feature = "gcp"))]
        CredentialChain::Google => Err(anyhow!(
            "this dripgate was built without the cargo feature `gcp`, which Google's default \
             credentials need"
        )),
    }
}

/// Fails, and names the upstream, if a chain that `config` relies on is missing from this build or
/// has nothing to give. Nothing is sent to the upstream.
pub async fn verify(config: &Config) -> anyhow::Result<()> {
    let cache = CredentialCache::default();
    let headers = HeaderMap::new();
    let body = Bytes::new();
    for upstream in &config.upstreams {
        let Target::Url(url) = &upstream.target else { continue };
        let request =
            UnsignedRequest { method: &Method::POST, url, headers: &headers, body: &body };
        if let Err(error) = cache.headers_for(upstream, request).await {
            let name = &upstream.name;
            let message = format!("upstreams.{name}: `key` is not set, and {error:#}");
            return Err(UsageError(message).into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_that_is_not_built_in_is_refused_by_the_name_of_its_feature() {
        let chains = [
            (CredentialChain::Aws { service: "bedrock" }, "`aws`", cfg!(feature = "aws")),
            (CredentialChain::Google, "`gcp`", cfg!(feature = "gcp")),
        ];
        for (chain, feature, is_built_in) in chains {
            match new_authorizer(&ChainKey { chain, region: "eu".into() }) {
                Ok(_) => assert!(is_built_in),
                Err(error) => assert!(!is_built_in && error.to_string().contains(feature)),
            }
        }
    }
}
