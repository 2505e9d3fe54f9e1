//! Proves that workspaces share a binding limit by priority and weight, that none starves, and that
//! one workspace's own limit holds up no other.

use std::time::Duration;

use dripgate_core::{Priority, RateLimits, ScopeLimits, ScopePolicy};

use super::harness::{HOUR, Harness, itpm, request, rpm, secs, with_priority};

/// A harness whose burst is gone, so that every later admission has had to take its turn.
fn with_empty_bucket(limit: u64) -> Harness {
    let mut harness = Harness::new(itpm(limit));
    let flow = harness.add_default_workspace();
    harness.submit(flow, request(limit, HOUR));
    harness
}

#[test]
fn an_urgent_call_passes_a_backlog_at_once() {
    let mut harness = Harness::new(ScopeLimits::default());
    harness.set_upstream_limits(RateLimits { itpm: Some(100_000), ..RateLimits::NONE });
    let [high, low] = [Priority::High, Priority::Low]
        .map(|priority| harness.add_workspace(with_priority(priority)));
    harness.submit_many(600, low, request(1_000, HOUR));
    harness.advance(secs(7));
    assert!(harness.engine.waiting() >= 500);
    let urgent = harness.submit(high, request(5_000, HOUR));
    assert_eq!(harness.admitted_at(urgent), Some(secs(7)));
}

#[test]
fn equal_workspaces_get_equal_tokens_whatever_the_size_of_their_calls() {
    let mut harness = with_empty_bucket(60_000);
    let small = harness.add_default_workspace();
    let large = harness.add_default_workspace();
    let small = harness.submit_many(500, small, request(1_000, HOUR));
    let large = harness.submit_many(50, large, request(10_000, HOUR));
    harness.advance(secs(300));
    let thousands = [harness.count_admitted(&small), 10 * harness.count_admitted(&large)];
    assert!(thousands.iter().all(|share| (135..=165).contains(share)), "{thousands:?}");
}

#[test]
fn shares_follow_the_weights() {
    let mut harness = with_empty_bucket(60_000);
    let flows =
        [1, 3].map(|weight| harness.add_workspace(ScopePolicy { weight, ..Default::default() }));
    let tickets = flows.map(|flow| harness.submit_many(500, flow, request(1_000, HOUR)));
    harness.advance(secs(400));
    let [light, heavy] = tickets.map(|tickets| harness.count_admitted(&tickets));
    assert!((98..=102).contains(&light) && light + heavy == 400, "{light} and {heavy}");
}

#[test]
fn a_workspace_at_its_own_limit_blocks_nobody() {
    let mut harness = Harness::new(itpm(60_000));
    let capped =
        harness.add_workspace(ScopePolicy { limits: rpm(1), ..with_priority(Priority::High) });
    let other = harness.add_default_workspace();
    harness.submit_many(50, capped, request(5_000, HOUR));
    let tickets = harness.submit_many(10, other, request(5_000, secs(1)));
    assert!(tickets.iter().all(|&ticket| harness.admitted_at(ticket) == Some(Duration::ZERO)));
}

#[test]
fn a_backlog_that_its_own_limit_holds_gets_nobody_refused() {
    let mut harness = with_empty_bucket(60_000);
    let capped =
        harness.add_workspace(ScopePolicy { limits: rpm(1), ..with_priority(Priority::High) });
    let other = harness.add_default_workspace();
    harness.submit_many(50, capped, request(5_000, HOUR));
    let behind_one_call = harness.submit(other, request(5_000, secs(30)));
    harness.advance(secs(30));
    assert_eq!(harness.admitted_at(behind_one_call), Some(secs(10)));
}

#[test]
fn the_lowest_priority_keeps_two_percent() {
    let mut harness = with_empty_bucket(60_000);
    let flows = [Priority::Low, Priority::High]
        .map(|priority| harness.add_workspace(with_priority(priority)));
    let tickets = flows.map(|flow| harness.submit_many(1_200, flow, request(1_000, HOUR)));
    harness.advance(secs(1_000));
    let [low, high] = tickets.map(|tickets| harness.count_admitted(&tickets));
    assert!((18..=22).contains(&low) && low + high == 1_000, "{low} and {high}");
}

#[test]
fn small_calls_do_not_starve_a_large_one() {
    for priority in [Priority::Normal, Priority::High] {
        let mut harness = with_empty_bucket(60_000);
        let bulk = harness.add_default_workspace();
        let frequent = harness.add_workspace(with_priority(priority));
        let large = harness.submit(bulk, request(50_000, HOUR));
        for _ in 0..240 {
            harness.advance(secs(1));
            harness.submit(frequent, request(1_000, secs(50)));
        }
        assert!(harness.admitted_at(large).is_some(), "starved by {priority:?} traffic");
    }
}
