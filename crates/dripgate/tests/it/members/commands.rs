//! The commands for keys and reports, and a real process that is killed.

use std::fs;
use std::path::Path;
use std::process::Output;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Call, Process, client, command, eventually, zone_at_noon};

const ODD_NAME: &str = "=o'brien, \"<b>\u{1b}[2J@例.example";

/// A configuration and its ledger, which outlive the gateways that use them.
struct Deployment {
    dir: TempDir,
    gateway: Process,
    _emulator: Process,
}

fn serve(dir: &Path) -> Process {
    Process::start(&["serve", "--config", dir.join("dripgate.toml").to_str().unwrap()])
}

impl Deployment {
    fn new() -> Deployment {
        let emulator = Process::start(&["emulate", "--clock=manual", "--otpm", "1000000000"]);
        let dir = TempDir::new().unwrap();
        let toml = format!(
            "admin_key = 'admin'
             request_log = 'requests.jsonl'
             upstreams.main = {{ url = '{}', key = 'upstream' }}
             orgs.acme.time_zone = '{}'
             [orgs.acme.workspaces.dev]
             keys = [{{ name = 'ci', file = 'ci-key' }}]
             per_key = {{ daily_spend_usd = 1, weekly_spend_usd = 5 }}
             per_user.weekly_spend_usd = 3",
            emulator.url,
            zone_at_noon(),
        );
        fs::write(dir.path().join("dripgate.toml"), toml).unwrap();
        fs::write(dir.path().join("ci-key"), "first\n").unwrap();
        Deployment { gateway: serve(dir.path()), dir, _emulator: emulator }
    }

    fn kill_and_restart(&mut self) {
        self.gateway.child.kill().and_then(|()| self.gateway.child.wait()).unwrap();
        self.gateway = serve(self.dir.path());
    }

    fn try_key_command(&self, admin_key: &str, args: &[&str]) -> Output {
        let mut command = command(self.dir.path());
        command.arg("key").args(args).args(["--url", &self.gateway.url]);
        command.env("DRIPGATE_ADMIN_KEY", admin_key).output().unwrap()
    }

    fn key_command(&self, args: &[&str]) -> String {
        printed(self.try_key_command("admin", args))
    }

    fn usage(&self, args: &[&str]) -> String {
        printed(command(self.dir.path()).arg("usage").args(args).output().unwrap())
    }

    fn call(&self, key: &str, cents: u64) -> Call {
        Call::to(&self.gateway.url).key(key).costing_cents(cents)
    }

    async fn page(&self, path: &str) -> String {
        let response = client().get(format!("{}{path}", self.gateway.status_url)).send().await;
        response.unwrap().error_for_status().unwrap().text().await.unwrap()
    }
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

#[tokio::test]
async fn keys_revocations_and_spend_outlast_a_kill_that_comes_right_after_the_answer() {
    let mut deployment = Deployment::new();
    let key = deployment.key_command(&["create", "\u{feff}ann\r", "--expires", "90d"]);
    deployment.kill_and_restart();
    deployment.call(&key, 100).user("u").send().await.ok();
    deployment.kill_and_restart();
    deployment.call(&key, 1).send().await.fails(400, "for the day");
    let scopes = &deployment.call(&key, 1).user("u").me().await["scopes"];
    assert_eq!(
        [&scopes[0]["budgets"][0]["spent_usd"], &scopes[1]["budgets"][1]["spent_usd"]],
        ["1.00"; 2]
    );

    deployment.key_command(&["revoke", "ann"]);
    deployment.kill_and_restart();
    deployment.call(&key, 1).send().await.fails(401, "has been revoked");
    let listed: Value = serde_json::from_str(&deployment.key_command(&["list", "--json"])).unwrap();
    let rows = [0, 1].map(|index| json!([listed[index]["name"], listed[index]["status"]]));
    assert_eq!(rows, [json!(["ci", "active"]), json!(["ann", "archived"])]);
}

#[tokio::test]
async fn a_secret_is_in_no_file_log_or_page_and_every_change_is_logged() {
    let deployment = Deployment::new();
    let key = deployment.key_command(&["create", ODD_NAME]);
    deployment.call(&key, 1).send().await.ok();
    deployment.key_command(&["revoke", &key]);
    let mistaken = deployment.try_key_command("admin", &["revoke", &key]);
    deployment.gateway.until_logged("issued: active").await;
    deployment.gateway.until_logged("changed: archived").await;

    let mut texts = vec![deployment.gateway.log(), deployment.key_command(&["list"])];
    assert!(texts.iter().all(|text| !text.contains('\u{1b}')));
    texts.push(String::from_utf8(mistaken.stderr).unwrap());
    for path in ["/status", "/metrics", "/dashboard/members?org=acme&workspace=dev"] {
        texts.push(deployment.page(path).await);
    }
    for name in
        ["requests.jsonl", "dripgate-data/ledger.sqlite3", "dripgate-data/ledger.sqlite3-wal"]
    {
        texts.push(
            String::from_utf8_lossy(&fs::read(deployment.dir.path().join(name)).unwrap()).into(),
        );
    }
    assert!(texts.iter().all(|text| !text.contains(&key["sk-dripgate-".len()..])));
}

#[tokio::test]
async fn the_key_command_names_the_cause_of_a_failure() {
    let deployment = Deployment::new();
    for _ in 0..2 {
        deployment.key_command(&["create", "twin"]);
    }
    let failures: [(&str, &[&str], &str); 7] = [
        ("", &["list"], "DRIPGATE_ADMIN_KEY"),
        ("first", &["list"], "must hold an `admin_key`"),
        ("admin", &["create", "n", "--workspace", "prod"], "only acme/dev"),
        ("admin", &["list", "--org", "other"], "no such organization"),
        ("admin", &["create", " "], "a key's name has 1 to"),
        ("admin", &["create", "n", "--expires", "2099-01-01 09:00"], "such as 90d"),
        ("admin", &["revoke", "twin"], "give one of their ids"),
    ];
    for (admin_key, args, cause) in failures {
        let output = deployment.try_key_command(admin_key, args);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

#[test]
fn the_key_command_says_when_the_gateway_has_no_admin_key() {
    // The emulator would take any admin key, so the command would succeed if it were forwarded.
    let upstream = Process::start(&["emulate"]);
    let gateway = Process::start(&["serve", "--upstream", &upstream.url]);
    let dir = TempDir::new().unwrap();
    let mut list = command(dir.path());
    list.args(["key", "list", "--url", &gateway.url]);
    let output = list.env("DRIPGATE_ADMIN_KEY", "admin").output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains("sets `admin_key`"), "{output:?}");
}

#[tokio::test]
async fn usage_is_split_by_key_user_and_day_and_names_stay_text() {
    let deployment = Deployment::new();
    let key = deployment.key_command(&["create", ODD_NAME]);
    deployment.call(&key, 70).with("metadata", json!({ "user_id": ODD_NAME })).send().await.ok();
    deployment.call("first", 20).send().await.ok();

    let parts = |by: &str| -> Vec<Value> {
        let report: Value =
            serde_json::from_str(&deployment.usage(&["--json", "--by", by])).unwrap();
        let parts = report["orgs"][0]["workspaces"][0][format!("{by}s")].as_array().unwrap();
        parts.iter().map(|part| json!([part["name"], part["cost_usd"]])).collect()
    };
    assert_eq!(parts("key"), [json!([ODD_NAME, "0.70"]), json!(["ci", "0.20"])]);
    assert_eq!(parts("user"), [json!([ODD_NAME, "0.70"]), json!([null, "0.20"])]);
    let today = jiff::tz::TimeZone::get(&zone_at_noon())
        .unwrap()
        .to_datetime(jiff::Timestamp::now())
        .date();
    assert_eq!(parts("day"), [json!([today, "0.90"])]);

    for by in ["key", "user"] {
        let sheet = deployment.usage(&["--csv", "--by", by]);
        let rows: Vec<_> =
            csv::Reader::from_reader(sheet.as_bytes()).records().map(Result::unwrap).collect();
        assert_eq!([&rows[0][3], &rows[0][10]], [r#"'=o'brien, "<b>\u{1b}[2J@例.example"#, "0.70"]);
        assert!(!deployment.usage(&["--by", by]).contains('\u{1b}'));
    }
}

#[tokio::test]
async fn a_secret_file_that_changes_is_noticed_and_the_key_keeps_its_spend() {
    let deployment = Deployment::new();
    deployment.call("first", 100).send().await.ok();
    let path = deployment.dir.path().join("ci-key");
    fs::remove_file(&path).unwrap();
    deployment.gateway.until_logged("the old configuration stays").await;
    deployment.call("first", 1).send().await.fails(400, "for the day");

    fs::write(&path, "second\n").unwrap();
    eventually(async || (deployment.call("first", 1).send().await.status == 401).then_some(()))
        .await;
    deployment.call("second", 1).send().await.fails(400, r#"Key "ci""#);
}
