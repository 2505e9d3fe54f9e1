//! Puts the emulator's replies into the dialect of the platform that it stands for.

use std::io;
use std::sync::Arc;

use dripgate_wire::platform::{Inbound, Platform};
use futures_util::{StreamExt, future};
use http_body_util::{BodyExt, Either};

use crate::gate::Gate;
use crate::server::{Response, reply};

/// What a reply's wording may depend on.
pub(super) struct Occasion {
    pub platform: Platform,
    /// `None` unless the request is for a message or a count.
    pub route: Option<Inbound>,
    /// The quota that the request draws on, once its model is known.
    pub quota: String,
}

impl Occasion {
    pub async fn translate(self, response: Response, gate: &Arc<Gate>) -> Response {
        let Occasion { platform, route, quota } = self;
        if platform.capabilities().claude_api_dialect {
            return response;
        }
        let is_rewritten = !response.status().is_success()
            || route.as_ref().is_some_and(|route| platform.rewrites_reply(route.call));
        let mut response = match response.into_parts() {
            (head, Either::Left(whole)) if is_rewritten => {
                let Ok(body) = whole.collect().await;
                let mut response = http::Response::from_parts(head, body.to_bytes());
                platform.native_reply(&mut response, route.as_ref(), &quota);
                response.map(reply::whole)
            }
            (head, body) => Response::from_parts(head, body),
        };
        let Some(mut encoder) = platform.native_headers(response.headers_mut()) else {
            return response;
        };
        let (gate, began) = (gate.clone(), gate.clock.now());
        response.map(|body| {
            let frames = body.into_data_stream().map(move |events| {
                Ok(encoder.feed(&events.map_err(io::Error::other)?, gate.clock.now() - began))
            });
            // A ping makes no frame.
            reply::streamed(frames.filter(|f| future::ready(!matches!(f, Ok(f) if f.is_empty()))))
        })
    }
}
