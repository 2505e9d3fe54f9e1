//! Configuration files that the release accepted.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::fixture::{self, assert_includes, find};
use crate::http::{eventually, message, send};
use crate::program::{Folder, Server};
use crate::store_server;

/// The starter names the real API as its upstream, so it is checked and never served.
#[test]
fn the_starter_is_valid() {
    let folder = Folder::with_config(&fixture::text("config/starter.toml"));
    let report = folder.run("check");
    assert!(report.contains("dripgate.toml is valid."), "{report}");
}

/// Writes `cert.pem` and `key.pem`, and returns a client that trusts the certificate.
fn make_certificate(folder: &Folder) -> reqwest::Client {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                     -keyout key.pem -out cert.pem -subj /CN=dripgate \
                     -addext subjectAltName=IP:127.0.0.1 \
                     -addext basicConstraints=critical,CA:FALSE";
    let mut openssl = Command::new("openssl");
    let made = openssl.current_dir(folder.path("")).args(arguments.split(' ')).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let pem = fs::read(folder.path("cert.pem")).unwrap();
    let certificate = reqwest::Certificate::from_pem(&pem).unwrap();
    reqwest::Client::builder().no_proxy().tls_certs_only([certificate]).build().unwrap()
}

#[tokio::test]
async fn a_file_with_every_key_is_served_as_it_says() {
    let store = store_server::Server::start("");
    let upstream_folder = Folder::empty();
    let upstream = upstream_folder.start("emulate --clock manual");
    let toml = fixture::text("config/every-key.toml");
    let toml = toml.replace("@STORE@", &store.url()).replace("@UPSTREAM@", &upstream.url);
    let folder = Folder::with_config(&toml);
    folder.write("status.key", "status\n");
    let client = make_certificate(&folder);
    let mut serve = folder.command("serve --config dripgate.toml");
    serve.env("ADMIN_KEY", "admin").env("BATCH_KEY", "batch");
    let gateway = Server::start(serve);

    let request = client.post(format!("{}/v1/messages", gateway.url)).header("x-api-key", "test");
    let request =
        request.header("dripgate-emulate", "input_tokens=1000, output_tokens=100, hold=0s");
    send(request.body(message("next").to_string())).await.expect_status(200);
    for key in ["admin", "acme-admin"] {
        let request = client.get(format!("{}/v1/organizations/workspaces", gateway.url));
        send(request.header("x-api-key", key)).await.expect_status(200);
    }

    let line = eventually("a line in the request log", async || {
        let log = fs::read_to_string(folder.path("requests.jsonl")).ok()?;
        serde_json::from_str(log.lines().next()?).ok()
    })
    .await;
    let logged = json!({
        "workspace": "chat", "pool": "claude-next", "upstream": "offline", "cost_usd": "0.0045",
    });
    assert_includes(&line, &logged);
    assert!(folder.path("data/ledger.sqlite3").exists());

    let status = gateway.status().await;
    assert_eq!(status["fleet"]["replicas"], 1);
    assert_eq!(find(&status["orgs"], json!({ "org": "acme" }))["spend"]["cap_usd"], "400.00");
    let pool = find(&status["pools"], json!({ "org": "acme", "pool": "claude-next" }));
    let input = find(&pool["buckets"], json!({ "scope": "organization", "limit": "itpm" }));
    assert_includes(input, &json!({ "per_minute": 2_000_000, "capacity": 1_000_000 }));
    let chat = find(&status["workspaces"], json!({ "workspace": "chat" }));
    assert_includes(chat, &json!({ "priority": "high", "spend": { "cap_usd": "100.50" } }));
    assert_eq!(chat["pools"][0]["launch_percent"].as_f64(), Some(25.0));
}
