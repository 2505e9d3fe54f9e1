//! Of many requests that share a cold prefix, one goes first.

use dripgate_core::{
    AdmissionRequest, ColdPrefix, FinalUsage, FlowId, Meter, Priority, ScopeLimits, Ticket, Tokens,
};

use super::rig::{Rig, call, itpm, ranked, secs};

const PROMPT: Tokens = Tokens { input: 100, cache_write: 20_000, cache_read: 0, output: 0 };

fn sharing(prefix: u64) -> AdmissionRequest {
    AdmissionRequest {
        tokens: PROMPT,
        cold_prefixes: vec![ColdPrefix { key: prefix, tokens: 20_000 }],
        ..call(0, secs(50))
    }
}

fn herd(limits: ScopeLimits) -> (Rig, FlowId, Vec<Ticket>) {
    let mut rig = Rig::new(limits);
    let flow = rig.plain_workspace();
    let calls = rig.submit_many(100, flow, sharing(1));
    (rig, flow, calls)
}

#[test]
fn a_herd_pays_for_one_cache_write() {
    let (mut rig, flow, calls) = herd(itpm(60_000));
    assert_eq!(rig.count_admitted(&calls), 1);
    rig.engine.began(rig.now, calls[0], PROMPT);
    rig.poll();
    assert_eq!(rig.count_admitted(&calls), 100);
    let level = rig.engine.levels(rig.now, flow).organization[Meter::Input].unwrap();
    assert_eq!(level.remaining, 60_000 - 20_000 - 100 * 100);
}

#[test]
fn a_follower_takes_over_from_a_leader_that_fails() {
    let (mut rig, _, calls) = herd(ScopeLimits::default());
    rig.pass(secs(8));
    rig.engine.settle(rig.now, calls[0], &FinalUsage::default());
    rig.pass(secs(4));
    assert_eq!((rig.admitted_at(calls[1]), rig.count_admitted(&calls[2..])), (Some(secs(8)), 0));
    rig.engine.began(rig.now, calls[1], PROMPT);
    rig.poll();
    assert_eq!(rig.count_admitted(&calls[2..]), 98);
}

#[test]
fn followers_do_not_wait_long_for_a_silent_leader() {
    let (mut rig, _, calls) = herd(ScopeLimits::default());
    rig.pass(secs(11));
    assert!(calls[1..].iter().all(|&ticket| rig.admitted_at(ticket) == Some(secs(10))));
}

#[test]
fn an_upstream_that_does_not_cache_is_not_waited_for_again() {
    let (mut rig, flow, calls) = herd(ScopeLimits::default());
    rig.engine.began(rig.now, calls[0], Tokens { input: 20_100, ..Tokens::default() });
    rig.poll();
    let next_herd = rig.submit_many(10, flow, sharing(2));
    assert_eq!(rig.count_admitted(&next_herd), 10);
}

#[test]
fn an_urgent_call_that_is_refused_leaves_the_herd_its_leader() {
    let mut rig = Rig::new(itpm(600_000));
    let (flow, urgent) = (rig.plain_workspace(), rig.workspace(ranked(Priority::High)));
    rig.submit(flow, call(600_000, secs(0)));
    let calls = rig.submit_many(2, flow, sharing(1));
    let refused = rig.submit(urgent, AdmissionRequest { max_wait: secs(1), ..sharing(1) });
    rig.pass(secs(8));
    assert!(rig.refusal(refused).is_some());
    assert_eq!(rig.count_admitted(&calls), 1);
}
