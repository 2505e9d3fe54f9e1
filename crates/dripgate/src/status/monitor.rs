//! Reads the gate, and keeps what one reading cannot tell: totals, history and alerts.

use std::sync::Arc;

use super::alerts::{Alerts, Change, Failures, SHORTAGE};
use super::compose;
use super::history::History;
use super::intake::Intake;
use super::report::{Report, Subject};
use super::traffic::Traffic;
use crate::gate::Gate;
use crate::ledger::Ledger;

pub(super) struct Monitor {
    gate: Arc<Gate>,
    intake: Arc<Intake>,
    alerts: Alerts,
    pub traffic: Traffic,
    pub history: History,
}

impl Monitor {
    pub fn new(gate: Arc<Gate>, intake: Arc<Intake>) -> Monitor {
        let (alerts, traffic, history) = Default::default();
        Monitor { gate, intake, alerts, traffic, history }
    }

    /// May be called at any intervals.
    pub fn sample(&mut self) -> Report {
        // Taken first, so that the survey knows every workspace that these requests came from.
        let ended = self.intake.take();
        let survey = self.gate.survey();
        ended.into_iter().for_each(|(source, fresh)| self.traffic.add(survey.now, source, fresh));
        self.traffic.prune(&survey);

        let mut report = compose::report(self.gate.role, &survey, &self.traffic);
        report.fleet = self.gate.fleet_status();
        self.history.record(survey.now, &mut report);
        let failures = Failures { ledger: self.gate.ledger.as_ref().and_then(Ledger::failure) };
        self.alerts.judge(survey.now, &report, failures).iter().for_each(log);
        report.alerts = self.alerts.firing();
        mark_shortages(&mut report);
        report
    }
}

/// Only time tells a shortage from a burst, and the alerts keep that time.
fn mark_shortages(Report { alerts, pools, .. }: &mut Report) {
    for pool in pools.iter_mut().filter(|_| !alerts.is_empty()) {
        let (org, name) = (Some(pool.org.clone()), Some(pool.pool.clone()));
        let subject = Subject { name: SHORTAGE.into(), org, workspace: None, pool: name };
        if alerts.binary_search_by(|alert| alert.subject.cmp(&subject)).is_ok() {
            pool.state = SHORTAGE.into();
        }
    }
}

/// A message can hold a model's name as a caller spelled it.
fn log(change: &Change) {
    match change {
        Change::Fired(alert) => {
            tracing::warn!("alert {}: {}", alert.subject, super::terminal::plain(&alert.message));
        }
        Change::Ended(subject) => tracing::info!("alert {subject} has ended"),
    }
}
