//! Who is calling: from the keys in a request's headers to its workspace.
//!
//! A key is either listed in the file or issued by the Admin API, and is looked up without the pacer's
//! lock. Where callers need none, their own key can still set them apart, and then takes one of a bounded
//! number of slots.

mod directory;
mod unlisted_keys;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::{ArcSwap, Guard};
use dripgate_config::KeyDigest;
use dripgate_pacer::{Caller, Change, Organization, Workspace};
use dripgate_wire::error::ApiError;
use http::StatusCode;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::directory::{Directory, WorkspaceAccess};
use self::unlisted_keys::{MOST_SLOTS, Slot, SlotLease, UnlistedKeys};
use crate::live_pacer::LivePacer;
use crate::managed::{ApiKey, KeyStatus, Managed};
use crate::server::caller::Keys;

const MISSING_KEY: &str = "x-api-key header is required";
const INVALID_KEY: &str = "invalid x-api-key";
const NEEDS_OWN_KEY: &str =
    "This server is dripgate, which takes only the keys that its operator has issued.";
const ASK_OPERATOR: &str = "Ask the operator of this dripgate for another.";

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
    /// Whoever changes a key here must then call [`Identity::note_change`], so that the requests which
    /// wait under that key are checked again.
    pub managed: RwLock<Managed>,
    unlisted: Mutex<UnlistedKeys>,
    /// Counts the reloads and the changes to keys.
    generation: AtomicU64,
    changed: watch::Sender<()>,
}

/// A caller who has been identified.
#[derive(Clone)]
pub struct Principal {
    pub access: Arc<WorkspaceAccess>,
    /// There is no key where callers need none.
    pub key: Option<Arc<ApiKey>>,
    keys: Keys,
    /// The identity's generation when the caller was found.
    generation: u64,
    /// The lease keeps an unlisted key's slot from being given away.
    lease: Option<Arc<SlotLease>>,
}

impl Principal {
    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.access.workspace
    }

    pub fn key_name(&self) -> Option<Arc<str>> {
        Some(self.key.as_ref()?.caller.name.clone())
    }

    pub fn as_caller(&self, location: Option<&'static str>) -> Caller {
        let credential = self.lease.as_ref().map(|lease| lease.credential);
        let key = self.key.as_ref().map(|key| key.caller.clone());
        Caller { workspace: self.workspace().clone(), key, credential, location }
    }
}

impl Identity {
    pub fn new(unlisted_key_means: UnlistedKeyMeans, directory: Directory) -> Identity {
        Identity {
            unlisted_key_means,
            directory: ArcSwap::from_pointee(directory),
            managed: RwLock::default(),
            unlisted: Mutex::default(),
            generation: AtomicU64::new(0),
            changed: watch::Sender::new(()),
        }
    }

    pub fn directory(&self) -> Guard<Arc<Directory>> {
        self.directory.load()
    }

    /// Puts another directory in force, and tells the requests that wait.
    pub fn replace(&self, directory: Directory) {
        self.directory.store(Arc::new(directory));
        self.note_change();
    }

    /// Makes the requests that are uploading or waiting identify their callers again.
    pub fn note_change(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
        self.changed.send_replace(());
    }

    pub fn watch_changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn identify(&self, keys: Keys, pacer: &LivePacer) -> Result<Principal, ApiError> {
        // The generation is read first, so that a change during the look-up is noticed later.
        let generation = self.generation.load(Ordering::SeqCst);
        let directory = self.directory();
        let presented = keys.into_iter().flatten().next();
        if directory.requires_keys() {
            let (access, key) = self.find_key(&directory, keys, pacer)?;
            return Ok(Principal { access, key: Some(key), keys, generation, lease: None });
        }

        // The only workspace takes every caller.
        let access = directory.workspaces.first().ok_or_else(|| self.unknown_key(keys))?.clone();
        let is_emulator = self.unlisted_key_means == UnlistedKeyMeans::Organization;
        let needs_slot = is_emulator || access.forwards_credentials;
        let principal = Principal { access, key: None, keys, generation, lease: None };
        match presented {
            Some(key) if needs_slot => self.set_apart(principal, key, pacer),
            None if is_emulator => Err(self.unknown_key(keys)),
            // The upstream may need no credential, or one that we do not know of.
            _ => Ok(principal),
        }
    }

    /// Identifies a caller again if anything has changed since, and returns `None` if not. A key that
    /// is revoked or has expired thereby also stops its requests that were still uploading or waiting.
    pub fn identify_again(
        &self,
        known: &Principal,
        pacer: &LivePacer,
    ) -> Result<Option<Principal>, ApiError> {
        let has_expired = |key: &Arc<ApiKey>| key.has_expired(|| pacer.clock.calendar_now());
        if self.generation.load(Ordering::SeqCst) == known.generation
            && !known.key.as_ref().is_some_and(has_expired)
        {
            return Ok(None);
        }
        self.identify(known.keys, pacer).map(Some)
    }

    /// Every key of the file and every issued key, in no order, each with the status that it has now.
    pub fn all_keys(&self) -> Vec<Arc<ApiKey>> {
        let directory = self.directory();
        let managed = self.managed.read();
        let issued = managed.issued_keys().filter(|key| directory.key(&key.digest).is_none());
        let keys = directory.keys().chain(issued);
        keys.filter_map(|key| current_key(&directory, &managed, &key.digest)).collect()
    }

    /// Finds the first of the presented `keys` that is good, with its workspace.
    fn find_key(
        &self,
        directory: &Directory,
        keys: Keys,
        pacer: &LivePacer,
    ) -> Result<(Arc<WorkspaceAccess>, Arc<ApiKey>), ApiError> {
        let mut why_refused = None;
        for digest in keys.iter().flatten() {
            let Some(key) = current_key(directory, &self.managed.read(), digest) else { continue };
            why_refused = Some(match (key.status, directory.workspace(&key.org, &key.workspace)) {
                (KeyStatus::Archived, _) => "This key has been revoked.",
                (KeyStatus::Inactive, _) => "This key has been made inactive.",
                _ if key.has_expired(|| pacer.clock.calendar_now()) => "This key has expired.",
                (_, None) => "This key's workspace has been removed.",
                // The upstream would be sent the gateway's key as the caller's own credential.
                (_, Some(access)) if access.forwards_credentials => {
                    "This key's workspace has an upstream with no key of its own."
                }
                (KeyStatus::Active, Some(access)) => return Ok((access.clone(), key)),
            });
        }
        let mut error = self.unknown_key(keys);
        if let Some(reason) = why_refused {
            error.message = format!("{INVALID_KEY}. {reason} {ASK_OPERATOR}");
        }
        Err(error)
    }

    fn unknown_key(&self, keys: Keys) -> ApiError {
        let message = if keys.iter().any(Option::is_some) { INVALID_KEY } else { MISSING_KEY };
        match self.unlisted_key_means {
            UnlistedKeyMeans::Organization => ApiError::new(StatusCode::UNAUTHORIZED, message),
            // Without the header, Claude Code tries a wrong key again for three minutes.
            UnlistedKeyMeans::UpstreamAccount => ApiError {
                should_retry: Some(false),
                ..ApiError::new(StatusCode::UNAUTHORIZED, format!("{message}. {NEEDS_OWN_KEY}"))
            },
        }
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
        let Some(slot) = unlisted.take(key, |evicted| self.forget(evicted, pacer)) else {
            let message = format!("More than {MOST_SLOTS} different keys have requests in flight.");
            return Err(ApiError { message, ..ApiError::overloaded() });
        };
        principal.lease = Some(slot.lease.clone());
        if self.unlisted_key_means == UnlistedKeyMeans::Organization {
            principal.access = own_organization(slot, key, &principal.access, pacer);
        }
        Ok(principal)
    }

    /// Frees what is kept for the key of a slot that is given away.
    fn forget(&self, slot: Slot, pacer: &LivePacer) {
        let change = match &slot.organization {
            Some(own) => {
                self.managed.write().forget_limits(&own.workspace.org_name);
                Change::RemoveOrganization(&own.workspace.org_name)
            }
            None => Change::ForgetCredential(slot.lease.credential),
        };
        pacer.with(|pacer, now| pacer.apply(now, &change));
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

/// A key of the file is as the file has it, but for a status that the Admin API has given it.
fn current_key(
    directory: &Directory,
    managed: &Managed,
    digest: &KeyDigest,
) -> Option<Arc<ApiKey>> {
    match (directory.key(digest), managed.key(digest)) {
        (Some(listed), Some(set)) => {
            Some(Arc::new(ApiKey { status: set.status, ..ApiKey::clone(listed) }))
        }
        (Some(listed), None) => Some(listed.clone()),
        (None, set) => set.filter(|key| key.is_issued).cloned(),
    }
}
