//! The workspaces of the configuration, as the Admin API lists them.

use std::sync::Arc;

use serde_json::{Value, json};

use super::query::{LARGEST_PAGE, Query, passes};
use super::visible::Visible;
use super::{Answer, invalid};
use crate::identity::api_ids;
use dripgate_config::DEFAULT_NAME;
use dripgate_pacer::Workspace;

const USUAL_PAGE: usize = 20;

pub(super) fn list(visible: &Visible, query: &Query) -> Answer {
    query.only(&[
        "limit",
        "after_id",
        "before_id",
        "ids",
        "include_default",
        "include_archived",
    ])?;
    let (ids, with_default) = (query.all("ids"), query.flag("include_default")?);
    let limit = query.limit(LARGEST_PAGE)?.unwrap_or(USUAL_PAGE);
    let mut all: Vec<&Workspace> = visible.workspaces.iter().map(Arc::as_ref).collect();
    all.retain(|workspace| with_default || **workspace.name() != *DEFAULT_NAME);
    all.retain(|workspace| {
        passes(&ids, &api_ids::workspace(&workspace.org_name, workspace.name()))
    });

    let place = |name| {
        let find = |id| {
            all.iter().position(|workspace| {
                api_ids::workspace(&workspace.org_name, workspace.name()) == id
            })
        };
        let unknown = || invalid(format!("{name}: no such workspace"));
        query.text(name).map(|id| find(id).ok_or_else(unknown)).transpose()
    };
    let (page, has_more) = match (place("after_id")?, place("before_id")?) {
        (Some(_), Some(_)) => return Err(invalid("Give only one of after_id and before_id.")),
        (None, Some(end)) => (end.saturating_sub(limit)..end, end > limit),
        (after, None) => {
            let start = after.map_or(0, |place| place + 1);
            (start..all.len().min(start + limit), start + limit < all.len())
        }
    };
    let page = &all[page];
    Ok(json!({
        "data": page.iter().map(|workspace| entry(workspace)).collect::<Value>(),
        "has_more": has_more,
        "first_id": page.first().map(|workspace| api_ids::workspace(&workspace.org_name, workspace.name())),
        "last_id": page.last().map(|workspace| api_ids::workspace(&workspace.org_name, workspace.name())),
    }))
}

/// Typed clients need every field, so those that mean nothing here have a neutral value.
pub(super) fn entry(workspace: &Workspace) -> Value {
    json!({
        "type": "workspace",
        "id": api_ids::workspace(&workspace.org_name, workspace.name()),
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
