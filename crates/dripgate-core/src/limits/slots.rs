//! Requests in flight under a concurrency cap. Each of them takes one slot.

use std::time::Duration;

use super::Question;
use crate::demand::Demand;
use crate::fleet::{Cell, Sharing, Term};
use crate::policy::{Priority, ScopeLimits};
use crate::time::{MINUTE, Time};
use crate::verdict::{Longest, Rule, ScopeKind};

/// A priority counts as present for this long after its last request.
const PRESENCE: Duration = MINUTE;
/// One slot is kept for more urgent traffic, and one more for every this many slots of the cap.
const SLOTS_PER_KEPT_SLOT: u32 = 16;

#[derive(Debug, Default)]
pub(crate) struct Slots {
    pub taken: u32,
    /// The slots that the other replicas of a fleet were last known to have taken.
    pub taken_elsewhere: u32,
    /// When a request of each priority was last seen, most urgent first.
    last_seen: [Option<Time>; Priority::ALL.len()],
}

impl Slots {
    pub fn take(&mut self, now: Time, priority: Priority) {
        self.taken += 1;
        self.note_presence(now, priority);
    }

    pub fn release(&mut self) {
        self.taken = self.taken.saturating_sub(1);
    }

    pub fn note_presence(&mut self, now: Time, priority: Priority) {
        self.last_seen[priority as usize] = Some(now);
    }

    pub fn in_flight(&self) -> u32 {
        self.taken.saturating_add(self.taken_elsewhere)
    }

    /// Whether `demand` should leave slots free for a more urgent priority. Unlike a bucket's
    /// headroom, an idle slot costs throughput, so slots are kept only while such traffic is present.
    pub fn yields_to_urgent(&self, now: Time, demand: &Demand) -> bool {
        let mut more_urgent = self.last_seen[..demand.priority as usize].iter().flatten();
        demand.can_wait && more_urgent.any(|&seen| now - seen < PRESENCE)
    }

    /// How many of `cap` slots may be taken, with `demand` among them.
    pub fn usable(&self, now: Time, demand: &Demand, cap: u32) -> u32 {
        if !self.yields_to_urgent(now, demand) {
            return cap;
        }
        let kept = (1 + cap / SLOTS_PER_KEPT_SLOT).min(cap.saturating_sub(1));
        cap - kept
    }

    pub fn check(&self, question: &Question, found: &mut Longest) {
        let Some(cap) = question.policy.limits.max_concurrent else { return };
        let is_full = match question.sharing {
            Sharing::CutOff { replicas } => {
                let own_share = (cap / replicas).max(cap.min(1));
                self.taken >= self.usable(question.now, question.demand, own_share)
            }
            Sharing::Alone | Sharing::Joined => {
                self.in_flight() >= self.usable(question.now, question.demand, cap)
            }
        };
        if is_full {
            found.add(question.obstacle(Rule::Concurrency { cap }, None));
        }
    }

    /// Whether a fleet's store counts a scope's slots. Keys and users are many, so it counts theirs
    /// only under a cap.
    pub fn are_in_store(kind: ScopeKind, limits: &ScopeLimits) -> bool {
        !kind.is_member() || limits.max_concurrent.is_some()
    }

    pub fn terms(&self, question: &Question, terms: &mut Vec<Term<Cell>>) {
        if !Slots::are_in_store(question.kind, &question.policy.limits) {
            return;
        }
        let most = question.policy.limits.max_concurrent.and_then(|cap| {
            let usable = self.usable(question.now, question.demand, cap);
            question.enforced(i128::from(usable) - 1)
        });
        terms.push(Term::new(Cell::Slots { scope: question.scope }, 1, most));
    }

    pub fn is_half_used(&self, cap: Option<u32>) -> bool {
        cap.is_some_and(|cap| self.in_flight() >= cap / 2)
    }
}
