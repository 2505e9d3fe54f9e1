//! Quotas that take `max_tokens` up front.

use dripgate_core::{
    AdmissionRequest, AttemptFailure, Cause, Certainty, FinalUsage, FlowId, Limit, Meter, Origin,
    Reservation, ScopeLimits, Ticket, Tokens, UpstreamPoolId,
};

use super::rig::{Rig, call, itpm, secs, throttled};

const COMBINED: Reservation = Reservation::Combined { burndown: 5 };
const USED: Tokens = Tokens { input: 1_000, cache_write: 0, cache_read: 3_000, output: 100 };

fn before(reservation: Reservation) -> (Rig, UpstreamPoolId, FlowId) {
    let mut rig = Rig::new(ScopeLimits::default());
    let lane = rig.add_upstream(reservation, 100_000);
    let flow = rig.workspace_over(&[lane]);
    (rig, lane, flow)
}

fn greedy(max_wait: u64) -> AdmissionRequest {
    let certainty = Certainty::Estimated { uncacheable: USED.input };
    AdmissionRequest { tokens: USED, certainty, max_tokens: 40_000, ..call(0, secs(max_wait)) }
}

fn finish(rig: &mut Rig, ticket: Ticket) {
    let outcome = FinalUsage { tokens: USED, measured: true, ..FinalUsage::default() };
    rig.engine.settle(rig.now, ticket, &outcome);
    rig.poll();
}

#[test]
fn each_rule_takes_its_reservation_and_settles_to_its_weight() {
    let rules = [
        (Reservation::None, 1_000, 1_000),
        (Reservation::Input, 41_000, 1_100),
        (COMBINED, 44_000, 1_500),
    ];
    for (reservation, running, ended) in rules {
        let (mut rig, lane, flow) = before(reservation);
        let taken = |rig: &Rig| {
            100_000
                - rig.engine.view_upstream_pool(rig.now, lane).buckets[Meter::Input].unwrap().level
        };
        let ticket = rig.submit(flow, greedy(0));
        assert_eq!(taken(&rig), running);
        finish(&mut rig, ticket);
        assert_eq!(taken(&rig), ended);
    }
}

#[test]
fn a_provider_counts_its_own_buckets_the_same_way() {
    let mut rig = Rig::new(itpm(100_000));
    let flow = rig.workspace_over(&[]);
    let request =
        AdmissionRequest { reservation: COMBINED, certainty: Certainty::Exact, ..greedy(0) };
    let calls = rig.submit_many(3, flow, request);
    assert_eq!(rig.count_admitted(&calls), 2);
    finish(&mut rig, calls[0]);
    let level = rig.engine.levels(rig.now, flow).organization[Meter::Input].unwrap();
    assert_eq!(level.remaining, 100_000 - 44_000 - 1_500);
}

#[test]
fn a_waiter_goes_when_a_reservation_comes_back_and_not_when_refill_would_do() {
    let (mut rig, _, flow) = before(COMBINED);
    let calls = rig.submit_many(3, flow, greedy(5));
    rig.pass(secs(2));
    assert_eq!((rig.count_admitted(&calls), rig.engine.waiting()), (2, 1));
    finish(&mut rig, calls[0]);
    assert_eq!(rig.admitted_at(calls[2]), Some(secs(2)));
}

#[test]
fn a_refusal_at_low_consumption_names_the_max_tokens_that_would_do() {
    let (mut rig, _, flow) = before(COMBINED);
    let first = rig.submit(flow, greedy(0));
    finish(&mut rig, first);
    let calls = rig.submit_many(3, flow, greedy(0));
    let ours = rig.refusal(calls[2]).unwrap().verdict();
    assert_eq!(
        (ours.cause, ours.limit, ours.enough),
        (Cause::Reservation, Some(Limit::Tpm), Some(128))
    );

    let AttemptFailure::Throttled(bare) = throttled(Cause::Unknown, None) else { unreachable!() };
    let theirs = rig.engine.verdict_on(calls[1], &bare);
    assert_eq!((theirs.cause, theirs.origin), (Cause::Reservation, Origin::Upstream));
}

#[test]
fn a_quota_that_is_really_consumed_is_not_blamed_on_reservations() {
    let (mut rig, _, flow) = before(COMBINED);
    let calls =
        rig.submit_many(3, flow, AdmissionRequest { max_tokens: 100, ..call(45_000, secs(0)) });
    assert_eq!(rig.refusal(calls[2]).unwrap().verdict().cause, Cause::Quota);
}
