//! Rebuilds replies from pasted text: terminal output, exceptions, bodies and application logs.

mod clues;
mod vocabulary;

use dripgate_wire::classify::known_phrase;

use self::clues::{Clue, words};
use super::Error;
use super::reply::{Place, Reply};

/// Each message is searched for wording, and they can overlap, so this bounds the time.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
const MAX_REPLIES: usize = 100_000;

pub fn replies(text: &str) -> Result<Vec<Reply>, Error> {
    let text = plain(text);
    let (mut pile, mut start, mut message_bytes) = (Pile::default(), 0, 0);
    let mut last_message = "";
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        if line.starts_with(['{', '[']) && pile.draft.as_ref().is_some_and(Draft::has_message) {
            pile.close();
        }
        for word in words(&text, start..start + line.len()) {
            let Some(clue) = word.clue() else { continue };
            message_bytes += clue.message().map_or(0, str::len);
            if message_bytes > MAX_MESSAGE_BYTES || pile.done.len() > MAX_REPLIES {
                return Err(Error::TooMany("100,000 replies or 32 MiB of messages".into()));
            }
            match clue {
                // Words within a message are not the start of another.
                Clue::Opening(status, _) if word.is_within(last_message) => pile.imply(status),
                clue => {
                    last_message = clue.message().unwrap_or(last_message);
                    pile.add(clue, number);
                }
            }
        }
        start += line.len();
    }
    pile.close();
    Ok(pile.done)
}

/// Without a terminal's colours, an editor's curly quotes, or the escapes of nested strings.
fn plain(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\u{1b}' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| c.is_ascii_digit() || *c == ';').is_some() {}
                chars.next_if(char::is_ascii_alphabetic);
            }
            '\\' if chars.next_if(|c| "nrt".contains(*c)).is_some() => out.push(' '),
            '\\' => {}
            '“' | '”' => out.push('"'),
            '‘' | '’' => out.push('\''),
            '\u{a0}' => out.push(' '),
            '\r' if chars.peek() == Some(&'\n') => {}
            '\r' => out.push('\n'),
            _ => out.push(c),
        }
    }
    out
}

#[derive(Default)]
struct Pile {
    done: Vec<Reply>,
    draft: Option<Draft>,
}

impl Pile {
    fn add(&mut self, clue: Clue, line: u64) {
        if self.draft.as_ref().is_some_and(|draft| draft.is_ended_by(&clue, line)) {
            self.close();
        }
        self.draft.get_or_insert_with(|| Draft::at(line)).take(clue, line);
    }

    fn imply(&mut self, status: u16) {
        if let Some(draft) = &mut self.draft {
            draft.reply.implied.get_or_insert(status);
        }
    }

    fn close(&mut self) {
        let reply = self.draft.take().map(|draft| draft.reply);
        self.done.extend(reply.filter(|reply| reply.judged_status().is_some()));
    }
}

/// A reply that may have more to come.
struct Draft {
    reply: Reply,
    /// Where its message was last given.
    message_line: Option<u64>,
    /// Its message has wording that the classifier knows.
    is_telling: bool,
    has_body: bool,
    /// Where a field gave its status.
    status_line: Option<u64>,
}

impl Draft {
    fn at(line: u64) -> Draft {
        let (message_line, is_telling, has_body, status_line) = Default::default();
        let reply = Reply::at(Place::Line(line));
        Draft { reply, message_line, is_telling, has_body, status_line }
    }

    fn has_message(&self) -> bool {
        self.message_line.is_some()
    }

    /// One error is often printed several ways at once, so only a repeat of the same way, or a
    /// contradiction, begins another.
    fn is_ended_by(&self, clue: &Clue, line: u64) -> bool {
        let reply = &self.reply;
        let differs = |known: Option<u16>, status: u16| known.is_some_and(|known| known != status);
        let is_later = self.message_line.is_some_and(|at| at < line);
        match *clue {
            Clue::StatusLine(_) => true,
            Clue::Headline(status, _) => is_later || differs(reply.status, status),
            // A prompt or an answer may begin like an error.
            Clue::Opening(..) if reply.status.is_some_and(|status| status < 400) => false,
            Clue::Opening(status, text) => {
                let is_repeat = self.has_body && reply.message.starts_with(text.trim());
                is_later && !is_repeat || differs(reply.status, status) && self.has_message()
            }
            Clue::Status(status) => {
                differs(reply.status, status) || self.status_line.is_some_and(|at| at < line)
            }
            Clue::NumericCode(status) => differs(reply.status, status),
            Clue::Envelope => self.has_body,
            Clue::Message(_) => self.has_body && is_later,
            Clue::Kind(_, status) => reply.kind.is_some() && differs(reply.implied, status),
            Clue::Code(code) => reply.code.is_some_and(|known| known != code),
            Clue::Header(ref name, _) => reply.headers.contains_key(name),
        }
    }

    fn take(&mut self, clue: Clue, line: u64) {
        match clue {
            Clue::StatusLine(status) | Clue::NumericCode(status) => {
                self.reply.status = Some(status)
            }
            Clue::Headline(status, text) => {
                self.reply.status = Some(status);
                self.offer(text, line);
            }
            Clue::Opening(..) if self.reply.status.is_some_and(|status| status < 400) => {}
            Clue::Opening(status, text) => {
                self.reply.implied.get_or_insert(status);
                self.offer(text, line);
            }
            Clue::Status(status) => {
                (self.reply.status, self.status_line) = (Some(status), Some(line))
            }
            Clue::Envelope => {}
            Clue::Message(text) => {
                self.has_body = true;
                self.offer(text, line);
            }
            Clue::Kind(kind, status) => {
                (self.reply.kind, self.reply.implied) = (Some(kind), Some(status));
            }
            Clue::Code(code) => {
                self.reply.code = Some(code);
                self.reply.implied.get_or_insert(429);
            }
            Clue::Header(name, value) => self.reply.set_header(name, value),
        }
    }

    /// Of several messages, keeps the first that tells something.
    fn offer(&mut self, text: &str, line: u64) {
        if !self.is_telling {
            self.reply.message = text.split_whitespace().collect::<Vec<_>>().join(" ");
            self.is_telling = known_phrase(&self.reply.message).is_some();
        }
        self.message_line = Some(line);
    }
}
