//! Minutes of traffic through a real instance on a manual clock, sampled as the server samples it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dripgate_config::{Config, KeyDigest, Role};
use dripgate_core::{ReadAt, Snapshot};
use dripgate_pacer::Ending;
use dripgate_wire::protocol::{Operation, Protocol};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::{AlertChange, Alerts, OtherReadings};
use crate::clock::Clock;
use crate::instance::Instance;
use crate::live_pacer::FleetStatus;
use crate::record::Record;
use crate::request::{self, Arrival, Queued, ReadRequest};
use crate::server::Payload;
use crate::status::Intake;
use crate::status::monitor::Monitor;
use crate::status::report::StatusReport;

/// Ten calls a second fill it.
const LIMIT: &str = "limits.'*' = { itpm = 600_000 }";
const STEPS_PER_SECOND: u32 = 20;
const CALL_TOKENS: u64 = 1_000;
const BODY: &str = r#"{"model": "claude-sonnet-4-5", "max_tokens": 1,
                       "messages": [{"role": "user", "content": "Hello"}]}"#;

struct MonitoredGateway {
    instance: Arc<Instance>,
    monitor: Monitor,
    calls: Vec<LocalBoxFuture<'static, ()>>,
    second: u64,
    /// The second at which each alert first fired, in order.
    fired: Vec<(String, u64)>,
}

impl MonitoredGateway {
    /// `settings` are those of the organization.
    fn new(settings: &str) -> MonitoredGateway {
        let toml = format!(
            "upstreams.main.platform = 'emulator'
             [orgs.acme]
             {settings}
             workspaces.chat = {{ keys = ['chat'], priority = 'high' }}
             workspaces.app = {{ keys = ['app'] }}
             workspaces.small = {{ keys = ['small'], limits.'*' = {{ itpm = 60_000 }} }}
             workspaces.batch = {{ keys = ['batch'], priority = 'low' }}"
        );
        let config = Config::parse(&toml, Path::new("test.toml"), Role::Gateway).unwrap();
        let config = Config { data_dir: None, ..config };
        let intake = Arc::new(Intake::default());
        let instance =
            Instance::open(config, Role::Gateway, Clock::manual(), vec![intake.clone()]).unwrap();
        let monitor = Monitor::new(instance.clone(), intake);
        MonitoredGateway { instance, monitor, calls: Vec::new(), second: 0, fired: Vec::new() }
    }

    /// Offers so many calls a second from each workspace, and returns the last report.
    fn run(&mut self, seconds: u64, load: &[(&'static str, usize)]) -> StatusReport {
        for _ in 0..seconds {
            for &(key, count) in load {
                self.calls
                    .extend((0..count).map(|_| call(self.instance.clone(), key).boxed_local()));
            }
            self.calls.retain_mut(|call| call.now_or_never().is_none());
            for alert in self.monitor.sample().alerts {
                let subject = alert.subject.to_string();
                if self.fired.iter().all(|(known, _)| *known != subject) {
                    self.fired.push((subject, self.second));
                }
            }
            self.second += 1;
            // A backlog leaves one request at a time, whenever the instance is touched.
            for _ in 0..STEPS_PER_SECOND {
                let step = Duration::from_secs(1) / STEPS_PER_SECOND;
                self.instance.clock().move_to(self.instance.clock().now() + step);
                self.instance.pacer.waiting();
            }
        }
        self.monitor.sample()
    }

    fn fired(&self) -> Vec<&str> {
        self.fired.iter().map(|(subject, _)| &**subject).collect()
    }
}

async fn call(instance: Arc<Instance>, key: &str) {
    let principal = instance.identify([Some(KeyDigest::of(key.as_bytes())), None]).unwrap();
    let payload = Payload { raw: Bytes::from(BODY), decoded: Bytes::from(BODY) };
    let max_wait = principal.workspace().settings.max_wait;
    let protocol = Protocol::Messages;
    let ReadRequest { mut request, .. } =
        request::read(&instance, &principal, &payload, protocol, Operation::Message, max_wait)
            .await
            .unwrap();
    request.prompt = request.prompt.scaled_to(CALL_TOKENS);
    let record = Record {
        workspace: Some(principal.workspace().clone()),
        ..Record::new(instance.clock().now())
    };
    let Ok(queued) =
        Queued::submit(&instance, Arrival { principal, location: None, request, record })
    else {
        panic!("the key is valid")
    };
    let Ok(in_flight) = queued.wait().await else { return };
    in_flight.accepted(&Snapshot::default(), ReadAt::Admission);
    let usage = in_flight.active.paced().predicted_usage();
    in_flight.finish(Ending::Complete(usage)).committed().await;
}

const POOL_SHORTAGE: &str = "shortage (acme/claude-sonnet-4-5)";

#[test]
fn bursts_that_empty_the_bucket_and_fill_the_queue_raise_nothing() {
    let mut gateway = MonitoredGateway::new(LIMIT);
    for _ in 0..3 {
        let report = gateway.run(5, &[("app", 200)]);
        assert_eq!(report.pools[0].state, "burst");
        assert!(report.pools[0].waiting > 300 && report.pools[0].buckets[0].binding, "{report:?}");
        assert_eq!(gateway.run(175, &[("app", 2)]).pools[0].state, "clear");
    }
    assert_eq!(gateway.fired, []);
}

#[test]
fn steady_load_just_under_the_limit_raises_nothing() {
    let mut gateway = MonitoredGateway::new(LIMIT);
    assert_eq!(gateway.run(400, &[("app", 9)]).pools[0].state, "clear");
    assert_eq!(gateway.fired, []);
}

#[test]
fn lasting_overload_is_a_shortage_until_it_ends() {
    let mut gateway = MonitoredGateway::new(LIMIT);
    let report = gateway.run(200, &[("app", 20)]);
    assert_eq!(gateway.fired(), [POOL_SHORTAGE]);
    assert!((120..140).contains(&gateway.fired[0].1), "{:?}", gateway.fired);
    assert_eq!(report.pools[0].state, "shortage");
    assert!(report.alerts[0].message.contains("itpm of the organization stays empty"));

    let mut ebb = std::iter::repeat_with(|| gateway.run(1, &[("app", 1)])).take(300);
    let recovered = ebb.find(|report| !report.pools[0].buckets[0].binding).unwrap();
    assert_eq!(recovered.alerts.len(), 1);
    let lingers = ebb.position(|report| report.alerts.is_empty()).unwrap();
    assert!((35..=40).contains(&lingers), "{lingers}");
}

#[test]
fn a_shortage_during_a_launch_names_the_schedule() {
    let launching = "workspaces.new = { keys = ['new'], launch = true }";
    let report = MonitoredGateway::new(&format!("{LIMIT}\n{launching}")).run(150, &[("new", 3)]);
    assert!(report.alerts[0].message.contains("`launch` schedule"), "{:?}", report.alerts);
}

#[test]
fn a_slow_drain_is_a_shortage_before_any_request_waits() {
    let mut gateway = MonitoredGateway::new(LIMIT);
    let report = gateway.run(200, &[("app", 12)]);
    assert_eq!(gateway.fired(), [POOL_SHORTAGE]);
    assert!(report.alerts[0].message.contains("is running out"));
    assert!(report.throttles.is_empty() && report.pools[0].waiting == 0);
}

#[test]
fn a_batch_that_fills_the_quota_raises_nothing_until_it_is_not_the_batch() {
    let mut gateway = MonitoredGateway::new(LIMIT);
    let report = gateway.run(400, &[("batch", 12), ("chat", 1), ("app", 3)]);
    assert_eq!((&*report.pools[0].state, gateway.fired()), ("batch", vec![]));

    gateway.run(200, &[("batch", 12), ("chat", 1), ("app", 12)]);
    assert_eq!(gateway.fired(), [POOL_SHORTAGE]);
}

#[test]
fn a_workspace_is_short_of_its_own_limit_alone() {
    let mut gateway = MonitoredGateway::new(LIMIT);
    let report = gateway.run(200, &[("small", 3), ("app", 3)]);
    assert_eq!(gateway.fired(), ["shortage (acme/small/claude-sonnet-4-5)"]);
    assert_eq!(report.pools[0].state, "clear");
}

#[test]
fn high_priority_waits_fire_only_when_they_last() {
    let mut gateway = MonitoredGateway::new(LIMIT);
    gateway.run(4, &[("chat", 200)]);
    gateway.run(200, &[("chat", 1)]);
    assert_eq!(gateway.fired, []);

    gateway.run(240, &[("chat", 20)]);
    assert_eq!(gateway.fired(), [POOL_SHORTAGE, "priority_waits (acme/chat)"]);
}

#[test]
fn ramp_refusals_fire_in_their_third_minute() {
    let ramp = "max_wait = '0s'\nramp = { start = '10%', step = '10%', window = '10m' }";
    let mut gateway = MonitoredGateway::new(&format!("{LIMIT}\n{ramp}"));
    let report = gateway.run(119, &[("app", 8)]);
    assert_eq!((report.pools[0].ramps[0].allowed, gateway.fired()), (120_000, vec![]));

    gateway.run(60, &[("app", 8)]);
    assert_eq!(gateway.fired(), ["ramp (acme/claude-sonnet-4-5)"]);
    assert!(gateway.run(480, &[]).alerts.is_empty());
}

#[test]
fn spend_fires_when_its_rate_would_pass_the_cap_and_ends_with_the_month() {
    // A call costs $0.003, and January's first day is taken 31 times.
    let mut gateway = MonitoredGateway::new("monthly_spend_usd = 10");
    let report = gateway.run(100, &[("app", 1)]);
    assert_eq!(String::from(report.orgs[0].spend.projected_usd), "9.30");
    assert_eq!(gateway.fired, []);

    gateway.run(10, &[("app", 1)]);
    assert_eq!(gateway.fired(), ["spend (acme)"]);

    gateway
        .instance
        .clock()
        .move_to(gateway.instance.clock().now() + Duration::from_hours(31 * 24));
    let report = gateway.monitor.sample();
    assert!(report.alerts.is_empty());
    assert_eq!(String::from(report.orgs[0].spend.spent_usd), "0.00");
}

#[test]
fn a_failing_ledger_or_store_fires_once_and_ends_once() {
    let mut gateway = MonitoredGateway::new("");
    let mut alerts = Alerts::default();
    let mut report = gateway.run(0, &[]);
    let mut evaluate = |ledger: Option<&str>, store: Option<&str>| {
        report.fleet = Some(FleetStatus { replicas: 2, failure: store.map(String::from) });
        let readings = OtherReadings { ledger: ledger.map(String::from), budgets: Vec::new() };
        alerts.evaluate(gateway.instance.clock().now(), &report, readings)
    };
    let changes = evaluate(Some("disk full"), None);
    assert!(
        matches!(&changes[..], [AlertChange::Fired(alert)] if alert.message.ends_with("disk full"))
    );
    assert!(evaluate(Some("disk full"), None).is_empty());
    let changes = evaluate(None, Some("connection refused"));
    let [AlertChange::Fired(fired), AlertChange::Ended(ended)] = &changes[..] else {
        panic!("{changes:?}")
    };
    assert_eq!([&fired.subject.name, &ended.name], ["store", "ledger"]);
}
