//! Requests that pass through the gateway without being metered.

use dripgate::config::Role;

use crate::harness::{ScriptedUpstream, TestServer, client, command, eventually};

#[tokio::test]
async fn they_are_marked_in_the_log_and_counted_apart_wherever_totals_are_shown() {
    let upstream = ScriptedUpstream::always_ok().await;
    let config = format!("upstreams.main.url = '{}'", upstream.url);
    let server = TestServer::start(Role::Gateway, &config).await;
    server.call().send().await.ok();
    server.call().at("/v1/messages/batches").send().await.ok();
    let lines = server.log(2).await;
    assert!(lines[0]["unmetered"] == false && lines[1]["unmetered"] == true, "{lines:?}");

    server.advance("2s");
    let read = async |path: &str| {
        let url = format!("{}{path}", server.service.status_url.as_ref().unwrap());
        client().get(url).send().await.unwrap().text().await.unwrap()
    };
    let metrics = read("/metrics").await;
    let counter =
        metrics.lines().find(|line| line.starts_with("dripgate_unmetered_requests_total"));
    assert!(counter.unwrap().ends_with(" 1.0"), "{counter:?}");
    assert!(read("/status").await.contains("\"unmetered\":1"));

    std::fs::write(server.dir.path().join("dripgate.toml"), config).unwrap();
    let org = eventually(async || {
        let output = command(server.dir.path())
            .args(["usage", "--month", "2026-01", "--json"])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let org = &report["orgs"][0];
        (org["unmetered_requests"] == 1).then(|| org.clone())
    })
    .await;
    assert_eq!(org["requests"], 1, "{org}");
}
