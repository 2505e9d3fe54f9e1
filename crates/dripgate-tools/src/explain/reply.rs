//! A reply, as far as the input lets it be rebuilt.

use std::fmt;

use dripgate_core::{Cause, Origin, Throttle, Verdict};
use dripgate_wire::classify::classify;
use dripgate_wire::format::grouped;
use dripgate_wire::refusal::{GATEWAY_SIGNATURE, detail_in};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::json;

use super::wordings::Wording;

pub const VERDICT_HEADER: &str = "dripgate-verdict";
/// A real reply has about twenty headers that bear on limits, so this bound loses none.
const MAX_HEADERS: usize = 64;

/// Where in the input a reply begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Line(u64),
    HarEntry(u64),
}

#[derive(Debug)]
pub struct Reply {
    pub location: Location,
    pub status: Option<u16>,
    /// The status that goes with the error's type or wording.
    pub implied_status: Option<u16>,
    pub headers: HeaderMap,
    /// The error's `type`.
    pub kind: Option<&'static str>,
    /// The error's `details.error_code`.
    pub code: Option<&'static str>,
    pub message: String,
    /// A known wording in the message or in the text around it, for when the classifier names no cause.
    pub wording: Option<Wording>,
}

impl Reply {
    pub fn at(location: Location) -> Reply {
        Reply {
            location,
            status: None,
            implied_status: None,
            headers: HeaderMap::new(),
            kind: None,
            code: None,
            message: String::new(),
            wording: None,
        }
    }

    /// Parses the name of a header that bears on limits. No other is kept, as it may hold a key.
    pub fn header_name(name: &str) -> Option<HeaderName> {
        let named = ["retry-after", "retry-after-ms", "x-should-retry", VERDICT_HEADER];
        let opens = |start: &str| {
            name.get(..start.len()).is_some_and(|head| head.eq_ignore_ascii_case(start))
        };
        let is_kept = named.iter().any(|known| known.eq_ignore_ascii_case(name))
            || opens("anthropic-ratelimit-")
            || opens("anthropic-fast-");
        if is_kept { name.parse().ok() } else { None }
    }

    pub fn set_header(&mut self, name: HeaderName, value: &str) {
        if let Ok(value) = HeaderValue::from_str(value.trim())
            && self.headers.len() < MAX_HEADERS
        {
            self.headers.insert(name, value);
        }
    }

    /// Whether the reply is an error event in a stream, which comes after a status of 200.
    pub fn failed_mid_stream(&self) -> bool {
        self.status.is_some_and(|status| status < 400) && self.kind.is_some()
    }

    /// Returns the status by which the reply is judged: the one given, or else the one that its
    /// error implies, or else a guess from its headers. Without any of those it is not a reply.
    pub fn effective_status(&self) -> Option<u16> {
        if self.status.is_some() && !self.failed_mid_stream() {
            return self.status;
        }
        if self.implied_status.is_some() {
            return self.implied_status;
        }
        if self.headers.is_empty() {
            return None;
        }
        let asks_to_wait = self.headers.contains_key("retry-after");
        Some(if asks_to_wait || self.gateway_verdict().is_some() { 429 } else { 200 })
    }

    pub fn is_success(&self) -> bool {
        self.effective_status().is_some_and(|status| status < 400)
    }

    /// Whether the reply shows why it was throttled.
    pub fn names_cause(&self) -> bool {
        self.verdict(self.throttle().as_ref())
            .is_some_and(|verdict| verdict.cause != Cause::Unknown)
    }

    /// Rebuilds the error's body, so that the gateway's own classifier can judge it.
    pub fn throttle(&self) -> Option<Throttle> {
        let details = json!({"error_code": self.code});
        let error = json!({"type": self.kind, "message": self.message, "details": details});
        let status = StatusCode::from_u16(self.effective_status()?).ok()?;
        classify(status, &self.headers, json!({"error": error}).to_string().as_bytes())
    }

    /// Returns the verdict in a dripgate gateway's header. It outweighs the classifier's, because
    /// the gateway knew more than the reply shows.
    pub fn gateway_verdict(&self) -> Option<Verdict> {
        Verdict::parse(self.headers.get(VERDICT_HEADER)?.to_str().ok()?)
    }

    pub fn verdict(&self, throttle: Option<&Throttle>) -> Option<Verdict> {
        let is_ours = self.message.contains(GATEWAY_SIGNATURE);
        let origin = if is_ours { Origin::Gateway } else { Origin::Upstream };
        let classified = throttle.map(|throttle| Verdict { origin, ..throttle.verdict() });
        let named = classified.filter(|verdict| verdict.cause != Cause::Unknown);
        let verdict = self
            .gateway_verdict()
            .or(named)
            .or(self.wording.map(|wording| wording.verdict))
            .or(classified)?;
        let detail = detail_in(&self.message).filter(|_| verdict.origin == Origin::Gateway);
        Some(Verdict { detail, ..verdict })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Location::Line(number) => write!(f, "line {}", grouped(number)),
            Location::HarEntry(number) => write!(f, "entry {}", grouped(number)),
        }
    }
}
