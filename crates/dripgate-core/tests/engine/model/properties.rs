use std::time::Duration;

use dripgate_core::{AdmissionRequest, Decision, Meter, PerMeter, Tokens};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::cases::{Op, Policies, op, policies};
use super::naive::{TOKEN, cost};
use super::pair::Pair;

const MICROSECOND: Duration = Duration::from_micros(1);

/// `PROPTEST_CASES` sets the number of cases.
fn config() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn the_engine_agrees_with_the_model(policies in policies(), ops in vec(op(), 0..200)) {
        let mut pair = Pair::new(&policies);
        for op in &ops {
            pair.apply(op);
            pair.assert_same_state();
        }
    }

    #[test]
    fn a_refusal_changes_nothing(policies in policies(), ops in vec(op(), 0..80)) {
        let (mut with_refusals, mut without) = (Pair::new(&policies), Pair::new(&policies));
        for op in &ops {
            if let Op::Submit(workspace, request) = op {
                let (decision, _) = with_refusals.submit(*workspace, request);
                if matches!(decision, Decision::Admitted(_)) {
                    prop_assert_eq!(without.submit(*workspace, request).0, decision);
                }
            } else {
                with_refusals.apply(op);
                without.apply(op);
            }
            prop_assert_eq!(with_refusals.levels(), without.levels());
        }
    }

    #[test]
    fn the_stated_wait_is_exact(policies in policies(), ops in vec(op(), 0..60)) {
        let mut pair = Pair::new(&policies);
        for op in &ops {
            let Op::Submit(workspace, request) = op else {
                pair.apply(op);
                continue;
            };
            let (Decision::Refused(obstacle), ruling) = pair.submit(*workspace, request) else {
                continue;
            };
            let (Some(until), [_]) = (obstacle.until, &ruling.enforced[..]) else { continue };
            pair.naive.advance_to(until - MICROSECOND);
            prop_assert_eq!(pair.submit(*workspace, request).0, Decision::Refused(obstacle));
            pair.naive.advance_to(until);
            let (retry, _) = pair.submit(*workspace, request);
            prop_assert!(matches!(retry, Decision::Admitted(_)), "{retry:?}");
        }
    }

    #[test]
    fn admissions_stay_within_capacity_refill_and_refunds(
        mut policies in policies(),
        ops in vec(op(), 0..150),
    ) {
        policies.org.limits.shadow = false;
        assert_organization_is_never_overdrawn(&policies, &ops);
    }
}

/// Keeps its own account of what was admitted, so that it rests on neither side's levels.
fn assert_organization_is_never_overdrawn(policies: &Policies, ops: &[Op]) {
    let mut pair = Pair::new(policies);
    let (start, buckets) = (pair.naive.now, pair.naive.parties[0].buckets);
    let mut in_flight: Vec<&AdmissionRequest> = Vec::new();
    let mut admitted_less_refunds = PerMeter::<i128>::default();
    let prompt_cost = |meter, request: &AdmissionRequest| {
        i128::from(cost(meter, request, Tokens { output: 0, ..request.tokens })) * TOKEN
    };
    for op in ops {
        match op {
            Op::Submit(workspace, request) => {
                let (Decision::Admitted(_), _) = pair.submit(*workspace, request) else { continue };
                in_flight.push(request);
                let elapsed = (pair.naive.now - start).as_micros() as i128;
                for (meter, bucket) in buckets.present() {
                    let cost = prompt_cost(meter, request);
                    // Only a cost above the capacity may leave a debt.
                    let supply = bucket.capacity.max(cost) + i128::from(bucket.limit) * elapsed;
                    admitted_less_refunds[meter] += cost;
                    assert!(cost == 0 || admitted_less_refunds[meter] <= supply, "{meter:?}");
                }
            }
            Op::Withdraw(pick) if !in_flight.is_empty() => {
                let request = in_flight.remove(pick.index(in_flight.len()));
                for meter in Meter::ALL {
                    admitted_less_refunds[meter] -= prompt_cost(meter, request);
                }
                pair.apply(op);
            }
            Op::Advance(_) => pair.apply(op),
            _ => {}
        }
    }
}
