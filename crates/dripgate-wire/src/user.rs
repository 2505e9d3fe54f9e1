//! The user that a request names. It is the caller's word, and may be any text.

use std::sync::Arc;

use serde::Deserialize;
use twox_hash::XxHash3_64;

/// A longer name is shortened to this many bytes, which bounds what a user takes in memory.
pub const LONGEST_NAME: usize = 128;
/// A longer text is taken to name no user. The API allows far less.
pub(crate) const LONGEST_READ: usize = 4_096;

/// Returns the name under which a user is counted, or `None` for an empty one. Long names that differ
/// only in their ends stay apart.
pub fn name(given: &str) -> Option<Arc<str>> {
    let given = given.trim();
    if given.len() <= LONGEST_NAME {
        return (!given.is_empty()).then(|| given.into());
    }
    let hash = format!("~{:016x}", XxHash3_64::oneshot(given.as_bytes()));
    let start = &given[..given.floor_char_boundary(LONGEST_NAME - hash.len())];
    Some(format!("{start}{hash}").into())
}

/// Returns the name in a request's `metadata.user_id`. Claude Code puts its session there too, which
/// would make a new user of every session.
pub(crate) fn name_in_metadata(user_id: &str) -> Option<Arc<str>> {
    #[derive(Deserialize)]
    struct ClaudeCodeUser {
        device_id: String,
    }

    if user_id.starts_with('{')
        && let Ok(ClaudeCodeUser { device_id }) = serde_json::from_str(user_id)
    {
        return name(&device_id);
    }
    // Its older versions wrote `user_DEVICE_account_UUID_session_UUID`.
    let older = user_id.strip_prefix("user_").and_then(|rest| rest.split_once("_account_"));
    match older {
        Some((device, rest)) if rest.contains("_session_") => name(device),
        _ => name(user_id),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claude_code_is_one_user_in_every_session() {
        for user_id in [
            r#"{"device_id":"ab12","account_uuid":"","session_id":"1"}"#,
            r#"{"session_id":"2","device_id":"ab12"}"#,
            "user_ab12_account__session_3",
        ] {
            assert_eq!(name_in_metadata(user_id).as_deref(), Some("ab12"));
        }
        for other in ["a@example.com", r#"{"id":1}"#, "user_1_account_2"] {
            assert_eq!(name_in_metadata(other).as_deref(), Some(other));
        }
    }

    #[test]
    fn long_names_are_shortened_and_stay_apart() {
        let [first, second] = ["1", "2"].map(|end| name(&("é".repeat(200) + end)).unwrap());
        assert!(first.len() <= LONGEST_NAME && first.starts_with("éé"));
        assert_ne!(first, second);
        assert_eq!(name(&first), Some(first));
        assert_eq!(name(" "), None);
    }
}
