//! Remembers what the scan made of the segments that it has seen.
//!
//! An agent sends its whole conversation again with each turn, and hashing bytes costs a small part of
//! scanning them. The scan ends a segment with the first item that brings it to [`SHORTEST`] bytes, so
//! a conversation is cut in the same places each time. A segment is looked up by a hash of that many
//! bytes, and is used only if a hash of its other bytes matches too.
//!
//! The invariant is that a scan gives the same result with the cache as without. The hash is not
//! cryptographic, so it has a secret that no caller sees, and workspaces share no entries. The cache holds
//! no text.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dripgate_core::ScopeId;
use twox_hash::XxHash3_128;

use super::block::Block;
use super::segment::{List, Segment};
use crate::generations::{Generations, Size};

/// Shorter segments would take more lookups, and longer ones would leave more to scan at a list's end.
pub(super) const SHORTEST: usize = 8 << 10;
/// A longer segment is not kept. This bounds the hashing that a lookup can waste.
const LONGEST: usize = 256 << 10;
/// The segments of a conversation take about a quarter of its size.
const CAPACITY_BYTES: usize = 32 << 20;
/// This allows for an entry's place in a table that may be half empty.
const TABLE_BYTES_PER_ENTRY: usize = 96;

/// One workspace's view of a table that all workspaces share.
pub struct ScanCache {
    table: Arc<Table>,
    workspace: ScopeId,
}

struct Table {
    secret: [u8; ScanCache::SECRET_BYTES],
    segments: Mutex<Generations<Key, Arc<KnownSegment>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    workspace: ScopeId,
    list: List,
    hash_of_start: u128,
}

pub(super) struct KnownSegment {
    pub segment: Segment,
    /// The segment's JSON has this many bytes.
    pub length: usize,
    hash_of_rest: u128,
}

impl Size for Arc<KnownSegment> {
    fn size(&self) -> usize {
        let blocks = self.segment.blocks.capacity() * size_of::<Block>();
        TABLE_BYTES_PER_ENTRY + size_of::<KnownSegment>() + blocks
    }
}

impl ScanCache {
    pub const SECRET_BYTES: usize = 192;

    /// `secret` must be random.
    pub fn new(secret: [u8; ScanCache::SECRET_BYTES]) -> ScanCache {
        let table = Table { secret, segments: Mutex::new(Generations::new(CAPACITY_BYTES)) };
        ScanCache { table: Arc::new(table), workspace: ScopeId::default() }
    }

    pub fn for_workspace(&self, workspace: ScopeId) -> ScanCache {
        ScanCache { table: self.table.clone(), workspace }
    }

    /// Returns the key of the segment with which `json` begins, unless `json` is too short for one.
    pub(super) fn key(&self, list: List, json: &[u8]) -> Option<Key> {
        Some(Key {
            workspace: self.workspace,
            list,
            hash_of_start: self.hash(json.get(..SHORTEST)?),
        })
    }

    /// Returns the segment with which `json` begins, if it is known.
    pub(super) fn get(&self, key: Key, json: &[u8]) -> Option<Arc<KnownSegment>> {
        let known = self.lock().renew(&key)?.clone();
        (self.hash(json.get(SHORTEST..known.length)?) == known.hash_of_rest).then_some(known)
    }

    /// Keeps the `segment` that has been read from all of `json`.
    pub(super) fn insert(&self, key: Key, json: &[u8], segment: Segment) {
        if (SHORTEST..=LONGEST).contains(&json.len()) {
            let hash_of_rest = self.hash(&json[SHORTEST..]);
            let known = KnownSegment { segment, length: json.len(), hash_of_rest };
            self.lock().insert(key, Arc::new(known));
        }
    }

    fn hash(&self, bytes: &[u8]) -> u128 {
        XxHash3_128::oneshot_with_secret(&self.table.secret, bytes)
            .expect("the secret is long enough")
    }

    fn lock(&self) -> MutexGuard<'_, Generations<Key, Arc<KnownSegment>>> {
        self.table.segments.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use dripgate_core::{Engine, ScopePolicy};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;
    use crate::request::scan_with;

    fn cache() -> ScanCache {
        ScanCache::new(std::array::from_fn(|index| (index * index % 251) as u8))
    }

    /// The texts differ only at their ends, so that many segments begin alike.
    fn text() -> impl Strategy<Value = String> {
        let length = prop::sample::select(vec![0, 500, 3_000, 9_000]);
        (length, "[a1 ]").prop_map(|(length, end)| "x".repeat(length) + &end)
    }

    fn block() -> impl Strategy<Value = Value> {
        (text(), 0..7).prop_map(|(text, kind)| match kind {
            0 => json!({"type": "thinking", "thinking": text}),
            1 => json!({"type": "tool_result", "content": text}),
            2 => json!({"type": "compaction", "content": text}),
            3 => json!({"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}),
            4 => json!({"type": "document", "title": text, "source": {"file_id": "file_1"}}),
            5 => json!({"type": "advisor_1", "description": text, "model": "claude-opus-5"}),
            _ => json!({"type": "text", "text": text}),
        })
    }

    fn message() -> impl Strategy<Value = Value> {
        let role = prop::sample::select(vec!["user", "assistant"]);
        (role, prop::collection::vec(block(), 0..3))
            .prop_map(|(role, content)| json!({"role": role, "content": content}))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_conversation_that_grows_and_changes_is_scanned_as_without_the_cache(
            blocks in prop::collection::vec(block(), 0..6),
            steps in prop::collection::vec((message(), 0..30_usize), 1..15),
            is_indented: bool,
        ) {
            let cache = cache();
            let mut messages = Vec::new();
            for (message, place) in steps {
                match messages.get_mut(place) {
                    Some(earlier) => *earlier = message,
                    None => messages.push(message),
                }
                let body = json!({"tools": blocks, "system": blocks, "messages": messages});
                let body = if is_indented { format!("{body:#}") } else { body.to_string() };
                let [with, without] = [Some(&cache), None].map(|cache| scan_with(body.as_bytes(), cache));
                prop_assert_eq!(format!("{with:?}"), format!("{without:?}"));
            }
        }
    }

    #[test]
    fn a_segment_is_known_after_its_first_scan_unless_it_names_a_file() {
        let padding = "x".repeat(SHORTEST);
        for (field, is_kept) in [("title", true), ("file_id", false)] {
            let message = format!(r#"{{"content":[{{"text":"{padding}","{field}":"file_1"}}]}}"#);
            let cache = cache();
            scan_with(format!(r#"{{"messages":[{message}]}}"#).as_bytes(), Some(&cache)).unwrap();

            let key = cache.key(List::Messages, message.as_bytes()).unwrap();
            let workspace =
                Engine::new(0, Default::default()).add_organization(ScopePolicy::default());
            assert!(
                cache.for_workspace(workspace).key(List::Messages, message.as_bytes()) != Some(key)
            );
            assert_eq!(cache.get(key, message.as_bytes()).is_some(), is_kept);
            assert!(cache.get(key, message.replace("file_1", "file_2").as_bytes()).is_none());
        }
    }
}
