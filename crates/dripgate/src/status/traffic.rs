//! The requests that have ended: totals since the start, the last minute, and recent throttles.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Cause, MINUTE, Priority, Time, Verdict};

use super::counts::{Counts, Waits};
use super::intake::{Effect, Fresh, Source, Throttles};
use dripgate_pacer::Survey;
use dripgate_pacer::Workspace;

/// The last minute moves on in steps of this.
const SLOT: Duration = Duration::from_secs(2);
const MOST_EPISODES: usize = 50;
/// An episode is over, and no longer shown, after this long without a throttle.
const EPISODE_GAP: Duration = Duration::from_mins(15);

type Name = Arc<str>;

#[derive(Default)]
pub(super) struct Traffic {
    /// By organization and workspace, then by pool.
    pub series: BTreeMap<(Name, Name), BTreeMap<Name, Series>>,
    /// By organization and pool. A histogram for each workspace would be most of all series.
    pub waits: BTreeMap<(Name, Name, Priority), Waits>,
    /// In the order in which they began.
    pub episodes: Vec<Episode>,
}

#[derive(Default)]
pub(super) struct Series {
    pub total: Counts,
    pub throttles: BTreeMap<(Verdict, Effect), u64>,
    /// When a ramp last refused one of its requests.
    pub ramp_refusal: Option<Time>,
    slots: VecDeque<(Time, Counts)>,
}

/// A run of throttles of one kind, in one workspace.
pub(super) struct Episode {
    pub source: Source,
    pub throttles: Throttles,
    pub first: Time,
    pub last: Time,
}

impl Series {
    pub fn last_minute(&self) -> Counts {
        let mut sum = Counts::default();
        self.slots.iter().for_each(|&(_, counts)| sum += counts);
        sum
    }

    fn add(&mut self, now: Time, fresh: &Fresh) {
        self.total += fresh.counts;
        match self.slots.back_mut() {
            Some((began, counts)) if now - *began < SLOT => *counts += fresh.counts,
            _ => self.slots.push_back((now, fresh.counts)),
        }
        for throttles in &fresh.throttles {
            *self.throttles.entry(throttles.kind()).or_default() += throttles.count;
            if (throttles.verdict.cause, throttles.effect) == (Cause::Acceleration, Effect::Refused)
            {
                self.ramp_refusal = Some(now);
            }
        }
    }

    fn age(&mut self, now: Time) {
        self.slots.retain(|&(began, _)| now - began < MINUTE);
        if self.slots.is_empty() {
            self.slots.shrink_to_fit();
        }
    }
}

impl Traffic {
    /// A workspace's series, by pool.
    pub fn of(&self, tenant: &Workspace) -> Option<&BTreeMap<Name, Series>> {
        self.series.get(&(tenant.org_name.clone(), tenant.name().clone()))
    }

    pub fn add(&mut self, now: Time, source: Source, fresh: Fresh) {
        fresh.throttles.iter().for_each(|throttles| self.extend_episode(now, &source, throttles));
        let Source { org, workspace, pool } = source;
        if !pool.is_empty() {
            *self.waits.entry((org.clone(), pool.clone(), fresh.priority)).or_default() +=
                fresh.waits;
        }
        self.series.entry((org, workspace)).or_default().entry(pool).or_default().add(now, &fresh);
    }

    fn extend_episode(&mut self, now: Time, source: &Source, throttles: &Throttles) {
        for episode in self.episodes.iter_mut().filter(|episode| episode.source == *source) {
            if episode.throttles.absorbs(throttles) {
                episode.last = now;
                return;
            }
        }
        if self.episodes.len() == MOST_EPISODES {
            let stalest = (0..MOST_EPISODES).min_by_key(|&index| self.episodes[index].last);
            self.episodes.remove(stalest.unwrap_or(0));
        }
        let (source, throttles) = (source.clone(), throttles.clone());
        self.episodes.push(Episode { source, throttles, first: now, last: now });
    }

    /// Forgets what is too old, and the workspaces that are gone.
    pub fn prune(&mut self, survey: &Survey) {
        let orgs: HashSet<&str> = survey.orgs.iter().map(|org| &*org.first.org_name).collect();
        let workspaces =
            survey.orgs.iter().flat_map(|org| &org.workspaces).map(|each| &each.workspace);
        let workspaces: HashSet<(&str, &str)> = workspaces
            .map(|tenant| (&*tenant.org_name, &**tenant.name()))
            .chain([("", "")])
            .collect();
        self.series.retain(|(org, workspace), _| workspaces.contains(&(org, workspace)));
        self.series.values_mut().flat_map(BTreeMap::values_mut).for_each(|s| s.age(survey.now));
        self.waits.retain(|(org, ..), _| orgs.contains(&**org));
        self.episodes.retain(|episode| survey.now - episode.last < EPISODE_GAP);
    }
}
