//! Proves that an upstream's refusals are retried in order and within the retry budget, and that a
//! wait too long to retry after is passed on. A configured quota can be changed and removed.

use dripgate_core::{
    AttemptFailure, Cause, FinalUsage, FlowId, Level, Limit, MINUTE, RateLimits, ReadAt, ScopeKind,
    ScopeLimits, Snapshot, Throttle,
};

use super::harness::{HOUR, Harness, request, secs, throttled};

#[test]
fn a_wait_that_nobody_can_sit_out_frees_every_waiter_once_a_probe_has_confirmed_it() {
    let mut harness = Harness::new(ScopeLimits::default());
    harness.set_upstream_limits(RateLimits { rpm: Some(60), ..RateLimits::NONE });
    let flow = harness.add_default_workspace();
    let tickets = harness.submit_many(75, flow, request(1, secs(30)));
    let waiters = &tickets[harness.count_admitted(&tickets)..];
    assert_eq!(harness.engine.waiting(), waiters.len());
    assert!(waiters.len() >= 15);

    let for_an_hour = AttemptFailure::Throttled(Throttle {
        cause: Cause::Quota,
        limit: Some(Limit::Rpm),
        retry_after: Some(HOUR),
        retryable: true,
        stated: None,
        next: None,
    });
    assert!(!harness.fail(tickets[0], &for_an_hour));
    assert_eq!(harness.engine.waiting(), waiters.len(), "one refusal confirms nothing");

    harness.advance(secs(5));
    assert_eq!(harness.count_admitted(waiters), 1);
    assert!(!harness.fail(waiters[0], &for_an_hour));
    for &waiter in &waiters[1..] {
        let obstacle = harness.refusal(waiter).unwrap();
        assert_eq!(obstacle.scope, ScopeKind::Upstream);
        assert!(obstacle.wait(harness.now).unwrap() <= secs(10), "the next probe may succeed");
    }
}

#[test]
fn a_changed_quota_keeps_its_level_and_a_removed_one_is_gone() {
    let mut harness = Harness::new(ScopeLimits::default());
    let rpm = |limit| RateLimits { rpm: Some(limit), ..RateLimits::NONE };
    harness.set_upstream_limits(rpm(100));
    let flow = harness.add_default_workspace();
    let admit_now = |harness: &mut Harness| {
        let tickets = harness.submit_many(300, flow, request(1, secs(0)));
        harness.count_admitted(&tickets)
    };
    assert_eq!(admit_now(&mut harness), 100);
    harness.set_upstream_limits(rpm(200));
    assert_eq!(admit_now(&mut harness), 0);
    harness.set_upstream_limits(RateLimits::NONE);
    assert_eq!(admit_now(&mut harness), 300);
}

#[test]
fn a_minute_of_overload_stays_within_the_retry_budget_and_teaches_nothing() {
    let mut harness = Harness::new(ScopeLimits::default());
    harness.set_upstream_limits(RateLimits { rpm: Some(1_000), ..RateLimits::NONE });
    let flow = harness.add_default_workspace();
    let mut open = Vec::new();
    let mut retries = 0;
    for _ in 0..600 {
        open.push(harness.submit(flow, request(1, secs(50))));
        open.retain(|&ticket| {
            let is_sent = harness.admitted_at(ticket).is_some();
            let is_retried = is_sent && harness.fail(ticket, &throttled(Cause::Overloaded, None));
            retries += usize::from(is_retried);
            is_retried || !is_sent
        });
        harness.advance(MINUTE / 600);
    }
    // A fifth of the first attempts, one a second, and the twenty that were saved up.
    assert!((100..=600 / 5 + 60 + 20).contains(&retries), "{retries}");

    for ticket in open {
        harness.engine.withdraw(harness.now, ticket);
    }
    let burst = harness.submit_many(1_000, flow, request(1, secs(50)));
    assert_eq!(harness.count_admitted(&burst), 920, "the whole bucket, less its headroom");
}

#[test]
fn a_retry_keeps_its_place_in_the_queue() {
    let mut harness =
        Harness::new(ScopeLimits { max_concurrent: Some(1), ..ScopeLimits::default() });
    let flow = harness.add_default_workspace();
    let tickets = harness.submit_many(3, flow, request(1, HOUR));
    assert!(harness.fail(tickets[0], &throttled(Cause::Overloaded, None)));
    harness.advance(secs(1));
    harness.engine.withdraw(harness.now, tickets[1]);
    harness.poll();
    assert_eq!(
        (harness.admitted_at(tickets[0]), harness.admitted_at(tickets[2])),
        (Some(secs(1)), None)
    );
}

/// Serves one request, whose headers show an RPM of `limit` with a request left, or no limits at all.
fn serve(harness: &mut Harness, flow: FlowId, limit: Option<u64>) {
    let ticket = harness.submit(flow, request(1, secs(20)));
    harness.advance(secs(5));
    assert!(harness.admitted_at(ticket).is_some());
    let full_at = harness.now + MINUTE;
    let requests = limit.map(|limit| Level { limit, remaining: 1, full_at });
    let snapshot = Snapshot { requests, ..Snapshot::default() };
    harness.engine.accepted(harness.now, ticket, &snapshot, ReadAt::Admission);
    harness.engine.settle(harness.now, ticket, &FinalUsage::default());
}

fn assert_refuses_nobody(harness: &mut Harness, flow: FlowId) {
    let tickets = harness.submit_many(20, flow, request(1, secs(10)));
    harness.advance(secs(11));
    assert_eq!(harness.count_admitted(&tickets), tickets.len());
}

#[test]
fn a_fallen_limit_stays_a_guess_when_it_changes_again_or_the_headers_vanish() {
    for afterwards in [Some(3), None] {
        let mut harness = Harness::new(ScopeLimits::default());
        let flow = harness.add_default_workspace();
        for limit in [Some(2), afterwards] {
            serve(&mut harness, flow, limit);
        }
        assert_refuses_nobody(&mut harness, flow);
    }
}

#[test]
fn a_stated_limit_refuses_only_between_a_second_429_and_its_next_test() {
    let five_a_minute = AttemptFailure::Throttled(Throttle {
        cause: Cause::Quota,
        limit: Some(Limit::Rpm),
        retry_after: None,
        retryable: true,
        stated: Some(5),
        next: None,
    });
    let refuse = |harness: &mut Harness, flow| {
        let ticket = harness.submit(flow, request(1, HOUR));
        harness.advance(secs(5));
        assert!(harness.fail(ticket, &five_a_minute));
        harness.engine.withdraw(harness.now, ticket);
    };
    for refusals in [1, 2] {
        let mut harness = Harness::new(ScopeLimits::default());
        let flow = harness.add_default_workspace();
        refuse(&mut harness, flow);
        if refusals == 2 {
            harness.advance(secs(1));
            refuse(&mut harness, flow);
            let tickets = harness.submit_many(2, flow, request(1, secs(1)));
            assert!(harness.refusal(tickets[1]).is_some());
            harness.advance(secs(10));
        }
        assert_refuses_nobody(&mut harness, flow);
    }
}
