//! The demo: one load sent to two emulated accounts, once directly and once through a gateway.

mod client;
mod load;
mod results;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use dripgate_config::{Config, Role};
use tokio::task::JoinHandle;

use self::client::RetryingClient;
use self::results::DemoResults;
use crate::service::{Options, Service};
use crate::status::ComparedRow;
use crate::supervisor::supervised;

pub const SETTING: &str = "A chat, some agents and a batch job share an emulated Claude API that \
    allows 600,000 input tokens a minute. The same requests go to two accounts: directly, with the \
    SDKs' retries, and through dripgate, which is not told that limit. A round takes about 40 \
    seconds. Nothing leaves this machine.";
/// The pause lets the buckets fill again.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_secs(20);

pub struct Demo {
    emulator: Service,
    gateway: Service,
    results: Arc<DemoResults>,
    rounds: Arc<AtomicU32>,
    traffic: JoinHandle<()>,
}

impl Demo {
    pub async fn start(status_listen: SocketAddr) -> anyhow::Result<Demo> {
        let results = Arc::new(DemoResults::default());
        let observers = vec![results.clone() as _];
        let options = Options { observers, with_status: false, ..Options::new(Role::Emulator) };
        let config = configuration(include_str!("emulator.toml"), Role::Emulator)?;
        let emulator = Service::start(config, options).await?;

        let text = include_str!("gateway.toml").replace("EMULATOR_URL", &emulator.url);
        let config = Config { status_listen, ..configuration(&text, Role::Gateway)? };
        let gateway = Service::start(config, Options::new(Role::Gateway)).await?;

        let direct = RetryingClient::new(&emulator.url, Some("direct"), results.direct.clone())?;
        let paced = RetryingClient::new(&gateway.url, None, results.paced.clone())?;
        let rounds = Arc::new(AtomicU32::new(0));
        let traffic =
            tokio::spawn(supervised("demo", send_rounds([direct, paced], rounds.clone())));
        Ok(Demo { emulator, gateway, results, rounds, traffic })
    }

    pub fn dashboard_url(&self) -> &str {
        self.gateway.status_url.as_deref().unwrap_or_default()
    }

    pub fn has_finished_a_round(&self) -> bool {
        self.rounds.load(Ordering::Relaxed) > 0
    }

    /// Puts the figures so far on the dashboard, and returns them.
    pub fn publish(&self) -> Vec<ComparedRow> {
        let comparison = self.results.compare();
        self.gateway.status.show(comparison.clone());
        comparison
    }

    pub async fn stop(self) {
        self.traffic.abort();
        // The demo keeps no ledger, so stopping cannot fail.
        let _ = self.gateway.stop(async {}).await;
        let _ = self.emulator.stop(async {}).await;
    }
}

/// Made-up answers stay off the API's usual port, where a real program could find them.
fn configuration(text: &str, role: Role) -> anyhow::Result<Config> {
    let config = Config::parse(text, Path::new("demo.toml"), role)?;
    Ok(Config { listen: (Ipv4Addr::LOCALHOST, 0).into(), data_dir: None, ..config })
}

async fn send_rounds(clients: [RetryingClient; 2], finished: Arc<AtomicU32>) {
    let [direct, paced] = &clients;
    let batches = async {
        loop {
            tokio::join!(load::batch(direct), load::batch(paced));
            finished.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
    };
    tokio::join!(batches, load::steady(&clients));
}
