//! The rules on keys: each says who its caller is, and none leaves the gateway.

use std::collections::HashMap;
use std::path::Path;

use crate::error::{Fault, KeyPath};
use crate::secret::Secret;
use crate::{Config, Env, KeyDigest, Org, Target, Workspace};

const ADD_KEYS: &str = "give each workspace `keys`; `dripgate key new` makes one";

/// The workspace keys and admin keys read so far, and where each stands.
pub struct Keyring<'a> {
    dir: &'a Path,
    env: Option<Env<'a>>,
    places: HashMap<KeyDigest, KeyPath>,
}

impl<'a> Keyring<'a> {
    pub fn new(dir: &'a Path, env: Option<Env<'a>>) -> Keyring<'a> {
        Keyring { dir, env, places: HashMap::new() }
    }

    /// `None` if secrets are not read.
    pub fn add(&mut self, at: KeyPath, key: &Secret) -> Result<Option<KeyDigest>, Fault> {
        let Some(env) = self.env else { return Ok(None) };
        let digest = key.digest(self.dir, env).map_err(|message| at.fault(message))?;
        if let Some(first) = self.places.get(&digest) {
            let fault = at.fault(format!("the same key is at {first}"));
            return Err(fault.help("a key has one use; `dripgate key new` makes another"));
        }
        self.places.insert(digest, at);
        Ok(Some(digest))
    }

    pub fn admin_key(
        &mut self,
        scope: &KeyPath,
        key: Option<Secret>,
    ) -> Result<Option<KeyDigest>, Fault> {
        key.map_or(Ok(None), |key| self.add(scope.key("admin_key"), &key))
    }
}

/// Checks that every caller has one workspace. Returns warnings for those that no caller reaches.
pub fn check(config: &Config) -> Result<Vec<String>, Fault> {
    let has_keys = config.has_keys();
    let all = config.orgs.iter().flat_map(|org| org.workspaces.iter().map(move |w| (org, w)));
    if !has_keys && let Some((org, second)) = all.clone().nth(1) {
        let message =
            "there are several workspaces and no keys, so callers could not be told apart";
        return Err(place(org, second).fault(message).help(ADD_KEYS));
    }
    let mut warnings = Vec::new();
    for (org, workspace) in all {
        if has_keys && workspace.keys.is_empty() {
            warnings.push(format!("{}: no keys, so no caller reaches it", place(org, workspace)));
        }
        let upstreams = config.upstreams_of(workspace);
        for upstream in upstreams.filter(|upstream| upstream.target != Target::Emulator) {
            let name = &upstream.name;
            if !upstream.has_credential() && !workspace.keys.is_empty() {
                let message = format!("the upstream `{name}` has no key of its own");
                let help =
                    format!("a gateway key is never forwarded; set `key` in [upstreams.{name}]");
                return Err(place(org, workspace).key("keys").fault(message).help(help));
            }
        }
    }
    match config.exposed_upstream() {
        Some(name) => {
            let message = format!("anyone who reaches this address could use the key of `{name}`");
            let help = format!("listen on loopback, or {ADD_KEYS}");
            Err(KeyPath::top("listen").fault(message).help(help))
        }
        None => Ok(warnings),
    }
}

fn place(org: &Org, workspace: &Workspace) -> KeyPath {
    KeyPath::top("orgs").key(&org.name).key("workspaces").key(&workspace.name)
}
