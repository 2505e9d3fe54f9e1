//! Groups replies that were refused for the same reason, and counts those that were not.

use std::collections::BTreeMap;

use dripgate_core::{Cause, Verdict};
use dripgate_wire::catalog::Catalog;
use dripgate_wire::format::counted;
use http::StatusCode;

use super::evidence::evidence;
use super::reply::{Location, Reply};
use super::{Explanation, Finding, MAX_FINDINGS};

/// Replies with equal keys have one cause and one cure, so they make one finding.
#[derive(PartialEq)]
struct GroupKey {
    verdict: Verdict,
    model: Option<&'static str>,
    /// The limit that the message quotes.
    quoted_limit: Option<u64>,
}

struct Group {
    key: GroupKey,
    first_seen: Location,
    count: u64,
    /// The evidence of the group's first reply.
    evidence: Vec<String>,
}

#[derive(Default)]
pub struct ReplyGroups {
    groups: Vec<Group>,
    /// The number of throttles that came after the groups were full.
    left_out: u64,
    not_throttled: StatusCounts,
}

impl ReplyGroups {
    pub fn add(&mut self, reply: &Reply) {
        let throttle = reply.throttle();
        let Some(verdict) = reply.verdict(throttle.as_ref()) else {
            if let Some(status) = reply.effective_status() {
                self.not_throttled.add(status);
            }
            return;
        };
        // A ramp's limit changes with each minute, so it must not split a group.
        let quoted_limit = if verdict.cause == Cause::Acceleration {
            None
        } else {
            throttle.and_then(|throttle| throttle.stated)
        };
        let key = GroupKey { verdict, model: model(reply), quoted_limit };
        if let Some(group) = self.groups.iter_mut().find(|group| group.key == key) {
            group.count += 1;
        } else if self.groups.len() < MAX_FINDINGS {
            let evidence = evidence(reply, throttle.as_ref(), &verdict);
            self.groups.push(Group { key, first_seen: reply.location, count: 1, evidence });
        } else {
            self.left_out += 1;
        }
    }

    pub fn finish(self) -> Explanation {
        let findings = self.groups.into_iter().map(Group::into_finding).collect();
        let mut notes = self.not_throttled.notes();
        if self.left_out > 0 {
            let count = counted(self.left_out, "throttle");
            notes.push(format!("Left out, past the first {MAX_FINDINGS} findings: {count}."));
        }
        Explanation { findings, notes }
    }
}

impl Group {
    fn into_finding(self) -> Finding {
        let Group { key, first_seen, count, mut evidence } = self;
        let seen = match count {
            1 => format!("At {first_seen}"),
            _ => format!("Seen {}, first at {first_seen}", counted(count, "time")),
        };
        let model = key.model.map(|model| format!(", for {model}")).unwrap_or_default();
        evidence.insert(0, format!("{seen}{model}."));
        Finding { verdict: key.verdict, count, pattern: None, evidence }
    }
}

/// Returns the catalog's name for the model in a message, so that no free text is printed.
fn model(reply: &Reply) -> Option<&'static str> {
    let name = reply.message.split_once("model: ")?.1.split([')', ' ', ',']).next()?;
    Some(&Catalog::built_in().model(name)?.display_name)
}

/// Counts the replies that were not throttles, by their status.
#[derive(Default)]
pub struct StatusCounts(BTreeMap<u16, u64>);

impl StatusCounts {
    pub fn add(&mut self, status: u16) {
        *self.0.entry(status).or_default() += 1;
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (&status, &count) in &self.0 {
            let times =
                if count > 1 { format!(" ({})", counted(count, "time")) } else { String::new() };
            notes.push(format!("HTTP {status}{times} is no throttle: {}.", meaning(status)));
        }
        notes
    }
}

fn meaning(status: u16) -> String {
    let reason = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    match status {
        200..300 => "the request was served, even if the reply has a retry-after",
        400 => "the request is invalid, and its message says how",
        401 => "the key is missing, wrong or revoked",
        403 => "the key may not use this model or resource",
        413 => "the request has too many bytes, whatever your rate limits are",
        499 => "the caller hung up",
        500.. => "the server or a proxy failed, so retry with backoff",
        _ => return reason.unwrap_or("it has nothing to do with limits").to_lowercase(),
    }
    .to_owned()
}
