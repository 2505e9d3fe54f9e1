//! The connection to the store, and its replacement when it breaks.
//!
//! All calls share one connection. A call that finds it broken says so and waits, one background task
//! dials a new one, and the call is sent again until its deadline. Connections are numbered, so that
//! many calls which fail on the same one cause only one new dial.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use redis::aio::MultiplexedConnection;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue,
    InfoDict, IntoConnectionInfo, RedisConnectionInfo, RedisError, RedisResult, ServerErrorKind,
    TlsMode, cmd,
};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use dripgate_config::{StoreAddress, StoreLayout, StoreLogin, StoreNode};

use crate::supervisor::supervised;

/// A failed call waits at most this long for a new connection before it is sent again.
const RESEND_AFTER: Duration = Duration::from_millis(50);
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILED_DIAL: Duration = Duration::from_millis(200);
/// The shortest time between two new connections to a single server.
const PAUSE_AFTER_DIAL: Duration = Duration::from_millis(5);
/// A cluster's client mends its own connections, and needs replacing only when a node falls silent.
const PAUSE_AFTER_CLUSTER_DIAL: Duration = Duration::from_secs(1);
/// The scripts need the `#!lua` line, which came with this major version.
const OLDEST_VERSION: u32 = 7;

pub struct Store {
    pub address: StoreAddress,
    /// The longest that a call takes, resends included. A connection that leaves a call unanswered
    /// for half of this time is replaced.
    timeout: Duration,
    current: watch::Receiver<NumberedConnection>,
    /// The highest number of a connection that has failed.
    last_broken: watch::Sender<u64>,
    /// Why the broken connection cannot be replaced, for as long as it cannot.
    dial_failure: watch::Receiver<Option<RedisError>>,
    _reconnect_task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct NumberedConnection {
    number: u64,
    connection: Connection,
}

#[derive(Clone)]
enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

pub struct Script {
    source: String,
    hash: String,
}

pub(super) type LazyScript = LazyLock<Script>;

impl Script {
    pub fn new(source: &str) -> Script {
        Script { source: source.to_owned(), hash: redis::Script::new(source).get_hash().to_owned() }
    }
}

impl Store {
    pub async fn open(address: &StoreAddress, timeout: Duration) -> anyhow::Result<Store> {
        let cannot = || format!("cannot use the `shared_state` at {address}");
        let mut first = dial(address).await.map_err(without_causes).with_context(cannot)?;
        first.check_server().await.with_context(cannot)?;
        let (current_sender, current) =
            watch::channel(NumberedConnection { number: 1, connection: first });
        let (last_broken, broken_receiver) = watch::channel(0);
        let (failure_sender, dial_failure) = watch::channel(None);
        let task = reconnect(address.clone(), current_sender, broken_receiver, failure_sender);
        Ok(Store {
            address: address.clone(),
            timeout,
            current,
            last_broken,
            dial_failure,
            _reconnect_task: AbortOnDropHandle::new(tokio::spawn(supervised("reconnect", task))),
        })
    }

    /// Sends a command. It may run more than once, and it may have run even if this fails.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> anyhow::Result<T> {
        self.send_until(command, Instant::now() + self.timeout).await.map_err(without_causes)
    }

    /// As [`Store::query`], for a script with one argument.
    pub async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[String],
        argument: &[u8],
    ) -> anyhow::Result<T> {
        let deadline = Instant::now() + self.timeout;
        let call = |verb, script: &str| {
            let mut command = cmd(verb);
            command.arg(script).arg(keys.len()).arg(keys).arg(argument);
            command
        };
        // The script is sent when it is found missing. Loading it ahead would need every shard up.
        match self.send_until(&call("EVALSHA", &script.hash), deadline).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.send_until(&call("EVAL", &script.source), deadline).await
            }
            outcome => outcome,
        }
        .map_err(without_causes)
    }

    async fn send_until<T: FromRedisValue>(
        &self,
        command: &Cmd,
        deadline: Instant,
    ) -> RedisResult<T> {
        let mut current = self.current.clone();
        loop {
            let NumberedConnection { number, mut connection } = current.borrow_and_update().clone();
            let attempt_deadline = deadline.min(Instant::now() + self.timeout / 2);
            let attempt = timeout_at(attempt_deadline, connection.query(command)).await;
            let error = match attempt.unwrap_or_else(|_| Err(timed_out())) {
                Err(error) if calls_for_another_connection(&error) => error,
                outcome => return outcome,
            };
            self.last_broken.send_modify(|last_broken| *last_broken = number.max(*last_broken));
            let resend_at = deadline.min(Instant::now() + RESEND_AFTER);
            let _ = timeout_at(resend_at, current.changed()).await;
            if Instant::now() >= deadline {
                // The old connection only says "broken pipe". The dial's error says why it stays so.
                return Err(self.dial_failure.borrow().clone().unwrap_or(error));
            }
        }
    }
}

/// A server that has become read-only is no longer the primary.
fn calls_for_another_connection(error: &RedisError) -> bool {
    error.is_io_error()
        || error.is_unrecoverable_error()
        || error.kind() == ErrorKind::Server(ServerErrorKind::ReadOnly)
}

fn timed_out() -> RedisError {
    std::io::Error::new(std::io::ErrorKind::TimedOut, "no answer in time").into()
}

/// Keeps only an error's own text, without a final stop. The client's errors repeat their causes.
fn without_causes(error: RedisError) -> anyhow::Error {
    anyhow!("{}", error.to_string().trim_end_matches('.'))
}

/// Replaces the `current` connection whenever a call reports it broken. Only this task dials, so a
/// shard that is slow to fail holds up no call to another.
async fn reconnect(
    address: StoreAddress,
    current: watch::Sender<NumberedConnection>,
    mut last_broken: watch::Receiver<u64>,
    dial_failure: watch::Sender<Option<RedisError>>,
) {
    let pause = match address.layout {
        StoreLayout::Cluster => PAUSE_AFTER_CLUSTER_DIAL,
        StoreLayout::Standalone | StoreLayout::Sentinel { .. } => PAUSE_AFTER_DIAL,
    };
    let mut number = current.borrow().number;
    while last_broken.wait_for(|&broken| broken == number).await.is_ok() {
        match dial(&address).await {
            Ok(connection) => {
                number += 1;
                dial_failure.send_replace(None);
                current.send_replace(NumberedConnection { number, connection });
                sleep(pause).await;
            }
            Err(error) => {
                dial_failure.send_replace(Some(error));
                sleep(PAUSE_AFTER_FAILED_DIAL).await;
            }
        }
    }
}

async fn dial(address: &StoreAddress) -> RedisResult<Connection> {
    let connect = async {
        let client = match &address.layout {
            StoreLayout::Cluster => return dial_cluster(address).await,
            StoreLayout::Standalone => {
                Client::open(connection_info(&address.nodes[0], &address.login)?)?
            }
            StoreLayout::Sentinel { primary, password } => {
                find_primary(address, primary, password.as_ref()).await?
            }
        };
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        client.get_multiplexed_async_connection_with_config(&config).await.map(Connection::Single)
    };
    timeout(DIAL_TIMEOUT, connect).await.unwrap_or_else(|_| Err(timed_out()))
}

async fn dial_cluster(address: &StoreAddress) -> RedisResult<Connection> {
    let nodes = connection_infos(&address.nodes, &address.login)?;
    let builder = ClusterClient::builder(nodes).tcp_settings(tcp_settings());
    let client = builder.retries(4).min_retry_wait(5).max_retry_wait(50).build()?;
    client.get_async_connection().await.map(Connection::Cluster)
}

/// Asks the sentinels at `address` where the primary called `name` is.
async fn find_primary(
    address: &StoreAddress,
    name: &str,
    sentinel_password: Option<&SecretString>,
) -> RedisResult<Client> {
    let mut primary = SentinelNodeConnectionInfo::default()
        .set_redis_connection_info(redis_settings(&address.login))
        .set_tcp_settings(tcp_settings());
    if matches!(address.nodes[0], StoreNode::Tls { .. }) {
        primary = primary.set_tls_mode(TlsMode::Secure);
    }
    let sentinel_login =
        StoreLogin { password: sentinel_password.cloned(), ..StoreLogin::default() };
    let sentinels = connection_infos(&address.nodes, &sentinel_login)?;
    Sentinel::build(sentinels)?.async_master_for(name, Some(&primary)).await
}

fn connection_infos(nodes: &[StoreNode], login: &StoreLogin) -> RedisResult<Vec<ConnectionInfo>> {
    nodes.iter().map(|node| connection_info(node, login)).collect()
}

/// Puts a node and a login from the configuration into the client library's terms.
fn connection_info(node: &StoreNode, login: &StoreLogin) -> RedisResult<ConnectionInfo> {
    let address = match node.clone() {
        StoreNode::Tcp { host, port } => ConnectionAddr::Tcp(host, port),
        StoreNode::Tls { host, port, insecure } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params: None }
        }
        StoreNode::Unix(path) => ConnectionAddr::Unix(path),
    };
    let info = address.into_connection_info()?;
    Ok(info.set_redis_settings(redis_settings(login)).set_tcp_settings(tcp_settings()))
}

fn redis_settings(login: &StoreLogin) -> RedisConnectionInfo {
    let mut settings = RedisConnectionInfo::default().set_db(login.database);
    if let Some(username) = &login.username {
        settings = settings.set_username(username);
    }
    if let Some(password) = &login.password {
        settings = settings.set_password(password.expose_secret());
    }
    settings
}

/// Calls to the store are small and waited for, so Nagle's algorithm would only delay them.
fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

impl Connection {
    async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> RedisResult<T> {
        match self {
            Connection::Single(connection) => command.query_async(connection).await,
            Connection::Cluster(connection) => command.query_async(connection).await,
        }
    }

    /// Refuses a server of the wrong kind or version, which would otherwise fail obscurely or later.
    async fn check_server(&mut self) -> anyhow::Result<()> {
        let Connection::Single(connection) = self else { return Ok(()) };
        let mut command = cmd("INFO");
        let answer = timeout(DIAL_TIMEOUT, command.arg("server").query_async(connection)).await;
        let info: InfoDict = match answer {
            Ok(Ok(info)) => info,
            // The store's user may not be allowed to run INFO.
            Ok(Err(_)) => return Ok(()),
            Err(_) => return Err(without_causes(timed_out())),
        };
        let mode = info.get::<String>("redis_mode").or_else(|| info.get("server_mode"));
        if let Some(mode @ ("cluster" | "sentinel")) = mode.as_deref() {
            bail!("the server runs in {mode} mode; begin the address with redis+{mode}://");
        }
        let version: String = info.get("redis_version").unwrap_or_default();
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        if major.is_some_and(|major| major < OLDEST_VERSION) {
            bail!("the server has version {version}, and {OLDEST_VERSION}.0 or later is needed");
        }
        Ok(())
    }
}
