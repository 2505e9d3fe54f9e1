//! Groups replies that were refused for the same reason, and counts those that were not.

use std::collections::BTreeMap;

use dripgate_core::{Cause, Verdict};
use dripgate_wire::catalog::Catalog;
use http::StatusCode;

use super::evidence::evidence;
use super::reply::{Place, Reply};
use super::{Explanation, Finding, MAX_FINDINGS};
use dripgate_wire::format::counted;

/// Replies with one key have one cause and one cure.
#[derive(PartialEq)]
struct Key {
    verdict: Verdict,
    model: Option<&'static str>,
    stated: Option<u64>,
}

#[derive(Default)]
pub struct Tally {
    groups: Vec<(Key, Place, Finding)>,
    left_out: u64,
    others: Statuses,
}

impl Tally {
    pub fn add(&mut self, reply: &Reply) {
        let throttle = reply.throttle();
        let Some(verdict) = reply.verdict(throttle.as_ref()) else {
            return self.others.extend(reply.judged_status());
        };
        // A ramp's allowance changes with each minute.
        let stated = throttle.filter(|_| verdict.cause != Cause::Acceleration);
        let key = Key { verdict, model: model(reply), stated: stated.and_then(|read| read.stated) };
        if let Some((.., finding)) = self.groups.iter_mut().find(|(known, ..)| *known == key) {
            finding.count += 1;
        } else if self.groups.len() < MAX_FINDINGS {
            let evidence = evidence(reply, throttle.as_ref(), &verdict);
            let finding = Finding { verdict, count: 1, pattern: None, evidence };
            self.groups.push((key, reply.place, finding));
        } else {
            self.left_out += 1;
        }
    }

    pub fn finish(self) -> Explanation {
        let findings = self.groups.into_iter().map(|(key, place, mut finding)| {
            let seen = match finding.count {
                1 => format!("At {place}"),
                count => format!("Seen {}, first at {place}", counted(count, "time")),
            };
            let model = key.model.map(|model| format!(", for {model}")).unwrap_or_default();
            finding.evidence.insert(0, format!("{seen}{model}."));
            finding
        });
        let mut notes = self.others.notes();
        if self.left_out > 0 {
            let count = counted(self.left_out, "throttle");
            notes.push(format!("Left out, past the first {MAX_FINDINGS} findings: {count}."));
        }
        Explanation { findings: findings.collect(), notes }
    }
}

/// The model that a message names, if the catalog knows it.
fn model(reply: &Reply) -> Option<&'static str> {
    let name = reply.message.split_once("model: ")?.1.split([')', ' ', ',']).next()?;
    Some(&Catalog::built_in().model(name)?.display_name)
}

/// How often each status came that was no throttle.
#[derive(Default)]
pub struct Statuses(BTreeMap<u16, u64>);

impl Statuses {
    pub fn extend(&mut self, statuses: impl IntoIterator<Item = u16>) {
        statuses.into_iter().for_each(|status| *self.0.entry(status).or_default() += 1);
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |(&status, &count): (&u16, &u64)| {
            let times = (count > 1).then(|| format!(" ({})", counted(count, "time")));
            format!(
                "HTTP {status}{} is no throttle: {}.",
                times.unwrap_or_default(),
                meaning(status)
            )
        };
        self.0.iter().map(note).collect()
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
