//! The usage report and the cost report.

use std::collections::BTreeMap;
use std::sync::Arc;

use dripgate_core::{Money, Time};
use dripgate_wire::catalog::Catalog;
use dripgate_wire::error::ApiError;
use dripgate_wire::price;
use dripgate_wire::usage::Usage;
use http::StatusCode;
use serde_json::{Value, json};

use super::query::{Query, passes};
use super::visible::Visible;
use super::window::Window;
use super::{Answer, invalid};
use crate::accounting::Accounting;
use crate::identity::api_ids;
use crate::instance::Instance;
use crate::ledger::{Period, UsageRows};
use crate::ledger::{UsageKey, UsageTotals, Width};
use crate::usage;
use dripgate_config::DEFAULT_NAME;

const PARAMETERS: [&str; 6] =
    ["starting_at", "ending_at", "bucket_width", "group_by", "limit", "page"];
const USAGE_FILTERS: [&str; 2] = ["models", "workspace_ids"];
/// The ledger does not tell these apart, so they are null even when grouped by.
const UNRECORDED: [&str; 5] =
    ["api_key_id", "service_tier", "context_window", "inference_geo", "speed"];
const MOST_RESULTS: usize = 50_000;
const NANOS_PER_CENT: u64 = 10_000_000;

/// What sets one result of a bucket apart from the others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Label {
    workspace_id: Option<String>,
    model: Option<Arc<str>>,
}

/// What a report is asked to tell apart, and to leave out.
#[derive(Default)]
struct Selection<'a> {
    by_workspace: bool,
    by_model: bool,
    models: Vec<&'a str>,
    workspace_ids: Vec<&'a str>,
}

type Sums = BTreeMap<Time, BTreeMap<Label, UsageTotals>>;

pub(super) async fn usage(instance: &Instance, visible: &Visible, query: &Query) -> Answer {
    query.only(&[&PARAMETERS[..], &USAGE_FILTERS].concat())?;
    let groups =
        query.chosen("group_by", &[&["workspace_id", "model"], &UNRECORDED[..]].concat())?;
    let catalog = &instance.identity.directory().catalog.clone();
    let ids = query.all("models").into_iter().map(|m| catalog.model(m).map_or(m, |m| &m.id));
    let selection = Selection {
        by_workspace: groups.contains(&"workspace_id"),
        by_model: groups.contains(&"model"),
        models: ids.collect(),
        workspace_ids: query.all("workspace_ids"),
    };
    let window = Window::of(query, &Width::ALL, instance.clock().now())?;
    let sums = selection.sum(instance, visible, &window).await?;
    Ok(window.page(|start| sums.get(&start).into_iter().flatten().map(usage_result).collect()))
}

pub(super) async fn cost(instance: &Instance, visible: &Visible, query: &Query) -> Answer {
    query.only(&PARAMETERS)?;
    let groups = query.chosen("group_by", &["workspace_id", "description"])?;
    let selection = Selection {
        by_workspace: groups.contains(&"workspace_id"),
        by_model: groups.contains(&"description"),
        ..Selection::default()
    };
    let window = Window::of(query, &[Width::Day], instance.clock().now())?;
    let sums = selection.sum(instance, visible, &window).await?;
    let catalog = &instance.identity.directory().catalog.clone();
    Ok(window.page(|start| sums.get(&start).map_or(json!([]), |sums| costs(catalog, sums))))
}

impl Selection<'_> {
    async fn sum(
        &self,
        instance: &Instance,
        visible: &Visible,
        window: &Window,
    ) -> Result<Sums, ApiError> {
        let mut sums = Sums::new();
        for workspace in visible.organizations() {
            let rows = read_usage(instance, &workspace.org_name, window.period()).await.map_err(
                |error| {
                    tracing::error!("{error:#}");
                    let message = match instance.config().shared_state {
                        Some(_) => "The ledger or the fleet's store could not be read.",
                        None => "The ledger could not be read.",
                    };
                    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
                },
            )?;
            for ((start, account), counts) in rows {
                if let Some(label) = self.label(account) {
                    *sums.entry(start).or_default().entry(label).or_default() += counts;
                }
            }
        }
        match sums.values().map(BTreeMap::len).sum() {
            ..=MOST_RESULTS => Ok(sums),
            _ => Err(invalid(format!("limit: over {MOST_RESULTS} results; ask for fewer buckets"))),
        }
    }

    /// `None` for an account that is filtered out.
    fn label(&self, UsageKey { org, workspace, model }: UsageKey) -> Option<Label> {
        let id = api_ids::workspace(&org, &workspace);
        let is_wanted = passes(&self.workspace_ids, &id) && passes(&self.models, &model);
        is_wanted.then(|| Label {
            // As in the provider's reports, the default workspace has no id.
            workspace_id: (self.by_workspace && *workspace != *DEFAULT_NAME).then_some(id),
            model: self.by_model.then_some(model),
        })
    }
}

fn usage_result((label, counts): (&Label, &UsageTotals)) -> Value {
    let UsageTotals { tokens, write_1h, web_searches, .. } = *counts;
    let mut result = json!({
        "workspace_id": label.workspace_id,
        "model": label.model.as_deref(),
        "uncached_input_tokens": tokens.input,
        "cache_creation": {
            "ephemeral_5m_input_tokens": tokens.cache_write.saturating_sub(write_1h),
            "ephemeral_1h_input_tokens": write_1h,
        },
        "cache_read_input_tokens": tokens.cache_read,
        "output_tokens": tokens.output,
        "server_tool_use": { "web_search_requests": web_searches },
    });
    UNRECORDED.into_iter().for_each(|field| result[field] = Value::Null);
    result
}

/// By description, there is a result for each model's tokens and one for web searches.
fn costs(catalog: &Catalog, sums: &BTreeMap<Label, UsageTotals>) -> Value {
    let (mut results, mut searches) = (Vec::new(), BTreeMap::<_, Money>::new());
    for (Label { workspace_id, model }, counts) in sums {
        let Some(model) = model.as_deref() else {
            results.push(cost_result(workspace_id, counts.cost, None, None));
            continue;
        };
        let mut usage = Usage::default();
        usage.web_searches = counts.web_searches;
        let tools = price::tools_cost(&usage);
        *searches.entry(workspace_id).or_default() += tools;
        let name = catalog.model(model).map_or(model, |known| &known.display_name);
        results.push(cost_result(
            workspace_id,
            counts.cost - tools,
            Some(("tokens", name)),
            Some(model),
        ));
    }
    searches.retain(|_, cost| *cost > Money::ZERO);
    let kind = Some(("web_search", "Web Search"));
    results.extend(searches.into_iter().map(|(id, cost)| cost_result(id, cost, kind, None)));
    results.into()
}

/// `kind` is the type of the cost, and what was used.
fn cost_result(
    workspace_id: &Option<String>,
    cost: Money,
    kind: Option<(&str, &str)>,
    model: Option<&str>,
) -> Value {
    json!({
        "workspace_id": workspace_id,
        "amount": cents(cost),
        "currency": "USD",
        "cost_type": kind.map(|(kind, _)| kind),
        "description": kind.map(|(_, used)| format!("{used} Usage")),
        "model": model,
        "token_type": null,
        "service_tier": null,
        "context_window": null,
        "inference_geo": null,
    })
}

/// An exact decimal.
fn cents(cost: Money) -> String {
    let (whole, fraction) = (cost.as_nanos() / NANOS_PER_CENT, cost.as_nanos() % NANOS_PER_CENT);
    format!("{whole}.{fraction:07}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

async fn read_usage(instance: &Instance, org: &str, period: Period) -> anyhow::Result<UsageRows> {
    match (&instance.accounting, &period) {
        (Accounting::InMemory(usage), Period::Buckets(width, starts)) => {
            Ok(usage.usage(org, *width, starts))
        }
        _ => usage::read(&instance.config(), instance.role, org, period).await,
    }
}
