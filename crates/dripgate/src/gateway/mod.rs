//! The gateway: identify, scan, admit or queue, forward, meter the reply, settle.

mod attempt;
mod dialect;
mod outbound;
mod relay;

use std::sync::Arc;

use dripgate_config::Target;
use dripgate_wire::error::ApiError;
use dripgate_wire::headers::caller_timeout;
use dripgate_wire::protocol::{Endpoint, Operation, Protocol, RouteMatch};
use http::StatusCode;
use http::request::Parts;

use self::attempt::Forwarding;
use self::outbound::Outbound;
use crate::emulator::models;
use crate::identity::Principal;
use crate::instance::Instance;
use crate::record::Record;
use crate::request::{self, Arrival, Queued, ReadRequest};
use crate::server::{Payload, Request, Response, Upload, caller, reply};
use crate::transport::Transport;

pub struct Gateway {
    instance: Arc<Instance>,
    transport: Transport,
}

impl Gateway {
    pub fn new(instance: Arc<Instance>, transport: Transport) -> Gateway {
        Gateway { instance, transport }
    }

    pub async fn handle(&self, request: Request) -> Response {
        let mut record = Record::new(self.instance.clock().now());
        let (head, upload) = request.into_parts();
        let principal = match self.identify(&head) {
            Ok(principal) => principal,
            Err(error) => return self.instance.answer_unmetered(record, Err(error)),
        };
        record.workspace = Some(principal.workspace().clone());
        let Some(RouteMatch { protocol, endpoint: Endpoint::Metered(operation) }) =
            RouteMatch::find(&head.method, head.uri.path())
        else {
            let answer =
                Box::pin(self.forward_unmetered(&principal, head, upload, &mut record)).await;
            return self.instance.answer_unmetered(record, answer);
        };
        let (payload, ReadRequest { request, .. }) =
            match self.read(&head, upload, &principal, protocol, operation).await {
                Ok(read) => read,
                Err(error) => return self.instance.answer_unmetered(record, Err(error)),
            };
        let arrival = Arrival { principal, location: None, protocol, request, record };
        match Queued::submit(&self.instance, arrival) {
            Ok(queued) => {
                Forwarding { transport: &self.transport, outbound: Outbound::new(head), payload }
                    .run(queued)
                    .await
            }
            Err(refusal) => refusal.into_reply(),
        }
    }

    fn identify(&self, head: &Parts) -> Result<Principal, ApiError> {
        let principal = self.instance.identify(caller::keys(&head.headers))?;
        if principal.access.lends_credentials && caller::could_be_forged(&head.headers) {
            let message = "This gateway has no keys of its own, so it takes no request that a web \
                           page could have made. Call it by a loopback address, with no Origin.";
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        Ok(principal)
    }

    async fn read(
        &self,
        head: &Parts,
        upload: Upload,
        principal: &Principal,
        protocol: Protocol,
        operation: Operation,
    ) -> Result<(Payload, ReadRequest), ApiError> {
        let payload = Payload::read(upload, &head.headers, &principal.access.body_budget).await?;
        let mut max_wait = principal.workspace().settings.max_wait;
        if let Some(timeout) = caller_timeout(&head.headers) {
            // The other half of the caller's time is left for the answer.
            max_wait = max_wait.min(timeout / 2);
        }
        let catalog = self.instance.identity.directory().catalog.clone();
        let read = request::read(&payload, protocol, operation, catalog, max_wait).await?;
        Ok((payload, read))
    }

    /// Forwards a request that is not metered to the workspace's first upstream that may have it.
    async fn forward_unmetered(
        &self,
        principal: &Principal,
        head: Parts,
        upload: Upload,
        record: &mut Record,
    ) -> Result<Response, ApiError> {
        let directory = Arc::clone(&self.instance.identity.directory());
        let listed = principal.workspace().settings.upstreams.iter();
        let mut upstreams = listed.filter_map(|listed| directory.upstream(&listed.id));
        let found = match RouteMatch::find(&head.method, head.uri.path()) {
            Some(RouteMatch { endpoint: Endpoint::Models(id), .. }) => {
                match upstreams.find(|upstream| upstream.platform.capabilities().models_route) {
                    None => {
                        return models::describe(
                            &directory.catalog,
                            id,
                            head.uri.query().unwrap_or_default(),
                        );
                    }
                    found => found,
                }
            }
            // Under a shared key, other routes would escape the meter and show others' data.
            _ => upstreams.find(|upstream| {
                upstream.takes_callers_credential() || upstream.target == Target::Emulator
            }),
        };
        let upstream = found.cloned().ok_or_else(|| {
            let message = "Under its own upstream key, dripgate forwards only POST /v1/messages, \
                           POST /v1/messages/count_tokens and GET /v1/models.";
            ApiError::new(StatusCode::FORBIDDEN, message)
        })?;
        drop(directory);
        record.upstream = Some(upstream.name.as_str().into());
        record.attempts = 1;
        let has_body = !upload.is_finished() && upstream.takes_callers_credential();
        let body = if has_body { upload.into_body() } else { reply::whole("") };
        let request = Outbound::new(head).unmetered(&upstream, body);
        self.transport.send(&upstream, request).await.map_err(|failure| failure.error(&upstream))
    }
}
