//! What an operator sets: the limits of each scope.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use crate::ids::PoolId;
use crate::meter::{Meter, PerMeter};
use crate::money::Money;
use crate::time::MINUTE;

/// A fraction, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(u32);

impl Share {
    pub const NONE: Share = Share(0);
    pub const ALL: Share = Share(1_000_000);

    pub const fn percent(percent: u32) -> Share {
        Share(percent * 10_000)
    }

    /// `None` unless the percentage is above 0 and at most 100.
    pub fn from_percent(percent: f64) -> Option<Share> {
        let millionths = (percent * 10_000.0).round();
        (1.0..=1e6).contains(&millionths).then_some(Share(millionths as u32))
    }

    pub fn as_percent(self) -> f64 {
        f64::from(self.0) / 10_000.0
    }

    pub fn of(self, whole: u64) -> u64 {
        // The sum has two parts, since a 128-bit division is many times slower.
        let share = u64::from(self.0);
        (whole / 1_000_000).saturating_mul(share) + whole % 1_000_000 * share / 1_000_000
    }

    /// A share of a limit. It never rounds down to zero, which would shut everything out.
    pub fn of_limit(self, limit: u64) -> u64 {
        self.of(limit).max(limit.min(1))
    }
}

/// A per-minute number, or a share of the limit above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amount {
    PerMinute(u64),
    Share(Share),
}

impl Amount {
    /// `None` for a share of a limit that is not known.
    pub fn resolve(self, above: Option<u64>) -> Option<u64> {
        match self {
            Amount::PerMinute(amount) => Some(amount),
            Amount::Share(share) => above.map(|limit| share.of_limit(limit)),
        }
    }
}

/// The three per-minute limits that a file, a flag or a provider can state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RateLimits {
    pub rpm: Option<u64>,
    pub itpm: Option<u64>,
    pub otpm: Option<u64>,
}

impl RateLimits {
    pub const NONE: RateLimits = RateLimits { rpm: None, itpm: None, otpm: None };

    pub const fn new(rpm: u64, itpm: u64, otpm: u64) -> RateLimits {
        RateLimits { rpm: Some(rpm), itpm: Some(itpm), otpm: Some(otpm) }
    }

    pub fn get(self, meter: Meter) -> Option<u64> {
        match meter {
            Meter::Requests => self.rpm,
            Meter::Input => self.itpm,
            Meter::Output => self.otpm,
            Meter::TotalInput => None,
        }
    }

    /// These limits, with each one that is missing taken from `fallback`.
    pub fn or(self, fallback: RateLimits) -> RateLimits {
        RateLimits {
            rpm: self.rpm.or(fallback.rpm),
            itpm: self.itpm.or(fallback.itpm),
            otpm: self.otpm.or(fallback.otpm),
        }
    }

    pub fn per_meter(self) -> PerMeter<Option<u64>> {
        PerMeter::from_fn(|meter| self.get(meter))
    }
}

/// One scope's limits for one pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub amounts: PerMeter<Option<Amount>>,
    /// How much refill each bucket holds.
    pub burst: Duration,
}

impl Limits {
    /// Requests, input and output per minute, with the default burst.
    pub fn per_minute(limits: RateLimits) -> Limits {
        let amounts = PerMeter::from_fn(|meter| limits.get(meter).map(Amount::PerMinute));
        Limits { amounts, burst: MINUTE }
    }
}

impl Default for Limits {
    fn default() -> Limits {
        Limits::per_minute(RateLimits::NONE)
    }
}

/// One scope's limits for every pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolLimits {
    pub listed: Vec<(PoolId, Limits)>,
    /// The limits of each pool that is not listed.
    pub others: Limits,
}

impl PoolLimits {
    pub fn get(&self, pool: PoolId) -> &Limits {
        self.listed.iter().find(|(id, _)| *id == pool).map_or(&self.others, |(_, limits)| limits)
    }
}

impl From<Limits> for PoolLimits {
    fn from(others: Limits) -> PoolLimits {
        PoolLimits { listed: Vec::new(), others }
    }
}

/// The acceleration limit. The provider documents its shape; the default numbers are our assumption.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RampPolicy {
    pub start: Amount,
    pub step: Amount,
    pub window: Duration,
}

impl RampPolicy {
    /// How many clock minutes the ramp looks back.
    pub fn minutes(&self) -> u64 {
        self.window.as_secs().div_ceil(60)
    }
}

impl Default for RampPolicy {
    fn default() -> RampPolicy {
        let share = Amount::Share(Share::percent(30));
        RampPolicy { start: share, step: share, window: 10 * MINUTE }
    }
}

/// The shares of its limits through which a cold scope climbs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchPolicy {
    pub steps: Vec<Share>,
    pub soak: Duration,
}

/// A kind of calendar period over which spend is summed. The host says when each one ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum BudgetPeriod {
    Day,
    Week,
    Month,
}

impl BudgetPeriod {
    pub const ALL: [BudgetPeriod; 3] = [BudgetPeriod::Day, BudgetPeriod::Week, BudgetPeriod::Month];

    pub fn noun(self) -> &'static str {
        match self {
            BudgetPeriod::Day => "day",
            BudgetPeriod::Week => "week",
            BudgetPeriod::Month => "month",
        }
    }

    pub fn adjective(self) -> &'static str {
        match self {
            BudgetPeriod::Day => "daily",
            BudgetPeriod::Week => "weekly",
            BudgetPeriod::Month => "monthly",
        }
    }
}

/// One value for each [`BudgetPeriod`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerPeriod<T>([T; 3]);

impl<T> PerPeriod<T> {
    pub fn from_fn(value: impl FnMut(BudgetPeriod) -> T) -> PerPeriod<T> {
        PerPeriod(BudgetPeriod::ALL.map(value))
    }
}

impl<T> Index<BudgetPeriod> for PerPeriod<T> {
    type Output = T;

    fn index(&self, period: BudgetPeriod) -> &T {
        &self.0[period as usize]
    }
}

impl<T> IndexMut<BudgetPeriod> for PerPeriod<T> {
    fn index_mut(&mut self, period: BudgetPeriod) -> &mut T {
        &mut self.0[period as usize]
    }
}

/// The most that a scope may spend in one period.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpendCap {
    pub period: BudgetPeriod,
    pub amount: Money,
    /// The API refuses in one shape for a tier's cap and in another for a self-set one.
    pub set_by_tier: bool,
}

/// Priorities sort in the order in which the queue serves them, so `High` is the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    High,
    #[default]
    Normal,
    Low,
}

impl Priority {
    pub const ALL: [Priority; 3] = [Priority::High, Priority::Normal, Priority::Low];

    pub fn name(self) -> &'static str {
        match self {
            Priority::High => "high",
            Priority::Normal => "normal",
            Priority::Low => "low",
        }
    }
}

/// The rates, slots and money that a scope may use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScopeLimits {
    pub pools: PoolLimits,
    pub max_concurrent: Option<u32>,
    /// The most requests that the scope's unfinished message batches may have.
    pub max_batch_requests: Option<u64>,
    /// There is at most one cap for each kind of period.
    pub spend_caps: Vec<SpendCap>,
    /// In shadow mode, the scope notes what its limits would refuse, but refuses nothing.
    pub shadow: bool,
}

impl ScopeLimits {
    pub(crate) fn spend_cap(&self, period: BudgetPeriod) -> Option<SpendCap> {
        self.spend_caps.iter().copied().find(|cap| cap.period == period)
    }
}

/// Everything that an operator sets for one scope.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScopePolicy {
    pub limits: ScopeLimits,
    pub ramp: Option<RampPolicy>,
    pub launch: Option<LaunchPolicy>,
    /// A flow has the priority and the weight of its workspace. Those of other scopes are not read.
    pub priority: Priority,
    pub weight: u32,
}

impl Default for ScopePolicy {
    fn default() -> ScopePolicy {
        ScopePolicy::from(ScopeLimits::default())
    }
}

impl From<ScopeLimits> for ScopePolicy {
    fn from(limits: ScopeLimits) -> ScopePolicy {
        ScopePolicy { limits, ramp: None, launch: None, priority: Priority::default(), weight: 1 }
    }
}

/// Bounds on everything that waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueLimits {
    pub requests: usize,
    pub bytes: u64,
}

impl Default for QueueLimits {
    /// The bytes are half of the memory for request bodies, so that a full queue still lets urgent
    /// requests be read.
    fn default() -> QueueLimits {
        QueueLimits { requests: 20_000, bytes: 512 << 20 }
    }
}
