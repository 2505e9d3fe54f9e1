//! What in one report speaks for each alert.

use std::collections::BTreeMap;
use std::time::Duration;

use dripgate_core::Time;
use dripgate_wire::format::grouped;

use crate::status::report::{
    AlertSubject, BucketStatus, Pressure, SpendStatus, StatusReport, WorkspaceStatus,
};

pub const SHORTAGE: &str = "shortage";
/// A symptom must last longer than a burst can keep a bucket low, which is one minute's worth and
/// the queue behind it.
const SUSTAINED: Duration = Duration::from_mins(2);
/// A falling bucket matters when it would be empty within this many minutes.
const HORIZON_MINUTES: f64 = 5.0;
const RAMP_WINDOW_MINUTES: u64 = 10;
/// One refused minute is how a ramp is learned, and a second is how its step is.
const RAMP_REFUSED_MINUTES: usize = 3;

const RAISE_ADVICE: &str = "Raise the limit, or give the work that can wait a low priority.";
const LAUNCH_ADVICE: &str =
    "That is a step of its `launch` schedule, which the traffic is ahead of.";

pub(super) struct Symptom {
    pub subject: AlertSubject,
    pub must_last: Duration,
    pub message: String,
}

/// The message of the alert for each part of the process that is in trouble.
#[derive(Default)]
pub struct Failures {
    pub ledger: Option<String>,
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
        Symptom {
            subject: AlertSubject { name: name.into(), org, workspace, pool },
            must_last,
            message,
        }
    }
}

pub(super) fn of(report: &StatusReport, failures: Failures) -> Vec<Symptom> {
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
    if let Some(message) = failures.ledger {
        found.push(Owner::default().symptom("ledger", Duration::ZERO, message));
    }
    found.extend(report.fleet.iter().filter_map(|fleet| {
        let message =
            format!("This replica is cut off from its fleet: {}", fleet.failure.as_ref()?);
        Some(Owner::default().symptom("store", Duration::ZERO, message))
    }));
    found
}

fn shortage(owner: Owner, buckets: &[BucketStatus], advice: &str) -> Option<Symptom> {
    let urgent = buckets.iter().filter(|bucket| bucket.pressure == Pressure::Urgent);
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

fn priority_waits(owner: Owner, workspace: &WorkspaceStatus) -> Option<Symptom> {
    let recent = &workspace.last_minute;
    let ended = recent.served + recent.throttled + recent.failed;
    // Requests that still wait are in no count yet, but their queue shows how long they will.
    let queue_seconds = 60 * workspace.waiting as u64 / ended.max(1);
    let is_held = recent.long_waits * 10 > ended || queue_seconds > 1;
    if workspace.priority != "high" || !is_held {
        return None;
    }
    let message = format!(
        "High-priority requests keep waiting: {} now, and {} for over a second in the last \
             minute. The recent throttles name the limit.",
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
