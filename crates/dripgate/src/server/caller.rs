//! What a request's head says about who sent it, and where to.

use std::net::IpAddr;

use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::request::Parts;
use http::uri::Authority;

use dripgate_config::KeyDigest;

const MAX_QUOTED_PATH: usize = 200;

/// The keys that a request presents. Some clients send one in each header.
pub type Keys = [Option<KeyDigest>; 2];

pub fn keys(headers: &HeaderMap) -> Keys {
    let api_key = headers.get("x-api-key").map(|value| value.as_bytes());
    [api_key, authorization(headers, "bearer")]
        .map(|key| key.filter(|key| !key.is_empty()).map(KeyDigest::of))
}

/// Returns what follows `scheme` in the `Authorization` header.
pub fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a [u8]> {
    let (given, rest) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(scheme.len())?;
    let matches = given.eq_ignore_ascii_case(scheme.as_bytes()) && rest.starts_with(b" ");
    matches.then(|| rest.trim_ascii())
}

/// Names a request's method and path for an error. The query is left out, since it may hold a key.
pub fn describe_route(head: &Parts) -> String {
    format!("{} {:.MAX_QUOTED_PATH$}", head.method, head.uri.path())
}

/// Tells whether a web page may have made this request, directly or through a DNS name that was
/// rebound to loopback.
pub fn could_be_forged(headers: &HeaderMap) -> bool {
    headers.contains_key(ORIGIN)
        || headers.contains_key("sec-fetch-site")
        || has_foreign_host(headers)
}

/// Tells whether the `Host` header names anything but loopback.
pub fn has_foreign_host(headers: &HeaderMap) -> bool {
    headers.get(HOST).is_some_and(|host| {
        !Authority::try_from(host.as_bytes()).is_ok_and(|host| is_loopback(host.host()))
    })
}

/// Tells whether `host`, which is a name or an address as a URL spells it, is this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}
