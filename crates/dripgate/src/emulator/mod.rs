//! The emulator: the gate in front of a made-up model. It sends only what the real API sends.

mod answer;
mod control;
mod dialect;
mod directive;
mod events;
pub mod models;

use std::sync::Arc;

use dripgate_wire::error::ApiError;
use dripgate_wire::headers::http_date;
use dripgate_wire::protocol::{Endpoint, Operation, Route};
use http::header::DATE;
use http::{HeaderMap, HeaderName, StatusCode};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use self::answer::Answer;
use self::dialect::Translator;
use self::directive::{Directive, Fault};
use crate::gate::{Call, Caller, Gate, Record};
use crate::server::{Payload, Request, Response, Upload, caller, reply};

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const ORGANIZATION_ID: HeaderName = HeaderName::from_static("anthropic-organization-id");
const WORKSPACE_ID: HeaderName = HeaderName::from_static("anthropic-workspace-id");
/// The lengths of answers that no directive sets, in tokens.
const USUAL_OUTPUT: std::ops::RangeInclusive<u64> = 20..=200;

pub struct Emulator {
    gate: Arc<Gate>,
    lengths: Mutex<ChaCha8Rng>,
}

impl Emulator {
    pub fn new(gate: Arc<Gate>, seed: u64) -> Emulator {
        Emulator { gate, lengths: ChaCha8Rng::seed_from_u64(seed).into() }
    }

    pub async fn handle(&self, mut request: Request) -> Response {
        let provider = self.gate.directory().config.platform.provider();
        if let Some(key) = provider.presented_key(request.headers()).map(str::to_owned) {
            reply::set_text(request.headers_mut(), API_KEY, &key);
        }
        let path = request.uri().path();
        let mut response = if path.starts_with("/dripgate/") {
            control::handle(&self.gate, request).await
        } else {
            let mut translator = Translator::new(provider, request.method(), path);
            let response = self.serve(request, &mut translator).await;
            let gate = self.gate.clone();
            translator.encode_response(response, move || gate.clock.now())
        };
        response.headers_mut().insert(DATE, http_date(self.gate.clock.now()));
        response
    }

    async fn serve(&self, request: Request, translator: &mut Translator) -> Response {
        let mut record = Record::new(self.gate.clock.now());
        let (head, upload) = request.into_parts();
        let mut caller = match self.gate.identify(caller::keys(&head.headers)) {
            Ok(caller) => caller,
            Err(error) => return self.gate.turn_away(record, error),
        };
        let tenant = record.tenant.insert(caller.tenant.clone()).clone();
        caller.location = translator.route.as_ref().and_then(|route| route.location);
        let mut response = match Route::find(&head.method, head.uri.path()) {
            _ if translator.route.is_some() => {
                match read(&head.headers, upload, &caller, translator).await {
                    Ok((call, directive)) => self.answer(caller, call, directive, record).await,
                    Err(error) => self.gate.turn_away(record, error),
                }
            }
            Some(Route { endpoint: Endpoint::Models(id), .. })
                if translator.provider.capabilities().models_route =>
            {
                let query = head.uri.query().unwrap_or_default();
                self.gate.conclude(record, models::describe(&tenant.config.catalog, id, query))
            }
            _ => self.gate.turn_away(record, not_found()),
        };
        reply::set_text(response.headers_mut(), ORGANIZATION_ID, &tenant.org_id());
        reply::set_text(response.headers_mut(), WORKSPACE_ID, &tenant.workspace_id());
        response
    }

    async fn answer(
        &self,
        caller: Caller,
        call: Call,
        directive: Directive,
        record: Record,
    ) -> Response {
        match directive.fault {
            Some(Fault::ApiError) => {
                let error =
                    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "Internal server error");
                return self.gate.fail_call(&caller, &call, record, error);
            }
            Some(fault) if fault.is_overload_at_once(call.stream) => {
                return self.gate.fail_call(&caller, &call, record, ApiError::overloaded());
            }
            _ => {}
        }
        let mut pass = self.gate.submit(caller, call, record);
        if let Err(refusal) = pass.turn().await {
            return pass.fail(&refusal);
        }
        if pass.call.only_counts {
            pass.settle_free();
            let response = reply::json(&json!({ "input_tokens": pass.call.prompt.tokens() }));
            return answer::headed(&mut pass, response);
        }
        let usual = || self.lengths.lock().random_range(USUAL_OUTPUT);
        let most = pass.call.max_tokens.unwrap_or(u64::MAX);
        let output = directive.output_tokens.unwrap_or_else(|| usual().min(most));
        Answer::new(pass, output, &directive).respond().await
    }
}

async fn read(
    headers: &HeaderMap,
    upload: Upload,
    caller: &Caller,
    translator: &mut Translator,
) -> Result<(Call, Directive), ApiError> {
    let invalid = |message: String| ApiError::new(StatusCode::BAD_REQUEST, message);
    let directive = Directive::of(headers).map_err(invalid)?;
    let route = translator.route.as_ref().ok_or_else(not_found)?;
    let mut payload = Payload::read(upload, headers, &caller.tenant.allowance).await?;
    payload.plain = translator.decode_body(headers, payload.plain)?;
    let only_counts = route.operation == Operation::CountTokens;
    let mut call = Call::read(&payload, &caller.tenant, only_counts).await?;
    if let Some(flaw) = call.flaw {
        return Err(invalid(flaw.into()));
    }
    let model = caller.tenant.config.catalog.model_or_unknown(&call.model);
    call.reservation = translator.provider.reservation(model);
    translator.quota = translator.provider.quota_pool(model, call.modifiers.fast, route.location);
    if let Some(tokens) = directive.input_tokens {
        call.prompt = call.prompt.scaled_to(tokens);
    }
    Ok((call, directive))
}

fn not_found() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "Not found")
}
