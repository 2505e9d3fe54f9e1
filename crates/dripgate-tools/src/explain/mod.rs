//! Says why requests were throttled, from what people have at hand.
//!
//! `paste` and `har` rebuild replies, which the gateway's own classifier then judges. Where it
//! has no answer, `wordings` may. `log` reads the verdicts of a request log. No reader copies free
//! text to the output, so a key or a prompt in the input stays there.

mod evidence;
mod grouping;
mod har;
mod log;
mod paste;
mod reply;
mod report;
#[cfg(test)]
mod tests;
mod wordings;

use std::io::{self, BufReader, Read};

use dripgate_core::Verdict;

use self::grouping::ReplyGroups;
pub use self::log::Pattern;

/// The most that is read of anything but a request log, which is streamed.
const MAX_BYTES: u64 = 64 << 20;
/// A request log is recognized by this many bytes at the start of the input.
const HEAD_BYTES: u64 = 64 << 10;
const MAX_FINDINGS: usize = 50;
const RESHAPED_LOG: &str = "This looks like a request log that was reshaped. Give it as it was \
                            written, one object a line, to see its episodes.";

#[derive(Debug, Default, PartialEq)]
pub struct Explanation {
    /// The reasons for throttling. There are none if nothing was throttled.
    pub findings: Vec<Finding>,
    /// What else the input held, and what was left out.
    pub notes: Vec<String>,
}

/// The requests that were throttled for one reason.
#[derive(Debug, PartialEq)]
pub struct Finding {
    pub verdict: Verdict,
    pub count: u64,
    /// How the throttling went over time, which only a request log shows.
    pub pattern: Option<Pattern>,
    pub evidence: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is over {} MiB, which only a request log may be; pass a part", MAX_BYTES >> 20)]
    TooLong,
    #[error("it holds more than {0}; pass a part")]
    TooMany(String),
    #[error("it is a broken HAR file, at line {line}, column {column}")]
    BrokenHar { line: usize, column: usize },
    #[error(
        "it holds no reply or error that I know. Give UTF-8 text: the output of `curl -i`, an \
         exception, an error body, a HAR file or a request log"
    )]
    NothingFound,
}

/// Explains `input`. It touches nothing else, so on a byte slice it is a pure function.
pub fn explain(mut input: impl Read) -> Result<Explanation, Error> {
    let mut bytes = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    if log::is_log(&bytes) {
        return log::explain(BufReader::new(bytes.chain(input)));
    }
    input.take(MAX_BYTES + 1 - HEAD_BYTES).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Error::TooLong);
    }
    let text = String::from_utf8_lossy(&bytes);
    let text = text.trim_start_matches('\u{feff}');
    let replies = if har::is_har(text) { har::replies(text)? } else { paste::replies(text)? };
    if replies.is_empty() {
        return Err(Error::NothingFound);
    }
    let mut groups = ReplyGroups::default();
    for reply in &replies {
        groups.add(reply);
    }
    let mut explanation = groups.finish();
    if text.contains("\"waited_ms\"") {
        explanation.notes.push(RESHAPED_LOG.to_owned());
    }
    Ok(explanation)
}
