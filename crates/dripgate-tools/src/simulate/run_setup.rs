//! Builds the provider and the gateway of a run from flags and a configuration.

use std::sync::Arc;

use dripgate_config::{Config, Org, Upstream, UsageError};
use dripgate_core::{Limits, PoolId, RampPolicy, RateLimits};
use dripgate_pacer::{OrgSettings, Quota, WorkspaceSettings};
use dripgate_sim::{ProviderSetup, Setup, Strategy, WorkspaceSetup};
use dripgate_wire::catalog::{Catalog, Model, Tier};
use dripgate_wire::platform::Platform;

/// What flags say of the provider. Each takes the place of what a configuration says.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProviderFlags {
    pub platform: Option<Platform>,
    pub tier: Option<Tier>,
    /// These limits hold for every model.
    pub limits: RateLimits,
    pub ramp: bool,
    pub seed: u64,
}

/// What the runs of one comparison have in common.
pub struct RunSetup {
    pub(super) setup: Setup,
    pub(super) catalog: Catalog,
    /// The configured workspaces, if there is a configuration.
    pub(super) workspaces: Option<Vec<WorkspaceSetup>>,
    pub(super) notes: Vec<String>,
}

impl RunSetup {
    pub fn new(flags: ProviderFlags, config: Option<&Config>) -> Result<RunSetup, UsageError> {
        let org = config.map(only_org).transpose()?;
        let catalog = config.map_or(Catalog::built_in(), |config| &config.catalog).clone();
        let upstream = config.and_then(first_upstream);
        let configured_platform = upstream.map(|upstream| upstream.platform);
        let platform = flags.platform.or(configured_platform).unwrap_or_default();
        if !platform.capabilities().tiers && (flags.tier.is_some() || flags.ramp) {
            let fix = "give its quota with --rpm, --itpm and --otpm";
            return Err(UsageError(format!("{platform} has no tiers and no ramp limit; {fix}")));
        }
        let flags = ProviderFlags { tier: flags.tier.or(org.and_then(|org| org.tier)), ..flags };
        let upstream = upstream.filter(|upstream| upstream.platform == platform);

        let provider = ProviderSetup::new(platform, Limits::default());
        let mut setup = Setup::at(provider, catalog.models().to_vec(), Vec::new());
        let pools = setup.models.iter().enumerate().map(|(index, model)| {
            (PoolId(index as u32), flags.limits_for(platform, upstream, &catalog, model))
        });
        setup.providers[0].policy.limits.pools.listed = pools.collect();
        setup.providers[0].policy.ramp = flags.ramp.then(RampPolicy::default);
        setup.seed = flags.seed;

        let mut run_setup = RunSetup { setup, catalog, workspaces: None, notes: Vec::new() };
        if let Some(config) = config {
            run_setup.configure(config);
        }
        Ok(run_setup)
    }

    pub(super) fn platform(&self) -> Platform {
        self.setup.providers[0].platform
    }

    /// The index of the model with this name, in any platform's spelling.
    pub(super) fn model_index(&self, name: &str) -> Option<usize> {
        let model = self.catalog.model_as_typed(name)?;
        self.setup.models.iter().position(|known| known.id == model.id)
    }

    pub(super) fn configured_workspace(&self, name: &str) -> Option<&WorkspaceSetup> {
        self.workspaces.as_ref()?.iter().find(|workspace| *workspace.at_gateway.name == *name)
    }

    /// Callers without a gateway meet their workspace's limits at the provider, if it has any.
    pub(super) fn workspace_for(
        &self,
        strategy: Strategy,
        workspace: &WorkspaceSetup,
    ) -> WorkspaceSetup {
        let has_limits_at_provider =
            strategy != Strategy::Dripgate && self.platform().capabilities().workspace_limits;
        let mut workspace = workspace.clone();
        if has_limits_at_provider && !workspace.at_gateway.limits.shadow {
            workspace.at_provider.pools =
                workspace.at_gateway.limits.numbered(|pool| self.pool_at_provider(pool)).pools;
        }
        workspace
    }

    /// The provider numbers a pool by the position of its first model.
    fn pool_at_provider(&self, pool: &str) -> PoolId {
        let first = self.setup.models.iter().position(|model| model.pool == pool);
        PoolId(first.map_or(u32::MAX, |index| index as u32))
    }

    fn configure(&mut self, config: &Config) {
        let settings = config.pacer_settings();
        let Some(org) = settings.orgs.first() else { return };
        let workspace = |workspace: &Arc<WorkspaceSettings>| WorkspaceSetup {
            at_gateway: WorkspaceSettings::clone(workspace),
            ..WorkspaceSetup::named("")
        };
        self.workspaces = Some(org.workspaces.iter().map(workspace).collect());
        self.setup.gateway = OrgSettings::clone(&org.settings);
        self.setup.catalog = settings.catalog.clone();
        self.notes.extend(config.warnings.iter().cloned());
        if config.upstreams.len() > 1 {
            self.notes.push("all calls go to one upstream; the others are not simulated".into());
        }
    }
}

impl ProviderFlags {
    /// Each of a model's limits comes from a flag, or else from the configuration, or else from
    /// what the platform publishes.
    fn limits_for(
        &self,
        platform: Platform,
        upstream: Option<&Upstream>,
        catalog: &Catalog,
        model: &Model,
    ) -> Limits {
        let region = upstream.and_then(|upstream| upstream.address.region.as_deref());
        let published = platform.published_limits(catalog, model, self.tier, region);
        let configured = upstream.map_or(RateLimits::NONE, |upstream| {
            upstream.pacer_settings().configured_limits(Quota::Model { model, fast: false })
        });
        Limits::per_minute(self.limits.or(configured).or(published))
    }
}

/// The upstream that the configuration's first workspace prefers.
fn first_upstream(config: &Config) -> Option<&Upstream> {
    let workspace = config.orgs.first()?.workspaces.first()?;
    config.upstreams_of(workspace).next()
}

fn only_org(config: &Config) -> Result<&Org, UsageError> {
    match config.orgs.as_slice() {
        [org] => Ok(org),
        _ => {
            Err(UsageError("--config: a run is of one organization, and the file has more".into()))
        }
    }
}
