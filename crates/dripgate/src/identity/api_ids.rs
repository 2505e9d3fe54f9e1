//! Ids in the API's style. They follow from the names, and so never change.

use sha2::{Digest, Sha256};

pub fn organization(org: &str) -> String {
    let hex = hex::encode(Sha256::digest(org.as_bytes()));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
}

pub fn workspace(org: &str, workspace: &str) -> String {
    format!("wrkspc_{}", hex::encode(&Sha256::digest(format!("{org}\0{workspace}"))[..12]))
}
