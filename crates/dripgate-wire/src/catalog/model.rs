//! One model's entry, as the data file and `[models.NAME]` spell it.

use dripgate_core::Money;
use serde::{Deserialize, Deserializer, de};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tokenizer {
    /// The models from Claude 3 up to 4.6 use this tokenizer.
    Older,
    /// Opus 4.7 and later models use this tokenizer.
    Newer,
}

/// A model's prices, in dollars per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    #[serde(deserialize_with = "dollars")]
    pub input: Money,
    #[serde(deserialize_with = "dollars")]
    pub cache_read: Money,
    #[serde(deserialize_with = "dollars")]
    pub output: Money,
}

/// The price of a whole request whose prompt, cached tokens included, is longer than `above`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LongPrompt {
    pub above: u64,
    pub price: Price,
}

/// Reads an amount of dollars, for `#[serde(deserialize_with)]`.
pub fn dollars<'de, D: Deserializer<'de>>(input: D) -> Result<Money, D::Error> {
    let expected = || format!("expected a number of dollars from 0 to {}", Money::MAX_DOLLARS);
    let amount = f64::deserialize(input).ok().and_then(Money::from_dollars);
    amount.ok_or_else(|| de::Error::custom(expected()))
}

#[derive(Clone, Debug)]
pub struct Model {
    pub id: String,
    pub display_name: String,
    pub aliases: Vec<String>,
    pub pool: String,
    pub price: Price,
    pub long_prompt: Option<LongPrompt>,
    /// The prompt cache keeps no prefix of fewer tokens than this.
    pub cache_minimum: u64,
    pub max_output: u64,
    pub tokenizer: Tokenizer,
    /// Tools add this many tokens to a prompt: first with a free tool choice, then with a forced
    /// one.
    pub tool_prompt: [u32; 2],
    /// Cache reads count toward the input limit.
    pub counts_cache_reads: bool,
    /// Thinking from finished turns is not part of the prompt.
    pub drops_old_thinking: bool,
    pub fast_mode: bool,
    /// `inference_geo: "us"` costs extra.
    pub geo_priced: bool,
    pub retired: bool,
    /// The values of these keys are our assumption, because none is published.
    pub assumed: Vec<String>,
}

/// Keys to lay over a model. Those left out keep their value.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelPatch {
    display_name: Option<String>,
    aliases: Option<Vec<String>>,
    pub(super) pool: Option<String>,
    price: Option<Price>,
    long_prompt: Option<LongPrompt>,
    cache_minimum: Option<u64>,
    max_output: Option<u64>,
    tokenizer: Option<Tokenizer>,
    tool_prompt: Option<[u32; 2]>,
    counts_cache_reads: Option<bool>,
    drops_old_thinking: Option<bool>,
    fast_mode: Option<bool>,
    geo_priced: Option<bool>,
    retired: Option<bool>,
    assumed: Option<Vec<String>>,
}

impl Model {
    /// Makes a model of which only the name is known. It is taken to be like the newest ones, in a
    /// pool of its own.
    pub(super) fn named(id: &str, price: Price) -> Model {
        Model {
            id: id.to_owned(),
            display_name: id.to_owned(),
            aliases: Vec::new(),
            pool: id.to_owned(),
            price,
            long_prompt: None,
            cache_minimum: 1_024,
            max_output: 128_000,
            tokenizer: Tokenizer::Newer,
            tool_prompt: [365, 490],
            counts_cache_reads: false,
            drops_old_thinking: false,
            fast_mode: false,
            geo_priced: false,
            retired: false,
            assumed: Vec::new(),
        }
    }

    pub(super) fn patched(self, patch: ModelPatch) -> Model {
        Model {
            id: self.id,
            display_name: patch.display_name.unwrap_or(self.display_name),
            aliases: patch.aliases.unwrap_or(self.aliases),
            pool: patch.pool.unwrap_or(self.pool),
            price: patch.price.unwrap_or(self.price),
            long_prompt: patch.long_prompt.or(self.long_prompt),
            cache_minimum: patch.cache_minimum.unwrap_or(self.cache_minimum),
            max_output: patch.max_output.unwrap_or(self.max_output),
            tokenizer: patch.tokenizer.unwrap_or(self.tokenizer),
            tool_prompt: patch.tool_prompt.unwrap_or(self.tool_prompt),
            counts_cache_reads: patch.counts_cache_reads.unwrap_or(self.counts_cache_reads),
            drops_old_thinking: patch.drops_old_thinking.unwrap_or(self.drops_old_thinking),
            fast_mode: patch.fast_mode.unwrap_or(self.fast_mode),
            geo_priced: patch.geo_priced.unwrap_or(self.geo_priced),
            retired: patch.retired.unwrap_or(self.retired),
            assumed: patch.assumed.unwrap_or(self.assumed),
        }
    }

    /// Tells whether `name` is exactly the id or an alias, as the Claude API requires.
    pub fn is_named(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    /// Lists the id, and then the aliases.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.id).chain(&self.aliases).map(String::as_str)
    }
}
