//! Pools and meters under the Admin API's names: groups and limiter types.

use dripgate_core::Meter;
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Catalog, Model, UNKNOWN_POOL};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub(super) const MODEL_GROUP: &str = "model_group";
pub(super) const TOKEN_COUNT: &str = "token_count";
pub(super) const GROUP_TYPES: [&str; 6] =
    [MODEL_GROUP, TOKEN_COUNT, "batch", "files", "skills", "web_search"];

#[derive(Clone, Copy)]
pub(super) struct Limiter {
    pub name: &'static str,
    pub meter: Meter,
    pub fast: bool,
}

pub(super) const LIMITERS: [Limiter; 6] = [
    Limiter { name: "requests_per_minute", meter: Meter::Requests, fast: false },
    Limiter { name: "input_tokens_per_minute_cache_aware", meter: Meter::Input, fast: false },
    Limiter { name: "input_tokens_per_minute", meter: Meter::TotalInput, fast: false },
    Limiter { name: "output_tokens_per_minute", meter: Meter::Output, fast: false },
    Limiter { name: "fast_itpmca", meter: Meter::Input, fast: true },
    Limiter { name: "fast_otpm", meter: Meter::Output, fast: true },
];

/// A pool, together with the pool of its fast mode.
pub(super) struct Group<'a> {
    pub pool: &'a str,
    pub fast_pool: Option<&'a str>,
    pub models: Vec<&'a Model>,
}

impl<'a> Group<'a> {
    /// In the order of the catalog, and then the unknown models and `count_tokens`.
    pub fn all(catalog: &'a Catalog) -> Vec<Group<'a>> {
        let bare = |pool| Group { pool, fast_pool: None, models: Vec::new() };
        let mut groups: Vec<Group> = Vec::new();
        for model in catalog.models() {
            let place = groups.iter().position(|group| group.pool == model.pool);
            let place = place.unwrap_or_else(|| {
                groups.push(bare(&model.pool));
                groups.len() - 1
            });
            let (group, fast) = (&mut groups[place], catalog.pool_of(model, true));
            group.fast_pool = (fast != model.pool).then_some(fast);
            group.models.push(model);
        }
        groups.extend([UNKNOWN_POOL, COUNT_TOKENS_POOL].map(bare));
        groups
    }

    pub fn kind(&self) -> &'static str {
        if self.pool == COUNT_TOKENS_POOL { TOKEN_COUNT } else { MODEL_GROUP }
    }

    /// The limiter types that it has, each with the pool that it limits.
    pub fn limiters(&self) -> impl Iterator<Item = (Limiter, &'a str)> {
        LIMITERS.into_iter().filter_map(|limiter| {
            let pool = if limiter.fast { self.fast_pool? } else { self.pool };
            (pool != COUNT_TOKENS_POOL || limiter.meter == Meter::Requests)
                .then_some((limiter, pool))
        })
    }

    /// The id of an organization's entry for it.
    pub fn entry_id(&self, org: &str) -> String {
        id("rl", &format!("{org}\0{}", self.pool))
    }

    pub fn describe(&self) -> Value {
        let mut group = json!({ "type": self.kind(), "id": id("rlg", self.pool) });
        let names: Vec<&str> = self.models.iter().map(|model| &*model.display_name).collect();
        match self.pool {
            COUNT_TOKENS_POOL => {}
            UNKNOWN_POOL => group["display_name"] = "Unknown models".into(),
            _ => group["display_name"] = names.join(", ").into(),
        }
        group
    }

    /// Ids and aliases.
    pub fn model_names(&self) -> Option<Vec<&str>> {
        let names = self.models.iter().flat_map(|model| model.names());
        (self.kind() == MODEL_GROUP).then(|| names.collect())
    }
}

/// It follows from the name, and so is the same after a restart and on every replica.
fn id(prefix: &str, name: &str) -> String {
    format!("{prefix}_{}", hex::encode(&Sha256::digest(name)[..12]))
}
