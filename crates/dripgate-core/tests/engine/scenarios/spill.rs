//! Proves that a request goes to the first upstream that has room and works, unless its prompt
//! cache is worth a short wait at another.

use dripgate_core::{
    AdmissionRequest, AttemptFailure, Cause, FinalUsage, FlowId, PositionSet, ReadAt, Reservation,
    ScopeLimits, Snapshot, Ticket, Tokens, UpstreamPoolId,
};

use super::harness::{HOUR, Harness, request, secs, throttled};

/// A workspace over two upstreams of 60,000 input tokens a minute each, which prefers the first.
struct Fixture {
    harness: Harness,
    first: UpstreamPoolId,
    second: UpstreamPoolId,
    flow: FlowId,
}

fn two_upstreams() -> Fixture {
    let mut harness = Harness::new(ScopeLimits::default());
    let first = harness.add_upstream(Reservation::None, 60_000);
    let second = harness.add_upstream(Reservation::None, 60_000);
    let flow = harness.add_workspace_over(&[first, second]);
    Fixture { harness, first, second, flow }
}

fn cached_at(home: UpstreamPoolId) -> AdmissionRequest {
    let tokens = Tokens { input: 1_000, cache_read: 20_000, ..Tokens::default() };
    AdmissionRequest { tokens, cached_at: Some(home), ..request(0, secs(50)) }
}

fn only_at_first(input: u64) -> AdmissionRequest {
    let mut excluded_upstreams = PositionSet::EMPTY;
    excluded_upstreams.insert(1);
    AdmissionRequest { excluded_upstreams, ..request(input, secs(50)) }
}

fn submit_small(harness: &mut Harness, flow: FlowId) -> Ticket {
    harness.submit(flow, request(1, secs(50)))
}

#[test]
fn a_call_goes_to_the_first_upstream_with_room() {
    let Fixture { mut harness, first, second, flow } = two_upstreams();
    let tickets = harness.submit_many(5, flow, request(25_000, HOUR));
    let upstreams: Vec<_> = tickets.iter().map(|&ticket| harness.sent_to(ticket)).collect();
    assert_eq!(upstreams, [Some(first), Some(first), Some(second), Some(second), None]);
    harness.advance(secs(20));
    assert_eq!(harness.sent_to(tickets[4]), Some(first));
}

#[test]
fn an_upstream_in_trouble_is_left_at_once_and_tried_again_later() {
    for trouble in [AttemptFailure::Unreachable, throttled(Cause::Overloaded, None)] {
        let Fixture { mut harness, first, second, flow } = two_upstreams();
        let ticket = submit_small(&mut harness, flow);
        assert!(harness.fail(ticket, &trouble));
        let next = submit_small(&mut harness, flow);
        assert_eq!([ticket, next].map(|ticket| harness.sent_to(ticket)), [Some(second); 2]);
        harness.advance(secs(5));
        let later = submit_small(&mut harness, flow);
        assert_eq!(harness.sent_to(later), Some(first));
    }
}

#[test]
fn a_missing_model_is_sought_once_at_each_upstream() {
    let Fixture { mut harness, first, second, flow } = two_upstreams();
    let ticket = submit_small(&mut harness, flow);
    assert!(harness.fail(ticket, &AttemptFailure::LacksModel));
    assert_eq!(harness.sent_to(ticket), Some(second));
    assert!(!harness.fail(ticket, &AttemptFailure::LacksModel));
    let next = submit_small(&mut harness, flow);
    assert_eq!(harness.sent_to(next), Some(first), "a missing model is no outage");
}

#[test]
fn a_call_stays_with_its_cache_through_a_short_wait() {
    let Fixture { mut harness, second: home, flow, .. } = two_upstreams();
    let only_home = harness.add_workspace_over(&[home]);
    harness.submit(only_home, request(60_000, secs(0)));
    let ticket = harness.submit(flow, cached_at(home));
    assert_eq!(harness.sent_to(ticket), None);
    harness.advance(secs(10));
    assert_eq!(harness.sent_to(ticket), Some(home));
}

#[test]
fn a_call_leaves_its_cache_when_the_wait_is_long_and_pays_in_full() {
    let Fixture { mut harness, first: other, second: home, flow } = two_upstreams();
    let only_home = harness.add_workspace_over(&[home]);
    harness.submit(only_home, request(120_000, secs(0)));
    let ticket = harness.submit(flow, cached_at(home));
    assert_eq!(harness.sent_to(ticket), Some(other));
    assert_eq!(harness.engine.mirror(harness.now, other).input.unwrap().remaining, 60_000 - 21_000);
}

#[test]
fn a_call_that_cannot_wait_leaves_an_upstream_at_its_concurrency_cap() {
    let Fixture { mut harness, flow, first, second } = two_upstreams();
    let ticket = harness.submit(flow, request(1, secs(0)));
    assert_eq!(harness.sent_to(ticket), Some(first));
    assert!(harness.fail(ticket, &throttled(Cause::Concurrency, None)));
    assert_eq!(harness.sent_to(ticket), Some(second));
    assert!(!harness.fail(ticket, &throttled(Cause::Concurrency, None)));
}

#[test]
fn an_upstream_whose_streams_stall_is_left_once_their_callers_hang_up() {
    for (waited, is_left) in [(secs(7), false), (secs(8), true)] {
        let Fixture { mut harness, flow, first, second } = two_upstreams();
        let tickets = [(); 3].map(|()| submit_small(&mut harness, flow));
        for ticket in tickets {
            harness.engine.accepted(harness.now, ticket, &Snapshot::default(), ReadAt::Admission);
        }
        harness.advance(waited);
        for ticket in tickets {
            harness.engine.caller_left(harness.now, ticket);
            harness.engine.settle(harness.now, ticket, &FinalUsage::default());
        }
        let next = submit_small(&mut harness, flow);
        assert_eq!(harness.sent_to(next), Some(if is_left { second } else { first }));
    }
}

#[test]
fn a_call_that_waits_for_its_only_upstream_keeps_nobody_from_the_other() {
    let Fixture { mut harness, first, second, flow } = two_upstreams();
    harness.submit(flow, request(60_000, secs(0)));
    let narrow = harness.submit(flow, only_at_first(20_000));
    let wide = harness.submit(flow, request(20_000, secs(50)));
    assert_eq!([narrow, wide].map(|ticket| harness.sent_to(ticket)), [None, Some(second)]);
    assert_eq!(harness.engine.view_flow(harness.now, flow).waiting, 1);
    harness.advance(secs(30));
    assert_eq!(harness.sent_to(narrow), Some(first));
}

#[test]
fn small_calls_that_can_go_elsewhere_do_not_starve_it() {
    let Fixture { mut harness, first, flow, .. } = two_upstreams();
    let backlog = harness.submit_many(400, flow, request(1_000, HOUR));
    let narrow = harness.submit(flow, only_at_first(20_000));
    harness.advance(secs(35));
    assert_eq!(harness.sent_to(narrow), Some(first));

    // Both upstreams serve the backlog again, at one call a second each.
    let served = harness.count_admitted(&backlog);
    harness.advance(secs(30));
    assert!(harness.count_admitted(&backlog) >= served + 58);
}

#[test]
fn a_call_that_leaves_the_queue_gives_up_its_precedence() {
    let Fixture { mut harness, first, flow, .. } = two_upstreams();
    harness.submit(flow, request(40_000, secs(0)));
    let narrow = harness.submit(flow, only_at_first(40_000));
    harness.engine.withdraw(harness.now, narrow);
    let next = submit_small(&mut harness, flow);
    assert_eq!(harness.sent_to(next), Some(first));
}

#[test]
fn a_call_that_the_second_cannot_serve_goes_back_and_waits_apart() {
    let Fixture { mut harness, first, second, flow } = two_upstreams();
    harness.submit(flow, request(60_000, secs(0)));
    let refused = harness.submit(flow, request(20_000, secs(50)));
    assert!(harness.fail(refused, &AttemptFailure::CannotServe));
    let next = submit_small(&mut harness, flow);
    assert_eq!(harness.sent_to(next), Some(second));
    harness.advance(secs(30));
    assert_eq!(harness.sent_to(refused), Some(first));
}
