//! Estimates what server tools add to a stream's bill, which it reports only at its end.
//!
//! After each round of tool results the model reads its whole context again: the prompt, its own
//! output and every result so far. So the input grows with the square of the rounds. We assume that
//! a request which uses the prompt cache reads that context from the cache, and writes what is new.

use dripgate_core::Tokens;

use crate::usage::Usage;

/// A result has this many tokens for each thousand bytes of its event. Recorded streams have 310
/// for a web search, and 270 for an MCP tool's text.
const TOKENS_PER_1000_BYTES: u64 = 300;

#[derive(Default)]
pub(super) struct ServerToolWork {
    web_searches: u64,
    /// This counts the times that the model has read its context again.
    rounds: u64,
    /// These are the tokens of all results.
    results: u64,
    /// This is the output that came before the latest round.
    output: u64,
    /// This sums, over the rounds, the results and the output that earlier rounds had already read.
    read_again: u64,
    /// The latest block was a result. Results that come together are read in one round.
    is_in_round: bool,
}

impl ServerToolWork {
    /// Notes a result whose event has `bytes`, which comes after `output` tokens.
    pub fn add_result(&mut self, bytes: usize, output: u64) {
        if !self.is_in_round {
            self.is_in_round = true;
            self.rounds += 1;
            self.read_again = self.read_again.saturating_add(self.results + self.output);
            self.output = output;
        }
        self.results += bytes as u64 * TOKENS_PER_1000_BYTES / 1_000;
    }

    pub fn add_web_search(&mut self) {
        self.web_searches += 1;
    }

    /// Notes a block that the model wrote itself.
    pub fn end_round(&mut self) {
        self.is_in_round = false;
    }

    /// Returns the usage of a stream's `start` with this work added, or `None` if there was none.
    pub fn added_to(&self, start: &Usage) -> Option<Usage> {
        if self.rounds == 0 {
            return None;
        }
        let prompt = start.tokens();
        let old = prompt.prompt().saturating_mul(self.rounds).saturating_add(self.read_again);
        let old = old.min(Tokens::MAX);
        let new = (self.results + self.output).min(Tokens::MAX);
        let more = if prompt.cache_read > 0 || prompt.cache_write > 0 {
            Tokens { cache_read: old, cache_write: new, ..Tokens::default() }
        } else {
            Tokens { input: old + new, ..Tokens::default() }
        };
        let mut usage = start.clone();
        usage.add_tokens(more, 0);
        usage.web_searches = usage.web_searches.max(self.web_searches);
        Some(usage)
    }
}
