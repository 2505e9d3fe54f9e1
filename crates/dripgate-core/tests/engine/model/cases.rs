//! Random policies and operations, sized so that every limit binds often.

use std::time::Duration;

use dripgate_core::{
    AdmissionRequest, Amount, BudgetPeriod, FinalUsage, Limits, MINUTE, Meter, Money, PerMeter,
    RampPolicy, ScopeLimits, ScopePolicy, Share, SpendCap, Tokens,
};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};

pub const WORKSPACES: usize = 2;

#[derive(Clone, Debug)]
pub struct Policies {
    pub org: ScopePolicy,
    pub workspaces: [ScopeLimits; WORKSPACES],
}

/// An [`Index`] picks one of the requests in flight.
#[derive(Clone, Debug)]
pub enum Op {
    Submit(usize, AdmissionRequest),
    Began(Index, Tokens),
    Generate(Index, u64),
    Settle(Index, FinalUsage),
    Withdraw(Index),
    Reconfigure(Box<Policies>),
    /// Opens a new period of one of the kinds in `PERIODS`.
    OpenPeriod(usize),
    Advance(Duration),
}

fn amount(most: u64, shares: bool) -> impl Strategy<Value = Amount> {
    (1..=most, 1..=100_u32, any::<bool>()).prop_map(move |(figure, percent, as_share)| {
        if shares && as_share {
            Amount::Share(Share::percent(percent))
        } else {
            Amount::PerMinute(figure)
        }
    })
}

fn limits(shares: bool) -> impl Strategy<Value = Limits> {
    let amounts = [(0.6, 40), (0.7, 30_000), (0.6, 8_000), (0.2, 60_000)]
        .map(|(chance, most)| weighted(chance, amount(most, shares)));
    (amounts, select(&[1, 7, 60, 60, 60, 150][..])).prop_map(|(amounts, burst)| Limits {
        amounts: PerMeter::from_fn(|meter: Meter| amounts[meter as usize]),
        burst: Duration::from_secs(burst),
    })
}

fn money(most: u64) -> impl Strategy<Value = Money> {
    (0..=most).prop_map(Money::from_nanos)
}

fn scope_limits(shares: bool) -> impl Strategy<Value = ScopeLimits> {
    let cap = |period| {
        let cap = (money(150), any::<bool>());
        weighted(
            0.15,
            cap.prop_map(move |(amount, set_by_tier)| SpendCap { period, amount, set_by_tier }),
        )
    };
    let caps = [BudgetPeriod::Day, BudgetPeriod::Week, BudgetPeriod::Month].map(cap);
    (limits(shares), weighted(0.25, 1..6_u32), caps, prop::bool::weighted(0.15)).prop_map(
        |(limits, max_concurrent, caps, shadow)| ScopeLimits {
            pools: limits.into(),
            max_concurrent,
            spend_caps: caps.into_iter().flatten().collect(),
            shadow,
        },
    )
}

pub fn policies() -> impl Strategy<Value = Policies> {
    // The window is fixed, since the engine cannot recall what a shorter one let it forget.
    let ramp = (amount(5_000, true), amount(3_000, true)).prop_map(|(start, step)| RampPolicy {
        start,
        step,
        window: 2 * MINUTE,
    });
    (scope_limits(false), weighted(0.4, ramp), [scope_limits(true), scope_limits(true)]).prop_map(
        |(limits, ramp, workspaces)| Policies {
            org: ScopePolicy { limits, ramp, ..ScopePolicy::default() },
            workspaces,
        },
    )
}

fn tokens() -> impl Strategy<Value = Tokens> {
    let count = || prop_oneof![2 => Just(0), 3 => 0..300_u64, 3 => 0..3_000_u64];
    [count(), count(), count(), count()].prop_map(|[input, cache_write, cache_read, output]| {
        Tokens { input, cache_write, cache_read, output }
    })
}

fn request() -> impl Strategy<Value = AdmissionRequest> {
    (tokens(), 1..64_000_u64, [prop::bool::weighted(0.15); 2], money(30)).prop_map(
        |(tokens, max_tokens, [counts_cache_reads, uses_no_tokens], worst_cost)| AdmissionRequest {
            uses_no_tokens,
            tokens,
            max_tokens,
            counts_cache_reads,
            worst_cost,
            ..AdmissionRequest::default()
        },
    )
}

pub fn op() -> impl Strategy<Value = Op> {
    let flight = any::<Index>;
    let outcome = (tokens(), money(10), any::<bool>())
        .prop_map(|(tokens, cost, measured)| FinalUsage { tokens, cost, measured });
    let micros =
        prop_oneof![4 => 0..3_000_000_u64, 2 => 0..40_000_000_u64, 1 => 0..200_000_000_u64];
    prop_oneof![
        16 => (0..WORKSPACES, request()).prop_map(|(at, request)| Op::Submit(at, request)),
        3 => (flight(), tokens()).prop_map(|(at, prompt)| Op::Began(at, prompt)),
        4 => (flight(), 0..2_000_u64).prop_map(|(at, more)| Op::Generate(at, more)),
        7 => (flight(), outcome).prop_map(|(at, outcome)| Op::Settle(at, outcome)),
        2 => flight().prop_map(Op::Withdraw),
        1 => policies().prop_map(|policies| Op::Reconfigure(Box::new(policies))),
        1 => (0..3_usize).prop_map(Op::OpenPeriod),
        8 => micros.prop_map(|micros| Op::Advance(Duration::from_micros(micros))),
    ]
}
