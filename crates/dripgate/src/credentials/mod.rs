//! Credentials that AWS's and Google's own libraries find on this machine, and keep fresh.

mod aws;
mod google;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use dripgate_wire::platform::CredentialChain;
use parking_lot::Mutex;
use reqwest::{Method, Request};

use dripgate_config::{Config, Target, Upstream, UsageError};

/// A chain ends at a metadata server, which off the cloud may never answer.
const PATIENCE: Duration = Duration::from_secs(10);

/// The chains in use, each with its region. They outlive reloads.
#[derive(Default)]
pub struct Chains(Mutex<HashMap<(CredentialChain, String), Arc<Credentials>>>);

/// Nothing is looked up until they are first used.
pub enum Credentials {
    Aws(Box<aws::Signer>),
    Google(google::Tokens),
}

impl Chains {
    /// `None` unless the upstream relies on its vendor's chain.
    pub fn of(&self, upstream: &Upstream) -> Option<Arc<Credentials>> {
        let key = (upstream.credential_chain()?, upstream.site.region.clone().unwrap_or_default());
        let new = |(chain, region): &(CredentialChain, String)| match *chain {
            CredentialChain::Aws { service } => {
                Credentials::Aws(aws::Signer::new(service, region.clone()).into()).into()
            }
            CredentialChain::Google => Credentials::Google(google::Tokens::default()).into(),
        };
        Some(self.0.lock().entry(key).or_insert_with_key(new).clone())
    }
}

impl Credentials {
    /// Adds the headers that prove who sends `request`, which must not change afterwards.
    pub async fn authorize(&self, request: &mut Request) -> anyhow::Result<()> {
        let proof = async {
            match self {
                Credentials::Aws(signer) => signer.sign(request).await,
                Credentials::Google(tokens) => tokens.headers().await,
            }
        };
        let proof = tokio::time::timeout(PATIENCE, proof).await;
        let proof = proof.unwrap_or_else(|_| Err(anyhow!("no answer in {PATIENCE:?}")));
        request.headers_mut().extend(proof.context(match self {
            Credentials::Aws(_) => "the AWS credential chain gives no credentials",
            Credentials::Google(_) => "Google's default credentials give no token",
        })?);
        Ok(())
    }
}

/// Fails, by the upstream's name, if a chain that `config` relies on has nothing to give.
pub async fn verify(config: &Config) -> anyhow::Result<()> {
    let chains = Chains::default();
    for upstream @ Upstream { name, target, .. } in &config.upstreams {
        if let (Some(credentials), Target::Url(url)) = (chains.of(upstream), target) {
            let mut unsent = Request::new(Method::POST, url.clone());
            credentials.authorize(&mut unsent).await.map_err(|error| {
                UsageError(format!("upstreams.{name}: `key` is not set, and {error:#}"))
            })?;
        }
    }
    Ok(())
}
