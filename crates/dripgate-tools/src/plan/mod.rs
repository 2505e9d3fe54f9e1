//! Says whether a workload fits a quota, and what it will take.
//!
//! What a request costs each bucket is read off the engine, and a launch schedule is tried in the
//! simulator. Only the arithmetic on those figures is done here.

mod capacity;
mod figures;
mod json;
mod launch;
mod measure;
mod report;
#[cfg(test)]
mod tests;
mod topics;

use std::time::Duration;

use dripgate_core::{Money, Tokens};
use dripgate_wire::catalog::{Catalog, Model, Tier};
use dripgate_wire::platform::Platform;
use dripgate_wire::price::{self, Modifiers};
use dripgate_wire::speed;

use self::capacity::{Bucket, Capacity};
use self::launch::Launch;
pub use self::measure::{Measured, measure};

const MINUTES_PER_MONTH: f64 = 30.0 * 24.0 * 60.0;
/// The share of a prompt that is supposed cached, where none of it is yet.
const SUPPOSED_CACHED_PERCENT: u64 = 80;

/// Requests that are all alike.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub model: &'static Model,
    pub tokens: Tokens,
    pub max_tokens: Option<u64>,
    pub volume: Volume,
    /// The most that the caller keeps in flight.
    pub concurrency: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Volume {
    /// As many as fit.
    Open,
    /// Requests a minute. `peaks` has the rate that would match the busiest minute in requests,
    /// in input and in output.
    Rate {
        mean: f64,
        peaks: [f64; 3],
    },
    Batch(u64),
}

/// Where the limits come from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quota {
    pub platform: Platform,
    pub tier: Option<Tier>,
    /// Requests, input and output a minute, in place of the tier's or the platform's.
    pub figures: [Option<u64>; 3],
}

#[derive(Debug)]
pub struct Plan {
    workload: Workload,
    quota: Quota,
    capacity: Capacity,
    launch: Launch,
    /// What was assumed or left out on the way to the workload.
    pub notes: Vec<String>,
}

impl Volume {
    pub fn steady(rate: f64) -> Volume {
        Volume::Rate { mean: rate, peaks: [rate; 3] }
    }
}

impl Workload {
    /// How long a request stays in flight, at the emulator's speed.
    fn duration(&self) -> Duration {
        speed::FIRST_TOKEN + speed::PER_TOKEN.mul_f64(self.tokens.output as f64)
    }

    fn duration_minutes(&self) -> f64 {
        self.duration().as_secs_f64() / 60.0
    }

    fn max_tokens(&self) -> u64 {
        self.max_tokens.unwrap_or(self.tokens.output)
    }

    /// The cost of one request.
    fn dollars(&self) -> f64 {
        let (tokens, plain) = (self.tokens, Modifiers::default());
        dollars(price::worst_case(self.model, tokens, 0, tokens.output, plain))
    }

    /// The same prompts with `cache_read` of their tokens cached.
    fn with_cached(&self, cache_read: u64) -> Workload {
        let input = self.tokens.prompt() - cache_read;
        Workload { tokens: Tokens { input, cache_read, ..self.tokens }, ..*self }
    }
}

impl Quota {
    /// The tier whose limits lie under the figures, on a platform that has tiers.
    fn base_tier(&self) -> Option<Tier> {
        self.platform.capabilities().tiers.then(|| self.tier.unwrap_or(Tier::Start))
    }

    fn limits(&self, model: &Model) -> [Option<u64>; 3] {
        let catalog = Catalog::built_in();
        let base: [Option<u64>; 3] = match self.base_tier().zip(catalog.pool(&model.pool)) {
            Some((tier, pool)) => catalog.tier_limits(tier, pool).into(),
            None => self.platform.default_quota(model, None).into(),
        };
        std::array::from_fn(|index| self.figures[index].or(base[index]))
    }

    /// Whoever states figures and no tier may be on any tier.
    fn spend_cap(&self) -> Option<f64> {
        let is_known = self.tier.is_some() || self.figures == [None; 3];
        Catalog::built_in().tier_spend_cap(self.base_tier().filter(|_| is_known)?).map(dollars)
    }
}

fn dollars(money: Money) -> f64 {
    money.as_nanos() as f64 / 1e9
}

impl Plan {
    pub fn new(workload: Workload, quota: Quota) -> Plan {
        let capacity = Capacity::of(&workload, &quota);
        let launch = Launch::find(&workload, &quota, &capacity);
        Plan { workload, quota, capacity, launch, notes: Vec::new() }
    }

    /// The requests a minute that will be served, at the peak.
    fn rate(&self) -> f64 {
        self.capacity.served_rate(&self.workload)
    }

    /// What the workload asks of `bucket` in a minute.
    fn needed(&self, bucket: &Bucket) -> u64 {
        let rate = self.capacity.offered(bucket, self.workload.volume).unwrap_or(self.rate());
        (rate * bucket.charged as f64).round() as u64
    }

    /// A batch's time, from full buckets and with no ramp in the way.
    fn minutes(&self) -> Option<f64> {
        let Volume::Batch(requests) = self.workload.volume else { return None };
        self.capacity.batch_minutes(&self.workload, requests)
    }

    /// The cost of a batch, or of 30 days of what a rate offers.
    fn dollars(&self) -> Option<f64> {
        let requests = match self.workload.volume {
            Volume::Open => return None,
            Volume::Rate { mean, .. } => mean * MINUTES_PER_MONTH,
            Volume::Batch(requests) => requests as f64,
        };
        Some(requests * self.workload.dollars())
    }

    fn is_within_cap(&self, quota: &Quota) -> bool {
        self.dollars().zip(quota.spend_cap()).is_none_or(|(cost, cap)| cost <= cap)
    }

    fn is_within_limits(&self, quota: &Quota) -> bool {
        Capacity::of(&self.workload, quota).holds(self.workload.volume)
    }

    /// The lowest tier of which `test` is true, on a platform that has tiers.
    fn lowest_tier(&self, test: impl Fn(&Plan, &Quota) -> bool) -> Option<Tier> {
        self.quota.base_tier()?;
        let quota = |tier| Quota { tier: Some(tier), figures: [None; 3], ..self.quota };
        Tier::ALL.into_iter().find(|&tier| test(self, &quota(tier)))
    }

    fn smallest_tier(&self) -> Option<Tier> {
        self.lowest_tier(|plan, quota| plan.is_within_limits(quota) && plan.is_within_cap(quota))
    }

    /// The workload without its cache or, if it has none, with one. `None` for short prompts.
    fn other_caching(&self) -> Option<Workload> {
        let Workload { tokens, model, .. } = self.workload;
        let supposed = tokens.input * SUPPOSED_CACHED_PERCENT / 100;
        match tokens.cache_read {
            0 => (supposed >= model.cache_minimum).then(|| self.workload.with_cached(supposed)),
            _ => Some(self.workload.with_cached(0)),
        }
    }
}
