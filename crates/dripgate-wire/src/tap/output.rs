//! Estimates output tokens from a stream's deltas, which carry no counts.
//!
//! The estimate is a constant for the reply, plus a weight for each character and each tool call.
//! It only grows, and it is kept in thousandths of a token so that short deltas are not rounded
//! away. The weights were fitted to recorded streams, for each tokenizer.

use std::{iter, mem};

use memchr::{memchr, memchr2};

use crate::catalog::Tokenizer;
use crate::estimate::TermCounts;

/// What each thing in a stream weighs, in thousandths of a token.
struct Weights {
    reply: u64,
    text_char: u64,
    json_char: u64,
    tool_call: u64,
}

const OLDER: Weights = Weights { reply: 14_000, text_char: 217, json_char: 323, tool_call: 26_000 };
const NEWER: Weights = Weights { reply: 22_000, text_char: 333, json_char: 385, tool_call: 14_000 };

/// The recorded streams are nearly all English, so this weight comes from recorded prompts.
/// Counted by the character, Chinese would be taken for a fifth of its tokens.
const NON_ASCII_BYTE: u64 = 340;

fn weights_of(tokenizer: Tokenizer) -> &'static Weights {
    match tokenizer {
        Tokenizer::Older => &OLDER,
        Tokenizer::Newer => &NEWER,
    }
}

/// Returns the length of the ASCII text for which a reply is estimated at `tokens`.
pub fn text_length(tokenizer: Tokenizer, tokens: u64) -> u64 {
    let weights = weights_of(tokenizer);
    tokens.saturating_mul(1_000).saturating_sub(weights.reply) / weights.text_char
}

pub(super) struct OutputEstimate {
    weights: &'static Weights,
    millitokens: u64,
    tokenizer: Tokenizer,
    /// This counts the bytes of thinking that have been shown since the last signature.
    thinking_bytes: usize,
}

impl OutputEstimate {
    pub fn new(tokenizer: Tokenizer) -> OutputEstimate {
        OutputEstimate {
            weights: weights_of(tokenizer),
            millitokens: 0,
            tokenizer,
            thinking_bytes: 0,
        }
    }

    pub fn tokens(&self) -> u64 {
        match self.millitokens {
            0 => 0,
            seen => (self.weights.reply + seen) / 1_000,
        }
    }

    pub fn add_tool_call(&mut self) {
        self.millitokens += self.weights.tool_call;
    }

    /// Takes the data of a `content_block_delta`. Nearly every event is one, so it is only skimmed.
    pub fn add_delta(&mut self, json: &[u8]) {
        for (key, text) in string_members(json) {
            if key == b"signature" {
                return self.add_signature(text.len());
            }
            if key == b"thinking" {
                self.thinking_bytes = self.thinking_bytes.saturating_add(text.len());
            }
            let per_char = match key {
                // `content` is the summary that compaction writes.
                b"text" | b"thinking" | b"content" => self.weights.text_char,
                b"partial_json" => self.weights.json_char,
                _ => continue,
            };
            return self.add_text(text, per_char);
        }
    }

    /// Takes the data of a chat chunk, which may have several choices and several tool calls.
    pub fn add_chat_chunk(&mut self, json: &[u8]) {
        for (key, text) in string_members(json) {
            match key {
                b"content" | b"refusal" | b"reasoning" | b"reasoning_content" | b"transcript" => {
                    self.add_text(text, self.weights.text_char);
                }
                b"arguments" => self.add_text(text, self.weights.json_char),
                // Only the first chunk of a call names its function.
                b"name" => self.add_tool_call(),
                _ => {}
            }
        }
    }

    fn add_text(&mut self, text: &[u8], per_char: u64) {
        let non_ascii = text.iter().filter(|byte| !byte.is_ascii()).count();
        let ascii = unescaped_len(text).saturating_sub(non_ascii);
        self.millitokens += ascii as u64 * per_char + non_ascii as u64 * NON_ASCII_BYTE;
    }

    /// Adds the thinking that was left out or summarized, which only its signature gives away.
    fn add_signature(&mut self, bytes: usize) {
        let mut counts = TermCounts::default();
        counts.add_signature(bytes, mem::take(&mut self.thinking_bytes));
        self.millitokens += counts.tokens(self.tokenizer) * 1_000;
    }
}

/// Lists each `"key": "value"` pair at any depth, with its escapes as they are.
fn string_members(mut json: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    iter::from_fn(move || {
        loop {
            let key = take_string(&mut json)?;
            let value = json.trim_ascii_start().strip_prefix(b":");
            if value.is_some_and(|value| value.trim_ascii_start().starts_with(b"\"")) {
                return Some((key, take_string(&mut json)?));
            }
        }
    })
}

/// Moves past the next string, and returns what is between its quotes.
fn take_string<'a>(json: &mut &'a [u8]) -> Option<&'a [u8]> {
    let inside = &json[memchr(b'"', json)? + 1..];
    let mut end = 0;
    loop {
        end += memchr2(b'"', b'\\', inside.get(end..)?)?;
        if inside[end] == b'"' {
            *json = &inside[end + 1..];
            return Some(&inside[..end]);
        }
        end += 2;
    }
}

/// Returns the length of a string, with each escape counted as one.
fn unescaped_len(mut text: &[u8]) -> usize {
    let mut len = 0;
    while let Some(backslash) = memchr(b'\\', text) {
        len += backslash + 1;
        let escape = if text.get(backslash + 1) == Some(&b'u') { 6 } else { 2 };
        text = text.get(backslash + escape..).unwrap_or_default();
    }
    len + text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millitokens(delta: &str) -> u64 {
        let mut estimate = OutputEstimate::new(Tokenizer::Older);
        estimate.add_delta(format!(r#"{{"p":"text","index":0,"delta":{{{delta}}}  }}"#).as_bytes());
        estimate.millitokens
    }

    #[test]
    fn counts_characters_and_not_their_escapes() {
        assert_eq!(millitokens(r#""text" : "a\n\"\u0007\\""#), 5 * OLDER.text_char);
        assert_eq!(millitokens(r#""partial_json":"{\"text\": 1}""#), 11 * OLDER.json_char);
        assert_eq!(millitokens(r#""thinking":"a語""#), OLDER.text_char + 3 * NON_ASCII_BYTE);
    }

    #[test]
    fn a_long_signature_stands_for_the_thinking_that_was_not_shown() {
        let signature = format!(r#""signature":"{}""#, "x".repeat(40_300));
        assert!((4_000_000..8_000_000).contains(&millitokens(&signature)));

        let mut estimate = OutputEstimate::new(Tokenizer::Older);
        estimate.add_delta(format!(r#"{{"thinking":"{}"}}"#, "x".repeat(30_000)).as_bytes());
        estimate.add_delta(format!("{{{signature}}}").as_bytes());
        assert_eq!(estimate.millitokens, 30_000 * OLDER.text_char);
    }

    #[test]
    fn short_signatures_and_citations_are_not_output() {
        assert_eq!(millitokens(r#""type":"signature_delta","signature":"abc""#), 0);
        assert_eq!(millitokens(r#""citation":{"cited_text":"say \"text\": \"x\""}"#), 0);
    }
}
