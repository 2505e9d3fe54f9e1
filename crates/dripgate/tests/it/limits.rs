//! Configured limits. The emulator and the gateway must each give the same answers.

use dripgate::config::Role;
use futures_util::future::join_all;

use crate::harness::TestServer;

/// `toml` describes one organization.
async fn both(toml: &str) -> [TestServer; 2] {
    let toml = format!("[orgs.acme]\nmax_wait = '0s'\n{toml}");
    [TestServer::emulator(&toml).await, TestServer::before_emulator(&toml).await]
}

fn is_gateway(server: &TestServer) -> bool {
    server.service.instance.role == Role::Gateway
}

#[tokio::test]
async fn refusals_cost_nothing_and_state_the_true_wait() {
    for server in both("limits.'*'.itpm = 60_000").await {
        server.call().tokens(60_000).send().await.ok();
        let call = server.call().tokens(2_500);
        for _ in 0..100 {
            let refusal = call.send().await.fails(429, "60,000 input tokens per minute");
            assert_eq!(refusal.header("retry-after"), Some("3"));
        }
        server.advance("2400ms");
        let refusal = call.send().await.fails(429, "model: claude-sonnet-4-5");
        assert_eq!(refusal.header("retry-after-ms"), is_gateway(&server).then_some("100"));
        let verdict = is_gateway(&server).then_some("cause=quota, limit=itpm, origin=gateway");
        assert_eq!(refusal.header("dripgate-verdict"), verdict);
        server.advance("100ms");
        call.send().await.ok();
    }
}

#[tokio::test]
async fn the_end_of_a_minute_refills_nothing() {
    for server in both("limits.'*'.itpm = 60_000").await {
        server.advance("59s");
        server.call().tokens(60_000).send().await.ok();
        server.advance("3s");
        server.call().tokens(3_001).send().await.fails(429, "input tokens");
        server.call().tokens(3_000).send().await.ok();
    }
}

#[tokio::test]
async fn the_default_ramp_lets_a_burst_of_small_requests_pass() {
    for server in both("tier = 'start'\nramp = true\nlimits.'*'.rpm = 1_000").await {
        for _ in 0..200 {
            server.call().send().await.ok();
            server.advance("25ms");
        }
    }
}

#[tokio::test]
async fn twice_the_limit_for_an_hour_gets_61_minutes_worth() {
    for server in both("limits.'*'.rpm = 5").await {
        let mut served = server.call().served_of(1).await;
        for _ in 0..60 * 10 {
            server.advance("6s");
            served += server.call().served_of(1).await;
        }
        assert_eq!(served, 61 * 5);
    }
}

#[tokio::test]
async fn requests_in_flight_are_debited_before_their_replies() {
    for server in both("limits.'*'.itpm = 10_000").await {
        let call = server.call().tokens(1_000).emulate("hold=1s");
        let calls = [(); 20].map(|()| call.spawn());
        assert!(server.log(10).await.iter().all(|line| line["status"] == 429));
        let replies = server.finish(join_all(calls)).await;
        assert_eq!(replies.iter().flatten().filter(|reply| reply.status == 200).count(), 10);
        assert_eq!(server.log(20).await.iter().filter(|line| line["attempts"] == 1).count(), 10);
    }
}

#[tokio::test]
async fn output_runs_a_bucket_into_debt() {
    for server in both("limits.'*' = { itpm = 100_000, otpm = 1_000 }").await {
        server.call().tokens(100).output(1_200).send().await.ok();
        let refusal = server.call().send().await.fails(429, "1,000 output tokens per minute");
        assert_eq!(refusal.header("retry-after"), Some("13"));
    }
}

#[tokio::test]
async fn an_open_stream_is_debited_as_it_goes_and_never_cut() {
    for server in both("limits.'*'.otpm = 6_000").await {
        let call = server.call().with("max_tokens", 8_000).streamed();
        let mut stream = call.emulate("output_tokens=7000, hold=15s").follow().await;
        stream.until_count("text_delta", 7_000 / 25).await;
        server.call().send().await.fails(429, "output tokens");
        server.advance("15s");
        stream.until("message_stop").await;
    }
}

#[tokio::test]
async fn max_tokens_is_not_reserved() {
    for server in both("limits.'*'.otpm = 8_000").await {
        let call = server.call().with("max_tokens", 64_000).output(100);
        for reply in join_all([(); 10].map(|()| call.send())).await {
            reply.ok();
        }
        let after = server.call().output(0).send().await;
        assert_eq!(after.limit("output-tokens-remaining"), "7000");
    }
}

#[tokio::test]
async fn related_models_share_a_pool() {
    for server in both("limits.'*'.rpm = 1").await {
        let call = |model| server.call().with("model", model);
        call("claude-sonnet-4-5-20250929").send().await.ok();
        call("claude-sonnet-4-5").send().await.fails(429, "requests per minute");
        call("claude-sonnet-4-6").send().await.fails(429, "requests per minute");
        call("claude-sonnet-5").send().await.ok();
    }
}

#[tokio::test]
async fn unknown_models_share_one_pool() {
    for server in both("limits.'*'.rpm = 1").await {
        server.call().with("model", "new-1").send().await.ok();
        server.call().with("model", "new-2").send().await.fails(429, "requests per minute");
    }
}

const WORKSPACES: &str = "limits.'*'.itpm = 100_000
    workspaces.batch = { keys = ['batch'], limits.'*'.itpm = 30_000 }
    workspaces.chat = { keys = ['chat'] }";

#[tokio::test]
async fn headers_show_the_workspace_where_it_is_tighter() {
    for server in both(WORKSPACES).await {
        let reply = server.call().key("batch").tokens(10_400).streamed().send().await.ok();
        for family in ["input-tokens", "tokens"] {
            assert_eq!(reply.limit(&format!("{family}-limit")), "30000");
            assert_eq!(reply.limit(&format!("{family}-remaining")), "20000");
            assert_eq!(reply.limit(&format!("{family}-reset")), "2026-01-01T00:00:20Z");
        }
    }
}

#[tokio::test]
async fn a_workspaces_refusal_leaves_the_organization_untouched() {
    for server in both(WORKSPACES).await {
        server.call().key("batch").tokens(30_000).send().await.ok();
        server.call().key("batch").tokens(10_000).send().await.fails(429, "workspace batch");
        server.call().key("chat").tokens(70_000).send().await.ok();
    }
}

#[tokio::test]
async fn a_prompt_that_never_fits_is_told_not_to_retry() {
    for server in both("limits.'*'.itpm = 30_000").await {
        let refusal = server.call().tokens(57_000).send().await.fails(429, "waiting will not help");
        assert_eq!(refusal.header("x-should-retry"), Some("false"));
        assert_eq!(refusal.header("retry-after"), None);
        assert_eq!(refusal.limit("input-tokens-remaining"), "30000");
    }
}

const RAMPED: &str = "ramp = true\nlimits.'*'.itpm = 20_000";

/// Offers `percent` of half the limit for a minute, in ten even calls. Says how many were served.
async fn minute_at(server: &TestServer, percent: u64) -> usize {
    let (call, mut served) = (server.call().tokens(10_000 * percent / 100 / 10), 0);
    for _ in 0..10 {
        served += call.served_of(1).await;
        server.advance("6s");
    }
    served
}

#[tokio::test]
async fn a_cold_step_to_half_the_limit_trips_the_ramp() {
    for server in both(RAMPED).await {
        let call = server.call().tokens(1_000);
        for _ in 0..6 {
            call.send().await.ok();
            server.advance("6s");
        }
        let refusal = call.send().await.fails(429, "maximum usage increase rate");
        assert_eq!(refusal.json()["error"]["details"]["error_code"], "ramp_limit_exceeded");
        assert_eq!(refusal.limit("input-tokens-remaining"), "20000");
        assert_eq!(refusal.header("retry-after"), Some("24"));
    }
}

#[tokio::test]
async fn gradual_steps_pass_the_ramp_and_idleness_cools_it() {
    for server in both(RAMPED).await {
        for percent in [10, 25, 50, 100] {
            for _ in 0..3 {
                assert_eq!(minute_at(&server, percent).await, 10, "at {percent}%");
            }
        }
        server.advance("10m");
        assert_eq!(minute_at(&server, 100).await, 6);
    }
}

#[tokio::test]
async fn counting_tokens_moves_no_bucket_and_no_spend() {
    for server in both("limits.'*' = { rpm = 2, itpm = 1_000 }").await {
        let call = server.call().tokens(1_000);
        call.send().await.ok();
        let count = call.clone().at("/v1/messages/count_tokens").send().await.ok();
        assert_eq!(count.json()["input_tokens"], 1_000);

        let refusal = call.send().await.fails(429, "input tokens");
        assert_eq!(refusal.header("retry-after"), Some("60"));
        assert_eq!(refusal.limit("requests-remaining"), "1");
        assert_eq!(server.log(2).await[1]["cost_usd"].as_str().unwrap().parse(), Ok(0.0));
    }
}

#[tokio::test]
async fn shadow_mode_only_logs_its_refusals() {
    for server in both("shadow = true\nlimits.'*'.rpm = 10").await {
        assert_eq!(server.call().served_of(25).await, 25);
        let log = server.log(25).await;
        assert_eq!(log.iter().filter(|line| line["would_refuse"] == true).count(), 15);
        assert_eq!(log[24]["verdict"], "cause=quota, limit=rpm, origin=gateway");
    }
}

#[tokio::test]
async fn the_concurrency_cap_counts_open_streams() {
    for server in both("max_concurrent = 1\nlimits.'*'.rpm = 10").await {
        let mut stream = server.call().streamed().emulate("hold=1s").follow().await;
        server.call().send().await.fails(429, "concurrent requests");
        server.advance("1s");
        stream.until("message_stop").await;
        server.call().send().await.ok();
    }
}
