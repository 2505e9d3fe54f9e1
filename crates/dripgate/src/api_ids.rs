//! Ids in the API's style. They follow from the names, and so never change.

use dripgate_config::ISSUED_KEY_PREFIX;
use sha2::{Digest, Sha256};

/// The header that holds an organization's id.
pub const ORGANIZATION_HEADER: &str = "anthropic-organization-id";

pub fn organization(org: &str) -> String {
    let hex = hex::encode(Sha256::digest(org.as_bytes()));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
}

pub fn workspace(org: &str, workspace: &str) -> String {
    derived_id("wrkspc_", &format!("{org}\0{workspace}"))
}

/// `key` is the id under which the ledger knows the key. An issued key's is its id here too.
pub fn key(org: &str, workspace: &str, key: &str) -> String {
    if key.starts_with(ISSUED_KEY_PREFIX) {
        return key.to_owned();
    }
    derived_id(ISSUED_KEY_PREFIX, &format!("{org}\0{workspace}\0{key}"))
}

pub fn spend_limit(name: &str) -> String {
    derived_id("spl_", name)
}

/// The id of an organization's entry for the group of `pool`.
pub fn rate_limit(org: &str, pool: &str) -> String {
    derived_id("rl_", &format!("{org}\0{pool}"))
}

pub fn rate_limit_group(pool: &str) -> String {
    derived_id("rlg_", pool)
}

/// The id follows from the name, so it is the same after a restart and on every replica.
fn derived_id(prefix: &str, name: &str) -> String {
    format!("{prefix}{}", hex::encode(&Sha256::digest(name)[..12]))
}
