//! The one sentence that heads the dashboard and `dripgate status`.
//!
//! It names the first of these that is true: requests fail, an upstream fails, requests wait, most callers are at
//! fault, a shared bucket binds, requests have just been refused, a workspace's own bucket binds, a cap is spent, a
//! part of the gateway fails, or all is well.

use std::time::Duration;

use dripgate_core::{MINUTE, Time};
use dripgate_wire::format::{counted, grouped};

use super::held_by::unit_of;
use crate::clock::time_of;
use crate::status::alerts::{ERROR_PERCENT, SHORTAGE};
use crate::status::counts::{Outcome, RequestCounts};
use crate::status::report::{
    BucketStatus, PoolStatus, RecentFailure, RecentThrottle, StatusReport, Summary,
};
use crate::status::traffic::TrafficTotals;

/// What has happened within this time counts as happening now.
const JUST_NOW: Duration = Duration::from_secs(15);
const FAILING: &str = "failing";
const LIMITED: &str = "limited";

struct Situation<'a> {
    report: &'a StatusReport,
    now: Time,
    last_minute: RequestCounts,
    last_served: Option<Time>,
}

pub fn summary(report: &StatusReport, traffic: &TrafficTotals) -> Summary {
    let situation = Situation {
        report,
        now: time_of(report.time),
        last_minute: traffic.last_minute(),
        last_served: traffic.last_served,
    };
    let candidates = [
        Situation::errors,
        Situation::failing_upstream,
        Situation::waits,
        Situation::callers_faults,
        Situation::bound_pool,
        Situation::refusals,
        Situation::bound_workspace,
        Situation::spent_cap,
        Situation::failing_part,
    ];
    candidates
        .into_iter()
        .find_map(|candidate| candidate(&situation))
        .unwrap_or_else(|| situation.calm())
}

fn say(state: &str, headline: String, detail: String) -> Summary {
    Summary { state: state.to_owned().into(), headline, detail }
}

impl Situation<'_> {
    fn errors(&self) -> Option<Summary> {
        let failure = self.current_failures().find(|failure| !failure.is_callers_fault)?;
        let mut failing = self.report.upstreams.iter().filter(|upstream| upstream.cause.is_some());
        let is_outage = failing.any(|upstream| Some(&upstream.name) == failure.upstream.as_ref());
        let errors = self.last_minute.errors;
        let are_many = errors * 100 > self.last_minute.requests() * ERROR_PERCENT;
        (is_outage || are_many).then(|| self.failed(failure, errors))
    }

    /// Wrong keys and bad requests occur at all times, so they are named only if they are most requests.
    fn callers_faults(&self) -> Option<Summary> {
        let failure = self.current_failures().find(|failure| failure.is_callers_fault)?;
        let rejected = self.last_minute.ended(Outcome::Rejected);
        let in_flight: u64 =
            self.report.workspaces.iter().map(|each| u64::from(each.in_flight)).sum();
        (2 * rejected > self.last_minute.requests() + in_flight)
            .then(|| self.failed(failure, rejected))
    }

    /// A failure stays current for its minute if nothing has been served since.
    fn current_failures(&self) -> impl Iterator<Item = &RecentFailure> {
        self.report.failures.iter().filter(|failure| {
            let last = time_of(failure.last);
            self.now - last < if self.last_served > Some(last) { JUST_NOW } else { MINUTE }
        })
    }

    fn failed(&self, failure: &RecentFailure, count: u64) -> Summary {
        let all = counted(self.last_minute.requests(), "request");
        let detail =
            format!("{} of {all} failed in the last minute. {}", grouped(count), failure.advice);
        say(FAILING, format!("Requests fail: {}", failure.description), detail)
    }

    fn failing_upstream(&self) -> Option<Summary> {
        let upstreams = &self.report.upstreams;
        let failing = upstreams.iter().find(|upstream| upstream.cause.is_some())?;
        let mut headline = failing.description.clone()?;
        headline.get_mut(..1)?.make_ascii_uppercase();
        let other = upstreams.iter().find(|upstream| upstream.state == "ok");
        let others = other.map(|other| {
            format!("Upstream {} still serves the workspaces that list it. ", other.name)
        });
        let others = others.unwrap_or_default();
        Some(say(FAILING, headline, format!("{others}{}", failing.advice.as_ref()?)))
    }

    fn waits(&self) -> Option<Summary> {
        let held = self.report.workspaces.iter().filter(|workspace| workspace.held_by.is_some());
        let workspace =
            held.max_by_key(|workspace| (workspace.priority != "low", workspace.waiting))?;
        let held_by = workspace.held_by.as_ref()?;
        let mut pools = self.report.pools.iter();
        if let Some(pool) =
            pools.find(|pool| pool.org == workspace.org && pool.pool == held_by.pool)
            && let Some(bucket) = pool.buckets.iter().find(|bucket| bucket.binding)
            && Some(&bucket.identity.scope) == held_by.scope.as_ref()
            && held_by.cause == "quota"
        {
            return Some(self.bound_by(pool, bucket));
        }
        let requests = counted(workspace.waiting as u64, "request");
        let name = self.qualified(&workspace.org, &workspace.workspace);
        let wait = if workspace.waiting == 1 { "waits" } else { "wait" };
        let headline = format!("{requests} of {name} {wait} for {}", held_by.description);
        Some(say(LIMITED, headline, held_by.advice.clone()))
    }

    fn bound_pool(&self) -> Option<Summary> {
        let by_urgency = [SHORTAGE, "burst", "batch"];
        let in_state = |state| self.report.pools.iter().find(|pool| pool.state == state);
        let pool = by_urgency.into_iter().find_map(in_state)?;
        Some(match pool.buckets.iter().find(|bucket| bucket.binding) {
            Some(bucket) => self.bound_by(pool, bucket),
            None => {
                let headline = format!("A shortage on {}", self.qualified(&pool.org, &pool.pool));
                say(SHORTAGE, headline, meaning_of(SHORTAGE).to_owned())
            }
        })
    }

    fn bound_by(&self, pool: &PoolStatus, bucket: &BucketStatus) -> Summary {
        let identity = &bucket.identity;
        let name = self.qualified(&pool.org, &pool.pool);
        let holder = identity
            .upstream
            .as_ref()
            .map_or("The organization".into(), |name| format!("Upstream {name}"));
        let allows = if bucket.guess { "is guessed to allow" } else { "allows" };
        let detail = format!(
            "{holder} {allows} {} a minute{}. {}",
            grouped(bucket.per_minute),
            self.largest_user(pool, &identity.limit).unwrap_or_default(),
            meaning_of(&pool.state),
        );
        let state = if pool.state == "burst" { LIMITED } else { &pool.state };
        say(state, format!("{name} is bound by {}", unit_of(&identity.limit)), detail)
    }

    fn largest_user(&self, pool: &PoolStatus, limit: &str) -> Option<String> {
        let of_org = self.report.workspaces.iter().filter(|workspace| workspace.org == pool.org);
        let uses = of_org.filter_map(|workspace| {
            let own = workspace.pools.iter().find(|own| own.pool == pool.pool)?;
            Some((own.last_minute.taken_from(limit, own.use_in_flight), &workspace.workspace))
        });
        let (used, name) = uses.max().filter(|&(used, _)| used > 0)?;
        let share =
            used as f64 / pool.last_minute.taken_from(limit, pool.use_in_flight).max(used) as f64;
        Some(format!(", and {:.0}% of the use is by {name}", 100.0 * share))
    }

    /// Where nothing may wait, a limit that is no bucket shows only in its refusals.
    fn refusals(&self) -> Option<Summary> {
        let throttle = self.current_throttle("refused")?;
        let refuser = match &*throttle.cause {
            "acceleration" => "A ramp",
            "concurrency" => "A cap on requests in flight",
            "spend" => "A spend cap",
            "workspace" => "A workspace's limit",
            "key" => "A key's limit",
            "user" => "A user's limit",
            _ if throttle.origin == "upstream" => "The upstream",
            _ => "A limit",
        };
        let name = self.qualified(&throttle.org, &throttle.workspace);
        Some(say(LIMITED, format!("{refuser} refuses requests of {name}"), throttle.advice.clone()))
    }

    fn current_throttle(&self, effect: &str) -> Option<&RecentThrottle> {
        let is_current = |throttle: &&RecentThrottle| {
            let last = time_of(throttle.last);
            self.now - last < if self.last_served >= Some(last) { JUST_NOW } else { MINUTE }
        };
        self.report.throttles.iter().filter(is_current).find(|throttle| throttle.effect == effect)
    }

    fn bound_workspace(&self) -> Option<Summary> {
        let mut bound = self.report.workspaces.iter().filter(|workspace| {
            workspace.pools.iter().flat_map(|pool| &pool.buckets).any(|bucket| bucket.binding)
        });
        let first = bound.next()?;
        let name = self.qualified(&first.org, &first.workspace);
        let headline = match bound.count() {
            0 => format!("A workspace limit binds {name}"),
            others => format!("A workspace limit binds {name} and {} more", grouped(others as u64)),
        };
        Some(say(LIMITED, headline, "Every pool has room.".into()))
    }

    /// A spent cap will refuse the next request, though none may have come yet.
    fn spent_cap(&self) -> Option<Summary> {
        let mut shared = self.report.alerts.iter().filter(|alert| alert.subject.key.is_none());
        let alert = shared.find(|alert| alert.threshold_percent >= Some(100.0))?;
        let org = alert.subject.org.as_deref()?;
        let name = alert
            .subject
            .workspace
            .as_ref()
            .map_or(org.to_owned(), |name| self.qualified(org, name));
        let detail = format!(
            "{} Its requests are refused until the period ends or the cap is raised.",
            alert.message
        );
        Some(say(LIMITED, format!("A spend cap of {name} is spent"), detail))
    }

    fn failing_part(&self) -> Option<Summary> {
        let alert = self.report.alerts.iter().find(|alert| alert.subject.is_of_gateway())?;
        Some(say(
            FAILING,
            format!("The {} is in trouble", alert.subject.name),
            alert.message.clone(),
        ))
    }

    fn calm(&self) -> Summary {
        if self.report.pools.is_empty() {
            return say(
                "idle",
                "No traffic yet".into(),
                "A pool shows here after its first request.".into(),
            );
        }
        let detail = match self.current_throttle("would_refuse") {
            Some(throttle) => {
                let name = self.qualified(&throttle.org, &throttle.workspace);
                format!(
                    "A limit in shadow mode would refuse requests of {name}, and lets them through."
                )
            }
            None => "Every pool has room.".into(),
        };
        say("clear", "No limit binds".into(), detail)
    }

    /// The organization is worth naming only where there are several.
    fn qualified(&self, org: &str, name: &str) -> String {
        if self.report.orgs.len() > 1 { format!("{org}/{name}") } else { name.to_owned() }
    }
}

fn meaning_of(state: &str) -> &'static str {
    match state {
        "batch" => {
            "Low-priority work is filling the quota, as it is meant to. Other traffic goes first."
        }
        "burst" => {
            "So far this is a burst. It counts as a shortage once it has lasted two minutes."
        }
        _ => "This is a shortage: demand has stayed above the limit.",
    }
}
