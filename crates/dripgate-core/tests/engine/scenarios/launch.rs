//! A cold workspace climbs through its steps.

use dripgate_core::{Cause, FlowId, LaunchPolicy, MINUTE, Meter, ScopePolicy, Share};

use super::rig::{Rig, call, itpm, secs, throttled};

fn launching() -> (Rig, FlowId) {
    let mut rig = Rig::new(itpm(100_000));
    let launch = LaunchPolicy { steps: [10, 50, 100].map(Share::percent).into(), soak: 3 * MINUTE };
    let flow = rig.workspace(ScopePolicy { launch: Some(launch), ..Default::default() });
    (rig, flow)
}

/// Sends one call, and returns the limit that it passed under.
fn limit_in_force(rig: &mut Rig, flow: FlowId) -> u64 {
    rig.submit(flow, call(100, MINUTE));
    let levels = rig.engine.levels(rig.now, flow);
    levels.workspace[Meter::Input].or(levels.organization[Meter::Input]).expect("a limit").limit
}

fn limits_by_minute<const N: usize>(rig: &mut Rig, flow: FlowId) -> [u64; N] {
    [(); N].map(|()| {
        let limit = limit_in_force(rig, flow);
        rig.pass(MINUTE);
        limit / 1_000
    })
}

#[test]
fn each_step_soaks_before_the_next() {
    let (mut rig, flow) = launching();
    assert_eq!(limits_by_minute(&mut rig, flow), [10, 10, 10, 50, 50, 50, 100, 100]);
}

#[test]
fn a_step_paces_a_backlog() {
    let (mut rig, flow) = launching();
    let calls = rig.submit_many(100, flow, call(500, 10 * MINUTE));
    rig.pass(MINUTE);
    assert_eq!(rig.count_admitted(&calls), 23, "a minute's refill, and ten seconds of burst");
}

#[test]
fn ramp_refusals_of_one_herd_step_back_once() {
    let (mut rig, flow) = launching();
    limits_by_minute::<7>(&mut rig, flow);
    for ticket in rig.submit_many(3, flow, call(100, secs(0))) {
        rig.fail(ticket, &throttled(Cause::Acceleration, Some(secs(1))));
    }
    rig.pass(secs(1));
    assert_eq!(limits_by_minute(&mut rig, flow), [50, 50, 50, 100]);
}

#[test]
fn a_step_that_meets_429s_soaks_again() {
    let (mut rig, flow) = launching();
    let ticket = rig.submit(flow, call(100, secs(0)));
    rig.fail(ticket, &throttled(Cause::Quota, Some(secs(1))));
    assert_eq!(limits_by_minute(&mut rig, flow), [10, 10, 10, 10, 10, 10, 50]);
}

#[test]
fn a_long_silence_starts_the_launch_over() {
    let (mut rig, flow) = launching();
    limits_by_minute::<7>(&mut rig, flow);
    rig.pass(10 * MINUTE);
    assert_eq!(limit_in_force(&mut rig, flow), 10_000);
}
