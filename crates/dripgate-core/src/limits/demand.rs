//! How much must be free before a request may go: its cost, headroom, and output still to come.

use std::time::Duration;

use crate::bucket::Bucket;
use crate::meter::{Load, Meter, signed};
use crate::policy::{Priority, Share};
use crate::reservation::Reservation;
use crate::spill::Preference;
use crate::time::{MINUTE, Time};
use crate::verdict::ScopeKind;

/// How much refill a mirrored level may be off by, from rounded headers and estimates.
const MIRROR_ERROR: Duration = Duration::from_millis(600);
/// The shortest wait on a bucket that only replies, and no refill, can make room in.
const RECHECK: Duration = Duration::from_millis(20);

/// A request as the limits see it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// Its output is what is expected of it.
    pub load: Load,
    /// What will be served before it.
    pub ahead: Load,
    /// Where `load` is an estimate, the input that it surely has.
    pub least_input: Option<i64>,
    pub max_tokens: i64,
    pub preference: Preference,
    pub priority: Priority,
    /// It may wait. Guesses and courtesies delay only such requests, and never refuse one.
    pub patient: bool,
    /// Others have kept it from its turn for too long.
    pub overdue: bool,
    pub free: bool,
    /// How long its kind of request usually stays in flight.
    pub duration: Duration,
}

impl Demand {
    /// As buckets with this rule count it. Those ahead will have given back what they reserve.
    pub fn under(&self, reservation: Reservation) -> Demand {
        let load = reservation.while_running(self.load, self.max_tokens);
        Demand { load, ahead: reservation.at_end(self.ahead), ..*self }
    }

    /// As limits see it that count every debit `weight` times.
    pub fn times(self, weight: i64) -> Demand {
        if weight == 1 {
            return self;
        }
        let least_input = self.least_input.or(Some(self.load[Meter::Input]));
        Demand {
            load: self.load.times(weight),
            ahead: self.ahead.times(weight),
            least_input,
            ..self
        }
    }

    /// Whether buckets of this kind apply to it.
    pub fn meets(&self, meter: Meter) -> bool {
        !self.free || meter == Meter::Requests
    }

    /// What the bucket must hold. Output is debited later, so one token is enough.
    pub fn cost(&self, meter: Meter) -> i64 {
        if meter == Meter::Output { 1 } else { self.load[meter] }
    }

    /// The share of a bucket that is left for more urgent traffic. A bucket that is never full
    /// wastes no refill, so this costs no steady throughput.
    fn headroom(&self, scope: ScopeKind) -> Share {
        match (scope, self.priority) {
            (ScopeKind::Workspace, _) => Share::NONE,
            (_, Priority::Low) => Share::percent(15),
            (ScopeKind::Upstream, Priority::Normal) if self.patient => Share::percent(8),
            (ScopeKind::Upstream, Priority::High) if self.patient => Share::percent(2),
            _ => Share::NONE,
        }
    }

    /// The headroom in units. In a small mirrored bucket it must also cover the mirror's error.
    fn margin(&self, scope: ScopeKind, bucket: &Bucket) -> i64 {
        let headroom = signed(self.headroom(scope).of(bucket.capacity().unsigned_abs()));
        let is_paced =
            scope == ScopeKind::Upstream && self.patient && self.priority != Priority::High;
        if is_paced { headroom.max(bucket.refilled_in(MIRROR_ERROR)) } else { headroom }
    }

    /// When `bucket` has room, given the output still `expected` from requests in flight.
    /// `None` if it has room now.
    pub fn ready_at(
        &self,
        now: Time,
        scope: ScopeKind,
        meter: Meter,
        bucket: &Bucket,
        expected: i64,
    ) -> Option<Time> {
        let (need, owed) = self.needs(scope, meter, bucket, expected);
        let at = bucket.ready_at(now, need, owed + self.ahead[meter])?;
        Some(if owed > 0 && need + owed > bucket.capacity() { at.max(now + RECHECK) } else { at })
    }

    /// What `bucket` must hold for it, and what beyond that for the `expected` output.
    pub fn needs(
        &self,
        scope: ScopeKind,
        meter: Meter,
        bucket: &Bucket,
        expected: i64,
    ) -> (i64, i64) {
        let (cost, capacity) = (self.cost(meter), bucket.capacity());
        let need = match self.overdue && scope != ScopeKind::Workspace {
            // Only debt gets a large request past traffic that never lets the bucket fill.
            true if cost > capacity / 16 => 1,
            true => cost,
            false => cost + self.margin(scope, bucket),
        };
        (need, if meter == Meter::Output { self.uncovered(bucket, expected) } else { 0 })
    }

    /// The part of the expected output that refill will not cover as it is generated. Requests in
    /// flight are half done on average; a small bucket must count on more, or it would stand full.
    fn uncovered(&self, bucket: &Bucket, expected: i64) -> i64 {
        if expected == 0 {
            return 0;
        }
        let refill = bucket.refilled_in(self.duration.min(MINUTE));
        (expected - (refill / 2).max(refill - bucket.capacity() / 2)).max(0)
    }
}

/// Requests in flight under a concurrency cap.
#[derive(Debug, Default)]
pub(crate) struct Slots {
    pub taken: u32,
    last_seen: [Option<Time>; 3],
}

impl Slots {
    /// How long a priority counts as present after its last request.
    const PRESENCE: Duration = MINUTE;

    pub fn take(&mut self, now: Time, priority: Priority) {
        self.taken += 1;
        self.see(now, priority);
    }

    pub fn see(&mut self, now: Time, priority: Priority) {
        self.last_seen[priority as usize] = Some(now);
    }

    pub fn release(&mut self) {
        self.taken = self.taken.saturating_sub(1);
    }

    /// An idle slot does cost throughput, so slots are kept free only while more urgent traffic
    /// is about.
    fn kept_from(&self, now: Time, priority: Priority, cap: u32) -> u32 {
        let mut higher = self.last_seen[..priority as usize].iter().flatten();
        let about = higher.any(|&seen| now - seen < Slots::PRESENCE);
        if about { (1 + cap / 16).min(cap.saturating_sub(1)) } else { 0 }
    }

    /// How many of `cap` slots `demand` may fill.
    pub fn usable(&self, now: Time, demand: &Demand, cap: u32) -> u32 {
        cap - if demand.patient { self.kept_from(now, demand.priority, cap) } else { 0 }
    }

    pub fn is_full(&self, now: Time, demand: &Demand, cap: u32) -> bool {
        self.taken >= self.usable(now, demand, cap)
    }
}
