//! The kinds of story for which a bound cannot hold. They are run and counted all the same.

use std::time::Duration;

use dripgate_core::{Meter, Priority};
use dripgate_sim::{Fault, FaultPeriod, Flaw, Happened, Maintenance, PlannedMaintenance};

use crate::properties::Property;
use crate::story::{CAPACITY, MEAN_INPUT, Run, Story};

pub const LOW_PRIORITY_HEADROOM: f64 = 0.15;

/// Why `story` need not keep `property`, if there is a reason.
pub fn excuse(story: &Story, property: Property) -> Option<&'static str> {
    let is_about_limits =
        matches!(property, Property::NoHarm | Property::Recovery | Property::Honesty);
    if is_about_limits && first_headers_are_false(story) {
        return Some("the first limits that the gateway sees are false");
    }
    if matches!(property, Property::NoHarm | Property::Recovery) && neighbour_takes_the_quota(story)
    {
        return Some("a neighbour of higher priority asks for the whole quota");
    }
    None
}

/// A gateway that has never seen the true limits cannot tell false ones from them.
fn first_headers_are_false(story: &Story) -> bool {
    let restarts = story.maintenance.iter().filter(|planned| planned.what != Maintenance::Reload);
    let starts: Vec<_> = restarts.map(|planned| planned.at).chain([Duration::ZERO]).collect();
    story.faults().any(|period| {
        let first_replies =
            period.during.start.saturating_sub(Duration::from_secs(5))..period.during.end;
        period.fault == Fault::ShowsTinyLimits && starts.iter().any(|at| first_replies.contains(at))
    })
}

/// Priority is the operator's choice. Without a gateway, nobody has any.
fn neighbour_takes_the_quota(story: &Story) -> bool {
    let Some(neighbour) = story.neighbour else { return false };
    let is_lower = |priority| priority > neighbour.callers.priority;
    let has_lower = story.batch_workers > 0 && is_lower(Priority::Low)
        || story.workspaces.iter().any(|workspace| is_lower(workspace.priority));
    let sound: u64 = story.workspaces.iter().map(|workspace| workspace.per_minute).sum();
    let per_minute = neighbour.callers.per_minute;
    let is_served = matches!(neighbour.flaw, None | Some(Flaw::Abandoned { .. }));
    let input_limit = story.limit(Meter::Input);
    let takes_input = neighbour.prompt_percent.is_some_and(|percent| {
        is_served
            && percent <= 100
            && per_minute * percent * input_limit / 100 + sound * MEAN_INPUT > input_limit * 9 / 10
    });
    let takes_requests =
        neighbour.flaw != Some(Flaw::AlwaysThrottled) && per_minute + sound > CAPACITY * 9 / 10;
    has_lower && (takes_input || takes_requests)
}

/// The sound calls that came before an outage and failed in it. The gateway cannot know that an
/// upstream is about to fail, and directly some of these calls would have been served sooner.
pub fn held_into_an_outage(story: &Story, run: &Run) -> u64 {
    let outages = || story.faults().filter(|period| period.fault.is_outage());
    let held = run.journal.iter().filter(|entry| {
        let Happened::Failed { after } = entry.happened else { return false };
        let waited = entry.at - after..entry.at;
        entry.workspace != story.neighbour_index()
            && outages().any(|period| waited.contains(&period.during.start))
    });
    held.count() as u64
}

/// When a limit rises, or a gateway that has lost its state learns the true level, the bucket is nearly
/// empty. Low priority lets it fill to its headroom first. That quota is not lost, but it is not used
/// in the first minute either.
pub fn headroom_is_rebuilt(story: &Story) -> bool {
    let has_low = story.batch_workers > 0
        || story.workspaces.iter().any(|workspace| workspace.priority == Priority::Low);
    let has_fallen =
        |period: &FaultPeriod| matches!(period.fault, Fault::LimitsScaled { percent: ..100 });
    let loses_state =
        |planned: &PlannedMaintenance| planned.what == Maintenance::Restart { has_ledger: false };
    has_low && (story.faults().any(has_fallen) || story.maintenance.iter().any(loses_state))
}

/// No headroom can be kept under a limit that is neither shown nor configured.
pub fn first_limit_is_unknown(story: &Story) -> bool {
    !story.upstreams[0].shows_limits() && !story.upstreams[0].is_quota_known
}
