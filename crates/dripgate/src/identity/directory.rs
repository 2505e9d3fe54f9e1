//! One configuration, indexed by its keys and by the ids of its upstreams.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_config::{Config, KeyDigest, Upstream};
use dripgate_pacer::{UpstreamId, Workspace};
use dripgate_wire::catalog::Catalog;

use crate::server::BodyBudget;
use crate::server::caller::Keys;

/// A reload makes a new directory. Requests keep only its small parts, so an old one is soon freed.
pub struct Directory {
    pub config: Arc<Config>,
    pub catalog: Arc<Catalog>,
    /// The workspaces, in the order of the configuration.
    pub workspaces: Vec<Arc<WorkspaceAccess>>,
    /// Counts the reloads before this one.
    pub(super) generation: u64,
    by_key: HashMap<KeyDigest, Arc<WorkspaceAccess>>,
    upstreams: HashMap<UpstreamId, Arc<Upstream>>,
}

/// A workspace, with the terms on which callers reach it.
#[derive(Clone, Debug)]
pub struct WorkspaceAccess {
    pub workspace: Arc<Workspace>,
    pub body_budget: BodyBudget,
    pub org_admin_key: Option<KeyDigest>,
    pub has_keys: bool,
    /// Some upstream of the workspace is sent the caller's own credential.
    pub forwards_credentials: bool,
    /// Callers who present no key may use an upstream's credential.
    pub lends_credentials: bool,
}

impl Directory {
    /// `registered` are the pacer's workspaces for `config`, in the same order.
    pub fn new(
        config: Config,
        catalog: Arc<Catalog>,
        registered: Vec<Arc<Workspace>>,
        previous: Option<&Directory>,
    ) -> Directory {
        // Bodies that are in memory must still count against their workspace after a reload.
        let earlier = previous.iter().flat_map(|previous| &previous.workspaces);
        let budgets: HashMap<_, _> =
            earlier.map(|access| (access.workspace.id, &access.body_budget)).collect();

        let configured =
            config.orgs.iter().flat_map(|org| org.workspaces.iter().map(move |each| (org, each)));
        let mut workspaces = Vec::new();
        let mut by_key = HashMap::new();
        for ((org, configured), workspace) in configured.zip(registered) {
            let has_keys = !configured.keys.is_empty();
            let access = Arc::new(WorkspaceAccess {
                body_budget: budgets.get(&workspace.id).copied().cloned().unwrap_or_default(),
                workspace,
                org_admin_key: org.admin_key,
                has_keys,
                forwards_credentials: config
                    .upstreams_of(configured)
                    .any(Upstream::takes_callers_credential),
                lends_credentials: !has_keys
                    && config.upstreams_of(configured).any(Upstream::has_credential),
            });
            by_key.extend(configured.keys.iter().map(|&key| (key, access.clone())));
            workspaces.push(access);
        }
        Directory {
            upstreams: config
                .upstreams
                .iter()
                .map(|upstream| (upstream.id(), Arc::new(upstream.clone())))
                .collect(),
            generation: previous.map_or(0, |previous| previous.generation + 1),
            config: Arc::new(config),
            catalog,
            workspaces,
            by_key,
        }
    }

    /// An upstream with its current address and credential. Returns `None` once it has been removed.
    pub fn upstream(&self, id: &UpstreamId) -> Option<&Arc<Upstream>> {
        self.upstreams.get(id)
    }

    pub fn requires_keys(&self) -> bool {
        self.config.requires_keys
    }

    /// Where no keys are required, the only workspace takes every caller.
    pub(super) fn find(&self, keys: Keys) -> Option<&Arc<WorkspaceAccess>> {
        if self.requires_keys() {
            keys.iter().flatten().find_map(|key| self.by_key.get(key))
        } else {
            self.workspaces.first()
        }
    }
}
