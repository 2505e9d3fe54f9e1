//! What a request asks for, as far as limits care.

use std::sync::Arc;
use std::time::Duration;

use dripgate_core::Reservation;
use dripgate_wire::catalog::Model;
use dripgate_wire::error::ApiError;
use dripgate_wire::estimate::Prompt;
use dripgate_wire::price::Modifiers;
use dripgate_wire::request;
use http::StatusCode;

use super::Tenant;
use super::routes::Kind;
use crate::server::Payload;

/// Well above the longest real names, which are Bedrock's ARNs.
const LONGEST_MODEL_NAME: usize = 256;

#[derive(Debug)]
pub struct Call {
    pub model: String,
    pub prompt: Prompt,
    pub max_tokens: Option<u64>,
    pub stream: bool,
    pub modifiers: Modifiers,
    /// It is a `count_tokens` call, which costs one request of its own pool and nothing else.
    pub only_counts: bool,
    pub caches_automatically: bool,
    /// What the real API would refuse it for. A gateway leaves that to its upstream.
    pub flaw: Option<&'static str>,
    /// How our own input buckets count it.
    pub reservation: Reservation,
    pub max_wait: Duration,
    /// The memory that its body holds.
    pub(super) bytes: u64,
}

impl Call {
    pub async fn read(
        payload: &Payload,
        tenant: &Arc<Tenant>,
        only_counts: bool,
    ) -> Result<Call, ApiError> {
        let (tenant, bytes) = (tenant.clone(), payload.raw.len().max(payload.plain.len()) as u64);
        let invalid = |message: String| ApiError::new(StatusCode::BAD_REQUEST, message);
        let scan = move |body: &[u8]| {
            let request = request::scan(body).map_err(|error| invalid(error.to_string()))?;
            let name = model_name(&request).map_err(invalid)?;
            Ok(Call {
                prompt: request.prompt(tenant.config.catalog.model_or_unknown(name)),
                model: name.to_owned(),
                max_tokens: request.max_tokens,
                stream: request.stream && !only_counts,
                modifiers: Modifiers { fast: request.fast, us_only: request.us_only },
                only_counts,
                caches_automatically: request.caches_automatically(),
                flaw: flaw(&request, only_counts),
                reservation: Reservation::None,
                max_wait: tenant.settings().max_wait,
                bytes,
            })
        };
        payload.examine(scan).await
    }

    pub(super) fn kind(&self) -> Kind {
        match (self.only_counts, self.modifiers.fast) {
            (true, _) => Kind::Counting,
            (_, true) => Kind::Fast,
            _ => Kind::Standard,
        }
    }

    pub(super) fn most_output(&self, model: &Model) -> u64 {
        self.max_tokens.unwrap_or(model.max_output)
    }
}

fn model_name(request: &request::Request) -> Result<&str, String> {
    match request.model.as_deref() {
        None => Err("model: Field required".into()),
        Some(name) if (1..=LONGEST_MODEL_NAME).contains(&name.len()) => Ok(name),
        Some(_) => Err(format!("model: must be 1 to {LONGEST_MODEL_NAME} bytes long")),
    }
}

fn flaw(request: &request::Request, only_counts: bool) -> Option<&'static str> {
    match request.messages {
        None => Some("messages: Field required"),
        Some(0) => Some("messages: at least one message is required"),
        _ if request.max_tokens.is_none() && !only_counts => Some("max_tokens: Field required"),
        _ => request.cache_error(),
    }
}
