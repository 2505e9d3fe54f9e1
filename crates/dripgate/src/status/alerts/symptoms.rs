//! What in one report speaks for each alert.

use std::collections::BTreeMap;
use std::time::Duration;

use dripgate_core::Time;

use crate::status::report::{Bucket, Load, Report, Spend, Subject, Workspace};
use dripgate_wire::format::grouped;

pub const SHORTAGE: &str = "shortage";
/// Longer than a burst can keep a bucket low: one minute's worth, and the queue behind it.
const SUSTAINED: Duration = Duration::from_mins(2);
/// A falling bucket matters when it would be empty within this many minutes.
const HORIZON_MINUTES: f64 = 5.0;
const RAMP_WINDOW_MINUTES: u64 = 10;
/// One refused minute is how a ramp is learned, and a second is how its step is.
const RAMP_REFUSED_MINUTES: usize = 3;

const RAISE: &str = "Raise the limit, or give the work that can wait a low priority.";
const LAUNCHING: &str = "That is a step of its `launch` schedule, which the traffic is ahead of.";

pub(super) struct Symptom {
    pub subject: Subject,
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
struct About<'a> {
    org: Option<&'a str>,
    workspace: Option<&'a str>,
    pool: Option<&'a str>,
}

impl About<'_> {
    fn org(org: &str) -> About<'_> {
        About { org: Some(org), ..About::default() }
    }

    fn symptom(self, name: &'static str, must_last: Duration, message: String) -> Symptom {
        let [org, workspace, pool] =
            [self.org, self.workspace, self.pool].map(|name| name.map(str::to_owned));
        Symptom { subject: Subject { name: name.into(), org, workspace, pool }, must_last, message }
    }
}

pub(super) fn of(report: &Report, failures: Failures) -> Vec<Symptom> {
    let mut found = Vec::new();
    for pool in &report.pools {
        let about = About { pool: Some(&pool.pool), ..About::org(&pool.org) };
        found.extend(shortage(about, &pool.buckets, RAISE));
    }
    found.extend(report.orgs.iter().filter_map(|org| spend(About::org(&org.org), &org.spend)));
    for workspace in &report.workspaces {
        let about = About { workspace: Some(&workspace.workspace), ..About::org(&workspace.org) };
        found.extend(spend(about, &workspace.spend));
        found.extend(priority_waits(about, workspace));
        for pool in &workspace.pools {
            let advice = if pool.launch_percent.is_some() { LAUNCHING } else { RAISE };
            found.extend(shortage(
                About { pool: Some(&pool.pool), ..about },
                &pool.buckets,
                advice,
            ));
        }
    }
    if let Some(message) = failures.ledger {
        found.push(About::default().symptom("ledger", Duration::ZERO, message));
    }
    found.extend(report.fleet.iter().filter_map(|fleet| {
        let message =
            format!("This replica is cut off from its fleet: {}", fleet.failure.as_ref()?);
        Some(About::default().symptom("store", Duration::ZERO, message))
    }));
    found
}

fn shortage(about: About, buckets: &[Bucket], advice: &str) -> Option<Symptom> {
    let pressed = buckets.iter().filter(|bucket| bucket.load == Load::Urgent);
    let is_pinned = |bucket: &&Bucket| bucket.binding || bucket.is_low();
    let is_draining = |bucket: &&Bucket| bucket.fall * HORIZON_MINUTES > bucket.fill();
    let (bucket, trouble) = match pressed.clone().find(is_pinned) {
        Some(bucket) => (bucket, "stays empty"),
        None => (pressed.clone().find(is_draining)?, "is running out"),
    };
    let (name, limit) = (bucket.place.describe(), grouped(bucket.per_minute));
    let message = format!(
        "The bucket for {name} {trouble}: lasting demand is over its {limit} a minute. {advice}"
    );
    Some(about.symptom(SHORTAGE, SUSTAINED, message))
}

fn spend(about: About, spend: &Spend) -> Option<Symptom> {
    let (spent, projected, cap) = (spend.spent_usd.0, spend.projected_usd.0, spend.cap_usd?.0);
    let message = match () {
        () if spent >= cap => format!("The month's cap of ${cap:.2} is spent."),
        () if projected > cap => format!(
            "${spent:.2} is spent, which at this rate makes ${projected:.2} by the month's end, \
             over the cap of ${cap:.2}."
        ),
        () => return None,
    };
    Some(about.symptom("spend", Duration::ZERO, message))
}

fn priority_waits(about: About, workspace: &Workspace) -> Option<Symptom> {
    let recent = &workspace.last_minute;
    let ended = recent.served + recent.throttled + recent.failed;
    // Requests that still wait are in no count yet, but their queue shows how long they will.
    let queue_seconds = 60 * workspace.waiting as u64 / ended.max(1);
    let is_held = recent.long_waits * 10 > ended || queue_seconds > 1;
    (workspace.priority == "high" && is_held).then(|| {
        let message = format!(
            "High-priority requests keep waiting: {} now, and {} for over a second in the last \
             minute. The recent throttles name the limit.",
            workspace.waiting, recent.long_waits
        );
        about.symptom("priority_waits", SUSTAINED, message)
    })
}

/// For each organization and pool, the recent clock minutes in which a ramp refused a request.
#[derive(Default)]
pub(super) struct RampMinutes(BTreeMap<(String, String), Vec<u64>>);

impl RampMinutes {
    pub fn symptoms(&mut self, now: Time, report: &Report) -> Vec<Symptom> {
        let is_recent = |minute: &u64| minute + RAMP_WINDOW_MINUTES > now.minute();
        for pool in &report.pools {
            if let Some(minute) = pool.ramp_refusal.map(Time::minute).filter(is_recent) {
                let minutes = self.0.entry((pool.org.clone(), pool.pool.clone())).or_default();
                minutes.push(minute);
                minutes.dedup();
            }
        }
        self.0.values_mut().for_each(|minutes| minutes.retain(is_recent));
        self.0.retain(|_, minutes| !minutes.is_empty());
        let repeated = self.0.iter().filter(|(_, minutes)| minutes.len() >= RAMP_REFUSED_MINUTES);
        let symptoms = repeated.map(|((org, pool), minutes)| {
            let message = format!(
                "The acceleration limit refused requests in {} of the last {RAMP_WINDOW_MINUTES} \
                 minutes. Give the workspaces that start cold a `launch` schedule.",
                minutes.len()
            );
            About { pool: Some(pool), ..About::org(org) }.symptom("ramp", Duration::ZERO, message)
        });
        symptoms.collect()
    }
}
