//! Reads the responses of an HTTP Archive. Its requests, which hold keys and prompts, are skipped.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use super::reply::{Location, Reply};
use super::{Error, paste};

/// Only this many bytes of a body are searched for its error, as errors are short.
const MAX_BODY: usize = 4 << 10;

#[derive(Deserialize)]
struct Archive {
    log: Log,
}

#[derive(Deserialize)]
struct Log {
    entries: Vec<HarEntry>,
}

#[derive(Deserialize)]
struct HarEntry {
    response: Option<Response>,
}

#[derive(Deserialize)]
struct Response {
    /// The HTTP status, or 0 or -1 if no reply came.
    status: i64,
    #[serde(default)]
    headers: Vec<Header>,
    #[serde(default)]
    content: Content,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
struct Content {
    text: Option<String>,
    encoding: Option<String>,
}

pub fn is_har(text: &str) -> bool {
    let start: String = text.chars().filter(|c| !c.is_whitespace()).take(8).collect();
    start == r#"{"log":{"#
}

pub fn replies(text: &str) -> Result<Vec<Reply>, Error> {
    // The parser's own message is dropped, because it may quote the file.
    let broken =
        |error: serde_json::Error| Error::BrokenHar { line: error.line(), column: error.column() };
    let archive: Archive = serde_json::from_str(text).map_err(broken)?;
    let entries = archive.log.entries.into_iter().zip(1..);
    Ok(entries.filter_map(|(entry, number)| entry.response?.reply(number)).collect())
}

impl Response {
    fn reply(self, number: u64) -> Option<Reply> {
        let status =
            u16::try_from(self.status).ok().filter(|status| (200..600).contains(status))?;
        let body = format!("\n{}", self.content.decoded());
        // In a successful reply only an error event counts, because the rest is the model's answer.
        let error = match status {
            400.. => body.as_str(),
            _ => body.rsplit_once("\nevent: error").map_or("", |(_, event)| event),
        };
        let found = paste::replies(&format!("HTTP {status}\n{}", head(error))).ok()?;
        let mut reply = Reply { location: Location::HarEntry(number), ..found.into_iter().next()? };
        for Header { name, value } in &self.headers {
            if let Some(name) = Reply::header_name(name) {
                reply.set_header(name, value);
            }
        }
        Some(reply)
    }
}

fn head(body: &str) -> &str {
    &body[..body.floor_char_boundary(MAX_BODY)]
}

impl Content {
    fn decoded(&self) -> Cow<'_, str> {
        let text = self.text.as_deref().unwrap_or_default();
        if self.encoding.as_deref() != Some("base64") {
            return text.into();
        }
        let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned().into()
    }
}
