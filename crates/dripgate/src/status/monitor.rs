//! Reads the instance, and keeps what one reading cannot tell: totals, history and alerts.

use std::sync::Arc;

use dripgate_pacer::Survey;

use super::alerts::{Alerts, Change, Failures, SHORTAGE};
use super::compose;
use super::history::History;
use super::intake::Intake;
use super::report::{Report, Subject};
use super::traffic::Traffic;
use crate::instance::Instance;
use crate::ledger::Ledger;

/// The pacer's lock is released after this many workspaces, so a survey never holds traffic up for long.
const WORKSPACES_PER_LOCK: usize = 64;

pub(super) struct Monitor {
    instance: Arc<Instance>,
    intake: Arc<Intake>,
    alerts: Alerts,
    pub traffic: Traffic,
    pub history: History,
}

impl Monitor {
    pub fn new(instance: Arc<Instance>, intake: Arc<Intake>) -> Monitor {
        let (alerts, traffic, history) = Default::default();
        Monitor { instance, intake, alerts, traffic, history }
    }

    /// May be called at any intervals.
    pub fn sample(&mut self) -> Report {
        // Taken first, so that the survey knows every workspace that these requests came from.
        let ended = self.intake.take();
        let survey = survey(&self.instance);
        ended.into_iter().for_each(|(source, fresh)| self.traffic.add(survey.now, source, fresh));
        self.traffic.prune(&survey);

        let mut report = compose::report(self.instance.role, &survey, &self.traffic);
        report.fleet = self.instance.pacer.fleet().map(|fleet| fleet.status());
        self.history.record(survey.now, &mut report);
        let failures =
            Failures { ledger: self.instance.accounting.ledger().and_then(Ledger::alert) };
        self.alerts.judge(survey.now, &report, failures).iter().for_each(log);
        report.alerts = self.alerts.firing();
        mark_shortages(&mut report);
        report
    }
}

fn survey(instance: &Instance) -> Survey {
    let mut survey = Survey { now: instance.clock().now(), ..Survey::default() };
    for batch in instance.identity.workspaces_in_use().chunks(WORKSPACES_PER_LOCK) {
        instance.pacer.with(|pacer, now| {
            for workspace in batch {
                pacer.survey(now, workspace.id, &mut survey);
            }
        });
    }
    survey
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
