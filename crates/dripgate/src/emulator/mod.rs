//! The emulator: the pacer in front of a made-up model. It sends only what the real API sends.

mod agent_mistakes;
mod answer;
mod completion;
mod content;
mod control;
mod conversation;
mod dialect;
mod directive;
mod example;
mod message;
pub mod models;
mod objects;
mod script;
mod shape;
mod validation;

use std::ops::RangeInclusive;
use std::sync::Arc;

use dripgate_core::Snapshot;
use dripgate_pacer::ModelRequest;
use dripgate_wire::error::ApiError;
use dripgate_wire::headers::http_date;
use dripgate_wire::protocol::{Endpoint, RouteMatch};
use http::header::DATE;
use http::{HeaderMap, HeaderName, StatusCode};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use self::answer::Answer;
use self::content::{Content, Length, Wanted};
use self::dialect::Translator;
use self::directive::Directive;
use self::objects::EmulatedObjects;
use self::script::Scripts;
use crate::api_ids;
use crate::identity::Principal;
use crate::instance::Instance;
use crate::me;
use crate::record::Record;
use crate::request::{self, Arrival, CallerOptions, Queued, Refusal};
use crate::server::{Payload, Request, Response, Upload, caller, reply};

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");
const ORGANIZATION_ID: HeaderName = HeaderName::from_static(api_ids::ORGANIZATION_HEADER);
const WORKSPACE_ID: HeaderName = HeaderName::from_static("anthropic-workspace-id");
/// The lengths of answers that no directive sets, in tokens.
const USUAL_OUTPUT: RangeInclusive<u64> = 20..=200;

pub struct Emulator {
    instance: Arc<Instance>,
    answer_lengths: Arc<AnswerLengths>,
    objects: EmulatedObjects,
    scripts: Scripts,
}

/// What a request says about the answer that it is to get.
struct AnswerOptions {
    directive: Directive,
    wanted: Wanted,
    omits_usage: bool,
    /// The caller's keys, for which a test may have queued replies.
    keys: caller::Keys,
}

/// Chooses how long each answer is, in an order that the seed fixes.
struct AnswerLengths(Mutex<ChaCha8Rng>);

impl AnswerLengths {
    fn choose(&self, directive: &Directive, max_tokens: Option<u64>) -> u64 {
        let usual = || self.0.lock().random_range(USUAL_OUTPUT).min(max_tokens.unwrap_or(u64::MAX));
        directive.output_tokens.unwrap_or_else(usual)
    }
}

impl Emulator {
    pub fn new(instance: Arc<Instance>, seed: u64) -> Emulator {
        let answer_lengths = Arc::new(AnswerLengths(Mutex::new(ChaCha8Rng::seed_from_u64(seed))));
        let objects = EmulatedObjects::new(instance.clone(), answer_lengths.clone());
        Emulator { instance, answer_lengths, objects, scripts: Scripts::default() }
    }

    pub async fn handle(&self, mut request: Request) -> Response {
        self.objects.end_due_batches();
        let provider = self.instance.config().platform.provider();
        if let Some(key) = provider.presented_key(request.headers()).map(str::to_owned) {
            reply::set_text(request.headers_mut(), API_KEY, &key);
        }
        let path = request.uri().path();
        let mut response = if path.starts_with("/dripgate/") && path != me::PATH {
            control::handle(self, request).await
        } else {
            let mut translator = Translator::new(provider, request.method(), path);
            let response = self.serve(request, &mut translator).await;
            let instance = self.instance.clone();
            translator.encode_response(response, move || instance.clock().now())
        };
        response.headers_mut().insert(DATE, http_date(self.instance.clock().now()));
        response
    }

    async fn serve(&self, request: Request, translator: &mut Translator) -> Response {
        let mut record = Record::new(self.instance.clock().now());
        let (mut head, upload) = request.into_parts();
        record.protocol = translator.route.as_ref().map(|route| route.protocol).unwrap_or_default();
        let principal = match self.instance.identify(caller::keys(&head.headers)) {
            Ok(principal) => principal,
            Err(error) => return self.instance.answer_without_pacing(record, Err(error)),
        };
        let workspace = principal.workspace().clone();
        record.workspace = Some(workspace.clone());
        record.key = principal.key_name();
        // Nothing waits in an emulator, so only the user matters.
        let user = match CallerOptions::take_from(&mut head.headers) {
            Ok(options) => options.user,
            Err(error) => return self.instance.answer_without_pacing(record, Err(error)),
        };
        if me::is_asked_for(&head) {
            let answer = me::describe(&self.instance, &principal, user).await;
            return self.instance.answer_without_pacing(record, Ok(answer));
        }
        let uri = head.uri.clone();
        let location = translator.route.as_ref().map(|route| route.location);
        let mut response = if let Some(location) = location {
            match self.read(&head.headers, upload, &principal, translator).await {
                Ok((mut request, options)) => {
                    request.user = user.or(request.user);
                    let arrival = Arrival { principal, location, request, record };
                    self.answer(arrival, options).await
                }
                Err(error) => self.instance.answer_without_pacing(record, Err(error)),
            }
        } else if let Some(route) = objects::route(translator.provider, &head.method, uri.path()) {
            let request = ModelRequest { user, ..ModelRequest::of_api(route.api) };
            let arrival = Arrival { principal, location: None, request, record };
            Box::pin(self.objects.handle(route, arrival, &mut head, upload)).await
        } else {
            let answer = match RouteMatch::find(&head.method, head.uri.path()) {
                Some(RouteMatch { endpoint: Endpoint::Models(id), .. })
                    if translator.provider.capabilities().models_route =>
                {
                    let query = head.uri.query().unwrap_or_default();
                    models::describe(&self.instance.identity.directory().catalog, id, query)
                }
                _ => {
                    let message = format!("Not found: {}", caller::describe_route(&head));
                    Err(ApiError::new(StatusCode::NOT_FOUND, message))
                }
            };
            self.instance.answer_without_pacing(record, answer)
        };
        let headers = response.headers_mut();
        reply::set_text(headers, ORGANIZATION_ID, &api_ids::organization(&workspace.org_name));
        reply::set_text(
            headers,
            WORKSPACE_ID,
            &api_ids::workspace(&workspace.org_name, workspace.name()),
        );
        response
    }

    async fn read(
        &self,
        headers: &HeaderMap,
        upload: Upload,
        principal: &Principal,
        translator: &mut Translator,
    ) -> Result<(ModelRequest, AnswerOptions), ApiError> {
        let directive = Directive::of(headers).map_err(ApiError::invalid)?;
        let route = translator.route.as_ref().ok_or_else(not_found)?;
        let payload = Payload::read(upload, headers, &principal.access.body_budget).await;
        let mut payload = payload.map_err(validation::as_the_api_words_it)?;
        payload.decoded = translator.decode_body(headers, payload.decoded)?;

        let catalog = self.instance.identity.directory().catalog.clone();
        let max_wait = principal.workspace().settings.max_wait;
        let mut read = request::read(
            &self.instance,
            principal,
            &payload,
            route.protocol,
            route.operation,
            max_wait,
        )
        .await?;
        validation::check(translator.provider, headers, &read)?;
        let wanted =
            validation::read_conversation(&payload, route.protocol, headers, &read.request).await?;
        self.objects.check_named(principal.workspace(), &read.request)?;
        let request = &mut read.request;
        let model = catalog.model_or_unknown(&request.model);
        request.reservation = translator.provider.reservation(model);
        translator.quota =
            translator.provider.quota_pool(model, request.modifiers.fast, route.location);
        if let Some(tokens) = directive.input_tokens {
            request.prompt = request.prompt.clone().scaled_to(tokens);
        }
        let keys = caller::keys(headers);
        Ok((read.request, AnswerOptions { directive, wanted, omits_usage: read.omits_usage, keys }))
    }

    async fn answer(&self, arrival: Arrival, options: AnswerOptions) -> Response {
        let AnswerOptions { mut directive, mut wanted, omits_usage, keys } = options;
        if let Some(error) = directive.error_at_once(arrival.request.is_stream()) {
            return Refusal::on_arrival(&self.instance, arrival, error).into_bare_reply();
        }
        let admitted = match Queued::submit(&self.instance, arrival) {
            Ok(queued) => queued.wait().await,
            Err(refusal) => Err(refusal),
        };
        let in_flight = match admitted {
            Ok(in_flight) => in_flight,
            Err(refusal) => return refusal.into_reply(),
        };
        let request = &in_flight.active.paced().request;
        if request.uses_no_tokens() {
            let tokens = in_flight.active.paced().predicted_usage().tokens().prompt();
            return in_flight
                .answer(reply::json(&json!({ "input_tokens": tokens })), &Snapshot::default());
        }
        // A scripted reply is taken only now, so that a request which a limit refuses leaves it for the retry.
        if let Some(scripted) = self.scripts.take(keys) {
            directive.fault = scripted.fault.or(directive.fault);
            scripted.replace_content(&mut wanted);
        }
        if let Some(error) = directive.error_at_once(request.is_stream()) {
            return in_flight.reject(&error);
        }
        let at_most = Length::AtMost(request.max_tokens.unwrap_or(u64::MAX));
        let length = directive.output_tokens.map_or(at_most, Length::Exactly);
        let filler_tokens = || self.answer_lengths.choose(&directive, request.max_tokens);
        let content = Content::new(
            wanted,
            in_flight.active.paced().route.model.tokenizer,
            filler_tokens,
            length,
        );
        Answer::new(in_flight, content, &directive, omits_usage).respond().await
    }
}

fn not_found() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "Not found")
}
