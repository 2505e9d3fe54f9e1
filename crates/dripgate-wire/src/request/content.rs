//! Reads messages and their content blocks.

use super::block::{Block, Digest, Kind, Marker, push_bounded};
use super::json::{Reader, Shape, Text, Value, Walk};
use super::{image, pdf};
use crate::estimate::{Tally, Term};

/// The part of a thinking block's signature that is there however short the thinking was.
const SIGNATURE_OVERHEAD: usize = 300;

/// Reads a list of blocks, or the string that stands for one text block.
pub(super) fn read_content(value: Value, mut take: impl FnMut(Block)) -> Walk<()> {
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
    overhead: Tally,
}

impl Message {
    /// A user's message ends the assistant's turn, unless it only answers tool calls.
    pub fn starts_turn(&self) -> bool {
        self.from_user && self.blocks.iter().any(|block| block.kind != Kind::ToolResult)
    }

    pub fn append_to(mut self, blocks: &mut Vec<Block>) {
        self.overhead.add(Term::Message, 1);
        // Thinking may be dropped from the prompt later, while its message stays.
        if let Some(block) = self.blocks.iter_mut().find(|block| block.kind != Kind::Thinking) {
            block.tally += &self.overhead;
        }
        for mut block in self.blocks {
            block.digest = block.digest.then(self.role);
            push_bounded(blocks, block);
        }
    }
}

impl<'a> Reader<'a> for Message {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> Walk<()> {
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
struct Content<'a> {
    block: Block,
    type_name: Text<'a>,
    text_bytes: usize,
    signature_bytes: usize,
    source: Option<Source<'a>>,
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
        self.block.tally.add_text(text);
    }

    fn finish(self) -> Block {
        let mut block = self.block;
        block.kind = match &*self.type_name {
            b"text" if self.text_bytes == 0 => Kind::EmptyText,
            b"thinking" | b"redacted_thinking" => Kind::Thinking,
            b"tool_use" => Kind::ToolUse,
            b"tool_result" => Kind::ToolResult,
            _ => Kind::Other,
        };
        block.tally.add(Term::ToolCall, usize::from(self.type_name.ends_with(b"tool_use")));
        // A signature holds the whole thinking, of which the text may be a summary or nothing.
        let explained = SIGNATURE_OVERHEAD + self.text_bytes / 3 * 4;
        block.tally.add(Term::SealedByte, self.signature_bytes.saturating_sub(explained));
        if let Some(source) = self.source {
            source.add_to(&mut block, &self.type_name);
        }
        block
    }
}

impl<'a> Reader<'a> for Content<'a> {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> Walk<()> {
        match (key, value.shape) {
            (b"cache_control", _) => self.block.marker = Some(value.object::<Marker>()?.0),
            (b"source", Shape::Object) => self.source = Some(value.object()?),
            (b"content", _) => {
                let mut nested = Block::default();
                read_content(value, |block| nested.absorb(&block))?;
                // Summed, not chained, so that the place of this field does not matter.
                let mut digest = self.block.digest;
                digest.add_nested(key, nested.digest);
                self.block.absorb(&nested);
                self.block.digest = digest;
            }
            _ => {
                let text = value.text()?;
                self.block.digest.add(key, &text);
                match key {
                    b"type" => self.type_name = text,
                    b"citations" => self.block.cites |= *text == *br#"{"enabled":true}"#,
                    b"signature" | b"data" => self.signature_bytes += text.len(),
                    b"encrypted_content" => self.block.tally.add(Term::SealedByte, text.len()),
                    b"id" | b"tool_use_id" | b"is_error" | b"caller" => {}
                    _ => self.add_text(&text),
                }
            }
        }
        Ok(())
    }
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
        block.absorb(&self.content);
        let tally = &mut block.tally;
        tally.add(Term::Document, usize::from(block_type != b"image"));
        match (block_type, &*self.type_name) {
            (b"image", _) => image::count(&self.data, tally),
            (_, b"base64") => tally.add(Term::PdfPage, pdf::pages(&self.data)),
            (_, b"url" | b"file") => tally.add(Term::PdfPage, pdf::UNSEEN_PAGES),
            _ => tally.add_text(&self.data),
        }
    }
}

impl<'a> Reader<'a> for Source<'a> {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> Walk<()> {
        if key == b"content" {
            return read_content(value, |block| self.content.absorb(&block));
        }
        let text = value.text()?;
        self.digest.add(key, &text);
        match key {
            b"type" => self.type_name = text,
            b"data" => self.data = text,
            _ => {}
        }
        Ok(())
    }
}
