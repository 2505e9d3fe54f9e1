//! The places where Claude is served.
//!
//! A [`Platform`] is the name that users write, and its [`Provider`] is the implementation. Each
//! provider has a file in this folder, and no other code asks which one it is dealing with: it
//! calls the provider, or reads its [`Capabilities`].
//!
//! To add a provider, implement [`Provider`] in a new file, declare the module below, and give it a
//! line in `platforms!`. The features that it lacks and its default quotas go in
//! `data/platforms.toml`.

// These modules are the providers.
mod anthropic;
mod aws;
mod bedrock_mantle;
mod bedrock_runtime;
mod foundry;
mod vertex;

// These modules are the trait, and the parts that providers are built from.
mod betas;
mod data;
mod description;
mod event_stream;
mod provider;
mod replies;
mod requests;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

use dripgate_core::{RateLimits, Reservation};

use crate::catalog::{Catalog, Model, Tier};
use crate::feature::Features;
pub use betas::{listed_betas, refused_beta};
pub use description::{AccountAddress, Capabilities, CredentialChain, Vocabulary};
pub use event_stream::{EventsToSse, SseToEvents};
pub use provider::Provider;
pub use requests::{InboundRoute, OutboundRequest, WORKSPACE_ID, has_later_version};

/// Declares the enum, its list and its dispatch from one table, so that they cannot disagree.
macro_rules! platforms {
    ($($(#[$attribute:meta])* $variant:ident => $provider:path,)*) => {
        /// A provider, as the configuration and the command line name it.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Platform {
            $($(#[$attribute])* $variant,)*
        }

        impl Platform {
            pub const ALL: [Platform; [$(Platform::$variant),*].len()] = [$(Platform::$variant),*];

            pub fn provider(self) -> &'static dyn Provider {
                match self {
                    $(Platform::$variant => &$provider,)*
                }
            }
        }
    };
}

platforms! {
    #[default]
    Anthropic => anthropic::Anthropic,
    Aws => aws::Aws,
    BedrockMantle => bedrock_mantle::BedrockMantle,
    BedrockRuntime => bedrock_runtime::BedrockRuntime,
    Vertex => vertex::Vertex,
    Foundry => foundry::Foundry,
}

/// These are shorthands for methods of [`Provider`], where they are documented.
impl Platform {
    pub fn name(self) -> &'static str {
        self.provider().name()
    }

    pub fn capabilities(self) -> Capabilities {
        self.provider().capabilities()
    }

    pub fn features(self) -> Features {
        self.provider().features()
    }

    pub fn required_keys(self) -> &'static [&'static str] {
        self.provider().required_keys()
    }

    pub fn origin(self, region: Option<&str>) -> Option<String> {
        self.provider().origin(region)
    }

    pub fn credential_chain(self) -> Option<CredentialChain> {
        self.provider().credential_chain()
    }

    pub fn model_id(self, id: &str, region: Option<&str>) -> String {
        self.provider().model_id(id, region)
    }

    pub fn reservation(self, model: &Model) -> Reservation {
        self.provider().reservation(model)
    }

    pub fn quota_pool(self, model: &Model, fast: bool, region: Option<&str>) -> String {
        self.provider().quota_pool(model, fast, region)
    }

    pub fn default_quota(self, model: &Model, region: Option<&str>) -> RateLimits {
        self.provider().default_quota(model, region)
    }

    /// Returns the limits of `tier` on a platform that has tiers, and else the default quota. Without a `tier`
    /// the lowest is meant.
    pub fn published_limits(
        self,
        catalog: &Catalog,
        model: &Model,
        tier: Option<Tier>,
        region: Option<&str>,
    ) -> RateLimits {
        match catalog.pool(&model.pool) {
            Some(pool) if self.capabilities().tiers => {
                catalog.tier_limits(tier.unwrap_or(Tier::Start), pool)
            }
            _ => self.default_quota(model, region),
        }
    }

    pub fn locations(self) -> impl Iterator<Item = &'static str> {
        self.provider().locations().iter().copied()
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Platform {
    type Err = String;

    fn from_str(text: &str) -> Result<Platform, String> {
        let is_named = |platform: &Platform| text.trim().eq_ignore_ascii_case(platform.name());
        let expected = || format!("expected one of {}", Self::ALL.map(Self::name).join(", "));
        Platform::ALL.into_iter().find(is_named).ok_or_else(expected)
    }
}
