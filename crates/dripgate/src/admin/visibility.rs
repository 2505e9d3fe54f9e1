//! What an admin key may see.

use std::collections::HashSet;
use std::sync::Arc;

use dripgate_config::{DEFAULT_NAME, KeyDigest, Role};
use dripgate_pacer::Workspace;
use dripgate_wire::error::ApiError;
use http::{HeaderMap, StatusCode};

use super::{not_found, workspace_id};
use crate::api_ids::{self, ORGANIZATION_HEADER};
use crate::identity::WorkspaceAccess;
use crate::instance::Instance;
use crate::managed::ApiKey;
use crate::server::caller;

pub(super) struct Visibility {
    /// The list is never empty, and the workspaces of one organization are next to each other.
    pub workspaces: Vec<Arc<Workspace>>,
    /// The key is the file's top-level `admin_key`, and not one organization's.
    pub is_top_level: bool,
}

impl Visibility {
    pub fn of(instance: &Instance, headers: &HeaderMap) -> Result<Visibility, ApiError> {
        let keys = caller::keys(headers);
        let is_top_level = instance.config().admin_key.is_some_and(|key| keys.contains(&Some(key)));
        let mut workspaces = workspaces_visible_to(instance, keys)?;
        // The header narrows the top-level key to one organization.
        if let Some(named) = headers.get(ORGANIZATION_HEADER) {
            workspaces.retain(|workspace| {
                *named == *workspace.org_name
                    || *named == api_ids::organization(&workspace.org_name)
            });
        }
        if workspaces.is_empty() {
            Err(not_found(format!("{ORGANIZATION_HEADER}: no such organization")))
        } else {
            Ok(Visibility { workspaces, is_top_level })
        }
    }

    /// One workspace of each organization.
    pub fn organizations(&self) -> impl Iterator<Item = &Workspace> {
        self.workspaces.chunk_by(|a, b| a.org_id == b.org_id).map(|workspaces| &*workspaces[0])
    }

    pub fn one_organization(&self) -> Result<&Workspace, ApiError> {
        match self.organizations().collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => Err(ApiError::invalid(format!(
                "This key sees several organizations. Name one in the header {ORGANIZATION_HEADER}."
            ))),
        }
    }

    pub fn workspace(&self, id: &str) -> Result<&Workspace, ApiError> {
        let found = self.workspaces.iter().find(|workspace| workspace_id(workspace) == id);
        found.map(Arc::as_ref).ok_or_else(|| not_found(format!("workspace_id: {id}")))
    }

    pub fn workspaces_of(&self, org: &str) -> impl Iterator<Item = &Workspace> {
        self.workspaces.iter().map(Arc::as_ref).filter(move |workspace| *workspace.org_name == *org)
    }

    /// The keys of the organizations that are visible, in no order.
    pub fn keys(&self, instance: &Instance) -> Vec<Arc<ApiKey>> {
        let orgs: HashSet<&str> = self.organizations().map(|first| &*first.org_name).collect();
        let mut keys = instance.identity.all_keys();
        keys.retain(|key| orgs.contains(&*key.org));
        keys
    }

    pub fn key(&self, instance: &Instance, id: &str) -> Result<Arc<ApiKey>, ApiError> {
        let found = self.keys(instance).into_iter().find(|key| key.api_id() == id);
        // The id is not repeated, since the secret is easily given in its place.
        found.ok_or_else(|| not_found("api_key_id: no such key"))
    }

    /// Like [`Visibility::workspace`], but refuses the default workspace, as the provider does.
    pub fn workspace_with_limits(&self, id: &str) -> Result<&Workspace, ApiError> {
        let workspace = self.workspace(id)?;
        if **workspace.name() == *DEFAULT_NAME {
            return Err(not_found("The default workspace takes no limits of its own."));
        }
        Ok(workspace)
    }
}

fn workspaces_visible_to(
    instance: &Instance,
    keys: caller::Keys,
) -> Result<Vec<Arc<Workspace>>, ApiError> {
    let directory = instance.identity.directory();
    let config = &directory.config;
    let is_presented = |key: Option<KeyDigest>| key.is_some() && keys.contains(&key);
    let is_visible = |access: &&Arc<WorkspaceAccess>| {
        is_presented(config.admin_key) || is_presented(access.org_admin_key)
    };
    let visible: Vec<_> = directory
        .workspaces
        .iter()
        .filter(is_visible)
        .map(|access| access.workspace.clone())
        .collect();
    if !visible.is_empty() {
        return Ok(visible);
    }
    let caller = instance.identify(keys)?;
    // In an emulator that was told of no key, each key is an organization and its own admin.
    if instance.role == Role::Emulator && !config.requires_keys && !config.has_admin_key() {
        Ok(vec![caller.workspace().clone()])
    } else {
        Err(ApiError::new(StatusCode::FORBIDDEN, "The Admin API takes an admin key."))
    }
}
