//! What a scope has in flight and has spent, across all its pools.

use super::{Demand, Slots};
use crate::money::Money;
use crate::policy::ScopeLimits;
use crate::time::Time;
use crate::verdict::{Longest, Obstacle, Rule, ScopeKind};

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub slots: Slots,
    pub spent: Money,
    /// The worst case of the requests in flight.
    pub held: Money,
    /// When `spent` goes back to zero.
    pub resets: Time,
    pub elsewhere: Elsewhere,
    pub cut: Option<Cut>,
}

/// What the other replicas of a fleet were last known to have.
#[derive(Debug, Default)]
pub(crate) struct Elsewhere {
    pub slots: u32,
    pub held: Money,
    /// Part of the tally's `spent`.
    spent: Money,
}

/// A replica that is cut off from its fleet has an even share of the slots, and of the money that
/// was then left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cut {
    replicas: u32,
    /// What the fleet had then spent or held.
    committed: Money,
}

impl Tally {
    pub fn check(
        &self,
        now: Time,
        scope: ScopeKind,
        limits: &ScopeLimits,
        demand: &Demand,
        found: &mut Longest,
    ) {
        if demand.free {
            return;
        }
        let mut add = |rule| found.add(Some(Obstacle { scope, rule, until: None }));
        match limits.spend_cap {
            Some(cap) if self.spent >= cap.amount => {
                add(Rule::SpendCap { cap, resets: self.resets })
            }
            Some(cap) if self.committed() + self.left_to_others(cap.amount) >= cap.amount => {
                add(Rule::SpendHeld { cap })
            }
            _ => {}
        }
        if let Some(cap) = limits.max_concurrent.filter(|&cap| self.is_full(now, demand, cap)) {
            add(Rule::Concurrency { cap });
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.slots.taken.saturating_add(self.elsewhere.slots)
    }

    pub fn is_half_used(&self, limits: &ScopeLimits) -> bool {
        limits.max_concurrent.is_some_and(|cap| self.in_flight() >= cap / 2)
            || limits.spend_cap.is_some_and(|cap| self.committed() + self.committed() >= cap.amount)
    }

    pub fn open_month(&mut self, ends: Time) {
        (self.spent, self.elsewhere.spent, self.resets) = (Money::ZERO, Money::ZERO, ends);
        self.cut = self.cut.map(|cut| Cut { committed: self.committed(), ..cut });
    }

    pub fn spent_here(&self) -> Money {
        self.spent - self.elsewhere.spent
    }

    /// Spend never shrinks within a month: a store that shows less has lost some.
    pub fn learn_spent_elsewhere(&mut self, spent: Money) {
        let more = spent - self.elsewhere.spent;
        self.spent += more;
        self.elsewhere.spent += more;
    }

    pub fn cut_off(&mut self, replicas: u32) {
        let committed = self.cut.map_or(self.committed(), |cut| cut.committed);
        (self.cut, self.elsewhere.slots) = (Some(Cut { replicas, committed }), 0);
    }

    fn committed(&self) -> Money {
        self.spent + self.held + self.elsewhere.held
    }

    fn left_to_others(&self, cap: Money) -> Money {
        let Some(Cut { replicas, committed }) = self.cut else { return Money::ZERO };
        let share = (cap - committed).as_nanos() / u64::from(replicas);
        Money::from_nanos(share * u64::from(replicas - 1))
    }

    fn is_full(&self, now: Time, demand: &Demand, cap: u32) -> bool {
        match self.cut {
            Some(cut) => self.slots.is_full(now, demand, (cap / cut.replicas).max(cap.min(1))),
            None => self.in_flight() >= self.slots.usable(now, demand, cap),
        }
    }
}
