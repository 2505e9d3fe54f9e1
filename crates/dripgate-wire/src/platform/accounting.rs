//! How each platform counts: which models share a quota, how large it is, and what it reserves.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use dripgate_core::{RateLimits, Reservation};
use serde::Deserialize;

use super::Platform;
use super::names::undated;
use crate::catalog::{Catalog, Model, Tier, UNKNOWN_POOL};

/// Values under the starts of model ids.
#[derive(Deserialize)]
struct ByModel<T>(BTreeMap<String, T>);

impl<T> ByModel<T> {
    /// Of the keys that start the id, the longest sorts last.
    fn get(&self, model: &Model) -> Option<&T> {
        self.0.iter().rfind(|(start, _)| model.id.starts_with(*start)).map(|(_, value)| value)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Quota {
    rpm: Option<u64>,
    itpm: Option<u64>,
    otpm: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DataFile {
    burndown: ByModel<u32>,
    lineages: ByModel<String>,
    locations: BTreeMap<Platform, Vec<String>>,
    quotas: BTreeMap<Platform, ByModel<Quota>>,
}

static DATA: LazyLock<DataFile> = LazyLock::new(|| {
    toml::from_str(include_str!("../../data/platforms.toml")).expect("the built-in data is valid")
});

/// The kinds of Vertex endpoint. No region means the global one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Location<'a> {
    Global,
    MultiRegion(&'a str),
    Region(&'a str),
}

impl Location<'_> {
    pub fn of(region: Option<&str>) -> Location<'_> {
        match region {
            None | Some("global") => Location::Global,
            Some(name @ ("us" | "eu")) => Location::MultiRegion(name),
            Some(name) => Location::Region(name),
        }
    }
}

impl Platform {
    pub fn reservation(self, model: &Model) -> Reservation {
        match self {
            Platform::BedrockMantle => Reservation::Input,
            Platform::BedrockRuntime => {
                Reservation::Combined { burndown: DATA.burndown.get(model).copied().unwrap_or(1) }
            }
            _ => Reservation::None,
        }
    }

    /// The name of the quota that `model` draws on. Models that share one get the same name.
    pub fn quota_pool(self, model: &Model, fast: bool, region: Option<&str>) -> String {
        let pool = match self {
            Platform::Anthropic | Platform::Aws => &model.pool,
            Platform::Vertex if !matches!(Location::of(region), Location::Region(_)) => {
                DATA.lineages.get(model).map_or(undated(&model.id), String::as_str)
            }
            _ => undated(&model.id),
        };
        let suffix =
            if fast && model.fast_mode && self.capabilities().fast_mode { "-fast" } else { "" };
        format!("{pool}{suffix}")
    }

    /// The places, besides the default one, whose quotas the emulator keeps apart.
    pub fn locations(self) -> impl Iterator<Item = &'static str> {
        DATA.locations.get(&self).into_iter().flatten().map(String::as_str)
    }

    /// The one of [`Platform::locations`] that stands for `region`; the last takes all others.
    pub(super) fn location(self, region: &str) -> Option<&'static str> {
        let known = self.locations().find(|&known| known == region).or(self.locations().last());
        known.filter(|_| Location::of(Some(region)) != Location::Global)
    }

    /// A new account's requests, input tokens and output tokens per minute. Where input and output
    /// have one combined quota, it stands in the place of input.
    pub fn default_quota(self, model: &Model, region: Option<&str>) -> RateLimits {
        let Some(quota) = DATA.quotas.get(&self).and_then(|quotas| quotas.get(model)) else {
            let catalog = Catalog::built_in();
            let pool = catalog.pool(&model.pool).or(catalog.pool(UNKNOWN_POOL));
            return pool.map_or(RateLimits::NONE, |pool| catalog.tier_limits(Tier::Start, pool));
        };
        let is_halved = self == Platform::Vertex && Location::of(region) != Location::Global;
        let divisor = if is_halved { 2 } else { 1 };
        [quota.rpm, quota.itpm, quota.otpm].map(|figure| Some(figure? / divisor)).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let quota = |platform: Platform, name, region| {
            <[Option<u64>; 3]>::from(platform.default_quota(model(name), region))
        };
        let start = [1_000, 2_000_000, 400_000].map(Some);
        assert_eq!(quota(Platform::Aws, "claude-opus-5", None), start);
        let mantle = [None, Some(20_000_000), Some(4_000_000)];
        assert_eq!(quota(Platform::BedrockMantle, "claude-opus-4-7", None), mantle);
        let halved = [1_250, 12_500_000, 1_250_000].map(Some);
        assert_eq!(quota(Platform::Vertex, "claude-sonnet-5-5", Some("us")), halved);
        assert_eq!(quota(Platform::Foundry, "claude-next", None), [40, 40_000, 8_000].map(Some));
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
