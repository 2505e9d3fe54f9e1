//! Lays a request's blocks out in the order of the prompt: tools, system, messages.

use super::block::{Block, BlockKind, Digest, MAX_BLOCKS, extend_bounded};
use super::segment::Segment;
use crate::catalog::Model;
use crate::estimate::{MAX_BREAKPOINTS, Prefix, Prompt, Term, TermCounts, Ttl};
use crate::feature::{Feature, Features};

#[derive(Clone, Debug, Default)]
pub(super) struct Section {
    /// A change to these settings invalidates the cache from this section on.
    pub settings: Digest,
    /// The preamble is what the API itself puts before the section's blocks.
    pub preamble: TermCounts,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    pub tools: Section,
    pub system: Section,
    pub messages: Section,
    /// The tail follows the last block, and so is never cached.
    pub tail: TermCounts,
    pub forces_tool: bool,
    /// The current turn starts with the message block that has this index.
    pub turn_start: usize,
    /// This is the lifetime in the top-level `cache_control`, if the request has one.
    pub automatic: Option<Ttl>,
    marker_error: Option<&'static str>,
}

impl Layout {
    pub fn add_messages(&mut self, segment: &Segment) {
        let blocks = &mut self.messages.blocks;
        if segment.compacts {
            blocks.clear();
            self.turn_start = 0;
        }
        if let Some(index) = segment.turn_start {
            self.turn_start = (blocks.len() + index).min(MAX_BLOCKS);
        }
        extend_bounded(blocks, &segment.blocks);
    }

    /// Works out what depends on the whole request.
    pub fn finish(&mut self, fast: bool) {
        let cites = self.blocks().any(|block| block.cites);
        let has_images = self.blocks().any(|block| block.counts[Term::Image] > 0);
        self.system.settings.add(b"switches", &[fast.into(), cites.into()]);
        for tool in self.tools.blocks.iter().filter(|tool| tool.kind == BlockKind::WebTool) {
            self.system.settings.add_nested(b"web", tool.digest);
        }
        self.messages.settings.add(b"images", &[has_images.into()]);

        self.system.preamble.add(Term::Citations, cites.into());
        self.system.preamble.add(Term::System, (!self.system.blocks.is_empty()).into());
        self.tail.add(Term::Request, 1);

        let conflict = self.place_automatic_marker();
        self.marker_error = conflict.or_else(|| self.check_markers());
    }

    /// Returns the features that the blocks and the top-level marker need.
    pub fn needs(&self) -> Features {
        let mut needs = self.blocks().fold(Features::NONE, |needs, block| needs | block.needs);
        needs.set(Feature::AutomaticCaching, self.automatic.is_some());
        needs
    }

    pub fn cache_error(&self) -> Option<&'static str> {
        self.marker_error
    }

    fn sections(&self) -> [&Section; 3] {
        [&self.tools, &self.system, &self.messages]
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.sections().into_iter().flat_map(|section| &section.blocks)
    }

    /// Moves the top-level marker to the last block that can be cached. Returns the API's error if
    /// that block has a marker with another lifetime.
    fn place_automatic_marker(&mut self) -> Option<&'static str> {
        let ttl = self.automatic?;
        let sections = [&mut self.tools, &mut self.system, &mut self.messages];
        let mut blocks = sections.into_iter().flat_map(|section| &mut section.blocks);
        let last = blocks.rfind(|block| block.kind.is_cacheable())?;
        (*last.marker.get_or_insert(ttl) != ttl)
            .then_some("The top-level cache_control has a different ttl than the last block's.")
    }

    /// Returns the API's error for the first of its rules that the markers break.
    fn check_markers(&self) -> Option<&'static str> {
        let markers = || self.blocks().filter_map(|block| block.marker);
        if markers().count() > MAX_BREAKPOINTS {
            Some("A maximum of 4 blocks with cache_control may be provided.")
        } else if !markers().is_sorted_by(|earlier, later| earlier >= later) {
            Some("A cache_control block with ttl='1h' must not come after one with ttl='5m'.")
        } else if self.blocks().any(|block| block.marker.is_some() && !block.kind.is_cacheable()) {
            Some("cache_control cannot be set on thinking blocks or empty text blocks.")
        } else {
            None
        }
    }

    /// Lists the blocks of `section` that `model` reads. Some models drop the thinking of finished
    /// turns.
    fn blocks_read_by<'a>(
        &self,
        model: &Model,
        section: &'a Section,
    ) -> impl Iterator<Item = &'a Block> + use<'a> {
        let thinking_from = if model.drops_old_thinking { self.turn_start } else { 0 };
        section
            .blocks
            .iter()
            .enumerate()
            .filter(move |(index, block)| {
                block.kind != BlockKind::Thinking || *index >= thinking_from
            })
            .map(|(_, block)| block)
    }

    /// Counts the instructions that the API adds to any request that has tools.
    fn tool_prompt(&self, model: &Model) -> TermCounts {
        let mut counts = TermCounts::default();
        if !self.tools.blocks.is_empty() {
            let [with_free_choice, with_forced_choice] = model.tool_prompt;
            let tokens = if self.forces_tool { with_forced_choice } else { with_free_choice };
            counts.add(Term::FixedToken, tokens as usize);
        }
        counts
    }

    pub fn term_counts(&self, model: &Model) -> TermCounts {
        let mut total = self.tool_prompt(model);
        for section in self.sections() {
            total += &section.preamble;
            for block in self.blocks_read_by(model, section) {
                total += &block.counts;
            }
        }
        total += &self.tail;
        total
    }

    /// Builds the prompt, with a prefix for the end of each block. A prefix's hash chains the
    /// model's name and every setting and block so far, so equal hashes mean equal prefixes.
    pub fn prompt(&self, model: &Model, model_name: &str) -> Prompt {
        let mut prefixes = Vec::with_capacity(self.blocks().count());
        let mut total = self.tool_prompt(model);
        let mut digest = Digest::default();
        digest.add(b"model", model_name.as_bytes());
        let mut position = 0;
        let mut previous = BlockKind::Other;
        for section in self.sections() {
            total += &section.preamble;
            digest = digest.then(section.settings);
            for block in self.blocks_read_by(model, section) {
                total += &block.counts;
                // A web tool is hashed with the settings of the system prompt instead.
                if block.kind != BlockKind::WebTool {
                    digest = digest.then(block.digest);
                }
                let continues_run = block.kind == previous
                    && matches!(previous, BlockKind::ToolUse | BlockKind::ToolResult);
                position += usize::from(!continues_run);
                previous = block.kind;
                let tokens = total.tokens(model.tokenizer);
                prefixes.push(Prefix {
                    hash: digest.0,
                    tokens,
                    position,
                    breakpoint: block.marker,
                });
            }
        }
        total += &self.tail;
        Prompt::new(total.tokens(model.tokenizer), prefixes, model.cache_minimum)
    }
}
