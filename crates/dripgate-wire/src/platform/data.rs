//! What providers publish about their features and their quotas, from `data/platforms.toml`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use dripgate_core::RateLimits;
use serde::Deserialize;

use crate::catalog::{Catalog, Model, Tier, UNKNOWN_POOL};
use crate::feature::{Feature, Features};

/// A table whose keys are the names of providers.
type ByProvider<T> = BTreeMap<String, T>;

/// A table whose keys are prefixes of model ids.
#[derive(Deserialize)]
struct ByModel<T>(BTreeMap<String, T>);

impl<T> ByModel<T> {
    /// Finds the longest prefix of the model's id, which is the last one in sorted order.
    fn get(&self, model: &Model) -> Option<&T> {
        self.0.iter().rfind(|(prefix, _)| model.id.starts_with(*prefix)).map(|(_, value)| value)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QuotaRow {
    rpm: Option<u64>,
    itpm: Option<u64>,
    otpm: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BetaRules {
    platforms: Vec<String>,
    pub refused: Vec<String>,
    pub renamed: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DataFile {
    lacks: ByProvider<Vec<Feature>>,
    betas: Vec<BetaRules>,
    first_version_only: ByProvider<ByModel<bool>>,
    burndown: ByModel<u32>,
    lineages: ByModel<String>,
    quotas: ByProvider<ByModel<QuotaRow>>,
}

static DATA: LazyLock<DataFile> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/platforms.toml")).expect("the built-in data is valid")
});

pub(super) fn features(provider_name: &str) -> Features {
    let lacked = DATA.lacks.get(provider_name).into_iter().flatten();
    Features::ALL.without(lacked.copied().collect())
}

/// Returns `None` for a provider that takes every beta under the Claude API's name.
pub(super) fn beta_rules(provider_name: &str) -> Option<&'static BetaRules> {
    DATA.betas.iter().find(|rules| rules.platforms.iter().any(|name| name == provider_name))
}

pub(super) fn takes_first_version_only(provider_name: &str, model: &Model) -> bool {
    DATA.first_version_only.get(provider_name).and_then(|models| models.get(model)) == Some(&true)
}

/// Returns a new account's limits, if the data file has them for this provider.
pub(super) fn published(provider_name: &str, model: &Model) -> Option<RateLimits> {
    let row = DATA.quotas.get(provider_name)?.get(model)?;
    Some(RateLimits { rpm: row.rpm, itpm: row.itpm, otpm: row.otpm })
}

/// Returns the limits of the Claude API's lowest tier, where a new account starts.
pub(super) fn lowest_tier(model: &Model) -> RateLimits {
    let catalog = Catalog::built_in();
    match catalog.pool(&model.pool).or(catalog.pool(UNKNOWN_POOL)) {
        Some(pool) => catalog.tier_limits(Tier::Start, pool),
        None => RateLimits::NONE,
    }
}

/// Returns how many times an output token counts against Bedrock's combined quota.
pub(super) fn burndown(model: &Model) -> Option<u32> {
    DATA.burndown.get(model).copied()
}

/// Names the group of models with which `model` shares a quota on Vertex.
pub(super) fn lineage(model: &Model) -> Option<&'static str> {
    DATA.lineages.get(model).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use dripgate_core::Reservation;

    use super::*;
    use crate::platform::Platform;

    fn model(name: &str) -> &'static Model {
        Catalog::built_in().model_or_unknown(name)
    }

    #[test]
    fn bedrock_reserves_and_burns_down_by_model() {
        let weight = |name| Platform::BedrockRuntime.reservation(model(name)).output_weight();
        let names = ["claude-haiku-4-5", "claude-opus-4-7", "claude-opus-4-8", "claude-opus-5"];
        assert_eq!(names.map(weight), [5, 5, 15, 10]);
        assert_eq!(Platform::BedrockMantle.reservation(model(names[0])), Reservation::Input);
        assert_eq!(Platform::Vertex.reservation(model(names[0])), Reservation::None);
    }

    #[test]
    fn vertex_shares_a_quota_within_a_lineage_except_in_a_region() {
        let pool = |name, region| Platform::Vertex.quota_pool(model(name), false, region);
        assert_eq!(pool("claude-opus-4-8", None), pool("claude-opus-5-5", None));
        assert_eq!(pool("claude-opus-5", Some("eu")), "claude-opus");
        assert_eq!(pool("claude-opus-5", Some("us-east5")), "claude-opus-5");
        assert_eq!(pool("claude-opus-4-7", Some("global")), "claude-opus-4-7");
    }

    #[test]
    fn relatives_share_a_quota_only_under_the_tiers() {
        for platform in Platform::ALL {
            let pool = |name| platform.quota_pool(model(name), false, None);
            let is_shared = pool("claude-sonnet-4-5") == pool("claude-sonnet-4-6");
            assert_eq!(is_shared, platform.capabilities().tiers, "{platform}");
        }
    }

    #[test]
    fn the_claude_api_has_the_pools_of_the_catalog() {
        let catalog = Catalog::built_in();
        for (model, fast) in catalog.models().iter().flat_map(|m| [(m, false), (m, m.fast_mode)]) {
            let pool = Platform::Anthropic.quota_pool(model, fast, None);
            assert_eq!(pool, catalog.pool_of(model, fast));
        }
    }

    #[test]
    fn default_quotas_are_the_published_ones() {
        let quota = |platform: Platform, name, region| platform.default_quota(model(name), region);
        let start = RateLimits::new(1_000, 2_000_000, 400_000);
        assert_eq!(quota(Platform::Aws, "claude-opus-5", None), start);
        let mantle = RateLimits { rpm: None, itpm: Some(20_000_000), otpm: Some(4_000_000) };
        assert_eq!(quota(Platform::BedrockMantle, "claude-opus-4-7", None), mantle);
        let halved = RateLimits::new(1_250, 12_500_000, 1_250_000);
        assert_eq!(quota(Platform::Vertex, "claude-sonnet-5-5", Some("us")), halved);
        let foundry = RateLimits::new(40, 40_000, 8_000);
        assert_eq!(quota(Platform::Foundry, "claude-next", None), foundry);
    }

    #[test]
    fn the_data_file_names_only_providers_that_exist() {
        let with_betas = DATA.betas.iter().flat_map(|rules| &rules.platforms);
        for name in DATA.quotas.keys().chain(DATA.first_version_only.keys()).chain(with_betas) {
            assert!(Platform::ALL.iter().any(|platform| platform.name() == name), "{name}");
        }
        assert!(DATA.lacks.keys().eq(BTreeSet::from(Platform::ALL.map(Platform::name))));
    }

    #[test]
    fn models_that_share_a_quota_agree_on_its_terms() {
        for platform in Platform::ALL {
            let mut seen = BTreeMap::new();
            for model in Catalog::built_in().models() {
                let terms = (platform.default_quota(model, None), platform.reservation(model));
                let first = seen.entry(platform.quota_pool(model, false, None)).or_insert(terms);
                assert_eq!(*first, terms, "{platform} {}", model.id);
            }
        }
    }
}
