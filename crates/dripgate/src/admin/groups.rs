//! Pools and meters under the Admin API's names: groups and limiter types.

use dripgate_core::Meter;
use dripgate_wire::catalog::{
    BATCHES_POOL, COUNT_TOKENS_POOL, Catalog, FILES_POOL, Model, UNKNOWN_POOL, is_route_pool,
};
use serde_json::{Value, json};

use crate::api_ids;

pub(super) const MODEL_GROUP: &str = "model_group";
/// The pool of each route, with the type of its group.
pub(super) const ROUTE_GROUPS: [(&str, &str); 3] =
    [(COUNT_TOKENS_POOL, "token_count"), (BATCHES_POOL, "batch"), (FILES_POOL, "files")];
pub(super) const GROUP_TYPES: [&str; 6] =
    [MODEL_GROUP, "token_count", "batch", "files", "skills", "web_search"];

/// One kind of limit that the Admin API can name.
#[derive(Clone, Copy)]
pub(super) struct LimiterType {
    pub name: &'static str,
    pub meter: Meter,
    pub fast: bool,
}

pub(super) const LIMITER_TYPES: [LimiterType; 6] = [
    LimiterType { name: "requests_per_minute", meter: Meter::Requests, fast: false },
    LimiterType { name: "input_tokens_per_minute_cache_aware", meter: Meter::Input, fast: false },
    LimiterType { name: "input_tokens_per_minute", meter: Meter::TotalInput, fast: false },
    LimiterType { name: "output_tokens_per_minute", meter: Meter::Output, fast: false },
    LimiterType { name: "fast_itpmca", meter: Meter::Input, fast: true },
    LimiterType { name: "fast_otpm", meter: Meter::Output, fast: true },
];

/// One limit of a group, with the pool that it applies to.
#[derive(Clone, Copy)]
pub(super) struct Limiter<'a> {
    pub kind: LimiterType,
    pub pool: &'a str,
}

/// A pool, together with the pool of its fast mode.
pub(super) struct LimitGroup<'a> {
    pub pool: &'a str,
    pub fast_pool: Option<&'a str>,
    pub models: Vec<&'a Model>,
}

impl<'a> LimitGroup<'a> {
    /// The groups in the order of the catalog, followed by those of the unknown models and of
    /// the routes.
    pub fn all(catalog: &'a Catalog) -> Vec<LimitGroup<'a>> {
        let without_models = |pool| LimitGroup { pool, fast_pool: None, models: Vec::new() };
        let mut groups: Vec<LimitGroup> = Vec::new();
        for model in catalog.models() {
            let index = groups.iter().position(|group| group.pool == model.pool);
            let index = index.unwrap_or_else(|| {
                groups.push(without_models(&model.pool));
                groups.len() - 1
            });
            let group = &mut groups[index];
            let fast = catalog.pool_of(model, true);
            group.fast_pool = if fast == model.pool { None } else { Some(fast) };
            group.models.push(model);
        }
        groups.push(without_models(UNKNOWN_POOL));
        groups.extend(ROUTE_GROUPS.map(|(pool, _)| without_models(pool)));
        groups
    }

    pub fn kind(&self) -> &'static str {
        ROUTE_GROUPS
            .iter()
            .find(|(pool, _)| *pool == self.pool)
            .map_or(MODEL_GROUP, |(_, kind)| kind)
    }

    pub fn limiters(&self) -> Vec<Limiter<'a>> {
        let mut limiters = Vec::new();
        for kind in LIMITER_TYPES {
            let pool = if kind.fast { self.fast_pool } else { Some(self.pool) };
            let Some(pool) = pool else { continue };
            // A route uses no tokens, so only its requests are limited.
            if !is_route_pool(pool) || kind.meter == Meter::Requests {
                limiters.push(Limiter { kind, pool });
            }
        }
        limiters
    }

    /// The id of an organization's entry for this group.
    pub fn entry_id(&self, org: &str) -> String {
        api_ids::rate_limit(org, self.pool)
    }

    pub fn describe(&self) -> Value {
        let mut group = json!({ "type": self.kind(), "id": api_ids::rate_limit_group(self.pool) });
        let names: Vec<&str> = self.models.iter().map(|model| &*model.display_name).collect();
        match self.pool {
            pool if is_route_pool(pool) => {}
            UNKNOWN_POOL => group["display_name"] = "Unknown models".into(),
            _ => group["display_name"] = names.join(", ").into(),
        }
        group
    }

    /// The ids and aliases of the models, if this is a group of models.
    pub fn model_names(&self) -> Option<Vec<&str>> {
        if self.kind() != MODEL_GROUP {
            return None;
        }
        Some(self.models.iter().flat_map(|model| model.names()).collect())
    }
}
