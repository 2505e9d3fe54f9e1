//! The gateway: identify, scan, admit or queue, forward, meter the reply, settle.

mod attempt;
mod dialect;
mod outbound;
mod relay;

use std::sync::Arc;

use dripgate_wire::error::ApiError;
use dripgate_wire::headers::caller_timeout;
use dripgate_wire::protocol::{Endpoint, Operation, Route};
use http::StatusCode;
use http::request::Parts;

use self::outbound::Outbound;
use crate::emulator::models;
use crate::gate::{Call, Caller, Gate, Record};
use crate::server::{Payload, Request, Response, Upload, caller, reply};
use crate::transport::Transport;
use dripgate_config::Target;

pub struct Gateway {
    gate: Arc<Gate>,
    transport: Transport,
}

impl Gateway {
    pub fn new(gate: Arc<Gate>, transport: Transport) -> Gateway {
        Gateway { gate, transport }
    }

    pub async fn handle(&self, request: Request) -> Response {
        let mut record = Record::new(self.gate.clock.now());
        let (head, upload) = request.into_parts();
        let caller = match self.identify(&head) {
            Ok(caller) => caller,
            Err(error) => return self.gate.turn_away(record, error),
        };
        record.tenant = Some(caller.tenant.clone());
        let Some(Route { protocol, endpoint: Endpoint::Metered(operation) }) =
            Route::find(&head.method, head.uri.path())
        else {
            let outcome = Box::pin(self.pass_on(&caller, head, upload, &mut record)).await;
            return self.gate.conclude(record, outcome);
        };
        let only_counts = operation == Operation::CountTokens;
        match read(&head, upload, &caller, only_counts).await {
            Ok((call, payload)) => {
                let pass = self.gate.submit(caller, call, record);
                attempt::forward(&self.transport, protocol, pass, Outbound::new(head), payload)
                    .await
            }
            Err(error) => self.gate.turn_away(record, error),
        }
    }

    fn identify(&self, head: &Parts) -> Result<Caller, ApiError> {
        let caller = self.gate.identify(caller::keys(&head.headers))?;
        if caller.tenant.borrows_credentials() && caller::could_be_forged(&head.headers) {
            let message = "This gateway has no keys of its own, so it takes no request that a web \
                           page could have made. Call it by a loopback address, with no Origin.";
            return Err(ApiError::new(StatusCode::FORBIDDEN, message));
        }
        Ok(caller)
    }

    /// Forwards a request that is not metered to the workspace's first upstream that may have it.
    async fn pass_on(
        &self,
        caller: &Caller,
        head: Parts,
        upload: Upload,
        record: &mut Record,
    ) -> Result<Response, ApiError> {
        let tenant = &caller.tenant;
        let mut upstreams = tenant.settings().upstreams.iter().zip(tenant.upstreams());
        let found = match Route::find(&head.method, head.uri.path()) {
            Some(Route { endpoint: Endpoint::Models(id), .. }) => {
                let query = head.uri.query().unwrap_or_default();
                match upstreams.find(|(_, upstream)| upstream.platform.capabilities().models_route)
                {
                    None => return models::describe(&tenant.config.catalog, id, query),
                    found => found,
                }
            }
            // Under a shared key, other routes would escape the meter and show others' data.
            _ => upstreams.find(|(_, upstream)| {
                upstream.takes_callers_credential() || upstream.target == Target::Emulator
            }),
        };
        let (&index, upstream) = found.ok_or_else(|| {
            let message = "Under its own upstream key, dripgate forwards only POST /v1/messages, \
                           POST /v1/messages/count_tokens and GET /v1/models.";
            ApiError::new(StatusCode::FORBIDDEN, message)
        })?;
        (record.upstream, record.attempts) = (Some(index), 1);
        let has_body = !upload.is_finished() && upstream.takes_callers_credential();
        let body = if has_body { upload.into_body() } else { reply::whole("") };
        let request = Outbound::new(head).unmetered(upstream, body);
        self.transport.send(upstream, request).await.map_err(|failure| failure.error(upstream))
    }
}

async fn read(
    head: &Parts,
    upload: Upload,
    caller: &Caller,
    only_counts: bool,
) -> Result<(Call, Payload), ApiError> {
    let payload = Payload::read(upload, &head.headers, &caller.tenant.allowance).await?;
    let mut call = Call::read(&payload, &caller.tenant, only_counts).await?;
    // The other half is for the answer.
    if let Some(timeout) = caller_timeout(&head.headers) {
        call.max_wait = call.max_wait.min(timeout / 2);
    }
    Ok((call, payload))
}
