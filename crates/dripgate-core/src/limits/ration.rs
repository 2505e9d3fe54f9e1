//! One scope's buckets for one pool.

use std::time::Duration;

use super::Demand;
use crate::bucket::Bucket;
use crate::meter::{Load, Meter, PerMeter, signed};
use crate::policy::{Limits, Share};
use crate::snapshot::Level;
use crate::time::Time;
use crate::verdict::{Longest, Obstacle, Rule, ScopeKind};

/// With a full minute's burst, a launch's first minute would carry twice its step.
const LAUNCH_BURST: Duration = Duration::from_secs(10);

/// The per-minute limits in force at some link of the chain and above it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ceiling {
    /// From the configuration alone.
    pub stated: PerMeter<Option<u64>>,
    /// From the configuration, or else learned from the upstream.
    pub known: PerMeter<Option<u64>>,
}

#[derive(Debug, Default)]
pub(crate) struct Ration {
    pub buckets: PerMeter<Option<Bucket>>,
    /// Only a stated limit may refuse for good: a learned one is the upstream's to enforce.
    stated: PerMeter<Option<u64>>,
    /// Output still expected from the requests in flight.
    pub expected_output: i64,
    /// The same at the other replicas of a fleet.
    pub expected_elsewhere: i64,
}

impl Ration {
    /// Sizes the buckets for `limits` under `above`, cut to the `launch` share, and returns the
    /// ceiling for the link below. Levels are kept.
    pub fn size(&mut self, now: Time, limits: &Limits, above: &Ceiling, launch: Share) -> Ceiling {
        let mut below = *above;
        for meter in Meter::ALL {
            let amount = limits.amounts[meter];
            // Nothing above counts cache reads, so shares are taken of plain input.
            let parent = if meter == Meter::TotalInput { Meter::Input } else { meter };
            let own = amount.and_then(|amount| amount.resolve(above.known[parent]));
            let was_stated = self.stated[meter].is_some();
            self.stated[meter] = amount.and_then(|amount| amount.resolve(above.stated[parent]));
            below.stated[meter] = self.stated[meter].or(above.stated[meter]);
            below.known[meter] = own.or(above.known[meter]);

            let usable = own.into_iter().chain(above.known[meter]).min();
            let size = match usable {
                Some(usable) if launch < Share::ALL => {
                    Some((launch.of_limit(usable), limits.burst.min(LAUNCH_BURST)))
                }
                _ => own.map(|limit| (limit, limits.burst)),
            };
            match (size, &mut self.buckets[meter]) {
                (Some((limit, burst)), Some(bucket)) => bucket.resize(now, limit, burst),
                (Some((limit, burst)), slot) => *slot = Some(Bucket::new(now, limit, burst)),
                // A share of a limit that this route has not learned keeps the size it has.
                (None, _) if amount.is_some() && !was_stated => {}
                (None, slot) => *slot = None,
            }
        }
        below
    }

    pub fn check(&self, now: Time, scope: ScopeKind, demand: &Demand, found: &mut Longest) {
        for (meter, bucket) in self.buckets.present().filter(|&(meter, _)| demand.meets(meter)) {
            let least = match meter {
                Meter::Requests | Meter::Output => 1,
                Meter::Input | Meter::TotalInput => {
                    demand.least_input.unwrap_or(demand.load[meter])
                }
            };
            let per_minute = bucket.per_minute();
            match self.stated[meter] {
                Some(per_minute) if per_minute == 0 || least > signed(per_minute) => {
                    let rule = Rule::NeverFits { meter, per_minute };
                    found.add(Some(Obstacle { scope, rule, until: None }));
                }
                _ => {
                    let until = demand.ready_at(now, scope, meter, bucket, self.all_expected());
                    found.add_wait(scope, Rule::Rate { meter, per_minute }, until);
                }
            }
        }
    }

    pub fn all_expected(&self) -> i64 {
        self.expected_output.saturating_add(self.expected_elsewhere)
    }

    /// Takes on the saved buckets, which must then be sized.
    pub fn restore(&mut self, saved: PerMeter<Option<Bucket>>) {
        for (meter, bucket) in saved.present() {
            self.buckets[meter] = Some(bucket.clone());
        }
    }

    pub fn take(&mut self, now: Time, load: Load) {
        for (meter, bucket) in self.buckets.present_mut() {
            bucket.take(now, load[meter]);
        }
    }

    pub fn levels(&self, now: Time) -> PerMeter<Option<Level>> {
        PerMeter::from_fn(|meter| self.buckets[meter].as_ref().map(|bucket| bucket.read(now)))
    }
}
