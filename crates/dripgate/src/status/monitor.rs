//! Reads the instance, and keeps what one reading cannot tell: totals, history and alerts.

use std::sync::Arc;

use dripgate_config::Upstream;
use dripgate_pacer::Survey;
use dripgate_wire::format::printable_text;

use super::alerts::{AlertChange, Alerts, OtherReadings, SHORTAGE};
use super::history::BucketHistory;
use super::intake::Intake;
use super::report::{AlertSubject, StatusReport, UpstreamStatus};
use super::traffic::TrafficTotals;
use super::{budgets, compose};
use crate::instance::Instance;
use crate::ledger::Ledger;

/// The pacer's lock is released after this many workspaces, so a survey never holds traffic up for long.
const WORKSPACES_PER_LOCK: usize = 64;

pub(super) struct Monitor {
    instance: Arc<Instance>,
    intake: Arc<Intake>,
    pub alerts: Alerts,
    pub traffic: TrafficTotals,
    pub history: BucketHistory,
}

impl Monitor {
    pub fn new(instance: Arc<Instance>, intake: Arc<Intake>) -> Monitor {
        Monitor {
            instance,
            intake,
            alerts: Alerts::default(),
            traffic: TrafficTotals::default(),
            history: BucketHistory::default(),
        }
    }

    /// Makes a report of the present. Samples may come at any intervals.
    pub fn sample(&mut self) -> StatusReport {
        // The intake is taken first, so that the survey knows every workspace that it names.
        let ended = self.intake.take();
        let survey = survey(&self.instance);
        for (key, new) in ended {
            self.traffic.add(survey.now, key, new);
        }
        self.traffic.prune(&survey);

        let mut report = compose::report(self.instance.role, &survey, &self.traffic);
        report.fleet = self.instance.pacer.fleet().map(|fleet| fleet.status());
        report.upstreams = upstreams(&self.instance, &survey);
        self.history.record(survey.now, &mut report);
        let readings = OtherReadings {
            ledger: self.instance.accounting.ledger().and_then(Ledger::alert),
            budgets: budgets::reached(&self.instance, &survey),
        };
        for change in self.alerts.evaluate(survey.now, &report, readings) {
            log(&change);
        }
        report.alerts = self.alerts.firing();
        mark_shortages(&mut report);
        report.summary = compose::summary(&report, &self.traffic);
        report
    }
}

fn survey(instance: &Instance) -> Survey {
    let mut survey = instance.pacer.with(|pacer, now| pacer.begin_survey(now));
    for batch in instance.identity.workspaces_in_use().chunks(WORKSPACES_PER_LOCK) {
        instance.pacer.with(|pacer, now| {
            for workspace in batch {
                pacer.survey(now, workspace.id, &mut survey);
            }
        });
    }
    survey
}

fn upstreams(instance: &Instance, survey: &Survey) -> Vec<UpstreamStatus> {
    let describe = |upstream: &Upstream| {
        let id = upstream.id();
        compose::upstream(
            &upstream.name,
            instance.pacer.with(|pacer, _| pacer.upstream_health(&id, survey)),
        )
    };
    instance.config().upstreams.iter().map(describe).collect()
}

/// Only time tells a shortage from a burst, and the alerts keep that time.
fn mark_shortages(StatusReport { alerts, pools, .. }: &mut StatusReport) {
    if alerts.is_empty() {
        return;
    }
    for pool in pools {
        let subject = AlertSubject {
            name: SHORTAGE.into(),
            org: Some(pool.org.clone()),
            pool: Some(pool.pool.clone()),
            ..AlertSubject::default()
        };
        if alerts.binary_search_by(|alert| alert.subject.cmp(&subject)).is_ok() {
            pool.state = SHORTAGE.into();
        }
    }
}

/// Logs a change. The text is cleaned first, because it can hold names that callers have chosen.
fn log(change: &AlertChange) {
    match change {
        AlertChange::Fired(alert) => {
            tracing::warn!(
                "{}",
                printable_text(&format!("alert {}: {}", alert.subject, alert.message))
            );
        }
        AlertChange::Ended(subject) => {
            tracing::info!("{}", printable_text(&format!("alert {subject} has ended")))
        }
    }
}
