//! What the engine shows to those who watch it.

use crate::bucket::Bucket;
use crate::meter::PerMeter;
use crate::money::Money;
use crate::policy::Share;
use crate::time::Time;
use crate::verdict::Obstacle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BucketView {
    pub per_minute: u64,
    pub capacity: i64,
    /// Negative in debt.
    pub level: i64,
}

/// This clock minute under an acceleration limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RampView {
    pub allowed: u64,
    pub used: u64,
}

/// The configured limits that one flow passes, and its queue.
#[derive(Clone, Copy, Debug)]
pub struct FlowView {
    pub workspace: PerMeter<Option<BucketView>>,
    pub organization: PerMeter<Option<BucketView>>,
    /// Only while it is below the rate limit.
    pub ramp: PerMeter<Option<RampView>>,
    /// The share of its limits that a workspace with a launch schedule has reached.
    pub launch: Option<Share>,
    pub waiting: usize,
    /// What its first waiter last waited for.
    pub held_by: Option<Obstacle>,
}

/// What is believed of one pool at an upstream.
#[derive(Clone, Copy, Debug)]
pub struct UpstreamPoolView {
    /// Of each kind, the one with the least left.
    pub buckets: PerMeter<Option<BucketView>>,
    pub ramp: PerMeter<Option<RampView>>,
    /// The `max_tokens` of the requests in flight, where the quota reserves it.
    pub reserved: Option<u64>,
    /// The learned cap on requests in flight, across the credential's pools.
    pub max_concurrent: Option<u32>,
}

/// An organization or a workspace, across its pools.
#[derive(Clone, Copy, Debug)]
pub struct TallyView {
    pub in_flight: u32,
    pub spent: Money,
}

impl BucketView {
    pub(crate) fn of(now: Time, bucket: &Bucket) -> BucketView {
        let (per_minute, capacity) = (bucket.per_minute(), bucket.capacity());
        BucketView { per_minute, capacity, level: bucket.level(now) }
    }
}
