//! Hides the chunk of usage from a caller who has not asked for it.
//!
//! That chunk has no choices, and many programs read the first choice of every chunk.

use bytes::Bytes;
use memchr::memchr_iter;

use super::chat::Chunk;
use super::shapes::parse;
use super::sse::{Event, IDLE_CAPACITY, MAX_EVENT, is_blank};

/// Passes a stream's events on whole, byte for byte, and drops those that hold only usage.
#[derive(Default)]
pub struct UsageChunkFilter {
    /// These bytes are the start of an event that is not finished.
    held: Vec<u8>,
    /// The last line of `held` starts here.
    line_start: usize,
}

impl UsageChunkFilter {
    /// Returns the events that `chunk` completes. A chunk may end anywhere.
    pub fn feed(&mut self, chunk: &[u8]) -> Bytes {
        let searched = self.held.len();
        self.held.extend_from_slice(chunk);
        let mut passed = Vec::new();
        let mut event_start = 0;
        for line_end in memchr_iter(b'\n', chunk).map(|at| searched + at) {
            if is_blank(&self.held[self.line_start..line_end]) {
                let event = &self.held[event_start..=line_end];
                if !holds_only_usage(event) {
                    passed.extend_from_slice(event);
                }
                event_start = line_end + 1;
            }
            self.line_start = line_end + 1;
        }
        self.held.drain(..event_start);
        self.line_start -= event_start;
        if event_start > 0 {
            self.held.shrink_to(IDLE_CAPACITY);
        }
        // An event this long is not the chunk of usage, and holding it would take unbounded memory.
        if self.held.len() > MAX_EVENT {
            passed.extend_from_slice(&self.finish());
        }
        passed.into()
    }

    /// Returns what is left of an unfinished event.
    pub fn finish(&mut self) -> Bytes {
        std::mem::take(self).held.into()
    }
}

fn holds_only_usage(event: &[u8]) -> bool {
    let chunk = Event::parse(event).and_then(|event| parse::<Chunk>(&event.data));
    let Some(chunk) = chunk else { return false };
    chunk.usage.is_some() && chunk.error.is_none() && chunk.choices.unwrap_or_default().is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chunk_of_usage_is_dropped_wherever_the_stream_is_cut() {
        let before = ": comment\n\ndata: {\"choices\":[]}\n\n\
                      data: {\"error\":{},\"usage\":{\"prompt_tokens\":1}}\n\n\
                      data: {\"choices\":[{}],\"usage\":{\"prompt_tokens\":1}}\r\n\r\n";
        let usage = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":1}}\n\n";
        let stream = format!("{before}{usage}data: [DONE]");
        for step in 1..=stream.len() {
            let mut filter = UsageChunkFilter::default();
            let pieces = stream.as_bytes().chunks(step);
            let mut passed: Vec<u8> = pieces.flat_map(|piece| filter.feed(piece)).collect();
            passed.extend(filter.finish());
            assert_eq!(String::from_utf8(passed).unwrap(), format!("{before}data: [DONE]"));
        }
    }

    #[test]
    fn an_endless_event_is_not_held() {
        let mut filter = UsageChunkFilter::default();
        assert_eq!(filter.feed(&vec![b'x'; MAX_EVENT + 1]).len(), MAX_EVENT + 1);
    }
}
