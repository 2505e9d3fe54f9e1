//! The body of `/status`, as docs/monitoring.md describes it. A field, once published, is never
//! removed. The fields that are not serialized carry what only the alerts need. A field that an older server
//! lacks has a default, so that `dripgate status` can read its report.

use std::borrow::Cow;
use std::fmt;

use dripgate_core::{BatchHold, Money, Time, UseInFlight};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::live_pacer::FleetStatus;

/// One of a fixed set of words, which a later version may add to.
pub type Keyword = Cow<'static, str>;

/// Under this share a bucket counts as empty: pacing itself keeps up to 15% in hand.
const LOW: f64 = 0.2;

#[derive(Debug, Serialize, Deserialize)]
pub struct StatusReport {
    pub time: Timestamp,
    pub version: Keyword,
    pub role: Keyword,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetStatus>,
    #[serde(default)]
    pub draining: bool,
    #[serde(default)]
    pub summary: Summary,
    pub alerts: Vec<Alert>,
    #[serde(default)]
    pub upstreams: Vec<UpstreamStatus>,
    pub pools: Vec<PoolStatus>,
    pub orgs: Vec<OrgStatus>,
    pub workspaces: Vec<WorkspaceStatus>,
    pub throttles: Vec<RecentThrottle>,
    #[serde(default)]
    pub failures: Vec<RecentFailure>,
}

/// What matters most at this moment.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub state: Keyword,
    pub headline: String,
    pub detail: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub name: String,
    pub state: Keyword,
    /// The other fields are there only while it fails.
    pub cause: Option<Keyword>,
    pub since: Option<Timestamp>,
    pub description: Option<String>,
    pub advice: Option<Keyword>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Alert {
    #[serde(flatten)]
    pub subject: AlertSubject,
    pub since: Timestamp,
    pub message: String,
    /// The highest threshold that a budget has reached.
    pub threshold_percent: Option<f64>,
    /// The size of that budget.
    pub cap_usd: Option<Dollars>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AlertSubject {
    pub name: Keyword,
    pub org: Option<String>,
    pub workspace: Option<String>,
    pub pool: Option<String>,
    pub key: Option<String>,
    pub upstream: Option<String>,
    /// The period of a budget.
    pub period: Option<Keyword>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PoolStatus {
    pub org: String,
    pub pool: String,
    #[serde(default)]
    pub models: Vec<String>,
    pub state: Keyword,
    pub waiting: usize,
    pub held_by: Option<Keyword>,
    pub buckets: Vec<BucketStatus>,
    pub ramps: Vec<RampStatus>,
    pub learned_max_concurrent: Option<u32>,
    pub last_minute: RecentUse,
    #[serde(default)]
    pub use_in_flight: CurrentUse,
    #[serde(skip)]
    pub ramp_refusal: Option<Time>,
}

/// Which limit, and whose.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LimitIdentity {
    pub limit: Keyword,
    pub scope: Keyword,
    pub upstream: Option<String>,
    pub upstream_pool: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BucketStatus {
    #[serde(flatten)]
    pub identity: LimitIdentity,
    pub learned: bool,
    pub per_minute: u64,
    pub capacity: i64,
    pub remaining: i64,
    pub reserved: Option<u64>,
    pub binding: bool,
    #[serde(default)]
    pub guess: bool,
    #[serde(default)]
    pub shadow: bool,
    #[serde(skip)]
    pub pressure: Pressure,
    /// The share of its capacity that the bucket has lost in the last minute.
    #[serde(skip)]
    pub fall: f64,
}

/// What draws on a bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pressure {
    /// Nothing, or only traffic that has another upstream to go to.
    #[default]
    Slack,
    /// Low priority takes what the rest leaves, as it is meant to.
    Batch,
    Urgent,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RampStatus {
    #[serde(flatten)]
    pub identity: LimitIdentity,
    pub allowed: u64,
    pub used: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OrgStatus {
    pub org: String,
    pub spend: SpendStatus,
    pub batches: Option<BatchStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkspaceStatus {
    pub org: String,
    pub workspace: String,
    pub priority: Keyword,
    pub in_flight: u32,
    pub waiting: usize,
    pub held_by: Option<HeldBy>,
    pub allocation: Option<Allocation>,
    pub spend: SpendStatus,
    pub batches: Option<BatchStatus>,
    pub last_minute: RecentUse,
    pub pools: Vec<WorkspacePoolStatus>,
}

/// What holds the longest queue of a workspace.
#[derive(Debug, Serialize, Deserialize)]
pub struct HeldBy {
    pub cause: Keyword,
    pub limit: Option<Keyword>,
    pub scope: Option<Keyword>,
    pub pool: String,
    pub guess: bool,
    /// This completes the words "they wait for".
    pub description: String,
    pub advice: String,
}

/// The limit that binds a workspace, or else the one of which it has used the largest share.
#[derive(Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub pool: String,
    pub limit: Keyword,
    pub scope: Keyword,
    pub per_minute: u64,
    pub used: u64,
    #[serde(default)]
    pub binding: bool,
    #[serde(default)]
    pub shadow: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkspacePoolStatus {
    pub pool: String,
    pub launch_percent: Option<f64>,
    pub buckets: Vec<BucketStatus>,
    pub last_minute: RecentUse,
    #[serde(default)]
    pub use_in_flight: CurrentUse,
}

/// What the requests in flight have taken so far.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CurrentUse {
    pub requests: u64,
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SpendStatus {
    pub spent_usd: Dollars,
    pub projected_usd: Dollars,
    pub cap_usd: Option<Dollars>,
}

/// A scope's message batches that have not been booked, if it has any.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BatchStatus {
    pub requests: u64,
    /// Their worst case, which counts against monthly caps.
    pub held_usd: Dollars,
    /// Their expected cost, which counts against daily and weekly budgets.
    pub expected_usd: Dollars,
}

impl BatchStatus {
    pub fn of(hold: BatchHold) -> Option<BatchStatus> {
        let BatchHold { requests, worst, expected } = hold;
        (requests > 0).then_some(BatchStatus {
            requests,
            held_usd: Dollars(worst),
            expected_usd: Dollars(expected),
        })
    }
}

/// An amount that is written as a decimal string, as in the request log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Dollars(pub Money);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RecentUse {
    pub served: u64,
    pub throttled: u64,
    pub failed: u64,
    #[serde(default)]
    pub unmetered: u64,
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub output_tokens: u64,
    pub wait_mean_ms: u64,
    pub wait_max_ms: u64,
    #[serde(skip)]
    pub long_waits: u64,
    #[serde(skip)]
    pub requests: u64,
    /// The requests that failed through no fault of their callers.
    #[serde(skip)]
    pub errors: u64,
}

/// A run of failures with one cause, in one workspace.
#[derive(Debug, Serialize, Deserialize)]
pub struct RecentFailure {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u64,
    /// There are no names if the caller was not recognised.
    pub org: Option<String>,
    pub workspace: Option<String>,
    pub upstream: Option<String>,
    pub cause: Keyword,
    pub description: String,
    pub advice: Keyword,
    #[serde(skip)]
    pub is_callers_fault: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecentThrottle {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u64,
    pub org: String,
    pub workspace: String,
    pub model: String,
    pub cause: Keyword,
    pub limit: Option<Keyword>,
    pub origin: Keyword,
    pub effect: Keyword,
    pub advice: String,
}

/// A subject reads like `shortage (acme/chat/claude-sonnet-4-5)`.
impl fmt::Display for AlertSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [&self.org, &self.workspace, &self.pool, &self.key, &self.upstream];
        let path = names.iter().filter_map(|name| name.as_deref()).collect::<Vec<_>>().join("/");
        match &self.period {
            _ if path.is_empty() => f.write_str(&self.name),
            Some(period) => write!(f, "{} ({path}, {period})", self.name),
            None => write!(f, "{} ({path})", self.name),
        }
    }
}

impl AlertSubject {
    /// Whether the alert is about a part of the gateway itself, such as its ledger.
    pub fn is_of_gateway(&self) -> bool {
        self.org.is_none() && self.upstream.is_none()
    }
}

impl LimitIdentity {
    /// Names the limit for a person, as in `itpm at main`.
    pub fn describe(&self) -> String {
        match (&self.upstream, &self.upstream_pool) {
            (Some(upstream), Some(pool)) => format!("{} at {upstream} ({pool})", self.limit),
            (Some(upstream), None) => format!("{} at {upstream}", self.limit),
            (None, _) => format!("{} of the {}", self.limit, self.scope),
        }
    }
}

impl BucketStatus {
    /// The share of its capacity that the bucket holds, from 0 to 1.
    pub fn fill(&self) -> f64 {
        (self.remaining as f64 / self.capacity.max(1) as f64).clamp(0.0, 1.0)
    }

    /// A limit of zero was shut on purpose, and is not short of anything.
    pub fn is_low(&self) -> bool {
        self.per_minute > 0 && self.fill() < LOW
    }
}

impl RecentUse {
    /// What these requests and those `in_flight` have taken from a bucket for `limit`.
    pub fn taken_from(&self, limit: &str, in_flight: CurrentUse) -> u64 {
        let input = self.input_tokens.saturating_add(in_flight.input_tokens);
        let cache_reads = self.cache_read_tokens.saturating_add(in_flight.cache_read_tokens);
        let output = self.output_tokens.saturating_add(in_flight.output_tokens);
        match limit {
            "rpm" => self.served + in_flight.requests,
            "itpm" => input,
            "otpm" => output,
            "tpm" => input.saturating_add(output),
            _ => input.saturating_add(cache_reads),
        }
    }
}

impl From<UseInFlight> for CurrentUse {
    fn from(UseInFlight { requests, input, cache_reads, output }: UseInFlight) -> CurrentUse {
        CurrentUse {
            requests,
            input_tokens: input,
            cache_read_tokens: cache_reads,
            output_tokens: output,
        }
    }
}

impl Dollars {
    pub fn as_f64(self) -> f64 {
        self.0.as_dollars()
    }
}

impl From<Dollars> for String {
    fn from(dollars: Dollars) -> String {
        dollars.0.to_string()
    }
}

impl TryFrom<String> for Dollars {
    type Error = std::num::ParseFloatError;

    fn try_from(text: String) -> Result<Dollars, Self::Error> {
        Ok(Dollars(Money::from_nanos((text.parse::<f64>()? * 1e9).round() as u64)))
    }
}
