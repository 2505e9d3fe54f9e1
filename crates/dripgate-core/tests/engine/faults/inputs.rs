//! Random policies, requests and replies. `wild` is the chance that a figure is extreme.

use std::time::Duration;

use dripgate_core::{
    AdmissionRequest, Amount, AttemptFailure, BudgetPeriod, Cause, Certainty, ColdPrefix,
    FinalUsage, LaunchPolicy, Level, Limit, Limits, Meter, Money, PerMeter, PoolId, PoolLimits,
    PositionSet, Priority, RampPolicy, Reservation, ScopeLimits, ScopePolicy, Share, Snapshot,
    SpendCap, Throttle, Time, Tokens, UpstreamPoolId,
};

use super::dice::Dice;

const USUAL_LIMITS: [u64; 4] = [600, 200_000, 40_000, 400_000];

fn share(dice: &mut Dice) -> Share {
    Share::percent(1 + dice.below(100) as u32)
}

pub fn limit(dice: &mut Dice, wild: f64, meter: Meter) -> u64 {
    let usual = USUAL_LIMITS[meter as usize] / dice.pick(&[1, 1, 4, 20]);
    dice.or_extreme(wild, usual)
}

fn amount(dice: &mut Dice, wild: f64, meter: Meter) -> Amount {
    match dice.chance(0.3) {
        true => Amount::Share(share(dice)),
        false => Amount::PerMinute(limit(dice, wild, meter).min(Tokens::MAX)),
    }
}

fn limits(dice: &mut Dice, wild: f64) -> Limits {
    let amounts = PerMeter::from_fn(|meter| dice.maybe(0.35, |dice| amount(dice, wild, meter)));
    Limits { amounts, burst: Duration::from_secs(dice.pick(&[0, 1, 10, 60, 60, 600])) }
}

fn scope_limits(dice: &mut Dice, wild: f64) -> ScopeLimits {
    let listed = dice.maybe(0.3, |dice| (PoolId(0), limits(dice, wild))).into_iter().collect();
    ScopeLimits {
        pools: PoolLimits { listed, others: limits(dice, wild) },
        max_concurrent: dice.maybe(0.3, |dice| dice.below(20) as u32),
        spend_caps: Vec::from_iter(dice.maybe(0.2, |dice| SpendCap {
            period: BudgetPeriod::Month,
            amount: Money::from_nanos(dice.below(30_000)),
            set_by_tier: dice.chance(0.5),
        })),
        shadow: dice.chance(0.1),
    }
}

pub fn org_policy(dice: &mut Dice, wild: f64) -> ScopePolicy {
    let ramp = dice.maybe(0.3, |dice| RampPolicy {
        start: amount(dice, wild, Meter::Output),
        step: amount(dice, wild, Meter::Output),
        window: dice.millis(600_000),
    });
    ScopePolicy { limits: scope_limits(dice, wild), ramp, ..ScopePolicy::default() }
}

pub fn workspace_policy(dice: &mut Dice, wild: f64) -> ScopePolicy {
    let launch = dice.maybe(0.2, |dice| LaunchPolicy {
        steps: (0..dice.below(4)).map(|_| share(dice)).collect(),
        soak: dice.millis(180_000),
    });
    let weight = dice.pick(&[0, 1, 1, 3, u32::MAX]);
    ScopePolicy {
        limits: scope_limits(dice, wild),
        priority: dice.pick(&Priority::ALL),
        weight,
        launch,
        ramp: None,
    }
}

pub fn count(dice: &mut Dice, wild: f64, most: u64) -> u64 {
    let usual = dice.scale(most) - 1;
    dice.or_extreme(wild, usual)
}

pub fn tokens(dice: &mut Dice, wild: f64) -> Tokens {
    let [input, cache_write, cache_read, output] =
        [20_000, 20_000, 50_000, 4_000].map(|most| count(dice, wild, most));
    Tokens { input, cache_write, cache_read, output }
}

pub fn reservation(dice: &mut Dice) -> Reservation {
    let combined = Reservation::Combined { burndown: dice.pick(&[0, 5, 15]) };
    dice.pick(&[Reservation::None, Reservation::None, Reservation::Input, combined])
}

pub fn request(dice: &mut Dice, wild: f64, lanes: &[UpstreamPoolId]) -> AdmissionRequest {
    let estimate = dice.maybe(0.7, |dice| count(dice, wild, 5_000));
    // Few keys, so that herds form and overlap.
    let prefix = |dice: &mut Dice, depth| ColdPrefix {
        key: dice.below(3) * 10 + depth,
        tokens: 1_500 + 3_000 * depth,
    };
    let depth = dice.pick(&[0, 0, 2, 3]);
    AdmissionRequest {
        tokens: tokens(dice, wild),
        certainty: estimate
            .map_or(Certainty::Exact, |uncacheable| Certainty::Estimated { uncacheable }),
        max_tokens: count(dice, wild, 64_000),
        counts_cache_reads: dice.chance(0.1),
        reservation: reservation(dice),
        cached_at: dice.maybe(0.3, |dice| dice.pick(lanes)),
        excluded_upstreams: PositionSet::default(),
        uses_no_tokens: dice.chance(0.05),
        worst_cost: Money::from_nanos(count(dice, wild, 5_000)),
        max_wait: Duration::from_millis(dice.pick(&[0, 1, 2_000, 50_000, 50_000, 240_000])),
        bytes: dice.scale(100_000),
        cold_prefixes: (0..depth).map(|depth| prefix(dice, depth)).collect(),
    }
}

pub fn outcome(dice: &mut Dice, wild: f64) -> FinalUsage {
    let cost = Money::from_nanos(count(dice, wild, 500));
    FinalUsage { tokens: tokens(dice, wild), cost, measured: dice.chance(0.8) }
}

fn time_near(dice: &mut Dice, wild: f64, now: Time, most_millis: u64) -> Time {
    let usual = now + dice.millis(most_millis);
    let year = Duration::from_secs(365 * 86_400);
    let far = dice.pick(&[Time::EPOCH, now - year, now + year, Time::NEVER]);
    if dice.chance(wild) { far } else { usual }
}

fn level(dice: &mut Dice, wild: f64, now: Time, meter: Meter) -> Level {
    let usual = USUAL_LIMITS[meter as usize];
    let limit = if dice.chance(wild) { limit(dice, 0.5, meter) } else { usual };
    let remaining = dice.below(usual) * dice.pick(&[0, 1, 1, 1]);
    let full_at = time_near(dice, wild, now, 90_000);
    Level { limit, remaining: dice.or_extreme(wild, remaining), full_at }
}

pub fn snapshot(dice: &mut Dice, wild: f64, now: Time) -> Snapshot {
    let [requests, input, output] = [Meter::Requests, Meter::Input, Meter::Output]
        .map(|meter| dice.maybe(0.8, |dice| level(dice, wild, now, meter)));
    let tokens = dice.maybe(0.2, |dice| level(dice, wild, now, Meter::TotalInput));
    let date = dice.maybe(0.8, |dice| time_near(dice, wild, now, 1_000));
    Snapshot { requests, input, output, tokens, date }
}

pub fn failure(dice: &mut Dice, wild: f64) -> AttemptFailure {
    use Cause::*;
    if dice.chance(0.15) {
        return dice.pick(&[
            AttemptFailure::Unreachable,
            AttemptFailure::Unreachable,
            AttemptFailure::LacksModel,
        ]);
    }
    let causes =
        [Quota, Workspace, Acceleration, Concurrency, Spend, TooLarge, Overloaded, Unknown];
    let limits = [Limit::Rpm, Limit::Itpm, Limit::Otpm, Limit::Tpm, Limit::Other];
    AttemptFailure::Throttled(Throttle {
        cause: dice.pick(&causes),
        limit: dice.maybe(0.7, |dice| dice.pick(&limits)),
        retry_after: dice.maybe(0.7, |dice| Duration::from_secs(count(dice, wild, 100))),
        retryable: dice.chance(0.9),
        stated: dice.maybe(0.5, |dice| limit(dice, wild, Meter::Input)),
        next: dice.maybe(0.5, |dice| limit(dice, wild, Meter::TotalInput)),
    })
}
