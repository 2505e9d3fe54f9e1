//! A month's spend and tokens by workspace and model, beside the caps.

mod spreadsheet;
mod table;

use std::collections::BTreeMap;
use std::fmt::Display;

use dripgate_core::{Money, Time};
use serde::{Serialize, Serializer};

use crate::ledger::{Month, Period, UsageRows, UsageTotals};
use crate::usage;
use dripgate_config::{Config, NamedLimits, Org, Role};

#[derive(Serialize)]
pub struct UsageReport {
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
    models: Vec<ModelMonth>,
}

#[derive(Serialize)]
struct ModelMonth {
    name: String,
    #[serde(flatten)]
    total: Totals,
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

impl UsageReport {
    /// Reads the usage of `month`, or else of the month that each organization is in at `now`.
    pub async fn read(config: &Config, month: Option<Month>, now: Time) -> anyhow::Result<Self> {
        let role = if config.upstreams.is_empty() { Role::Emulator } else { Role::Gateway };
        let mut orgs = Vec::new();
        for org in &config.orgs {
            let month = month.unwrap_or_else(|| Month::of(now, &org.time_zone));
            let rows = usage::read(config, role, &org.name, Period::Month(month)).await?;
            orgs.push(OrgMonth::new(org, month, &rows));
        }
        Ok(UsageReport { orgs })
    }
}

impl OrgMonth {
    /// An idle workspace is listed, and so is one that has spent and has since left the file.
    fn new(org: &Org, month: Month, rows: &UsageRows) -> OrgMonth {
        let configured = org.workspaces.iter().map(|workspace| (&*workspace.name, Vec::new()));
        let mut by_workspace: BTreeMap<&str, Vec<_>> = configured.collect();
        let mut unmetered = BTreeMap::<&str, u64>::new();
        for ((_, account), counts) in rows {
            let models = by_workspace.entry(&account.workspace).or_default();
            if account.is_unmetered() {
                *unmetered.entry(&account.workspace).or_default() += counts.requests;
            } else {
                models.push((&*account.model, *counts));
            }
        }
        let total = Totals::sum(by_workspace.values().flatten().map(|&(_, counts)| counts));
        let workspaces = by_workspace.into_iter().map(|(name, models)| {
            let settings = org.workspaces.iter().find(|workspace| workspace.name == name);
            let model_month = |&(name, counts): &(&str, _)| ModelMonth {
                name: name.into(),
                total: Totals::sum([counts]),
            };
            WorkspaceMonth {
                name: name.into(),
                cap_usd: settings.and_then(|workspace| cap(&workspace.limits)),
                total: Totals::sum(models.iter().map(|&(_, counts)| counts)),
                unmetered_requests: unmetered.get(name).copied().unwrap_or(0),
                models: models.iter().map(model_month).collect(),
            }
        });
        OrgMonth {
            name: org.name.clone(),
            month: AsString(month),
            cap_usd: cap(&org.limits),
            total,
            unmetered_requests: unmetered.values().sum(),
            workspaces: workspaces.collect(),
        }
    }
}

fn cap(limits: &NamedLimits) -> Option<AsString<Money>> {
    limits.spend_cap.map(|cap| AsString(cap.amount))
}

impl Totals {
    fn sum(parts: impl IntoIterator<Item = UsageTotals>) -> Totals {
        let mut sum = UsageTotals::default();
        for part in parts {
            sum += part;
        }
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
