//! The kinds of story for which a bound cannot hold. They are run and counted all the same.

use std::ops::Range;
use std::time::Duration;

use dripgate_core::{MINUTE, Meter, Priority};
use dripgate_sim::{Fault, FaultPeriod, Flaw, Happened, Maintenance};

use crate::properties::Property;
use crate::story::{CAPACITY, MEAN_INPUT, OwnScope, Run, Story, Upstream};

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
    if is_about_limits && false_headers_are_confirmed(story) {
        return Some("a neighbour's 429s seem to confirm false headers");
    }
    if property == Property::NoHarm && cap_is_not_named(story) {
        return Some("a platform words its concurrency cap as a rate limit");
    }
    if property == Property::NoHarm && limit_falls_far_below_demand(story) {
        return Some("a limit falls to a tenth or less for a minute");
    }
    if property == Property::NoHarm && traffic_moves_to_403s(story) {
        return Some("the traffic moves to an upstream that answers 403");
    }
    if property == Property::Recovery && unshown_limit_is_established(story) {
        return Some("a limit that no header shows has held for over 75 s");
    }
    if property == Property::Recovery && neighbours_429s_look_real(story) {
        return Some("a neighbour's 429s look like a limit that no header shows");
    }
    if property == Property::Honesty && limit_rises_during_an_outage(story) {
        return Some("a limit rises while the upstream gives no replies");
    }
    let neighbour_is_urgent =
        story.neighbour.is_some_and(|neighbour| neighbour.callers.priority == Priority::High);
    if property == Property::Isolation && neighbour_is_urgent && first_limit_is_unknown(story) {
        return Some("high priority is not paced to a limit that is neither shown nor configured");
    }
    None
}

/// Why a key or a user may harm its neighbours, if there is a reason. Each reason counts only while they
/// fail no more than they would directly.
pub fn excuse_for_member(story: &Story) -> Option<&'static str> {
    let neighbour = story.neighbour.filter(|neighbour| neighbour.has_own != OwnScope::Workspace)?;
    if first_limit_is_unknown(story) {
        Some("a member floods a limit that is neither shown nor configured")
    } else if neighbour.flaw == Some(Flaw::CausesServerError) && !story.upstreams[0].shows_limits()
    {
        Some("a member floods a platform without headers with requests that cause server errors")
    } else {
        None
    }
}

/// Most calls must then fail either way. Directly, the small ones get through, and a bucket in debt
/// sends callers to sleep until the fault is over. The queue serves calls in turn, whatever their size.
fn limit_falls_far_below_demand(story: &Story) -> bool {
    story.faults().any(|FaultPeriod { during, fault }| {
        matches!(fault, Fault::LimitsScaled { percent: ..=10 })
            && during.end - during.start >= MINUTE
    })
}

/// Nobody retries a 403, and it takes three to move the traffic back.
fn traffic_moves_to_403s(story: &Story) -> bool {
    let [first, second] = &story.upstreams[..] else { return false };
    !first.faults.is_empty() && second.faults.iter().any(|period| period.fault == Fault::Forbidden)
}

/// Only a reply can show that a limit has risen.
fn limit_rises_during_an_outage(story: &Story) -> bool {
    story.upstreams.iter().flat_map(|upstream| upstream.faults.windows(2)).any(|pair| {
        matches!(pair[0].fault, Fault::LimitsScaled { percent: ..100 })
            && pair[1].fault.is_outage()
            && pair[1].during.start < pair[0].during.end + Duration::from_secs(5)
    })
}

/// A bare 429 beside headers that show an empty bucket is just what a real limit looks like.
fn false_headers_are_confirmed(story: &Story) -> bool {
    let shows_no_room = |period: &FaultPeriod| {
        matches!(period.fault, Fault::ShowsEmptyBuckets | Fault::ShowsTinyLimits)
    };
    story.faults().any(shows_no_room)
        && story.neighbour.is_some_and(|neighbour| draws_429s(neighbour.flaw))
}

/// Without headers, only a run of refusals tells the neighbour's 429s from those of a real limit. A
/// batch that meets the real limit keeps breaking that run.
fn neighbours_429s_look_real(story: &Story) -> bool {
    story.batch_workers > 0
        && story.neighbour.is_some_and(|neighbour| draws_429s(neighbour.flaw))
        && has_unknown_limit(story)
}

/// A limit that is neither shown nor configured is measured, and each measurement is off by chance.
pub fn has_unknown_limit(story: &Story) -> bool {
    story.upstreams.iter().any(Upstream::has_unknown_limits)
}

fn draws_429s(flaw: Option<Flaw>) -> bool {
    matches!(flaw, Some(Flaw::AlwaysThrottled | Flaw::ThrottledForInput | Flaw::ThrottledOrInvalid))
}

/// An even rate leaves some slots idle, which callers who retry at random would have filled.
fn cap_is_not_named(story: &Story) -> bool {
    let without_headers = story.upstreams.iter().filter(|upstream| !upstream.shows_limits());
    let mut faults = without_headers.flat_map(|upstream| &upstream.faults);
    faults.any(|period| matches!(period.fault, Fault::ConcurrencyCap(_)))
}

/// Each test of such a limit costs a 429. To keep those rare under a real limit, one that has lasted is
/// tested every 60 to 90 s, unless the gateway knows that the upstream allowed far more before.
fn unshown_limit_is_established(story: &Story) -> bool {
    story.upstreams.iter().any(|upstream| {
        let is_unshown = |period: &&FaultPeriod| match period.fault {
            Fault::ConcurrencyCap(_) => true,
            Fault::LimitsScaled { percent } => percent < 100 && upstream.has_unknown_limits(),
            _ => false,
        };
        let lengths = upstream.faults.iter().filter(is_unshown);
        lengths.map(|period| period.during.end - period.during.start).sum::<Duration>()
            > Duration::from_secs(75)
    })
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
    let costs_a_request =
        !matches!(neighbour.flaw, Some(Flaw::AlwaysThrottled | Flaw::ThrottledForInput));
    let takes_requests = costs_a_request && per_minute + sound > CAPACITY * 9 / 10;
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

/// Whether every upstream's buckets were running low at the end of `window`. Then no quota has been
/// lost, and what was not used in the window is used just before or after it. That happens when low
/// priority lets an empty bucket gain its headroom, and when output runs into debt in waves.
pub fn no_quota_is_lost(story: &Story, run: &Run, window: &Range<Duration>) -> bool {
    (0..story.upstreams.len()).all(|upstream| {
        let in_window = run.journal.iter().rev().filter(|entry| window.contains(&entry.at));
        let mut lows = in_window.filter_map(|entry| match entry.happened {
            Happened::Admitted { provider, is_running_low, .. } if provider == upstream => {
                Some(is_running_low)
            }
            _ => None,
        });
        lows.next() == Some(true)
    })
}

/// No headroom can be kept under a limit that is neither shown nor configured.
pub fn first_limit_is_unknown(story: &Story) -> bool {
    story.upstreams[0].has_unknown_limits()
}
