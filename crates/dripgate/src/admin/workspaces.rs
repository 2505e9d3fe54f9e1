//! The workspaces of the configuration, as the Admin API lists them.

use std::sync::Arc;

use dripgate_config::DEFAULT_NAME;
use dripgate_pacer::Workspace;
use dripgate_wire::error::ApiError;
use serde_json::{Value, json};

use super::query::{MAX_PAGE_SIZE, Query, matches_filter};
use super::visibility::Visibility;
use super::{JsonResult, workspace_id};
use crate::identity::api_ids;

const DEFAULT_PAGE_SIZE: usize = 20;

pub(super) fn list(visibility: &Visibility, query: &Query) -> JsonResult {
    query.allow_only(&[
        "limit",
        "after_id",
        "before_id",
        "ids",
        "include_default",
        "include_archived",
    ])?;
    let ids = query.all("ids");
    let with_default = query.flag("include_default")?;
    let limit = query.limit(MAX_PAGE_SIZE)?.unwrap_or(DEFAULT_PAGE_SIZE);
    let mut all: Vec<&Workspace> = visibility.workspaces.iter().map(Arc::as_ref).collect();
    all.retain(|workspace| with_default || **workspace.name() != *DEFAULT_NAME);
    all.retain(|workspace| matches_filter(&ids, &workspace_id(workspace)));

    let index_named_by = |parameter| {
        let Some(id) = query.text(parameter) else { return Ok(None) };
        match all.iter().position(|workspace| workspace_id(workspace) == id) {
            Some(index) => Ok(Some(index)),
            None => Err(ApiError::invalid(format!("{parameter}: no such workspace"))),
        }
    };
    let after = index_named_by("after_id")?;
    let before = index_named_by("before_id")?;
    if after.is_some() && before.is_some() {
        return Err(ApiError::invalid("Give only one of after_id and before_id."));
    }
    let page;
    let has_more;
    if let Some(end) = before {
        page = &all[end.saturating_sub(limit)..end];
        has_more = end > limit;
    } else {
        let start = after.map_or(0, |index| index + 1);
        page = &all[start..all.len().min(start + limit)];
        has_more = start + limit < all.len();
    }
    Ok(json!({
        "data": page.iter().map(|workspace| entry(workspace)).collect::<Value>(),
        "has_more": has_more,
        "first_id": page.first().map(|workspace| workspace_id(workspace)),
        "last_id": page.last().map(|workspace| workspace_id(workspace)),
    }))
}

/// Typed clients need every field, so those that mean nothing here have a neutral value.
pub(super) fn entry(workspace: &Workspace) -> Value {
    json!({
        "type": "workspace",
        "id": workspace_id(workspace),
        "name": &**workspace.name(),
        "tags": { "organization": &*workspace.org_name },
        "compartment_id": api_ids::organization(&workspace.org_name),
        "created_at": "1970-01-01T00:00:00Z",
        "archived_at": null,
        "display_color": "#808080",
        "external_key_id": null,
        "user_profile_id": null,
        "data_residency": {
            "allowed_inference_geos": "unrestricted",
            "default_inference_geo": "global",
            "workspace_geo": "us",
        },
    })
}
