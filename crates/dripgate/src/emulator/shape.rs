//! What every protocol's made-up answer has: its parts, and its text.

use std::mem;

use bytes::Bytes;
use dripgate_wire::catalog::Tokenizer;
use dripgate_wire::tap::text_length;

const SENTENCE: &str = "This answer is made up by the emulator and means little. ";
/// A longer piece says no more, which bounds a reply whatever count it claims.
const LONGEST_PIECE: u64 = 5_000;

/// An answer as one protocol spells it: whole, or as server-sent events.
pub(super) trait Shape: Send + Sync {
    fn id(&self) -> &str;

    fn whole(&self, text: &str) -> String;

    /// The events before the first text.
    fn opening(&self) -> Bytes;

    fn delta(&self, text: &str) -> Bytes;

    /// The events after the last text.
    fn closing(&self) -> Bytes;
}

/// The text of an answer, piece by piece.
pub(super) struct FillerText {
    tokenizer: Tokenizer,
    /// The length of the text so far.
    length: u64,
}

impl FillerText {
    pub fn new(tokenizer: Tokenizer) -> FillerText {
        FillerText { tokenizer, length: 0 }
    }

    /// The next text, which brings the reply to `tokens` by the gateway's live estimate.
    pub fn up_to(&mut self, tokens: u64) -> String {
        // The estimate's fixed part would leave a very short reply empty.
        let length = text_length(self.tokenizer, tokens).max(tokens);
        let from = mem::replace(&mut self.length, length);
        let piece = from..length.min(from + LONGEST_PIECE);
        piece.map(|at| char::from(SENTENCE.as_bytes()[at as usize % SENTENCE.len()])).collect()
    }
}
