//! Cuts a byte stream into server-sent events.

use std::borrow::Cow;
use std::mem;

use memchr::{memchr, memchr_iter};

/// Only this much of an event is read. Those that carry usage are a thousand times smaller.
pub(super) const MAX_EVENT: usize = 1 << 20;
/// Between events, a stream keeps at most this many bytes allocated.
pub(super) const IDLE_CAPACITY: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Event<'a> {
    /// The name is empty if there is no `event` line.
    pub name: &'a [u8],
    pub data: Cow<'a, [u8]>,
}

impl Event<'_> {
    /// Returns `None` for an event that has no data, such as a comment.
    pub(super) fn parse(mut lines: &[u8]) -> Option<Event<'_>> {
        let mut event = Event::default();
        while !lines.is_empty() {
            let (line, rest) = lines.split_at(memchr(b'\n', lines).map_or(lines.len(), |i| i + 1));
            lines = rest;
            if let Some(name) = line.strip_prefix(b"event:") {
                event.name = name.trim_ascii();
            } else if let Some(data) = line.strip_prefix(b"data:") {
                // The data is JSON, so the spaces and line ends around it can stay.
                if event.data.is_empty() {
                    event.data = Cow::Borrowed(data);
                } else {
                    event.data.to_mut().extend_from_slice(data);
                }
            }
        }
        (!event.data.is_empty()).then_some(event)
    }
}

/// The framer finds the blank lines that end events. An event that lies within one chunk is read in
/// place, without a copy.
#[derive(Default)]
pub(crate) struct Framer {
    /// These bytes are the start of an event that an earlier chunk left unfinished.
    carried: Vec<u8>,
    /// The last chunk ended within a line that is not blank.
    mid_line: bool,
}

impl Framer {
    pub fn feed(&mut self, chunk: &[u8], mut on_event: impl FnMut(Event<'_>)) {
        let mut event_start = 0;
        let mut line_start = 0;
        for line_end in memchr_iter(b'\n', chunk) {
            let continues_a_line = mem::take(&mut self.mid_line);
            if !continues_a_line && is_blank(&chunk[line_start..line_end]) {
                self.end_event(&chunk[event_start..line_end], &mut on_event);
                event_start = line_end + 1;
            }
            line_start = line_end + 1;
        }
        self.mid_line |= !is_blank(&chunk[line_start..]);
        self.carry(&chunk[event_start..]);
    }

    /// Reads a last event that lacks its blank line, because the tokens that it reports were used.
    pub fn finish(mut self, on_event: impl FnOnce(Event<'_>)) {
        self.end_event(&[], on_event);
    }

    fn end_event(&mut self, tail: &[u8], on_event: impl FnOnce(Event<'_>)) {
        let lines = if self.carried.is_empty() {
            &tail[..tail.len().min(MAX_EVENT)]
        } else {
            self.carry(tail);
            &self.carried
        };
        if let Some(event) = Event::parse(lines) {
            on_event(event);
        }
        self.carried.clear();
        self.carried.shrink_to(IDLE_CAPACITY);
    }

    fn carry(&mut self, bytes: &[u8]) {
        let room = MAX_EVENT - self.carried.len();
        self.carried.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

pub(super) fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|&byte| byte == b'\r')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_event_takes_bounded_memory_and_gives_it_back() {
        let mut framer = Framer::default();
        for _ in 0..8 {
            framer.feed(&vec![b'x'; MAX_EVENT / 2], |_| {});
        }
        assert_eq!(framer.carried.len(), MAX_EVENT);
        framer.feed(b"\n\n", |_| {});
        assert!(framer.carried.capacity() <= IDLE_CAPACITY);
    }

    #[test]
    fn an_event_within_a_chunk_is_not_copied() {
        let mut framer = Framer::default();
        let mut borrowed = 0;
        let chunk = b"event: a\ndata: 1\n\nevent: b\r\ndata: 2\r\n\r\n";
        framer.feed(chunk, |event| borrowed += u32::from(matches!(event.data, Cow::Borrowed(_))));
        assert_eq!((borrowed, framer.carried.capacity()), (2, 0));
    }
}
