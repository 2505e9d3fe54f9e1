//! The tables of the file, key for key.

mod scalars;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use dripgate_core::{Amount, LaunchPolicy, Meter, Priority, RampPolicy, RateLimits, Share};
use dripgate_wire::catalog::{ModelPatch, Tier};
use jiff::tz::TimeZone;
use serde::Deserialize;

use super::OnStoreFailure;
use super::secret::Secret;
use scalars::{Count, Dollars, Figure, Label, Lease, PerMinute, Period, Switch};
pub(super) use scalars::{ModelId, Name, Provider, Text};

type MaxWait = Period<0, 3_600_000>;
type StoreTimeout = Period<10, 60_000>;
type Burst = Period<1, 600_000>;
type Window = Period<60_000, 86_400_000>;
type Soak = Period<1_000, 86_400_000>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub listen: Option<Text<SocketAddr>>,
    pub status_listen: Option<Text<SocketAddr>>,
    pub admin_key: Option<Secret>,
    pub status_key: Option<Secret>,
    pub tls: Option<Tls>,
    pub data_dir: Option<Text<PathBuf>>,
    pub request_log: Option<Text<PathBuf>>,
    pub shared_state: Option<Secret>,
    pub on_store_failure: Option<Text<OnStoreFailure>>,
    pub store_timeout: Option<StoreTimeout>,
    pub store_lease: Option<Lease>,
    #[serde(default)]
    pub models: BTreeMap<String, ModelPatch>,
    #[serde(default)]
    pub upstreams: BTreeMap<Name, Upstream>,
    #[serde(default)]
    pub orgs: BTreeMap<Name, Org>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"{ cert = "PATH", key = "PATH" }"#)]
pub(super) struct Tls {
    pub cert: Text<PathBuf>,
    pub key: Text<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Upstream {
    pub platform: Option<Text<Provider>>,
    pub url: Option<String>,
    pub key: Option<Secret>,
    pub admin_key: Option<Secret>,
    pub region: Option<Text<Label>>,
    pub project: Option<Text<Label>>,
    pub workspace_id: Option<Text<Label>>,
    pub models: Option<BTreeMap<String, ModelId>>,
    pub quota: BTreeMap<String, Quota>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a model's quota, as in quota."*" = { itpm = 100 }"#)]
pub(super) struct Quota {
    rpm: Option<PerMinute>,
    itpm: Option<PerMinute>,
    otpm: Option<PerMinute>,
}

impl From<&Quota> for RateLimits {
    fn from(quota: &Quota) -> RateLimits {
        RateLimits {
            rpm: quota.rpm.map(|limit| limit.0),
            itpm: quota.itpm.map(|limit| limit.0),
            otpm: quota.otpm.map(|limit| limit.0),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Org {
    pub upstreams: Option<Vec<Name>>,
    pub tier: Option<Text<Tier>>,
    pub monthly_spend_usd: Option<Dollars>,
    pub time_zone: Option<Text<TimeZone>>,
    pub max_concurrent: Option<Count>,
    pub ramp: Switch<Ramp>,
    pub limits: BTreeMap<String, Limits>,
    pub shadow: bool,
    pub admin_key: Option<Secret>,
    pub max_wait: Option<MaxWait>,
    pub workspaces: BTreeMap<Name, Workspace>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct Workspace {
    pub keys: Vec<Secret>,
    pub upstreams: Option<Vec<Name>>,
    pub priority: Option<Text<Priority>>,
    pub weight: Option<Count>,
    pub max_wait: Option<MaxWait>,
    pub monthly_spend_usd: Option<Dollars>,
    pub max_concurrent: Option<Count>,
    pub limits: BTreeMap<String, Limits>,
    pub launch: Switch<Launch>,
    pub shadow: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a model's limits, as in limits."*" = { rpm = 100 }"#)]
pub(super) struct Limits {
    rpm: Option<Figure>,
    itpm: Option<Figure>,
    otpm: Option<Figure>,
    burst: Option<Burst>,
}

impl From<&Limits> for dripgate_core::Limits {
    fn from(entry: &Limits) -> Self {
        let mut limits = Self::default();
        limits.amounts[Meter::Requests] = entry.rpm.map(Amount::from);
        limits.amounts[Meter::Input] = entry.itpm.map(Amount::from);
        limits.amounts[Meter::Output] = entry.otpm.map(Amount::from);
        if let Some(burst) = entry.burst {
            limits.burst = burst.0;
        }
        limits
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ramp {
    start: Option<Figure>,
    step: Option<Figure>,
    window: Option<Window>,
}

impl From<Ramp> for RampPolicy {
    fn from(ramp: Ramp) -> RampPolicy {
        let default = RampPolicy::default();
        RampPolicy {
            start: ramp.start.map_or(default.start, Amount::from),
            step: ramp.step.map_or(default.step, Amount::from),
            window: ramp.window.map_or(default.window, |window| window.0),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Launch {
    steps: Option<Steps>,
    soak: Option<Soak>,
}

impl From<Launch> for LaunchPolicy {
    fn from(launch: Launch) -> LaunchPolicy {
        let default_steps = || [10, 25, 50, 75, 100].map(Share::percent).into();
        LaunchPolicy {
            steps: launch.steps.map_or_else(default_steps, |steps| steps.0),
            soak: launch.soak.map_or(std::time::Duration::from_mins(3), |soak| soak.0),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<Text<Share>>")]
struct Steps(Vec<Share>);

impl TryFrom<Vec<Text<Share>>> for Steps {
    type Error = &'static str;

    fn try_from(steps: Vec<Text<Share>>) -> Result<Steps, Self::Error> {
        let steps: Vec<Share> = steps.into_iter().map(|step| step.0).collect();
        let rises = !steps.is_empty() && steps.is_sorted_by(|low, high| low < high);
        rises.then_some(Steps(steps)).ok_or(r#"expected shares that rise, such as ["50%", "100%"]"#)
    }
}
