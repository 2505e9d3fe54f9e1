//! What a run is made of: a provider, teams, and their traffic.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use dripgate_core::{Fence, OrgPolicy, WorkspacePolicy};

#[derive(Clone, Debug)]
pub struct Setting {
    pub provider: Provider,
    /// The gateway's own limits for the organization.
    pub gateway: OrgPolicy,
    pub teams: Vec<Team>,
    /// The gateway's estimate of a prompt over its true size, drawn for each call.
    pub estimate: RangeInclusive<f64>,
    /// How far into a clock minute the run starts.
    pub phase: Duration,
    /// The part of the run that the report counts. Crews stop at its end.
    pub measured: Range<Duration>,
    pub seed: u64,
}

impl Setting {
    pub fn new(provider: OrgPolicy, teams: Vec<Team>) -> Setting {
        Setting {
            provider: Provider {
                policy: provider,
                timing: Timing::default(),
                sends_headers: true,
                hides_workspace_limits: false,
                clock_ahead: Duration::ZERO,
                outage: Range::default(),
            },
            gateway: OrgPolicy::default(),
            teams,
            estimate: 1.0..=1.0,
            phase: Duration::ZERO,
            measured: Duration::ZERO..Duration::MAX,
            seed: 0,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Provider {
    pub policy: OrgPolicy,
    pub timing: Timing,
    pub sends_headers: bool,
    /// A workspace's limit shows only in the `tokens` family, which is all that is documented.
    pub hides_workspace_limits: bool,
    pub clock_ahead: Duration,
    /// While it answers every request with a 529.
    pub outage: Range<Duration>,
}

#[derive(Clone, Debug)]
pub struct Timing {
    /// One way, drawn for each trip.
    pub network: RangeInclusive<Duration>,
    pub first_token: Duration,
    pub per_token: Duration,
}

impl Default for Timing {
    fn default() -> Timing {
        Timing {
            network: Duration::from_millis(10)..=Duration::from_millis(20),
            first_token: dripgate_wire::speed::FIRST_TOKEN,
            per_token: dripgate_wire::speed::PER_TOKEN,
        }
    }
}

/// The callers of one workspace.
#[derive(Clone, Debug)]
pub struct Team {
    pub name: String,
    /// Its limits and standing at the gateway.
    pub policy: WorkspacePolicy,
    pub max_wait: Duration,
    /// Its workspace's limits at the provider.
    pub at_provider: Fence,
    /// It goes straight to the provider even where the others have a gateway.
    pub bypasses: bool,
}

impl Team {
    pub fn named(name: &str) -> Team {
        Team {
            name: name.to_owned(),
            policy: WorkspacePolicy::default(),
            max_wait: Duration::from_secs(240),
            at_provider: Fence::default(),
            bypasses: false,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    /// An index into [`Setting::teams`].
    pub team: usize,
    pub input: u64,
    pub output: u64,
    pub max_tokens: u64,
    pub stream: bool,
}

/// A call that comes at its own time, whatever became of the others.
#[derive(Clone, Debug)]
pub struct Arrival {
    pub at: Duration,
    pub call: Call,
}

/// Workers who each make their next call as soon as their last has ended.
pub struct Crew<'a> {
    pub workers: usize,
    pub calls: Box<dyn Iterator<Item = Call> + 'a>,
}
