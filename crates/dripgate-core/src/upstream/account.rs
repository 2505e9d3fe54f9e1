//! What holds for all the pools of one credential: concurrency, retries and the clock.

use std::time::Duration;

use super::learned_concurrency::LearnedConcurrency;
use crate::bucket::Bucket;
use crate::demand::Demand;
use crate::limits::Slots;
use crate::meter::signed;
use crate::time::{MINUTE, Time};
use crate::verdict::{Obstacle, Rule, ScopeKind};

/// A retry costs this much budget and a first attempt earns one, so retries add at most a fifth...
const RETRY_COST: i64 = 5;
/// ...beyond a floor of one a second, of which twenty can be saved up.
const RETRY_FLOOR_PER_MINUTE: u64 = 60 * RETRY_COST as u64;
const RETRY_BURST: Duration = Duration::from_secs(20);
/// How long an upstream that was overloaded or unreachable is left alone, if there is another.
const AVOIDED_FOR: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Account {
    pub slots: Slots,
    cap: Option<LearnedConcurrency>,
    retry_budget: Bucket,
    avoided_until: Time,
    /// The upstream's clock less ours, in microseconds.
    clock_offset: i64,
}

impl Account {
    pub fn new() -> Account {
        Account {
            slots: Slots::default(),
            cap: None,
            retry_budget: Bucket::new(Time::EPOCH, RETRY_FLOOR_PER_MINUTE, RETRY_BURST),
            avoided_until: Time::EPOCH,
            clock_offset: 0,
        }
    }

    pub fn cap(&self, now: Time) -> Option<u32> {
        self.cap.as_ref().map(|cap| cap.at(now))
    }

    pub fn check(&self, now: Time, demand: &Demand) -> Option<Obstacle> {
        let cap = self.cap.as_ref()?;
        let full =
            demand.can_wait && !demand.uses_no_tokens && cap.is_full(now, &self.slots, demand);
        let rule = Rule::Concurrency { cap: cap.at(now) };
        full.then_some(Obstacle { scope: ScopeKind::Upstream, rule, until: None })
    }

    /// A request that was sent beside `others` has met the concurrency cap.
    pub fn on_concurrency_refusal(&mut self, now: Time, sent_at: Time, others: u32) {
        // Later requests may have overtaken it on the way.
        let others = others.max(self.slots.taken);
        match &mut self.cap {
            Some(cap) => cap.on_crowded(now, sent_at, others),
            None => self.cap = Some(LearnedConcurrency::new(now, others)),
        }
    }

    /// A request that was sent beside `others` has been accepted.
    pub fn on_accepted(&mut self, others: u32) {
        if let Some(cap) = &mut self.cap {
            cap.on_accepted(others);
        }
    }

    pub fn earn_retry(&mut self, now: Time) {
        self.retry_budget.take(now, -1);
    }

    pub fn spend_retry(&mut self, now: Time) -> bool {
        let affordable = self.retry_budget.level(now) >= RETRY_COST;
        if affordable {
            self.retry_budget.take(now, RETRY_COST);
        }
        affordable
    }

    pub fn avoid(&mut self, now: Time) {
        self.avoided_until = now + AVOIDED_FOR;
    }

    pub fn avoided_until(&self, now: Time) -> Option<Time> {
        (now < self.avoided_until).then_some(self.avoided_until)
    }

    /// Moves the offset as little as agrees with a reply dated `date`, which is cut to the second
    /// and was written between `sent_at` and `now`.
    pub fn set_clock(&mut self, now: Time, sent_at: Time, date: Time) {
        let (low, high) = (between(now, date), between(sent_at, date + Duration::from_secs(1)));
        self.clock_offset = self.clock_offset.min(high).max(low);
    }

    pub fn their_time(&self, ours: Time) -> Time {
        Time::from_micros(ours.as_micros().saturating_add_signed(self.clock_offset))
    }

    pub fn our_time(&self, theirs: Time) -> Time {
        Time::from_micros(theirs.as_micros().saturating_add_signed(-self.clock_offset))
    }

    /// Microseconds from `ours` until the upstream's `reset`; `None` for a reset in the far past.
    pub fn micros_until(&self, ours: Time, reset: Time) -> Option<i64> {
        let theirs = self.their_time(ours);
        (theirs - reset < 10 * MINUTE).then(|| between(theirs, reset).min(signed(u64::MAX)))
    }
}

fn between(from: Time, to: Time) -> i64 {
    let difference = i128::from(to.as_micros()) - i128::from(from.as_micros());
    difference.clamp(-(1 << 62), 1 << 62) as i64
}
