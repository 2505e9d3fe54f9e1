//! What an admin key may see.

use std::sync::Arc;

use dripgate_wire::error::ApiError;
use http::{HeaderMap, StatusCode};

use super::{has_admin_key, invalid, not_found};
use crate::identity::{WorkspaceAccess, api_ids};
use crate::instance::Instance;
use crate::server::caller;
use dripgate_config::{DEFAULT_NAME, KeyDigest, Role};
use dripgate_pacer::Workspace;

/// Narrows the top-level key to one organization.
const ORGANIZATION: &str = "anthropic-organization-id";

pub(super) struct Visible {
    /// At least one, and each organization's together.
    pub workspaces: Vec<Arc<Workspace>>,
}

impl Visible {
    pub fn of(instance: &Instance, headers: &HeaderMap) -> Result<Visible, ApiError> {
        let mut workspaces = workspaces_seen_with(instance, caller::keys(headers))?;
        if let Some(named) = headers.get(ORGANIZATION) {
            workspaces.retain(|workspace| {
                *named == *workspace.org_name
                    || *named == api_ids::organization(&workspace.org_name)
            });
        }
        match workspaces.is_empty() {
            true => Err(not_found(format!("{ORGANIZATION}: no such organization"))),
            false => Ok(Visible { workspaces }),
        }
    }

    /// One workspace of each organization.
    pub fn organizations(&self) -> impl Iterator<Item = &Workspace> {
        self.workspaces.chunk_by(|a, b| a.org_id == b.org_id).map(|workspaces| &*workspaces[0])
    }

    pub fn one_organization(&self) -> Result<&Workspace, ApiError> {
        match self.organizations().collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => Err(invalid(format!(
                "This key sees several organizations. Name one in the header {ORGANIZATION}."
            ))),
        }
    }

    pub fn workspace(&self, id: &str) -> Result<&Workspace, ApiError> {
        let found = self
            .workspaces
            .iter()
            .find(|workspace| api_ids::workspace(&workspace.org_name, workspace.name()) == id);
        found.map(Arc::as_ref).ok_or_else(|| not_found(format!("workspace_id: {id}")))
    }

    pub fn limited_workspace(&self, id: &str) -> Result<&Workspace, ApiError> {
        match self.workspace(id)? {
            workspace if **workspace.name() == *DEFAULT_NAME => {
                Err(not_found("The default workspace takes no rate limits."))
            }
            workspace => Ok(workspace),
        }
    }
}

fn workspaces_seen_with(
    instance: &Instance,
    keys: caller::Keys,
) -> Result<Vec<Arc<Workspace>>, ApiError> {
    let directory = instance.identity.directory();
    let (config, is_shown) =
        (&directory.config, |key: Option<KeyDigest>| key.is_some() && keys.contains(&key));
    let is_seen = |access: &&Arc<WorkspaceAccess>| {
        is_shown(config.admin_key) || is_shown(access.org_admin_key)
    };
    let seen: Vec<_> = directory
        .workspaces
        .iter()
        .filter(is_seen)
        .map(|access| access.workspace.clone())
        .collect();
    if !seen.is_empty() {
        return Ok(seen);
    }
    let caller = instance.identify(keys)?;
    // In an emulator that was told of no key, each key is an organization and its own admin.
    match instance.role == Role::Emulator && !config.has_keys() && !has_admin_key(config) {
        true => Ok(vec![caller.workspace().clone()]),
        false => Err(ApiError::new(StatusCode::FORBIDDEN, "The Admin API takes an admin key.")),
    }
}
