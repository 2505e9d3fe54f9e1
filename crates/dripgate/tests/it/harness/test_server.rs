//! A gateway or an emulator inside the test's own process, on a manual clock.

use std::fs;

use dripgate::clock::Clock;
use dripgate::config::{Config, LogTarget, Role, parse_duration};
use dripgate::service::{Options, Service};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tempfile::TempDir;

use super::{Call, eventually};

/// What [`TestServer::gateway`] sends to its upstream.
pub const UPSTREAM_KEY: &str = "sk-made-up-for-the-upstream";
const HIGH_LIMITS: &str =
    "orgs.provider.limits.'*' = { rpm = 1_000_000, itpm = 1_000_000_000, otpm = 1_000_000_000 }";

pub struct TestServer {
    pub service: Service,
    pub url: String,
    /// The emulator that it stands before, on the same clock.
    pub provider: Option<Box<TestServer>>,
    pub dir: TempDir,
}

impl TestServer {
    /// Serves the configuration `toml` on free ports, with a request log.
    pub async fn start(role: Role, toml: &str) -> TestServer {
        TestServer::start_on(Clock::manual(), role, toml).await
    }

    pub async fn emulator(toml: &str) -> TestServer {
        TestServer::start(Role::Emulator, toml).await
    }

    /// A gateway whose upstream, `main`, is at `url`. `toml` is the rest of its configuration.
    pub async fn gateway(url: &str, toml: &str) -> TestServer {
        TestServer::start(Role::Gateway, &with_upstream(url, toml)).await
    }

    /// A gateway before an emulator whose limits are out of the way.
    pub async fn before_emulator(toml: &str) -> TestServer {
        TestServer::before(TestServer::emulator(HIGH_LIMITS).await, toml).await
    }

    pub async fn before(provider: TestServer, toml: &str) -> TestServer {
        let Clock::Manual(time) = provider.service.instance.clock() else { unreachable!() };
        let (clock, toml) = (Clock::Manual(time.clone()), with_upstream(&provider.url, toml));
        TestServer {
            provider: Some(provider.into()),
            ..TestServer::start_on(clock, Role::Gateway, &toml).await
        }
    }

    async fn start_on(clock: Clock, role: Role, toml: &str) -> TestServer {
        // Both ends of hundreds of connections are in this process.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let dir = TempDir::new().unwrap();
        let parsed = Config::parse(toml, &dir.path().join("dripgate.toml"), role);
        let mut config = parsed.unwrap_or_else(|error| panic!("{error}"));
        config.listen.set_port(0);
        config.status_listen.set_port(0);
        config.request_log = Some(LogTarget::File(dir.path().join("requests.jsonl")));
        let service =
            Service::start(config, Options { clock, ..Options::new(role) }).await.unwrap();
        TestServer { url: service.url.clone(), service, provider: None, dir }
    }

    pub fn call(&self) -> Call {
        Call::to(&self.url)
    }

    /// `span` is spelled as in a configuration.
    pub fn advance(&self, span: &str) {
        let clock = self.service.instance.clock();
        clock.move_to(clock.now() + parse_duration(span).unwrap());
    }

    /// Keeps the clock moving until `work` is done.
    pub async fn finish<T>(&self, work: impl Future<Output = T>) -> T {
        let ticking = eventually(async || {
            self.advance("1s");
            None
        });
        tokio::select! { done = work => done, never = ticking => never }
    }

    /// The number of requests in its queue.
    pub fn waiting(&self) -> usize {
        self.service.instance.pacer.waiting()
    }

    pub async fn until_waiting(&self, count: usize) {
        eventually(async || (self.waiting() == count).then_some(())).await;
    }

    /// The request log, once it has at least `count` lines.
    pub async fn log(&self, count: usize) -> Vec<Value> {
        eventually(async || {
            let text = fs::read_to_string(self.dir.path().join("requests.jsonl")).unwrap();
            let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let lines: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
            (lines.len() >= count).then_some(lines)
        })
        .await
    }
}

pub(super) fn with_upstream(url: &str, toml: &str) -> String {
    format!("upstreams.main = {{ url = '{url}', key = '{UPSTREAM_KEY}' }}\n{toml}")
}
