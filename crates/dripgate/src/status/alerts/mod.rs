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

pub(super) use self::symptoms::{ERROR_PERCENT, OtherReadings, SHORTAGE};
use self::symptoms::{RampMinutes, Symptom};
use super::report::{Alert, AlertSubject, StatusReport};
use crate::clock::timestamp;

/// Evidence decays this many times as fast as it builds up.
const DECAY_FACTOR: u32 = 3;
/// One report adds no more evidence than this, however long ago the last one was.
const LONGEST_STEP: Duration = Duration::from_secs(10);
/// An alert from before a restart starts with this evidence, so it has a minute to show its symptom again.
const RESTORED_EVIDENCE: Duration = Duration::from_mins(3);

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
    firing: Option<Alert>,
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
        readings: OtherReadings,
    ) -> Vec<AlertChange> {
        let passed = now - self.last.replace(now).unwrap_or(now);
        let mut symptoms = symptoms::of(report, readings);
        symptoms.extend(self.ramp_minutes.symptoms(now, report));

        let mut states = BTreeMap::new();
        let mut changes = Vec::new();
        for Symptom { alert, must_last } in symptoms {
            let subject = alert.subject.clone();
            // Two keys of one workspace may have one name.
            if states.contains_key(&subject) {
                continue;
            }
            let mut state = self.states.remove(&subject).unwrap_or_default();
            state.evidence = (state.evidence + passed.min(LONGEST_STEP)).min(must_last);
            if state.evidence == must_last || state.firing.is_some() {
                changes.extend(state.fire(now, alert).map(AlertChange::Fired));
            }
            states.insert(subject, state);
        }
        // The states that are left had no symptom in this report.
        for (subject, mut state) in std::mem::replace(&mut self.states, states) {
            state.evidence = state.evidence.saturating_sub(passed.saturating_mul(DECAY_FACTOR));
            if !state.evidence.is_zero() {
                self.states.insert(subject, state);
            } else if state.firing.is_some() {
                changes.push(AlertChange::Ended(subject));
            }
        }
        changes
    }

    pub fn firing(&self) -> Vec<Alert> {
        self.states.values().filter_map(|state| state.firing.clone()).collect()
    }

    /// Takes on the alerts that fired when the last run ended.
    pub fn restore(&mut self, alerts: Vec<Alert>) {
        for alert in alerts {
            self.states.insert(
                alert.subject.clone(),
                AlertState { evidence: RESTORED_EVIDENCE, firing: Some(alert) },
            );
        }
    }
}

impl AlertState {
    /// Makes `current` the alert that fires. Returns it if it is news, as a budget's next threshold is too.
    fn fire(&mut self, now: Time, current: Alert) -> Option<Alert> {
        match &mut self.firing {
            Some(earlier) if earlier.threshold_percent == current.threshold_percent => {
                *earlier = Alert { since: earlier.since, ..current };
                None
            }
            // Spend never falls within a period, so a replica has only not yet heard of all of it.
            Some(earlier)
                if earlier.cap_usd == current.cap_usd
                    && earlier.threshold_percent > current.threshold_percent =>
            {
                None
            }
            firing => Some(firing.insert(Alert { since: timestamp(now), ..current }).clone()),
        }
    }
}
