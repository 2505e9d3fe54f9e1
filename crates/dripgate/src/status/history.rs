//! How full each bucket has been, second by second.

use std::collections::{HashMap, VecDeque};
use std::{iter, mem};

use dripgate_core::Time;

use super::report::{BucketStatus, LimitIdentity, StatusReport};

const SECONDS: usize = 180;
const FULL: u8 = 100;

/// A bucket's level in percent for each second, oldest first.
pub(super) type LevelHistory = VecDeque<u8>;

/// Most buckets of a large configuration stand full, and those take no room here.
#[derive(Default)]
pub(super) struct BucketHistory {
    /// The buckets of organizations and upstreams, by [`key`]. The dashboard draws these.
    pub shared: HashMap<String, LevelHistory>,
    /// The buckets of workspaces, by [`key`].
    own: HashMap<String, LevelHistory>,
    began: Option<Time>,
    last: Time,
}

/// A bucket's key. The dashboard's script builds the same one to look a history up.
fn key(owner: &str, pool: &str, identity: &LimitIdentity) -> String {
    let upstream = identity.upstream.as_deref().unwrap_or_default();
    let upstream_pool = identity.upstream_pool.as_deref().unwrap_or_default();
    [owner, pool, &identity.limit, upstream, upstream_pool].join("/")
}

impl BucketHistory {
    /// For how many seconds levels have been kept.
    pub fn span(&self) -> usize {
        let seconds = self.began.map_or(0, |began| self.last.as_secs() - began.as_secs());
        (seconds as usize + 1).min(SECONDS)
    }

    /// Takes the levels of `report`, and writes into it how far each has fallen.
    pub fn record(&mut self, now: Time, report: &mut StatusReport) {
        let passed = (now.as_secs().saturating_sub(self.last.as_secs()) as usize).min(SECONDS);
        self.began.get_or_insert(now);
        self.last = now;
        let interval = Interval { passed, span: self.span() };

        let mut before = mem::take(&mut self.shared);
        for pool in &mut report.pools {
            for bucket in &mut pool.buckets {
                let key = key(&pool.org, &pool.pool, &bucket.identity);
                if let Some(levels) = interval.extend(before.remove(&key), bucket) {
                    self.shared.insert(key, levels);
                }
            }
        }
        let mut before = mem::take(&mut self.own);
        for workspace in &mut report.workspaces {
            for pool in workspace.pools.iter_mut().filter(|pool| !pool.buckets.is_empty()) {
                let owner = [&*workspace.org, &workspace.workspace].join("/");
                for bucket in &mut pool.buckets {
                    let key = key(&owner, &pool.pool, &bucket.identity);
                    if let Some(levels) = interval.extend(before.remove(&key), bucket) {
                        self.own.insert(key, levels);
                    }
                }
            }
        }
    }
}

/// The time between two samples.
struct Interval {
    /// The whole seconds since the last sample.
    passed: usize,
    /// The seconds that a history now covers.
    span: usize,
}

impl Interval {
    /// Brings a bucket's history up to now, and sets the bucket's `fall`. Returns `None` if the
    /// bucket has been full all along, because such a history is not kept.
    fn extend(
        &self,
        earlier: Option<LevelHistory>,
        bucket: &mut BucketStatus,
    ) -> Option<LevelHistory> {
        let level = (bucket.fill() * 100.0).round() as u8;
        let mut levels = match earlier {
            Some(levels) => levels,
            None if level < FULL => iter::repeat_n(FULL, self.span).collect(),
            None => return None,
        };
        levels.extend(iter::repeat_n(level, self.passed));
        // A second sample within one second replaces the first.
        *levels.back_mut()? = level;
        levels.drain(..levels.len().saturating_sub(self.span));

        let minute_ago = levels[levels.len().saturating_sub(61)];
        bucket.fall = f64::from(minute_ago.saturating_sub(level)) / 100.0;
        if levels.iter().all(|&level| level >= FULL) { None } else { Some(levels) }
    }
}
