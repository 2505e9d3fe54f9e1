//! A workspace with two upstreams.

use dripgate_core::{
    AdmissionRequest, AttemptFailure, Cause, FlowId, Reservation, ScopeLimits, Ticket, Tokens,
    UpstreamPoolId,
};

use super::rig::{HOUR, Rig, call, secs, throttled};

fn two_upstreams() -> (Rig, [UpstreamPoolId; 2], FlowId) {
    let mut rig = Rig::new(ScopeLimits::default());
    let lanes = [60_000; 2].map(|itpm| rig.add_upstream(Reservation::None, itpm));
    let flow = rig.workspace_over(&lanes);
    (rig, lanes, flow)
}

fn cached_at(home: UpstreamPoolId) -> AdmissionRequest {
    let tokens = Tokens { input: 1_000, cache_read: 20_000, ..Tokens::default() };
    AdmissionRequest { tokens, cached_at: Some(home), ..call(0, secs(50)) }
}

fn small_call(rig: &mut Rig, flow: FlowId) -> Ticket {
    rig.submit(flow, call(1, secs(50)))
}

#[test]
fn a_call_goes_to_the_first_upstream_with_room() {
    let (mut rig, [first, second], flow) = two_upstreams();
    let calls = rig.submit_many(5, flow, call(25_000, HOUR));
    let lanes: Vec<_> = calls.iter().map(|&ticket| rig.sent_to(ticket)).collect();
    assert_eq!(lanes, [Some(first), Some(first), Some(second), Some(second), None]);
    rig.pass(secs(20));
    assert_eq!(rig.sent_to(calls[4]), Some(first));
}

#[test]
fn an_upstream_in_trouble_is_left_at_once_and_tried_again_later() {
    for trouble in [AttemptFailure::Unreachable, throttled(Cause::Overloaded, None)] {
        let (mut rig, [first, second], flow) = two_upstreams();
        let ticket = small_call(&mut rig, flow);
        assert!(rig.fail(ticket, &trouble));
        let next = small_call(&mut rig, flow);
        assert_eq!([ticket, next].map(|ticket| rig.sent_to(ticket)), [Some(second); 2]);
        rig.pass(secs(5));
        let later = small_call(&mut rig, flow);
        assert_eq!(rig.sent_to(later), Some(first));
    }
}

#[test]
fn a_missing_model_is_sought_once_at_each_upstream() {
    let (mut rig, [first, second], flow) = two_upstreams();
    let ticket = small_call(&mut rig, flow);
    assert!(rig.fail(ticket, &AttemptFailure::LacksModel));
    assert_eq!(rig.sent_to(ticket), Some(second));
    assert!(!rig.fail(ticket, &AttemptFailure::LacksModel));
    let next = small_call(&mut rig, flow);
    assert_eq!(rig.sent_to(next), Some(first), "a missing model is no outage");
}

#[test]
fn a_call_stays_with_its_cache_through_a_short_wait() {
    let (mut rig, [_, home], flow) = two_upstreams();
    let only_home = rig.workspace_over(&[home]);
    rig.submit(only_home, call(60_000, secs(0)));
    let ticket = rig.submit(flow, cached_at(home));
    assert_eq!(rig.sent_to(ticket), None);
    rig.pass(secs(10));
    assert_eq!(rig.sent_to(ticket), Some(home));
}

#[test]
fn a_call_leaves_its_cache_when_the_wait_is_long_and_pays_in_full() {
    let (mut rig, [other, home], flow) = two_upstreams();
    let only_home = rig.workspace_over(&[home]);
    rig.submit(only_home, call(120_000, secs(0)));
    let ticket = rig.submit(flow, cached_at(home));
    assert_eq!(rig.sent_to(ticket), Some(other));
    assert_eq!(rig.engine.mirror(rig.now, other).input.unwrap().remaining, 60_000 - 21_000);
}
