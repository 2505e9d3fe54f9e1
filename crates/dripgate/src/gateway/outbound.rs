//! A caller's request as an upstream is to see it: the same, but for its credentials and the
//! headers that belong to one hop.

use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_LENGTH, COOKIE, EXPECT, HOST,
    PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER, TRANSFER_ENCODING, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use secrecy::ExposeSecret;

use crate::server::Payload;
use dripgate_config::Upstream;

static OF_ONE_HOP: [HeaderName; 9] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    TRAILER,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// Headers that say who the caller is. Under the upstream's own key, none of them may go.
static OF_THE_CALLER: [HeaderName; 5] = [
    HeaderName::from_static("x-api-key"),
    AUTHORIZATION,
    COOKIE,
    HeaderName::from_static("api-key"),
    HeaderName::from_static("anthropic-workspace-id"),
];

pub(super) struct Outbound(Parts);

impl Outbound {
    pub fn new(mut head: Parts) -> Outbound {
        strip_hop(&mut head.headers);
        head.headers.remove(HOST);
        head.headers.remove(EXPECT);
        Outbound(head)
    }

    /// The caller's headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.0.headers
    }

    pub fn metered(&self, upstream: &Upstream, payload: &Payload) -> http::Request<reqwest::Body> {
        let mut request = self.to(upstream, payload.raw.clone().into());
        request.headers_mut().remove(CONTENT_LENGTH);
        // The tap reads gzip, but would be blind under an encoding that the caller may prefer.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        request
    }

    pub fn unmetered(
        &self,
        upstream: &Upstream,
        body: reqwest::Body,
    ) -> http::Request<reqwest::Body> {
        let mut request = self.to(upstream, body);
        if request.body().as_bytes().is_some() {
            request.headers_mut().remove(CONTENT_LENGTH);
        }
        request
    }

    fn to(&self, upstream: &Upstream, body: reqwest::Body) -> http::Request<reqwest::Body> {
        let mut request = http::Request::from_parts(self.0.clone(), body);
        if upstream.takes_callers_credential() {
            return request;
        }
        let headers = request.headers_mut();
        match upstream.platform.capabilities().claude_api_dialect {
            true => OF_THE_CALLER.iter().for_each(|name| drop(headers.remove(name))),
            false => *headers = upstream.platform.request_headers(&upstream.site, headers),
        }
        if upstream.credential_chain().is_none() {
            // The embedded emulator takes any key, and makes an organization of each.
            let key = upstream.key.as_ref().map_or(&*upstream.name, |key| key.expose_secret());
            upstream.platform.set_key(headers, key);
        }
        request
    }
}

/// Removes the headers that concern one connection alone.
pub(super) fn strip_hop(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(|value| value.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii));
    let listed: Vec<HeaderName> = listed
        .filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"))
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .collect();
    OF_ONE_HOP.iter().chain(&listed).for_each(|name| drop(headers.remove(name)));
}
