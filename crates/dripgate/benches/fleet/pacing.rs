//! Runs three replicas in real time against one emulator, whose limits they are not told.

use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::Value;

use crate::harness::{Call, Process};
use crate::quantile;
use crate::server::Server;

const WARM_UP: Duration = Duration::from_secs(60);
const MEASURED: Duration = Duration::from_secs(180);
const WORKERS: usize = 120;
const ITPM: u64 = 600_000;
const CONCURRENCY_CAP: u64 = 25;
const BATCH_TOKENS: u64 = 2_500;
const CHAT_TOKENS: u64 = 500;
const CHAT_EVERY: Duration = Duration::from_secs(2);
/// How long each answer takes.
const ANSWER_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
enum BindingLimit {
    Itpm,
    Slots,
}

pub async fn run() {
    tokio::join!(
        row("ITPM binds", BindingLimit::Itpm, false),
        row("Chat, ITPM binds", BindingLimit::Itpm, true),
        row("Chat, 25 in flight", BindingLimit::Slots, true),
    );
}

fn emulator(binding: BindingLimit) -> Process {
    let itpm = if binding == BindingLimit::Itpm { ITPM } else { 100 * ITPM };
    let cap = if binding == BindingLimit::Slots { CONCURRENCY_CAP } else { 10_000 };
    let limits = format!("limits.'*' = {{ rpm = 100_000, itpm = {itpm}, otpm = 10_000_000 }}");
    Process::configured("emulate", &format!("[orgs.main]\nmax_concurrent = {cap}\n{limits}"), &[])
}

fn replica(emulator: &Process, store: &Server) -> Process {
    let toml = format!(
        "shared_state = '{}'\nrequest_log = 'requests'
         upstreams.main = {{ url = '{}', key = 'upstream' }}
         [orgs.main.workspaces]
         chat = {{ keys = ['chat'], priority = 'high' }}
         batch = {{ keys = ['batch'], priority = 'low', max_wait = '4m' }}",
        store.url(),
        emulator.url
    );
    Process::configured("serve", &toml, &[])
}

async fn row(name: &str, binding: BindingLimit, with_chat: bool) {
    let store = Server::start("");
    let emulator = emulator(binding);
    let replicas = std::array::from_fn::<_, 3, _>(|_| replica(&emulator, &store));
    let directive = format!("output_tokens=100, hold={}s", ANSWER_TIME.as_secs());
    let template = |key, tokens| Call::to("").key(key).emulate(&directive).tokens(tokens);
    let batch = template("batch", BATCH_TOKENS);
    let chat = template("chat", CHAT_TOKENS);

    let began = Instant::now();
    let used = Cell::new(0);
    let (open, warmed_up_at) = ([0; 3].map(Cell::new), Timestamp::now() + WARM_UP);
    let send = async |call: &Call, tokens| {
        let index = match binding {
            BindingLimit::Itpm => rand::random_range(0..3),
            // No header shows a concurrency cap, so that row needs a balancer by least connections.
            BindingLimit::Slots => (0..3).min_by_key(|&index| open[index].get()).unwrap(),
        };
        open[index].update(|count| count + 1);
        let call = Call { url: Call::to(&replicas[index].url).url, ..call.clone() };
        // A call may wait for longer than a test's would be allowed to.
        let reply = call.request().timeout(2 * (WARM_UP + MEASURED)).send().await.unwrap();
        open[index].update(|count| count - 1);
        if reply.status() == 200 && began.elapsed() >= WARM_UP {
            used.set(used.get() + if binding == BindingLimit::Itpm { tokens } else { 1 });
        }
    };
    let workers = (0..WORKERS).map(async |_| {
        loop {
            send(&batch, BATCH_TOKENS).await;
        }
    });
    let chats =
        if with_chat { (WARM_UP + MEASURED).div_duration_f64(CHAT_EVERY) as u32 } else { 0 };
    let chats = (0..chats).map(async |number| {
        tokio::time::sleep(CHAT_EVERY * number).await;
        send(&chat, CHAT_TOKENS).await;
    });
    let traffic = async { tokio::join!(join_all(workers), join_all(chats)) };
    let _ = tokio::time::timeout(WARM_UP + MEASURED, traffic).await;

    let possible = match binding {
        BindingLimit::Itpm => ITPM * MEASURED.as_secs() / 60,
        BindingLimit::Slots => CONCURRENCY_CAP * MEASURED.as_secs() / ANSWER_TIME.as_secs(),
    };
    println!(
        "{name}: {:.1}% used; {}",
        100.0 * used.get() as f64 / possible as f64,
        summarize_logs(&replicas, warmed_up_at)
    );
}

/// What the request logs show after `warmed_up_at`.
fn summarize_logs(replicas: &[Process], warmed_up_at: Timestamp) -> String {
    let read = |replica: &Process| fs::read_to_string(replica.dir().join("requests")).unwrap();
    let text: String = replicas.iter().map(read).collect();
    let mut lines: Vec<Value> =
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    lines.retain(|line| {
        line["time"].as_str().unwrap().parse::<Timestamp>().unwrap() >= warmed_up_at
    });
    let served: Vec<_> = lines.iter().filter(|line| line["status"] == 200).collect();
    let failed = lines.iter().filter(|line| line["status"] == 429).count();
    let retries: u64 =
        lines.iter().map(|line| line["attempts"].as_u64().unwrap().saturating_sub(1)).sum();
    let mut text = format!("{} served, {failed} refused, {retries} upstream 429s", served.len());
    let longest = lines.iter().filter_map(|line| line["waited_ms"].as_f64()).fold(0.0, f64::max);
    text += &format!("; the longest wait is {:.0} s", longest / 1e3);
    let chats = served.iter().filter(|line| line["workspace"] == "chat");
    let mut waits: Vec<_> = chats.map(|line| line["waited_ms"].as_f64().unwrap() as u64).collect();
    if !waits.is_empty() {
        let [p95, p99] = [0.95, 0.99].map(|share| quantile(&mut waits, share));
        text += &format!("; chat waits {p95} ms at p95 and {p99} ms at p99");
    }
    text
}
