//! Sends an admitted request, and again if the upstream surely did no work on it.

use std::time::Duration;

use dripgate_core::{AttemptFailure, Origin, ReadAt, Snapshot};
use dripgate_wire::error::ApiError;
use dripgate_wire::headers;
use dripgate_wire::platform::Provider;
use dripgate_wire::protocol::{Operation, Protocol};
use http::header::{CONTENT_LENGTH, RETRY_AFTER};
use http_body_util::{BodyExt, Limited};

use super::dialect::{self, UpstreamCall};
use super::outbound::Outbound;
use super::relay::{Opening, Relay};
use crate::gate::Pass;
use crate::server::{Payload, Response, reply};
use crate::transport::{Failure, Transport, root_cause};

const LARGEST_ERROR: usize = 1 << 20;
/// A connection that breaks this soon, with no reply, has generated nothing.
const TOO_SOON_FOR_WORK: Duration = Duration::from_secs(1);
/// The wait to advise after a 429 that nothing in the mirror explains.
const LEAST_WAIT: Duration = Duration::from_secs(1);

/// How an attempt went.
enum Attempt {
    Answered(Response),
    /// The request waits for another turn. If it gets none, the upstream's refusal is passed on.
    Again(Box<Pass>, Option<(Response, Snapshot)>),
}

pub(super) async fn forward(
    transport: &Transport,
    protocol: Protocol,
    mut pass: Pass,
    outbound: Outbound,
    payload: Payload,
) -> Response {
    let mut last_refusal = None;
    loop {
        let verdict = pass.record.verdict.filter(|verdict| verdict.origin == Origin::Upstream);
        if let Err(error) = pass.turn().await {
            // The upstream's own words are worth more than ours about it.
            let Some((mut response, snapshot)) = last_refusal.filter(|_| is_throttle(&error))
            else {
                return pass.fail(&error);
            };
            match error.retry_after {
                Some(wait) => {
                    headers::set_retry_after(Response::headers_mut(&mut response), wait, true)
                }
                None => add_wait(&pass, &mut response),
            }
            pass.record.verdict = verdict;
            return passed_on(&mut pass, response, &snapshot);
        }
        let Some(upstream) = pass.upstream() else { return pass.fail(&ApiError::overloaded()) };
        let provider = upstream.platform.provider();
        let call = upstream_call(&pass);
        let sent = dialect::exchange(transport, upstream, call, &outbound, &payload).await;
        let attempt = match sent {
            Ok(response) if response.status().is_success() => {
                on_success(protocol, provider, pass, response).await
            }
            Ok(response) => on_error(provider, pass, response).await,
            Err(failure) => on_failure(pass, &failure).await,
        };
        match attempt {
            Attempt::Answered(response) => return response,
            Attempt::Again(waiting, refusal) => (pass, last_refusal) = (*waiting, refusal),
        }
    }
}

fn is_throttle(error: &ApiError) -> bool {
    error.should_retry == Some(true)
}

async fn on_success(
    protocol: Protocol,
    provider: &dyn Provider,
    pass: Pass,
    response: Response,
) -> Attempt {
    let (mut head, body) = response.into_parts();
    let snapshot = provider.read_limits(&head.headers, pass.is_fast());
    let mut relay = Relay::new(protocol, pass, &head.headers, body);
    let read_at = if relay.is_stream() { ReadAt::Admission } else { ReadAt::End };
    relay.pass.accepted(&snapshot, read_at);
    match relay.open().await {
        Opening::Fine => {}
        Opening::Refused(throttle) => {
            if relay.pass.retries_after(&AttemptFailure::Throttled(throttle), &snapshot) {
                return Attempt::Again(relay.into_pass().into(), None);
            }
        }
        Opening::Broken(cause) => {
            return on_failure(relay.into_pass(), &Failure::Broken(cause)).await;
        }
    }
    relay.pass.record.answered(head.status, &mut head.headers);
    relay.pass.write_limits(&snapshot, &mut head.headers);
    Attempt::Answered(relay.respond(head))
}

async fn on_error(provider: &dyn Provider, mut pass: Pass, response: Response) -> Attempt {
    let (mut head, body) = response.into_parts();
    let body = match Limited::new(body, LARGEST_ERROR).collect().await {
        Ok(body) => body.to_bytes(),
        Err(cause) => {
            pass.settle_free();
            return on_failure(pass, &Failure::Broken(root_cause(&*cause))).await;
        }
    };
    let snapshot = provider.read_limits(&head.headers, pass.is_fast());
    let throttle = provider.classify(head.status, &head.headers, &body);
    let is_lacking = provider.lacks_model(head.status, &head.headers, &body);
    head.headers.remove(CONTENT_LENGTH);
    let mut response = Response::from_parts(head, reply::whole(body));
    match throttle.map(AttemptFailure::Throttled) {
        Some(failure) if pass.retries_after(&failure, &snapshot) => {
            return Attempt::Again(pass.into(), Some((response, snapshot)));
        }
        Some(AttemptFailure::Throttled(throttle)) if throttle.retryable => {
            add_wait(&pass, &mut response)
        }
        Some(_) => {}
        None => {
            if is_lacking {
                pass.note_lacking();
                if pass.retries_after(&AttemptFailure::LacksModel, &snapshot) {
                    return Attempt::Again(pass.into(), None);
                }
            }
            // What it had waited for does not explain this error.
            pass.record.verdict.take_if(|_| !pass.record.would_refuse);
            pass.settle_free();
        }
    }
    Attempt::Answered(passed_on(&mut pass, response, &snapshot))
}

async fn on_failure(mut pass: Pass, failure: &Failure) -> Attempt {
    let error =
        pass.upstream().map_or_else(ApiError::overloaded, |upstream| failure.error(upstream));
    if !matches!(failure, Failure::Unreachable(_)) {
        let did_no_work = matches!(failure, Failure::Untranslatable(_) | Failure::Redirected);
        if did_no_work || pass.flight_time() < Some(TOO_SOON_FOR_WORK) {
            pass.settle_free();
        }
        pass.settle_unfinished().committed().await;
    } else if pass.retries_after(&AttemptFailure::Unreachable, &Snapshot::default()) {
        return Attempt::Again(pass.into(), None);
    }
    pass.record.verdict.take_if(|_| !pass.record.would_refuse);
    Attempt::Answered(pass.fail(&error))
}

/// Says when to come back from a 429, for a platform that never does.
fn add_wait(pass: &Pass, refusal: &mut Response) {
    let is_mute =
        pass.upstream().is_some_and(|upstream| !upstream.platform.capabilities().limit_headers);
    if is_mute && refusal.status() == 429 && !refusal.headers().contains_key(RETRY_AFTER) {
        headers::set_retry_after(refusal.headers_mut(), pass.likely_wait().max(LEAST_WAIT), true);
    }
}

/// An upstream's error, with its body untouched.
fn passed_on(pass: &mut Pass, mut response: Response, snapshot: &Snapshot) -> Response {
    pass.record.answered(response.status(), response.headers_mut());
    pass.write_limits(snapshot, response.headers_mut());
    response
}

fn upstream_call(pass: &Pass) -> UpstreamCall<'_> {
    let operation = if pass.call.only_counts {
        Operation::CountTokens
    } else if pass.call.stream {
        Operation::Stream
    } else {
        Operation::Message
    };
    UpstreamCall {
        model: pass.model(),
        requested_name: &pass.call.model,
        operation,
        fast: pass.is_fast(),
    }
}
