//! What is known of one request, for those who log and count. It holds no prompt and no key.

use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Money, Time, Tokens, Verdict};
use dripgate_wire::error::ApiError;
use http::{HeaderMap, StatusCode};

use super::{Call, Caller, Gate, Route, Tenant};
use crate::server::{Response, reply};
use dripgate_config::Upstream;

/// As in nginx's logs: the caller left before the reply began.
const CALLER_LEFT: u16 = 499;

#[derive(Debug, Default)]
pub struct Record {
    pub arrived: Time,
    /// The upstream's, if it gave one.
    pub request_id: String,
    /// `None` if the caller was not recognised.
    pub tenant: Option<Arc<Tenant>>,
    /// `None` if the request could not be read, or is not one that is metered.
    pub route: Option<Arc<Route>>,
    /// As the caller spelled it.
    pub model: String,
    /// An index into the upstreams of the tenant's configuration, once it has been sent.
    pub upstream: Option<usize>,
    pub status: u16,
    pub stream: bool,
    pub max_tokens: Option<u64>,
    /// The whole prompt, cached or not.
    pub estimated_input: u64,
    pub tokens: Tokens,
    pub usage_estimated: bool,
    pub cost: Money,
    pub waited: Duration,
    pub duration: Duration,
    pub attempts: u32,
    /// What refused the request, or else last delayed it.
    pub verdict: Option<Verdict>,
    /// A limit in shadow mode would have refused it, and `verdict` names that limit.
    pub would_refuse: bool,
}

/// Called on the request's own thread, so it must be quick.
pub trait Observer: Send + Sync {
    /// Called once for each request.
    fn ended(&self, record: &Record);

    /// Called for each throttle from an upstream, whether or not the request is tried again.
    fn throttled(&self, _record: &Record, _verdict: Verdict) {}
}

impl Record {
    pub fn new(arrived: Time) -> Record {
        Record { arrived, status: CALLER_LEFT, ..Record::default() }
    }

    pub fn upstream(&self) -> Option<&Upstream> {
        self.tenant.as_ref()?.config.upstreams.get(self.upstream?)
    }

    pub fn is_served(&self) -> bool {
        StatusCode::from_u16(self.status).is_ok_and(|status| status.is_success())
    }

    pub(super) fn asked(&mut self, call: &Call, route: Arc<Route>) {
        (self.model, self.route) = (call.model.clone(), Some(route));
        (self.stream, self.max_tokens) = (call.stream, call.max_tokens);
        self.estimated_input = call.prompt.tokens();
    }

    /// Notes the head of its reply, and gives that a request id if it has none.
    pub fn answered(&mut self, status: StatusCode, headers: &mut HeaderMap) {
        self.status = status.as_u16();
        match headers.get(reply::REQUEST_ID).and_then(|id| id.to_str().ok()) {
            Some(id) => self.request_id = id.to_owned(),
            None => reply::set_text(headers, reply::REQUEST_ID, self.id()),
        }
    }

    /// Its id, which is made up now if it has none.
    pub fn id(&mut self) -> &str {
        if self.request_id.is_empty() {
            self.request_id = reply::new_id("req");
        }
        &self.request_id
    }
}

impl Gate {
    /// Ends a request that takes no pass, with its reply or with an error of our own.
    pub fn conclude(&self, mut record: Record, outcome: Result<Response, ApiError>) -> Response {
        let mut response =
            outcome.unwrap_or_else(|error| reply::error(&error, record.id(), self.speaker()));
        record.answered(response.status(), response.headers_mut());
        self.report(&mut record);
        response
    }

    pub fn turn_away(&self, record: Record, error: ApiError) -> Response {
        self.conclude(record, Err(error))
    }

    /// Ends a call that was read, before it meets any limit.
    pub fn fail_call(
        &self,
        caller: &Caller,
        call: &Call,
        mut record: Record,
        error: ApiError,
    ) -> Response {
        let route = self.locked(|state, now| state.route(now, caller, &call.model, call.kind()));
        record.asked(call, route);
        self.turn_away(record, error)
    }
}
