//! The body of `/status`, as docs/monitoring.md describes it. A field, once published, is never
//! removed. The fields that are not serialized carry what only the alerts need.

use std::borrow::Cow;
use std::fmt;

use dripgate_core::{Money, Time};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::live_pacer::FleetStatus;

/// One of a fixed set of words, which a later version may add to.
pub type Word = Cow<'static, str>;

/// Under this share a bucket counts as empty: pacing itself keeps up to 15% in hand.
const LOW: f64 = 0.2;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub time: Timestamp,
    pub version: Word,
    pub role: Word,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetStatus>,
    pub alerts: Vec<Alert>,
    pub pools: Vec<Pool>,
    pub orgs: Vec<Org>,
    pub workspaces: Vec<Workspace>,
    pub throttles: Vec<Throttle>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    #[serde(flatten)]
    pub subject: Subject,
    pub since: Timestamp,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub name: Word,
    pub org: Option<String>,
    pub workspace: Option<String>,
    pub pool: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Pool {
    pub org: String,
    pub pool: String,
    pub state: Word,
    pub waiting: usize,
    pub held_by: Option<Word>,
    pub buckets: Vec<Bucket>,
    pub ramps: Vec<Ramp>,
    pub learned_max_concurrent: Option<u32>,
    pub last_minute: Use,
    #[serde(skip)]
    pub ramp_refusal: Option<Time>,
}

/// Which limit, and whose.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub limit: Word,
    pub scope: Word,
    pub upstream: Option<String>,
    pub upstream_pool: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Bucket {
    #[serde(flatten)]
    pub place: Place,
    pub learned: bool,
    pub per_minute: u64,
    pub capacity: i64,
    pub remaining: i64,
    pub reserved: Option<u64>,
    pub binding: bool,
    #[serde(skip)]
    pub load: Load,
    /// The share of its capacity that the bucket has lost in the last minute.
    #[serde(skip)]
    pub fall: f64,
}

/// What draws on a bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Load {
    /// Nothing, or only traffic that has another upstream to go to.
    #[default]
    Slack,
    /// Low priority takes what the rest leaves, as it is meant to.
    Batch,
    Urgent,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ramp {
    #[serde(flatten)]
    pub place: Place,
    pub allowed: u64,
    pub used: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Org {
    pub org: String,
    pub spend: Spend,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Workspace {
    pub org: String,
    pub workspace: String,
    pub priority: Word,
    pub in_flight: u32,
    pub waiting: usize,
    pub allocation: Option<Allocation>,
    pub spend: Spend,
    pub last_minute: Use,
    pub pools: Vec<WorkspacePool>,
}

/// The limit of which a workspace has used the largest share.
#[derive(Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub pool: String,
    pub limit: Word,
    pub scope: Word,
    pub per_minute: u64,
    pub used: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WorkspacePool {
    pub pool: String,
    pub launch_percent: Option<f64>,
    pub buckets: Vec<Bucket>,
    pub last_minute: Use,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spend {
    pub spent_usd: Dollars,
    pub projected_usd: Dollars,
    pub cap_usd: Option<Dollars>,
}

/// An amount that is written as a decimal string, as in the request log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Dollars(pub Money);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Use {
    pub served: u64,
    pub throttled: u64,
    pub failed: u64,
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub output_tokens: u64,
    pub wait_mean_ms: u64,
    pub wait_max_ms: u64,
    #[serde(skip)]
    pub long_waits: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Throttle {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u64,
    pub org: String,
    pub workspace: String,
    pub model: String,
    pub cause: Word,
    pub limit: Option<Word>,
    pub origin: Word,
    pub effect: Word,
    pub advice: String,
}

/// A subject reads like `shortage (acme/chat/claude-sonnet-4-5)`.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = [&self.org, &self.workspace, &self.pool];
        match names.iter().filter_map(|name| name.as_deref()).collect::<Vec<_>>().join("/") {
            path if path.is_empty() => f.write_str(&self.name),
            path => write!(f, "{} ({path})", self.name),
        }
    }
}

impl Place {
    /// Names the limit for a person, as in `itpm at main`.
    pub fn describe(&self) -> String {
        match (&self.upstream, &self.upstream_pool) {
            (Some(upstream), Some(pool)) => format!("{} at {upstream} ({pool})", self.limit),
            (Some(upstream), None) => format!("{} at {upstream}", self.limit),
            (None, _) => format!("{} of the {}", self.limit, self.scope),
        }
    }
}

impl Bucket {
    /// The share of its capacity that the bucket holds, from 0 to 1.
    pub fn fill(&self) -> f64 {
        (self.remaining as f64 / self.capacity.max(1) as f64).clamp(0.0, 1.0)
    }

    /// A limit of zero was shut on purpose, and is not short of anything.
    pub fn is_low(&self) -> bool {
        self.per_minute > 0 && self.fill() < LOW
    }
}

impl Use {
    /// What these requests took from a bucket for `limit`.
    pub fn on(&self, limit: &str) -> u64 {
        match limit {
            "rpm" => self.served,
            "itpm" => self.input_tokens,
            "otpm" => self.output_tokens,
            "tpm" => self.input_tokens.saturating_add(self.output_tokens),
            _ => self.input_tokens.saturating_add(self.cache_read_tokens),
        }
    }
}

impl Dollars {
    pub fn as_f64(self) -> f64 {
        self.0.as_nanos() as f64 / 1e9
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
