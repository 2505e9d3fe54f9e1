//! The Rate Limits API: an organization's limits, a workspace's, and changes to the latter.

use dripgate_core::{Meter, Tokens};
use dripgate_wire::catalog::UNKNOWN_POOL;
use dripgate_wire::error::ApiError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::groups::{GROUP_TYPES, Group, Limiter};
use super::query::{LARGEST_PAGE, Query, passes};
use super::{Answer, invalid, not_found};
use crate::identity::api_ids;
use crate::instance::Instance;
use crate::ledger::{LimitKey, OverrideChanges};
use dripgate_config::{NamedLimits, Role};
use dripgate_pacer::{Quota, Workspace};
use dripgate_wire::catalog::Catalog;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Update {
    limits: Vec<Change>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Change {
    #[serde(rename = "type")]
    limiter: String,
    /// Only a null clears: leaving it out is an error.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<u64>,
}

pub(super) fn of_organization(instance: &Instance, workspace: &Workspace, query: &Query) -> Answer {
    let catalog = instance.identity.directory().catalog.clone();
    query.only(&["group_type", "model", "limit", "page"])?;
    let mut groups = groups(instance, &catalog);
    if let Some(name) = query.text("model") {
        let model = catalog.model(name);
        let model = model.ok_or_else(|| not_found(format!("model: {name}")))?;
        groups.retain(|group| group.pool == model.pool);
    }
    paged(workspace, groups, query, |group| {
        let limits = group.limiters().filter_map(|(limiter, pool)| {
            let value = org_limit(instance, workspace, group, (limiter, pool))?;
            Some(json!({ "type": limiter.name, "value": value }))
        });
        Some(json!({
            "type": "rate_limit",
            "id": group.entry_id(&workspace.org_name),
            "group": group.describe(),
            "models": group.model_names(),
            "limits": limits.collect::<Value>(),
        }))
    })
}

pub(super) fn of_workspace(instance: &Instance, workspace: &Workspace, query: &Query) -> Answer {
    let catalog = instance.identity.directory().catalog.clone();
    query.only(&["group_type", "include_inherited", "limit", "page"])?;
    let (limits, with_inherited) =
        (limits_in_force(instance, workspace), query.flag("include_inherited")?);
    paged(workspace, groups(instance, &catalog), query, |group| {
        let limits = workspace_limits(instance, workspace, &limits, group, with_inherited);
        (with_inherited || !limits.is_empty()).then(|| workspace_entry(workspace, group, limits))
    })
}

pub(super) async fn update(
    instance: &Instance,
    workspace: &Workspace,
    entry_id: &str,
    body: &[u8],
) -> Answer {
    let catalog = instance.identity.directory().catalog.clone();
    let group = groups(instance, &catalog)
        .into_iter()
        .find(|g| g.entry_id(&workspace.org_name) == entry_id);
    let group = group.ok_or_else(|| not_found(format!("rate_limit_id: {entry_id}")))?;
    let Update { limits } = serde_json::from_slice(body).map_err(|error| {
        invalid(format!(r#"Expected {{"limits": [{{"type": T, "value": N or null}}]}}: {error}"#))
    })?;
    instance.set_overrides(&changes(workspace, &group, &limits)?).committed().await;
    for Change { limiter, value } in limits {
        let Workspace { org_name: org, settings, .. } = workspace;
        let workspace = &settings.name;
        let pool = group.pool;
        let done = value.map_or("cleared".to_owned(), |value| format!("set to {value}"));
        tracing::info!("Admin API: {limiter} of {org}/{workspace} for {pool} {done}");
    }
    let limits =
        workspace_limits(instance, workspace, &limits_in_force(instance, workspace), &group, false);
    Ok(workspace_entry(workspace, &group, limits))
}

/// All of them, or none.
fn changes(
    workspace: &Workspace,
    group: &Group,
    limits: &[Change],
) -> Result<OverrideChanges, ApiError> {
    let mut changes = OverrideChanges::new();
    for Change { limiter: name, value } in limits {
        let Some((limiter, pool)) = group.limiters().find(|(known, _)| known.name == name) else {
            let known: Vec<&str> = group.limiters().map(|(known, _)| known.name).collect();
            return Err(invalid(format!("type: this group has only {}", known.join(", "))));
        };
        if *value > Some(Tokens::MAX) {
            return Err(invalid(format!("value: must be 0 to {}", Tokens::MAX)));
        }
        // No limiter type is for fast requests alone, and they must not escape.
        let fast_too = group.fast_pool.filter(|_| limiter.meter == Meter::Requests);
        for pool in [pool].into_iter().chain(fast_too) {
            let (org, workspace) = (workspace.org_name.clone(), workspace.name().clone());
            let key = LimitKey { org, workspace, pool: pool.into(), meter: limiter.meter };
            if changes.insert(key, *value).is_some() {
                return Err(invalid(format!("type: {name} is given twice")));
            }
        }
    }
    Ok(changes)
}

fn limits_in_force(instance: &Instance, workspace: &Workspace) -> NamedLimits {
    instance.pacer.with(|pacer, _| pacer.registry().limits_in_force(workspace))
}

/// The real API has no group for models that it does not know.
fn groups<'a>(instance: &Instance, catalog: &'a Catalog) -> Vec<Group<'a>> {
    let mut groups = Group::all(catalog);
    groups.retain(|group| instance.role == Role::Gateway || group.pool != UNKNOWN_POOL);
    groups
}

/// The cursor is the id of the next page's first entry.
fn paged(
    workspace: &Workspace,
    groups: Vec<Group>,
    query: &Query,
    entry: impl Fn(&Group) -> Option<Value>,
) -> Answer {
    let (kinds, limit) = (query.chosen("group_type", &GROUP_TYPES)?, query.limit(LARGEST_PAGE)?);
    let cursor = |group: &Group| group.entry_id(&workspace.org_name);
    let first = match query.text("page") {
        Some(page) => groups.iter().position(|group| cursor(group) == page),
        None => Some(0),
    };
    let rest = &groups[first.ok_or_else(|| invalid("page: must be an earlier next_page"))?..];
    let wanted = rest.iter().filter(|group| passes(&kinds, group.kind()));
    let mut entries = wanted.filter_map(|group| Some((group, entry(group)?)));
    let page = entries.by_ref().take(limit.unwrap_or(usize::MAX));
    let data: Value = page.map(|(_, entry)| entry).collect();
    Ok(json!({ "data": data, "next_page": entries.next().map(|(group, _)| cursor(group)) }))
}

/// The organization's own figure, or else the upstream's as far as it is known.
fn org_limit(
    instance: &Instance,
    workspace: &Workspace,
    group: &Group,
    (limiter, pool): (Limiter, &str),
) -> Option<u64> {
    let model = group.models.first();
    let upstream = model.and_then(|model| {
        let quota = Quota::Model { model, fast: limiter.fast };
        instance.pacer.with(|pacer, now| pacer.upstream_limit(now, workspace, quota, limiter.meter))
    });
    let own = workspace.org_settings.limits.of_pool(pool).amounts[limiter.meter];
    own.map_or(upstream, |amount| amount.resolve(upstream))
}

fn workspace_limits(
    instance: &Instance,
    workspace: &Workspace,
    limits: &NamedLimits,
    group: &Group,
    with_inherited: bool,
) -> Vec<Value> {
    let describe = |(limiter, pool): (Limiter, &str)| {
        let above = org_limit(instance, workspace, group, (limiter, pool));
        let (value, source) = match limits.of_pool(pool).amounts[limiter.meter] {
            Some(own) => (own.resolve(above)?, "workspace"),
            None => (above.filter(|_| with_inherited)?, "organization"),
        };
        let source = json!({ "type": source });
        Some(json!({ "type": limiter.name, "value": value, "org_limit": above, "source": source }))
    };
    group.limiters().filter_map(describe).collect()
}

fn workspace_entry(workspace: &Workspace, group: &Group, limits: Vec<Value>) -> Value {
    json!({
        "type": "workspace_rate_limit",
        "workspace_id": api_ids::workspace(&workspace.org_name, workspace.name()),
        "rate_limit_id": group.entry_id(&workspace.org_name),
        "group": group.describe(),
        "models": group.model_names(),
        "limits": limits,
    })
}
