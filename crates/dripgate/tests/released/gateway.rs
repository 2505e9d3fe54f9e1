//! A gateway on the configuration of the recordings, and what it must know of their traffic. The
//! ledger and the store saw the same requests, so their tests share these checks.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::fixture::{self, assert_includes, find};
use crate::http::message;
use crate::program::{Folder, Server};

pub const SONNET: &str = "claude-sonnet-4-5";
pub const OPUS: &str = "claude-opus-5";
pub const HAIKU: &str = "claude-haiku-4-5";

/// The month in which the fixtures were recorded.
pub const RECORDED_MONTH: &str = "2026-12";

/// A folder that holds `config/gateway.toml`, and the emulator that it names as its upstream.
pub struct Deployment {
    pub folder: Folder,
    pub upstream: Server,
    _upstream_folder: Folder,
}

impl Deployment {
    /// `top` is added to the top level of the configuration.
    pub fn new(top: &str) -> Deployment {
        let upstream_folder = Folder::empty();
        let upstream = upstream_folder.start("emulate --clock manual --rpm 1000");
        let toml = fixture::text("config/gateway.toml").replace("@UPSTREAM@", &upstream.url);
        let folder = Folder::with_config(&format!("{top}\n{toml}"));
        Deployment { folder, upstream, _upstream_folder: upstream_folder }
    }
}

/// The time to which a test moves a fixture. Spend belongs to a month, so in the last two minutes
/// of one this waits for the next.
pub async fn now_within_one_month() -> Timestamp {
    loop {
        let now = Timestamp::now();
        if month_of(now) == month_of(now + SignedDuration::from_mins(2)) {
            return now;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The month as YYYY-MM, in UTC.
pub fn month_of(time: Timestamp) -> String {
    time.to_string()[.."YYYY-MM".len()].to_owned()
}

/// `/status` lists a pool from its first request on. This request is larger than any bucket, so it
/// is refused, takes nothing and never reaches the upstream.
pub async fn list_pool(gateway: &Server, key: &str, model: &str) {
    let mut body = message(model);
    body["messages"][0]["content"] = "7 ".repeat(700_000).into();
    gateway.send_message(key, &body).await.expect_status(429);
}

/// The entry of `/status` for a workspace of `acme`.
pub fn workspace_status<'a>(status: &'a Value, name: &str) -> &'a Value {
    find(&status["workspaces"], json!({ "org": "acme", "workspace": name }))
}

/// The entry of `/status` for the Sonnet pool of `acme`.
pub fn sonnet_status(status: &Value) -> &Value {
    find(&status["pools"], json!({ "org": "acme", "pool": SONNET }))
}

/// Fails unless a bucket of `/status` holds the level that it had at `saved_at`, plus no more than
/// the refill since then.
#[track_caller]
pub fn assert_resumed(bucket: &Value, saved_level: i64, saved_at: Timestamp) {
    let minutes = Timestamp::now().duration_since(saved_at).as_secs_f64() / 60.0;
    let refill = (bucket["per_minute"].as_f64().unwrap() * minutes).ceil() as i64;
    let remaining = bucket["remaining"].as_i64().unwrap();
    let expected = saved_level..=saved_level + refill;
    assert!(expected.contains(&remaining), "expected {expected:?} to remain in {bucket}");
}

/// The recorded minute must have been moved into the ramp's window. Its Sonnet requests had 42,000
/// input tokens, and the ramp's step is 10,000.
#[track_caller]
pub fn assert_ramp_builds_on_the_recorded_minute(status: &Value) {
    let ramps = &sonnet_status(status)["ramps"];
    let ramp = find(ramps, json!({ "scope": "organization", "limit": "itpm" }));
    assert_eq!(ramp["allowed"], 52_000);
}

/// The Admin API set all four limits of `batch` for Sonnet, one of them over the file's figure.
pub async fn assert_overrides_are_in_force(gateway: &Server) {
    list_pool(gateway, "batch", SONNET).await;
    let status = gateway.status().await;
    let pool = find(&workspace_status(&status, "batch")["pools"], json!({ "pool": SONNET }));
    let overrides = [("rpm", 1), ("itpm", 12_000), ("total_itpm", 24_000), ("otpm", 1_200)];
    for (limit, per_minute) in overrides {
        assert_eq!(find(&pool["buckets"], json!({ "limit": limit }))["per_minute"], per_minute);
    }
}

/// `usage` is what the release printed for `dripgate usage --json`.
pub async fn assert_spend_is_in_force(gateway: &Server, usage: &Value) {
    let refusal = gateway.send_message("capped", &message(HAIKU)).await.expect_status(400);
    assert_eq!(refusal.headers["dripgate-verdict"], "cause=spend, origin=gateway");

    let status = gateway.status().await;
    for org in usage["orgs"].as_array().unwrap() {
        let shown = find(&status["orgs"], json!({ "org": org["name"] }));
        assert_eq!(shown["spend"]["spent_usd"], org["cost_usd"], "{shown}");
        for workspace in org["workspaces"].as_array().unwrap() {
            let names = json!({ "org": org["name"], "workspace": workspace["name"] });
            let shown = find(&status["workspaces"], names);
            assert_eq!(shown["spend"]["spent_usd"], workspace["cost_usd"], "{shown}");
        }
    }
}

/// The recorded usage must have been moved to the minute, hour and day of `moved_to`.
pub async fn assert_reports_hold_the_usage_of_chat(gateway: &Server, moved_to: Timestamp) {
    let workspaces = gateway.admin("workspaces").await;
    let chat = &find(&workspaces["data"], json!({ "name": "chat" }))["id"];
    let every_count = json!({
        "uncached_input_tokens": 20_000,
        "cache_creation": {
            "ephemeral_5m_input_tokens": 4_000,
            "ephemeral_1h_input_tokens": 3_000,
        },
        "cache_read_input_tokens": 11_000,
        "output_tokens": 2_000,
        "server_tool_use": { "web_search_requests": 2 },
    });
    for width in ["1m", "1h", "1d"] {
        let groups = "group_by[]=workspace_id&group_by[]=model";
        let query = format!("starting_at={moved_to}&bucket_width={width}&{groups}");
        let report = gateway.admin(&format!("usage_report/messages?{query}")).await;
        let results = &report["data"][0]["results"];
        let sonnet = find(results, json!({ "workspace_id": chat, "output_tokens": 2_000 }));
        assert_includes(sonnet, &every_count);
    }
}
