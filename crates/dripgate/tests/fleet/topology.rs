//! Stores of each layout.

use std::sync::Arc;

use tokio::net::TcpListener;

use crate::harness::eventually;
use crate::proxy::{self, ReplyLosses};
use crate::server::{PASSWORD, Server, free_port};

/// A store that replicas reach through proxies. Starting a replica blocks the test's thread, so
/// its runtime needs others.
pub struct Topology {
    pub url: String,
    pub servers: Vec<Server>,
    pub losses: Arc<ReplyLosses>,
}

async fn behind_proxy(
    settings: impl Fn(u16) -> String,
    losses: &Arc<ReplyLosses>,
) -> (Server, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = Server::start(&settings(port));
    tokio::spawn(proxy::serve(listener, server.port, losses.clone()));
    (server, port)
}

impl Topology {
    pub async fn standalone() -> Topology {
        let losses = Arc::default();
        let (server, port) = behind_proxy(|_| String::new(), &losses).await;
        Topology {
            url: format!("redis://:{PASSWORD}@127.0.0.1:{port}"),
            servers: vec![server],
            losses,
        }
    }

    pub async fn cluster() -> Topology {
        let (losses, mut servers, mut hosts) = (Arc::default(), Vec::<Server>::new(), Vec::new());
        for slots in ["0 5460", "5461 10922", "10923 16383"] {
            let bus = free_port();
            let settings = |port| {
                format!(
                    "cluster-enabled yes\ncluster-port {bus}\ncluster-announce-bus-port {bus}
                     cluster-announce-ip 127.0.0.1\ncluster-announce-port {port}
                     cluster-require-full-coverage no"
                )
            };
            let (server, port) = behind_proxy(settings, &losses).await;
            server.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            for other in &servers {
                other.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {port} {bus}"));
            }
            servers.push(server);
            hosts.push(format!("127.0.0.1:{port}"));
        }
        let is_ready = |server: &Server| server.ask::<String>("CLUSTER INFO").contains("state:ok");
        eventually(async || servers.iter().all(is_ready).then_some(())).await;
        Topology {
            url: format!("redis+cluster://:{PASSWORD}@{}", hosts.join(",")),
            servers,
            losses,
        }
    }

    /// Whether any shard has a key that matches `pattern`.
    pub fn has(&self, pattern: &str) -> bool {
        self.servers
            .iter()
            .any(|server| !server.ask::<Vec<String>>(&format!("KEYS {pattern}")).is_empty())
    }
}

/// A primary and its standby, under one sentinel.
pub struct SentinelGroup {
    pub url: String,
    pub primary: Server,
    pub standby: Server,
    sentinel: Server,
}

impl SentinelGroup {
    pub async fn start() -> SentinelGroup {
        let primary = Server::start("repl-diskless-sync-delay 0");
        let port = primary.port;
        let standby = Server::start(&format!("replicaof 127.0.0.1 {port}\nmasterauth {PASSWORD}"));
        let is_linked = || standby.ask::<String>("INFO replication").contains("link_status:up");
        eventually(async || is_linked().then_some(())).await;
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {port} 1\nsentinel auth-pass main {PASSWORD}
             sentinel down-after-milliseconds main 3600000\nsentinel failover-timeout main 5000"
        );
        let sentinel = Server::start_with(&settings, &["--sentinel"]);
        eventually(async || (sentinel.figure("sentinel", "slaves=") == 1).then_some(())).await;
        let url = format!(
            "redis+sentinel://:{PASSWORD}@127.0.0.1:{}/main?sentinel_password={PASSWORD}",
            sentinel.port
        );
        SentinelGroup { url, primary, standby, sentinel }
    }

    /// Kills the primary, and returns once the standby has taken its place. The failover is ordered,
    /// because a sentinel that is left to notice it goes by timers, which a stall of the machine upsets.
    pub async fn fail_over(&mut self) {
        self.primary.kill();
        eventually(async || {
            // The sentinel closes the standby's connections as it promotes it, this one included.
            let info = self.standby.try_ask::<String>("INFO replication");
            if info.is_ok_and(|info| info.contains("role:master")) {
                return Some(());
            }
            // The order is refused while an earlier one is being carried out.
            let _ = self.sentinel.try_ask::<()>("SENTINEL FAILOVER main");
            None
        })
        .await;
    }
}
