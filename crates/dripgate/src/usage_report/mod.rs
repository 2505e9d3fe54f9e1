//! A month's spend and tokens by workspace and by model, key, user or day, beside the caps.

mod batches;
mod parts;
mod spreadsheet;
mod table;

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::Context;
use dripgate_core::{BudgetPeriod, Money, Time};
use serde::{Serialize, Serializer};

use self::batches::UnbookedBatch;
use self::parts::Part;
pub use self::parts::SplitBy;
use crate::ledger::{self, Breakdown, Month, Period, UsageRows, UsageTotals};
use crate::managed::{Managed, StoredScope, limit_name};
use crate::ownership::Object;
use crate::usage;
use dripgate_config::{Config, NamedLimits, Org, Role};

#[derive(Serialize)]
pub struct UsageReport {
    #[serde(skip)]
    by: SplitBy,
    orgs: Vec<OrgMonth>,
}

#[derive(Serialize)]
struct OrgMonth {
    name: String,
    month: AsString<Month>,
    cap_usd: Option<AsString<Money>>,
    #[serde(flatten)]
    total: Totals,
    unmetered_requests: u64,
    workspaces: Vec<WorkspaceMonth>,
}

#[derive(Serialize)]
struct WorkspaceMonth {
    name: String,
    cap_usd: Option<AsString<Money>>,
    #[serde(flatten)]
    total: Totals,
    /// These requests are not part of the total, since their cost is not known.
    unmetered_requests: u64,
    /// These batches are not part of the total either, until they end.
    batches_in_progress: Vec<UnbookedBatch>,
    #[serde(flatten)]
    parts: Parts,
}

/// A workspace's parts, which are serialized under the name of their kind.
struct Parts {
    by: SplitBy,
    list: Vec<Part>,
}

impl Serialize for Parts {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map([(format!("{}s", self.by.name()), &self.list)])
    }
}

#[derive(Clone, Copy, Serialize)]
struct Totals {
    requests: u64,
    input_tokens: u64,
    cache_creation_input_tokens: u64,
    cache_read_input_tokens: u64,
    output_tokens: u64,
    web_search_requests: u64,
    cost_usd: AsString<Money>,
}

/// A value that is serialized as a string, so that a decimal stays exact.
#[derive(Clone, Copy)]
struct AsString<T>(T);

impl<T: Display> Serialize for AsString<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(&self.0)
    }
}

/// What one organization's report is made from.
struct Sources<'a> {
    org: &'a Org,
    month: Month,
    by: SplitBy,
    by_model: UsageRows,
    /// The rows that tell keys, users or days apart, if the report needs them.
    detail: UsageRows,
    managed: &'a Managed,
    /// The unbooked batches of every organization. A past month has none.
    batches: &'a [Object],
}

impl UsageReport {
    /// Reads the usage of `month`, or else of the month that each organization is in at `now`.
    pub async fn read(
        config: &Config,
        month: Option<Month>,
        by: SplitBy,
        now: Time,
    ) -> anyhow::Result<Self> {
        let role = if config.upstreams.is_empty() { Role::Emulator } else { Role::Gateway };
        let dir = config.data_dir.as_deref().context("no ledger is kept without a file")?;
        let mut managed = Managed::default();
        for entry in ledger::managed(ledger::path(dir, role)).await? {
            managed.merge(&entry);
        }
        let unbooked = ledger::unbooked_batches(ledger::path(dir, role)).await?;
        let mut orgs = Vec::new();
        for org in &config.orgs {
            let this_month = Month::of(now, &org.time_zone);
            let month = month.unwrap_or(this_month);
            let batches = if month == this_month { &unbooked[..] } else { &[] };
            let read = |breakdown, period| usage::read(config, role, &org.name, breakdown, period);
            let days = month.period().days();
            // The detail is read first, so that a request which ends in between cannot make the
            // parts exceed their total.
            let detail = match by {
                SplitBy::Model => UsageRows::new(),
                SplitBy::Key => read(Breakdown::Key, Period::Days(days)).await?,
                SplitBy::User => read(Breakdown::User, Period::Days(days)).await?,
                SplitBy::Day => read(Breakdown::Key, Period::each_of(&days)).await?,
            };
            let by_model = read(Breakdown::Model, Period::Month(month)).await?;
            orgs.push(
                Sources { org, month, by, by_model, detail, managed: &managed, batches }.report(),
            );
        }
        Ok(UsageReport { by, orgs })
    }
}

impl Sources<'_> {
    /// An idle workspace is listed, and so is one that has spent and has since left the file.
    fn report(&self) -> OrgMonth {
        let Sources { org, by, .. } = *self;
        let configured =
            org.workspaces.iter().map(|workspace| (&*workspace.name, UsageTotals::default()));
        let mut totals: BTreeMap<&str, UsageTotals> = configured.collect();
        let mut unmetered = BTreeMap::<&str, u64>::new();
        for ((_, row), counts) in &self.by_model {
            let total = totals.entry(&row.workspace).or_default();
            if row.is_unmetered() {
                *unmetered.entry(&row.workspace).or_default() += counts.requests;
            } else {
                *total += *counts;
            }
        }
        let rows = if by == SplitBy::Model { &self.by_model } else { &self.detail };
        let mut parts = parts::of_workspaces(by, &org.name, rows, &totals, self.managed);
        let workspaces = totals.iter().map(|(&name, &total)| {
            let settings = org.workspaces.iter().find(|workspace| workspace.name == name);
            let scope = StoredScope::Workspace { workspace: name.into() };
            WorkspaceMonth {
                name: name.into(),
                cap_usd: settings.and_then(|workspace| self.cap(&scope, &workspace.limits)),
                total: total.into(),
                unmetered_requests: unmetered.get(name).copied().unwrap_or(0),
                batches_in_progress: batches::of_workspace(self.batches, &org.name, name),
                parts: Parts { by, list: parts.remove(name).unwrap_or_default() },
            }
        });
        OrgMonth {
            name: org.name.clone(),
            month: AsString(self.month),
            cap_usd: self.cap(&StoredScope::Organization, &org.limits),
            total: totals.values().copied().sum::<UsageTotals>().into(),
            unmetered_requests: unmetered.values().sum(),
            workspaces: workspaces.collect(),
        }
    }

    /// The monthly cap that holds now, whether the file or the Admin API has set it.
    fn cap(&self, scope: &StoredScope, in_file: &NamedLimits) -> Option<AsString<Money>> {
        let mut limits = in_file.clone();
        let set = self.managed.limit(&limit_name(&self.org.name, scope, BudgetPeriod::Month));
        if let Some(limit) = set.and_then(|limit| limit.in_force()) {
            limits.budgets[BudgetPeriod::Month] = limit.over(in_file.budgets[BudgetPeriod::Month]);
        }
        limits.monthly_cap().map(AsString)
    }
}

impl From<UsageTotals> for Totals {
    fn from(sum: UsageTotals) -> Totals {
        Totals {
            requests: sum.requests,
            input_tokens: sum.tokens.input,
            cache_creation_input_tokens: sum.tokens.cache_write,
            cache_read_input_tokens: sum.tokens.cache_read,
            output_tokens: sum.tokens.output,
            web_search_requests: sum.web_searches,
            cost_usd: AsString(sum.cost),
        }
    }
}
