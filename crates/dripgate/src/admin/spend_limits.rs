//! The Spend Limits API. A limit that is set here wins over the file's until it is deleted.

use std::collections::BTreeMap;

use dripgate_config::NamedLimits;
use dripgate_core::{BudgetPeriod, Money};
use dripgate_pacer::{Workspace, timestamp};
use dripgate_wire::error::ApiError;
use dripgate_wire::user;
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::change::ChangePermit;
use super::visibility::Visibility;
use super::{JsonResult, not_found, paging, parse_body};
use crate::api_ids;
use crate::instance::Instance;
use crate::managed::{
    PeriodName, Setting, StoredLimit, StoredScope, limit_name, money_of_cents, whole_cents,
};
use crate::server::query::{Query, matches_filter};

/// The largest amount that a limit may have, which is a billion dollars.
const MOST_CENTS: u64 = 100_000_000_000;

/// The provider's SDKs do not know this scope, so its limits are listed only on request.
const KEY_SCOPE: &str = "api_key";

const SCOPE_TYPES: [&str; 8] = [
    "organization",
    "workspace",
    "user",
    KEY_SCOPE,
    "organization_service",
    "rbac_group",
    "seat_tier",
    "usage_tier",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SetBody {
    scope: Scope,
    /// Only a null lifts the limit. Leaving the field out is an error.
    #[serde(deserialize_with = "Option::deserialize")]
    amount: Option<String>,
    #[serde(with = "PeriodName", default = "month")]
    period: BudgetPeriod,
}

fn month() -> BudgetPeriod {
    BudgetPeriod::Month
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
enum Scope {
    Organization {},
    Workspace { workspace_id: String },
    ApiKey { api_key_id: String },
    User { user_id: String, workspace_id: Option<String> },
}

/// A limit as the API shows it, whether the file has it or it was set here.
struct Listed {
    org: String,
    limit: StoredLimit,
    is_from_file: bool,
}

pub(super) fn list(instance: &Instance, visibility: &Visibility, query: &Query) -> JsonResult {
    query.allow_only(&["scope_type", "workspace_id", "limit", "page"])?;
    let types = query.values_among("scope_type", &SCOPE_TYPES)?;
    let workspace_ids = query.all("workspace_id");
    let mut limits = limits_of(instance, visibility, visibility.one_organization()?);
    limits.retain(|_, Listed { org, limit, .. }| {
        let scope = describe_scope(org, &limit.scope);
        let field = |name: &str| scope[name].as_str().unwrap_or_default();
        let is_wanted_type = if types.is_empty() {
            field("type") != KEY_SCOPE
        } else {
            types.contains(&field("type"))
        };
        is_wanted_type && matches_filter(&workspace_ids, field("workspace_id"))
    });
    paging::by_cursor(query, Vec::from_iter(limits), Listed::describe)
}

pub(super) fn get(instance: &Instance, visibility: &Visibility, id: &str) -> JsonResult {
    Ok(find(instance, visibility, id)?.describe())
}

pub(super) async fn set(instance: &Instance, visibility: &Visibility, body: &[u8]) -> JsonResult {
    let expected = r#"{"scope": {"type": …}, "amount": "CENTS" or null, "period": "daily", "weekly" or "monthly"}"#;
    let SetBody { scope, amount, period } = parse_body(body, expected)?;
    let cents = amount.as_deref().map(parse_cents).transpose()?;
    let change = ChangePermit::begin(instance).await?;
    let (org, scope) = resolve(instance, visibility, scope)?;
    let stays_within_file = scope == StoredScope::Organization && !visibility.is_top_level;
    if stays_within_file {
        let in_file = visibility.one_organization()?.org_settings.limits.budgets[period];
        refuse_raise(cents.map(money_of_cents), in_file)?;
    }
    let now = timestamp(instance.clock().calendar_now());
    let earlier =
        instance.identity.managed.read().limit(&limit_name(&org, &scope, period)).cloned();
    if earlier.is_none() {
        change.ensure_room(&org)?;
    }
    let created_at =
        earlier.filter(|limit| !limit.is_deleted).map_or(now, |limit| limit.created_at);
    let limit = StoredLimit {
        scope,
        period,
        cents,
        stays_within_file,
        is_deleted: false,
        created_at,
        updated_at: now,
    };
    let listed = Listed { org, limit, is_from_file: false };
    let done =
        cents.map_or("lifted".to_owned(), |cents| format!("set to ${}", money_of_cents(cents)));
    listed.commit(change, &done).await?;
    Ok(listed.describe())
}

pub(super) async fn delete(instance: &Instance, visibility: &Visibility, id: &str) -> JsonResult {
    let change = ChangePermit::begin(instance).await?;
    let mut listed = find(instance, visibility, id)?;
    if listed.is_from_file {
        return Err(ApiError::invalid(
            "This limit is in the configuration file. Remove it there, or set its amount to null.",
        ));
    }
    listed.limit.is_deleted = true;
    listed.commit(change, "deleted").await?;
    Ok(json!({ "type": "spend_limit_deleted", "id": id, "spend_limit_id": id }))
}

fn parse_cents(amount: &str) -> Result<u64, ApiError> {
    let cents = amount.parse().ok().filter(|&cents| cents <= MOST_CENTS);
    cents.ok_or_else(|| {
        ApiError::invalid(format!(
            "amount: must be whole cents up to {MOST_CENTS}, such as \"2000\" for $20"
        ))
    })
}

fn refuse_raise(amount: Option<Money>, in_file: Option<Money>) -> Result<(), ApiError> {
    match in_file {
        Some(cap) if amount.is_none_or(|amount| amount > cap) => {
            let message = format!(
                "An organization's admin key cannot raise its cap above the ${cap} of the configuration file."
            );
            Err(ApiError::new(StatusCode::FORBIDDEN, message))
        }
        _ => Ok(()),
    }
}

/// Finds the organization that `scope` lies in, and the names behind its ids.
fn resolve(
    instance: &Instance,
    visibility: &Visibility,
    scope: Scope,
) -> Result<(String, StoredScope), ApiError> {
    let org_of = |workspace: &Workspace| workspace.org_name.to_string();
    Ok(match scope {
        Scope::Organization {} => {
            (org_of(visibility.one_organization()?), StoredScope::Organization)
        }
        Scope::Workspace { workspace_id } => {
            let workspace = visibility.workspace_with_limits(&workspace_id)?;
            (org_of(workspace), StoredScope::Workspace { workspace: workspace.name().to_string() })
        }
        Scope::ApiKey { api_key_id } => {
            let key = visibility.key(instance, &api_key_id)?;
            let scope = StoredScope::Key {
                workspace: key.workspace.to_string(),
                key: key.caller.id.to_string(),
            };
            (key.org.to_string(), scope)
        }
        Scope::User { user_id, workspace_id } => {
            let user = user::name(&user_id)
                .ok_or_else(|| ApiError::invalid("user_id: must not be empty"))?;
            let workspace = workspace_id.map(|id| visibility.workspace(&id)).transpose()?;
            let org = org_of(workspace.map_or_else(|| visibility.one_organization(), Ok)?);
            let workspace = workspace.map(|workspace| workspace.name().to_string());
            (org, StoredScope::User { workspace, user: user.to_string() })
        }
    })
}

fn find(instance: &Instance, visibility: &Visibility, id: &str) -> Result<Listed, ApiError> {
    let found = visibility
        .organizations()
        .find_map(|first| limits_of(instance, visibility, first).remove(id));
    found.ok_or_else(|| not_found(format!("spend_limit_id: {id}")))
}

/// The limits of the organization that `first` belongs to, by their ids. `per_key` and `per_user` have
/// no scope in the API, and are left out.
fn limits_of(
    instance: &Instance,
    visibility: &Visibility,
    first: &Workspace,
) -> BTreeMap<String, Listed> {
    let org = &*first.org_name;
    let mut limits = from_file(org, &StoredScope::Organization, &first.org_settings.limits);
    for workspace in visibility.workspaces_of(org) {
        let settings = &workspace.settings;
        let name = || settings.name.to_string();
        limits.extend(from_file(
            org,
            &StoredScope::Workspace { workspace: name() },
            &settings.limits,
        ));
        for (key, own) in &settings.own_key_limits {
            limits.extend(from_file(
                org,
                &StoredScope::Key { workspace: name(), key: key.to_string() },
                own,
            ));
        }
    }
    let managed = instance.identity.managed.read();
    for (_, limit) in managed.limits().filter(|(of, _)| *of == org) {
        limits.push(Listed { org: org.to_owned(), limit: limit.clone(), is_from_file: false });
    }
    limits.into_iter().map(|listed| (listed.id(), listed)).collect()
}

fn from_file(org: &str, scope: &StoredScope, limits: &NamedLimits) -> Vec<Listed> {
    let listed = |period| {
        let limit = StoredLimit {
            scope: scope.clone(),
            period,
            cents: Some(whole_cents(limits.budgets[period]?)),
            stays_within_file: false,
            is_deleted: false,
            created_at: Timestamp::UNIX_EPOCH,
            updated_at: Timestamp::UNIX_EPOCH,
        };
        Some(Listed { org: org.to_owned(), limit, is_from_file: true })
    };
    BudgetPeriod::ALL.into_iter().filter_map(listed).collect()
}

impl Listed {
    fn id(&self) -> String {
        api_ids::spend_limit(&limit_name(&self.org, &self.limit.scope, self.limit.period))
    }

    async fn commit(&self, change: ChangePermit<'_>, done: &str) -> Result<(), ApiError> {
        let Listed { org, limit, .. } = self;
        let whose = match &limit.scope {
            StoredScope::Organization => org.clone(),
            StoredScope::Workspace { workspace } => format!("{org}/{workspace}"),
            StoredScope::Key { workspace, key } => format!("key {key:?} of {org}/{workspace}"),
            StoredScope::User { workspace: Some(workspace), user } => {
                format!("user {user:?} of {org}/{workspace}")
            }
            StoredScope::User { workspace: None, user } => format!("user {user:?} of {org}"),
        };
        let description = format!("{} spend limit of {whose} {done}", limit.period.adjective());
        change.commit(org, Setting::SpendLimit(limit.clone()), &description).await
    }

    fn describe(&self) -> Value {
        let Listed { org, limit, .. } = self;
        json!({
            "type": "spend_limit",
            "id": self.id(),
            "scope": describe_scope(org, &limit.scope),
            "amount": limit.cents.map(|cents| cents.to_string()),
            "currency": "USD",
            "period": limit.period.adjective(),
            "is_enabled": true,
            "auto_raise": null,
            "created_at": limit.created_at,
            "updated_at": limit.updated_at,
        })
    }
}

pub(super) fn describe_scope(org: &str, scope: &StoredScope) -> Value {
    let id = |workspace: &str| api_ids::workspace(org, workspace);
    match scope {
        StoredScope::Organization => json!({ "type": "organization" }),
        StoredScope::Workspace { workspace } => {
            json!({ "type": "workspace", "workspace_id": id(workspace) })
        }
        StoredScope::Key { workspace, key } => {
            json!({ "type": KEY_SCOPE, "api_key_id": api_ids::key(org, workspace, key), "workspace_id": id(workspace) })
        }
        StoredScope::User { workspace: None, user } => json!({ "type": "user", "user_id": user }),
        StoredScope::User { workspace: Some(workspace), user } => {
            json!({ "type": "user", "user_id": user, "workspace_id": id(workspace) })
        }
    }
}
