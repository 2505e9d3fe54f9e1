//! An upstream: where it is, which models it has, and what is known of its quota.

use std::borrow::Cow;
use std::collections::BTreeMap;

use dripgate_core::RateLimits;
use dripgate_wire::catalog::{Model, UNKNOWN_POOL};
use dripgate_wire::feature::{Feature, Features};
use dripgate_wire::model_names::{canonical_model_name, geographic_profile};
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
    /// The upstream's name for each model that it serves, by the model's id and by any other
    /// spelling under which it is listed. An empty map means that it serves every model.
    pub models: BTreeMap<String, String>,
    /// The features that the platform's data gets wrong for this upstream, and whether it has each.
    pub supports: BTreeMap<Feature, bool>,
    /// The betas that are left out of requests, besides those that the platform is known to refuse.
    pub drop_betas: Vec<String>,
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
            supports: BTreeMap::new(),
            drop_betas: Vec::new(),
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

    /// What a request may use at this upstream.
    pub fn features(&self) -> Features {
        let mut features = self.platform.features();
        if self.takes_any_spelling() {
            features.set(Feature::InferenceProfiles, true);
        }
        for (&feature, &is_supported) in &self.supports {
            features.set(feature, is_supported);
        }
        features
    }

    /// The upstream's name for `model`, which the caller named as `requested`.
    pub fn name_for<'a>(&'a self, model: &'a Model, requested: &'a str) -> Cow<'a, str> {
        let profile = geographic_profile(requested);
        if let Some(listed) = self.models.get(profile.unwrap_or(requested)) {
            return listed.into();
        }
        if let Some(profile) = profile {
            return if self.takes_any_spelling() { requested } else { profile }.into();
        }
        if let Some(listed) = self.models.get(&model.id) {
            return listed.into();
        }
        let is_known = model.id != UNKNOWN_POOL;
        if self.platform.capabilities().claude_api_dialect {
            let is_taken = self.takes_any_spelling() || !is_known || model.is_named(requested);
            return if is_taken { requested } else { &model.id }.into();
        }
        // An unknown name may be a deployment's, so it is changed only if it has Bedrock's prefix.
        let spelled = if is_known { &model.id } else { requested };
        let id = if spelled.contains("anthropic.") {
            canonical_model_name(spelled)
        } else {
            spelled.to_owned()
        };
        self.platform.model_id(&id, self.address.region.as_deref()).into()
    }

    /// Whether the upstream is another server in front of the Claude API, or an emulator. Such a
    /// server may know a model only by the spelling that the caller has chosen for it.
    fn takes_any_spelling(&self) -> bool {
        self.platform.capabilities().claude_api_dialect && !self.target.is_claude_api()
    }

    /// The name of the quota that `model` draws on at this upstream.
    pub fn quota_pool(&self, model: &Model, fast: bool) -> String {
        self.platform.quota_pool(model, fast, self.address.region.as_deref())
    }
}
