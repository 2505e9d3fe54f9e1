//! Three gateways before one emulator.

use std::ops::Deref;
use std::time::{Duration, Instant};

use dripgate::clock::Clock;
use dripgate::config::{Config, Role};
use dripgate::ledger::{Breakdown, Month, Period};
use dripgate::usage;
use dripgate_core::Money;
use futures_util::future::join_all;
use jiff::tz::TimeZone;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::harness::{Call, Process, client, eventually};
use crate::server::Server;

/// 30 requests at once, and one more every 20 s.
pub const THIRTY_REQUESTS: &str = "limits.'*' = { rpm = 3, burst = '600s' }";
pub const REQUEST_REFILL: Duration = Duration::from_secs(20);

/// The timeout and the lease are so long that no busy machine makes a healthy store seem to fail.
pub const HEALTHY_STORE: &str = "store_timeout = '1m'\nstore_lease = '1h'";
/// A replica notices an outage only when a call times out, so a test of one waits this timeout out.
/// A stall of the machine that is as long looks like an outage too, so it is far above the usual stalls.
pub const FAILING_STORE: &str = "store_timeout = '10s'\nstore_lease = '1h'";

pub struct Replicas {
    processes: Vec<Process>,
    pub toml: String,
    pub started: Instant,
    _emulator: Process,
}

/// Each test runs five processes or more, so only a few run at once, to keep from starving each other.
pub async fn turn() -> SemaphorePermit<'static> {
    static TURNS: Semaphore = Semaphore::const_new(4);
    TURNS.acquire().await.unwrap()
}

impl Replicas {
    /// `top` is added to the file's top level, such as [`HEALTHY_STORE`], and `org` is its one organization.
    pub async fn start(store: &str, top: &str, org: &str) -> Replicas {
        let ample = ["--rpm", "1000000", "--itpm", "1000000000", "--otpm", "1000000000"];
        let emulator = Process::start(&[&["emulate", "--clock", "manual"], &ample[..]].concat());
        let toml = format!(
            "shared_state = '{store}'\n{top}
             upstreams.main = {{ url = '{}', key = 'upstream' }}
             [orgs.acme]\n{org}",
            emulator.url
        );
        let processes = (0..3).map(|_| Process::configured("serve", &toml, &[])).collect();
        let replicas = Replicas { processes, toml, started: Instant::now(), _emulator: emulator };
        replicas.await_status(|fleet| fleet["replicas"] == 3).await;
        replicas
    }

    /// Until the `fleet` of each replica's status passes.
    pub async fn await_status(&self, passes: impl Fn(&Value) -> bool) {
        for replica in &self.processes {
            eventually(async || passes(&status(replica).await["fleet"]).then_some(())).await;
        }
    }

    /// Until one replica has `count` requests in the queue of its only pool.
    pub async fn await_waiting(&self, index: usize, count: u64) {
        let waiting = async || status(&self[index]).await["pools"][0]["waiting"].as_u64();
        eventually(async || waiting().await.filter(|&waiting| waiting == count)).await;
    }

    /// Each has been cut off, and is back.
    pub async fn await_return(&self) {
        for replica in &self.processes {
            eventually(async || replica.log().contains("the store is back").then_some(())).await;
        }
        self.await_status(|fleet| fleet["failure"].is_null()).await;
    }

    pub fn kill(&mut self, index: usize) {
        self.processes.remove(index);
    }

    /// A call for $0.01 to each replica in turn.
    pub fn one_cent_call(&self, turn: usize) -> Call {
        let call = Call::to(&self[turn % self.len()].url).with("model", "claude-haiku-4-5");
        call.emulate("input_tokens=5000, output_tokens=1000")
    }

    /// Sends `count` of those at once, and says how many were served.
    pub async fn served_of(&self, count: usize) -> u64 {
        served((0..count).map(|turn| self.one_cent_call(turn))).await
    }

    /// Fails unless `served` is `burst`, and at most what has been refilled so far.
    #[track_caller]
    pub fn assert_held(&self, served: u64, burst: u64, refill: Duration) {
        let most = burst + self.started.elapsed().div_duration_f64(refill) as u64;
        assert!((burst..=most).contains(&served), "{served} were served, not {burst} to {most}");
    }

    /// Until each replica reports this much for the whole fleet.
    pub async fn await_spend(&self, cents: u64) {
        let spend = Money::from_nanos(cents * 10_000_000);
        for replica in &self.processes {
            let config = Config::load(&replica.dir().join("dripgate.toml"), Role::Gateway).unwrap();
            eventually(async || {
                let month = Period::Month(Month::of(Clock::system().now(), &TimeZone::UTC));
                let rows = usage::read(&config, Role::Gateway, "acme", Breakdown::Model, month)
                    .await
                    .ok()?;
                let reported: Money = rows.values().map(|counts| counts.cost).sum();
                assert!(reported <= spend, "${reported} was reported, not ${spend}");
                (reported == spend).then_some(())
            })
            .await;
        }
    }
}

/// Returns once each running replica has read `acme` from `store` anew. The store keeps the number
/// of each one's last call, and a second call shows that the answer to the first was taken in.
pub async fn await_fresh_mirrors(store: &Server) {
    let keys: Vec<String> = store.ask("KEYS dripgate:1:{acme}:run:*");
    assert_eq!(keys.len(), 3, "{keys:?}");
    let last_call = |key: &String| -> u64 {
        let entry: String = store.ask(&format!("GET {key}"));
        entry.split(' ').next().unwrap().parse().unwrap()
    };
    let before: Vec<u64> = keys.iter().map(last_call).collect();
    for (key, before) in keys.iter().zip(before) {
        eventually(async || (last_call(key) >= before + 2).then_some(())).await;
    }
}

/// Sends them at once. Each must be served, or else refused by a limit.
pub async fn served(calls: impl Iterator<Item = Call>) -> u64 {
    let replies = join_all(calls.map(async |call| call.send().await)).await;
    replies.iter().for_each(|reply| assert!(matches!(reply.status, 200 | 400 | 429), "{reply:?}"));
    replies.iter().filter(|reply| reply.status == 200).count() as u64
}

async fn status(replica: &Process) -> Value {
    let response = client().get(format!("{}/status", replica.status_url)).send().await.unwrap();
    serde_json::from_str(&response.text().await.unwrap()).unwrap()
}

impl Deref for Replicas {
    type Target = [Process];

    fn deref(&self) -> &[Process] {
        &self.processes
    }
}
