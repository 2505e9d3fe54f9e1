//! The gateway: identify, scan, admit or queue, forward, meter the reply, settle.

mod attempt;
mod claude_code;
mod dialect;
mod objects;
mod outbound;
mod relay;

use std::sync::Arc;

use dripgate_config::Target;
use dripgate_wire::error::ApiError;
use dripgate_wire::headers::{is_repeat, longest_wait};
use dripgate_wire::protocol::{Endpoint, Operation, Protocol, RouteMatch};
use http::StatusCode;
use http::request::Parts;

use self::attempt::Forwarding;
use self::objects::{ObjectCall, ObjectRoutes};
use self::outbound::Outbound;
use crate::emulator::models;
use crate::identity::Principal;
use crate::instance::Instance;
use crate::me;
use crate::objects::{Objects, check_named};
use crate::record::Record;
use crate::request::{self, Arrival, CallerOptions, Queued, ReadRequest};
use crate::server::{Payload, Request, Response, Upload, caller, reply};
use crate::telemetry::Tracer;
use crate::transport::Transport;

pub struct Gateway {
    instance: Arc<Instance>,
    transport: Arc<Transport>,
    objects: Arc<Objects>,
    object_routes: ObjectRoutes,
    tracer: Option<Tracer>,
}

impl Gateway {
    pub fn new(objects: Arc<Objects>, transport: Transport, tracer: Option<Tracer>) -> Gateway {
        let transport = Arc::new(transport);
        Gateway {
            instance: objects.instance.clone(),
            object_routes: ObjectRoutes::new(objects.clone(), transport.clone()),
            objects,
            transport,
            tracer,
        }
    }

    /// Returns the task that books each batch when it ends.
    pub fn follow_batches(&self) -> impl Future<Output = ()> + use<> {
        self.object_routes.follower().run()
    }

    pub async fn handle(&self, request: Request) -> Response {
        let is_claude_code = claude_code::is_caller(request.headers());
        let response = self.answer(request).await;
        if is_claude_code { claude_code::shorten_wait(response) } else { response }
    }

    async fn answer(&self, request: Request) -> Response {
        let mut record = Record::new(self.instance.clock().now());
        let (mut head, upload) = request.into_parts();
        record.is_repeat = is_repeat(&head.headers);
        record.trace = self.tracer.as_ref().map(|tracer| tracer.begin(record.arrived, &mut head));
        let route = RouteMatch::find(&head.method, head.uri.path());
        record.protocol = route.map(|route| route.protocol).unwrap_or_default();
        let principal = match self.identify(&head) {
            Ok(principal) => principal,
            Err(mut error) => {
                if claude_code::is_caller(&head.headers) {
                    claude_code::reword_refused_key(&mut error);
                }
                return self.instance.answer_without_pacing(record, Err(error));
            }
        };
        record.workspace = Some(principal.workspace().clone());
        record.key = principal.key_name();
        let options = match CallerOptions::take_from(&mut head.headers) {
            Ok(options) => options,
            Err(error) => return self.instance.answer_without_pacing(record, Err(error)),
        };
        record.user.clone_from(&options.user);
        if me::is_asked_for(&head) {
            let answer = Box::pin(me::describe(&self.instance, &principal, options.user)).await;
            return self.instance.answer_without_pacing(record, Ok(answer));
        }
        if let Some(RouteMatch { endpoint: Endpoint::Objects(_), .. }) = route
            && !principal.access.forwards_credentials
        {
            let call = ObjectCall { head, principal, options, record };
            return Box::pin(self.object_routes.handle(call, upload)).await;
        }
        let Some(RouteMatch { protocol, endpoint: Endpoint::Metered(operation) }) = route else {
            let answer =
                Box::pin(self.forward_unmetered(&principal, head, upload, &mut record)).await;
            return self.instance.answer_without_pacing(record, answer);
        };
        let (payload, ReadRequest { mut request, omits_usage, .. }) =
            match self.read(&head, upload, &principal, protocol, operation).await {
                Ok(read) => read,
                Err(error) => return self.instance.answer_without_pacing(record, Err(error)),
            };
        options.apply_to(&mut request);
        match Queued::submit(&self.instance, Arrival { principal, location: None, request, record })
        {
            Ok(queued) => {
                let outbound = Outbound::new(head);
                Forwarding { transport: &self.transport, outbound, payload, omits_usage }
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
        let max_wait = longest_wait(&head.headers, principal.workspace().settings.max_wait);
        let mut read =
            request::read(&self.instance, principal, &payload, protocol, operation, max_wait)
                .await?;
        // Under a caller's own credential, the upstream keeps objects apart by itself.
        let named = &read.request.named;
        if !named.is_empty() && !principal.access.forwards_credentials {
            read.request.home =
                Box::pin(check_named(&self.objects, principal.workspace(), named)).await?;
        }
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
        let route = RouteMatch::find(&head.method, head.uri.path());
        // The list of models is free, so nothing goes uncounted there.
        let may_cost = !matches!(route, Some(RouteMatch { endpoint: Endpoint::Models(_), .. }));
        let found = match route {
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
            let message = format!(
                "dripgate does not serve {}. Under its own upstream key, it forwards only POST \
                 /v1/messages, POST /v1/messages/count_tokens, POST /v1/chat/completions, GET \
                 /v1/models, and the calls of the Message Batches API and the Files API.",
                caller::describe_route(&head),
            );
            ApiError::new(StatusCode::FORBIDDEN, message)
        })?;
        drop(directory);
        record.upstream = Some(upstream.name.as_str().into());
        record.attempts = 1;
        let has_body = !upload.is_finished() && upstream.takes_callers_credential();
        let body = if has_body { upload.into_body() } else { reply::whole("") };
        let request = Outbound::new(head).unmetered(&upstream, body);
        let sent = self.transport.send(&upstream, request).await;
        let response = sent.map_err(|failure| failure.error(&upstream))?;
        // An upstream does no work for a request that it refuses.
        record.unmetered = may_cost && response.status().is_success();
        if record.unmetered {
            self.instance.count_unmetered(principal.workspace());
        }
        Ok(response)
    }
}
