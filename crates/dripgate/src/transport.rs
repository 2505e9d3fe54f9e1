//! Carries a request to an upstream, over the network or inside this process.
//!
//! To the rest of the program, an upstream is a service from a [`Request`] to a [`Response`]. The
//! HTTP client's own types stay in this file.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use dripgate_config::{Target, Upstream};
use dripgate_wire::error::ApiError;
use futures_util::future::BoxFuture;
use http::header::{
    CONNECTION, LOCATION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER, TRANSFER_ENCODING,
    UPGRADE,
};
use http::{HeaderMap, HeaderName, StatusCode};
use http_body_util::{BodyExt, Either};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use reqwest::{Client, ClientBuilder};
use url::Url;

use crate::credentials::{CredentialCache, UnsignedRequest};
use crate::server::{Body, Response, caller, reply};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// This is longer than the ten minutes after which the API gives up on an unstreamed reply.
const READ_TIMEOUT: Duration = Duration::from_mins(15);
/// This is shorter than the minute after which load balancers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// These headers concern one connection alone, so a proxy must not forward them.
static HOP_BY_HOP_HEADERS: [HeaderName; 9] = [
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

/// A request to an upstream. Its URI is only a path and a query.
pub type Request = http::Request<Body>;

/// An upstream that runs inside this process.
pub trait LocalUpstream: Send + Sync {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Failure>>;
}

/// Why no reply came.
pub enum Failure {
    /// The upstream never saw the request.
    Unreachable(String),
    /// The connection broke after the request may have arrived.
    Broken(String),
    /// The upstream sent nothing for [`READ_TIMEOUT`].
    TimedOut,
    /// The reply was a redirect. A caller would follow it, and take its key to another host.
    Redirected,
    /// The request cannot be put into the upstream's dialect, and was not sent.
    Untranslatable(ApiError),
}

impl Failure {
    /// Words the failure for the caller.
    pub fn error(&self, upstream: &Upstream) -> ApiError {
        let what_happened = match self {
            Failure::Untranslatable(error) => return error.clone(),
            Failure::Unreachable(cause) => format!("could not be reached: {cause}"),
            Failure::Broken(cause) => format!("broke off: {cause}"),
            Failure::Redirected => "answered with a redirect; check its url".to_owned(),
            Failure::TimedOut => format!("sent nothing for {READ_TIMEOUT:?}"),
        };
        let status = match self {
            Failure::TimedOut => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::BAD_GATEWAY,
        };
        ApiError::new(status, format!("dripgate's upstream {} {what_happened}.", upstream.name))
    }

    fn of_client(error: reqwest::Error) -> Failure {
        // The caller sees the message, and the upstream's address is the operator's business.
        let error = error.without_url();
        if error.is_connect() {
            Failure::Unreachable(root_cause(&error))
        } else if error.is_timeout() {
            Failure::TimedOut
        } else {
            Failure::Broken(root_cause(&error))
        }
    }
}

/// Returns the message of the innermost error, which is the one that says what went wrong.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The connections to all upstreams. Each client is built when it is first needed, because loading
/// root certificates is slow. The default transport reaches only upstreams that have a URL.
#[derive(Default)]
pub struct Transport {
    /// This client serves loopback, where proxy variables must not apply.
    direct: OnceLock<Result<Client, String>>,
    proxied: OnceLock<Result<Client, String>>,
    emulator: Option<Box<dyn LocalUpstream>>,
    credentials: CredentialCache,
}

impl Transport {
    /// Makes a transport on which `emulator` answers for the upstreams whose target is the
    /// emulator.
    pub fn with_emulator(emulator: impl LocalUpstream + 'static) -> Transport {
        Transport { emulator: Some(Box::new(emulator)), ..Transport::default() }
    }

    /// Sends `request`, and returns as soon as the reply's headers have come.
    pub async fn send(&self, upstream: &Upstream, request: Request) -> Result<Response, Failure> {
        let Target::Url(base) = &upstream.target else {
            return match &self.emulator {
                Some(emulator) => emulator.call(request).await,
                None => Err(Failure::Unreachable("no emulator runs in this process".to_owned())),
            };
        };
        let client = self.client_for(base)?;
        let mut request = client_request(base, request);
        if upstream.credential_chain().is_some() {
            // The future is boxed, so that requests with a key do not carry room for it.
            Box::pin(self.authorize(upstream, &mut request)).await?;
        }
        let response = client.execute(request).await.map_err(Failure::of_client)?;
        let mut response = http::Response::from(response);
        if response.status().is_redirection()
            && response.headers().contains_key(LOCATION)
            && !upstream.takes_callers_credential()
        {
            return Err(Failure::Redirected);
        }
        remove_hop_by_hop_headers(response.headers_mut());
        Ok(response.map(|body| {
            let body = body.map_err(|error| io::Error::other(error.without_url()));
            Either::Right(body.boxed_unsync())
        }))
    }

    fn client_for(&self, base: &Url) -> Result<&Client, Failure> {
        let client = if caller::is_loopback(base.host_str().unwrap_or_default()) {
            self.direct.get_or_init(|| build_client(|| Client::builder().no_proxy()))
        } else {
            self.proxied.get_or_init(|| build_client(Client::builder))
        };
        client.as_ref().map_err(|cause| Failure::Unreachable(cause.clone()))
    }

    /// Adds the headers from the upstream's credential chain. They may sign the request, so it must
    /// not change afterwards.
    async fn authorize(
        &self,
        upstream: &Upstream,
        request: &mut reqwest::Request,
    ) -> Result<(), Failure> {
        let unsigned = UnsignedRequest {
            method: request.method(),
            url: request.url(),
            headers: request.headers(),
            body: request.body().and_then(reqwest::Body::as_bytes).unwrap_or_default(),
        };
        let proof = self.credentials.headers_for(upstream, unsigned).await.map_err(|error| {
            // The causes may name files and roles, so they go to the log and not to the caller.
            tracing::warn!("upstream {}: {error:#}", upstream.name);
            Failure::Unreachable(error.to_string())
        })?;
        request.headers_mut().extend(proof);
        Ok(())
    }
}

/// Removes the standard hop-by-hop headers, and those that the `Connection` header lists.
pub fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    let mut listed = Vec::new();
    for value in headers.get_all(CONNECTION) {
        for name in value.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
            // Nearly every message lists `keep-alive`, and skipping it saves an allocation.
            if !name.eq_ignore_ascii_case(b"keep-alive") {
                listed.extend(HeaderName::from_bytes(name).ok());
            }
        }
    }
    for name in HOP_BY_HOP_HEADERS.iter().chain(&listed) {
        headers.remove(name);
    }
}

/// A bare container has no root certificates. An upstream on unencrypted HTTP needs none, so the
/// client is then built without them.
fn build_client(builder: fn() -> ClientBuilder) -> Result<Client, String> {
    let client = configure(builder()).build().or_else(|error| {
        tracing::warn!("no https upstream can be trusted: {}", root_cause(&error));
        configure(builder().tls_certs_only([])).build()
    });
    client.map_err(|error| format!("{:#}", anyhow::Error::from(error)))
}

fn configure(builder: ClientBuilder) -> ClientBuilder {
    builder
        // A redirect would carry the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        // Bytes pass through untouched, whichever features another crate has turned on.
        .no_gzip()
        .no_brotli()
        .no_zstd()
        .no_deflate()
        // Under HTTP/2, a few callers who stop reading would stall everyone's connection.
        .http1_only()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT)
}

fn client_request(base: &Url, request: Request) -> reqwest::Request {
    let (head, body) = request.into_parts();
    // Only the path and the query come from the caller, so no spelling of them can change the host.
    let mut url = base.clone();
    url.set_path(&[base.path().trim_end_matches('/'), head.uri.path()].concat());
    url.set_query(head.uri.query());

    let mut request = reqwest::Request::new(head.method, url);
    *request.headers_mut() = head.headers;
    *request.body_mut() = Some(match body {
        Either::Left(whole) => reply::bytes_of(whole).into(),
        Either::Right(stream) => reqwest::Body::wrap(SyncBody(Mutex::new(stream))),
    });
    request
}

/// The client wants a body that is `Sync`, which a boxed stream is not.
struct SyncBody<B>(Mutex<B>);

impl<B: hyper::body::Body<Data = Bytes> + Unpin> hyper::body::Body for SyncBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        Pin::new(self.get_mut().0.get_mut()).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}
