//! Reads tool definitions.

use super::block::{Block, BlockKind, CacheControl};
use super::json::{ObjectReader, Text, Value, WalkResult};
use crate::estimate::{Term, TermCounts};

/// The API supplies the definitions of its built-in tools. This table gives their tokens by the
/// prefix of the tool's `type`, and docs/estimate.md says which of them are measured.
const BUILT_IN_TOKENS: [(&[u8], usize); 6] = [
    (b"bash_", 245),
    (b"text_editor_", 700),
    (b"computer_", 1_300),
    (b"memory_", 1_050),
    (b"web_search_", 1_700),
    (b"code_execution_", 1_700),
];
const OTHER_BUILT_IN_TOKENS: usize = 500;

#[derive(Default)]
pub(super) struct Tool<'a> {
    block: Block,
    type_name: Text<'a>,
    deferred: bool,
}

impl Tool<'_> {
    pub fn finish(self) -> Block {
        let Tool { mut block, type_name, deferred } = self;
        if type_name.starts_with(b"web_") {
            block.kind = BlockKind::WebTool;
        }
        if deferred {
            // A deferred tool stays out of the prompt until a tool search finds it.
            block.counts = TermCounts::default();
        } else if matches!(&*type_name, b"" | b"custom") {
            block.counts.add(Term::Tool, 1);
        } else {
            let known = BUILT_IN_TOKENS.iter().find(|(start, _)| type_name.starts_with(start));
            let tokens = known.map_or(OTHER_BUILT_IN_TOKENS, |&(_, tokens)| tokens);
            block.counts.add(Term::FixedToken, tokens);
        }
        block
    }
}

impl<'a> ObjectReader<'a> for Tool<'a> {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> WalkResult<()> {
        if key == b"cache_control" {
            self.block.marker = Some(value.object::<CacheControl>()?.ttl);
            return Ok(());
        }
        let text = value.text()?;
        self.block.digest.add(key, &text);
        match key {
            b"type" => self.type_name = text,
            b"defer_loading" => self.deferred = *text == *b"true",
            b"input_schema" => self.block.counts.add_schema(Term::ToolSchemaByte, &text),
            b"strict" | b"eager_input_streaming" | b"allowed_callers" => {}
            _ => self.block.counts.add_text(&text),
        }
        Ok(())
    }
}
