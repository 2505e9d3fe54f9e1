//! What a settled request adds to the ledger.

use std::ops::AddAssign;
use std::sync::Arc;

use dripgate_core::{Money, Tokens};

use crate::calendar::Month;

/// Who used which model.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UsageKey {
    pub org: Arc<str>,
    pub workspace: Arc<str>,
    pub model: Arc<str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UsageTotals {
    pub requests: u64,
    pub tokens: Tokens,
    /// The part of `tokens.cache_write` that is kept for an hour.
    pub write_1h: u64,
    pub web_searches: u64,
    pub cost: Money,
}

#[derive(Clone, Debug)]
pub struct UsageEntry {
    pub key: UsageKey,
    /// The number of the clock minute in which the request was settled.
    pub minute: u64,
    /// The month that holds that minute in the organization's time zone.
    pub month: Month,
    pub totals: UsageTotals,
}

impl UsageKey {
    /// The key under which unmetered requests are counted. No model's name is empty.
    pub(crate) fn unmetered(org: Arc<str>, workspace: Arc<str>) -> UsageKey {
        UsageKey { org, workspace, model: Arc::default() }
    }

    pub fn is_unmetered(&self) -> bool {
        self.model.is_empty()
    }
}

impl AddAssign for UsageTotals {
    fn add_assign(&mut self, other: UsageTotals) {
        self.requests = self.requests.saturating_add(other.requests);
        self.tokens = self.tokens + other.tokens;
        self.write_1h = self.write_1h.saturating_add(other.write_1h);
        self.web_searches = self.web_searches.saturating_add(other.web_searches);
        self.cost += other.cost;
    }
}
