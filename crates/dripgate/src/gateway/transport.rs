//! Carries a request to an upstream: over the network, or to the emulator inside this process.

use std::error::Error;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use dripgate_wire::error::ApiError;
use http::StatusCode;
use http::header::LOCATION;
use http_body_util::{BodyExt, Either};
use reqwest::{Client, ClientBuilder};
use url::Url;

use super::outbound::strip_hop;
use crate::clock::Clock;
use crate::credentials::Chains;
use crate::emulator::Emulator;
use crate::gate::Gate;
use crate::server::{Response, caller};
use dripgate_config::{Config, Role, Target, Upstream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The API itself gives up on an unstreamed reply after ten minutes.
const LONGEST_SILENCE: Duration = Duration::from_mins(15);
/// Under the minute after which load balancers close an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(50);

/// Each part is made when it is first needed.
#[derive(Default)]
pub(crate) struct Transport {
    /// For loopback, where proxy variables must not apply.
    direct: OnceLock<Result<Client, String>>,
    proxied: OnceLock<Result<Client, String>>,
    emulator: OnceLock<Result<Arc<Emulator>, String>>,
    chains: Chains,
}

/// No reply came.
pub(crate) enum Failure {
    /// The upstream never saw the request.
    Unreachable(String),
    Broken(String),
    Silent,
    /// A caller would follow it, and take a gateway key to another host.
    Redirected,
    /// The request cannot be put into the upstream's dialect, and was not sent.
    Unfit(ApiError),
}

impl Failure {
    pub fn error(&self, upstream: &Upstream) -> ApiError {
        let (status, what) = match self {
            Failure::Unfit(error) => return error.clone(),
            Failure::Unreachable(cause) => {
                (StatusCode::BAD_GATEWAY, format!("could not be reached: {cause}"))
            }
            Failure::Broken(cause) => (StatusCode::BAD_GATEWAY, format!("broke off: {cause}")),
            Failure::Redirected => {
                (StatusCode::BAD_GATEWAY, "answered with a redirect; check its url".into())
            }
            Failure::Silent => {
                (StatusCode::GATEWAY_TIMEOUT, format!("sent nothing for {LONGEST_SILENCE:?}"))
            }
        };
        ApiError::new(status, format!("dripgate's upstream {} {what}.", upstream.name))
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Failure {
        match error.without_url() {
            error if error.is_connect() => Failure::Unreachable(root_cause(&error)),
            error if error.is_timeout() => Failure::Silent,
            error => Failure::Broken(root_cause(&error)),
        }
    }
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl Transport {
    /// The request's URI is a path and a query.
    pub async fn send(
        &self,
        upstream: &Upstream,
        request: http::Request<reqwest::Body>,
    ) -> Result<Response, Failure> {
        let Target::Url(base) = &upstream.target else {
            let emulator = ready(&self.emulator, embedded_emulator)?;
            let whole =
                |body: reqwest::Body| Bytes::copy_from_slice(body.as_bytes().unwrap_or(&[]));
            return Ok(Box::pin(emulator.handle(request.map(|body| whole(body).into()))).await);
        };
        let client = match caller::is_loopback(base.host_str().unwrap_or_default()) {
            true => ready(&self.direct, || client(|| Client::builder().no_proxy()))?,
            false => ready(&self.proxied, || client(Client::builder))?,
        };
        let (head, body) = request.into_parts();
        let mut request = reqwest::Request::new(head.method, locate(base, &head.uri));
        (*request.headers_mut(), *request.body_mut()) = (head.headers, Some(body));
        if let Some(credentials) = self.chains.of(upstream) {
            Box::pin(credentials.authorize(&mut request)).await.map_err(|error| {
                // The cause may name files and roles, which are the operator's business.
                tracing::warn!("upstream {}: {error:#}", upstream.name);
                Failure::Unreachable(error.to_string())
            })?;
        }
        let mut response = http::Response::from(client.execute(request).await?);
        if response.status().is_redirection()
            && response.headers().contains_key(LOCATION)
            && !upstream.takes_callers_credential()
        {
            return Err(Failure::Redirected);
        }
        strip_hop(response.headers_mut());
        Ok(response.map(|body| {
            Either::Right(
                body.map_err(|error| io::Error::other(error.without_url())).boxed_unsync(),
            )
        }))
    }
}

fn ready<T>(
    part: &OnceLock<Result<T, String>>,
    make: impl FnOnce() -> anyhow::Result<T>,
) -> Result<&T, Failure> {
    let made = part.get_or_init(|| make().map_err(|error| format!("{error:#}")));
    made.as_ref().map_err(|cause| Failure::Unreachable(cause.clone()))
}

/// A bare container has no root certificates, and an upstream on plain HTTP needs none.
fn client(builder: fn() -> ClientBuilder) -> anyhow::Result<Client> {
    let client = tuned(builder()).build().or_else(|error| {
        tracing::warn!("no https upstream can be trusted: {}", root_cause(&error));
        tuned(builder().tls_certs_only([])).build()
    });
    Ok(client?)
}

fn tuned(builder: ClientBuilder) -> ClientBuilder {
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
        .read_timeout(LONGEST_SILENCE)
        .pool_idle_timeout(IDLE_TIMEOUT)
}

fn embedded_emulator() -> anyhow::Result<Arc<Emulator>> {
    let gate = Gate::open(Config::emulated(), Role::Emulator, Clock::system(), Vec::new())?;
    Ok(Arc::new(Emulator::new(gate, 0)))
}

/// Only the path and the query come from the caller, so no spelling of them can change the host.
fn locate(base: &Url, uri: &http::Uri) -> Url {
    let mut url = base.clone();
    url.set_path(&[base.path().trim_end_matches('/'), uri.path()].concat());
    url.set_query(uri.query());
    url
}
