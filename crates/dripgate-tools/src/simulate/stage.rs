//! From flags and a configuration to the provider and the gateway of a run.

use std::sync::Arc;

use dripgate_core::{Limits, PoolId, RampPolicy};
use dripgate_pacer::{OrgSettings, Quota, WorkspaceSettings};
use dripgate_sim::{ProviderSetup, Setup, Strategy, WorkspaceSetup};
use dripgate_wire::catalog::{Catalog, Model, Tier};
use dripgate_wire::platform::Platform;

use dripgate_config::{Config, Org, Upstream, UsageError};

/// What flags say of the provider. Each takes the place of what a configuration says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    pub platform: Option<Platform>,
    pub tier: Option<Tier>,
    /// Requests, input and output a minute, for every model.
    pub figures: [Option<u64>; 3],
    pub ramp: bool,
    pub seed: u64,
}

pub struct Stage {
    pub(super) setup: Setup,
    pub(super) catalog: Catalog,
    /// The configured workspaces, if there is a configuration.
    pub(super) workspaces: Option<Vec<WorkspaceSetup>>,
    pub(super) notes: Vec<String>,
}

impl Stage {
    pub fn new(flags: Overrides, config: Option<&Config>) -> Result<Stage, UsageError> {
        let org = config.map(only_org).transpose()?;
        let catalog = config.map_or(Catalog::built_in(), |config| &config.catalog).clone();
        let upstream =
            config.zip(org).and_then(|(c, org)| c.upstreams_of(org.workspaces.first()?).next());
        let platform = flags.platform.or(upstream.map(|u| u.platform)).unwrap_or_default();
        if !platform.capabilities().tiers && (flags.tier.is_some() || flags.ramp) {
            let fix = "give its quota with --rpm, --itpm and --otpm";
            return Err(UsageError(format!("{platform} has no tiers and no ramp limit; {fix}")));
        }
        let flags = Overrides { tier: flags.tier.or(org.and_then(|org| org.tier)), ..flags };
        let upstream = upstream.filter(|upstream| upstream.platform == platform);

        let provider = ProviderSetup::new(platform, Limits::default());
        let mut setup = Setup::at(provider, catalog.models().to_vec(), Vec::new());
        let pools = setup.models.iter().enumerate().map(|(index, model)| {
            (PoolId(index as u32), flags.limits(platform, upstream, &catalog, model))
        });
        setup.providers[0].policy.limits.pools.listed = pools.collect();
        setup.providers[0].policy.ramp = flags.ramp.then(RampPolicy::default);
        setup.seed = flags.seed;

        let mut stage = Stage { setup, catalog, workspaces: None, notes: Vec::new() };
        if let Some(config) = config {
            stage.configure(config);
        }
        Ok(stage)
    }

    pub(super) fn platform(&self) -> Platform {
        self.setup.providers[0].platform
    }

    /// Callers without a gateway meet their workspace's limits at the provider, if it has any.
    pub(super) fn workspace_for(
        &self,
        strategy: Strategy,
        workspace: &WorkspaceSetup,
    ) -> WorkspaceSetup {
        let is_fenced =
            strategy != Strategy::Dripgate && self.platform().capabilities().workspace_limits;
        let mut workspace = workspace.clone();
        if is_fenced && !workspace.at_gateway.limits.shadow {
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

impl Overrides {
    fn limits(
        &self,
        platform: Platform,
        upstream: Option<&Upstream>,
        catalog: &Catalog,
        model: &Model,
    ) -> Limits {
        let tier = platform.capabilities().tiers.then(|| self.tier.unwrap_or(Tier::Start));
        let published: [Option<u64>; 3] = match tier.zip(catalog.pool(&model.pool)) {
            Some((tier, pool)) => catalog.tier_limits(tier, pool).into(),
            None => platform
                .default_quota(model, upstream.and_then(|u| u.address.region.as_deref()))
                .into(),
        };
        let configured = upstream.map_or([None; 3], |upstream| {
            upstream.pacer_settings().configured_limits(Quota::Model { model, fast: false }).into()
        });
        let figure = |n: usize| self.figures[n].or(configured[n]).or(published[n]);
        Limits::per_minute(std::array::from_fn(figure))
    }
}

fn only_org(config: &Config) -> Result<&Org, UsageError> {
    match config.orgs.as_slice() {
        [org] => Ok(org),
        _ => {
            Err(UsageError("--config: a run is of one organization, and the file has more".into()))
        }
    }
}
