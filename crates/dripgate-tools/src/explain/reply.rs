//! A reply, as far as the input lets it be rebuilt.

use std::fmt;

use dripgate_core::{Origin, Throttle, Verdict};
use dripgate_wire::classify::classify;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::json;

use dripgate_wire::format::grouped;

pub const VERDICT_HEADER: &str = "dripgate-verdict";
/// A real reply has about twenty that bear on limits.
const MAX_HEADERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Line(u64),
    /// Of a HAR file.
    Entry(u64),
}

#[derive(Debug)]
pub struct Reply {
    pub place: Place,
    pub status: Option<u16>,
    /// The status that goes with the error's type or wording.
    pub implied: Option<u16>,
    pub headers: HeaderMap,
    pub kind: Option<&'static str>,
    pub code: Option<&'static str>,
    pub message: String,
}

impl Reply {
    pub fn at(place: Place) -> Reply {
        let (status, implied, headers, kind, code, message) = Default::default();
        Reply { place, status, implied, headers, kind, code, message }
    }

    /// The header of this name, if it bears on limits. No other is kept.
    pub fn header_name(name: &str) -> Option<HeaderName> {
        let named = ["retry-after", "retry-after-ms", "x-should-retry", VERDICT_HEADER];
        let opens = |start: &str| {
            name.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start))
        };
        let is_kept = named.iter().any(|known| known.eq_ignore_ascii_case(name))
            || opens("anthropic-ratelimit-")
            || opens("anthropic-fast-");
        is_kept.then(|| name.parse().ok()).flatten()
    }

    pub fn set_header(&mut self, name: HeaderName, value: &str) {
        if let Ok(value) = HeaderValue::from_str(value.trim())
            && self.headers.len() < MAX_HEADERS
        {
            self.headers.insert(name, value);
        }
    }

    /// An error event in a stream comes under a 200.
    pub fn failed_mid_stream(&self) -> bool {
        self.status.is_some_and(|status| status < 400) && self.kind.is_some()
    }

    /// The status by which it is judged. With none at all, it is no reply.
    pub fn judged_status(&self) -> Option<u16> {
        let by_headers = (!self.headers.is_empty()).then(|| {
            let asks_to_wait = self.headers.contains_key("retry-after");
            if asks_to_wait || self.stated_verdict().is_some() { 429 } else { 200 }
        });
        self.status.filter(|_| !self.failed_mid_stream()).or(self.implied).or(by_headers)
    }

    pub fn throttle(&self) -> Option<Throttle> {
        let details = json!({"error_code": self.code});
        let error = json!({"type": self.kind, "message": self.message, "details": details});
        let status = StatusCode::from_u16(self.judged_status()?).ok()?;
        classify(status, &self.headers, json!({"error": error}).to_string().as_bytes())
    }

    /// What a gateway made of it, knowing more than the reply shows.
    pub fn stated_verdict(&self) -> Option<Verdict> {
        Verdict::parse(self.headers.get(VERDICT_HEADER)?.to_str().ok()?)
    }

    pub fn verdict(&self, throttle: Option<&Throttle>) -> Option<Verdict> {
        let is_ours = self.message.contains("Refused by dripgate");
        let origin = if is_ours { Origin::Gateway } else { Origin::Upstream };
        self.stated_verdict().or(throttle.map(|read| Verdict { origin, ..read.verdict() }))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Place::Line(number) => write!(f, "line {}", grouped(number)),
            Place::Entry(number) => write!(f, "entry {}", grouped(number)),
        }
    }
}
