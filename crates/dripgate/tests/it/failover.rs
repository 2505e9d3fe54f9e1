//! An upstream that fails is left, whatever the failure.

use crate::harness::{ScriptedReply, ScriptedUpstream, TestServer};

/// A gateway that prefers `first`, and an upstream that is well behind it.
async fn before(first: &ScriptedUpstream) -> TestServer {
    let second = ScriptedUpstream::always_ok().await;
    let toml = format!(
        "upstreams.second = {{ url = '{}', key = 'made-up' }}
         orgs.acme.upstreams = ['main', 'second']",
        second.url
    );
    TestServer::gateway(&first.url, &toml).await
}

/// Sends ten calls, 300 ms apart, and returns their statuses.
async fn statuses(server: &TestServer) -> Vec<u16> {
    let mut statuses = Vec::new();
    for _ in 0..10 {
        statuses.push(server.call().send().await.status);
        server.advance("300ms");
    }
    statuses
}

#[tokio::test]
async fn what_surely_did_no_work_goes_to_the_second_upstream() {
    for (status, kind, message, most_attempts) in [
        (401, "authentication_error", "invalid x-api-key", 1),
        (403, "permission_error", "This organization has been disabled.", 1),
        (400, "invalid_request_error", "Your credit balance is too low.", 1),
        (503, "api_error", "Service unavailable", 3),
    ] {
        let first =
            ScriptedUpstream::start(move |_| ScriptedReply::error(status, kind, message)).await;
        assert_eq!(statuses(&before(&first).await).await, [200; 10], "{status}");
        assert_eq!(first.count(), most_attempts, "{status}");
    }
}

#[tokio::test]
async fn what_may_have_done_work_fails_but_moves_the_traffic() {
    let server_error = || ScriptedReply::error(500, "api_error", "Internal server error");
    let failures: [(fn() -> ScriptedReply, u16); 2] =
        [(server_error, 500), (|| ScriptedReply::Reset, 502)];
    for (reply, status) in failures {
        let first = ScriptedUpstream::start(move |_| reply()).await;
        let statuses = statuses(&before(&first).await).await;
        assert_eq!((&statuses[..3], &statuses[3..]), (&[status; 3][..], &[200; 7][..]));
    }
}

#[tokio::test]
async fn an_upstream_that_hangs_loses_the_traffic_within_ten_seconds() {
    let first = ScriptedUpstream::start(|_| ScriptedReply::Silence).await;
    let server = before(&first).await;
    let _hanging = [(); 3].map(|()| server.call().streamed().spawn());
    crate::harness::eventually(async || (first.count() == 3).then_some(())).await;
    server.advance("9s");
    server.call().send().await.ok();
    assert_eq!(first.count(), 3);
}

#[tokio::test]
async fn a_probe_that_succeeds_brings_the_traffic_back() {
    let mut refusals = 1;
    let first = ScriptedUpstream::start(move |_| {
        if std::mem::take(&mut refusals) > 0 {
            return ScriptedReply::error(401, "authentication_error", "invalid x-api-key");
        }
        ScriptedReply::message(serde_json::json!({ "input_tokens": 9, "output_tokens": 1 }))
    })
    .await;
    let server = before(&first).await;
    assert_eq!((statuses(&server).await, first.count()), (vec![200; 10], 1));
    server.advance("2s");
    assert_eq!((statuses(&server).await, first.count()), (vec![200; 10], 11));
}

#[tokio::test]
async fn the_only_upstreams_refusal_of_the_gateways_key_says_whose_key_it_is() {
    let refusal = || ScriptedReply::error(401, "authentication_error", "invalid x-api-key");
    let upstream = ScriptedUpstream::start(move |_| refusal()).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    let reply = server.call().send().await;
    assert!(!reply.text.contains("x-api-key"), "{}", reply.text);
    reply.fails(502, "upstream main refused the gateway's own credential");
}
