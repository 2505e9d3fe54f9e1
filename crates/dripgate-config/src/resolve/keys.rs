//! The rules on the entries of a workspace's `keys`: where each secret is, and what each is called.

use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::diagnostic::{Diagnostic, KeyPath};
use crate::raw::KeyTable;
use crate::secret::{Secret, SecretSource};
use crate::{ISSUED_KEY_PREFIX, KeyDigest, check_key_name};

pub fn secret_of(at: &KeyPath, table: &KeyTable) -> Result<Secret, Diagnostic> {
    let sources = [
        table.secret.clone().map(SecretSource::Literal),
        table.env.clone().map(SecretSource::Env),
        table.file.as_ref().map(|path| SecretSource::File(PathBuf::from(path))),
    ];
    let mut given = sources.into_iter().flatten();
    match (given.next(), given.next()) {
        (Some(only), None) => Ok(Secret(only)),
        _ => Err(at.error("a key takes exactly one of `secret`, `env` and `file`")),
    }
}

/// The name that the table gives, or else one that follows from where the secret is. Such a name
/// outlasts a new secret in the same variable or file. `digest` is that of a secret which is written out.
pub fn name_of(
    at: &KeyPath,
    table: &KeyTable,
    digest: impl FnOnce() -> Result<KeyDigest, Diagnostic>,
) -> Result<String, Diagnostic> {
    if let Some(name) = &table.name {
        let name = name.trim();
        check_key_name(name).map_err(|message| at.key("name").error(message))?;
        if name.starts_with(ISSUED_KEY_PREFIX) {
            let message = format!("only the id of an issued key begins with `{ISSUED_KEY_PREFIX}`");
            return Err(at.key("name").error(message));
        }
        return Ok(name.to_owned());
    }
    Ok(match table.env.as_ref().or(table.file.as_ref()) {
        // The Admin API would take such a name for the id of an issued key.
        Some(place) if place.starts_with(ISSUED_KEY_PREFIX) => format!("key-{place}"),
        Some(place) => place.clone(),
        // The name is shown in logs and on pages, so it holds no part of the digest.
        None => format!("key-{}", hex::encode(&Sha256::digest(digest()?.to_string())[..6])),
    })
}
