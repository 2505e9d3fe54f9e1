//! From a request's body to what the limits need to know of it.

use std::time::Duration;

use dripgate_pacer::ModelRequest;
use dripgate_wire::catalog::Catalog;
use dripgate_wire::error::ApiError;
use dripgate_wire::feature::Feature;
use dripgate_wire::model_names::geographic_profile;
use dripgate_wire::price::Modifiers;
use dripgate_wire::protocol::{Operation, Protocol};
use dripgate_wire::request::ScannedRequest;

use crate::identity::Principal;
use crate::instance::Instance;
use crate::server::Payload;

/// This is well above the longest real names, which are Bedrock's ARNs.
const LONGEST_MODEL_NAME: usize = 256;

pub struct ReadRequest {
    pub request: ModelRequest,
    /// What the real API would refuse the request for. A gateway leaves that to its upstream.
    pub flaw: Option<&'static str>,
    /// The request has this key, which later versions of the API refuse.
    pub sampling_key: Option<&'static str>,
    /// The request asks for a stream that would report no usage.
    pub omits_usage: bool,
}

/// Scans the body of a request that was posted to the route of `operation`.
pub async fn read(
    instance: &Instance,
    principal: &Principal,
    payload: &Payload,
    protocol: Protocol,
    operation: Operation,
    max_wait: Duration,
) -> Result<ReadRequest, ApiError> {
    let bytes = payload.raw.len().max(payload.decoded.len()) as u64;
    let catalog = instance.identity.directory().catalog.clone();
    let cache = instance.scan_cache.for_workspace(principal.workspace().id);
    let scan = move |body: &[u8]| {
        let scanned = protocol
            .scan(body, Some(&cache))
            .map_err(|error| ApiError::invalid(error.to_string()))?;
        let mut read = describe(scanned, protocol, operation, &catalog)?;
        read.request.max_wait = max_wait;
        read.request.bytes = bytes;
        Ok(read)
    };
    payload.with_decoded(scan).await
}

/// Fails only if the request names no model.
pub(super) fn describe(
    mut scanned: ScannedRequest,
    protocol: Protocol,
    operation: Operation,
    catalog: &Catalog,
) -> Result<ReadRequest, ApiError> {
    let named = std::mem::take(&mut scanned.named);
    let name = model_name(&scanned).map_err(ApiError::invalid)?;
    let operation = match operation {
        Operation::CountTokens => Operation::CountTokens,
        Operation::Message | Operation::Stream if scanned.stream => Operation::Stream,
        Operation::Message | Operation::Stream => Operation::Message,
    };
    let mut needs = scanned.needs;
    needs.set(Feature::InferenceProfiles, geographic_profile(name).is_some());
    let request = ModelRequest {
        other_models: scanned.other_models.clone(),
        user: scanned.user.clone(),
        max_tokens: scanned.max_tokens,
        modifiers: Modifiers { fast: scanned.fast, us_only: scanned.us_only },
        needs,
        thread: scanned.thread,
        named,
        ..ModelRequest::new(name.into(), operation, scanned.prompt(catalog.model_or_unknown(name)))
    };
    let needs_max_tokens = protocol == Protocol::Messages && operation != Operation::CountTokens;
    let lacks_max_tokens = needs_max_tokens && scanned.max_tokens.is_none();
    Ok(ReadRequest {
        request,
        flaw: scanned.flaw().or(lacks_max_tokens.then_some("max_tokens: Field required")),
        sampling_key: scanned.sampling_key,
        omits_usage: scanned.omits_usage,
    })
}

fn model_name(scanned: &ScannedRequest) -> Result<&str, String> {
    match scanned.model.as_deref() {
        None => Err("model: Field required".into()),
        Some(name) if (1..=LONGEST_MODEL_NAME).contains(&name.len()) => Ok(name),
        Some(_) => Err(format!("model: must be 1 to {LONGEST_MODEL_NAME} bytes long")),
    }
}
