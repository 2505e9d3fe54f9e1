//! A cap on requests in flight that no header shows. It is learned from 429s.
//!
//! **Inputs.** Each concurrency 429, with the number of our other requests that were in flight when
//! the refused one was sent.
//!
//! **Rule.** The first 429 sets the cap to that number. The cap then stays as it is for a *steady
//! time*. After that it rises once a second, to one slot more, then two more, four more and so on,
//! until it has faded altogether or a 429 answers. That 429 takes the cap back to its last step, and
//! starts the next steady time. So a real cap costs about one 429 for each steady time, and a false or
//! lifted one is gone a few seconds after it. A request that is served beyond the cap raises it at once.
//!
//! A 429 during the steady time means that the cap is too high. If our slots were nearly full, it falls
//! to what was in flight, and by one at least. If they were not, somebody else is using the same cap,
//! such as another replica. The cap is then cut to about twice what we had in flight, and falls by a
//! tenth. Replicas thus gain slots at the same pace and lose them in proportion to what they have, so
//! their parts tend to be equal.
//!
//! Lower priorities leave a few slots spare while there is more urgent traffic.
//!
//! **Invariant.** The cap is at least one, and only a 429 lowers it.
//!
//! **Constants.** The steady time is as long as the 429s have lasted, so recovery takes about as long
//! as the trouble did. It is at most 15 s, which with the rise restores any concurrency within 30 s. Once
//! the belief is established it is 90 s, which keeps 429s to a few in a thousand requests, and a
//! shared cap then rises only every 30 s. The simulator's rows for a cap of 25 guard these figures.

use std::time::Duration;

use super::belief::Belief;
use crate::demand::Demand;
use crate::limits::Slots;
use crate::time::Time;
use crate::verdict::Basis;

const SHORTEST_STEADY_TIME: Duration = Duration::from_secs(2);
const LONGEST_STEADY_TIME: Duration = Duration::from_secs(15);
const ESTABLISHED_STEADY_TIME: Duration = Duration::from_secs(90);
/// A step lasts long enough for a 429 to return.
const STEP: Duration = Duration::from_secs(1);
/// Each slot that we gain of a shared cap is taken from somebody else, who needs time to notice.
const SHARED_STEP: Duration = Duration::from_secs(30);
/// After this many steps the cap has risen by a thousand slots, and is no longer believed.
const MOST_STEPS: u32 = 11;
/// So many slots are kept for more urgent traffic while there is some, and one more if the cap is shared.
const SPARE_SLOTS: u32 = 2;

#[derive(Debug)]
pub(super) struct LearnedConcurrency {
    belief: Belief,
    /// The cap during the steady time.
    slots: u32,
    /// The tenths of a slot that have been given up and do not yet make a whole one.
    tenths_given_up: u32,
    /// A 429 has come while we had slots to spare, so somebody else uses the cap too.
    is_shared: bool,
    /// The most requests that the upstream had served at once, before the first 429.
    most_served_before: u32,
}

impl LearnedConcurrency {
    /// The first 429 has come, for a request that was sent beside `others`.
    pub fn new(now: Time, others: u32, most_served_before: u32) -> LearnedConcurrency {
        LearnedConcurrency {
            belief: Belief::new(now),
            slots: others.max(1),
            tenths_given_up: 0,
            is_shared: false,
            most_served_before,
        }
    }

    /// The cap at `now`, or `None` once it has faded.
    pub fn at(&self, now: Time) -> Option<u32> {
        let steps = self.steps_at(now);
        (steps <= MOST_STEPS).then(|| self.after_steps(steps))
    }

    pub fn next_rise(&self, now: Time) -> Time {
        self.steady_until() + self.step() * self.steps_at(now)
    }

    pub fn basis(&self, now: Time) -> Basis {
        self.belief.basis(now)
    }

    /// Whether a 429 at `time` starts a new belief. One party under a shared cap can go without a 429
    /// for a while, so such a belief is remembered for longer, as is one that is established.
    pub fn has_ended(&self, time: Time) -> bool {
        if self.is_shared || self.is_established() {
            self.belief.is_forgotten(time)
        } else {
            self.at(time).is_none()
        }
    }

    pub fn is_tested_by(&self, sent_at: Time) -> bool {
        self.belief.is_tested_by(sent_at)
    }

    pub fn is_full(&self, now: Time, slots: &Slots, demand: &Demand) -> bool {
        let Some(cap) = self.at(now) else { return false };
        if !slots.yields_to_urgent(now, demand) {
            return slots.taken >= cap;
        }
        // While the cap rises, the spare slots are filled too, one with each step. Otherwise the rise
        // would use them up unnoticed, and urgent traffic would be the one to meet the 429.
        let spare = (SPARE_SLOTS + u32::from(self.is_shared)).min(cap / 3);
        let usable = slots.usable(now, demand, cap).min(cap - spare);
        let filled = if self.has_just_risen(now) { self.steps_at(now) } else { 0 };
        slots.taken >= cap.min(usable + filled)
    }

    /// A request that was sent beside `others` has been refused.
    pub fn on_refused(&mut self, now: Time, sent_at: Time, others: u32) {
        if !self.belief.is_tested_by(sent_at) {
            // The refusals of one burst can return in any order. The earliest sent shows the cap.
            if self.belief.age().is_zero() {
                self.slots = self.slots.min(others).max(1);
            }
            return;
        }
        let steps = self.steps_at(sent_at);
        let slots = if self.has_just_risen(sent_at) {
            others.clamp(self.slots, self.after_steps(steps - 1))
        } else {
            let cap = self.after_steps(steps);
            if others + (cap / 8).max(1) >= cap {
                others.min(cap - 1)
            } else {
                self.less_a_tenth(cap, others)
            }
        };
        self.slots = slots.max(1);
        self.belief.confirm(now);
    }

    /// A request that was sent beside `others` has been accepted. If it went in spite of the cap, as
    /// one does whose `max_wait` is over, the cap was too low.
    pub fn on_accepted(&mut self, sent_at: Time, others: u32) {
        if self.belief.is_tested_by(sent_at) && self.at(sent_at).is_some_and(|cap| others >= cap) {
            self.slots = others + 1;
        }
    }

    /// The other party may hold the slots for a moment only, so the cap does not fall to `others` at
    /// once. A cap far above them is brought near first.
    fn less_a_tenth(&mut self, cap: u32, others: u32) -> u32 {
        let near = cap.min(others.saturating_mul(2).saturating_add(4));
        let tenths = self.tenths_given_up + near;
        self.tenths_given_up = tenths % 10;
        self.is_shared = true;
        near.saturating_sub(tenths / 10)
    }

    fn is_established(&self) -> bool {
        let has_fallen = !self.is_shared && self.slots < self.most_served_before / 4;
        self.belief.is_established(has_fallen)
    }

    /// Whether a 429 for a request sent at `time` is the answer to a rise.
    fn has_just_risen(&self, time: Time) -> bool {
        self.steps_at(time) > 0 && time - (self.next_rise(time) - self.step()) < STEP
    }

    fn step(&self) -> Duration {
        if self.is_shared && self.is_established() { SHARED_STEP } else { STEP }
    }

    fn steady_until(&self) -> Time {
        let steady_time = if self.is_established() {
            ESTABLISHED_STEADY_TIME
        } else {
            self.belief.age().clamp(SHORTEST_STEADY_TIME, LONGEST_STEADY_TIME)
        };
        self.belief.confirmed_at + steady_time
    }

    /// How often the cap has risen by `time`.
    fn steps_at(&self, time: Time) -> u32 {
        if time < self.steady_until() {
            return 0;
        }
        let whole_steps = (time - self.steady_until()).as_secs() / self.step().as_secs();
        whole_steps.min(u64::from(MOST_STEPS)) as u32 + 1
    }

    fn after_steps(&self, steps: u32) -> u32 {
        let rise = (1 << steps) / 2;
        self.slots.saturating_add(rise)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = Time::from_secs(1_000);
    const TRIP: Duration = Duration::from_millis(100);

    fn after(seconds: u64) -> Time {
        START + Duration::from_secs(seconds)
    }

    /// Lets the cap rise, and refuses the first request beyond `real`. Returns when that was.
    fn refuse_beyond(cap: &mut LearnedConcurrency, mut now: Time, real: u32) -> Time {
        while cap.at(now).unwrap() <= real {
            now = cap.next_rise(now);
        }
        cap.on_refused(now + TRIP, now, real);
        now + TRIP
    }

    #[test]
    fn one_refusal_fades_within_seconds() {
        let cap = LearnedConcurrency::new(START, 0, 0);
        let caps: Vec<_> = (0..8).map(|seconds| cap.at(after(seconds)).unwrap()).collect();
        assert_eq!(caps, [1, 1, 2, 3, 5, 9, 17, 33]);
        assert_eq!(cap.at(after(13)), None);
    }

    #[test]
    fn the_earliest_request_of_a_burst_shows_the_cap() {
        let mut cap = LearnedConcurrency::new(START, 31, 31);
        for others in [28, 25, 40] {
            cap.on_refused(START + TRIP, START - TRIP, others);
        }
        assert_eq!(cap.at(after(1)), Some(25));
        assert_eq!(cap.basis(after(1)), Basis::UnconfirmedGuess, "one burst confirms nothing");
    }

    #[test]
    fn a_real_cap_is_kept_and_tested_ever_less_often() {
        let mut cap = LearnedConcurrency::new(START, 25, 25);
        let mut refusals = vec![START];
        while refusals[refusals.len() - 1] < after(600) {
            let now = refuse_beyond(&mut cap, refusals[refusals.len() - 1], 25);
            assert_eq!(cap.at(now), Some(25));
            assert_eq!(cap.basis(now), Basis::ConfirmedGuess);
            refusals.push(now);
        }
        let in_first_minute = refusals.iter().filter(|&&at| at < after(60)).count();
        assert!(in_first_minute <= 8 && refusals.len() <= 16, "{refusals:?}");
    }

    #[test]
    fn a_cap_far_below_what_was_served_before_stays_in_question() {
        let mut cap = LearnedConcurrency::new(START, 2, 20);
        let mut now = START;
        while now < after(300) {
            now = refuse_beyond(&mut cap, now, 2);
        }
        assert_eq!(cap.at(now + Duration::from_secs(30)), None);
    }

    #[test]
    fn a_cap_that_was_learned_too_low_rises_to_the_real_one() {
        let mut cap = LearnedConcurrency::new(START, 18, 18);
        let mut now = START;
        for _ in 0..3 {
            now = refuse_beyond(&mut cap, now, 25);
        }
        assert_eq!(cap.at(now), Some(25));
        assert!(now < after(30));
    }

    #[test]
    fn a_refusal_with_slots_to_spare_gives_up_a_tenth() {
        let mut cap = LearnedConcurrency::new(START, 20, 20);
        cap.on_refused(after(1), START + TRIP, 10);
        assert_eq!(cap.at(after(1)), Some(18));
    }

    #[test]
    fn a_request_that_is_served_beyond_the_cap_raises_it() {
        let mut cap = LearnedConcurrency::new(START, 2, 2);
        cap.on_accepted(START - TRIP, 9);
        assert_eq!(cap.at(after(1)), Some(2), "it was sent before the refusal");
        cap.on_accepted(START + TRIP, 9);
        assert_eq!(cap.at(after(1)), Some(10));
    }
}
