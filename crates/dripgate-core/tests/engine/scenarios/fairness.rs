//! How workspaces share what binds.

use std::time::Duration;

use dripgate_core::{Priority, RateLimits, ScopeLimits, ScopePolicy};

use super::rig::{HOUR, Rig, call, itpm, ranked, rpm, secs};

/// A rig whose burst is gone, so that every later admission has had to take its turn.
fn drained(limit: u64) -> Rig {
    let mut rig = Rig::new(itpm(limit));
    let flow = rig.plain_workspace();
    rig.submit(flow, call(limit, HOUR));
    rig
}

#[test]
fn an_urgent_call_passes_a_backlog_at_once() {
    let mut rig = Rig::new(ScopeLimits::default());
    rig.upstream_has(RateLimits { itpm: Some(100_000), ..RateLimits::NONE });
    let [high, low] = [Priority::High, Priority::Low].map(|p| rig.workspace(ranked(p)));
    rig.submit_many(600, low, call(1_000, HOUR));
    rig.pass(secs(7));
    assert!(rig.engine.waiting() >= 500);
    let urgent = rig.submit(high, call(5_000, HOUR));
    assert_eq!(rig.admitted_at(urgent), Some(secs(7)));
}

#[test]
fn equal_workspaces_get_equal_tokens_whatever_the_size_of_their_calls() {
    let mut rig = drained(60_000);
    let [small, large] = [(); 2].map(|()| rig.plain_workspace());
    let small = rig.submit_many(500, small, call(1_000, HOUR));
    let large = rig.submit_many(50, large, call(10_000, HOUR));
    rig.pass(secs(300));
    let thousands = [rig.count_admitted(&small), 10 * rig.count_admitted(&large)];
    assert!(thousands.iter().all(|share| (135..=165).contains(share)), "{thousands:?}");
}

#[test]
fn shares_follow_the_weights() {
    let mut rig = drained(60_000);
    let flows = [1, 3].map(|weight| rig.workspace(ScopePolicy { weight, ..Default::default() }));
    let calls = flows.map(|flow| rig.submit_many(500, flow, call(1_000, HOUR)));
    rig.pass(secs(400));
    let [light, heavy] = calls.map(|calls| rig.count_admitted(&calls));
    assert!((98..=102).contains(&light) && light + heavy == 400, "{light} and {heavy}");
}

#[test]
fn a_workspace_at_its_own_limit_blocks_nobody() {
    let mut rig = Rig::new(itpm(60_000));
    let capped = rig.workspace(ScopePolicy { limits: rpm(1), ..ranked(Priority::High) });
    let other = rig.plain_workspace();
    rig.submit_many(50, capped, call(5_000, HOUR));
    let calls = rig.submit_many(10, other, call(5_000, secs(1)));
    assert!(calls.iter().all(|&ticket| rig.admitted_at(ticket) == Some(Duration::ZERO)));
}

#[test]
fn a_backlog_that_its_own_limit_holds_gets_nobody_refused() {
    let mut rig = drained(60_000);
    let capped = rig.workspace(ScopePolicy { limits: rpm(1), ..ranked(Priority::High) });
    let other = rig.plain_workspace();
    rig.submit_many(50, capped, call(5_000, HOUR));
    let behind_one_call = rig.submit(other, call(5_000, secs(30)));
    rig.pass(secs(30));
    assert_eq!(rig.admitted_at(behind_one_call), Some(secs(10)));
}

#[test]
fn the_lowest_priority_keeps_two_percent() {
    let mut rig = drained(60_000);
    let flows = [Priority::Low, Priority::High].map(|p| rig.workspace(ranked(p)));
    let calls = flows.map(|flow| rig.submit_many(1_200, flow, call(1_000, HOUR)));
    rig.pass(secs(1_000));
    let [low, high] = calls.map(|calls| rig.count_admitted(&calls));
    assert!((18..=22).contains(&low) && low + high == 1_000, "{low} and {high}");
}

#[test]
fn small_calls_do_not_starve_a_large_one() {
    for priority in [Priority::Normal, Priority::High] {
        let mut rig = drained(60_000);
        let (bulk, chatter) = (rig.plain_workspace(), rig.workspace(ranked(priority)));
        let large = rig.submit(bulk, call(50_000, HOUR));
        for _ in 0..240 {
            rig.pass(secs(1));
            rig.submit(chatter, call(1_000, secs(50)));
        }
        assert!(rig.admitted_at(large).is_some(), "starved by {priority:?} traffic");
    }
}
