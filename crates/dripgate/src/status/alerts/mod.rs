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
use super::report::{Alert, AlertSubject, StatusReport};
use crate::clock::timestamp;

/// Evidence decays this many times as fast as it builds up.
const DECAY_FACTOR: u32 = 3;
/// One report speaks for no more than this, however long ago the last one was.
const LONGEST_STEP: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Alerts {
    states: BTreeMap<AlertSubject, AlertState>,
    ramp_minutes: RampMinutes,
    last: Option<Time>,
}

#[derive(Default)]
struct AlertState {
    /// The time for which the symptom has shown, less what has decayed.
    evidence: Duration,
    firing_since: Option<Time>,
    message: String,
}

#[derive(Debug)]
pub(super) enum AlertChange {
    Fired(Alert),
    Ended(AlertSubject),
}

impl Alerts {
    /// Takes in one report, and returns the alerts that it made fire or end.
    pub fn evaluate(
        &mut self,
        now: Time,
        report: &StatusReport,
        failures: Failures,
    ) -> Vec<AlertChange> {
        let passed = now - self.last.replace(now).unwrap_or(now);
        let mut symptoms = symptoms::of(report, failures);
        symptoms.extend(self.ramp_minutes.symptoms(now, report));

        let mut states = BTreeMap::new();
        let mut changes = Vec::new();
        for Symptom { subject, must_last, message } in symptoms {
            let mut state =
                AlertState { message, ..self.states.remove(&subject).unwrap_or_default() };
            state.evidence = (state.evidence + passed.min(LONGEST_STEP)).min(must_last);
            if state.evidence == must_last && state.firing_since.is_none() {
                state.firing_since = Some(now);
                changes.extend(state.alert(&subject).map(AlertChange::Fired));
            }
            states.insert(subject, state);
        }
        // The states that are left had no symptom in this report.
        for (subject, mut state) in std::mem::replace(&mut self.states, states) {
            state.evidence = state.evidence.saturating_sub(passed.saturating_mul(DECAY_FACTOR));
            if !state.evidence.is_zero() {
                self.states.insert(subject, state);
            } else if state.firing_since.is_some() {
                changes.push(AlertChange::Ended(subject));
            }
        }
        changes
    }

    pub fn firing(&self) -> Vec<Alert> {
        self.states.iter().filter_map(|(subject, state)| state.alert(subject)).collect()
    }
}

impl AlertState {
    fn alert(&self, subject: &AlertSubject) -> Option<Alert> {
        let since = timestamp(self.firing_since?);
        Some(Alert { subject: subject.clone(), since, message: self.message.clone() })
    }
}
