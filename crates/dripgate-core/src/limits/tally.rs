//! What a scope has in flight and has spent, across all its pools.

use super::{Demand, Slots};
use crate::money::Money;
use crate::policy::Fence;
use crate::time::Time;
use crate::verdict::{Longest, Obstacle, Rule, Scope};

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub slots: Slots,
    pub spent: Money,
    /// The worst case of the requests in flight.
    pub held: Money,
    /// When `spent` goes back to zero.
    pub resets: Time,
}

impl Tally {
    pub fn check(
        &self,
        now: Time,
        scope: Scope,
        fence: &Fence,
        demand: &Demand,
        found: &mut Longest,
    ) {
        if demand.free {
            return;
        }
        let mut add = |rule| found.add(Some(Obstacle { scope, rule, until: None }));
        match fence.spend_cap {
            Some(cap) if self.spent >= cap.amount => {
                add(Rule::SpendCap { cap, resets: self.resets })
            }
            Some(cap) if self.spent + self.held >= cap.amount => add(Rule::SpendHeld { cap }),
            _ => {}
        }
        if let Some(cap) = fence.max_concurrent.filter(|&cap| self.slots.is_full(now, demand, cap))
        {
            add(Rule::Concurrency { cap });
        }
    }
}
