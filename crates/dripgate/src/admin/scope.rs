//! What an admin key may see.

use std::sync::Arc;

use dripgate_wire::error::ApiError;
use http::{HeaderMap, StatusCode};

use super::{has_admin_key, invalid, not_found};
use crate::gate::{Gate, Tenant};
use crate::server::caller;
use dripgate_config::{DEFAULT_NAME, KeyDigest, Role};

/// Narrows the top-level key to one organization.
const ORGANIZATION: &str = "anthropic-organization-id";

pub(super) struct Scope {
    /// At least one, and each organization's together.
    pub workspaces: Vec<Arc<Tenant>>,
}

impl Scope {
    pub fn of(gate: &Gate, headers: &HeaderMap) -> Result<Scope, ApiError> {
        let mut workspaces = visible(gate, caller::keys(headers))?;
        if let Some(named) = headers.get(ORGANIZATION) {
            workspaces.retain(|tenant| *named == *tenant.org || *named == tenant.org_id());
        }
        match workspaces.is_empty() {
            true => Err(not_found(format!("{ORGANIZATION}: no such organization"))),
            false => Ok(Scope { workspaces }),
        }
    }

    /// One workspace of each organization.
    pub fn organizations(&self) -> impl Iterator<Item = &Tenant> {
        self.workspaces.chunk_by(|a, b| a.org == b.org).map(|workspaces| &*workspaces[0])
    }

    pub fn one_organization(&self) -> Result<&Tenant, ApiError> {
        match self.organizations().collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            _ => Err(invalid(format!(
                "This key sees several organizations. Name one in the header {ORGANIZATION}."
            ))),
        }
    }

    pub fn workspace(&self, id: &str) -> Result<&Tenant, ApiError> {
        let found = self.workspaces.iter().find(|tenant| tenant.workspace_id() == id);
        found.map(Arc::as_ref).ok_or_else(|| not_found(format!("workspace_id: {id}")))
    }

    pub fn limited_workspace(&self, id: &str) -> Result<&Tenant, ApiError> {
        match self.workspace(id)? {
            tenant if *tenant.workspace == *DEFAULT_NAME => {
                Err(not_found("The default workspace takes no rate limits."))
            }
            tenant => Ok(tenant),
        }
    }
}

fn visible(gate: &Gate, keys: caller::Keys) -> Result<Vec<Arc<Tenant>>, ApiError> {
    let directory = gate.directory();
    let (config, is_shown) =
        (&directory.config, |key: Option<KeyDigest>| key.is_some() && keys.contains(&key));
    let is_seen = |tenant: &&Arc<Tenant>| {
        is_shown(config.admin_key) || is_shown(tenant.org_settings().admin_key)
    };
    let seen: Vec<_> = directory.tenants.iter().filter(is_seen).cloned().collect();
    if !seen.is_empty() {
        return Ok(seen);
    }
    let caller = gate.identify(keys)?;
    // In an emulator that was told of no key, each key is an organization and its own admin.
    match gate.role == Role::Emulator && !config.has_keys() && !has_admin_key(config) {
        true => Ok(vec![caller.tenant]),
        false => Err(ApiError::new(StatusCode::FORBIDDEN, "The Admin API takes an admin key.")),
    }
}
