//! Who may call: the workspaces of one configuration, by their keys.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_core::WorkspaceId;
use sha2::{Digest, Sha256};

use super::seats::Seat;
use crate::server::Allowance;
use crate::server::caller::Keys;
use dripgate_config::{Config, KeyDigest, Org, Upstream, Workspace};

pub struct Directory {
    pub config: Arc<Config>,
    /// In the order of the configuration.
    pub tenants: Vec<Arc<Tenant>>,
    by_key: HashMap<KeyDigest, Arc<Tenant>>,
}

/// A workspace, as one configuration has it. A reload makes new tenants.
#[derive(Debug)]
pub struct Tenant {
    pub config: Arc<Config>,
    pub org: Arc<str>,
    pub workspace: Arc<str>,
    pub allowance: Allowance,
    /// Its organization's index in the configuration, and its own within that.
    pub(super) place: (usize, usize),
    /// Its organization's index in the roster.
    pub(super) row: usize,
    pub(super) id: WorkspaceId,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub tenant: Arc<Tenant>,
    /// Where it calls an emulated platform that has quotas for each place.
    pub location: Option<&'static str>,
    pub(super) keys: Keys,
    /// Held by a caller whose key is in no configuration, and yet sets it apart.
    pub(super) seat: Option<Arc<Seat>>,
}

impl Directory {
    pub(super) fn new(config: Arc<Config>, tenants: Vec<Arc<Tenant>>) -> Directory {
        let keyed = tenants.iter().flat_map(|tenant| {
            tenant.settings().keys.iter().map(move |&key| (key, tenant.clone()))
        });
        Directory { by_key: keyed.collect(), config, tenants }
    }

    /// With no keys at all, the only workspace takes every caller.
    pub(super) fn find(&self, keys: Keys) -> Option<&Arc<Tenant>> {
        match self.by_key.is_empty() {
            true => self.tenants.first(),
            false => keys.iter().flatten().find_map(|key| self.by_key.get(key)),
        }
    }
}

/// Also for a workspace that only the ledger still knows.
pub fn workspace_id(org: &str, workspace: &str) -> String {
    format!("wrkspc_{}", hex::encode(&Sha256::digest(format!("{org}\0{workspace}"))[..12]))
}

impl Tenant {
    pub fn org_settings(&self) -> &Org {
        &self.config.orgs[self.place.0]
    }

    pub fn settings(&self) -> &Workspace {
        &self.org_settings().workspaces[self.place.1]
    }

    /// The organization's id in the API's style. It follows from the name, and so never changes.
    pub fn org_id(&self) -> String {
        let hex = hex::encode(Sha256::digest(self.org.as_bytes()));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
    }

    /// As [`Tenant::org_id`], for the workspace.
    pub fn workspace_id(&self) -> String {
        workspace_id(&self.org, &self.workspace)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        self.config.upstreams_of(self.settings())
    }

    /// Some upstream of its gets the caller's own credential.
    pub fn forwards_credentials(&self) -> bool {
        self.upstreams().any(Upstream::takes_callers_credential)
    }

    /// Callers who present no key may use an upstream's credential.
    pub fn borrows_credentials(&self) -> bool {
        self.settings().keys.is_empty() && self.upstreams().any(Upstream::has_credential)
    }
}
