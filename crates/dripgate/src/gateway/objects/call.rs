//! One call of a caller on a route of batches or files: its turn under the API's rate limits, and its
//! sending to the one upstream that is meant for it.

use std::sync::Arc;

use dripgate_core::{ReadAt, Snapshot};
use dripgate_pacer::ModelRequest;
use dripgate_wire::error::ApiError;
use dripgate_wire::headers::longest_wait;
use dripgate_wire::objects::ObjectApi;
use dripgate_wire::protocol::Operation;
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use serde_json::Value;

use super::ObjectRoutes;
use super::outgoing::Outgoing;
use crate::gateway::attempt::{self, Attempted};
use crate::gateway::dialect;
use crate::gateway::outbound::Outbound;
use crate::identity::Principal;
use crate::instance::Instance;
use crate::record::Record;
use crate::request::{Arrival, CallerOptions, InFlight, Queued};
use crate::server::{Response, reply};
use crate::transport::read_short_body;

pub struct ObjectCall {
    pub head: Parts,
    pub principal: Principal,
    pub options: CallerOptions,
    pub record: Record,
}

/// A call that the upstream has answered with success.
pub(super) struct Accepted {
    request: InFlight,
    response: Response,
    limits: Snapshot,
}

/// As [`Accepted`], with the object that the upstream has described in its reply.
pub(super) struct Described {
    pub json: Value,
    head: http::response::Parts,
    request: InFlight,
    limits: Snapshot,
}

/// A call that has ended without success.
pub(super) struct Failed {
    pub response: Response,
    /// The upstream may have carried the call out all the same.
    pub may_have_worked: bool,
}

impl ObjectCall {
    /// Ends the call before it meets any limit.
    pub(super) fn refuse(self, instance: &Instance, error: ApiError) -> Response {
        instance.answer_without_pacing(self.record, Err(error))
    }

    /// Puts the call before the limits. Without a `home` it may go to any upstream that has the API.
    pub(super) fn submit(
        self,
        instance: &Arc<Instance>,
        api: ObjectApi,
        home: Option<Arc<str>>,
    ) -> Result<(Queued, Parts), Box<Response>> {
        let ObjectCall { head, principal, options, record } = self;
        let max_wait = longest_wait(&head.headers, principal.workspace().settings.max_wait);
        let mut request = ModelRequest { home, max_wait, ..ModelRequest::of_api(api) };
        options.apply_to(&mut request);
        match Queued::submit(instance, Arrival { principal, location: None, request, record }) {
            Ok(queued) => Ok((queued, head)),
            Err(refusal) => Err(refusal.into_reply().into()),
        }
    }

    /// Sends the call to the upstream called `home`, and again if that surely did no work on it.
    pub(super) async fn send(
        self,
        routes: &ObjectRoutes,
        api: ObjectApi,
        home: Arc<str>,
        mut body: Outgoing<'_>,
    ) -> Result<Accepted, Box<Failed>> {
        let instance = &routes.objects.instance;
        let unsent = |response| Box::new(Failed { response, may_have_worked: false });
        let (mut queued, head) =
            self.submit(instance, api, Some(home.clone())).map_err(|it| unsent(*it))?;
        let outbound = Outbound::new(head);
        let mut last_throttle = None;
        loop {
            let request = queued
                .wait()
                .await
                .map_err(|refusal| unsent(attempt::refuse(*refusal, last_throttle.take())))?;
            let upstream = match routes.own_calls.upstream(&home) {
                Ok(upstream) => upstream,
                Err(error) => return Err(unsent(request.reject(&error))),
            };
            let provider = upstream.platform.provider();
            let exchange = async |body| {
                let response =
                    routes.transport.send(&upstream, outbound.for_objects(&upstream, body)).await?;
                dialect::decode_response(provider, Operation::Message, response).await
            };
            let (attempted, may_have_worked) = match body.send_with(exchange).await {
                Err(error) => return Err(unsent(request.reject(&error))),
                Ok(Ok(response)) if response.status().is_success() => {
                    let limits = provider.read_limits(response.headers(), false);
                    request.accepted(&limits, ReadAt::Admission);
                    return Ok(Accepted { request, response, limits });
                }
                Ok(Ok(response)) => {
                    let is_server_error = response.status().is_server_error();
                    let attempted = attempt::on_error_status(request, &upstream, response).await;
                    // A request gets another turn only after an answer that says that no work was done.
                    let is_overload = matches!(&attempted, Attempted::Answered(it) if it.status() == ApiError::overloaded().status);
                    (attempted, is_server_error && !is_overload)
                }
                Ok(Err(failure)) => (
                    attempt::on_transport_failure(request, &upstream, &failure).await,
                    failure.may_have_done_work(),
                ),
            };
            match attempted {
                Attempted::Answered(response) => {
                    return Err(Box::new(Failed { response, may_have_worked }));
                }
                Attempted::Again { queued: again, throttle } if body.is_whole() => {
                    queued = again;
                    last_throttle = throttle;
                }
                Attempted::Again { queued, throttle } => {
                    return Err(unsent(attempt::give_up(queued, throttle)));
                }
            }
        }
    }
}

impl Accepted {
    /// Passes the reply on as it comes.
    pub fn relay(self) -> Response {
        self.request.answer(self.response, &self.limits)
    }

    /// Reads a reply that describes one object. The error is the reply for the caller.
    pub async fn read(self) -> Result<Described, Box<Response>> {
        let Accepted { request, response, limits } = self;
        let (head, body) = response.into_parts();
        let json =
            read_short_body(body).await.ok().and_then(|body| serde_json::from_slice(&body).ok());
        match json {
            Some(json @ Value::Object(_)) => Ok(Described { json, head, request, limits }),
            _ => Err(request.reject(&unreadable_reply()).into()),
        }
    }
}

impl Described {
    pub fn answer(mut self) -> Response {
        self.head.headers.remove(CONTENT_LENGTH);
        let response = Response::from_parts(self.head, reply::json(&self.json).into_body());
        self.request.answer(response, &self.limits)
    }

    pub fn reject(self, error: &ApiError) -> Response {
        self.request.reject(error)
    }
}

pub(super) fn unreadable_reply() -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, "dripgate cannot read its upstream's reply.")
}
