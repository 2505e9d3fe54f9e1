//! What holds for all the pools of one credential: concurrency, health, retries and the clock.

use std::time::Duration;

use super::health::Outage;
use super::learned_concurrency::LearnedConcurrency;
use super::pool::Blocker;
use crate::bucket::Bucket;
use crate::demand::Demand;
use crate::limits::Slots;
use crate::time::{MINUTE, Time};
use crate::verdict::{Obstacle, Rule, ScopeKind};

/// A retry costs this much budget and a first attempt earns one, so retries add at most a fifth.
const RETRY_COST: i64 = 5;
/// The budget also gains one retry a second, so that light traffic can be retried.
const RETRY_FLOOR_PER_MINUTE: u64 = 60 * RETRY_COST as u64;
/// The budget holds twenty retries.
const RETRY_BURST: Duration = Duration::from_secs(20);
/// A reset that lies further back than this tells nothing. Some real replies give the epoch.
const OLDEST_USEFUL_RESET: Duration = MINUTE.saturating_mul(10);

#[derive(Debug)]
pub(crate) struct Account {
    pub slots: Slots,
    /// The upstream cannot be reached, refuses the credential, or is out of money.
    pub(super) outage: Option<Outage>,
    cap: Option<LearnedConcurrency>,
    /// The most requests that have been served at once.
    most_served: u32,
    retry_budget: Bucket,
    /// The upstream's clock less ours, in microseconds.
    clock_offset: i64,
}

impl Account {
    pub fn new() -> Account {
        Account {
            slots: Slots::default(),
            outage: None,
            cap: None,
            most_served: 0,
            retry_budget: Bucket::new(Time::EPOCH, RETRY_FLOOR_PER_MINUTE, RETRY_BURST),
            clock_offset: 0,
        }
    }

    /// The cap on requests in flight that is believed at `now`.
    pub fn cap(&self, now: Time) -> Option<u32> {
        self.cap.as_ref()?.at(now)
    }

    pub(super) fn check(&self, now: Time, demand: &Demand) -> Option<Blocker> {
        let learned = self.cap.as_ref()?;
        if !demand.can_wait || demand.uses_no_tokens || !learned.is_full(now, &self.slots, demand) {
            return None;
        }
        let obstacle = Obstacle {
            scope: ScopeKind::Upstream,
            rule: Rule::Concurrency { cap: learned.at(now)? },
            until: None,
            basis: learned.basis(now),
        };
        let check_again = Some(learned.next_rise(now));
        Some(Blocker { obstacle, check_again, reach: ScopeKind::Upstream })
    }

    /// Takes a slot for a request that uses the model.
    pub fn on_sent(&mut self, now: Time, demand: &Demand) {
        self.slots.take(now, demand.priority);
        if let Some(outage) = &mut self.outage {
            outage.on_sent(now, demand);
        }
    }

    /// A request that was sent beside `others` has met the concurrency cap.
    pub fn on_concurrency_refusal(&mut self, now: Time, sent_at: Time, others: u32) {
        self.cap.take_if(|cap| cap.has_ended(sent_at));
        match &mut self.cap {
            // Later requests may have overtaken this one, and taken the slots that it lacked.
            Some(cap) if cap.is_tested_by(sent_at) => {
                cap.on_refused(now, sent_at, others.max(self.slots.taken))
            }
            Some(cap) => cap.on_refused(now, sent_at, others),
            None => self.cap = Some(LearnedConcurrency::new(now, others, self.most_served)),
        }
    }

    /// A request that was sent beside `others` has been accepted.
    pub fn on_accepted(&mut self, sent_at: Time, others: u32) {
        Outage::disprove(&mut self.outage, sent_at);
        self.most_served = self.most_served.max(others.saturating_add(1));
        if let Some(cap) = &mut self.cap {
            cap.on_accepted(sent_at, others);
        }
    }

    /// An attempt has failed in a way that concerns every pool of the account.
    pub fn on_failure(&mut self, now: Time, sent_at: Time) {
        Outage::record(&mut self.outage, now, sent_at);
    }

    /// The caller of the attempt that was sent at `sent_at` has left before any answer.
    pub fn on_abandoned(&mut self, now: Time, sent_at: Time) {
        if let Some(outage) = &mut self.outage {
            outage.on_abandoned(now, sent_at);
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

    /// Moves the offset as little as agrees with a reply dated `date`, which is cut to the second
    /// and was written between `sent_at` and `now`.
    pub fn set_clock(&mut self, now: Time, sent_at: Time, date: Time) {
        let least_offset = micros_between(now, date);
        let greatest_offset = micros_between(sent_at, date + Duration::from_secs(1));
        self.clock_offset = self.clock_offset.min(greatest_offset).max(least_offset);
    }

    pub fn their_time(&self, ours: Time) -> Time {
        Time::from_micros(ours.as_micros().saturating_add_signed(self.clock_offset))
    }

    pub fn our_time(&self, theirs: Time) -> Time {
        Time::from_micros(theirs.as_micros().saturating_add_signed(-self.clock_offset))
    }

    /// The microseconds from `ours` until the upstream's `reset`, if that reset tells anything.
    pub fn micros_until(&self, ours: Time, reset: Time) -> Option<i64> {
        let theirs = self.their_time(ours);
        (theirs - reset < OLDEST_USEFUL_RESET).then(|| micros_between(theirs, reset))
    }
}

/// The result is bounded, so that callers can add to it freely.
fn micros_between(from: Time, to: Time) -> i64 {
    let difference = i128::from(to.as_micros()) - i128::from(from.as_micros());
    difference.clamp(-(1 << 62), 1 << 62) as i64
}
