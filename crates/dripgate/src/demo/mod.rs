//! The demo: one load sent to two emulated accounts, once directly and once through a gateway.

mod caller;
mod load;
mod score;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::task::JoinHandle;

use self::caller::Caller;
use self::score::Scores;
use crate::service::{Options, Service};
use crate::status::ComparedRow;
use dripgate_config::{Config, Role};

pub const SETTING: &str = "A chat, some agents and a batch job share an emulated Claude API that \
    allows 600,000 input tokens a minute. The same requests go to two accounts: directly, with the \
    SDKs' retries, and through dripgate, which is not told that limit. A round takes about 40 \
    seconds. Nothing leaves this machine.";
/// Between rounds, for the buckets to fill again.
const REST: Duration = Duration::from_secs(20);

pub struct Demo {
    emulator: Service,
    gateway: Service,
    scores: Arc<Scores>,
    rounds: Arc<AtomicU32>,
    traffic: JoinHandle<()>,
}

impl Demo {
    pub async fn start(status_listen: SocketAddr) -> anyhow::Result<Demo> {
        let scores = Arc::new(Scores::default());
        let observers = vec![scores.clone() as _];
        let options = Options { observers, with_status: false, ..Options::new(Role::Emulator) };
        let config = configuration(include_str!("emulator.toml"), Role::Emulator)?;
        let emulator = Service::start(config, options).await?;

        let text = include_str!("gateway.toml").replace("EMULATOR_URL", &emulator.url);
        let config = Config { status_listen, ..configuration(&text, Role::Gateway)? };
        let gateway = Service::start(config, Options::new(Role::Gateway)).await?;

        let direct = Caller::new(&emulator.url, Some("direct"), scores.direct.clone())?;
        let paced = Caller::new(&gateway.url, None, scores.paced.clone())?;
        let rounds = Arc::new(AtomicU32::new(0));
        let traffic = tokio::spawn(send_rounds([direct, paced], rounds.clone()));
        Ok(Demo { emulator, gateway, scores, rounds, traffic })
    }

    pub fn dashboard_url(&self) -> &str {
        self.gateway.status_url.as_deref().unwrap_or_default()
    }

    pub fn has_finished_a_round(&self) -> bool {
        self.rounds.load(Ordering::Relaxed) > 0
    }

    /// The figures so far, which the dashboard then shows too.
    pub fn publish(&self) -> Vec<ComparedRow> {
        let comparison = self.scores.compare();
        self.gateway.status.show(comparison.clone());
        comparison
    }

    pub async fn stop(self) {
        self.traffic.abort();
        self.gateway.stop(async {}).await;
        self.emulator.stop(async {}).await;
    }
}

/// Made-up answers stay off the API's usual port, where a real program could find them.
fn configuration(text: &str, role: Role) -> anyhow::Result<Config> {
    let config = Config::parse(text, Path::new("demo.toml"), role)?;
    Ok(Config { listen: (Ipv4Addr::LOCALHOST, 0).into(), data_dir: None, ..config })
}

async fn send_rounds(callers: [Caller; 2], finished: Arc<AtomicU32>) {
    let [direct, paced] = &callers;
    let batches = async {
        loop {
            tokio::join!(load::batch(direct), load::batch(paced));
            finished.fetch_add(1, Ordering::Relaxed);
            tokio::time::sleep(REST).await;
        }
    };
    tokio::join!(batches, load::steady(&callers));
}
