//! Message threads, in which a request sends only its new turn.

use dripgate::config::Role;
use serde_json::json;

use crate::harness::{Call, Reply, ScriptedReply, ScriptedUpstream, TestServer};

fn create(server: &TestServer) -> Call {
    server.call().with("thread", json!({ "type": "create" }))
}

fn continuing(server: &TestServer, message_id: &str) -> Call {
    server.call().with("thread", json!({ "type": "continue", "previous_message_id": message_id }))
}

fn id_of(reply: Reply) -> String {
    reply.ok().json()["id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn assert_error(reply: Reply, status: u16, code: &str) {
    let error = &reply.json()["error"];
    assert!(reply.status == status && error["details"]["error_code"] == code, "{reply:?}");
}

/// A gateway with the upstreams `first` and `second`. `keys` are further keys of the first.
async fn before_two(first: &str, second: &str, keys: &str) -> TestServer {
    let config = format!(
        "orgs.a = {{ upstreams = ['first', 'second'], max_wait = '10m' }}
         upstreams.second = {{ url = '{second}', key = 'fake' }}
         [upstreams.first]
         url = '{first}'
         key = 'fake'
         {keys}"
    );
    TestServer::start(Role::Gateway, &config).await
}

#[tokio::test]
async fn the_emulator_charges_a_continuation_for_the_whole_thread() {
    let server = TestServer::emulator("").await;
    let id = id_of(create(&server).emulate("input_tokens=5000, output_tokens=300").send().await);
    let usage = &continuing(&server, &id).send().await.ok().json()["usage"];
    assert!((5_300..5_350).contains(&usage["input_tokens"].as_u64().unwrap()), "{usage}");
}

#[tokio::test]
async fn the_emulator_gives_the_errors_of_the_api() {
    let server = TestServer::emulator("").await;
    assert_error(continuing(&server, "msg_unknown").send().await, 404, "thread_not_found");

    let first = id_of(create(&server).send().await);
    let other_model = continuing(&server, &first).with("model", "claude-opus-5");
    assert_error(other_model.send().await, 400, "thread_fingerprint_mismatch");
    let second = id_of(continuing(&server, &first).send().await);
    assert_error(continuing(&server, &first).send().await, 400, "thread_already_continued");

    let third = id_of(continuing(&server, &second).send().await);
    server.advance("5m");
    assert_error(continuing(&server, &third).send().await, 404, "thread_not_found");

    let fresh = id_of(create(&server).send().await);
    let _unfinished = continuing(&server, &fresh).streamed().emulate("hold=1m").open().await;
    assert_error(continuing(&server, &fresh).send().await, 400, "thread_continue_in_flight");
}

#[tokio::test]
async fn a_continuation_is_sized_by_the_last_reply_streamed_or_not() {
    for is_streamed in [false, true] {
        let server = TestServer::before_emulator(
            "[orgs.acme]
             max_wait = '0s'
             limits.'*'.itpm = 200_000",
        )
        .await;
        let first = create(&server).with("stream", is_streamed).emulate("input_tokens=150000");
        let text = first.send().await.ok().text;
        let id = text.split('"').find(|word| word.starts_with("msg_")).unwrap();
        continuing(&server, id).send().await.fails(429, "input tokens");
        server.advance("1m");
        continuing(&server, id).send().await.ok();
    }
}

#[tokio::test]
async fn continuations_that_run_at_once_stay_under_a_spend_cap() {
    // Each turn costs $0.45, so the first turns of two threads leave room for one more.
    let server =
        TestServer::before_emulator("orgs.acme = { max_wait = '0s', monthly_spend_usd = 1.3 }")
            .await;
    let first = create(&server).emulate("input_tokens=150000");
    let ids = [id_of(first.send().await), id_of(first.send().await)];
    let running = continuing(&server, &ids[0]).streamed().emulate("hold=1m").open().await;
    assert_eq!(running.status(), 200);
    assert_eq!(continuing(&server, &ids[1]).send().await.status, 429);
}

#[tokio::test]
async fn a_thread_that_another_replica_made_is_taken_to_be_large() {
    let config = "orgs.acme = { max_wait = '0s', limits.'*'.itpm = 120_000 }";
    let server = TestServer::before_emulator(config).await;
    server.call().emulate("input_tokens=50000").send().await.ok();
    // A small thread of this replica says nothing of the other's.
    create(&server).send().await.ok();
    continuing(&server, "msg_elsewhere").send().await.fails(429, "input tokens");
}

#[tokio::test]
async fn a_continuation_waits_for_the_upstream_that_holds_its_thread() {
    let message = |id: &str| {
        let usage = json!({ "input_tokens": 9, "output_tokens": 1 });
        let body = json!({ "id": id, "type": "message", "content": [], "usage": usage });
        ScriptedReply::in_pieces("application/json", body.to_string().as_bytes(), 1_000)
    };
    let first = ScriptedUpstream::replying([message("msg_1"), message("msg_2")]).await;
    let second = ScriptedUpstream::always_ok().await;
    let server = before_two(&first.url, &second.url, "quota.'*'.rpm = 1").await;
    let id = id_of(create(&server).send().await);
    let next = continuing(&server, &id).spawn();
    server.until_waiting(1).await;
    server.finish(next).await.unwrap().ok();
    assert_eq!(second.count(), 0);
}

#[tokio::test]
async fn a_thread_on_an_overloaded_upstream_is_given_up_so_that_its_caller_resends() {
    let (first, second) = (TestServer::emulator("").await, ScriptedUpstream::always_ok().await);
    let server = before_two(&first.url, &second.url, "").await;
    let id = id_of(create(&server).send().await);
    let next = continuing(&server, &id).emulate("fault=overloaded");
    assert_error(server.finish(next.send()).await, 404, "thread_not_found");
    assert_eq!(second.count(), 0);
}

#[tokio::test]
async fn where_no_upstream_has_threads_the_caller_is_told_in_the_code_that_sdks_know() {
    let upstream = ScriptedUpstream::always_ok().await;
    let config = format!(
        "upstreams.main = {{ url = '{}', key = 'fake', supports.threads = false }}",
        upstream.url
    );
    let server = TestServer::start(Role::Gateway, &config).await;
    assert_error(create(&server).send().await, 400, "thread_unsupported_request");
    assert_eq!(upstream.count(), 0);
}
