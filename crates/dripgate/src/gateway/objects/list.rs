//! A workspace's list of batches or of files.
//!
//! An upstream's own list has every workspace's objects, and filtering it would leave pages short. So the
//! ids of a page come from our records, and the upstreams are asked only to describe those.

use dripgate_core::{ReadAt, Snapshot};
use dripgate_pacer::Workspace;
use dripgate_wire::error::ApiError;
use dripgate_wire::objects::{ObjectApi, ObjectId};
use serde_json::Value;

use super::{ObjectCall, ObjectRoutes};
use crate::ledger::ListQuery;
use crate::objects::unavailable;
use crate::ownership::Object;
use crate::server::object_replies::{MOST_IDS, PageRequest, Selection};
use crate::server::{Response, reply};

/// An object that was deleted directly at its upstream still has a record, which a page must skip. So
/// records are read in rounds until the page is full, but in no more rounds than this.
const MOST_ROUNDS: usize = 50;

pub(super) async fn list(routes: &ObjectRoutes, api: ObjectApi, call: ObjectCall) -> Response {
    let instance = &routes.objects.instance;
    let page = match PageRequest::of(api, &call.head.uri) {
        Ok(page) => page,
        Err(error) => return call.refuse(instance, error),
    };
    let workspace = call.principal.workspace().clone();
    let address = routes.address_for(&call);
    let admitted = match call.submit(instance, api, None) {
        Ok((queued, _)) => queued.wait().await,
        Err(response) => return *response,
    };
    let request = match admitted {
        Ok(request) => request,
        Err(refusal) => return refusal.into_reply(),
    };
    match find_items(routes, api, &workspace, &page).await {
        Ok(mut items) => {
            if api == ObjectApi::Batches {
                items.iter_mut().for_each(|batch| routes.show_batch(batch, &address));
            }
            request.accepted(&Snapshot::default(), ReadAt::Admission);
            request.answer(reply::json(&page.page(api, items)), &Snapshot::default())
        }
        Err(error) => request.reject(&error),
    }
}

/// Returns the page's items, and at least one more if more follow.
async fn find_items(
    routes: &ObjectRoutes,
    api: ObjectApi,
    workspace: &Workspace,
    page: &PageRequest,
) -> Result<Vec<Value>, ApiError> {
    let objects = &routes.objects;
    objects.sync(None).await.map_err(unavailable)?;
    let find_own = async |ids: Vec<ObjectId>| {
        let found = objects.find_here(ids).await.map_err(unavailable)?;
        Ok::<Vec<Object>, ApiError>(
            found.into_values().filter(|object| object.is_owned_by(workspace)).collect(),
        )
    };
    let mut cursor = match &page.selection {
        Selection::First => None,
        Selection::After(id) | Selection::Before(id) => Some(
            find_own(vec![ObjectId::new(api.kind(), id)])
                .await?
                .pop()
                .ok_or_else(PageRequest::unknown_cursor)?,
        ),
        Selection::Ids(ids) => {
            let mut own =
                find_own(ids.iter().map(|id| ObjectId::new(api.kind(), id)).collect()).await?;
            own.sort_by_key(|object| std::cmp::Reverse(object.created_micros));
            return describe(routes, &own).await;
        }
    };
    let mut items = Vec::new();
    let mut most = page.limit + 1;
    for _ in 0..MOST_ROUNDS {
        let query = ListQuery {
            org: workspace.org_name.to_string(),
            workspace: workspace.name().to_string(),
            kind: api.kind(),
            cursor,
            goes_back: page.goes_back(),
            most,
        };
        let mut records = objects.in_time(objects.table.list(query)).await.map_err(unavailable)?;
        items.extend(describe(routes, &records).await?);
        if items.len() > page.limit || records.len() < most {
            break;
        }
        cursor = records.pop();
        most = most.max(MOST_IDS);
    }
    Ok(items)
}

/// Describes those of `records` that their upstreams still have, in the same order.
async fn describe(routes: &ObjectRoutes, records: &[Object]) -> Result<Vec<Value>, ApiError> {
    let mut described = routes.own_calls.describe_all(&Vec::from_iter(records)).await?;
    Ok(records.iter().filter_map(|object| described.remove(&object.id.id)).collect())
}
