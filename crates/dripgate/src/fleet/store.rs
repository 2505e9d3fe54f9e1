//! The connection to the store, and its replacement when it breaks.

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

const RESEND_AFTER: Duration = Duration::from_millis(50);
const LONGEST_DIAL: Duration = Duration::from_secs(5);
const REDIAL_AFTER: Duration = Duration::from_millis(200);

pub struct Store {
    pub address: StoreAddress,
    /// The longest that a call takes, resends included. A connection that leaves a call unanswered
    /// for half of this time is replaced.
    timeout: Duration,
    /// With its number.
    connection: watch::Receiver<(u64, Connection)>,
    /// The highest number of a connection that has failed.
    broken: watch::Sender<u64>,
    /// Why that one cannot be replaced, for as long as it cannot.
    dial_failure: watch::Receiver<Option<RedisError>>,
    _keeper: AbortOnDropHandle<()>,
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
        let mut first = dial(address).await.map_err(plain).with_context(cannot)?;
        first.inspect().await.with_context(cannot)?;
        let ((replace, connection), (broken, failures)) =
            (watch::channel((1, first)), watch::channel(0));
        let (note, dial_failure) = watch::channel(None);
        let keeper = tokio::spawn(keep_connected(address.clone(), replace, failures, note));
        Ok(Store {
            address: address.clone(),
            timeout,
            connection,
            broken,
            dial_failure,
            _keeper: AbortOnDropHandle::new(keeper),
        })
    }

    /// The command may run more than once, and also if this fails.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> anyhow::Result<T> {
        self.insist(command, Instant::now() + self.timeout).await.map_err(plain)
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
        // Loading it ahead would need every shard to be up.
        match self.insist(&call("EVALSHA", &script.hash), deadline).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.insist(&call("EVAL", &script.source), deadline).await
            }
            outcome => outcome,
        }
        .map_err(plain)
    }

    async fn insist<T: FromRedisValue>(&self, command: &Cmd, deadline: Instant) -> RedisResult<T> {
        let mut latest = self.connection.clone();
        loop {
            let (number, mut connection) = latest.borrow_and_update().clone();
            let asked = timeout_at(
                deadline.min(Instant::now() + self.timeout / 2),
                connection.query(command),
            );
            let error = match asked.await.unwrap_or_else(|_| Err(timed_out())) {
                Err(error) if calls_for_another_connection(&error) => error,
                outcome => return outcome,
            };
            self.broken.send_modify(|broken| *broken = number.max(*broken));
            let _ = timeout_at(deadline.min(Instant::now() + RESEND_AFTER), latest.changed()).await;
            if Instant::now() >= deadline {
                // The old connection only says "broken pipe", whatever keeps a new one away.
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

/// The client's errors repeat their own causes, and some of the server's end a sentence.
fn plain(error: RedisError) -> anyhow::Error {
    anyhow!("{}", error.to_string().trim_end_matches('.'))
}

/// Callers never dial, so a shard that is slow to fail holds up no other.
async fn keep_connected(
    address: StoreAddress,
    replace: watch::Sender<(u64, Connection)>,
    mut broken: watch::Receiver<u64>,
    dial_failure: watch::Sender<Option<RedisError>>,
) {
    // A cluster's client mends its own connections, but not one to a node that has fallen silent.
    let rest = if matches!(address.layout, StoreLayout::Cluster) { 1_000 } else { 5 };
    let mut number = 1;
    while broken.wait_for(|&broken| broken == number).await.is_ok() {
        let dialed = dial(&address).await;
        dial_failure.send_replace(dialed.as_ref().err().cloned());
        let Ok(connection) = dialed else {
            sleep(REDIAL_AFTER).await;
            continue;
        };
        number += 1;
        replace.send_replace((number, connection));
        sleep(Duration::from_millis(rest)).await;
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
    timeout(LONGEST_DIAL, connect).await.unwrap_or_else(|_| Err(timed_out()))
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

    /// Names a server of the wrong kind, which would otherwise fail obscurely, or only later.
    async fn inspect(&mut self) -> anyhow::Result<()> {
        let Connection::Single(connection) = self else { return Ok(()) };
        let asked =
            timeout(LONGEST_DIAL, cmd("INFO").arg("server").query_async::<InfoDict>(connection))
                .await;
        // Its user may not be allowed to ask.
        let Ok(info) = asked.map_err(|_| plain(timed_out()))? else { return Ok(()) };
        let mode = info.get::<String>("redis_mode").or_else(|| info.get("server_mode"));
        if let Some(mode @ ("cluster" | "sentinel")) = mode.as_deref() {
            bail!("the server runs in {mode} mode; begin the address with redis+{mode}://");
        }
        let version: String = info.get("redis_version").unwrap_or_default();
        if version
            .split('.')
            .next()
            .and_then(|major| major.parse().ok())
            .is_some_and(|major: u32| major < 7)
        {
            bail!("the server has version {version}, and 7.0 or later is needed");
        }
        Ok(())
    }
}
