//! Reads messages and their content blocks.

use super::block::{Block, BlockKind, CacheControl, Digest, push_bounded};
use super::json::{ObjectReader, Shape, Text, Value, WalkResult};
use super::segment::{List, ListItem, Segment};
use super::{image, pdf};
use crate::estimate::{Term, TermCounts};
use crate::feature::Feature;
use crate::objects::ObjectKind;

/// Reads a list of blocks, or the string that stands for one text block.
pub(super) fn read_content(value: Value, mut take: impl FnMut(Block)) -> WalkResult<()> {
    let only_block = match value.shape {
        Shape::Objects => return value.for_each(|block: Content| take(block.finish())),
        Shape::Object => value.object()?,
        _ => Content::of_text(&value.text()?),
    };
    take(only_block.finish());
    Ok(())
}

#[derive(Default)]
pub(super) struct Message {
    role: Digest,
    from_user: bool,
    blocks: Vec<Block>,
    /// These counts are for what a message has besides its content.
    overhead: TermCounts,
}

impl Message {
    /// A user's message ends the assistant's turn, unless it only answers tool calls.
    fn starts_turn(&self) -> bool {
        self.from_user && self.blocks.iter().any(|block| block.kind != BlockKind::ToolResult)
    }

    /// Drops the blocks before the last compaction block, and returns whether there is one.
    fn drop_compacted(&mut self) -> bool {
        let last = self.blocks.iter().rposition(|block| block.kind == BlockKind::Compaction);
        self.blocks.drain(..last.unwrap_or(0));
        last.is_some()
    }
}

impl ListItem for Message {
    const LIST: List = List::Messages;

    fn add_to(mut self, segment: &mut Segment) {
        segment.messages += 1;
        if self.drop_compacted() {
            segment.blocks.clear();
            segment.turn_start = None;
            segment.compacts = true;
        }
        if self.starts_turn() {
            segment.turn_start = Some(segment.blocks.len());
        }
        self.overhead.add(Term::Message, 1);
        // The overhead does not go on a thinking block, which may be dropped from the prompt while
        // its message stays.
        if let Some(block) = self.blocks.iter_mut().find(|block| block.kind != BlockKind::Thinking)
        {
            block.counts += &self.overhead;
        }
        for block in &mut self.blocks {
            block.digest = block.digest.then(self.role);
        }
        segment.blocks.append(&mut self.blocks);
    }
}

impl<'a> ObjectReader<'a> for Message {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        match key {
            b"content" => read_content(value, |block| push_bounded(&mut self.blocks, block))?,
            b"role" => {
                let role = value.text()?;
                self.from_user = *role == *b"user";
                self.role.add(key, &role);
            }
            _ => self.overhead.add_text(&value.text()?),
        }
        Ok(())
    }
}

/// A content block. Its `type` may come last, so what depends on it waits for `finish`.
#[derive(Default)]
pub(super) struct Content<'a> {
    block: Block,
    type_name: Text<'a>,
    text_bytes: usize,
    signature_bytes: usize,
    encrypted_bytes: usize,
    has_content: bool,
    /// Few blocks have a source, and the others are moved more cheaply without room for it.
    source: Option<Box<Source<'a>>>,
}

impl Content<'_> {
    fn of_text(text: &[u8]) -> Self {
        let mut content = Content { type_name: b"text".into(), ..Content::default() };
        content.block.digest.add(b"type", b"text");
        content.block.digest.add(b"text", text);
        content.add_text(text);
        content
    }

    fn add_text(&mut self, text: &[u8]) {
        self.text_bytes += text.len();
        self.block.counts.add_text(text);
    }

    fn finish(self) -> Block {
        let mut block = self.block;
        block.kind = match &*self.type_name {
            b"text" if self.text_bytes == 0 => BlockKind::EmptyText,
            b"thinking" | b"redacted_thinking" => BlockKind::Thinking,
            b"tool_use" => BlockKind::ToolUse,
            b"tool_result" => BlockKind::ToolResult,
            // A compaction that failed has no content, and changes nothing.
            b"compaction" if self.has_content => BlockKind::Compaction,
            _ => BlockKind::Other,
        };
        if *self.type_name == *b"container_upload" {
            block.needs |= Feature::Files.into();
        }
        let sealed = if self.type_name.starts_with(b"web_") {
            Term::WebResultByte
        } else {
            Term::SealedByte
        };
        block.counts.add(sealed, self.encrypted_bytes);
        block.counts.add(Term::ToolCall, usize::from(self.type_name.ends_with(b"tool_use")));
        block.counts.add_signature(self.signature_bytes, self.text_bytes);
        if let Some(source) = self.source {
            source.add_to(&mut block, &self.type_name);
        }
        block
    }
}

impl ListItem for Content<'_> {
    const LIST: List = List::System;

    fn add_to(self, segment: &mut Segment) {
        segment.blocks.push(self.finish());
    }
}

impl<'a> ObjectReader<'a> for Content<'a> {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        match (key, value.shape) {
            (b"cache_control", _) => self.block.marker = Some(value.object::<CacheControl>()?.ttl),
            (b"source", Shape::Object) => self.source = Some(Box::new(value.object()?)),
            (b"content", _) => {
                self.has_content = true;
                let mut nested = Block::default();
                read_content(value, |block| nested.merge(&block))?;
                // The nested digest is added as a field, and not chained as `merge` would do, so
                // that the place of `content` among the fields does not matter.
                let mut digest = self.block.digest;
                digest.add_nested(key, nested.digest);
                self.block.merge(&nested);
                self.block.digest = digest;
            }
            _ => {
                let text = text_of_field(key, value)?;
                self.block.digest.add(key, &text);
                match key {
                    b"type" => self.type_name = text,
                    b"citations" => self.block.cites |= *text == *br#"{"enabled":true}"#,
                    b"signature" | b"data" => self.signature_bytes += text.len(),
                    b"encrypted_content" => self.encrypted_bytes += text.len(),
                    b"id" | b"tool_use_id" | b"is_error" | b"caller" => {}
                    _ => self.add_text(&text),
                }
            }
        }
        Ok(())
    }
}

fn text_of_field<'a>(key: &[u8], value: Value<'_, 'a>) -> WalkResult<Text<'a>> {
    if key == b"file_id" { value.object_id(ObjectKind::File) } else { value.text() }
}

/// Where an image or a document comes from.
#[derive(Default)]
struct Source<'a> {
    digest: Digest,
    type_name: Text<'a>,
    data: Text<'a>,
    content: Block,
}

impl Source<'_> {
    fn add_to(self, block: &mut Block, block_type: &[u8]) {
        block.digest.add_nested(b"source", self.digest);
        block.merge(&self.content);
        match &*self.type_name {
            b"url" => block.needs |= Feature::UrlSources.into(),
            b"file" => block.needs |= Feature::Files.into(),
            _ => {}
        }
        let counts = &mut block.counts;
        counts.add(Term::Document, usize::from(block_type != b"image"));
        match (block_type, &*self.type_name) {
            (b"image", _) => image::count(&self.data, counts),
            (_, b"base64") => pdf::count(&self.data, counts),
            (_, b"url" | b"file") => pdf::count_unseen(counts),
            _ => counts.add_text(&self.data),
        }
    }
}

impl<'a> ObjectReader<'a> for Source<'a> {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        if key == b"content" {
            return read_content(value, |block| self.content.merge(&block));
        }
        let text = text_of_field(key, value)?;
        self.digest.add(key, &text);
        match key {
            b"type" => self.type_name = text,
            b"data" => self.data = text,
            _ => {}
        }
        Ok(())
    }
}
