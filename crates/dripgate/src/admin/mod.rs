//! The Admin API, in the provider's shapes: rate limits, workspaces, and usage and cost reports.

mod groups;
mod query;
mod rate_limits;
mod reports;
mod scope;
pub mod upstream;
mod window;
mod workspaces;

use dripgate_wire::error::ApiError;
use dripgate_wire::headers::http_date;
use http::header::DATE;
use http::{Method, StatusCode};
use serde_json::{Value, json};

use self::query::Query;
use self::scope::Scope;
use crate::gate::{Gate, Record};
use crate::server::{Allowance, Payload, Request, Response, reply};
use dripgate_config::{Config, Role};

const PREFIX: &str = "/v1/organizations/";

type Answer = Result<Value, ApiError>;

/// Whether a request for `path` is ours to answer. A gateway with no admin key treats it as any
/// other route of its upstream.
pub fn takes(gate: &Gate, path: &str) -> bool {
    path.starts_with(PREFIX)
        && match gate.role {
            Role::Gateway => has_admin_key(&gate.directory().config),
            Role::Emulator => gate.directory().config.platform.capabilities().admin_api,
        }
}

fn has_admin_key(config: &Config) -> bool {
    config.admin_key.is_some() || config.orgs.iter().any(|org| org.admin_key.is_some())
}

pub async fn handle(gate: &Gate, request: Request) -> Response {
    let record = Record::new(gate.clock.now());
    let answer = answer(gate, request).await;
    let mut response = gate.conclude(record, answer.map(|body| reply::json(&body)));
    response.headers_mut().insert(DATE, http_date(gate.clock.now()));
    response
}

async fn answer(gate: &Gate, request: Request) -> Answer {
    let (head, upload) = request.into_parts();
    let (scope, query) = (Scope::of(gate, &head.headers)?, Query::of(&head.uri));
    let path: Vec<&str> = head.uri.path().trim_start_matches(PREFIX).split('/').collect();
    match (&head.method, &path[..]) {
        (&Method::GET, ["me"]) => {
            let tenant = scope.one_organization()?;
            Ok(json!({ "type": "organization", "id": tenant.org_id(), "name": &*tenant.org }))
        }
        (&Method::GET, ["rate_limits"]) => {
            rate_limits::of_organization(gate, scope.one_organization()?, &query)
        }
        (&Method::GET, ["workspaces"]) => workspaces::list(&scope, &query),
        (&Method::GET, ["workspaces", id]) => Ok(workspaces::entry(scope.workspace(id)?)),
        (&Method::GET, ["workspaces", id, "rate_limits"]) => {
            rate_limits::of_workspace(gate, scope.limited_workspace(id)?, &query)
        }
        (&Method::POST, ["workspaces", id, "rate_limits", entry]) => {
            let tenant = scope.limited_workspace(id)?;
            let payload = Payload::read(upload, &head.headers, &Allowance::default()).await?;
            rate_limits::update(gate, tenant, entry, &payload.plain).await
        }
        (&Method::GET, ["usage_report", "messages"]) => reports::usage(gate, &scope, &query).await,
        (&Method::GET, ["cost_report"]) => reports::cost(gate, &scope, &query).await,
        _ => Err(not_found("dripgate's Admin API has no such route.")),
    }
}

fn invalid(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

fn not_found(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, message)
}
