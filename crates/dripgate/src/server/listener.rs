//! Accepts connections, and lets them finish at shutdown.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use dripgate_wire::error::{ApiError, Speaker};
use futures_util::FutureExt;
use http::HeaderValue;
use http::header::CONNECTION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::sync::CancellationToken;

use super::capped_reader::CappedReader;
use super::{Request, Response, Upload, reply};
use crate::supervisor::supervised;
use dripgate_config::Tls;

/// This many connections leave room for a full queue with 10,000 streams beside it.
const MAX_CONNECTIONS: usize = 32_768;
/// A request's headers may take this many bytes, and no more than this waits to be written.
const BUFFER_BYTES: usize = 32 << 10;
const BACKLOG: u32 = 4_096;
/// A TLS handshake or a request's headers may take this long, and so may the pause between
/// requests. It is longer than the minute for which load balancers keep an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
/// A caller who takes nothing of a reply for this long is cut off.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
}

/// A listener that is serving, and the means to stop it.
pub struct Server {
    /// Cancelling this token stops accepting, and closes each connection after its current request.
    draining: CancellationToken,
    /// Cancelling this token cuts the connections that are still open.
    abandoned: CancellationToken,
    task: tokio::task::JoinHandle<()>,
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<&Tls>) -> anyhow::Result<Listener> {
        let tls = tls.map(acceptor).transpose()?;
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket = listen().with_context(|| format!("cannot listen on {address}"))?;
        Ok(Listener { address: socket.local_addr()?, socket, tls })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub fn serve<H, F>(self, handler: H) -> Server
    where
        H: Fn(Request) -> F + Clone + Send + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let draining = CancellationToken::new();
        let abandoned = CancellationToken::new();
        let drain = draining.clone();
        let abandon = abandoned.clone();
        let task = tokio::spawn(supervised("listener", async move {
            let mut connections = JoinSet::new();
            drain.run_until_cancelled(self.accept(handler, &drain, &mut connections)).await;
            let finished = async { while connections.join_next().await.is_some() {} };
            abandon.run_until_cancelled(finished).await;
            connections.shutdown().await;
        }));
        Server { draining, abandoned, task }
    }

    async fn accept<H, F>(self, handler: H, drain: &CancellationToken, open: &mut JoinSet<()>)
    where
        H: Fn(Request) -> F + Clone + Send + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        loop {
            let accepted = self.socket.accept().await;
            while open.try_join_next().is_some() {}
            let tls = self.tls.clone();
            let drain = drain.child_token();
            match accepted {
                Ok((socket, _)) if open.len() < MAX_CONNECTIONS => {
                    open.spawn(serve_connection(socket, tls, handler.clone(), drain));
                }
                // A few connections over the limit are told why. Any beyond those are just closed.
                Ok((socket, _)) if open.len() < MAX_CONNECTIONS + BACKLOG as usize => {
                    open.spawn(serve_connection(socket, tls, refuse_over_limit, drain));
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", self.address);
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }
}

impl Server {
    /// Takes no more requests, and lets those under way finish, unless `deadline` completes first.
    pub async fn drain(mut self, deadline: impl Future<Output = ()>) {
        self.draining.cancel();
        tokio::select! {
            _ = &mut self.task => return,
            () = deadline => self.abandoned.cancel(),
        }
        let _ = self.task.await;
    }
}

async fn refuse_over_limit(_: Request) -> Response {
    let message = format!("dripgate has reached its limit of {MAX_CONNECTIONS} connections.");
    let error = ApiError { message, ..ApiError::overloaded() };
    let mut response = reply::error(&error, &reply::new_id("req"), Speaker::Gateway);
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn serve_connection<F: Future<Output = Response>>(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    handler: impl Fn(Request) -> F,
    drain: CancellationToken,
) {
    let _ = socket.set_nodelay(true);
    let mut socket = TimeoutWriter::new(socket);
    socket.set_timeout(Some(WRITE_TIMEOUT));
    let socket = Box::pin(socket);
    let Some(tls) = tls else { return serve_http(socket, handler, drain).await };
    // The future is boxed, so that connections without TLS do not carry room for it.
    Box::pin(async move {
        let handshake = tokio::time::timeout(HEAD_TIMEOUT, tls.accept(socket));
        if let Some(Ok(Ok(secured))) = drain.run_until_cancelled(handshake).await {
            serve_http(secured, handler, drain).await;
        }
    })
    .await;
}

async fn serve_http<F: Future<Output = Response>>(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    handler: impl Fn(Request) -> F,
    drain: CancellationToken,
) {
    // The future is boxed, or the connection would keep the handler's memory while its reply
    // streams.
    let service = service_fn(move |request| {
        Box::pin(handler(Upload::wrap(request))).map(Ok::<_, Infallible>)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    builder.max_buf_size(BUFFER_BYTES).max_header_size(BUFFER_BYTES);
    let socket = TokioIo::new(CappedReader::new(socket));
    let mut connection = pin!(builder.serve_connection(socket, service));
    // A connection's errors are its caller's doing, and end nothing but it.
    if drain.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

fn acceptor(Tls { cert, key }: &Tls) -> anyhow::Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(cert)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the PEM certificates in {}", cert.display()))?;
    let secret = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read the PEM private key in {}", key.display()))?;
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, secret)
        .with_context(|| format!("{} is no certificate for {}", cert.display(), key.display()))?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
