//! The address of a fleet's shared store, as plain data that needs no client library.
//!
//! An address may hold passwords, so no error, `Display` or `Debug` here repeats its text.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

const EXPECTED: &str = "expected redis://HOST, redis+cluster://HOST,HOST or \
                        redis+sentinel://HOST,HOST/NAME, with rediss for TLS";
const SERVER_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// The value of `shared_state`: `SCHEME[+LAYOUT]://[USER:PASSWORD@]HOST[,HOST…][/PATH][?QUERY]`.
#[derive(Clone)]
pub struct StoreAddress {
    /// The address as it was written, by which a reload tells whether it has changed.
    text: SecretString,
    pub layout: StoreLayout,
    /// The servers to dial, at least one. Under Sentinel these are the sentinels.
    pub nodes: Vec<StoreNode>,
    /// The login to the servers that hold the data. Under Sentinel that is the primary.
    pub login: StoreLogin,
}

/// How the store's servers are arranged.
#[derive(Clone, Debug)]
pub enum StoreLayout {
    Standalone,
    Cluster,
    Sentinel {
        /// The name by which the sentinels know the primary.
        primary: String,
        /// The password of the sentinels themselves.
        password: Option<SecretString>,
    },
}

/// One server of the store, and the way to reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreNode {
    Tcp {
        host: String,
        port: u16,
    },
    Tls {
        host: String,
        port: u16,
        /// Whether the address ends in `#insecure`, which asks not to verify the certificate.
        insecure: bool,
    },
    Unix(PathBuf),
}

/// The user to log in as, and the database to select.
#[derive(Clone, Debug, Default)]
pub struct StoreLogin {
    pub username: Option<String>,
    pub password: Option<SecretString>,
    pub database: i64,
}

impl FromStr for StoreAddress {
    type Err = &'static str;

    /// A URL has only one host, so the text is split here and each host is parsed as a URL.
    fn from_str(text: &str) -> Result<StoreAddress, Self::Err> {
        let (scheme, rest) = text.split_once("://").ok_or(EXPECTED)?;
        let (scheme, layout_name) = scheme.split_once('+').unwrap_or((scheme, ""));
        let (user_info, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (rest, fragment) = rest.split_at(rest.find('#').unwrap_or(rest.len()));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (layout, database) = parse_layout(layout_name, path, query)?;
        if matches!(layout, StoreLayout::Standalone) && hosts.contains(',') {
            return Err("several hosts need redis+cluster:// or redis+sentinel://");
        }
        // Generated passwords often hold these characters, and people paste them unencoded.
        let user_info = user_info.replace('/', "%2F").replace('?', "%3F").replace('#', "%23");

        let mut nodes = Vec::new();
        let mut first_login = None;
        for host in hosts.split(',') {
            let lacks_port = host.ends_with(']') || !host.contains(':');
            let mut host = host.trim().to_owned();
            if lacks_port && matches!(layout, StoreLayout::Sentinel { .. }) {
                host = format!("{host}:{SENTINEL_PORT}");
            }
            let url = Url::parse(&format!("{scheme}://{user_info}@{host}/{database}{fragment}"));
            let url = url.map_err(|_| EXPECTED)?;
            nodes.push(parse_node(&url).ok_or(EXPECTED)?);
            first_login.get_or_insert(parse_login(&url).ok_or(EXPECTED)?);
        }
        let login = first_login.unwrap_or_default();
        Ok(StoreAddress { text: text.into(), layout, nodes, login })
    }
}

/// Returns the layout, and the part of `path` that is left to number a database.
fn parse_layout<'a>(
    name: &str,
    path: &'a str,
    query: &str,
) -> Result<(StoreLayout, &'a str), &'static str> {
    let mut password = None;
    // A `+` in a password is a plus, though in a form it would be a space.
    for (key, value) in form_urlencoded::parse(query.replace('+', "%2B").as_bytes()) {
        if name != "sentinel" || key != "sentinel_password" {
            return Err("the only parameter is `sentinel_password`, for redis+sentinel://");
        }
        password = Some(value.into_owned().into());
    }
    let (first_segment, rest) = path.split_once('/').unwrap_or((path, ""));
    match name {
        "" => Ok((StoreLayout::Standalone, path)),
        "cluster" if matches!(first_segment, "" | "0") && rest.is_empty() => {
            Ok((StoreLayout::Cluster, ""))
        }
        "cluster" => Err("a cluster has only database 0"),
        "sentinel" if first_segment.is_empty() => {
            Err("expected the primary's name: redis+sentinel://HOST/NAME")
        }
        "sentinel" => {
            Ok((StoreLayout::Sentinel { primary: first_segment.to_owned(), password }, rest))
        }
        _ => Err(EXPECTED),
    }
}

fn parse_node(url: &Url) -> Option<StoreNode> {
    if url.scheme() == "unix" && cfg!(unix) {
        return url.to_file_path().ok().map(StoreNode::Unix);
    }
    let host = match url.host()? {
        // A resolver takes an IPv6 address without the brackets that a URL puts around it.
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    // A server can listen on a wildcard address, but a client cannot dial one.
    if host == "0.0.0.0" || host == "::" {
        return None;
    }
    let port = url.port().unwrap_or(SERVER_PORT);
    match url.scheme() {
        "redis" | "valkey" => Some(StoreNode::Tcp { host, port }),
        "rediss" | "valkeys" => match url.fragment() {
            None => Some(StoreNode::Tls { host, port, insecure: false }),
            Some("insecure") => Some(StoreNode::Tls { host, port, insecure: true }),
            Some(_) => None,
        },
        _ => None,
    }
}

fn parse_login(url: &Url) -> Option<StoreLogin> {
    let mut login = StoreLogin::default();
    // The path of a socket's URL is the socket, so it cannot number a database.
    if url.scheme() == "unix" {
        return Some(login);
    }
    let decode = |text| percent_decode_str(text).decode_utf8().ok().map(String::from);
    if !url.username().is_empty() {
        login.username = Some(decode(url.username())?);
    }
    if let Some(password) = url.password() {
        login.password = Some(decode(password)?.into());
    }
    let database = url.path().trim_matches('/');
    if !database.is_empty() {
        login.database = database.parse().ok()?;
    }
    Some(login)
}

impl PartialEq for StoreAddress {
    fn eq(&self, other: &StoreAddress) -> bool {
        self.text.expose_secret() == other.text.expose_secret()
    }
}

/// An address is shown as its nodes alone, so that it is safe to log.
impl fmt::Display for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes: Vec<String> = self.nodes.iter().map(StoreNode::to_string).collect();
        f.write_str(&nodes.join(","))
    }
}

impl fmt::Debug for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for StoreNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            StoreNode::Tcp { host, port } | StoreNode::Tls { host, port, .. } => {
                write!(f, "{host}:{port}")
            }
            StoreNode::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_be_pasted_or_encoded() {
        for password in ["a/b?c#d@e+f=", "a%2Fb%3Fc%23d%40e%2Bf%3D"] {
            let address: StoreAddress = format!("rediss://me:{password}@db/2").parse().unwrap();
            let login = &address.login;
            assert_eq!(login.username.as_deref(), Some("me"));
            assert_eq!(login.password.as_ref().unwrap().expose_secret(), "a/b?c#d@e+f=");
            assert_eq!(login.database, 2);
            assert_eq!(format!("{address:?}"), "db:6379");
            assert!(!format!("{login:?}").contains("a/b"));
        }
    }

    #[test]
    fn sentinels_have_their_own_port_and_password() {
        let text = "valkey+sentinel://:one@a,b:7/main/3?sentinel_password=t+wo";
        let address: StoreAddress = text.parse().unwrap();
        assert_eq!(address.to_string(), "a:26379,b:7");
        assert_eq!(address.login.database, 3);
        let StoreLayout::Sentinel { primary, password } = address.layout else { panic!() };
        assert_eq!(primary, "main");
        assert_eq!(password.unwrap().expose_secret(), "t+wo");
    }

    #[test]
    fn the_scheme_says_how_a_node_is_reached() {
        let node = |text: &str| text.parse::<StoreAddress>().unwrap().nodes.remove(0);
        let tls = |insecure| StoreNode::Tls { host: "db".into(), port: 6379, insecure };
        assert_eq!(node("REDIS://[::1]:7"), StoreNode::Tcp { host: "::1".into(), port: 7 });
        assert_eq!(node("valkeys://db"), tls(false));
        assert_eq!(node("rediss://db/#insecure"), tls(true));
        assert_eq!(node("rediss+cluster://db,other#insecure"), tls(true));
        assert_eq!(node("rediss+sentinel://db:6379/main#insecure"), tls(true));
        #[cfg(unix)]
        assert_eq!(node("unix://localhost/run/db.sock"), StoreNode::Unix("/run/db.sock".into()));
    }

    #[test]
    fn a_wrong_address_is_refused() {
        let wrong = "db:6379 http://db redis:// redis://me:secret redis://a,b redis://db/x \
                     redis+cluster://a/1 redis+sentinel://a redis+ring://a redis://db?tls=1 \
                     redis://0.0.0.0 redis://[::] rediss://db/#other redis://:%ff@db";
        for text in wrong.split(' ') {
            assert!(text.parse::<StoreAddress>().is_err(), "{text}");
        }
    }
}
