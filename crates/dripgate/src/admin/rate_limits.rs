//! The Rate Limits API: an organization's limits, a workspace's, and changes to the latter.

use dripgate_core::{Meter, Tokens};
use dripgate_wire::catalog::UNKNOWN_POOL;
use dripgate_wire::error::ApiError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::groups::{GROUP_TYPES, Group, Limiter};
use super::query::{LARGEST_PAGE, Query, passes};
use super::{Answer, invalid, not_found};
use crate::gate::{Gate, Tenant};
use crate::ledger::{LimitKey, OverrideChanges};
use dripgate_config::{NamedLimits, Role};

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

pub(super) fn of_organization(gate: &Gate, tenant: &Tenant, query: &Query) -> Answer {
    query.only(&["group_type", "model", "limit", "page"])?;
    let mut groups = groups(gate, tenant);
    if let Some(name) = query.text("model") {
        let model = tenant.config.catalog.model(name);
        let model = model.ok_or_else(|| not_found(format!("model: {name}")))?;
        groups.retain(|group| group.pool == model.pool);
    }
    paged(tenant, groups, query, |group| {
        let limits = group.limiters().filter_map(|(limiter, pool)| {
            let value = org_limit(gate, tenant, group, (limiter, pool))?;
            Some(json!({ "type": limiter.name, "value": value }))
        });
        Some(json!({
            "type": "rate_limit",
            "id": group.entry_id(&tenant.org),
            "group": group.describe(),
            "models": group.model_names(),
            "limits": limits.collect::<Value>(),
        }))
    })
}

pub(super) fn of_workspace(gate: &Gate, tenant: &Tenant, query: &Query) -> Answer {
    query.only(&["group_type", "include_inherited", "limit", "page"])?;
    let (limits, with_inherited) = (gate.fence_of(tenant), query.flag("include_inherited")?);
    paged(tenant, groups(gate, tenant), query, |group| {
        let limits = workspace_limits(gate, tenant, &limits, group, with_inherited);
        (with_inherited || !limits.is_empty()).then(|| workspace_entry(tenant, group, limits))
    })
}

pub(super) async fn update(gate: &Gate, tenant: &Tenant, entry_id: &str, body: &[u8]) -> Answer {
    let group = groups(gate, tenant).into_iter().find(|g| g.entry_id(&tenant.org) == entry_id);
    let group = group.ok_or_else(|| not_found(format!("rate_limit_id: {entry_id}")))?;
    let Update { limits } = serde_json::from_slice(body).map_err(|error| {
        invalid(format!(r#"Expected {{"limits": [{{"type": T, "value": N or null}}]}}: {error}"#))
    })?;
    gate.set_overrides(changes(tenant, &group, &limits)?).committed().await;
    for Change { limiter, value } in limits {
        let (Tenant { org, workspace, .. }, pool) = (tenant, group.pool);
        let done = value.map_or("cleared".to_owned(), |value| format!("set to {value}"));
        tracing::info!("Admin API: {limiter} of {org}/{workspace} for {pool} {done}");
    }
    let limits = workspace_limits(gate, tenant, &gate.fence_of(tenant), &group, false);
    Ok(workspace_entry(tenant, &group, limits))
}

/// All of them, or none.
fn changes(tenant: &Tenant, group: &Group, limits: &[Change]) -> Result<OverrideChanges, ApiError> {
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
            let (org, workspace) = (tenant.org.clone(), tenant.workspace.clone());
            let key = LimitKey { org, workspace, pool: pool.into(), meter: limiter.meter };
            if changes.insert(key, *value).is_some() {
                return Err(invalid(format!("type: {name} is given twice")));
            }
        }
    }
    Ok(changes)
}

/// The real API has no group for models that it does not know.
fn groups<'a>(gate: &Gate, tenant: &'a Tenant) -> Vec<Group<'a>> {
    let mut groups = Group::all(&tenant.config.catalog);
    groups.retain(|group| gate.role == Role::Gateway || group.pool != UNKNOWN_POOL);
    groups
}

/// The cursor is the id of the next page's first entry.
fn paged(
    tenant: &Tenant,
    groups: Vec<Group>,
    query: &Query,
    entry: impl Fn(&Group) -> Option<Value>,
) -> Answer {
    let (kinds, limit) = (query.chosen("group_type", &GROUP_TYPES)?, query.limit(LARGEST_PAGE)?);
    let cursor = |group: &Group| group.entry_id(&tenant.org);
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
    gate: &Gate,
    tenant: &Tenant,
    group: &Group,
    (limiter, pool): (Limiter, &str),
) -> Option<u64> {
    let model = group.models.first();
    let upstream = model.and_then(|m| gate.upstream_limit(tenant, m, limiter.fast, limiter.meter));
    let own = tenant.org_settings().limits.of_pool(pool).amounts[limiter.meter];
    own.map_or(upstream, |amount| amount.resolve(upstream))
}

fn workspace_limits(
    gate: &Gate,
    tenant: &Tenant,
    limits: &NamedLimits,
    group: &Group,
    with_inherited: bool,
) -> Vec<Value> {
    let describe = |(limiter, pool): (Limiter, &str)| {
        let above = org_limit(gate, tenant, group, (limiter, pool));
        let (value, source) = match limits.of_pool(pool).amounts[limiter.meter] {
            Some(own) => (own.resolve(above)?, "workspace"),
            None => (above.filter(|_| with_inherited)?, "organization"),
        };
        let source = json!({ "type": source });
        Some(json!({ "type": limiter.name, "value": value, "org_limit": above, "source": source }))
    };
    group.limiters().filter_map(describe).collect()
}

fn workspace_entry(tenant: &Tenant, group: &Group, limits: Vec<Value>) -> Value {
    json!({
        "type": "workspace_rate_limit",
        "workspace_id": tenant.workspace_id(),
        "rate_limit_id": group.entry_id(&tenant.org),
        "group": group.describe(),
        "models": group.model_names(),
        "limits": limits,
    })
}
