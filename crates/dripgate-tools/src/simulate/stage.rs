//! From flags and a configuration to the provider and the gateway of a run.

use dripgate_core::{Limits, OrgPolicy, PoolId, RampPolicy, WorkspacePolicy};
use dripgate_sim::{Provider, Setting, Strategy, Team};
use dripgate_wire::catalog::{Catalog, Model, Tier};
use dripgate_wire::platform::Platform;

use dripgate_config::{Config, Org, Upstream, UsageError, Workspace};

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
    pub(super) setting: Setting,
    pub(super) catalog: Catalog,
    /// The configured workspaces, if there is a configuration.
    pub(super) workspaces: Option<Vec<Team>>,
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

        let provider = Provider::new(platform, Limits::default());
        let mut setting = Setting::at(provider, catalog.models().to_vec(), Vec::new());
        let pools = setting.models.iter().enumerate().map(|(index, model)| {
            (PoolId(index as u32), flags.limits(platform, upstream, &catalog, model))
        });
        setting.providers[0].policy.limits.pools.listed = pools.collect();
        setting.providers[0].policy.ramp = flags.ramp.then(RampPolicy::default);
        setting.seed = flags.seed;

        let mut stage = Stage { setting, catalog, workspaces: None, notes: Vec::new() };
        if let Some((config, org)) = config.zip(org) {
            stage.configure(config, org);
        }
        Ok(stage)
    }

    pub(super) fn platform(&self) -> Platform {
        self.setting.providers[0].platform
    }

    /// Callers without a gateway meet their workspace's limits at the provider, if it has any.
    pub(super) fn team_for(&self, strategy: Strategy, team: &Team) -> Team {
        let is_fenced =
            strategy != Strategy::Dripgate && self.platform().capabilities().workspace_limits;
        let mut team = team.clone();
        if is_fenced && !team.policy.limits.shadow {
            team.at_provider.pools = team.policy.limits.pools.clone();
        }
        team
    }

    fn configure(&mut self, config: &Config, org: &Org) {
        let models = &self.setting.models;
        let pool_id = |pool: &str| {
            let first = models.iter().position(|model| model.pool == pool);
            PoolId(first.map_or(u32::MAX, |index| index as u32))
        };
        let team = |workspace: &Workspace| {
            let Workspace { priority, weight, max_wait, .. } = *workspace;
            let (limits, launch) = (workspace.limits.numbered(pool_id), workspace.launch.clone());
            let policy = WorkspacePolicy { limits, priority, weight, launch };
            Team { policy, max_wait, ..Team::named(&workspace.name) }
        };
        self.workspaces = Some(org.workspaces.iter().map(team).collect());
        self.setting.gateway = OrgPolicy { limits: org.limits.numbered(pool_id), ramp: org.ramp };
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
                .default_quota(model, upstream.and_then(|u| u.site.region.as_deref()))
                .into(),
        };
        let configured =
            upstream.map_or([None; 3], |upstream| upstream.quota_of(model, false).into());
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
