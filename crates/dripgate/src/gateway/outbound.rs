//! A caller's request as an upstream is to see it. It stays the same, but for its credentials and
//! the headers that concern one connection.

use dripgate_config::Upstream;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, COOKIE, EXPECT, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::Either;
use secrecy::ExposeSecret;

use crate::server::{Body, Payload, reply};
use crate::transport::{Request, remove_hop_by_hop_headers};

/// These headers say who the caller is, so none of them goes out under the upstream's own key.
static IDENTITY_HEADERS: [HeaderName; 5] = [
    HeaderName::from_static("x-api-key"),
    AUTHORIZATION,
    COOKIE,
    HeaderName::from_static("api-key"),
    HeaderName::from_static("anthropic-workspace-id"),
];

/// The head of a caller's request, from which a request is built for each attempt.
pub(super) struct Outbound {
    head: Parts,
}

impl Outbound {
    pub fn new(mut head: Parts) -> Outbound {
        remove_hop_by_hop_headers(&mut head.headers);
        head.headers.remove(HOST);
        head.headers.remove(EXPECT);
        Outbound { head }
    }

    /// Returns the caller's headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    /// Builds a request whose reply the gateway will meter.
    pub fn metered(&self, upstream: &Upstream, payload: &Payload) -> Request {
        let mut request = self.build(upstream, reply::whole(payload.raw.clone()));
        // The tap reads gzip, but would be blind under another encoding that the caller may prefer.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        request
    }

    /// Builds a request whose reply passes to the caller unread.
    pub fn unmetered(&self, upstream: &Upstream, body: Body) -> Request {
        self.build(upstream, body)
    }

    fn build(&self, upstream: &Upstream, body: Body) -> Request {
        let mut head = self.head.clone();
        if !upstream.takes_callers_credential() {
            replace_credential(upstream, &mut head.headers);
        }
        if matches!(body, Either::Left(_)) {
            // The transport states the length of a whole body, which translation may yet change.
            head.headers.remove(CONTENT_LENGTH);
        }
        Request::from_parts(head, body)
    }
}

/// Takes the caller's identity out of `headers`, and puts in the upstream's key if it has one.
fn replace_credential(upstream: &Upstream, headers: &mut HeaderMap) {
    let provider = upstream.platform.provider();
    if provider.capabilities().claude_api_dialect {
        for name in &IDENTITY_HEADERS {
            headers.remove(name);
        }
    } else {
        *headers = provider.encode_request_headers(&upstream.address, headers);
    }
    if upstream.credential_chain().is_none() {
        let key = match &upstream.key {
            Some(key) => key.expose_secret(),
            // The embedded emulator takes any key, and makes an organization of each.
            None => &*upstream.name,
        };
        provider.set_key(headers, key);
    }
}
