//! What the queue does when the upstream says no.

use dripgate_core::{Cause, MINUTE, RateLimits, ScopeKind, ScopeLimits};

use super::rig::{HOUR, Rig, call, secs, throttled};

#[test]
fn a_wait_that_nobody_can_sit_out_is_passed_on_to_every_waiter() {
    let mut rig = Rig::new(ScopeLimits::default());
    rig.upstream_has(RateLimits { rpm: Some(60), ..RateLimits::NONE });
    let flow = rig.plain_workspace();
    let calls = rig.submit_many(75, flow, call(1, secs(30)));
    let waiters = &calls[rig.count_admitted(&calls)..];
    assert_eq!(rig.engine.waiting(), waiters.len());
    assert!(waiters.len() >= 15);

    assert!(!rig.fail(calls[0], &throttled(Cause::Quota, Some(HOUR))));
    for &waiter in waiters {
        let obstacle = rig.refusal(waiter).unwrap();
        assert!(obstacle.scope == ScopeKind::Upstream && obstacle.wait(rig.now) >= Some(HOUR));
    }
}

#[test]
fn a_minute_of_overload_stays_within_the_retry_budget_and_teaches_nothing() {
    let mut rig = Rig::new(ScopeLimits::default());
    rig.upstream_has(RateLimits { rpm: Some(1_000), ..RateLimits::NONE });
    let flow = rig.plain_workspace();
    let (mut open, mut retries) = (Vec::new(), 0);
    for _ in 0..600 {
        open.push(rig.submit(flow, call(1, secs(50))));
        open.retain(|&ticket| {
            let is_sent = rig.admitted_at(ticket).is_some();
            let is_retried = is_sent && rig.fail(ticket, &throttled(Cause::Overloaded, None));
            retries += usize::from(is_retried);
            is_retried || !is_sent
        });
        rig.pass(MINUTE / 600);
    }
    // A fifth of the first attempts, one a second, and the twenty that were saved up.
    assert!((100..=600 / 5 + 60 + 20).contains(&retries), "{retries}");

    open.into_iter().for_each(|ticket| rig.engine.withdraw(rig.now, ticket));
    let burst = rig.submit_many(1_000, flow, call(1, secs(50)));
    assert_eq!(rig.count_admitted(&burst), 920, "the whole bucket, less its headroom");
}

#[test]
fn a_retry_keeps_its_place_in_the_line() {
    let mut rig = Rig::new(ScopeLimits { max_concurrent: Some(1), ..ScopeLimits::default() });
    let flow = rig.plain_workspace();
    let calls = rig.submit_many(3, flow, call(1, HOUR));
    assert!(rig.fail(calls[0], &throttled(Cause::Overloaded, None)));
    rig.pass(secs(1));
    rig.engine.withdraw(rig.now, calls[1]);
    rig.poll();
    assert_eq!((rig.admitted_at(calls[0]), rig.admitted_at(calls[2])), (Some(secs(1)), None));
}
