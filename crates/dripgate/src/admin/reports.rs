//! The usage report and the cost report.

use std::collections::BTreeMap;
use std::sync::Arc;

use dripgate_config::DEFAULT_NAME;
use dripgate_core::{Money, Time};
use dripgate_wire::catalog::Catalog;
use dripgate_wire::error::ApiError;
use dripgate_wire::price;
use dripgate_wire::usage::Usage;
use http::StatusCode;
use serde_json::{Value, json};

use super::JsonResult;
use super::report_page::ReportPage;
use super::visibility::Visibility;
use crate::api_ids;
use crate::instance::Instance;
use crate::ledger::{Breakdown, UsageKey, UsageRows, UsageTotals, Width};
use crate::managed::exact_cents;
use crate::server::query::{Query, matches_filter};
use crate::usage;

const PARAMETERS: [&str; 6] =
    ["starting_at", "ending_at", "bucket_width", "group_by", "limit", "page"];
const USAGE_FILTERS: [&str; 3] = ["models", "workspace_ids", "api_key_ids"];
/// The ledger does not tell these apart, so they are null even when grouped by.
const UNRECORDED: [&str; 4] = ["service_tier", "context_window", "inference_geo", "speed"];
const MAX_RESULTS: usize = 50_000;

/// What sets one result of a bucket apart from the others.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ResultKey {
    workspace_id: Option<String>,
    api_key_id: Option<String>,
    model: Option<Arc<str>>,
}

/// What a report is asked to tell apart, and to leave out.
#[derive(Default)]
struct Selection<'a> {
    by_workspace: bool,
    by_key: bool,
    by_model: bool,
    models: Vec<&'a str>,
    workspace_ids: Vec<&'a str>,
    api_key_ids: Vec<&'a str>,
}

type TotalsByBucket = BTreeMap<Time, BTreeMap<ResultKey, UsageTotals>>;

pub(super) async fn usage(
    instance: &Instance,
    visibility: &Visibility,
    query: &Query,
) -> JsonResult {
    query.allow_only(&[&PARAMETERS[..], &USAGE_FILTERS].concat())?;
    let groups = query.values_among(
        "group_by",
        &[&["workspace_id", "api_key_id", "model"], &UNRECORDED[..]].concat(),
    )?;
    let catalog = &instance.identity.directory().catalog.clone();
    let ids = query
        .all("models")
        .into_iter()
        .map(|name| catalog.model(name).map_or(name, |model| &model.id));
    let selection = Selection {
        by_workspace: groups.contains(&"workspace_id"),
        by_key: groups.contains(&"api_key_id"),
        by_model: groups.contains(&"model"),
        models: ids.collect(),
        workspace_ids: query.all("workspace_ids"),
        api_key_ids: query.all("api_key_ids"),
    };
    let page = ReportPage::of(query, &Width::UTC, instance.clock().calendar_now())?;
    let totals = selection.sum(instance, visibility, &page).await?;
    Ok(page.to_json(|start| totals.get(&start).into_iter().flatten().map(usage_result).collect()))
}

pub(super) async fn cost(
    instance: &Instance,
    visibility: &Visibility,
    query: &Query,
) -> JsonResult {
    query.allow_only(&PARAMETERS)?;
    let groups = query.values_among("group_by", &["workspace_id", "api_key_id", "description"])?;
    let selection = Selection {
        by_workspace: groups.contains(&"workspace_id"),
        by_key: groups.contains(&"api_key_id"),
        by_model: groups.contains(&"description"),
        ..Selection::default()
    };
    let page = ReportPage::of(query, &[Width::Day], instance.clock().calendar_now())?;
    let totals = selection.sum(instance, visibility, &page).await?;
    let catalog = &instance.identity.directory().catalog.clone();
    Ok(page.to_json(|start| totals.get(&start).map_or(json!([]), |totals| costs(catalog, totals))))
}

impl Selection<'_> {
    async fn sum(
        &self,
        instance: &Instance,
        visibility: &Visibility,
        page: &ReportPage,
    ) -> Result<TotalsByBucket, ApiError> {
        let mut totals = TotalsByBucket::new();
        for workspace in visibility.organizations() {
            let rows = self.read(instance, &workspace.org_name, page).await;
            let rows = rows.map_err(|error| read_failure(instance, &error))?;
            // The provider's reports have no place for a request whose tokens are not known.
            for ((start, key), counts) in
                rows.into_iter().filter(|((_, key), _)| !key.is_unmetered())
            {
                if let Some(result_key) = self.result_key(key) {
                    *totals.entry(start).or_default().entry(result_key).or_default() += counts;
                }
            }
        }
        let results: usize = totals.values().map(BTreeMap::len).sum();
        if results > MAX_RESULTS {
            return Err(ApiError::invalid(format!(
                "limit: over {MAX_RESULTS} results; ask for fewer buckets"
            )));
        }
        Ok(totals)
    }

    /// Reads the rows by key only if they are needed. What had no key is the rest of the totals.
    async fn read(
        &self,
        instance: &Instance,
        org: &str,
        page: &ReportPage,
    ) -> anyhow::Result<UsageRows> {
        let mut by_key = UsageRows::new();
        // The keys are read first, so that a request which ends in between cannot make them exceed
        // the totals.
        if self.by_key || !self.api_key_ids.is_empty() {
            by_key = usage::read_live(instance, org, Breakdown::Key, page.period()).await?;
        }
        let mut rows = usage::read_live(instance, org, Breakdown::Model, page.period()).await?;
        for ((start, row), totals) in &by_key {
            let without_key = (*start, UsageKey { key: Arc::default(), ..row.clone() });
            if let Some(rest) = rows.remove(&without_key).map(|all| all.without(*totals))
                && rest != UsageTotals::default()
            {
                rows.insert(without_key, rest);
            }
        }
        rows.extend(by_key);
        Ok(rows)
    }

    /// The result that a row of the ledger is added to, or `None` if a filter leaves the row out.
    fn result_key(
        &self,
        UsageKey { org, workspace, key, model, .. }: UsageKey,
    ) -> Option<ResultKey> {
        let id = api_ids::workspace(&org, &workspace);
        let key_id = (!key.is_empty()).then(|| api_ids::key(&org, &workspace, &key));
        let is_wanted = matches_filter(&self.workspace_ids, &id)
            && matches_filter(&self.api_key_ids, key_id.as_deref().unwrap_or_default())
            && matches_filter(&self.models, &model);
        // As in the provider's reports, the default workspace has no id.
        let shows_id = self.by_workspace && *workspace != *DEFAULT_NAME;
        is_wanted.then(|| ResultKey {
            workspace_id: shows_id.then_some(id),
            api_key_id: key_id.filter(|_| self.by_key),
            model: self.by_model.then_some(model),
        })
    }
}

/// Logs why usage could not be read. The caller is told only where the fault lies.
pub(super) fn read_failure(instance: &Instance, error: &anyhow::Error) -> ApiError {
    tracing::error!("{error:#}");
    let message = match instance.config().shared_state {
        Some(_) => "The ledger or the fleet's store could not be read.",
        None => "The ledger could not be read.",
    };
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, message)
}

fn usage_result((result_key, counts): (&ResultKey, &UsageTotals)) -> Value {
    let UsageTotals { tokens, write_1h, web_searches, .. } = *counts;
    let mut result = json!({
        "workspace_id": result_key.workspace_id,
        "api_key_id": result_key.api_key_id,
        "model": result_key.model.as_deref(),
        "uncached_input_tokens": tokens.input,
        "cache_creation": {
            "ephemeral_5m_input_tokens": tokens.cache_write.saturating_sub(write_1h),
            "ephemeral_1h_input_tokens": write_1h,
        },
        "cache_read_input_tokens": tokens.cache_read,
        "output_tokens": tokens.output,
        "server_tool_use": { "web_search_requests": web_searches },
    });
    for field in UNRECORDED {
        result[field] = Value::Null;
    }
    result
}

/// By description, there is a result for each model's tokens and one for web searches.
fn costs(catalog: &Catalog, totals: &BTreeMap<ResultKey, UsageTotals>) -> Value {
    let (mut results, mut searches) = (Vec::new(), BTreeMap::<_, Money>::new());
    for (result_key, counts) in totals {
        let Some(model) = result_key.model.as_deref() else {
            results.push(cost_result(result_key, counts.cost, None));
            continue;
        };
        let mut usage = Usage::default();
        usage.web_searches = counts.web_searches;
        let tools = price::tools_cost(&usage);
        *searches.entry(ResultKey { model: None, ..result_key.clone() }).or_default() += tools;
        let name = catalog.model(model).map_or(model, |known| &known.display_name);
        let description = CostDescription { cost_type: "tokens", used: name, model: Some(model) };
        results.push(cost_result(result_key, counts.cost - tools, Some(description)));
    }
    for (result_key, cost) in searches {
        if cost > Money::ZERO {
            results.push(cost_result(&result_key, cost, Some(WEB_SEARCHES)));
        }
    }
    results.into()
}

/// What a cost was for, in a report that is grouped by description.
#[derive(Clone, Copy)]
struct CostDescription<'a> {
    cost_type: &'static str,
    /// The display name of the model or the tool.
    used: &'a str,
    model: Option<&'a str>,
}

const WEB_SEARCHES: CostDescription =
    CostDescription { cost_type: "web_search", used: "Web Search", model: None };

fn cost_result(result_key: &ResultKey, cost: Money, description: Option<CostDescription>) -> Value {
    json!({
        "workspace_id": result_key.workspace_id,
        "api_key_id": result_key.api_key_id,
        "amount": exact_cents(cost),
        "currency": "USD",
        "cost_type": description.map(|description| description.cost_type),
        "description": description.map(|description| format!("{} Usage", description.used)),
        "model": description.and_then(|description| description.model),
        "token_type": null,
        "service_tier": null,
        "context_window": null,
        "inference_geo": null,
    })
}
