//! An upstream: where it is, which models it has, and what is known of its quota.

use std::borrow::Cow;
use std::collections::BTreeMap;

use dripgate_core::RateLimits;
use dripgate_wire::catalog::{Model, UNKNOWN_POOL};
use dripgate_wire::platform::{AccountAddress, CredentialChain, Platform};
use secrecy::SecretString;

use crate::target::Target;

/// An account at a provider, to which the gateway forwards requests.
#[derive(Clone, Debug)]
pub struct Upstream {
    pub name: String,
    pub target: Target,
    /// The key that is sent upstream. Without one, the platform's credential chain is used, or
    /// else the caller's own credential.
    pub key: Option<SecretString>,
    /// The key for the upstream's Admin API.
    pub admin_key: Option<SecretString>,
    pub platform: Platform,
    pub address: AccountAddress,
    /// The upstream's name for each model that it serves, by the model's id. An empty map means
    /// that it serves every model.
    pub models: BTreeMap<String, String>,
    /// The configured limits, by the platform's name for the quota. `"*"` covers the other quotas.
    pub quota: BTreeMap<String, RateLimits>,
}

impl Upstream {
    /// A server that speaks the plain Messages API, with every setting at its default.
    pub fn plain(name: String, target: Target) -> Upstream {
        Upstream {
            name,
            target,
            key: None,
            admin_key: None,
            platform: Platform::default(),
            address: AccountAddress::default(),
            models: BTreeMap::new(),
            quota: BTreeMap::new(),
        }
    }

    /// Whether the gateway has a credential of its own for this upstream.
    pub fn has_credential(&self) -> bool {
        self.key.is_some() || self.credential_chain().is_some()
    }

    /// Whether each caller's own credential is forwarded to this upstream.
    pub fn takes_callers_credential(&self) -> bool {
        self.target != Target::Emulator && !self.has_credential()
    }

    /// The vendor's credential chain, unless a configured key takes its place.
    pub fn credential_chain(&self) -> Option<CredentialChain> {
        if self.key.is_some() { None } else { self.platform.credential_chain() }
    }

    /// The upstream's name for `model`, which the caller named as `requested`.
    pub fn name_for<'a>(&'a self, model: &Model, requested: &'a str) -> Cow<'a, str> {
        let id = if model.id == UNKNOWN_POOL { requested } else { &model.id };
        match self.models.get(id) {
            Some(listed) => listed.into(),
            None if self.platform.capabilities().claude_api_dialect => requested.into(),
            None => self.platform.model_id(id, self.address.region.as_deref()).into(),
        }
    }

    /// The name of the quota that `model` draws on at this upstream.
    pub fn quota_pool(&self, model: &Model, fast: bool) -> String {
        self.platform.quota_pool(model, fast, self.address.region.as_deref())
    }
}
