//! A scope's budgets: what it has spent in each kind of period, and what its requests may yet cost.
//!
//! A request in flight holds the most that it can cost. A request is admitted while spend and holds
//! together are under every cap, so a cap is overshot by at most one request. Spend is summed
//! whether or not a cap is set, so that it can be shown, and so that a later cap counts it.
//!
//! Holds are worst cases, so a batch can hold all that is left of a shared cap while it spends little.
//! Lower priorities therefore leave a part of what is left for more urgent traffic.

use super::{Question, Slots};
use crate::fleet::{Cell, Sharing, Term};
use crate::ids::ScopeId;
use crate::money::Money;
use crate::policy::{BudgetPeriod, Priority, Share, SpendCap};
use crate::time::Time;
use crate::verdict::{Longest, Rule};

/// Lower priorities leave this share of what is left under a shared cap.
const HEADROOM: Share = Share::percent(15);

#[derive(Debug, Default)]
pub(crate) struct Spend {
    /// The most that the requests in flight here can cost.
    pub held: Money,
    /// The most that the requests in flight at the other replicas of a fleet can cost.
    pub held_elsewhere: Money,
    /// There is at most one budget for each kind of period.
    budgets: Vec<Budget>,
}

/// The spend in one calendar period.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub period: BudgetPeriod,
    pub ends: Time,
    /// The spend of the whole fleet.
    pub spent: Money,
    /// The part of `spent` that the other replicas have reported.
    spent_elsewhere: Money,
    /// While this replica is cut off, what the fleet had spent or held when that began.
    committed_when_cut_off: Option<Money>,
}

impl Budget {
    fn new(period: BudgetPeriod, ends: Time) -> Budget {
        Budget {
            period,
            ends,
            spent: Money::ZERO,
            spent_elsewhere: Money::ZERO,
            committed_when_cut_off: None,
        }
    }

    pub fn cell(&self, scope: ScopeId) -> Cell {
        Cell::Spent { scope, period: self.period, ends: self.ends }
    }

    pub fn spent_here(&self) -> Money {
        self.spent - self.spent_elsewhere
    }

    /// Spend never shrinks within a period, so a store that shows less has lost some of it.
    pub fn learn_spent_elsewhere(&mut self, spent: Money) {
        let more = spent - self.spent_elsewhere;
        self.spent += more;
        self.spent_elsewhere += more;
    }

    /// The request is admitted while spend and holds together are under this. A request that leaves
    /// headroom must fit its own hold under it too, but may always be the only one in flight.
    fn ceiling(&self, cap: Money, question: &Question, slots: &Slots) -> Money {
        let demand = question.demand;
        let leaves_headroom = question.kind.is_shared()
            && demand.can_wait
            && (demand.priority == Priority::Low || slots.yields_to_urgent(question.now, demand));
        if !leaves_headroom || self.spent >= cap {
            return cap;
        }
        let headroom = Money::from_nanos(HEADROOM.of((cap - self.spent).as_nanos()));
        (cap - headroom - demand.hold).max(self.spent + Money::from_nanos(1))
    }

    /// The part of `cap` that a replica which is cut off must leave to the others. Each replica has
    /// an even share of what was left when the store was lost.
    fn left_to_others(&self, cap: Money, sharing: Sharing) -> Money {
        match (sharing, self.committed_when_cut_off) {
            (Sharing::CutOff { replicas }, Some(committed)) => {
                let share = (cap - committed).as_nanos() / u64::from(replicas);
                Money::from_nanos(share * u64::from(replicas - 1))
            }
            _ => Money::ZERO,
        }
    }
}

impl Spend {
    /// Empty budgets for the same periods as `parent` has.
    pub fn with_periods_of(parent: &Spend) -> Spend {
        let budgets = parent.budgets.iter().map(|budget| Budget::new(budget.period, budget.ends));
        Spend { budgets: budgets.collect(), ..Spend::default() }
    }

    pub fn budgets(&self) -> &[Budget] {
        &self.budgets
    }

    pub fn budget(&self, period: BudgetPeriod) -> Option<&Budget> {
        self.budgets.iter().find(|budget| budget.period == period)
    }

    /// The budget for `period`, which is added if the scope has none.
    pub fn budget_mut(&mut self, period: BudgetPeriod) -> &mut Budget {
        let position = self.budgets.iter().position(|budget| budget.period == period);
        let position = position.unwrap_or_else(|| {
            self.budgets.push(Budget::new(period, Time::EPOCH));
            self.budgets.len() - 1
        });
        &mut self.budgets[position]
    }

    /// Starts a new period, with no spend, that lasts until `ends`.
    pub fn open_period(&mut self, period: BudgetPeriod, ends: Time) {
        let all_held = self.all_held();
        let budget = self.budget_mut(period);
        let committed_when_cut_off = budget.committed_when_cut_off.and(Some(all_held));
        *budget = Budget { committed_when_cut_off, ..Budget::new(period, ends) };
    }

    /// Forgets the spend of every open period.
    pub fn clear(&mut self) {
        for budget in self.budgets.clone() {
            self.open_period(budget.period, budget.ends);
        }
    }

    /// Ends a request that `held` an amount, and adds its `cost` to every budget.
    pub fn settle(&mut self, held: Money, cost: Money) {
        self.held -= held;
        for budget in &mut self.budgets {
            budget.spent += cost;
        }
    }

    pub fn check(&self, question: &Question, slots: &Slots, found: &mut Longest) {
        for &cap in &question.policy.limits.spend_caps {
            let Some(budget) = self.budget(cap.period) else { continue };
            let left_to_others = budget.left_to_others(cap.amount, question.sharing);
            let ceiling = budget.ceiling(cap.amount, question, slots);
            if budget.spent >= cap.amount {
                found.add(question.obstacle(Rule::SpendCap { cap, resets: budget.ends }, None));
            } else if budget.spent + self.all_held() + left_to_others >= ceiling {
                found.add(question.obstacle(Rule::SpendHeld { cap }, None));
            }
        }
    }

    pub fn terms(&self, question: &Question, slots: &Slots, terms: &mut Vec<Term<Cell>>) {
        let cell = Cell::Held { scope: question.scope };
        // All budgets share one hold, so only the first term adds it.
        let mut amount = question.demand.hold.as_nanos().cast_signed();
        for cap in &question.policy.limits.spend_caps {
            let Some(budget) = self.budget(cap.period) else { continue };
            let ceiling = budget.ceiling(cap.amount, question, slots);
            let bound = question.enforced(i128::from(ceiling.as_nanos()) - 1);
            terms.push(Term { cell, amount, bound, plus: Some(budget.cell(question.scope)) });
            amount = 0;
        }
    }

    pub fn is_half_used(&self, caps: &[SpendCap]) -> bool {
        caps.iter().any(|cap| {
            let spent = self.budget(cap.period).map_or(Money::ZERO, |budget| budget.spent);
            let committed = spent + self.all_held();
            committed + committed >= cap.amount
        })
    }

    /// Notes what the fleet has committed, unless this replica was cut off already.
    pub fn cut_off(&mut self) {
        let all_held = self.all_held();
        for budget in &mut self.budgets {
            budget.committed_when_cut_off.get_or_insert(budget.spent + all_held);
        }
    }

    pub fn rejoin(&mut self) {
        for budget in &mut self.budgets {
            budget.committed_when_cut_off = None;
        }
    }

    fn all_held(&self) -> Money {
        self.held + self.held_elsewhere
    }
}
