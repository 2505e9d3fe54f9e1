//! Lays a request's blocks out in the order of the prompt: tools, system, messages.

use super::block::{Block, Digest, Kind};
use crate::catalog::Model;
use crate::estimate::{MAX_BREAKPOINTS, Prefix, Prompt, Tally, Term, Ttl};

#[derive(Clone, Debug, Default)]
pub(super) struct Section {
    /// The settings whose change invalidates the cache from this section on.
    pub settings: Digest,
    /// What the API puts before the section's blocks.
    pub preamble: Tally,
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    pub tools: Section,
    pub system: Section,
    pub messages: Section,
    /// What follows the last block, and so is never cached.
    pub tail: Tally,
    pub forces_tool: bool,
    /// The index of the message block with which the current turn starts.
    pub turn_start: usize,
    /// The top-level `cache_control`.
    pub automatic: Option<Ttl>,
    marker_error: Option<&'static str>,
}

impl Layout {
    /// Works out what depends on the whole request.
    pub fn finish(&mut self, fast: bool) {
        let cites = self.blocks().any(|block| block.cites);
        let has_images = self.blocks().any(|block| block.tally[Term::Image] > 0);
        self.system.settings.add(b"switches", &[fast.into(), cites.into()]);
        for tool in self.tools.blocks.iter().filter(|tool| tool.kind == Kind::WebTool) {
            self.system.settings.add_nested(b"web", tool.digest);
        }
        self.messages.settings.add(b"images", &[has_images.into()]);

        self.system.preamble.add(Term::Citations, cites.into());
        self.system.preamble.add(Term::System, (!self.system.blocks.is_empty()).into());
        self.tail.add(Term::Request, 1);

        let conflict = self.place_automatic_marker();
        self.marker_error = conflict.or_else(|| self.check_markers());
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

    fn place_automatic_marker(&mut self) -> Option<&'static str> {
        let ttl = self.automatic?;
        let sections = [&mut self.tools, &mut self.system, &mut self.messages];
        let mut blocks = sections.into_iter().flat_map(|section| &mut section.blocks);
        let last = blocks.rfind(|block| block.kind.is_cacheable())?;
        (*last.marker.get_or_insert(ttl) != ttl)
            .then_some("The top-level cache_control has a different ttl than the last block's.")
    }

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

    /// Each section with those of its blocks that `model` reads.
    fn read_by(&self, model: &Model) -> [(&Section, impl Iterator<Item = &Block>); 3] {
        let thinking_from = if model.drops_old_thinking { self.turn_start } else { 0 };
        self.sections().map(|section| {
            let kept = section.blocks.iter().enumerate().filter_map(move |(index, block)| {
                (block.kind != Kind::Thinking || index >= thinking_from).then_some(block)
            });
            (section, kept)
        })
    }

    fn tool_prompt(&self, model: &Model) -> Tally {
        let mut tally = Tally::default();
        if !self.tools.blocks.is_empty() {
            tally.add(Term::FixedToken, model.tool_prompt[usize::from(self.forces_tool)] as usize);
        }
        tally
    }

    pub fn tally(&self, model: &Model) -> Tally {
        let mut total = self.tool_prompt(model);
        for (section, blocks) in self.read_by(model) {
            total += &section.preamble;
            blocks.for_each(|block| total += &block.tally);
        }
        total += &self.tail;
        total
    }

    pub fn prompt(&self, model: &Model, model_name: &str) -> Prompt {
        let mut prefixes = Vec::new();
        let mut total = self.tool_prompt(model);
        let mut digest = Digest::default();
        digest.add(b"model", model_name.as_bytes());
        let (mut position, mut previous) = (0, Kind::Other);
        for (section, blocks) in self.read_by(model) {
            total += &section.preamble;
            digest = digest.then(section.settings);
            for block in blocks {
                total += &block.tally;
                if block.kind != Kind::WebTool {
                    digest = digest.then(block.digest);
                }
                let continues_run =
                    block.kind == previous && matches!(previous, Kind::ToolUse | Kind::ToolResult);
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
