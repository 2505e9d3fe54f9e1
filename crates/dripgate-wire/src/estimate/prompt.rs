//! A prompt's size, and the places where the cache may end.

use std::time::Duration;

/// The API allows this many `cache_control` markers in a request.
pub(crate) const MAX_BREAKPOINTS: usize = 4;
/// A cache read tests this many positions back from each breakpoint, the breakpoint included.
const LOOK_BACK: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ttl {
    #[default]
    FiveMinutes,
    OneHour,
}

impl Ttl {
    pub fn duration(self) -> Duration {
        match self {
            Ttl::FiveMinutes => Duration::from_mins(5),
            Ttl::OneHour => Duration::from_hours(1),
        }
    }
}

/// The prompt up to the end of one block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prefix {
    pub hash: u64,
    pub tokens: u64,
    /// The position counts blocks, but a run of tool calls, or of tool results, shares one.
    pub position: usize,
    pub breakpoint: Option<Ttl>,
}

/// A request's prompt, as one model counts it.
#[derive(Clone, Debug)]
pub struct Prompt {
    tokens: u64,
    /// These are the prefixes that a cache read tests, shortest first. The last is a breakpoint.
    prefixes: Vec<Prefix>,
    cache_minimum: u64,
}

impl Prompt {
    /// Keeps, of `all_prefixes`, the last [`MAX_BREAKPOINTS`] breakpoints and the prefixes within
    /// [`LOOK_BACK`] of one. A waiting request holds its prompt, so the rest are let go.
    pub(crate) fn new(tokens: u64, all_prefixes: Vec<Prefix>, cache_minimum: u64) -> Prompt {
        let mut prefixes = Vec::new();
        let mut breakpoints = 0;
        let mut next_breakpoint = None;
        for mut prefix in all_prefixes.into_iter().rev() {
            if breakpoints == MAX_BREAKPOINTS {
                prefix.breakpoint = None;
            }
            if prefix.breakpoint.is_some() {
                breakpoints += 1;
                next_breakpoint = Some(prefix.position);
            }
            if next_breakpoint.is_some_and(|position| position < prefix.position + LOOK_BACK) {
                prefixes.push(prefix);
            }
        }
        prefixes.reverse();
        Prompt { tokens, prefixes, cache_minimum }
    }

    /// Makes a prompt that is known only by the hash and the length of some prefixes, shortest
    /// first. The last of them are breakpoints, as many as a request may have.
    pub fn of_prefixes(
        tokens: u64,
        prefixes: impl Iterator<Item = (u64, u64)>,
        cache_minimum: u64,
    ) -> Prompt {
        let whole = prefixes.take_while(|&(_, length)| length <= tokens).enumerate();
        let breakpoint = Some(Ttl::FiveMinutes);
        let marked =
            whole.map(|(position, (hash, tokens))| Prefix { hash, tokens, position, breakpoint });
        Prompt::new(tokens, marked.collect(), cache_minimum)
    }

    /// Returns all input tokens, cached or not.
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// Returns the tokens that no cache could hold, which are all of them if there is no
    /// breakpoint.
    pub fn after_last_breakpoint(&self) -> u64 {
        self.tokens - self.prefixes.last().map_or(0, |prefix| prefix.tokens)
    }

    pub(crate) fn last_breakpoint(&self) -> Option<Ttl> {
        self.prefixes.last()?.breakpoint
    }

    /// Returns the same prompt with another size. Each prefix keeps its share.
    pub fn scaled_to(mut self, tokens: u64) -> Prompt {
        for prefix in &mut self.prefixes {
            let scaled = u128::from(prefix.tokens) * u128::from(tokens);
            prefix.tokens = (scaled / u128::from(self.tokens.max(1))) as u64;
        }
        Prompt { tokens, ..self }
    }

    /// Returns the prefixes that a read tests and that are long enough to be cached, shortest
    /// first.
    pub(crate) fn cacheable(&self) -> &[Prefix] {
        &self.prefixes[self.prefixes.partition_point(|prefix| prefix.tokens < self.cache_minimum)..]
    }
}
