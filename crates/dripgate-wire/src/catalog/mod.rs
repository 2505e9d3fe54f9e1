//! The catalog: which models exist, which of them share limits, and what they cost.

mod model;

use std::collections::{BTreeMap, HashMap};
use std::iter;
use std::sync::LazyLock;

use dripgate_core::{Money, RateLimits};
use serde::Deserialize;

use crate::model_names::canonical_model_name;
pub use model::{LongPrompt, Model, ModelPatch, Price, Tokenizer, dollars};

/// All unknown models share this pool.
pub const UNKNOWN_POOL: &str = "*";
/// Calls of `count_tokens` draw on this pool, whatever their model.
pub const COUNT_TOKENS_POOL: &str = "count_tokens";
pub const BATCHES_POOL: &str = "batches";
pub const FILES_POOL: &str = "files";
/// These pools belong to routes and not to models. Their calls use no tokens.
pub const ROUTE_POOLS: [&str; 3] = [COUNT_TOKENS_POOL, BATCHES_POOL, FILES_POOL];

pub fn is_route_pool(pool: &str) -> bool {
    ROUTE_POOLS.contains(&pool)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    Start,
    Build,
    Scale,
}

impl Tier {
    pub const ALL: [Tier; 3] = [Tier::Start, Tier::Build, Tier::Scale];

    pub fn name(self) -> &'static str {
        match self {
            Tier::Start => "start",
            Tier::Build => "build",
            Tier::Scale => "scale",
        }
    }
}

/// A pool's limits in each tier.
type TierLimits = BTreeMap<Tier, PerMinute>;

/// One tier's limits. The data file lists the three numbers in this order.
#[derive(Clone, Copy, Debug, Deserialize)]
struct PerMinute {
    rpm: u64,
    itpm: u64,
    otpm: u64,
}

/// A set of models that draw on the same buckets.
#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    /// A fast-mode pool names here the pool of the same models at standard speed.
    pub fast_of: Option<String>,
    /// The provider publishes no limits for this pool.
    pub assumed: bool,
    limits: TierLimits,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct TierTerms {
    #[serde(deserialize_with = "dollars")]
    monthly_spend_usd: Money,
    max_batch_requests: u64,
    route_rpm: BTreeMap<String, u64>,
}

/// A group of pools in the data file that have the same limits, each by itself.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Class {
    pools: Vec<String>,
    #[serde(default)]
    assumed: Vec<String>,
    limits: TierLimits,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DataFile {
    as_of: String,
    tiers: BTreeMap<Tier, TierTerms>,
    classes: Vec<Class>,
    models: BTreeMap<String, ModelPatch>,
}

#[derive(Clone, Debug)]
pub struct Catalog {
    as_of: String,
    tiers: BTreeMap<Tier, TierTerms>,
    pools: BTreeMap<String, Pool>,
    models: Vec<Model>,
    by_name: HashMap<String, usize>,
    unknown: Model,
}

static BUILT_IN: LazyLock<Catalog> = LazyLock::new(|| {
    let file = toml::from_str(include_str!("../../data/catalog.toml"));
    Catalog::from_file(file.expect("the built-in catalog is valid"))
});

impl Catalog {
    pub fn built_in() -> &'static Catalog {
        &BUILT_IN
    }

    fn from_file(file: DataFile) -> Catalog {
        let mut pools = BTreeMap::new();
        let mut lowest = TierLimits::new();
        for class in file.classes {
            for name in class.pools.iter().chain(&class.assumed) {
                let assumed = class.assumed.contains(name);
                let limits = class.limits.clone();
                pools.insert(
                    name.clone(),
                    Pool { name: name.clone(), fast_of: None, assumed, limits },
                );
            }
            for (tier, limits) in class.limits {
                let low = lowest.entry(tier).or_insert(limits);
                low.rpm = low.rpm.min(limits.rpm);
                low.itpm = low.itpm.min(limits.itpm);
                low.otpm = low.otpm.min(limits.otpm);
            }
        }
        let of_routes = ROUTE_POOLS.map(|name| (name, TierLimits::new()));
        for (name, limits) in of_routes.into_iter().chain([(UNKNOWN_POOL, lowest)]) {
            let pool = Pool { name: name.into(), fast_of: None, assumed: false, limits };
            pools.insert(name.into(), pool);
        }
        let empty = Catalog {
            as_of: file.as_of,
            tiers: file.tiers,
            pools,
            models: Vec::new(),
            by_name: HashMap::new(),
            unknown: Model::named(UNKNOWN_POOL, Price::default()),
        };
        empty.with_models(file.models)
    }

    /// Returns this catalog with models added or changed. A new pool gets each tier's lowest
    /// limits.
    pub fn with_models(mut self, patches: BTreeMap<String, ModelPatch>) -> Catalog {
        let named_pools: HashMap<String, String> = patches
            .iter()
            .filter_map(|(name, patch)| Some((name.clone(), patch.pool.clone()?)))
            .collect();
        for (name, mut patch) in patches {
            // `pool` may name any model of the pool, also one that a later patch puts there.
            let chain = iter::successors(patch.pool.as_ref(), |pool| named_pools.get(*pool));
            patch.pool = chain.take(named_pools.len() + 1).last().cloned();
            if let Some(peer) = patch.pool.as_deref().and_then(|pool| self.model(pool)) {
                patch.pool = Some(peer.pool.clone());
            }
            let index = self.by_name.get(&name).copied().unwrap_or_else(|| {
                // Another spelling of a known model may get a price of its own, but it shares the pool.
                let added = match self.model(&name) {
                    Some(known) => Model { id: name.clone(), aliases: Vec::new(), ..known.clone() },
                    None => Model::named(&name, self.unknown.price),
                };
                self.models.push(added);
                self.models.len() - 1
            });
            let model = self.models[index].clone().patched(patch);
            self.by_name.extend(model.names().map(|name| (name.to_owned(), index)));
            self.add_pools_of(&model);
            self.models[index] = model;
        }
        let highest = |part: fn(&Price) -> Money| {
            self.models.iter().map(|model| part(&model.price)).max().unwrap_or_default()
        };
        self.unknown.price = Price {
            input: highest(|price| price.input),
            cache_read: highest(|price| price.cache_read),
            output: highest(|price| price.output),
        };
        self
    }

    fn add_pools_of(&mut self, model: &Model) {
        let like = self.pools.get(&model.pool).or(self.pools.get(UNKNOWN_POOL));
        let limits = like.map(|pool| pool.limits.clone()).unwrap_or_default();
        let mut add = |name: String, fast_of: Option<String>| {
            let pool = Pool { name: name.clone(), fast_of, assumed: true, limits: limits.clone() };
            self.pools.entry(name).or_insert(pool);
        };
        add(model.pool.clone(), None);
        if model.fast_mode {
            add(fast_pool(&model.pool), Some(model.pool.clone()));
        }
    }

    /// Returns the day on which the built-in data was read from its sources.
    pub fn as_of(&self) -> &str {
        &self.as_of
    }

    /// Finds the model with this id or alias, in any platform's or gateway's spelling.
    pub fn model(&self, name: &str) -> Option<&Model> {
        let index =
            self.by_name.get(name).or_else(|| self.by_name.get(&canonical_model_name(name)));
        self.models.get(*index?)
    }

    /// Finds a model by a name that a person has typed, from which `claude-` may be left out.
    pub fn model_as_typed(&self, name: &str) -> Option<&Model> {
        self.model(name).or_else(|| self.model(&format!("claude-{}", name.trim())))
    }

    /// Finds a model as [`Catalog::model`] does. An unknown name gets a stand-in at the highest
    /// price, so that it cannot slip under a spend cap.
    pub fn model_or_unknown(&self, name: &str) -> &Model {
        self.model(name).unwrap_or(&self.unknown)
    }

    pub fn models(&self) -> &[Model] {
        &self.models
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.pools.values()
    }

    /// Finds the pool that a model's name, or a pool's own name, stands for.
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.get(self.model(name).map_or(name, |model| &model.pool))
    }

    /// Names the pool that a request for `model` draws on.
    pub fn pool_of<'a>(&'a self, model: &'a Model, fast: bool) -> &'a str {
        if fast && let Some(pool) = self.pools.get(&fast_pool(&model.pool)) {
            return &pool.name;
        }
        &model.pool
    }

    /// Returns a tier's limits for a pool. Only the pool of a route has no row of its own,
    /// and it limits nothing but requests.
    pub fn tier_limits(&self, tier: Tier, pool: &Pool) -> RateLimits {
        match pool.limits.get(&tier) {
            Some(&PerMinute { rpm, itpm, otpm }) => RateLimits::new(rpm, itpm, otpm),
            None => RateLimits {
                rpm: self
                    .tiers
                    .get(&tier)
                    .and_then(|terms| terms.route_rpm.get(&pool.name).copied()),
                ..RateLimits::NONE
            },
        }
    }

    pub fn tier_max_batch_requests(&self, tier: Tier) -> Option<u64> {
        self.tiers.get(&tier).map(|terms| terms.max_batch_requests)
    }

    pub fn tier_spend_cap(&self, tier: Tier) -> Option<Money> {
        self.tiers.get(&tier).map(|terms| terms.monthly_spend_usd)
    }
}

/// Names the pool that the models of `pool` draw on in fast mode.
pub(crate) fn fast_pool(pool: &str) -> String {
    format!("{pool}-fast")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool_name(catalog: &Catalog, model: &str) -> String {
        catalog.pool(model).unwrap().name.clone()
    }

    fn patched(text: &str) -> Catalog {
        Catalog::built_in().clone().with_models(toml::from_str(text).unwrap())
    }

    #[test]
    fn aliases_and_relatives_share_a_pool() {
        let catalog = Catalog::built_in();
        let pool = pool_name(catalog, "claude-sonnet-4-5-20250929");
        assert_eq!(pool_name(catalog, "claude-sonnet-4-5"), pool);
        assert_eq!(pool_name(catalog, "claude-sonnet-4-6"), pool);
        assert_ne!(pool_name(catalog, "claude-sonnet-5"), pool);
    }

    #[test]
    fn a_pool_may_name_a_model_that_is_described_later() {
        let patches = "a.pool = 'b'\nb.pool = 'claude-sonnet-4-6'\nc.pool = 'd'\nd.pool = 'c'";
        let catalog = Catalog::built_in().clone().with_models(toml::from_str(patches).unwrap());
        assert_eq!(pool_name(&catalog, "a"), pool_name(&catalog, "claude-sonnet-4-6"));
        assert_eq!(pool_name(&catalog, "c"), pool_name(&catalog, "d"));
    }

    #[test]
    fn tiers_give_the_published_limits() {
        let catalog = Catalog::built_in();
        let limits = |tier, name| catalog.tier_limits(tier, catalog.pool(name).unwrap());
        assert_eq!(
            limits(Tier::Start, "claude-opus-4-7"),
            RateLimits::new(1_000, 2_000_000, 400_000)
        );
        assert_eq!(
            limits(Tier::Scale, "claude-fable-5-1"),
            RateLimits::new(13_000, 4_000_000, 800_000)
        );
        assert_eq!(
            limits(Tier::Build, COUNT_TOKENS_POOL),
            RateLimits { rpm: Some(10_000), ..RateLimits::NONE }
        );
        assert_eq!(limits(Tier::Start, UNKNOWN_POOL), RateLimits::new(1_000, 100_000, 20_000));
    }

    #[test]
    fn an_unknown_model_is_never_cheaper_than_a_known_one() {
        let catalog = Catalog::built_in();
        let unknown = catalog.model_or_unknown("claude-next");
        assert_eq!(unknown.pool, UNKNOWN_POOL);
        for model in catalog.models() {
            assert!(model.price.input > Money::ZERO, "{} has no price", model.id);
            assert!(model.price.input <= unknown.price.input);
            assert!(model.price.output <= unknown.price.output);
        }
    }

    #[test]
    fn fast_mode_has_its_own_pool_where_it_exists() {
        let catalog = Catalog::built_in();
        let fast = |name| catalog.pool_of(catalog.model_or_unknown(name), true);
        assert_eq!(fast("claude-opus-5-5"), "claude-opus-5-5-fast");
        assert_eq!(fast("claude-haiku-4-5"), "claude-haiku-4-5");
    }

    #[test]
    fn a_patch_changes_only_its_keys_and_may_name_an_alias() {
        let catalog = patched("claude-haiku-4-5.cache_minimum = 7");
        let model = catalog.model("claude-haiku-4-5-20251001").unwrap();
        assert_eq!((model.cache_minimum, model.max_output), (7, 64_000));
    }

    #[test]
    fn a_new_model_joins_a_pool_or_gets_its_own() {
        let catalog = patched("joins.pool = 'claude-sonnet-4-6'\nalone.max_output = 9");
        assert_eq!(pool_name(&catalog, "joins"), "claude-sonnet-4-5");
        assert_eq!(pool_name(&catalog, "alone"), "alone");
    }
}
