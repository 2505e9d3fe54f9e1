//! Waiting, retrying and learning the upstream's limits, over HTTP.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{ScriptedReply, ScriptedUpstream, TestServer, events};

/// A gateway that is told nothing of its upstream's `limits`.
async fn paced(limits: &str, toml: &str) -> TestServer {
    TestServer::before(
        TestServer::emulator(&format!("orgs.provider.limits.'*' = {{ {limits} }}")).await,
        toml,
    )
    .await
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[tokio::test]
async fn callers_wait_for_a_configured_limit() {
    let server = TestServer::before_emulator("orgs.acme.limits.'*'.itpm = 60_000").await;
    let call = server.call().tokens(10_000);
    let calls = [(); 9].map(|()| call.spawn());
    server.log(6).await;
    server.until_waiting(3).await;
    let count_tokens = server.call().at("/v1/messages/count_tokens");
    let mut lines = 6;
    for waiting in [3, 2, 1] {
        server.advance("9999ms");
        // A request to another pool makes the gateway hand out every decision that is due.
        count_tokens.send().await.ok();
        assert_eq!(server.waiting(), waiting, "a caller was let go a millisecond early");
        server.advance("1ms");
        lines += 2;
        server.log(lines).await;
    }
    assert!(join_all(calls).await.into_iter().all(|reply| reply.unwrap().status == 200));
    let log = server.log(lines).await;
    let messages = log.iter().filter(|line| line["pool"] != "count_tokens");
    let waits: Vec<u64> = messages.map(|line| number(&line["waited_ms"])).collect();
    assert_eq!(waits, [0, 0, 0, 0, 0, 0, 10_000, 20_000, 30_000]);
}

#[tokio::test]
async fn high_priority_passes_a_long_queue() {
    let workspaces = "[orgs.acme.workspaces]
        batch = { keys = ['batch'], priority = 'low', max_wait = '4m' }
        chat = { keys = ['chat'], priority = 'high' }";
    let server = paced("itpm = 60_000", workspaces).await;
    server.call().key("batch").tokens(52_000).send().await.ok();
    let call = server.call().key("batch").tokens(100);
    let _waiting = [(); 500].map(|()| call.spawn());
    server.until_waiting(500).await;

    server.call().key("chat").tokens(1_000).send().await.ok();
    assert_eq!(server.log(2).await[1]["workspace"], "chat");
}

#[tokio::test]
async fn equal_workspaces_get_equal_tokens_whatever_their_sizes() {
    let workspaces = "[orgs.acme]\nmax_wait = '1h'
        workspaces = { small.keys = ['small'], large.keys = ['large'] }";
    let server = paced("itpm = 60_000", workspaces).await;
    server.call().key("large").tokens(60_000).send().await.ok();
    let small = server.call().key("small").tokens(1_000);
    let large = server.call().key("large").tokens(10_000);
    let _waiting = ([(); 150].map(|()| small.spawn()), [(); 15].map(|()| large.spawn()));
    server.until_waiting(165).await;

    // Equal shares of 200,000 tokens are 100 small calls and 10 large ones.
    let log = server.finish(server.log(1 + 110)).await;
    let served = log[1..=110].iter().map(|line| number(&line["usage"]["input_tokens"]));
    let (all, small) = (served.clone().sum::<u64>(), served.filter(|&n| n == 1_000).sum::<u64>());
    assert!((45..=55).contains(&(100 * small / all)), "{small} of {all}");
}

#[tokio::test]
async fn a_wait_beyond_max_wait_frees_every_waiter_once_a_probe_has_confirmed_it() {
    let refusal =
        || ScriptedReply::error(429, "rate_limit_error", "No").header("retry-after", "3600");
    let upstream = ScriptedUpstream::start(move |_| refusal()).await;
    let server = TestServer::gateway(&upstream.url, "orgs.acme.max_wait = '30s'").await;
    let call = server.call();
    let replies = server.finish(join_all([(); 50].map(|()| call.send()))).await;
    let mut in_upstreams_words = 0;
    for reply in &replies {
        assert_eq!(reply.status, 429);
        // The gateway itself asks again within seconds, so it tells nobody to wait an hour.
        match reply.header("retry-after").unwrap().parse::<u64>().unwrap() {
            3_600 => in_upstreams_words += 1,
            wait => assert!(wait <= 10, "{wait}"),
        }
    }
    assert_eq!(in_upstreams_words, upstream.count());
}

#[tokio::test]
async fn a_waiter_who_hangs_up_is_never_forwarded_and_costs_nothing() {
    let server = TestServer::before_emulator("orgs.acme.limits.'*'.itpm = 60_000").await;
    server.call().tokens(60_000).send().await.ok();
    let call = server.call().tokens(10_000);
    let waiter = call.spawn();
    server.until_waiting(1).await;
    waiter.abort();
    let line = &server.log(2).await[1];
    assert_eq!((&line["status"], &line["attempts"]), (&json!(499), &json!(0)));

    server.advance("10s");
    call.send().await.ok();
    assert_eq!(server.provider.as_ref().unwrap().log(2).await.len(), 2);
}

#[tokio::test]
async fn a_herd_follows_the_one_that_warms_its_prefix() {
    let (leader, feed) = ScriptedReply::live();
    let read =
        || ScriptedReply::message(json!({ "cache_read_input_tokens": 20_000, "output_tokens": 1 }));
    let answers = [read(), leader].into_iter().chain([(); 99].map(|()| read()));
    let upstream = ScriptedUpstream::replying(answers).await;
    let server = TestServer::gateway(&upstream.url, "").await;
    // After a first reply, no blind start holds anybody back.
    server.call().send().await.ok();

    let call = server.call().prefix(20_000).streamed();
    let herd = [(); 100].map(|()| call.spawn());
    server.until_waiting(99).await;
    assert!(upstream.count() <= 1 + 1);
    feed.send(events::start(json!({ "cache_creation_input_tokens": 20_000 })));
    server.log(1 + 99).await;
    drop(feed);
    assert!(join_all(herd).await.into_iter().all(|reply| reply.unwrap().status == 200));
}

#[tokio::test]
async fn a_minute_of_overload_gets_few_retries_and_teaches_nothing() {
    let server = paced("rpm = 6_000, itpm = 600_000", "").await;
    server.call().send().await.ok();
    let (call, clock) =
        (server.call().emulate("fault=overloaded"), server.service.instance.clock());
    let (started, mut calls) = (clock.now(), Vec::new());
    for _ in 0..60 {
        calls.extend([(); 5].map(|()| call.spawn()));
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        server.advance("1s");
    }
    for reply in server.finish(join_all(calls)).await {
        let reply = reply.unwrap().fails(529, "Overloaded");
        assert_eq!(reply.limit("requests-limit"), "6000");
        assert_eq!(reply.limit("input-tokens-limit"), "600000");
    }
    // The budget is twenty, one a second, and a fifth of the calls.
    let budget = 20 + (clock.now() - started).as_secs() + 300 / 5;
    let retries: u64 = server.log(301).await.iter().map(|line| number(&line["attempts"]) - 1).sum();
    assert!((1..=budget).contains(&retries), "{retries} of {budget}");
}

#[tokio::test]
async fn what_surely_did_no_work_is_retried_unseen() {
    let fine =
        events::start(json!({ "input_tokens": 9 })) + &events::end(json!({ "output_tokens": 5 }));
    let upstream = ScriptedUpstream::replying([
        ScriptedReply::error(429, "rate_limit_error", "No").header("retry-after", "7"),
        ScriptedReply::error(529, "overloaded_error", "Overloaded"),
        ScriptedReply::stream(events::overloaded()),
        ScriptedReply::stream(fine.clone()),
    ])
    .await;
    let server = TestServer::gateway(&upstream.url, "orgs.acme.max_wait = '1h'").await;
    assert_eq!(server.finish(server.call().streamed().send()).await.ok().text, fine);
    let line = &server.log(1).await[0];
    assert!(line["attempts"] == 4 && number(&line["waited_ms"]) >= 7_000, "{line}");
}

#[tokio::test]
async fn what_may_have_done_work_is_not_retried() {
    for (answer, status) in
        [(ScriptedReply::error(500, "api_error", "Oops"), 500), (ScriptedReply::Reset, 502)]
    {
        let upstream = ScriptedUpstream::replying([answer]).await;
        let server = TestServer::gateway(&upstream.url, "").await;
        assert_eq!((server.call().send().await.status, upstream.count()), (status, 1));
    }
}

#[tokio::test]
async fn nobody_waits_for_more_than_half_of_their_own_timeout() {
    let server = TestServer::before_emulator("orgs.acme.limits.'*'.itpm = 60_000").await;
    server.call().tokens(60_000).send().await.ok();
    let call = |timeout| server.call().tokens(10_000).header("x-stainless-timeout", timeout);
    assert_eq!(call("19").send().await.fails(429, "input").header("retry-after"), Some("10"));
    server.finish(call("NOT_GIVEN").send()).await.ok();
}

#[tokio::test]
async fn a_share_is_taken_of_the_learned_limit() {
    let server = paced("itpm = 100_000", "orgs.acme.workspaces.app.limits.'*'.itpm = '40%'").await;
    server.call().send().await.ok();
    assert_eq!(server.call().send().await.limit("input-tokens-limit"), "40000");
}

#[tokio::test]
async fn a_fraction_of_a_request_is_not_taken_for_a_whole_one() {
    let provider = TestServer::emulator("orgs.acme.limits.'*'.rpm = 4").await;
    let server = TestServer::before(provider, "orgs.acme.max_wait = '0s'").await;
    for _ in 0..4 {
        server.call().send().await.ok();
        server.advance("2s");
    }
    let refusal = server.call().send().await.fails(429, "");
    assert_eq!(refusal.header("dripgate-verdict"), Some("cause=quota, limit=rpm, origin=gateway"));
}
