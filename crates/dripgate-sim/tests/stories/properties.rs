//! The properties. `docs/testing.md` states them, with the kinds of story that are excused.

use std::cell::LazyCell;
use std::ops::Range;
use std::time::Duration;

use dripgate_core::{MINUTE, Meter, Priority, ScopeKind};
use dripgate_sim::{Fault, FaultPeriod, GatewayRefusal, Happened, Strategy};

use crate::excuses::{
    excuse, excuse_for_member, first_limit_is_unknown, has_unknown_limit, held_into_an_outage,
    no_quota_is_lost,
};
use crate::journal::{failures, wait_at};
use crate::status;
use crate::story::{CAPACITY, Neighbour, OwnScope, Run, Story};

const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A wait that rests on a guess may be this long: a probe's interval, and callers spread over another.
const LONGEST_GUESSED_WAIT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    NoHarm,
    Recovery,
    Isolation,
    Failover,
    Honesty,
    Status,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
    Holds,
    DoesNotApply,
    /// The story breaks the bound, and is of a kind for which the bound cannot hold.
    Excused(&'static str),
    Fails(String),
}

type LazyRun<'a> = LazyCell<Run, Box<dyn FnOnce() -> Run + 'a>>;

/// The runs of one story that the properties compare. Each is made when it is first needed.
struct Runs<'a> {
    story: &'a Story,
    paced: LazyRun<'a>,
    direct: LazyRun<'a>,
    fault_free: LazyRun<'a>,
    fault_free_without_neighbour: LazyRun<'a>,
}

pub fn judge(story: &Story, properties: &[Property]) -> Vec<(Property, Judgement)> {
    let runs = Runs::of(story);
    properties.iter().map(|&property| (property, runs.judge(property))).collect()
}

impl Property {
    pub const ALL: [Property; 6] = [
        Property::NoHarm,
        Property::Recovery,
        Property::Isolation,
        Property::Failover,
        Property::Honesty,
        Property::Status,
    ];

    pub fn judge(self, story: &Story) -> Judgement {
        Runs::of(story).judge(self)
    }
}

impl<'a> Runs<'a> {
    fn of(story: &'a Story) -> Runs<'a> {
        let length = story.length();
        let lazily = |variant: Story, strategy| -> LazyRun<'a> {
            LazyCell::new(Box::new(move || variant.run(strategy, length)))
        };
        let fault_free = story.without_faults();
        let alone = Story { neighbour: None, ..fault_free.clone() };
        Runs {
            story,
            paced: lazily(story.clone(), Strategy::Dripgate),
            direct: lazily(story.clone(), Strategy::Sdk),
            fault_free: lazily(fault_free, Strategy::Dripgate),
            fault_free_without_neighbour: lazily(alone, Strategy::Dripgate),
        }
    }

    fn judge(&self, property: Property) -> Judgement {
        let judgement = match property {
            Property::NoHarm => self.no_harm(),
            Property::Recovery => self.recovery(),
            Property::Isolation => self.isolation(),
            Property::Failover => self.failover(),
            Property::Honesty => self.honesty(),
            Property::Status => status::judge(self.story),
        };
        match (&judgement, excuse(self.story, property)) {
            (Judgement::Fails(_), Some(reason)) => Judgement::Excused(reason),
            _ => judgement,
        }
    }

    fn no_harm(&self) -> Judgement {
        let Run { sound_calls, sound_failures, .. } = *self.paced;
        let directly = self.direct.sound_failures;
        let mut allowed = directly + sound_calls / 200;
        let is_forbidden = |period: &FaultPeriod| period.fault == Fault::Forbidden;
        if self.story.batch_workers > 0 && self.story.faults().any(is_forbidden) {
            // A worker follows a 403 with its next call at once, so the two runs make unlike numbers
            // of calls, and only the shares that fail can be compared.
            allowed += directly * sound_calls.saturating_sub(self.direct.sound_calls) / sound_calls;
        }
        if sound_failures <= allowed {
            return Judgement::Holds;
        }
        if sound_failures - held_into_an_outage(self.story, &self.paced) <= allowed {
            return Judgement::Excused("an outage begins while calls wait for a limit");
        }
        Judgement::Fails(format!("{sound_failures} of {sound_calls} fail, {directly} directly"))
    }

    fn recovery(&self) -> Judgement {
        let story = self.story;
        let Some(well_at) = story.well_at() else { return Judgement::DoesNotApply };
        let hides_limits = |period: &FaultPeriod| matches!(period.fault, Fault::ConcurrencyCap(_));
        let is_slow = story.faults().any(hides_limits)
            || story.upstreams.iter().any(|upstream| !upstream.shows_limits());
        let from = well_at + Duration::from_secs(if is_slow { 30 } else { 10 });

        let window = from..from + MINUTE;
        // A run without faults may still be drawing on buckets that a fault has emptied for good.
        let refill = story.upstreams.len() as f64;
        let share_of = |workspaces: Range<usize>| {
            let possible = throughput(story, &self.fault_free, &window, &workspaces).min(refill);
            throughput(story, &self.paced, &window, &workspaces) / possible.max(f64::MIN_POSITIVE)
        };
        // A neighbour's huge prompts come in few pieces. By chance, they move quota between it and
        // the others, or into the next minute.
        let share = share_of(0..story.neighbour_index()).max(share_of(0..usize::MAX));
        let is_unfounded = |refusal: &GatewayRefusal| {
            refusal.obstacle.scope == ScopeKind::Upstream && refusal.had_room
        };
        let mut late = sound_refusals(story, &self.paced).filter(|(at, _)| *at >= from);
        if let Some((at, refusal)) = late.find(|(_, refusal)| is_unfounded(refusal)) {
            Judgement::Fails(describe(at, &refusal))
        } else if share >= 0.9 {
            Judgement::Holds
        } else if share >= 0.85 && has_unknown_limit(story) {
            Judgement::Excused("85% or more, under a limit that is neither shown nor configured")
        } else if share >= 0.5 && no_quota_is_lost(story, &self.paced, &window) {
            Judgement::Excused("the buckets stay low, so no quota is lost")
        } else {
            Judgement::Fails(format!("{:.0}% of the throughput", share * 100.0))
        }
    }

    /// Faults make the two runs differ by chance, so the neighbour is judged in fair weather.
    fn isolation(&self) -> Judgement {
        let story = self.story;
        let Some(neighbour) = story.neighbour else { return Judgement::DoesNotApply };
        let mut judgement = Judgement::DoesNotApply;
        for (index, workspace) in story.workspaces.iter().enumerate() {
            if !is_within_fair_share(story, index, neighbour) {
                continue;
            }
            let [with, without] =
                [&self.fault_free.journal, &self.fault_free_without_neighbour.journal];
            let added_failures =
                failures(with, index).len().saturating_sub(failures(without, index).len());
            if added_failures > 0 {
                let is_no_worse =
                    || failures(with, index).len() <= failures(&self.direct.journal, index).len();
                match excuse_for_member(story) {
                    Some(reason) if is_no_worse() => judgement = Judgement::Excused(reason),
                    _ => {
                        return Judgement::Fails(format!(
                            "{added_failures} more fail in workspace {index}"
                        ));
                    }
                }
                continue;
            }
            let added_wait = wait_at(with, index, 99).saturating_sub(wait_at(without, index, 99));
            // High priority is promised no wait only against lower priorities.
            let is_urgent = workspace.priority == Priority::High
                && neighbour.callers.priority != Priority::High;
            if is_urgent && added_wait >= Duration::from_millis(50) {
                let unknown_limit = first_limit_is_unknown(story)
                    .then_some("the limit is neither shown nor configured");
                match unknown_limit.or(excuse_for_member(story)) {
                    Some(reason) => judgement = Judgement::Excused(reason),
                    None => {
                        return Judgement::Fails(format!(
                            "workspace {index} waits {added_wait:?} longer"
                        ));
                    }
                }
            } else if judgement == Judgement::DoesNotApply {
                judgement = Judgement::Holds;
            }
        }
        judgement
    }

    fn failover(&self) -> Judgement {
        let story = self.story;
        let [first, second] = &story.upstreams[..] else { return Judgement::DoesNotApply };
        // The second upstream must have room for everything, or the first one's quota is needed.
        let load: u64 = story.workspaces.iter().map(|workspace| workspace.per_minute).sum();
        if !second.faults.is_empty() || story.batch_workers > 0 || load > CAPACITY {
            return Judgement::DoesNotApply;
        }
        let mut judgement = Judgement::DoesNotApply;
        for period in first.faults.iter().filter(|period| period.fault.is_outage()) {
            // A gateway that has just started must find the failure for itself.
            let restarts = story.maintenance.iter().map(|planned| planned.at);
            let start = restarts.filter(|at| period.during.contains(at)).max();
            let during = start.unwrap_or(period.during.start)..period.during.end;
            let Some(moved_by) = self.failover_deadline(&during) else { continue };
            let late = self.sound_attempts_at_first(&(moved_by..during.end));
            let probes = 2 + (during.end - moved_by).as_secs() / PROBE_INTERVAL.as_secs();
            if late > probes {
                return Judgement::Fails(format!("{late} attempts after {moved_by:?}, {period:?}"));
            }
            judgement = Judgement::Holds;
        }
        judgement
    }

    /// When five attempts have failed and ten seconds have passed, if that is within the outage.
    fn failover_deadline(&self, during: &Range<Duration>) -> Option<Duration> {
        let mut failed = self.paced.journal.iter().filter(|entry| {
            entry.at >= during.start
                && entry.workspace != self.story.neighbour_index()
                && matches!(entry.happened, Happened::AttemptFailed { provider: 0 })
        });
        let deadline = failed.nth(4)?.at.max(during.start + Duration::from_secs(10));
        (deadline < during.end).then_some(deadline)
    }

    fn sound_attempts_at_first(&self, during: &Range<Duration>) -> u64 {
        let attempts = self.paced.journal.iter().filter(|entry| {
            during.contains(&entry.at)
                && entry.workspace != self.story.neighbour_index()
                && matches!(entry.happened, Happened::Sent { provider: 0 })
        });
        attempts.count() as u64
    }

    /// A long wait is honest only if it is for a limit that is known and really is running out.
    fn honesty(&self) -> Judgement {
        let is_dishonest = |refusal: &GatewayRefusal| {
            refusal.told > LONGEST_GUESSED_WAIT
                && (refusal.had_room || refusal.obstacle.basis.is_guess())
        };
        match sound_refusals(self.story, &self.paced).find(|(_, refusal)| is_dishonest(refusal)) {
            Some((at, refusal)) => Judgement::Fails(describe(at, &refusal)),
            None => Judgement::Holds,
        }
    }
}

fn describe(at: Duration, refusal: &GatewayRefusal) -> String {
    let GatewayRefusal { obstacle, told, .. } = refusal;
    format!("at {at:.0?}, told {told:.0?} for {:?}, {:?}", obstacle.rule, obstacle.basis)
}

/// The share of the busiest limit that `workspaces` used in `window`.
fn throughput(
    story: &Story,
    run: &Run,
    window: &Range<Duration>,
    workspaces: &Range<usize>,
) -> f64 {
    let used = |meter| {
        let in_window = run
            .journal
            .iter()
            .filter(|entry| window.contains(&entry.at) && workspaces.contains(&entry.workspace));
        let amounts = in_window.map(|entry| match (entry.happened, meter) {
            (Happened::Admitted { .. }, Meter::Requests) => 1,
            (Happened::Admitted { input, .. }, Meter::Input) => input,
            (Happened::Admitted { output, .. }, Meter::Output) => output,
            _ => 0,
        });
        amounts.sum::<u64>() as f64 / story.limit(meter) as f64
    };
    [Meter::Requests, Meter::Input, Meter::Output].map(used).into_iter().fold(0.0, f64::max)
}

fn sound_refusals(story: &Story, run: &Run) -> impl Iterator<Item = (Duration, GatewayRefusal)> {
    let neighbour = story.neighbour_index();
    run.journal.iter().filter_map(move |entry| match entry.happened {
        Happened::Refused(refusal) if entry.workspace != neighbour => Some((entry.at, refusal)),
        _ => None,
    })
}

/// A workspace's fair share is an equal part of what the higher priorities leave. Below the
/// neighbour's priority it has none. A neighbour within the workspace may take half of that part.
fn is_within_fair_share(story: &Story, index: usize, bad: Neighbour) -> bool {
    let neighbour = bad.callers.priority;
    let is_member = bad.has_own != OwnScope::Workspace;
    let sharers = if is_member && index == 0 { 2 } else { 1 };
    let own = story.workspaces[index];
    let more_urgent = story.workspaces.iter().filter(|other| other.priority < own.priority);
    let left = CAPACITY.saturating_sub(more_urgent.map(|other| other.per_minute).sum());
    let peers = story.workspaces.iter().filter(|other| other.priority == own.priority).count()
        + usize::from(neighbour == own.priority && !is_member)
        + usize::from(story.batch_workers > 0 && own.priority == Priority::Low);
    // Arrivals and sizes are random, so a workspace near its share is at times beyond it.
    own.priority <= neighbour && own.per_minute <= left / peers as u64 / sharers * 3 / 4
}
