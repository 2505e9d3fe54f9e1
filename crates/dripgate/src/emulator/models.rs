//! `GET /v1/models`, answered from the catalog.

use dripgate_wire::catalog::{Catalog, Model};
use dripgate_wire::error::ApiError;
use http::StatusCode;
use serde_json::{Value, json};

use crate::server::{Response, reply};

const USUAL_PAGE: usize = 20;
const LARGEST_PAGE: usize = 1_000;

/// One model, or a page of those that are not retired.
pub fn describe(catalog: &Catalog, id: Option<&str>, query: &str) -> Result<Response, ApiError> {
    if let Some(id) = id {
        let missing = || ApiError::new(StatusCode::NOT_FOUND, format!("model: {id}"));
        return Ok(reply::json(&entry(catalog.model(id).ok_or_else(missing)?)));
    }
    let parameter = |name| {
        form_urlencoded::parse(query.as_bytes())
            .find_map(|(key, value)| (key == name).then_some(value))
    };
    let limit = parameter("limit").map_or(Some(USUAL_PAGE), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| (1..=LARGEST_PAGE).contains(limit)).ok_or_else(|| {
        ApiError::new(StatusCode::BAD_REQUEST, format!("limit: must be 1 to {LARGEST_PAGE}"))
    })?;
    let all: Vec<&Model> = catalog.models().iter().filter(|model| !model.retired).collect();
    let place = |name| parameter(name).and_then(|id| all.iter().position(|model| model.id == id));
    let (page, has_more) = match (place("after_id"), place("before_id")) {
        (None, Some(end)) => (&all[end.saturating_sub(limit)..end], end > limit),
        (after, _) => {
            let rest = &all[after.map_or(0, |place| place + 1)..];
            (&rest[..limit.min(rest.len())], rest.len() > limit)
        }
    };
    Ok(reply::json(&json!({
        "data": page.iter().map(|model| entry(model)).collect::<Value>(),
        "has_more": has_more,
        "first_id": page.first().map(|model| &model.id),
        "last_id": page.last().map(|model| &model.id),
    })))
}

/// The API gives the epoch where it knows no release date, and the catalog knows none.
fn entry(model: &Model) -> Value {
    json!({
        "type": "model",
        "id": model.id,
        "display_name": model.display_name,
        "created_at": "1970-01-01T00:00:00Z",
        "lifecycle": if model.retired { "retired" } else { "active" },
        "max_tokens": model.max_output,
    })
}
