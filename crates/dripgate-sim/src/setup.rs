//! What a run is made of: providers, a gateway, and the workspaces that call through it.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Limits, PoolId, ScopeLimits, ScopePolicy};
use dripgate_pacer::{OrgSettings, WorkspaceSettings};
use dripgate_wire::catalog::{Catalog, Model};
use dripgate_wire::platform::Platform;

use crate::fault::{FaultPeriod, PlannedMaintenance};

/// Traffic that names no model uses this one.
pub const USUAL_MODEL: &str = "claude-sonnet-4-6";
/// The entries of a provider's prompt cache.
pub(crate) const CACHE_ENTRIES: usize = 1 << 18;

#[derive(Clone, Debug)]
pub struct Setup {
    /// The providers, in the gateway's order of preference. Callers without a gateway use the first.
    pub providers: Vec<ProviderSetup>,
    /// The catalog from which the gateway knows `models`.
    pub catalog: Arc<Catalog>,
    pub models: Vec<Model>,
    /// The gateway's own limits for the organization.
    pub gateway: OrgSettings,
    /// The number of gateways. They share no store, so each learns the limits by itself.
    pub replicas: usize,
    pub balancer: Balancer,
    pub workspaces: Vec<WorkspaceSetup>,
    /// The gateway's estimate of a prompt over its true size, drawn for each call.
    pub estimate: RangeInclusive<f64>,
    /// How far into a clock minute the run starts.
    pub phase: Duration,
    /// The part of the run that the report counts. Workers stop at its end.
    pub measured: Range<Duration>,
    /// How long a caller waits for one attempt before it hangs up and tries again.
    pub timeout: Option<Duration>,
    pub maintenance: Vec<PlannedMaintenance>,
    pub keeps_journal: bool,
    /// The journal also gets what the gateways would show an operator.
    pub reads_status: bool,
    pub seed: u64,
}

impl Setup {
    /// One model at the Claude API.
    pub fn new(policy: ScopePolicy, workspaces: Vec<WorkspaceSetup>) -> Setup {
        let provider =
            ProviderSetup { policy, ..ProviderSetup::new(Platform::Anthropic, Limits::default()) };
        Setup::at(
            provider,
            vec![Catalog::built_in().model_or_unknown(USUAL_MODEL).clone()],
            workspaces,
        )
    }

    pub fn at(
        provider: ProviderSetup,
        models: Vec<Model>,
        workspaces: Vec<WorkspaceSetup>,
    ) -> Setup {
        Setup {
            providers: vec![provider],
            models,
            catalog: Arc::new(Catalog::built_in().clone()),
            gateway: OrgSettings::named("simulated"),
            replicas: 1,
            balancer: Balancer::Random,
            workspaces,
            estimate: 1.0..=1.0,
            phase: Duration::ZERO,
            measured: Duration::ZERO..Duration::MAX,
            timeout: None,
            maintenance: Vec::new(),
            keeps_journal: false,
            reads_status: false,
            seed: 0,
        }
    }

    /// A model's pool at `platform`: the place of the first model that shares its quota.
    pub fn pool(&self, platform: Platform, model: usize) -> PoolId {
        let name = |model| platform.quota_pool(model, false, None);
        let wanted = name(&self.models[model]);
        PoolId(self.models.iter().position(|model| name(model) == wanted).unwrap_or(model) as u32)
    }
}

/// Which replica gets an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balancer {
    Random,
    LeastConnections,
}

#[derive(Clone, Debug)]
pub struct ProviderSetup {
    pub platform: Platform,
    pub policy: ScopePolicy,
    pub timing: Timing,
    /// The gateway is configured with its quota.
    pub is_quota_known: bool,
    /// A workspace's limit shows only in the `tokens` family, which is all that is documented.
    pub hides_workspace_limits: bool,
    pub clock_ahead: Duration,
    /// Where periods overlap, the first in the list holds.
    pub faults: Vec<FaultPeriod>,
}

impl ProviderSetup {
    /// A provider with `limits` for each pool. The gateway is told them only if no header would show them.
    pub fn new(platform: Platform, limits: Limits) -> ProviderSetup {
        let limits = ScopeLimits { pools: limits.into(), ..ScopeLimits::default() };
        ProviderSetup {
            platform,
            policy: ScopePolicy::from(limits),
            timing: Timing::default(),
            is_quota_known: !platform.capabilities().limit_headers,
            hides_workspace_limits: false,
            clock_ahead: Duration::ZERO,
            faults: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Timing {
    /// The time that the network takes in one direction. It is drawn from this range for each trip.
    pub network: RangeInclusive<Duration>,
    pub first_token: Duration,
    pub per_token: Duration,
    /// Output is debited in the emulator's small pieces. If this is set, and the output bucket is
    /// too large to tell the difference, it is debited in larger ones, which is faster.
    pub coarse: bool,
}

impl Default for Timing {
    fn default() -> Timing {
        Timing {
            network: Duration::from_millis(10)..=Duration::from_millis(20),
            first_token: dripgate_wire::speed::FIRST_TOKEN,
            per_token: dripgate_wire::speed::PER_TOKEN,
            coarse: true,
        }
    }
}

impl Timing {
    pub(crate) fn to_generate(&self, tokens: u64) -> Duration {
        self.per_token.saturating_mul(tokens.try_into().unwrap_or(u32::MAX))
    }

    /// How long a call with this much output stays in flight.
    pub fn in_flight(&self, output: u64) -> Duration {
        *self.network.start() + *self.network.end() + self.first_token + self.to_generate(output)
    }
}

/// The callers of one workspace.
#[derive(Clone, Debug)]
pub struct WorkspaceSetup {
    /// The workspace's name, limits and standing at the gateway. Every workspace uses all the providers.
    pub at_gateway: WorkspaceSettings,
    /// Its workspace's limits at the provider.
    pub at_provider: ScopeLimits,
    /// The workspace's calls go straight to the provider, even where the others have a gateway.
    pub bypasses: bool,
}

impl WorkspaceSetup {
    pub fn named(name: &str) -> WorkspaceSetup {
        WorkspaceSetup {
            at_gateway: WorkspaceSettings::named(name, Duration::from_secs(240)),
            at_provider: ScopeLimits::default(),
            bypasses: false,
        }
    }
}
