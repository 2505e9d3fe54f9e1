//! One exchange with an upstream in its own dialect. What comes back is the Claude API's.

use std::io;

use bytes::Bytes;
use dripgate_wire::error::ApiError;
use dripgate_wire::platform::{self, Call, EventsToSse, Platform};
use futures_util::stream;
use http::header::CONTENT_ENCODING;
use http_body_util::{BodyExt, Limited};

use super::outbound::Outbound;
use super::transport::{Failure, Transport, root_cause};
use crate::gate::Pass;
use crate::server::{Body, Payload, Response, reply};
use dripgate_config::Upstream;

/// Errors and counts are far smaller.
const LARGEST_REWRITTEN: usize = 1 << 20;

/// Sends the request that `pass` stands for. Unless its platform or the name of its model differs
/// there, both the request and the reply pass untouched.
pub(super) fn exchange<'a>(
    transport: &'a Transport,
    pass: &Pass,
    upstream: &'a Upstream,
    (outbound, payload): (&'a Outbound, &'a Payload),
) -> impl Future<Output = Result<Response, Failure>> + use<'a> {
    let model = upstream.name_for(pass.model(), &pass.call.model);
    let call = match pass.call.only_counts {
        true => Call::Count,
        false if pass.call.stream => Call::Stream,
        false => Call::Message,
    };
    let is_untouched =
        upstream.platform.capabilities().claude_api_dialect && model == pass.call.model;
    let wish = (!is_untouched).then(|| Wish { call, model: model.into(), fast: pass.is_fast() });
    async move {
        let request = outbound.metered(upstream, payload);
        let Some(wish) = wish else { return transport.send(upstream, request).await };
        // Boxed, so that untouched requests do not carry room for it.
        Box::pin(async move {
            let request = wish.translate(upstream, request, outbound, payload).await;
            let response = transport.send(upstream, request.map_err(Failure::Unfit)?).await?;
            plain_response(upstream.platform, call, response).await
        })
        .await
    }
}

/// What is asked of an upstream.
struct Wish {
    call: Call,
    model: String,
    fast: bool,
}

impl Wish {
    async fn translate(
        self,
        upstream: &Upstream,
        mut request: http::Request<reqwest::Body>,
        outbound: &Outbound,
        payload: &Payload,
    ) -> Result<http::Request<reqwest::Body>, ApiError> {
        let Wish { call, model, fast } = self;
        let (platform, site) = (upstream.platform, upstream.site.clone());
        let (headers, uri) = (outbound.headers().clone(), request.uri().clone());
        let (uri, body) = payload
            .examine(move |plain| {
                let theirs =
                    platform::Outbound { platform, site: &site, call, model: &model, fast };
                Ok((theirs.uri(uri.query())?, theirs.body(&headers, plain)?))
            })
            .await?;
        request.headers_mut().remove(CONTENT_ENCODING);
        (*request.uri_mut(), *request.body_mut()) = (uri, body.into());
        Ok(request)
    }
}

async fn plain_response(
    platform: Platform,
    call: Call,
    mut response: Response,
) -> Result<Response, Failure> {
    if platform.capabilities().claude_api_dialect {
        return Ok(response);
    }
    let decoder = platform.plain_headers(response.headers_mut());
    let is_success = response.status().is_success();
    match decoder {
        Some(decoder) if is_success => return Ok(response.map(|body| decoded(body, decoder))),
        None if is_success && !platform.rewrites_reply(call) => return Ok(response),
        _ => {}
    }
    let (head, body) = response.into_parts();
    let body = match Limited::new(body, LARGEST_REWRITTEN).collect().await {
        Ok(body) => body.to_bytes(),
        Err(cause) if is_success => return Err(Failure::Broken(root_cause(&*cause))),
        // The status alone says that no work was done.
        Err(_) => Bytes::new(),
    };
    let mut response = http::Response::from_parts(head, body);
    platform.plain_reply(&mut response);
    Ok(response.map(reply::whole))
}

/// After a broken frame the body ends, which closes the connection to the upstream.
fn decoded(body: Body, decoder: EventsToSse) -> Body {
    reply::streamed(stream::unfold((body, decoder), async |(mut body, mut decoder)| {
        while !decoder.has_ended() {
            let events = match body.frame().await {
                Some(Ok(frame)) => decoder.feed(&frame.into_data().unwrap_or_default()),
                Some(Err(cause)) => match decoder.finish() {
                    none if none.is_empty() => {
                        return Some((Err(io::Error::other(cause)), (body, decoder)));
                    }
                    error => error,
                },
                None => decoder.finish(),
            };
            if !events.is_empty() {
                return Some((Ok(events), (body, decoder)));
            }
        }
        None
    }))
}
