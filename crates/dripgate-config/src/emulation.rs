//! The limits of an emulator that stands for another platform than the Claude API.

use std::collections::BTreeMap;

use dripgate_core::{Limit, Limits, Meter};
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Catalog, Model, UNKNOWN_POOL};
use dripgate_wire::platform::Platform;

use super::scope_limits::over_tier;
use super::{Config, NamedLimits, Stated};

impl Config {
    /// Makes an emulator's configuration that of `platform`. Flags must be applied first.
    pub fn on_platform(mut self, platform: Platform) -> Config {
        self.platform = platform;
        for org in &mut self.orgs {
            if !platform.capabilities().tiers {
                org.tier = None;
                org.ramp.take_if(|_| self.path.is_none());
                org.limits = quotas(platform, &org.stated, &self.catalog);
            }
            for workspace in
                org.workspaces.iter_mut().filter(|_| !platform.capabilities().workspace_limits)
            {
                let limits = &mut workspace.limits;
                if !limits.by_pool.is_empty() || limits.others != Limits::default() {
                    self.warnings.push(format!(
                        "orgs.{}.workspaces.{}.limits: ignored, as {platform} has no workspace limits",
                        org.name, workspace.name
                    ));
                }
                (limits.by_pool, limits.others) = Default::default();
            }
        }
        self
    }

    /// The pool of our own limits that `model` draws on. `location` is one of the platform's.
    pub fn pool_of(&self, model: &Model, fast: bool, location: Option<&str>) -> String {
        match self.platform.capabilities().claude_api_dialect {
            true => self.catalog.pool_of(model, fast).to_owned(),
            false => pool_name(self.platform, model, fast, location),
        }
    }
}

fn pool_name(platform: Platform, model: &Model, fast: bool, location: Option<&str>) -> String {
    let quota = platform.quota_pool(model, fast, location);
    location.map_or_else(|| quota.clone(), |location| format!("{quota}@{location}"))
}

/// Each of the platform's quotas: what is stated for its models, over the platform's defaults.
fn quotas(platform: Platform, stated: &Stated, catalog: &Catalog) -> NamedLimits {
    let tierless = stated.resolve(catalog, None);
    let limits_of = |model: &Model, fast, location| {
        let stated = *tierless.of_pool(catalog.pool_of(model, fast));
        let mut limits = over_tier(stated, platform.default_quota(model, location).into());
        limits.amounts[Meter::Output]
            .take_if(|_| platform.reservation(model).limit() == Limit::Tpm);
        limits
    };
    let unknown = catalog.model_or_unknown(UNKNOWN_POOL);
    let locations = || platform.locations().map(Some).chain([None]);
    let others = limits_of(unknown, false, locations().next().flatten());
    let counting = (COUNT_TOKENS_POOL.to_owned(), *tierless.of_pool(COUNT_TOKENS_POOL));
    let mut by_pool = BTreeMap::from([counting]);
    for model in catalog.models().iter().chain([unknown]) {
        for (fast, location) in locations().flat_map(|at| [(false, at), (model.fast_mode, at)]) {
            let limits = limits_of(model, fast, location);
            // Of the models that share a quota, one that the file speaks of decides.
            let is_stated = stated.entries.contains_key(catalog.pool_of(model, fast));
            let known = by_pool.entry(pool_name(platform, model, fast, location)).or_insert(limits);
            *known = if is_stated { limits } else { *known };
        }
    }
    by_pool.retain(|_, limits| *limits != others);
    NamedLimits { by_pool, others, ..tierless }
}
