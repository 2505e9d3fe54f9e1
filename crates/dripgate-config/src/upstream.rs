//! An upstream: where it is, which models it has, and what is known of its quota.

use std::borrow::Cow;
use std::collections::BTreeMap;

use dripgate_wire::catalog::{Model, UNKNOWN_POOL};
use dripgate_wire::platform::{CredentialChain, Platform, Site};
use secrecy::SecretString;

use super::Target;

#[derive(Clone, Debug)]
pub struct Upstream {
    pub name: String,
    pub target: Target,
    /// Without one, the platform's chain is used, or else the caller's own credential.
    pub key: Option<SecretString>,
    pub admin_key: Option<SecretString>,
    pub platform: Platform,
    pub site: Site,
    /// Its names for the only models that it has, by their ids. Empty if it has them all.
    pub models: BTreeMap<String, String>,
    /// Rpm, itpm and otpm by the platform's name for the quota, or `"*"`.
    pub quota: BTreeMap<String, [Option<u64>; 3]>,
}

impl Upstream {
    /// A server that speaks the plain Messages API, with nothing else said of it.
    pub fn plain(name: String, target: Target) -> Upstream {
        let (key, admin_key, platform, site, models, quota) = Default::default();
        Upstream { name, target, key, admin_key, platform, site, models, quota }
    }

    pub fn has_credential(&self) -> bool {
        self.key.is_some() || self.credential_chain().is_some()
    }

    pub fn takes_callers_credential(&self) -> bool {
        self.target != Target::Emulator && !self.has_credential()
    }

    /// The vendor's chain, if it is the source of this upstream's credentials.
    pub fn credential_chain(&self) -> Option<CredentialChain> {
        self.platform.credential_chain().filter(|_| self.key.is_none())
    }

    /// Its name for `model`, which a caller has `asked` for by that name.
    pub fn name_for<'a>(&'a self, model: &Model, asked: &'a str) -> Cow<'a, str> {
        let id = if model.id == UNKNOWN_POOL { asked } else { &model.id };
        match self.models.get(id) {
            Some(listed) => listed.into(),
            None if self.platform.capabilities().claude_api_dialect => asked.into(),
            None => self.platform.model_id(id, self.site.region.as_deref()).into(),
        }
    }

    /// The name of the quota that `model` draws on here.
    pub fn quota_pool(&self, model: &Model, fast: bool) -> String {
        self.platform.quota_pool(model, fast, self.site.region.as_deref())
    }

    /// The configured rpm, itpm and otpm for `model`.
    pub fn quota_of(&self, model: &Model, fast: bool) -> [Option<u64>; 3] {
        let pools = [self.quota_pool(model, fast), self.quota_pool(model, false)];
        let mut names = pools.iter().map(String::as_str).chain([UNKNOWN_POOL]);
        names.find_map(|name| self.quota.get(name)).copied().unwrap_or_default()
    }
}
