//! What the engine costs as it grows: `cargo bench -p dripgate-core`.

// The engine may not read a clock, but its benchmark must.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::hint::black_box;
use std::time::{Duration, Instant};

use dripgate_core::{
    AdmissionRequest, Decision, Engine, FinalUsage, FlowId, Limits, PoolId, QueueLimits,
    RateLimits, ScopeKind, ScopeLimits, ScopePolicy, Submission, Ticket, Time, Tokens,
};

const START: Time = Time::from_secs(1_767_225_600);
const TOKENS: Tokens = Tokens { input: 1_000, cache_write: 0, cache_read: 0, output: 200 };
const CALLS: u32 = 20_000;
const ROUNDS: usize = 100;

/// An organization and its workspaces, each with three buckets that never run out.
struct Site {
    engine: Engine,
    flows: Vec<FlowId>,
    now: Time,
    turn: usize,
}

impl Site {
    fn new(workspaces: usize, max_concurrent: Option<u32>) -> Site {
        let limits =
            Limits::per_minute(RateLimits::new(10_000_000_000, 10_000_000_000, 10_000_000_000))
                .into();
        let limits = ScopeLimits { pools: limits, ..ScopeLimits::default() };
        let mut engine = Engine::new(0, QueueLimits::default());
        let org = ScopePolicy {
            limits: ScopeLimits { max_concurrent, ..limits.clone() },
            ..ScopePolicy::default()
        };
        let org = engine.add_organization(org);
        let flows = (0..workspaces).map(|_| {
            let policy = ScopePolicy { limits: limits.clone(), ..ScopePolicy::default() };
            let workspace = engine.add_scope(org, ScopeKind::Workspace, policy);
            engine.flow(START, workspace, PoolId(0), None)
        });
        Site { flows: flows.collect(), engine, now: START, turn: 0 }
    }

    fn submit(&mut self, max_wait: Duration) -> Submission {
        self.now = self.now + Duration::from_micros(50);
        self.turn = if self.turn + 1 == self.flows.len() { 0 } else { self.turn + 1 };
        let request = AdmissionRequest {
            tokens: TOKENS,
            max_tokens: 1_024,
            max_wait,
            ..AdmissionRequest::default()
        };
        self.engine.submit(self.now, self.flows[self.turn], black_box(request))
    }

    fn settle(&mut self, ticket: Ticket) {
        self.engine.settle(
            self.now,
            ticket,
            &FinalUsage { tokens: TOKENS, ..FinalUsage::default() },
        );
    }
}

fn admit_and_settle(workspaces: usize) -> impl FnMut() {
    let mut site = Site::new(workspaces, None);
    move || {
        let Submission { ticket, decision } = site.submit(Duration::ZERO);
        assert!(matches!(decision, Some(Decision::Admitted(_))));
        site.settle(ticket);
    }
}

/// One slot, and `waiters` who queue for it: each call adds one, ends one and admits the next.
fn through_a_queue(waiters: usize) -> impl FnMut() {
    let (mut site, patience) = (Site::new(10, Some(1)), Duration::from_hours(1));
    let mut running = site.submit(patience).ticket;
    (1..waiters).for_each(|_| assert!(site.submit(patience).decision.is_none()));
    move || {
        site.submit(patience);
        site.settle(running);
        running = loop {
            match site.engine.poll(site.now) {
                Some((ticket, decision)) => {
                    assert!(matches!(decision, Decision::Admitted(_)));
                    break ticket;
                }
                None => site.now = site.engine.next_deadline().unwrap_or(Time::NEVER),
            }
        };
    }
}

/// The two take turns, and the quickest round of each counts.
fn compare(what: &str, mut base: impl FnMut(), mut other: impl FnMut()) {
    fn round(call: &mut impl FnMut()) -> f64 {
        let started = Instant::now();
        (0..CALLS).for_each(|_| call());
        started.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
    }
    let (base, other) = (0..ROUNDS).fold((f64::MAX, f64::MAX), |best, _| {
        (best.0.min(round(&mut base)), best.1.min(round(&mut other)))
    });
    println!("{what}: {base:.0} ns, {other:.0} ns, ratio {:.2}", other / base);
}

fn main() {
    compare("10 and 10,000 workspaces", admit_and_settle(10), admit_and_settle(10_000));
    compare("10 and 10,000 waiters", through_a_queue(10), through_a_queue(10_000));

    let mut call = admit_and_settle(10);
    call();
    let allocations = allocation_counter::measure(|| (0..CALLS).for_each(|_| call()));
    println!("Allocations in {CALLS} admissions and settlements: {}", allocations.count_total);
}
