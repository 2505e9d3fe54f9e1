//! A *segment* is some consecutive items of a request's tools, system prompt or messages.
//!
//! What a segment comes to depends only on its own bytes, and not on the items before it. That is why
//! `scan_cache` can keep it for the next request of the conversation.

use super::OtherModel;
use super::block::Block;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum List {
    Tools,
    System,
    Messages,
}

/// An item of one of those lists, once it has been read.
pub(super) trait ListItem {
    const LIST: List;

    fn add_to(self, segment: &mut Segment);
}

#[derive(Debug, Default)]
pub(super) struct Segment {
    pub blocks: Vec<Block>,
    pub messages: usize,
    /// The first block is a compaction, which takes the place of all earlier messages.
    pub compacts: bool,
    /// The last turn that starts in this segment starts with the block that has this index.
    pub turn_start: Option<usize>,
    /// These are the models that its tools name.
    pub other_models: Vec<OtherModel>,
}
