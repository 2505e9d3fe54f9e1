//! Reads a batch's results, which are JSON lines.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::hash_of_custom_id;
use crate::objects::ObjectId;
use crate::tap;
use crate::usage::Usage;

/// A line holds one reply, so it has the same bound as a reply that the tap reads.
const LONGEST_LINE: usize = tap::MAX_JSON_REPLY;

/// The result of one request.
#[derive(Debug, PartialEq, Eq)]
pub struct ResultLine {
    /// This is the [hash](hash_of_custom_id) of the request's `custom_id`, if that could be read.
    pub custom_id: Option<u64>,
    pub outcome: LineOutcome,
}

#[derive(Debug, PartialEq, Eq)]
pub enum LineOutcome {
    Succeeded {
        usage: Usage,
        made: Vec<ObjectId>,
    },
    /// The request failed, was cancelled or has expired.
    Free,
    /// The request may have been billed, and its line does not say for what.
    Unreadable,
}

#[derive(Default)]
pub struct ResultSplitter {
    line: Vec<u8>,
    is_too_long: bool,
}

#[derive(Deserialize)]
struct LineFields<'a> {
    #[serde(borrow)]
    custom_id: Cow<'a, str>,
    #[serde(borrow)]
    result: ResultFields<'a>,
}

#[derive(Deserialize)]
struct ResultFields<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
}

impl ResultSplitter {
    /// Shows each line that `chunk` completes to `take`.
    pub fn feed(&mut self, mut chunk: &[u8], mut take: impl FnMut(ResultLine)) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            self.append(&chunk[..end]);
            self.finish(&mut take);
            chunk = &chunk[end + 1..];
        }
        self.append(chunk);
    }

    /// Ends the open line. The last line of the results need not end with a line break.
    pub fn finish(&mut self, take: impl FnOnce(ResultLine)) {
        if std::mem::take(&mut self.is_too_long) {
            take(UNREADABLE);
        } else if !self.line.trim_ascii().is_empty() {
            take(read_line(&self.line).unwrap_or(UNREADABLE));
        }
        self.line.clear();
    }

    fn append(&mut self, bytes: &[u8]) {
        self.is_too_long |= self.line.len() + bytes.len() > LONGEST_LINE;
        if !self.is_too_long {
            self.line.extend_from_slice(bytes);
        }
    }
}

const UNREADABLE: ResultLine = ResultLine { custom_id: None, outcome: LineOutcome::Unreadable };

fn read_line(line: &[u8]) -> Option<ResultLine> {
    let LineFields { custom_id, result } = serde_json::from_slice(line).ok()?;
    let outcome = match (result.kind, result.message) {
        ("errored" | "canceled" | "expired", _) => LineOutcome::Free,
        (_, Some(message)) => match tap::read_message(message.get().as_bytes()) {
            (Some(usage), made) => LineOutcome::Succeeded { usage, made },
            (None, _) => LineOutcome::Unreadable,
        },
        (_, None) => LineOutcome::Unreadable,
    };
    Some(ResultLine { custom_id: Some(hash_of_custom_id(&custom_id)), outcome })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_is_read_however_the_results_are_cut() {
        let results = [
            r#"{"custom_id":"a","result":{"type":"succeeded","message":{"usage":{"output_tokens":7}}}}"#,
            "",
            r#"{"custom_id":"b","result":{"type":"expired"}}"#,
            r#"{"custom_id":"c","result":{"type":"succeeded","message":{}}}"#,
            "junk",
        ]
        .join("\r\n");
        for chunk_length in [1, 10, 1_000] {
            let mut splitter = ResultSplitter::default();
            let mut lines = Vec::new();
            for chunk in results.as_bytes().chunks(chunk_length) {
                splitter.feed(chunk, |line| lines.push(line));
            }
            splitter.finish(|line| lines.push(line));
            let LineOutcome::Succeeded { usage, .. } = &lines[0].outcome else {
                panic!("{lines:?}")
            };
            assert_eq!(usage.tokens().output, 7);
            let line = |id, outcome| ResultLine { custom_id: Some(hash_of_custom_id(id)), outcome };
            assert_eq!(
                lines[1..],
                [line("b", LineOutcome::Free), line("c", LineOutcome::Unreadable), UNREADABLE]
            );
        }
    }
}
