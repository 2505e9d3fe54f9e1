//! Says whether a workload fits a quota, and what it will take.
//!
//! `capacity` reads off the engine what a request costs each bucket, and `launch` tries launch
//! schedules in the simulator. Only the arithmetic on those figures is done here. `measure` takes a
//! workload from a trace, and `report` and `json` present the plan.

mod capacity;
mod figures;
mod json;
mod launch;
mod measure;
mod paragraphs;
mod report;
#[cfg(test)]
mod tests;

use std::time::Duration;

use dripgate_core::{Money, RateLimits, Tokens};
use dripgate_wire::catalog::{Catalog, Model, Tier};
use dripgate_wire::feature::Feature;
use dripgate_wire::platform::Platform;
use dripgate_wire::price::{self, Modifiers};
use dripgate_wire::speed;

use self::capacity::{Capacity, LimitUse};
use self::launch::LaunchAdvice;
pub use self::measure::{MeasuredWorkload, measure};

const MINUTES_PER_MONTH: f64 = 30.0 * 24.0 * 60.0;
/// To show what caching would gain, this share of an uncached prompt is supposed to be cached.
const SUPPOSED_CACHED_PERCENT: u64 = 80;

/// Requests that are all alike.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub model: &'static Model,
    pub tokens: Tokens,
    pub max_tokens: Option<u64>,
    pub volume: Volume,
    /// The most requests that the caller keeps in flight.
    pub concurrency: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Volume {
    /// The caller sends as many requests as fit.
    Unbounded,
    /// The caller offers `mean` requests a minute.
    Rate { mean: f64, peaks: PeakRates },
    /// The caller has this many requests to get through.
    Batch(u64),
}

/// For each limit, the requests a minute of the mean size that would load it as its busiest minute
/// does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PeakRates {
    pub requests: f64,
    pub input: f64,
    pub output: f64,
}

/// Where the limits come from.
#[derive(Clone, Copy, Debug, Default)]
pub struct LimitSource {
    pub platform: Platform,
    pub tier: Option<Tier>,
    /// The limits that the user gave. Each takes the place of the tier's or the platform's.
    pub stated: RateLimits,
}

#[derive(Debug)]
pub struct Plan {
    workload: Workload,
    source: LimitSource,
    capacity: Capacity,
    launch: LaunchAdvice,
    /// What was assumed or left out on the way to the workload.
    pub notes: Vec<String>,
}

impl Volume {
    pub fn steady(rate: f64) -> Volume {
        Volume::Rate { mean: rate, peaks: PeakRates { requests: rate, input: rate, output: rate } }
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
    fn cost(&self) -> Money {
        price::worst_case(self.model, self.tokens, 0, self.tokens.output, Modifiers::default())
    }

    fn dollars(&self) -> f64 {
        self.cost().as_dollars()
    }

    /// The same prompts with `cache_read` of their tokens cached.
    fn with_cached(&self, cache_read: u64) -> Workload {
        let input = self.tokens.prompt() - cache_read;
        Workload { tokens: Tokens { input, cache_read, ..self.tokens }, ..*self }
    }
}

impl LimitSource {
    /// The tier that gives the limits which are not stated, on a platform that has tiers.
    fn base_tier(&self) -> Option<Tier> {
        if self.platform.capabilities().tiers {
            Some(self.tier.unwrap_or(Tier::Start))
        } else {
            None
        }
    }

    fn has_stated_limits(&self) -> bool {
        self.stated != RateLimits::NONE
    }

    fn limits(&self, model: &Model) -> RateLimits {
        let published = self.platform.published_limits(Catalog::built_in(), model, self.tier, None);
        self.stated.or(published)
    }

    /// The tier's monthly cap in dollars, if it is known.
    fn spend_cap(&self) -> Option<f64> {
        // A user who states limits and no tier may be on any tier.
        if self.tier.is_none() && self.has_stated_limits() {
            return None;
        }
        Catalog::built_in().tier_spend_cap(self.base_tier()?).map(Money::as_dollars)
    }
}

impl Plan {
    pub fn new(workload: Workload, source: LimitSource) -> Plan {
        let capacity = Capacity::of(&workload, &source);
        let launch = LaunchAdvice::find(&workload, &source, &capacity);
        Plan { workload, source, capacity, launch, notes: Vec::new() }
    }

    /// The requests a minute that will be served, at the peak.
    fn rate(&self) -> f64 {
        self.capacity.served_rate(&self.workload)
    }

    /// What the workload asks of `limit` in a minute.
    fn needed(&self, limit: &LimitUse) -> u64 {
        let rate = self.capacity.offered(limit, self.workload.volume).unwrap_or(self.rate());
        (rate * limit.charged as f64).round() as u64
    }

    /// A batch's time, from full buckets and with no ramp in the way.
    fn minutes(&self) -> Option<f64> {
        let Volume::Batch(requests) = self.workload.volume else { return None };
        self.capacity.batch_minutes(&self.workload, requests)
    }

    /// The requests of a batch, or of 30 days of what a rate offers.
    fn requests(&self) -> Option<f64> {
        match self.workload.volume {
            Volume::Unbounded => None,
            Volume::Rate { mean, .. } => Some(mean * MINUTES_PER_MONTH),
            Volume::Batch(requests) => Some(requests as f64),
        }
    }

    fn dollars(&self) -> Option<f64> {
        Some(self.requests()? * self.workload.dollars())
    }

    /// What [`Plan::dollars`] would be through the Message Batches API, on a platform that has it.
    fn dollars_in_message_batches(&self) -> Option<f64> {
        let has_batches = self.source.platform.features().contains(Feature::Batches);
        let each = price::in_batch(self.workload.cost()).as_dollars();
        Some(self.requests()? * each).filter(|_| has_batches)
    }

    fn is_within_cap(&self, source: &LimitSource) -> bool {
        match (self.dollars(), source.spend_cap()) {
            (Some(cost), Some(cap)) => cost <= cap,
            _ => true,
        }
    }

    fn is_within_limits(&self, source: &LimitSource) -> bool {
        Capacity::of(&self.workload, source).fits(self.workload.volume)
    }

    /// The lowest tier of which `test` is true, on a platform that has tiers.
    fn lowest_tier(&self, test: impl Fn(&Plan, &LimitSource) -> bool) -> Option<Tier> {
        self.source.base_tier()?;
        let source =
            |tier| LimitSource { tier: Some(tier), stated: RateLimits::NONE, ..self.source };
        Tier::ALL.into_iter().find(|&tier| test(self, &source(tier)))
    }

    fn smallest_tier(&self) -> Option<Tier> {
        self.lowest_tier(|plan, source| plan.is_within_limits(source) && plan.is_within_cap(source))
    }

    /// The workload without its cache or, if it has none, with one. Returns `None` for a
    /// prompt that is too short to cache.
    fn other_caching(&self) -> Option<Workload> {
        let Workload { tokens, model, .. } = self.workload;
        if tokens.cache_read > 0 {
            return Some(self.workload.with_cached(0));
        }
        let supposed = tokens.input * SUPPOSED_CACHED_PERCENT / 100;
        if supposed < model.cache_minimum {
            return None;
        }
        Some(self.workload.with_cached(supposed))
    }
}
