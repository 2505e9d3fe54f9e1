//! The limits of an emulator that stands for another platform than the Claude API.

use std::collections::BTreeMap;

use dripgate_core::{Limit, Limits, Meter};
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Catalog, Model, UNKNOWN_POOL};
use dripgate_wire::platform::Platform;

use super::fence::over_tier;
use super::{Config, FenceSpec, Stated};

impl Config {
    /// Makes an emulator's configuration that of `platform`. Flags must be applied first.
    pub fn on_platform(mut self, platform: Platform) -> Config {
        self.platform = platform;
        for org in &mut self.orgs {
            if !platform.sends_limit_headers() {
                org.tier = None;
                org.ramp.take_if(|_| self.path.is_none());
                org.fence = quotas(platform, &org.stated, &self.catalog);
            }
            for workspace in org.workspaces.iter_mut().filter(|_| !platform.has_workspace_limits())
            {
                let fence = &mut workspace.fence;
                if !fence.by_pool.is_empty() || fence.others != Limits::default() {
                    self.warnings.push(format!(
                        "orgs.{}.workspaces.{}.limits: ignored, as {platform} has no workspace limits",
                        org.name, workspace.name
                    ));
                }
                (fence.by_pool, fence.others) = Default::default();
            }
        }
        self
    }

    /// The pool of our own limits that `model` draws on. `location` is one of the platform's.
    pub fn pool_of(&self, model: &Model, fast: bool, location: Option<&str>) -> String {
        match self.platform.is_plain() {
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
fn quotas(platform: Platform, stated: &Stated, catalog: &Catalog) -> FenceSpec {
    let tierless = stated.resolve(catalog, None);
    let limits_of = |model: &Model, fast, location| {
        let stated = *tierless.limits(catalog.pool_of(model, fast));
        let mut limits = over_tier(stated, platform.default_quota(model, location));
        limits.amounts[Meter::Output]
            .take_if(|_| platform.reservation(model).limit() == Limit::Tpm);
        limits
    };
    let unknown = catalog.model_or_unknown(UNKNOWN_POOL);
    let locations = || platform.locations().map(Some).chain([None]);
    let others = limits_of(unknown, false, locations().next().flatten());
    let counting = (COUNT_TOKENS_POOL.to_owned(), *tierless.limits(COUNT_TOKENS_POOL));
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
    FenceSpec { by_pool, others, ..tierless }
}
