//! Alerts, as a function of successive reports. Nothing here reads a clock.
//!
//! Each report yields symptoms. The time for which a symptom shows is evidence, and time without
//! it wears the evidence down three times as fast. An alert fires when it has enough, and ends when
//! it has none. So a dip raises nothing, and a brief recovery does not make an alert flap.

mod symptoms;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use dripgate_core::Time;

pub(super) use self::symptoms::{Failures, SHORTAGE};
use self::symptoms::{RampMinutes, Symptom};
use super::report::{Alert, Report, Subject};
use crate::clock::timestamp;

const WEAR: u32 = 3;
/// One report speaks for no more than this, however long ago the last one was.
const LONGEST_STEP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Alerts {
    cases: BTreeMap<Subject, Case>,
    ramp_minutes: RampMinutes,
    last: Option<Time>,
}

#[derive(Default)]
struct Case {
    evidence: Duration,
    firing_since: Option<Time>,
    message: String,
}

#[derive(Debug)]
pub(super) enum Change {
    Fired(Alert),
    Ended(Subject),
}

impl Alerts {
    pub fn judge(&mut self, now: Time, report: &Report, failures: Failures) -> Vec<Change> {
        let passed = now - self.last.replace(now).unwrap_or(now);
        let mut symptoms = symptoms::of(report, failures);
        symptoms.extend(self.ramp_minutes.symptoms(now, report));

        let (mut cases, mut changes) = (BTreeMap::new(), Vec::new());
        for Symptom { subject, must_last, message } in symptoms {
            let mut case = Case { message, ..self.cases.remove(&subject).unwrap_or_default() };
            case.evidence = (case.evidence + passed.min(LONGEST_STEP)).min(must_last);
            if case.evidence == must_last && case.firing_since.is_none() {
                case.firing_since = Some(now);
                changes.extend(case.alert(&subject).map(Change::Fired));
            }
            cases.insert(subject, case);
        }
        for (subject, mut case) in std::mem::replace(&mut self.cases, cases) {
            case.evidence = case.evidence.saturating_sub(passed.saturating_mul(WEAR));
            if !case.evidence.is_zero() {
                self.cases.insert(subject, case);
            } else if case.firing_since.is_some() {
                changes.push(Change::Ended(subject));
            }
        }
        changes
    }

    pub fn firing(&self) -> Vec<Alert> {
        self.cases.iter().filter_map(|(subject, case)| case.alert(subject)).collect()
    }
}

impl Case {
    fn alert(&self, subject: &Subject) -> Option<Alert> {
        let since = timestamp(self.firing_since?);
        Some(Alert { subject: subject.clone(), since, message: self.message.clone() })
    }
}
