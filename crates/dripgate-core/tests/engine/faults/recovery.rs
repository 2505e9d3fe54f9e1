//! After the faults: the queue drains, nothing stays held, and no lie has shut a lane for good.

use std::time::Duration;

use dripgate_core::{
    AdmissionRequest, AttemptFailure, BudgetPeriod, Cause, FinalUsage, FlowId, Level, Limits,
    MINUTE, Money, RateLimits, ReadAt, ScopeLimits, ScopePolicy, Snapshot, SpendCap, Throttle,
    Ticket, Time, Tokens,
};

use super::host::Host;
use super::storm::Site;

/// Longer than anything that the engine remembers of an upstream's refusals.
const REST: Duration = MINUTE.saturating_mul(15);

const CROWDED: AttemptFailure = AttemptFailure::Throttled(Throttle {
    cause: Cause::Concurrency,
    limit: None,
    retry_after: None,
    retryable: true,
    stated: None,
    next: None,
});

pub fn assert_recovers(mut host: Host, site: &Site) {
    drain(&mut host);
    for &lane in &site.lanes {
        let reserved = host.engine.view_upstream_pool(host.now, lane).reserved;
        assert_eq!(reserved.unwrap_or(0), 0, "max_tokens is still reserved");
    }
    host.run_until(host.latest + REST);
    tighten(&mut host, site);
    for &(flow, lanes) in &site.flows {
        // The first reply shows the true limits, and the second request must live under them.
        for meets_a_cap in [false, lanes > 0] {
            let ticket = host.submit(flow, probe(MINUTE));
            await_admission(&mut host, ticket);
            assert_scopes_are_full(&mut host, flow);
            if meets_a_cap {
                // The cap that this teaches leaves room only if no slot of the account has leaked.
                host.fail(ticket, &CROWDED, &Snapshot::default());
                await_admission(&mut host, ticket);
            }
            host.engine.accepted(host.now, ticket, &tight_headers(host.now), ReadAt::Admission);
            host.settle(ticket, &FinalUsage::default());
        }
    }
}

fn drain(host: &mut Host) {
    while host.engine.waiting() + host.engine.in_flight() > 0 {
        for ticket in host.in_flight() {
            host.settle(ticket, &FinalUsage::default());
            host.poll_and_audit();
        }
        host.run_until(host.now + Duration::from_secs(1));
    }
}

/// Limits under which one leaked slot, held nanodollar or expected token stops everything.
fn tighten(host: &mut Host, site: &Site) {
    let limits = ScopeLimits {
        pools: Limits::per_minute(RateLimits { otpm: Some(1), ..RateLimits::NONE }).into(),
        max_concurrent: Some(1),
        spend_caps: vec![SpendCap {
            period: BudgetPeriod::Month,
            amount: Money::from_nanos(1),
            set_by_tier: false,
        }],
        shadow: false,
    };
    for (org, workspaces) in &site.orgs {
        let own = ScopePolicy { limits: limits.clone(), ..ScopePolicy::default() };
        let workspaces = workspaces.iter().map(|&workspace| (workspace, own.clone()));
        let policy = ScopePolicy::from(limits.clone());
        host.engine.set_policies(host.now, workspaces.chain([(*org, policy)]));
        // Debt and spend are rightly kept, so they are cleared here. Holds are not.
        host.engine.reset_scope(host.now, *org);
    }
}

/// Its output bucket, too, has no room for output that is wrongly still expected.
fn tight_headers(now: Time) -> Snapshot {
    let full = |limit| Some(Level { limit, remaining: limit, full_at: now });
    let (requests, input, output) = (full(1_000), full(1_000_000), full(2));
    Snapshot { requests, input, output, tokens: None, date: Some(now) }
}

fn probe(max_wait: Duration) -> AdmissionRequest {
    AdmissionRequest {
        tokens: Tokens { input: 10, ..Tokens::default() },
        max_wait,
        ..AdmissionRequest::default()
    }
}

fn await_admission(host: &mut Host, ticket: Ticket) {
    let soon = host.now + Duration::from_secs(10);
    host.poll_and_audit();
    while let Some(at) = host.engine.next_deadline() {
        host.run_until(at);
    }
    assert!(host.in_flight() == [ticket] && host.now < soon, "held by {:?}", host.last_obstacle);
}

fn assert_scopes_are_full(host: &mut Host, flow: FlowId) {
    host.submit(flow, probe(Duration::ZERO));
    assert_eq!(host.engine.in_flight(), 1, "a cap of one let a second request in");
}
