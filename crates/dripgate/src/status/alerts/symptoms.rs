//! Finds the symptoms of each alert in one report.

use std::collections::BTreeMap;
use std::time::Duration;

use dripgate_core::Time;
use dripgate_wire::format::grouped;

use crate::status::budgets::ReachedBudget;
use crate::status::report::{
    Alert, AlertSubject, BucketStatus, Dollars, Pressure, SpendStatus, StatusReport,
    UpstreamStatus, WorkspaceStatus,
};

pub const SHORTAGE: &str = "shortage";
/// A symptom must last longer than a burst can keep a bucket low, which is one minute's worth and
/// the queue behind it.
const SUSTAINED: Duration = Duration::from_mins(2);
/// A falling bucket matters when it would be empty within this many minutes.
const HORIZON_MINUTES: f64 = 5.0;
const RAMP_WINDOW_MINUTES: u64 = 10;
/// Learning a ramp takes one minute with refusals and learning its step takes another, so only a
/// third raises the alert.
const RAMP_REFUSED_MINUTES: usize = 3;

/// Errors matter from this share of an organization's requests in a minute, and from this number.
pub const ERROR_PERCENT: u64 = 5;
const LEAST_ERRORS: u64 = 5;
const ERRORS_MUST_LAST: Duration = Duration::from_secs(30);
/// An upstream may mend itself within this time. One that lacks a key or money will not.
const OUTAGE_MUST_LAST: Duration = Duration::from_secs(10);

const RAISE_ADVICE: &str = "Raise the limit, or give the work that can wait a low priority.";
const LAUNCH_ADVICE: &str =
    "That is a step of its `launch` schedule, which the traffic is ahead of.";

pub(super) struct Symptom {
    /// The alert as it would fire, but for its time.
    pub alert: Alert,
    pub must_last: Duration,
}

/// What alerts need to know beside the report.
#[derive(Default)]
pub(in crate::status) struct OtherReadings {
    /// What is wrong with the ledger.
    pub ledger: Option<String>,
    pub budgets: Vec<ReachedBudget>,
}

/// An organization, and within it a workspace, a pool or both.
#[derive(Clone, Copy, Default)]
struct Owner<'a> {
    org: Option<&'a str>,
    workspace: Option<&'a str>,
    pool: Option<&'a str>,
}

impl Owner<'_> {
    fn org(org: &str) -> Owner<'_> {
        Owner { org: Some(org), ..Owner::default() }
    }

    fn symptom(self, name: &'static str, must_last: Duration, message: String) -> Symptom {
        let [org, workspace, pool] =
            [self.org, self.workspace, self.pool].map(|name| name.map(str::to_owned));
        let subject =
            AlertSubject { name: name.into(), org, workspace, pool, ..AlertSubject::default() };
        Symptom { alert: Alert { subject, message, ..Alert::default() }, must_last }
    }
}

pub(super) fn of(report: &StatusReport, readings: OtherReadings) -> Vec<Symptom> {
    let mut found = Vec::new();
    for pool in &report.pools {
        let owner = Owner { pool: Some(&pool.pool), ..Owner::org(&pool.org) };
        found.extend(shortage(owner, &pool.buckets, RAISE_ADVICE));
    }
    found.extend(report.orgs.iter().filter_map(|org| spend(Owner::org(&org.org), &org.spend)));
    for workspace in &report.workspaces {
        let owner = Owner { workspace: Some(&workspace.workspace), ..Owner::org(&workspace.org) };
        found.extend(spend(owner, &workspace.spend));
        found.extend(priority_waits(owner, workspace));
        for pool in &workspace.pools {
            let advice = if pool.launch_percent.is_some() { LAUNCH_ADVICE } else { RAISE_ADVICE };
            found.extend(shortage(
                Owner { pool: Some(&pool.pool), ..owner },
                &pool.buckets,
                advice,
            ));
        }
    }
    found.extend(readings.budgets.into_iter().map(budget));
    found.extend(report.upstreams.iter().filter_map(failing_upstream));
    let by_org = report.workspaces.chunk_by(|one, next| one.org == next.org);
    found.extend(by_org.filter_map(|workspaces| errors(report, workspaces)));
    if let Some(message) = readings.ledger {
        found.push(Owner::default().symptom("ledger", Duration::ZERO, message));
    }
    found.extend(report.fleet.iter().filter_map(|fleet| {
        let message = format!("A replica is cut off from its fleet: {}", fleet.failure.as_ref()?);
        Some(Owner::default().symptom("store", Duration::ZERO, message))
    }));
    found
}

fn shortage(owner: Owner, buckets: &[BucketStatus], advice: &str) -> Option<Symptom> {
    let urgent =
        buckets.iter().filter(|bucket| bucket.pressure == Pressure::Urgent && !bucket.shadow);
    let stays_empty = |bucket: &&BucketStatus| bucket.binding || bucket.is_low();
    let is_draining = |bucket: &&BucketStatus| bucket.fall * HORIZON_MINUTES > bucket.fill();
    let (bucket, trouble) = match urgent.clone().find(stays_empty) {
        Some(bucket) => (bucket, "stays empty"),
        None => (urgent.clone().find(is_draining)?, "is running out"),
    };
    let name = bucket.identity.describe();
    let limit = grouped(bucket.per_minute);
    let message = format!(
        "The bucket for {name} {trouble}: lasting demand is over its {limit} a minute. {advice}"
    );
    Some(owner.symptom(SHORTAGE, SUSTAINED, message))
}

fn spend(owner: Owner, spend: &SpendStatus) -> Option<Symptom> {
    let spent = spend.spent_usd.0;
    let projected = spend.projected_usd.0;
    let cap = spend.cap_usd?.0;
    let message = if spent >= cap {
        format!("The month's cap of ${cap:.2} is spent.")
    } else if projected > cap {
        format!(
            "${spent:.2} is spent, which at this rate makes ${projected:.2} by the month's end, \
             over the cap of ${cap:.2}."
        )
    } else {
        return None;
    };
    Some(owner.symptom("spend", Duration::ZERO, message))
}

fn budget(
    ReachedBudget { org, workspace, key, period, spent, cap, threshold }: ReachedBudget,
) -> Symptom {
    let spender = match (&workspace, &key) {
        (Some(workspace), Some(key)) => format!("Key {key} of workspace {workspace}"),
        (Some(workspace), None) => format!("Workspace {workspace}"),
        (None, _) => format!("Organization {org}"),
    };
    let message = format!(
        "{spender} has reached {}% of its {} budget: ${spent:.2} of ${cap:.2} is spent.",
        threshold.as_percent(),
        period.adjective(),
    );
    let subject = AlertSubject {
        name: "budget".into(),
        org: Some(org),
        workspace,
        key,
        period: Some(period.adjective().into()),
        ..AlertSubject::default()
    };
    let alert = Alert {
        subject,
        message,
        threshold_percent: Some(threshold.as_percent()),
        cap_usd: Some(Dollars(cap)),
        ..Alert::default()
    };
    Symptom { alert, must_last: Duration::ZERO }
}

fn failing_upstream(upstream: &UpstreamStatus) -> Option<Symptom> {
    let message = format!("The {}. {}", upstream.description.as_ref()?, upstream.advice.as_ref()?);
    let must_last = if upstream.state == "failing" { OUTAGE_MUST_LAST } else { Duration::ZERO };
    let mut symptom = Owner::default().symptom("upstream", must_last, message);
    symptom.alert.subject.upstream = Some(upstream.name.clone());
    Some(symptom)
}

/// `workspaces` are those of one organization.
fn errors(report: &StatusReport, workspaces: &[WorkspaceStatus]) -> Option<Symptom> {
    let org = &workspaces.first()?.org;
    let errors: u64 = workspaces.iter().map(|workspace| workspace.last_minute.errors).sum();
    let requests: u64 = workspaces.iter().map(|workspace| workspace.last_minute.requests).sum();
    if errors < LEAST_ERRORS || errors * 100 <= requests * ERROR_PERCENT {
        return None;
    }
    let mut message =
        format!("{} of {} requests failed in the last minute.", grouped(errors), grouped(requests));
    let mut own = report.failures.iter().filter(|failure| failure.org.as_ref() == Some(org));
    if let Some(latest) = own.find(|failure| !failure.is_callers_fault) {
        message += &format!(" The latest cause is that {}. {}", latest.description, latest.advice);
    }
    Some(Owner::org(org).symptom("errors", ERRORS_MUST_LAST, message))
}

fn priority_waits(owner: Owner, workspace: &WorkspaceStatus) -> Option<Symptom> {
    let recent = &workspace.last_minute;
    let ended = recent.served + recent.throttled + recent.failed;
    // Requests that still wait are in no count yet, but their queue shows how long they will.
    let queue_seconds = 60 * workspace.waiting as u64 / ended.max(1);
    let is_held = recent.long_waits * 10 > ended || queue_seconds > 1;
    if workspace.priority != "high" || !is_held {
        return None;
    }
    let cause = match &workspace.held_by {
        Some(held_by) => format!("They wait for {}. {}", held_by.description, held_by.advice),
        None => "The recent throttles name the limit.".to_owned(),
    };
    let message = format!(
        "High-priority requests keep waiting: {} now, and {} for over a second in the last \
             minute. {cause}",
        workspace.waiting, recent.long_waits
    );
    Some(owner.symptom("priority_waits", SUSTAINED, message))
}

/// For each organization and pool, the recent clock minutes in which a ramp refused a request.
#[derive(Default)]
pub(super) struct RampMinutes {
    by_pool: BTreeMap<(String, String), Vec<u64>>,
}

impl RampMinutes {
    pub fn symptoms(&mut self, now: Time, report: &StatusReport) -> Vec<Symptom> {
        let is_recent = |minute: &u64| minute + RAMP_WINDOW_MINUTES > now.minute();
        for pool in &report.pools {
            if let Some(minute) = pool.ramp_refusal.map(Time::minute).filter(is_recent) {
                let minutes =
                    self.by_pool.entry((pool.org.clone(), pool.pool.clone())).or_default();
                minutes.push(minute);
                minutes.dedup();
            }
        }
        for minutes in self.by_pool.values_mut() {
            minutes.retain(is_recent);
        }
        self.by_pool.retain(|_, minutes| !minutes.is_empty());
        let repeated =
            self.by_pool.iter().filter(|(_, minutes)| minutes.len() >= RAMP_REFUSED_MINUTES);
        let symptoms = repeated.map(|((org, pool), minutes)| {
            let message = format!(
                "The acceleration limit refused requests in {} of the last {RAMP_WINDOW_MINUTES} \
                 minutes. Give the workspaces that start cold a `launch` schedule.",
                minutes.len()
            );
            Owner { pool: Some(pool), ..Owner::org(org) }.symptom("ramp", Duration::ZERO, message)
        });
        symptoms.collect()
    }
}
