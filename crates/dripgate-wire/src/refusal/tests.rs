use std::time::Duration;

use dripgate_core::Money;
use http::HeaderMap;

use super::*;
use crate::classify::classify;
use crate::headers::set_retry_after;

const NOW: Time = Time::from_secs(1_767_225_600);
const WAIT: Duration = Duration::from_secs(3);

fn context(speaker: Speaker) -> RefusalContext<'static> {
    RefusalContext {
        org: "acme",
        workspace: "chat",
        key: "overloaded spend limit",
        user: "concurrent requests",
        model: "claude-opus-5-5",
        fast: false,
        speaker,
    }
}

fn obstacle(scope: ScopeKind, rule: Rule) -> Obstacle {
    Obstacle::configured(scope, rule, Some(NOW + WAIT))
}

fn cap(set_by_tier: bool) -> SpendCap {
    SpendCap {
        period: BudgetPeriod::Month,
        amount: Money::from_dollars(50.0).unwrap(),
        set_by_tier,
    }
}

fn spent(set_by_tier: bool) -> Rule {
    Rule::SpendCap { cap: cap(set_by_tier), resets: NOW + Duration::from_hours(31 * 24) }
}

/// Lists each rule, with the two numbers that its message states.
fn every_rule() -> Vec<(Rule, Option<u64>, Option<u64>)> {
    let mut unmetered = vec![
        Rule::Concurrency { cap: 25 },
        spent(true),
        spent(false),
        Rule::SpendHeld { cap: cap(false) },
        Rule::QueueFull,
    ];
    for cause in [Cause::Concurrency, Cause::Spend, Cause::Overloaded, Cause::Unknown] {
        unmetered.push(Rule::UpstreamSaid { cause, limit: None });
    }
    for cause in [
        Cause::Quota,
        Cause::Workspace,
        Cause::Key,
        Cause::User,
        Cause::Acceleration,
        Cause::TooLarge,
    ] {
        let limits = [Limit::Rpm, Limit::Itpm, Limit::Otpm, Limit::Tpm, Limit::Other];
        unmetered.extend(limits.map(|limit| Rule::UpstreamSaid { cause, limit: Some(limit) }));
    }
    let per_minute = 1_002_030;
    let next = 2_000_000;
    let metered = Meter::ALL.into_iter().flat_map(|meter| {
        [
            (Rule::Rate { meter, per_minute }, Some(per_minute), None),
            (Rule::UpstreamWorkspace { meter, per_minute }, Some(per_minute), None),
            (Rule::NeverFits { meter, per_minute }, Some(per_minute), None),
            (Rule::Ramp { meter, allowed: per_minute, next }, Some(per_minute), Some(next)),
        ]
    });
    unmetered.into_iter().map(|rule| (rule, None, None)).chain(metered).collect()
}

fn assert_reads_back(obstacle: Obstacle, context: RefusalContext, figures: [Option<u64>; 2]) {
    let error = refusal(&obstacle, NOW, &context);
    let mut headers = HeaderMap::new();
    if let Some(wait) = error.retry_after {
        set_retry_after(&mut headers, wait, false);
    }
    if let Some(should_retry) = error.should_retry {
        headers.insert("x-should-retry", should_retry.to_string().parse().unwrap());
    }
    let read = classify(error.status, &headers, &error.body("req_1")).expect(&error.message);
    let verdict = obstacle.verdict();
    assert_eq!((read.cause, read.limit), (verdict.cause, verdict.limit), "{error}");
    if context.speaker == Speaker::Gateway {
        assert_eq!(detail_in(&error.message), verdict.detail, "{error}");
    }
    assert_eq!([read.stated, read.next], figures, "{error}");
    assert_eq!(read.retry_after, error.retry_after, "{error}");
    let is_final = obstacle.is_final() || verdict.cause == Cause::TooLarge;
    assert_eq!(read.retryable, !is_final, "{error}");
    assert_eq!(error.message.contains("dripgate"), context.speaker == Speaker::Gateway);
}

#[test]
fn every_refusal_is_classified_as_what_caused_it() {
    for (rule, stated, next) in every_rule() {
        for scope in [
            ScopeKind::User,
            ScopeKind::Key,
            ScopeKind::Workspace,
            ScopeKind::Organization,
            ScopeKind::Upstream,
        ] {
            for speaker in [Speaker::Provider, Speaker::Gateway] {
                for fast in [false, true] {
                    let context = RefusalContext { fast, ..context(speaker) };
                    assert_reads_back(obstacle(scope, rule), context, [stated, next]);
                }
            }
        }
    }
}

#[test]
fn a_workspace_refusal_names_the_workspace_and_the_wait() {
    let rule = Rule::Rate { meter: Meter::Input, per_minute: 30_000 };
    let (obstacle, context) = (obstacle(ScopeKind::Workspace, rule), context(Speaker::Provider));
    let error = refusal(&obstacle, NOW, &context);
    let names = "chat of 30,000 input tokens per minute (org: acme, model: claude-opus-5-5)";
    assert!(error.message.contains(names), "{error}");
    assert_eq!((error.status.as_u16(), error.retry_after), (429, Some(WAIT)));
    assert_eq!(refusal(&Obstacle { until: None, ..obstacle }, NOW, &context).retry_after, None);
}

#[test]
fn a_spent_cap_says_when_access_returns_but_asks_for_no_wait() {
    for (by_tier, status, code) in [(true, 429, Some(TIER_SPEND_CODE)), (false, 400, None)] {
        for (speaker, retry) in [(Speaker::Provider, None), (Speaker::Gateway, Some(false))] {
            let obstacle = obstacle(ScopeKind::Organization, spent(by_tier));
            let error = refusal(&obstacle, NOW, &context(speaker));
            assert_eq!((error.status.as_u16(), error.code), (status, code));
            assert_eq!((error.retry_after, error.should_retry), (None, retry));
            assert!(error.message.contains("regain access on 2026-02-01 at 00:00 UTC"));
        }
    }
}

#[test]
fn a_name_does_not_choose_the_cause_of_a_refused_batch() {
    let excess = dripgate_core::BatchExcess::Requests { most: 5, needed: 3, enqueued: 4 };
    let causes = [ScopeKind::User, ScopeKind::Key, ScopeKind::Workspace].map(|scope| {
        let error = batch_refusal(scope, excess, &context(Speaker::Gateway));
        classify(error.status, &HeaderMap::new(), &error.body("req_1")).unwrap().cause
    });
    assert_eq!(causes, [causes[2]; 3]);
}
