//! What the engine shows to those who watch it.

use std::ops::AddAssign;

use crate::limits::BatchHold;
use crate::meter::PerMeter;
use crate::money::Money;
use crate::policy::{PerPeriod, Share};
use crate::time::Time;
use crate::verdict::{Obstacle, ScopeKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BucketView {
    pub per_minute: u64,
    pub capacity: i64,
    /// The level is negative while the bucket is in debt.
    pub level: i64,
}

/// The current clock minute under a ramp limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RampView {
    pub allowed: u64,
    pub used: u64,
}

/// One scope's configured limits for one pool.
#[derive(Clone, Copy, Debug)]
pub struct ScopePoolView {
    pub kind: ScopeKind,
    pub buckets: PerMeter<Option<BucketView>>,
    /// A ramp is shown only while its allowance is below the rate limit.
    pub ramp: PerMeter<Option<RampView>>,
    /// The share of its limits that a scope with a launch schedule has reached.
    pub launch: Option<Share>,
    /// The scope is in shadow mode, so its limits hold nothing up.
    pub is_shadow: bool,
}

/// Why requests wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    Limit(Obstacle),
    /// Their upstream has yet to answer its first requests, and so to show its limits.
    ColdStart,
    /// Another request is writing their prompt to the cache.
    Warming,
    /// An attempt has failed, and the next one follows a backoff.
    Retry,
}

/// What some requests in flight have taken so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UseInFlight {
    pub requests: u64,
    /// This includes cache writes, and is an estimate until a reply states it.
    pub input: u64,
    pub cache_reads: u64,
    pub output: u64,
}

impl AddAssign for UseInFlight {
    fn add_assign(&mut self, other: UseInFlight) {
        self.requests += other.requests;
        self.input = self.input.saturating_add(other.input);
        self.cache_reads = self.cache_reads.saturating_add(other.cache_reads);
        self.output = self.output.saturating_add(other.output);
    }
}

/// The attempts that an upstream pool has left unanswered for too long since its last reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OverdueAnswers {
    pub count: u32,
    pub first: Time,
    pub last: Time,
}

/// The configured limits that one flow passes, and its waiting requests.
#[derive(Clone, Debug)]
pub struct FlowView {
    /// The flow's workspace comes first, and its organization last.
    pub chain: Vec<ScopePoolView>,
    pub waiting: usize,
    /// What holds most of the waiting requests now.
    pub held_by: Option<WaitReason>,
}

impl WaitReason {
    pub fn obstacle(self) -> Option<Obstacle> {
        if let WaitReason::Limit(obstacle) = self { Some(obstacle) } else { None }
    }
}

impl FlowView {
    /// The limits of the chain's scope of this kind. They are empty if the chain has no such scope.
    pub fn scope(&self, kind: ScopeKind) -> ScopePoolView {
        let found = self.chain.iter().find(|scope| scope.kind == kind);
        found.copied().unwrap_or(ScopePoolView {
            kind,
            buckets: PerMeter::default(),
            ramp: PerMeter::default(),
            launch: None,
            is_shadow: false,
        })
    }
}

/// What is believed of one pool at an upstream.
#[derive(Clone, Copy, Debug)]
pub struct UpstreamPoolView {
    /// For each meter, the bucket with the least left.
    pub buckets: PerMeter<Option<BucketView>>,
    /// For each meter, whether that bucket is a guess.
    pub is_guess: PerMeter<bool>,
    pub ramp: PerMeter<Option<RampView>>,
    /// The `max_tokens` of the requests in flight, if the quota reserves it.
    pub reserved: Option<u64>,
    /// The learned cap on requests in flight, across the account's pools.
    pub max_concurrent: Option<u32>,
    pub overdue: Option<OverdueAnswers>,
}

/// A scope, across its pools.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScopeView {
    pub in_flight: u32,
    /// The spend in each open period.
    pub spent: PerPeriod<Money>,
    pub batches: BatchHold,
}
