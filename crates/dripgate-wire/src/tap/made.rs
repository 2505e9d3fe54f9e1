//! Finds the files and the container that a reply says it has made.
//!
//! Whoever is sent such an id becomes its owner. So an id counts only in the places where the API itself
//! puts a new one, and not in a citation or a tool call, where a caller could have it repeated.

use std::sync::LazyLock;

use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::shapes::{BlockStart, parse};
use crate::objects::{ObjectId, ObjectKind, is_id};

/// The types of the blocks that list new files end like this.
pub(super) const CODE_RESULT: &str = "code_execution_tool_result";

/// An object with a list as its `content`, which a message and a tool's result both are.
#[derive(Deserialize)]
struct WithContent<T> {
    content: Vec<T>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Output {
    file_id: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Container {
    id: String,
}

impl Container {
    pub fn id(&self) -> Option<ObjectId> {
        is_id(&self.id).then(|| ObjectId::new(ObjectKind::Container, &self.id))
    }
}

pub(super) fn files_in_message(json: &[u8]) -> Vec<ObjectId> {
    // Few replies have such a block, and searching costs much less than parsing.
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(CODE_RESULT));
    if FINDER.find(json).is_none() {
        return Vec::new();
    }
    let blocks = parse::<WithContent<Block>>(json).map(|message| message.content);
    blocks.into_iter().flatten().flat_map(files_in).collect()
}

pub(super) fn files_in_block_start(json: &[u8]) -> Vec<ObjectId> {
    parse::<BlockStart<Block>>(json).map(|start| files_in(start.content_block)).unwrap_or_default()
}

fn files_in(block: Block) -> Vec<ObjectId> {
    let result = block.content.filter(|_| block.kind.ends_with(CODE_RESULT));
    let result = result.and_then(|json| parse::<WithContent<Output>>(json.get().as_bytes()));
    let ids = result.into_iter().flat_map(|result| result.content).filter_map(|it| it.file_id);
    ids.filter(|id| is_id(id)).map(|id| ObjectId { kind: ObjectKind::File, id }).collect()
}
