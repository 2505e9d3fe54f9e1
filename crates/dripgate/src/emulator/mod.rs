//! The emulator: the gate in front of a made-up model. It sends only what the real API sends.

mod answer;
mod control;
mod directive;
mod events;
pub mod models;

use std::sync::Arc;

use dripgate_wire::error::ApiError;
use dripgate_wire::headers::http_date;
use http::header::DATE;
use http::{HeaderMap, HeaderName, StatusCode};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use self::answer::Answer;
use self::directive::{Directive, Fault};
use crate::gate::{Call, Caller, Gate, Record};
use crate::server::{Endpoint, Payload, Request, Response, Upload, caller, reply};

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

    pub async fn handle(&self, request: Request) -> Response {
        let mut response = match request.uri().path().starts_with("/dripgate/") {
            true => control::handle(&self.gate, request).await,
            false => self.serve(request).await,
        };
        response.headers_mut().insert(DATE, http_date(self.gate.clock.now()));
        response
    }

    async fn serve(&self, request: Request) -> Response {
        let mut record = Record::new(self.gate.clock.now());
        let (head, upload) = request.into_parts();
        let caller = match self.gate.identify(caller::keys(&head.headers)) {
            Ok(caller) => caller,
            Err(error) => return self.gate.turn_away(record, error),
        };
        let tenant = record.tenant.insert(caller.tenant.clone()).clone();
        let mut response = match Endpoint::of(&head.method, head.uri.path()) {
            endpoint @ (Endpoint::Messages | Endpoint::CountTokens) => {
                let only_counts = endpoint == Endpoint::CountTokens;
                match read(&head.headers, upload, &caller, only_counts).await {
                    Ok((call, directive)) => self.answer(caller, call, directive, record).await,
                    Err(error) => self.gate.turn_away(record, error),
                }
            }
            Endpoint::Models(id) => {
                let query = head.uri.query().unwrap_or_default();
                self.gate.conclude(record, models::describe(&tenant.config.catalog, id, query))
            }
            Endpoint::Other => self.gate.turn_away(record, not_found()),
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
                return self.gate.turn_away(record, error);
            }
            Some(fault) if fault.is_overload_at_once(call.stream) => {
                return self.gate.turn_away(record, ApiError::overloaded());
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
    only_counts: bool,
) -> Result<(Call, Directive), ApiError> {
    let invalid = |message: String| ApiError::new(StatusCode::BAD_REQUEST, message);
    let directive = Directive::of(headers).map_err(invalid)?;
    let payload = Payload::read(upload, headers, &caller.tenant.allowance).await?;
    let mut call = Call::read(&payload, &caller.tenant, only_counts).await?;
    if let Some(flaw) = call.flaw {
        return Err(invalid(flaw.into()));
    }
    if let Some(tokens) = directive.input_tokens {
        call.prompt = call.prompt.scaled_to(tokens);
    }
    Ok((call, directive))
}

fn not_found() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "Not found")
}
