//! How full each bucket has been, second by second.

use std::collections::{HashMap, VecDeque};
use std::{iter, mem};

use dripgate_core::Time;

use super::report::{Bucket, Place, Report};

const SECONDS: usize = 180;
const FULL: u8 = 100;

/// Percentages, oldest first.
pub(super) type Levels = VecDeque<u8>;

/// Most buckets of a large configuration stand full, and those take no room here.
#[derive(Default)]
pub(super) struct History {
    /// By [`key`].
    pub shared: HashMap<String, Levels>,
    own: HashMap<String, Levels>,
    began: Option<Time>,
    last: Time,
}

/// The page builds the same key.
fn key(owner: &str, pool: &str, place: &Place) -> String {
    let [upstream, quota] =
        [&place.upstream, &place.upstream_pool].map(|name| name.as_deref().unwrap_or_default());
    [owner, pool, &place.limit, upstream, quota].join("/")
}

impl History {
    /// For how many seconds levels have been kept.
    pub fn span(&self) -> usize {
        let seconds = self.began.map_or(0, |began| self.last.as_secs() - began.as_secs());
        (seconds as usize + 1).min(SECONDS)
    }

    /// Takes the levels of `report`, and writes into it how far each has fallen.
    pub fn record(&mut self, now: Time, report: &mut Report) {
        let passed = (now.as_secs().saturating_sub(self.last.as_secs()) as usize).min(SECONDS);
        (self.began, self.last) = (self.began.or(Some(now)), now);
        let step = Step { passed, span: self.span() };

        let mut before = mem::take(&mut self.shared);
        for pool in &mut report.pools {
            for bucket in &mut pool.buckets {
                let key = key(&pool.org, &pool.pool, &bucket.place);
                self.shared.extend(step.carry(key, bucket, &mut before));
            }
        }
        let mut before = mem::take(&mut self.own);
        for workspace in &mut report.workspaces {
            for pool in workspace.pools.iter_mut().filter(|pool| !pool.buckets.is_empty()) {
                let owner = [&*workspace.org, &workspace.workspace].join("/");
                for bucket in &mut pool.buckets {
                    let key = key(&owner, &pool.pool, &bucket.place);
                    self.own.extend(step.carry(key, bucket, &mut before));
                }
            }
        }
    }
}

struct Step {
    passed: usize,
    span: usize,
}

impl Step {
    fn carry(
        &self,
        key: String,
        bucket: &mut Bucket,
        before: &mut HashMap<String, Levels>,
    ) -> Option<(String, Levels)> {
        let level = (bucket.fill() * 100.0).round() as u8;
        let fresh = || (level < FULL).then(|| iter::repeat_n(FULL, self.span).collect());
        let mut levels: Levels = before.remove(&key).or_else(fresh)?;
        levels.extend(iter::repeat_n(level, self.passed));
        *levels.back_mut()? = level;
        levels.drain(..levels.len().saturating_sub(self.span));
        let minute_ago = levels[levels.len().saturating_sub(61)];
        bucket.fall = f64::from(minute_ago.saturating_sub(level)) / 100.0;
        levels.iter().any(|&level| level < FULL).then_some((key, levels))
    }
}
