//! Reads tool definitions.

use super::block::{Block, Kind, Marker};
use super::json::{Reader, Text, Value, Walk};
use crate::estimate::{Tally, Term};

/// Tokens of the definitions that the API supplies, by the start of the tool's `type`.
/// docs/estimate.md says which of these are measured.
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
            block.kind = Kind::WebTool;
        }
        if deferred {
            // It stays out of the prompt until a tool search finds it.
            block.tally = Tally::default();
        } else if matches!(&*type_name, b"" | b"custom") {
            block.tally.add(Term::Tool, 1);
        } else {
            let known = BUILT_IN_TOKENS.iter().find(|(start, _)| type_name.starts_with(start));
            block.tally.add(Term::FixedToken, known.map_or(OTHER_BUILT_IN_TOKENS, |known| known.1));
        }
        block
    }
}

impl<'a> Reader<'a> for Tool<'a> {
    fn read(&mut self, key: &[u8], value: Value<'_, 'a>) -> Walk<()> {
        if key == b"cache_control" {
            self.block.marker = Some(value.object::<Marker>()?.0);
            return Ok(());
        }
        let text = value.text()?;
        self.block.digest.add(key, &text);
        match key {
            b"type" => self.type_name = text,
            b"defer_loading" => self.deferred = *text == *b"true",
            b"input_schema" => self.block.tally.add_schema(Term::ToolSchemaByte, &text),
            b"strict" | b"eager_input_streaming" | b"allowed_callers" => {}
            _ => self.block.tally.add_text(&text),
        }
        Ok(())
    }
}
