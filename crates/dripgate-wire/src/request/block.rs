//! What is kept of a tool definition or a content block.

use twox_hash::XxHash3_64;

use super::json::{ObjectReader, Value, WalkResult};
use crate::estimate::{TermCounts, Ttl};
use crate::feature::Features;

/// A scan keeps at most this many blocks in a list, which bounds its memory. Later blocks are still
/// counted, as part of the last one.
pub(super) const MAX_BLOCKS: usize = 20_000;

/// A hash of a part of the prompt. Parts that the prompt cache takes for the same have equal
/// digests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Digest(pub u64);

impl Digest {
    /// Adds a field of an object. The fields' hashes are summed, so their order does not matter.
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        // The key is the input that is hashed with a seed, because for a long input XXH3 derives a
        // new secret from each seed.
        self.0 =
            self.0.wrapping_add(XxHash3_64::oneshot_with_seed(XxHash3_64::oneshot(value), key));
    }

    pub fn add_nested(&mut self, key: &[u8], value: Digest) {
        self.add(key, &value.0.to_le_bytes());
    }

    /// Returns the digest of this sequence with one more item. Here the order does matter.
    pub fn then(self, next: Digest) -> Digest {
        Digest(XxHash3_64::oneshot_with_seed(self.0, &next.0.to_le_bytes()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum BlockKind {
    #[default]
    Other,
    EmptyText,
    Thinking,
    ToolUse,
    ToolResult,
    /// The block sums up all that came before it, which the model then does not read.
    Compaction,
    /// The block defines web search or web fetch, which the API caches with the system prompt.
    WebTool,
}

impl BlockKind {
    pub fn is_cacheable(self) -> bool {
        !matches!(self, BlockKind::EmptyText | BlockKind::Thinking)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Block {
    pub kind: BlockKind,
    /// The digest leaves out the marker, so that moving a breakpoint does not miss the cache.
    pub digest: Digest,
    pub counts: TermCounts,
    /// The marker is the lifetime in the block's `cache_control`, if it has one.
    pub marker: Option<Ttl>,
    /// The block turns citations on, which adds to the system prompt.
    pub cites: bool,
    pub needs: Features,
}

impl Block {
    /// Merges in a block that is nested in this one, or that follows it.
    pub fn merge(&mut self, other: &Block) {
        self.digest = self.digest.then(other.digest);
        self.counts += &other.counts;
        self.marker = other.marker.or(self.marker);
        self.cites |= other.cites;
        self.needs |= other.needs;
    }
}

/// Appends `block`, or merges it into the last block once there are [`MAX_BLOCKS`].
pub(super) fn push_bounded(blocks: &mut Vec<Block>, block: Block) {
    match blocks.get_mut(MAX_BLOCKS - 1) {
        Some(last) => last.merge(&block),
        None => blocks.push(block),
    }
}

/// Does what [`push_bounded`] does for each of `more`.
pub(super) fn extend_bounded(blocks: &mut Vec<Block>, more: &[Block]) {
    let (fitting, beyond) = more.split_at(more.len().min(MAX_BLOCKS - blocks.len()));
    blocks.extend_from_slice(fitting);
    for block in beyond {
        push_bounded(blocks, block.clone());
    }
}

/// A `cache_control` object, of which only the lifetime matters.
#[derive(Default)]
pub(super) struct CacheControl {
    pub ttl: Ttl,
}

impl<'a> ObjectReader<'a> for CacheControl {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        let text = value.text()?;
        if key == b"ttl" && *text == *b"1h" {
            self.ttl = Ttl::OneHour;
        }
        Ok(())
    }
}
