//! Proves that of many requests with the same uncached prefix, one (the leader) goes first to write
//! the cache, and that the others (the followers) never wait for it in vain.

use dripgate_core::{
    AdmissionRequest, ColdPrefix, FinalUsage, FlowId, Members, Meter, Priority, ScopeLimits,
    Ticket, Tokens,
};

use super::harness::{Harness, itpm, request, rpm, secs, with_priority};

const PROMPT: Tokens = Tokens { input: 100, cache_write: 20_000, cache_read: 0, output: 0 };

fn with_cold_prefix(prefix: u64) -> AdmissionRequest {
    AdmissionRequest {
        tokens: PROMPT,
        cold_prefixes: vec![ColdPrefix { key: prefix, tokens: 20_000 }],
        ..request(0, secs(50))
    }
}

struct Fixture {
    harness: Harness,
    flow: FlowId,
    tickets: Vec<Ticket>,
}

fn submit_100_with_one_prefix(limits: ScopeLimits) -> Fixture {
    let mut harness = Harness::new(limits);
    let flow = harness.add_default_workspace();
    let tickets = harness.submit_many(100, flow, with_cold_prefix(1));
    Fixture { harness, flow, tickets }
}

#[test]
fn requests_with_one_prefix_pay_for_one_cache_write() {
    let Fixture { mut harness, flow, tickets } = submit_100_with_one_prefix(itpm(60_000));
    assert_eq!(harness.count_admitted(&tickets), 1);
    harness.engine.began(harness.now, tickets[0], PROMPT);
    harness.poll();
    assert_eq!(harness.count_admitted(&tickets), 100);
    let level =
        harness.engine.levels(harness.now, flow, Members::NONE).organization[Meter::Input].unwrap();
    assert_eq!(level.remaining, 60_000 - 20_000 - 100 * 100);
}

#[test]
fn a_follower_takes_over_from_a_leader_that_fails() {
    let Fixture { mut harness, tickets, .. } = submit_100_with_one_prefix(ScopeLimits::default());
    harness.advance(secs(8));
    harness.engine.settle(harness.now, tickets[0], &FinalUsage::default());
    harness.advance(secs(4));
    assert_eq!(
        (harness.admitted_at(tickets[1]), harness.count_admitted(&tickets[2..])),
        (Some(secs(8)), 0)
    );
    harness.engine.began(harness.now, tickets[1], PROMPT);
    harness.poll();
    assert_eq!(harness.count_admitted(&tickets[2..]), 98);
}

#[test]
fn followers_do_not_wait_long_for_a_silent_leader() {
    let Fixture { mut harness, tickets, .. } = submit_100_with_one_prefix(ScopeLimits::default());
    harness.advance(secs(11));
    assert!(tickets[1..].iter().all(|&ticket| harness.admitted_at(ticket) == Some(secs(10))));
}

#[test]
fn an_upstream_that_does_not_cache_is_not_waited_for_again() {
    let Fixture { mut harness, flow, tickets } = submit_100_with_one_prefix(ScopeLimits::default());
    harness.engine.began(harness.now, tickets[0], Tokens { input: 20_100, ..Tokens::default() });
    harness.poll();
    let next_group = harness.submit_many(10, flow, with_cold_prefix(2));
    assert_eq!(harness.count_admitted(&next_group), 10);
}

#[test]
fn an_urgent_call_that_is_refused_leaves_the_followers_their_leader() {
    let mut harness = Harness::new(itpm(600_000));
    let flow = harness.add_default_workspace();
    let urgent = harness.add_workspace(with_priority(Priority::High));
    harness.submit(flow, request(600_000, secs(0)));
    let tickets = harness.submit_many(2, flow, with_cold_prefix(1));
    let refused =
        harness.submit(urgent, AdmissionRequest { max_wait: secs(1), ..with_cold_prefix(1) });
    harness.advance(secs(8));
    assert!(harness.refusal(refused).is_some());
    assert_eq!(harness.count_admitted(&tickets), 1);
}

#[test]
fn a_leader_that_its_own_limit_holds_keeps_no_other_workspace_waiting() {
    let mut harness = Harness::new(ScopeLimits::default());
    let limited = harness.add_workspace(rpm(1).into());
    let free = harness.add_default_workspace();
    harness.submit(limited, request(1, secs(0)));
    let held =
        harness.submit(limited, AdmissionRequest { max_wait: secs(120), ..with_cold_prefix(1) });
    let other = harness.submit(free, with_cold_prefix(1));
    assert_eq!((harness.admitted_at(held), harness.admitted_at(other)), (None, Some(secs(0))));
}

#[test]
fn an_urgent_call_does_not_follow_the_low_priority_call_that_has_become_the_leader() {
    for arrives_before_leader_leaves in [true, false] {
        let mut harness = Harness::new(itpm(600_000));
        let low = harness.add_workspace(with_priority(Priority::Low));
        let urgent = harness.add_workspace(with_priority(Priority::High));
        harness.submit(urgent, request(600_000, secs(0)));
        let leader = harness.submit(urgent, with_cold_prefix(1));
        let follower = harness.submit(low, with_cold_prefix(1));
        let early =
            arrives_before_leader_leaves.then(|| harness.submit(urgent, with_cold_prefix(1)));
        harness.engine.withdraw(harness.now, leader);
        let second = early.unwrap_or_else(|| harness.submit(urgent, with_cold_prefix(1)));
        harness.advance(secs(3));
        assert_eq!(
            [second, follower].map(|ticket| harness.admitted_at(ticket).is_some()),
            [true, false]
        );
    }
}
