//! Secrets: where they come from, and the digests by which keys are known.

use std::fmt;
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use serde::{Deserialize, Deserializer, de};
use sha2::{Digest, Sha256};

use super::{Env, StoreAddress, read_text};

const DIGEST_PREFIX: &str = "sha256:";
const MAX_FILE_BYTES: u64 = 16 << 10;

/// The SHA-256 digest of a key that callers present.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyDigest([u8; 32]);

impl KeyDigest {
    pub fn of(key: &[u8]) -> KeyDigest {
        KeyDigest(Sha256::digest(key).into())
    }

    /// The first eight bytes, as a short identifier.
    pub fn prefix(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|i| self.0[i]))
    }
}

impl fmt::Display for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{DIGEST_PREFIX}{}", hex::encode(self.0))
    }
}

/// Only the prefix: the whole digest of a weak key gives the key away.
impl fmt::Debug for KeyDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{DIGEST_PREFIX}{}…", hex::encode(&self.0[..4]))
    }
}

/// A secret as the file gives it.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    Env(String),
    File(PathBuf),
    #[serde(untagged)]
    Text(String),
}

/// A [`Source`] whose errors repeat nothing of what was written.
pub(super) struct Secret(Source);

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Secret, D::Error> {
        const EXPECTED: &str = r#"expected a string, { env = "NAME" } or { file = "PATH" }"#;
        Source::deserialize(input).map(Secret).map_err(|_| de::Error::custom(EXPECTED))
    }
}

impl Secret {
    /// For a key that callers present. It may be given as its digest.
    pub fn digest(&self, dir: &Path, env: Env) -> Result<KeyDigest, String> {
        let text = self.read(dir, env)?;
        let Some(digits) = text.strip_prefix(DIGEST_PREFIX) else {
            return Ok(KeyDigest::of(text.as_bytes()));
        };
        let mut digest = [0; 32];
        hex::decode_to_slice(digits, &mut digest)
            .map_err(|_| format!("expected 64 hexadecimal digits after `{DIGEST_PREFIX}`"))?;
        Ok(KeyDigest(digest))
    }

    /// For a key that is sent to an upstream.
    pub fn credential(&self, dir: &Path, env: Env) -> Result<SecretString, String> {
        let text = self.read(dir, env)?;
        if text.starts_with(DIGEST_PREFIX) {
            return Err("an upstream needs the key itself, not its digest".into());
        }
        Ok(text.into())
    }

    /// For the address of a store, which may hold its password.
    pub fn address(&self, dir: &Path, env: Env) -> Result<StoreAddress, String> {
        Ok(self.read(dir, env)?.parse::<StoreAddress>()?)
    }

    fn read(&self, dir: &Path, env: Env) -> Result<String, String> {
        let (text, origin) = match &self.0 {
            // Taken as it stands, it would be a key that anyone can guess.
            Source::Text(text) if is_shell_variable(text.trim()) => {
                return Err(r#"a `$` is not expanded here; write { env = "NAME" }"#.into());
            }
            Source::Text(text) => (text.clone(), "the secret".to_owned()),
            // What is not a variable's name may be the key, pasted in its place.
            Source::Env(name) if !is_variable_name(name) => {
                return Err("`env` takes the name of an environment variable".into());
            }
            Source::Env(name) => {
                let origin = format!("the environment variable {name}");
                (env(name).ok_or_else(|| format!("{origin} is not set"))?, origin)
            }
            Source::File(path) => {
                let path = dir.join(path);
                let origin = format!("the file {}", path.display());
                let text = read_text(&path, MAX_FILE_BYTES);
                (text.map_err(|error| format!("cannot read {origin}: {error}"))?, origin)
            }
        };
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            Err(format!("{origin} is empty"))
        } else if !text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic()) {
            Err(format!("{origin} must be one line of printable ASCII, to fit in an HTTP header"))
        } else {
            Ok(text.to_owned())
        }
    }
}

/// `$NAME`, or `${…}`.
fn is_shell_variable(text: &str) -> bool {
    let is_braced = |rest: &str| rest.starts_with('{') && rest.ends_with('}');
    text.strip_prefix('$').is_some_and(|rest| is_variable_name(rest) || is_braced(rest))
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric())
}
