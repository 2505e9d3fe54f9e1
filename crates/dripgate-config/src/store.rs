//! Where a fleet's store is. Nothing here ever shows a password, in an error or otherwise.

use std::fmt;
use std::str::FromStr;

use redis::io::tcp::TcpSettings;
use redis::{ConnectionInfo, IntoConnectionInfo};

const EXPECTED: &str = "expected redis://HOST, redis+cluster://HOST,HOST or \
                        redis+sentinel://HOST,HOST/NAME, with rediss for TLS";

#[derive(Clone)]
pub struct StoreAddress {
    text: String,
    pub layout: StoreLayout,
    /// Never empty. Under Sentinel, they have the login and the database of the primary.
    pub nodes: Vec<ConnectionInfo>,
}

#[derive(Clone)]
pub enum StoreLayout {
    Standalone,
    Cluster,
    Sentinel { primary: String, password: Option<String> },
}

impl FromStr for StoreAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<StoreAddress, Self::Err> {
        let (scheme, rest) = text.split_once("://").ok_or(EXPECTED)?;
        let (scheme, layout) = scheme.split_once('+').unwrap_or((scheme, ""));
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (layout, database) = layout_of(layout, path, query)?;
        if matches!(layout, StoreLayout::Standalone) && hosts.contains(',') {
            return Err("several hosts need redis+cluster:// or redis+sentinel://");
        }
        // Generated passwords often hold these, and are pasted as they are.
        let login = login.replace('/', "%2F").replace('?', "%3F").replace('#', "%23");
        let node = |host: &str| {
            let lacks_port = host.ends_with(']') || !host.contains(':');
            let is_sentinel = matches!(layout, StoreLayout::Sentinel { .. });
            let port = if is_sentinel && lacks_port { ":26379" } else { "" };
            let url = format!("{scheme}://{login}@{}{port}/{database}", host.trim());
            let node = url.into_connection_info().map_err(|_| EXPECTED)?;
            Ok(node.set_tcp_settings(tcp_settings()))
        };
        let nodes = hosts.split(',').map(node).collect::<Result<_, Self::Err>>()?;
        Ok(StoreAddress { text: text.to_owned(), layout, nodes })
    }
}

/// The layout, and the part of `path` that numbers a database.
fn layout_of<'a>(
    name: &str,
    path: &'a str,
    query: &str,
) -> Result<(StoreLayout, &'a str), &'static str> {
    let mut password = None;
    for (key, value) in form_urlencoded::parse(query.replace('+', "%2B").as_bytes()) {
        if (name, &*key) != ("sentinel", "sentinel_password") {
            return Err("the only parameter is `sentinel_password`, for redis+sentinel://");
        }
        password = Some(value.into_owned());
    }
    match (name, path.split_once('/').unwrap_or((path, ""))) {
        ("", _) => Ok((StoreLayout::Standalone, path)),
        ("cluster", ("" | "0", "")) => Ok((StoreLayout::Cluster, "")),
        ("cluster", _) => Err("a cluster has only database 0"),
        ("sentinel", ("", _)) => Err("expected the primary's name: redis+sentinel://HOST/NAME"),
        ("sentinel", (primary, database)) => {
            Ok((StoreLayout::Sentinel { primary: primary.to_owned(), password }, database))
        }
        _ => Err(EXPECTED),
    }
}

pub fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

impl PartialEq for StoreAddress {
    fn eq(&self, other: &StoreAddress) -> bool {
        self.text == other.text
    }
}

/// The hosts alone.
impl fmt::Display for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.nodes.iter().map(|node| node.addr().to_string()).collect();
        f.write_str(&hosts.join(","))
    }
}

impl fmt::Debug for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_be_pasted_or_encoded() {
        for password in ["a/b?c#d@e+f=", "a%2Fb%3Fc%23d%40e%2Bf%3D"] {
            let address: StoreAddress = format!("rediss://me:{password}@db/2").parse().unwrap();
            let login = address.nodes[0].redis_settings();
            assert_eq!((login.username(), login.password()), (Some("me"), Some("a/b?c#d@e+f=")));
            assert_eq!((format!("{address:?}").as_str(), login.db()), ("db:6379", 2));
        }
    }

    #[test]
    fn sentinels_have_their_own_port_and_password() {
        let text = "valkey+sentinel://:one@a,b:7/main/3?sentinel_password=t+wo";
        let address: StoreAddress = text.parse().unwrap();
        assert_eq!(address.to_string(), "a:26379,b:7");
        assert_eq!(address.nodes[0].redis_settings().db(), 3);
        let StoreLayout::Sentinel { primary, password } = address.layout else { panic!() };
        assert_eq!((primary.as_str(), password.as_deref()), ("main", Some("t+wo")));
    }

    #[test]
    fn a_wrong_address_is_refused() {
        let wrong = "db:6379 http://db redis:// redis://me:secret redis://a,b redis://db/x \
                     redis+cluster://a/1 redis+sentinel://a redis+ring://a redis://db?tls=1";
        for text in wrong.split(' ') {
            assert!(text.parse::<StoreAddress>().is_err(), "{text}");
        }
    }
}
