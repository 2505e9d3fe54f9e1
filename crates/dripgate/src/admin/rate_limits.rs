//! The Rate Limits API: an organization's limits, a workspace's, and changes to the latter.

use dripgate_config::{NamedLimits, Role};
use dripgate_core::{Meter, Tokens};
use dripgate_pacer::{LimitKey, OverrideChanges, Quota, Workspace};
use dripgate_wire::catalog::{BATCHES_POOL, Catalog, UNKNOWN_POOL};
use dripgate_wire::error::ApiError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::groups::{GROUP_TYPES, LimitGroup, Limiter};
use super::{JsonResult, not_found, parse_body, workspace_id};
use crate::instance::Instance;
use crate::server::query::{MAX_PAGE_SIZE, Query, matches_filter};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UpdateBody {
    limits: Vec<LimitUpdate>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LimitUpdate {
    #[serde(rename = "type")]
    limiter: String,
    /// Only a null clears the limit. Leaving the field out is an error.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<u64>,
}

pub(super) fn of_organization(
    instance: &Instance,
    workspace: &Workspace,
    query: &Query,
) -> JsonResult {
    let catalog = instance.identity.directory().catalog.clone();
    query.allow_only(&["group_type", "model", "limit", "page"])?;
    let mut groups = listed_groups(instance, &catalog);
    if let Some(name) = query.text("model") {
        let model = catalog.model(name);
        let model = model.ok_or_else(|| not_found(format!("model: {name}")))?;
        groups.retain(|group| group.pool == model.pool);
    }
    paged(workspace, groups, query, |group| {
        let limits = group.limiters().into_iter().filter_map(|limiter| {
            let value = org_limit(instance, workspace, group, limiter)?;
            Some(json!({ "type": limiter.kind.name, "value": value }))
        });
        let enqueued =
            workspace.org_settings.limits.max_batch_requests.filter(|_| group.pool == BATCHES_POOL);
        let limits = limits.chain(
            enqueued.map(|most| json!({ "type": "enqueued_batch_requests", "value": most })),
        );
        Some(json!({
            "type": "rate_limit",
            "id": group.entry_id(&workspace.org_name),
            "group": group.describe(),
            "models": group.model_names(),
            "limits": limits.collect::<Value>(),
        }))
    })
}

pub(super) fn of_workspace(
    instance: &Instance,
    workspace: &Workspace,
    query: &Query,
) -> JsonResult {
    let catalog = instance.identity.directory().catalog.clone();
    query.allow_only(&["group_type", "include_inherited", "limit", "page"])?;
    let limits = limits_in_force(instance, workspace);
    let with_inherited = query.flag("include_inherited")?;
    paged(workspace, listed_groups(instance, &catalog), query, |group| {
        let limits = workspace_limits(instance, workspace, &limits, group, with_inherited);
        if limits.is_empty() && !with_inherited {
            return None;
        }
        Some(workspace_entry(workspace, group, limits))
    })
}

pub(super) async fn update(
    instance: &Instance,
    workspace: &Workspace,
    entry_id: &str,
    body: &[u8],
) -> JsonResult {
    let catalog = instance.identity.directory().catalog.clone();
    let group = listed_groups(instance, &catalog)
        .into_iter()
        .find(|group| group.entry_id(&workspace.org_name) == entry_id);
    let group = group.ok_or_else(|| not_found(format!("rate_limit_id: {entry_id}")))?;
    let UpdateBody { limits } =
        parse_body(body, r#"{"limits": [{"type": T, "value": N or null}]}"#)?;
    let changes = override_changes(workspace, &group, &limits)?;
    // The lines come first, because a caller who hangs up ends this function at its next wait.
    for LimitUpdate { limiter, value } in limits {
        let Workspace { org_name: org, settings, .. } = workspace;
        let workspace = &settings.name;
        let pool = group.pool;
        let done = value.map_or("cleared".to_owned(), |value| format!("set to {value}"));
        tracing::info!("Admin API: {limiter} of {org}/{workspace} for {pool} {done}");
    }
    instance.set_overrides(&changes).committed().await;
    let limits =
        workspace_limits(instance, workspace, &limits_in_force(instance, workspace), &group, false);
    Ok(workspace_entry(workspace, &group, limits))
}

/// Checks every one of `limits` before any is applied, so that an update is all or nothing.
fn override_changes(
    workspace: &Workspace,
    group: &LimitGroup,
    limits: &[LimitUpdate],
) -> Result<OverrideChanges, ApiError> {
    let mut changes = OverrideChanges::new();
    let limiters = group.limiters();
    for LimitUpdate { limiter: name, value } in limits {
        let Some(limiter) = limiters.iter().find(|known| known.kind.name == name) else {
            let known: Vec<&str> = limiters.iter().map(|known| known.kind.name).collect();
            return Err(ApiError::invalid(format!(
                "type: this group has only {}",
                known.join(", ")
            )));
        };
        if *value > Some(Tokens::MAX) {
            return Err(ApiError::invalid(format!("value: must be 0 to {}", Tokens::MAX)));
        }
        let meter = limiter.kind.meter;
        let mut pools = vec![limiter.pool];
        // Fast requests have no limiter type of their own, so the limit on requests covers them
        // too.
        if meter == Meter::Requests {
            pools.extend(group.fast_pool);
        }
        for pool in pools {
            let key = LimitKey {
                org: workspace.org_name.clone(),
                workspace: workspace.name().clone(),
                pool: pool.into(),
                meter,
            };
            if changes.insert(key, *value).is_some() {
                return Err(ApiError::invalid(format!("type: {name} is given twice")));
            }
        }
    }
    Ok(changes)
}

fn limits_in_force(instance: &Instance, workspace: &Workspace) -> NamedLimits {
    instance.pacer.with(|pacer, _| pacer.registry().policies().limits_of_workspace(workspace))
}

/// The real API has no group for models that it does not know.
fn listed_groups<'a>(instance: &Instance, catalog: &'a Catalog) -> Vec<LimitGroup<'a>> {
    let mut groups = LimitGroup::all(catalog);
    groups.retain(|group| instance.role == Role::Gateway || group.pool != UNKNOWN_POOL);
    groups
}

/// One page of the groups for which `entry` gives a value. The cursor is the id of the next
/// page's first entry.
fn paged(
    workspace: &Workspace,
    groups: Vec<LimitGroup>,
    query: &Query,
    entry: impl Fn(&LimitGroup) -> Option<Value>,
) -> JsonResult {
    let kinds = query.values_among("group_type", &GROUP_TYPES)?;
    let limit = query.limit(MAX_PAGE_SIZE)?;
    let cursor = |group: &LimitGroup| group.entry_id(&workspace.org_name);
    let first = match query.text("page") {
        Some(page) => groups.iter().position(|group| cursor(group) == page),
        None => Some(0),
    };
    let rest =
        &groups[first.ok_or_else(|| ApiError::invalid("page: must be an earlier next_page"))?..];
    let mut data = Vec::new();
    let mut next_page = None;
    for group in rest.iter().filter(|group| matches_filter(&kinds, group.kind())) {
        let Some(entry) = entry(group) else { continue };
        if Some(data.len()) == limit {
            next_page = Some(cursor(group));
            break;
        }
        data.push(entry);
    }
    Ok(json!({ "data": data, "next_page": next_page }))
}

/// The organization's own figure, or else the upstream's as far as it is known.
fn org_limit(
    instance: &Instance,
    workspace: &Workspace,
    group: &LimitGroup,
    limiter: Limiter,
) -> Option<u64> {
    let meter = limiter.kind.meter;
    let model = group.models.first();
    let upstream = model.and_then(|model| {
        let quota = Quota::Model { model, fast: limiter.kind.fast };
        instance.pacer.with(|pacer, now| pacer.upstream_limit(now, workspace, quota, meter))
    });
    let own = workspace.org_settings.limits.of_pool(limiter.pool).amounts[meter];
    own.map_or(upstream, |amount| amount.resolve(upstream))
}

fn workspace_limits(
    instance: &Instance,
    workspace: &Workspace,
    limits: &NamedLimits,
    group: &LimitGroup,
    with_inherited: bool,
) -> Vec<Value> {
    let mut described = Vec::new();
    for limiter in group.limiters() {
        let org_value = org_limit(instance, workspace, group, limiter);
        let own = limits.of_pool(limiter.pool).amounts[limiter.kind.meter];
        let value = match own {
            Some(amount) => amount.resolve(org_value),
            None if with_inherited => org_value,
            None => None,
        };
        let Some(value) = value else { continue };
        let source = if own.is_some() { "workspace" } else { "organization" };
        described.push(json!({
            "type": limiter.kind.name,
            "value": value,
            "org_limit": org_value,
            "source": { "type": source },
        }));
    }
    described
}

fn workspace_entry(workspace: &Workspace, group: &LimitGroup, limits: Vec<Value>) -> Value {
    json!({
        "type": "workspace_rate_limit",
        "workspace_id": workspace_id(workspace),
        "rate_limit_id": group.entry_id(&workspace.org_name),
        "group": group.describe(),
        "models": group.model_names(),
        "limits": limits,
    })
}
