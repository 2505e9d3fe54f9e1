//! Reads tool definitions.

use super::OtherModel;
use super::block::{Block, BlockKind, CacheControl};
use super::json::{ObjectReader, Text, Value, WalkResult};
use super::segment::{List, ListItem, Segment};
use crate::estimate::{Term, TermCounts};
use crate::feature::Feature;

/// A tool whose definition the API supplies.
struct BuiltIn {
    /// The tool's `type` starts like this.
    prefix: &'static [u8],
    /// docs/estimate.md says which of these sizes are measured.
    tokens: usize,
    needs: Option<Feature>,
}

const OTHER_BUILT_IN_TOKENS: usize = 500;
/// The first match wins.
const BUILT_INS: [BuiltIn; 11] = [
    BuiltIn { prefix: b"advisor_", tokens: OTHER_BUILT_IN_TOKENS, needs: Some(Feature::Advisor) },
    BuiltIn { prefix: b"bash_", tokens: 245, needs: None },
    BuiltIn { prefix: b"browser_toolset_", tokens: 6_600, needs: Some(Feature::Toolsets) },
    BuiltIn { prefix: b"code_execution_", tokens: 1_700, needs: Some(Feature::CodeExecution) },
    BuiltIn { prefix: b"computer_toolset_", tokens: 4_500, needs: Some(Feature::Toolsets) },
    BuiltIn { prefix: b"computer_", tokens: 1_300, needs: None },
    BuiltIn { prefix: b"mcp_", tokens: OTHER_BUILT_IN_TOKENS, needs: Some(Feature::McpServers) },
    BuiltIn { prefix: b"memory_", tokens: 1_050, needs: None },
    BuiltIn { prefix: b"text_editor_", tokens: 700, needs: None },
    BuiltIn {
        prefix: b"web_fetch_",
        tokens: OTHER_BUILT_IN_TOKENS,
        needs: Some(Feature::WebFetch),
    },
    BuiltIn { prefix: b"web_search_", tokens: 1_700, needs: Some(Feature::WebSearch) },
];

#[derive(Default)]
pub(super) struct Tool<'a> {
    block: Block,
    type_name: Text<'a>,
    deferred: bool,
    /// Only an advisor names a model.
    model: OtherModel,
}

impl ListItem for Tool<'_> {
    const LIST: List = List::Tools;

    fn add_to(self, segment: &mut Segment) {
        let Tool { mut block, type_name, deferred, model } = self;
        if model.name.is_some() {
            segment.other_models.push(model);
        }
        if type_name.starts_with(b"web_") {
            block.kind = BlockKind::WebTool;
        }
        let built_in = BUILT_INS.iter().find(|tool| type_name.starts_with(tool.prefix));
        block.needs = built_in.and_then(|tool| tool.needs).into_iter().collect();
        if deferred {
            // A deferred tool stays out of the prompt until a tool search finds it.
            block.counts = TermCounts::default();
        } else if matches!(&*type_name, b"" | b"custom") {
            block.counts.add(Term::Tool, 1);
        } else {
            let tokens = built_in.map_or(OTHER_BUILT_IN_TOKENS, |tool| tool.tokens);
            block.counts.add(Term::FixedToken, tokens);
        }
        segment.blocks.push(block);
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
        self.model.note(key, &text);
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
