//! What is kept of a tool definition or a content block.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::json::{Reader, Value, Walk};
use crate::estimate::{Tally, Ttl};

/// Bounds the memory of a scan. Later blocks are still counted, as part of the last one.
const MAX_BLOCKS: usize = 20_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Digest(pub u64);

impl Digest {
    /// Adds a field of an object. The order of fields does not matter.
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        // The seed goes with the key: for a long input, a seed costs XXH3 a new secret each time.
        self.0 = self.0.wrapping_add(xxh3_64_with_seed(key, xxh3_64(value)));
    }

    pub fn add_nested(&mut self, key: &[u8], value: Digest) {
        self.add(key, &value.0.to_le_bytes());
    }

    /// The digest of this sequence with one more item.
    pub fn then(self, next: Digest) -> Digest {
        Digest(xxh3_64_with_seed(&next.0.to_le_bytes(), self.0))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    #[default]
    Other,
    EmptyText,
    Thinking,
    ToolUse,
    ToolResult,
    /// The definition of web search or web fetch, which is cached with the system prompt.
    WebTool,
}

impl Kind {
    pub fn is_cacheable(self) -> bool {
        !matches!(self, Kind::EmptyText | Kind::Thinking)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Block {
    pub kind: Kind,
    /// Covers everything but the marker.
    pub digest: Digest,
    pub tally: Tally,
    pub marker: Option<Ttl>,
    pub cites: bool,
}

impl Block {
    /// Takes in a block that is nested in this one, or that follows it.
    pub fn absorb(&mut self, other: &Block) {
        self.digest = self.digest.then(other.digest);
        self.tally += &other.tally;
        self.marker = other.marker.or(self.marker);
        self.cites |= other.cites;
    }
}

pub(super) fn push_bounded(blocks: &mut Vec<Block>, block: Block) {
    match blocks.get_mut(MAX_BLOCKS - 1) {
        Some(last) => last.absorb(&block),
        None => blocks.push(block),
    }
}

/// A `cache_control` object.
#[derive(Default)]
pub(super) struct Marker(pub Ttl);

impl<'a> Reader<'a> for Marker {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> Walk<()> {
        if let (b"ttl", b"1h") = (key, &*value.text()?) {
            self.0 = Ttl::OneHour;
        }
        Ok(())
    }
}
