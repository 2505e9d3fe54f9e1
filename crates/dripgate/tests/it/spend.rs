//! Prices, spend caps and `dripgate usage`.

use std::fs;

use dripgate::server::reply;
use serde_json::{Value, json};

use crate::harness::{Call, JSON, ScriptedReply, ScriptedUpstream, TestServer, command, events};

/// $55.69 at Opus 4.5's $25 for a million.
const OUTPUT_OF_55_69: u64 = 2_227_600;
const HIGH_LIMITS: &str = "limits.'*' = { itpm = 1_000_000_000, otpm = 1_000_000_000 }";

/// `toml` describes one organization.
async fn both(toml: &str) -> [TestServer; 2] {
    let toml = format!("[orgs.acme]\nmax_wait = '0s'\n{HIGH_LIMITS}\n{toml}");
    [TestServer::emulator(&toml).await, TestServer::before_emulator(&toml).await]
}

async fn spend_55_69(call: Call) {
    let directive = format!("input_tokens=0, output_tokens={OUTPUT_OF_55_69}");
    call.with("model", "claude-opus-4-5").emulate(&directive).send().await.ok();
}

/// Runs `dripgate usage` for January on the ledger of `server`, which was started with `toml`.
fn usage(server: &TestServer, toml: &str, flags: &[&str]) -> String {
    fs::write(server.dir.path().join("dripgate.toml"), toml).unwrap();
    let mut command = command(server.dir.path());
    let output = command.args(["usage", "--month", "2026-01"]).args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn spent(server: &TestServer) -> Value {
    let json = usage(server, "upstreams.main.key.env = 'NOT_SET'", &["--json"]);
    serde_json::from_str::<Value>(&json).unwrap()["orgs"][0].clone()
}

#[tokio::test]
async fn one_hour_cache_writes_cost_twice_the_base_price() {
    let written = json!({ "cache_creation_input_tokens": 344_139,
                          "cache_creation": { "ephemeral_1h_input_tokens": 344_139 } });
    // Only a stream's first event says for how long the writes are kept.
    let last = json!({ "cache_creation_input_tokens": 344_139, "output_tokens": 0 });
    let stream = events::start(written.clone()) + &events::end(last);
    let upstream = ScriptedUpstream::replying([
        ScriptedReply::message(written),
        ScriptedReply::stream(stream),
    ])
    .await;
    let server = TestServer::gateway(&upstream.url, "").await;
    let call = server.call().with("model", "claude-opus-4-5");
    call.send().await.ok();
    assert_eq!(spent(&server)["cost_usd"], "3.44139");
    call.streamed().send().await.ok();
    assert_eq!(spent(&server)["cost_usd"], "6.88278");
    assert!(server.log(2).await.iter().all(|line| line["cost_usd"] == "3.44139"));
}

#[tokio::test]
async fn each_pass_is_booked_under_its_own_model_with_the_modifiers_served() {
    let usage = json!({
        "speed": "fast", "inference_geo": "us", "server_tool_use": { "web_search_requests": 2 },
        "iterations": [{ "output_tokens": 1_000_000 },
                       { "input_tokens": 1_000_000, "model": "claude-haiku-4-5" }] });
    let upstream = ScriptedUpstream::replying([ScriptedReply::message(usage)]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    server.call().with("model", "claude-opus-5-5").with("speed", "fast").send().await.ok();

    let org = spent(&server);
    assert_eq!((&org["requests"], &org["cost_usd"]), (&json!(1), &json!("45.02")));
    let models = &org["workspaces"][0]["models"];
    assert_eq!([&models[0]["cost_usd"], &models[1]["cost_usd"]], ["1.00", "44.02"]);
    assert_eq!(server.log(1).await[0]["cost_usd"], "45.02");
}

#[tokio::test]
async fn a_reply_is_booked_under_the_model_that_it_names() {
    let answer = json!({ "model": "claude-haiku-4-5", "usage": { "input_tokens": 1_000_000 } });
    let answer = ScriptedReply::of(200, JSON, reply::whole(answer.to_string()));
    let upstream = ScriptedUpstream::replying([answer]).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    server.call().with("model", "claude-opus-5").send().await.ok();
    let model = &spent(&server)["workspaces"][0]["models"][0];
    assert_eq!([&model["name"], &model["cost_usd"]], ["claude-haiku-4-5-20251001", "1.00"]);
}

#[tokio::test]
async fn a_self_set_cap_answers_400_and_says_when_access_returns() {
    for server in both("monthly_spend_usd = 50").await {
        spend_55_69(server.call()).await;
        let refusal =
            server.call().send().await.fails(400, "regain access on 2026-02-01 at 00:00 UTC");
        assert_eq!(refusal.header("retry-after"), None);
        assert_eq!(refusal.header("x-should-retry"), server.provider.as_ref().map(|_| "false"));
        server.call().at("/v1/messages/count_tokens").send().await.ok();
    }
}

#[tokio::test]
async fn a_tiers_cap_answers_429_with_its_code() {
    for server in both("tier = 'start'").await {
        for _ in 0..9 {
            spend_55_69(server.call()).await;
        }
        let refusal = server.call().send().await.fails(429, "regain access on 2026-02-01");
        assert_eq!(
            refusal.json()["error"]["details"]["error_code"],
            "enforced_spend_limit_reached"
        );
        assert_eq!(refusal.header("retry-after"), None);
    }
}

#[tokio::test]
async fn a_workspaces_cap_stops_no_other_and_holds_after_a_restart() {
    let toml = "workspaces.a = { keys = ['a'], monthly_spend_usd = 50 }\nworkspaces.b.keys = ['b']";
    for server in both(toml).await {
        spend_55_69(server.call().key("a")).await;
        let server = server.restart().await;
        server.call().key("a").send().await.fails(400, "workspace API usage limits");
        server.call().key("b").send().await.ok();
    }
}

#[tokio::test]
async fn requests_in_flight_hold_their_worst_case_against_the_cap() {
    for server in both("monthly_spend_usd = 1").await {
        // 64,000 tokens at $15 for a million could come to $0.96.
        let call = server.call().with("max_tokens", 64_000).emulate("output_tokens=9, hold=5s");
        let call = call.streamed();
        let held = [call.follow().await, call.follow().await];
        let refusal = call.send().await.fails(429, "in flight");
        assert_eq!(refusal.header("x-should-retry"), Some("true"));
        server.advance("5s");
        for mut stream in held {
            stream.until("message_stop").await;
        }
        server.call().send().await.ok();
    }
}

#[tokio::test]
async fn the_month_turns_at_midnight_in_the_organizations_zone() {
    for server in both("monthly_spend_usd = 50\ntime_zone = 'Asia/Tokyo'").await {
        server.set_clock("2026-07-10T00:00:00Z");
        spend_55_69(server.call()).await;
        server.set_clock("2026-07-31T14:59:59Z");
        server.call().send().await.fails(400, "2026-07-31 at 15:00 UTC");
        server.set_clock("2026-07-31T15:00:00Z");
        spend_55_69(server.call()).await;
        // In UTC it is still July, but that was August's money.
        let server = server.down_until("2026-08-15T00:00:00Z").await;
        server.call().send().await.fails(400, "2026-08-31 at 15:00 UTC");
    }
}

#[tokio::test]
async fn spend_outlives_a_restart_but_not_its_month() {
    for server in both("monthly_spend_usd = 50").await {
        server.set_clock("2026-05-20T00:00:00Z");
        spend_55_69(server.call()).await;
        let server = server.down_until("2026-05-31T23:59:00Z").await;
        server.call().send().await.fails(400, "2026-06-01");
        let server = server.down_until("2026-06-01T00:01:00Z").await;
        server.call().send().await.ok();
    }
}

#[tokio::test]
async fn usage_shows_spend_against_the_caps_and_keeps_names_as_text() {
    let toml = format!(
        "[orgs.acme]\n{HIGH_LIMITS}\nmonthly_spend_usd = 400\n\
         workspaces.chat = {{ keys = ['test'], monthly_spend_usd = 100 }}\n\
         workspaces.idle.keys = ['idle']"
    );
    let server = TestServer::emulator(&toml).await;
    spend_55_69(server.call()).await;
    let odd = server.call().with("model", "=1+1;=2,\u{1b}[2J\n");
    odd.emulate("input_tokens=0, output_tokens=1000").send().await.ok();

    let table = usage(&server, &toml, &[]);
    let rows = table.lines().map(|row| Vec::from_iter(row.split_whitespace()).join(" "));
    assert_eq!(
        rows.skip(1).collect::<Vec<_>>(),
        [
            "acme, 2026-01 2 0 0 0 2,228,600 $55.77 $400.00 13%",
            "chat 2 0 0 0 2,228,600 $55.77 $100.00 55%",
            r"=1+1;=2,\u{1b}[2J\n 1 0 0 0 1,000 $0.08",
            "claude-opus-4-5-20251101 1 0 0 0 2,227,600 $55.69",
            "idle 0 0 0 0 0 $0.00",
        ]
    );
    assert_eq!(
        usage(&server, &toml, &["--csv"]).lines().skip(1).collect::<Vec<_>>(),
        [
            r#"2026-01,acme,chat,"'=1+1;'=2,\u{1b}[2J\n",1,0,0,0,1000,0,0.075,100.00,400.00"#,
            "2026-01,acme,chat,claude-opus-4-5-20251101,1,0,0,0,2227600,0,55.69,100.00,400.00",
        ]
    );
}

#[test]
fn usage_names_a_missing_ledger_and_makes_none() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("dripgate.toml"), "").unwrap();
    let output = command(dir.path()).arg("usage").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("there is no ledger at"));
    assert!(!dir.path().join("dripgate-data").exists());
    let output = command(dir.path()).args(["usage", "--month", "2026-13"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
}
