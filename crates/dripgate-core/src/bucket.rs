//! A continuously refilled token bucket that can go into debt.
//!
//! A bucket is not refilled by a timer. It keeps its level at the time of its last change, and works
//! out the refill since then whenever it is read.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::snapshot::Level;
use crate::time::{MINUTE_MICROS, Time, micros};
use crate::view::BucketView;

/// Levels are kept in parts, each a sixty-millionth of a unit. A microsecond then refills exactly
/// `per_minute` parts, so no remainder is ever lost, however often the bucket is touched.
pub const PARTS_PER_UNIT: i128 = MINUTE_MICROS as i128;

#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    per_minute: u64,
    capacity: i128,
    level: i128,
    updated: Time,
    /// The last time at which the bucket is known to have been full, and so to have lost refill.
    last_full: Time,
}

impl Bucket {
    /// A full bucket that holds `burst` worth of refill, and at least one unit.
    pub fn new(now: Time, per_minute: u64, burst: Duration) -> Bucket {
        let mut bucket = Bucket { per_minute, capacity: 0, level: 0, updated: now, last_full: now };
        bucket.resize(now, per_minute, burst);
        bucket.level = bucket.capacity;
        bucket
    }

    /// The bucket that showed `view` at `then`.
    pub fn restored(then: Time, view: BucketView) -> Bucket {
        let capacity = i128::from(view.capacity.max(0)) * PARTS_PER_UNIT;
        Bucket { capacity, ..Bucket::new(then, view.per_minute, Duration::ZERO) }
            .holding(view.level)
    }

    /// The same bucket with `level` units in it.
    pub fn holding(self, level: i64) -> Bucket {
        let level = (i128::from(level) * PARTS_PER_UNIT).min(self.capacity);
        Bucket { level, last_full: Time::EPOCH, ..self }
    }

    /// Changes the rate and the capacity. The level stays, so a change grants no fresh burst.
    pub fn resize(&mut self, now: Time, per_minute: u64, burst: Duration) {
        self.advance(now);
        self.per_minute = per_minute;
        self.capacity = self.refill(burst).max(PARTS_PER_UNIT * i128::from(per_minute.min(1)));
        self.level = self.level.min(self.capacity);
    }

    pub fn per_minute(&self) -> u64 {
        self.per_minute
    }

    pub fn capacity(&self) -> i64 {
        whole(self.capacity)
    }

    /// Whole units at `now`; negative in debt.
    pub fn level(&self, now: Time) -> i64 {
        whole(self.level_in_parts(now))
    }

    /// Whole units refilled in `span`.
    pub fn refilled_in(&self, span: Duration) -> i64 {
        whole(self.refill(span))
    }

    /// When the bucket will hold `need`, or be full if it cannot hold that much, and `beyond`
    /// more. `None` if it already does.
    pub fn ready_at(&self, now: Time, need: i64, beyond: i64) -> Option<Time> {
        let missing = self.target(need, beyond) - self.level_in_parts(now);
        (missing > 0).then(|| now.max(self.updated) + self.time_for(missing))
    }

    /// The level that [`Bucket::ready_at`] waits for, in parts.
    pub fn target(&self, need: i64, beyond: i64) -> i128 {
        (i128::from(need) * PARTS_PER_UNIT).min(self.capacity) + i128::from(beyond) * PARTS_PER_UNIT
    }

    /// Takes on a level in parts.
    pub fn set(&mut self, now: Time, level: i128) {
        self.advance(now);
        self.level = level.min(self.capacity);
    }

    /// The parts that the bucket lacks to be full.
    pub fn shortfall(&self, now: Time) -> i128 {
        self.capacity.saturating_sub(self.level_in_parts(now))
    }

    /// Takes on the level of a bucket that had this `shortfall` at the earlier time `then`.
    pub fn restore_shortfall(&mut self, now: Time, then: Time, shortfall: i128) {
        let level = self.capacity.saturating_sub(shortfall).saturating_add(self.refill(now - then));
        self.set(now, level);
    }

    /// Debits `amount`, into debt if need be. A negative amount is a refund.
    pub fn take(&mut self, now: Time, amount: i64) {
        self.advance(now);
        self.level =
            self.level.saturating_sub(i128::from(amount) * PARTS_PER_UNIT).min(self.capacity);
    }

    /// Sets the bucket back by `span` worth of refill.
    pub fn delay(&mut self, span: Duration) {
        self.level = self.level.saturating_sub(self.refill(span));
    }

    /// Moves the level as little as agrees with a level within `known` at the earlier time
    /// `then`, and returns by how many units it moved.
    pub fn reconcile(&mut self, now: Time, then: Time, known: RangeInclusive<i64>) -> u64 {
        self.advance(now);
        let before = self.level;
        let refill = self.refill(now - then);
        let carried = |level: i64| (i128::from(level) * PARTS_PER_UNIT).saturating_add(refill);
        // Refill that met a full bucket was lost, so an old level no longer gives a lower bound.
        if self.last_full <= then {
            self.level = self.level.max(carried(*known.start()));
        }
        self.level = self.level.min(carried(*known.end())).min(self.capacity);
        whole(self.level.saturating_sub(before)).unsigned_abs()
    }

    /// The bucket as a reply's headers would show it, before rounding.
    pub fn read(&self, now: Time) -> Level {
        let full_at = if self.per_minute == 0 { None } else { self.ready_at(now, i64::MAX, 0) };
        Level {
            limit: self.per_minute,
            remaining: self.level(now).max(0).unsigned_abs(),
            full_at: full_at.unwrap_or(now),
        }
    }

    pub fn view(&self, now: Time) -> BucketView {
        BucketView {
            per_minute: self.per_minute,
            capacity: self.capacity(),
            level: self.level(now),
        }
    }

    fn advance(&mut self, now: Time) {
        self.level = self.level_in_parts(now);
        self.updated = self.updated.max(now);
        if self.level == self.capacity {
            self.last_full = self.updated;
        }
    }

    pub fn level_in_parts(&self, now: Time) -> i128 {
        self.level.saturating_add(self.refill(now - self.updated)).min(self.capacity)
    }

    fn refill(&self, span: Duration) -> i128 {
        let refill = u128::from(self.per_minute) * u128::from(micros(span));
        refill.min(1 << 120) as i128
    }

    fn time_for(&self, parts: i128) -> Duration {
        if self.per_minute == 0 {
            return Duration::MAX;
        }
        let micros = parts.unsigned_abs().div_ceil(u128::from(self.per_minute));
        Duration::from_micros(u64::try_from(micros).unwrap_or(u64::MAX))
    }
}

/// Rounds down, and stays far enough from the ends of `i64` that callers can add freely.
fn whole(parts: i128) -> i64 {
    const BOUND: i128 = 1 << 60;
    match i64::try_from(parts) {
        // Any real quota fits, and is spared a slow 128-bit division.
        Ok(parts) => parts.div_euclid(PARTS_PER_UNIT as i64),
        Err(_) => parts.div_euclid(PARTS_PER_UNIT).clamp(-BOUND, BOUND) as i64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MINUTE;

    const START: Time = Time::from_secs(1_000);

    fn drained(per_minute: u64) -> Bucket {
        Bucket::new(START, per_minute, MINUTE).holding(0)
    }

    #[test]
    fn frequent_touches_lose_no_refill() {
        let mut bucket = drained(7);
        for step in 1..=60_000 {
            bucket.take(START + Duration::from_millis(step), 0);
        }
        assert_eq!(bucket.level(START + MINUTE), 7);
    }

    #[test]
    fn a_clock_that_steps_back_refills_nothing_twice() {
        let mut bucket = drained(60);
        let later = START + Duration::from_secs(10);
        bucket.take(later, 10);
        bucket.take(START, 0);
        assert_eq!(bucket.level(later), 0);
        assert_eq!(bucket.ready_at(START, 1, 0), Some(later + Duration::from_secs(1)));
    }

    #[test]
    fn a_cost_above_the_capacity_waits_for_a_full_bucket() {
        let bucket = Bucket::new(START, 600, Duration::from_secs(1)).holding(0);
        assert_eq!(bucket.ready_at(START, 500, 0), Some(START + Duration::from_secs(1)));
    }

    #[test]
    fn a_refund_stops_at_the_capacity() {
        let mut bucket = drained(60);
        bucket.take(START, -1_000);
        assert_eq!(bucket.level(START), 60);
    }

    #[test]
    fn the_largest_limit_survives_the_longest_idle() {
        let mut bucket = drained(u64::MAX);
        bucket.take(Time::NEVER, i64::MAX);
        assert!(bucket.level(Time::NEVER) > 0);
    }
}
