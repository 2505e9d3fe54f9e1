//! A concurrency cap that no header shows: learned from 429s, and probed upward.
//!
//! Replicas each learn a part of one cap. They all gain slots at the same pace and lose them in
//! proportion to what they have, so the parts tend to be equal.

use std::time::Duration;

use crate::demand::Demand;
use crate::limits::Slots;
use crate::time::{MINUTE, Time};

/// A cap that is not met gains a slot after this long, and twice as many after each such time.
const LOOSENS: Duration = MINUTE.saturating_mul(2);
/// How often the requests in flight turn over before a probe: after the first 429, and after a
/// later one. Each probe that succeeds halves it.
const FIRST_ROUNDS: u32 = 2;
const MOST_ROUNDS: u32 = 32;
/// The least that is kept for urgent traffic, and one more where others draw on the cap too.
const SPARE: u32 = 2;

#[derive(Debug)]
pub(super) struct LearnedConcurrency {
    slots: u32,
    /// Tenths of a slot that have been yielded and do not yet make a whole one.
    yielded: u32,
    met_at: Time,
    /// Requests served at the cap since it last moved.
    served: u32,
    rounds: u32,
    /// It has just been raised, so the spare slots are filled once to see that they are there.
    is_untested: bool,
    /// It was raised less than a round ago, so a 429 answers the probe.
    is_on_trial: bool,
    /// A 429 has come with slots to spare.
    is_shared: bool,
}

impl LearnedConcurrency {
    /// The first 429 has come for a request with `others` in flight.
    pub fn new(now: Time, others: u32) -> LearnedConcurrency {
        let (yielded, served, is_untested, is_on_trial, is_shared) = Default::default();
        let (slots, rounds) = (others.max(1), FIRST_ROUNDS);
        LearnedConcurrency {
            slots,
            yielded,
            met_at: now,
            served,
            rounds,
            is_untested,
            is_on_trial,
            is_shared,
        }
    }

    pub fn at(&self, now: Time) -> u32 {
        let periods = (now - self.met_at).as_secs() / LOOSENS.as_secs();
        self.slots.saturating_add((1 << periods.min(31)) - 1)
    }

    pub fn is_full(&self, now: Time, slots: &Slots, demand: &Demand) -> bool {
        let cap = self.at(now);
        let leaves_spare =
            !self.is_untested && slots.taken >= slots.usable(now, demand, slots.taken + 1);
        let spare = (SPARE + u32::from(self.is_shared)).min(cap / 3);
        match leaves_spare {
            true => slots.taken >= slots.usable(now, demand, cap) || slots.taken + spare >= cap,
            false => slots.taken >= cap,
        }
    }

    /// A request that was sent beside `others` has been refused.
    pub fn on_crowded(&mut self, now: Time, sent_at: Time, others: u32) {
        let known = self.at(now);
        // One more of a herd that was already on its way says nothing new, unless that herd
        // was the first and the cap is still being found.
        let is_new = sent_at > self.met_at;
        let slots = if !is_new && self.rounds < MOST_ROUNDS {
            known.min(others)
        } else if !is_new || others + 1 >= known || self.is_on_trial {
            known - u32::from(is_new)
        } else {
            // The other party may hold the slots for a moment only, so we yield a tenth.
            let near = known.min(others.saturating_mul(2).saturating_add(4));
            let tenths = self.yielded + near;
            (self.yielded, self.is_shared) = (tenths % 10, true);
            near.saturating_sub(tenths / 10)
        };
        self.rounds = if is_new { MOST_ROUNDS } else { self.rounds };
        (self.slots, self.met_at, self.served) = (slots.max(1), now, 0);
        (self.is_untested, self.is_on_trial) = (false, false);
    }

    /// A request that was sent beside `others` has been accepted.
    pub fn on_accepted(&mut self, others: u32) {
        let is_at_cap = others + 2 + SPARE + self.slots / 16 >= self.slots;
        self.served += u32::from(is_at_cap);
        self.is_untested = is_at_cap && self.served >= self.rounds.saturating_mul(others + 1);
        self.is_on_trial = self.is_untested || self.is_on_trial && self.served <= others;
        if self.is_untested {
            (self.slots, self.served, self.rounds) = (self.slots + 1, 0, self.rounds.div_ceil(2));
        }
    }
}
