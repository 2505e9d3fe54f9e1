//! Who is calling: from the keys in a request's headers to its workspace.
//!
//! A configured key is looked up without any lock. A key that no configuration lists can still set its
//! caller apart, and then takes one of a bounded number of slots.

pub mod api_ids;
mod directory;
mod unlisted_keys;

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use dripgate_config::KeyDigest;
use dripgate_pacer::{Caller, Change, Organization, Workspace};
use dripgate_wire::error::ApiError;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::directory::{Directory, WorkspaceAccess};
use self::unlisted_keys::{MOST_SLOTS, Slot, SlotLease, UnlistedKeys};
use crate::live_pacer::LivePacer;
use crate::server::caller::Keys;

const MISSING_KEY: &str = "x-api-key header is required";
const INVALID_KEY: &str = "invalid x-api-key";
const NEEDS_OWN_KEY: &str =
    "This server is dripgate, which takes only the keys that its operator has issued.";

/// What a key means that is presented where no key is configured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnlistedKeyMeans {
    /// In a gateway, it is the caller's own credential at the upstream, with limits of its own there.
    UpstreamAccount,
    /// In an emulator, it is an organization of its own, with the settings of the configured one.
    Organization,
}

pub struct Identity {
    unlisted_key_means: UnlistedKeyMeans,
    directory: ArcSwap<Directory>,
    unlisted: Mutex<UnlistedKeys>,
    reloaded: watch::Sender<()>,
}

/// A caller who has been identified.
#[derive(Clone)]
pub struct Principal {
    pub access: Arc<WorkspaceAccess>,
    keys: Keys,
    /// The number of the directory in which the caller was found.
    generation: u64,
    /// The lease keeps an unlisted key's slot from being given away.
    lease: Option<Arc<SlotLease>>,
}

impl Principal {
    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.access.workspace
    }

    pub fn as_caller(&self, location: Option<&'static str>) -> Caller {
        let credential = self.lease.as_ref().map(|lease| lease.credential);
        Caller { workspace: self.workspace().clone(), credential, location }
    }
}

impl Identity {
    pub fn new(unlisted_key_means: UnlistedKeyMeans, directory: Directory) -> Identity {
        Identity {
            unlisted_key_means,
            directory: ArcSwap::from_pointee(directory),
            unlisted: Mutex::default(),
            reloaded: watch::Sender::new(()),
        }
    }

    pub fn directory(&self) -> Guard<Arc<Directory>> {
        self.directory.load()
    }

    /// Puts another directory in force, and tells the requests that wait.
    pub fn replace(&self, directory: Directory) {
        self.directory.store(Arc::new(directory));
        self.reloaded.send_replace(());
    }

    pub fn watch_reloads(&self) -> watch::Receiver<()> {
        self.reloaded.subscribe()
    }

    pub fn identify(&self, keys: Keys, pacer: &LivePacer) -> Result<Principal, ApiError> {
        let key = keys.into_iter().flatten().next();
        let unknown = || {
            let message = if key.is_some() { INVALID_KEY } else { MISSING_KEY };
            match self.unlisted_key_means {
                UnlistedKeyMeans::Organization => ApiError::new(StatusCode::UNAUTHORIZED, message),
                // Without the header, Claude Code tries a wrong key again for three minutes.
                UnlistedKeyMeans::UpstreamAccount => ApiError {
                    should_retry: Some(false),
                    ..ApiError::new(StatusCode::UNAUTHORIZED, format!("{message}. {NEEDS_OWN_KEY}"))
                },
            }
        };
        let directory = self.directory();
        let access = directory.find(keys).ok_or_else(unknown)?.clone();
        let needs_slot = match self.unlisted_key_means {
            UnlistedKeyMeans::UpstreamAccount => access.forwards_credentials,
            UnlistedKeyMeans::Organization => !access.has_keys,
        };
        let principal = Principal { access, keys, generation: directory.generation, lease: None };
        match key {
            _ if !needs_slot => Ok(principal),
            Some(key) => self.set_apart(principal, key, pacer),
            None if self.unlisted_key_means == UnlistedKeyMeans::Organization => Err(unknown()),
            // The upstream may need no credential, or one that we do not know of.
            None => Ok(principal),
        }
    }

    /// Identifies a caller again if the configuration has changed since, and returns `None` if not. A
    /// key that is revoked thereby also stops its requests that were still uploading or waiting.
    pub fn identify_again(
        &self,
        known: &Principal,
        pacer: &LivePacer,
    ) -> Result<Option<Principal>, ApiError> {
        if self.directory().generation == known.generation {
            return Ok(None);
        }
        self.identify(known.keys, pacer).map(Some)
    }

    /// The workspaces that callers can reach. Those of one organization come together.
    pub fn workspaces_in_use(&self) -> Vec<Arc<Workspace>> {
        let directory = self.directory();
        let mut in_use = if directory.requires_keys() {
            Vec::new()
        } else {
            self.unlisted.lock().organizations()
        };
        if in_use.is_empty() {
            in_use.clone_from(&directory.workspaces);
        }
        in_use.iter().map(|access| access.workspace.clone()).collect()
    }

    fn set_apart(
        &self,
        mut principal: Principal,
        key: KeyDigest,
        pacer: &LivePacer,
    ) -> Result<Principal, ApiError> {
        let mut unlisted = self.unlisted.lock();
        let Some(slot) = unlisted.take(key, |evicted| forget(evicted, pacer)) else {
            let message = format!("More than {MOST_SLOTS} different keys have requests in flight.");
            return Err(ApiError { message, ..ApiError::overloaded() });
        };
        principal.lease = Some(slot.lease.clone());
        if self.unlisted_key_means == UnlistedKeyMeans::Organization {
            principal.access = own_organization(slot, key, &principal.access, pacer);
        }
        Ok(principal)
    }
}

/// The organization of an emulator's unlisted `key`, with the current settings of `template`.
fn own_organization(
    slot: &mut Slot,
    key: KeyDigest,
    template: &Arc<WorkspaceAccess>,
    pacer: &LivePacer,
) -> Arc<WorkspaceAccess> {
    if let Some(own) = &slot.organization
        && Arc::ptr_eq(&own.workspace.settings, &template.workspace.settings)
    {
        return own.clone();
    }
    let org = Organization {
        name: format!("org-{:016x}", key.prefix()).into(),
        settings: template.workspace.org_settings.clone(),
        workspaces: vec![template.workspace.settings.clone()],
    };
    let mut registered = pacer.with(|pacer, now| pacer.apply(now, &Change::SetOrganization(&org)));
    let Some(workspace) = registered.pop() else { return template.clone() };
    let body_budget =
        slot.organization.take().map(|old| old.body_budget.clone()).unwrap_or_default();
    let own =
        Arc::new(WorkspaceAccess { workspace, body_budget, ..WorkspaceAccess::clone(template) });
    slot.organization = Some(own.clone());
    own
}

/// Frees what the pacer keeps for the key of a slot that is given away.
fn forget(slot: Slot, pacer: &LivePacer) {
    let change = match &slot.organization {
        Some(own) => Change::RemoveOrganization(&own.workspace.org_name),
        None => Change::ForgetCredential(slot.lease.credential),
    };
    pacer.with(|pacer, now| pacer.apply(now, &change));
}
