//! Who waits, for how long, and who is turned away.

use std::time::Duration;

use dripgate_core::{
    AdmissionRequest, BudgetPeriod, FinalUsage, Meter, Money, Priority, QueueLimits, Rule,
    ScopeLimits, ScopePolicy, SpendCap,
};

use super::rig::{HOUR, Rig, call, itpm, ranked, rpm, secs};

fn capped_at(nanos: u64) -> ScopeLimits {
    let cap = SpendCap {
        period: dripgate_core::BudgetPeriod::Month,
        amount: Money::from_nanos(nanos),
        set_by_tier: false,
    };
    ScopeLimits { spend_caps: vec![cap], ..ScopeLimits::default() }
}

fn costing(nanos: u64, max_wait: Duration) -> AdmissionRequest {
    AdmissionRequest { worst_cost: Money::from_nanos(nanos), ..call(1, max_wait) }
}

#[test]
fn calls_past_the_burst_start_as_the_bucket_refills() {
    let mut rig = Rig::new(itpm(60_000));
    let flow = rig.plain_workspace();
    let calls = rig.submit_many(9, flow, call(10_000, secs(50)));
    rig.pass(secs(50));
    let starts: Vec<_> = calls.iter().filter_map(|&ticket| rig.admitted_at(ticket)).collect();
    assert_eq!(starts, [0, 0, 0, 0, 0, 0, 10, 20, 30].map(secs));
}

#[test]
fn a_caller_who_hangs_up_is_never_sent_and_costs_nothing() {
    let mut rig = Rig::new(itpm(60_000));
    let flow = rig.plain_workspace();
    rig.submit(flow, call(60_000, HOUR));
    let [gone, next] = [(); 2].map(|()| rig.submit(flow, call(10_000, HOUR)));
    rig.pass(secs(5));
    rig.engine.withdraw(rig.now, gone);
    rig.pass(secs(60));
    assert_eq!((rig.admitted_at(gone), rig.admitted_at(next)), (None, Some(secs(10))));
}

#[test]
fn a_reload_keeps_the_level_and_what_is_in_flight() {
    let mut rig = Rig::new(rpm(60));
    let flow = rig.plain_workspace();
    rig.submit_many(60, flow, call(1, HOUR));
    let waiter = rig.submit(flow, call(1, HOUR));
    rig.engine.set_policies(rig.now, [(rig.org, ScopePolicy::from(rpm(120)))]);
    let level = rig.engine.levels(rig.now, flow).organization[Meter::Requests].unwrap();
    assert_eq!((level.limit, level.remaining, rig.engine.in_flight()), (120, 0, 60));
    rig.pass(secs(1));
    assert_eq!(rig.admitted_at(waiter), Some(Duration::from_millis(500)));
}

#[test]
fn a_full_queue_sheds_the_newest_of_the_lowest_priority() {
    let mut rig = Rig::with_queue(rpm(1), QueueLimits { requests: 4, ..QueueLimits::default() });
    let [high, normal, low] = Priority::ALL.map(|priority| rig.workspace(ranked(priority)));
    rig.submit(normal, call(1, HOUR));
    let waiters = [low, low, normal, normal].map(|flow| rig.submit(flow, call(1, HOUR)));
    for shed in [1, 0, 3, 2].map(|place| waiters[place]) {
        assert_eq!(rig.refusal(shed), None);
        rig.submit(high, call(1, HOUR));
        assert_eq!(rig.refusal(shed).map(|obstacle| obstacle.rule), Some(Rule::QueueFull));
    }
}

#[test]
fn a_request_too_big_for_the_queue_evicts_nobody() {
    let mut rig = Rig::with_queue(rpm(1), QueueLimits { requests: 100, bytes: 1_000 });
    let [high, low] = [Priority::High, Priority::Low].map(|p| rig.workspace(ranked(p)));
    rig.submit_many(6, low, AdmissionRequest { bytes: 100, ..call(1, HOUR) });
    let big = rig.submit(high, AdmissionRequest { bytes: 1_001, ..call(1, HOUR) });
    assert_eq!(rig.refusal(big).map(|obstacle| obstacle.rule), Some(Rule::QueueFull));
    assert_eq!(rig.engine.waiting(), 5);
}

#[test]
fn hopeless_waits_are_refused_at_once_and_told_to_return_one_by_one() {
    let mut rig = Rig::new(rpm(60));
    let flow = rig.plain_workspace();
    let calls = rig.submit_many(90, flow, call(1, secs(10)));
    let waits = calls[70..].iter().map(|&ticket| rig.refusal(ticket).unwrap().wait(rig.now));
    assert_eq!(waits.flatten().collect::<Vec<_>>(), (11..=30).map(secs).collect::<Vec<_>>());
    rig.pass(secs(10));
    assert_eq!(rig.count_admitted(&calls), 70);
}

#[test]
fn a_new_month_frees_those_who_wait_on_held_spend() {
    let mut rig = Rig::new(ScopeLimits::default());
    let flow = rig.workspace(ScopePolicy { limits: capped_at(100), ..Default::default() });
    let spender = rig.submit(flow, costing(90, HOUR));
    let outcome = FinalUsage { cost: Money::from_nanos(90), ..FinalUsage::default() };
    rig.engine.settle(rig.now, spender, &outcome);
    let calls = rig.submit_many(2, flow, costing(20, HOUR));
    assert_eq!(rig.count_admitted(&calls), 1);
    rig.engine.open_period(rig.org, BudgetPeriod::Month, rig.now + HOUR);
    rig.poll();
    assert_eq!(rig.count_admitted(&calls), 2);
}

#[test]
fn a_boundless_worst_case_leaves_the_other_holds_in_place() {
    let mut rig = Rig::new(capped_at(100));
    let flow = rig.plain_workspace();
    rig.submit(flow, costing(90, Duration::ZERO));
    let boundless = rig.submit(flow, costing(u64::MAX, Duration::ZERO));
    rig.engine.withdraw(rig.now, boundless);
    let calls = rig.submit_many(5, flow, costing(20, Duration::ZERO));
    assert_eq!(rig.count_admitted(&calls), 1);
}
