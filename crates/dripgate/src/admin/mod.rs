//! The Admin API, in the provider's shapes: rate limits, workspaces, keys, spend limits, and usage and
//! cost reports.

mod api_keys;
mod change;
mod groups;
mod paging;
mod rate_limits;
mod report_page;
mod reports;
mod spend_limits;
pub mod upstream;
mod user_spend;
mod visibility;
mod workspaces;

use dripgate_config::Role;
use dripgate_pacer::Workspace;
use dripgate_wire::error::ApiError;
use dripgate_wire::headers::http_date;
use http::header::{DATE, USER_AGENT};
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::visibility::Visibility;
use crate::api_ids;
use crate::instance::Instance;
use crate::record::Record;
use crate::server::query::Query;
use crate::server::{BodyBudget, Payload, Request, Response, reply};

const PREFIX: &str = "/v1/organizations/";
pub const KEY_COMMAND_AGENT: &str = "dripgate-key";

type JsonResult = Result<Value, ApiError>;

/// Whether `request` is ours to answer. A gateway with no admin key treats it as any other route of
/// its upstream, unless it comes from `dripgate key`, whose admin key no upstream may see.
pub fn takes(instance: &Instance, request: &Request) -> bool {
    let is_from_key_command =
        || request.headers().get(USER_AGENT).is_some_and(|agent| agent == KEY_COMMAND_AGENT);
    request.uri().path().starts_with(PREFIX)
        && match instance.role {
            Role::Gateway => instance.config().has_admin_key() || is_from_key_command(),
            Role::Emulator => instance.config().platform.capabilities().admin_api,
        }
}

pub async fn handle(instance: &Instance, request: Request) -> Response {
    let record = Record::new(instance.clock().now());
    let answer = answer(instance, request).await;
    let mut response =
        instance.answer_without_pacing(record, answer.map(|body| reply::json(&body)));
    response.headers_mut().insert(DATE, http_date(instance.clock().now()));
    response
}

async fn answer(instance: &Instance, request: Request) -> JsonResult {
    let (head, upload) = request.into_parts();
    let visibility = Visibility::of(instance, &head.headers)?;
    let query = Query::of(&head.uri);
    let path: Vec<&str> = head.uri.path().trim_start_matches(PREFIX).split('/').collect();
    let read_body = async || Payload::read(upload, &head.headers, &BodyBudget::default()).await;
    let keys = api_keys::Keys::new(instance, &visibility, &head.headers);
    match (&head.method, &path[..]) {
        (&Method::GET, ["me"]) => {
            let workspace = visibility.one_organization()?;
            let name = &*workspace.org_name;
            Ok(json!({ "type": "organization", "id": api_ids::organization(name), "name": name }))
        }
        (&Method::GET, ["rate_limits"]) => {
            rate_limits::of_organization(instance, visibility.one_organization()?, &query)
        }
        (&Method::GET, ["workspaces"]) => workspaces::list(&visibility, &query),
        (&Method::GET, ["workspaces", id]) => Ok(workspaces::entry(visibility.workspace(id)?)),
        (&Method::GET, ["workspaces", id, "rate_limits"]) => {
            rate_limits::of_workspace(instance, visibility.workspace_with_limits(id)?, &query)
        }
        (&Method::POST, ["workspaces", id, "rate_limits", entry]) => {
            let workspace = visibility.workspace_with_limits(id)?;
            rate_limits::update(instance, workspace, entry, &read_body().await?.decoded).await
        }
        (&Method::GET, ["api_keys"]) => keys.list(&query),
        (&Method::GET, ["api_keys", id]) => keys.get(id),
        (&Method::POST, ["api_keys"]) => keys.create(&read_body().await?.decoded).await,
        (&Method::POST, ["api_keys", id]) => keys.update(id, &read_body().await?.decoded).await,
        (&Method::GET, ["spend_limits"]) => spend_limits::list(instance, &visibility, &query),
        (&Method::GET, ["spend_limits", "effective"]) => {
            user_spend::list(instance, &visibility, &query).await
        }
        (&Method::GET, ["spend_limits", id]) => spend_limits::get(instance, &visibility, id),
        (&Method::POST, ["spend_limits"]) => {
            spend_limits::set(instance, &visibility, &read_body().await?.decoded).await
        }
        (&Method::DELETE, ["spend_limits", id]) => {
            spend_limits::delete(instance, &visibility, id).await
        }
        (&Method::GET, ["usage_report", "messages"]) => {
            reports::usage(instance, &visibility, &query).await
        }
        (&Method::GET, ["cost_report"]) => reports::cost(instance, &visibility, &query).await,
        _ => Err(not_found("dripgate's Admin API has no such route.")),
    }
}

/// A workspace's id in the Admin API.
fn workspace_id(workspace: &Workspace) -> String {
    api_ids::workspace(&workspace.org_name, workspace.name())
}

/// Reads a request's body. The error shows what is `expected`.
fn parse_body<T: DeserializeOwned>(body: &[u8], expected: &str) -> Result<T, ApiError> {
    serde_json::from_slice(body)
        .map_err(|error| ApiError::invalid(format!("Expected {expected}: {error}")))
}

fn not_found(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, message)
}
