//! One upstream bucket, kept running between the snapshots that correct it.

use std::time::Duration;

use super::send_log::SendPoint;
use crate::bucket::Bucket;
use crate::demand::Demand;
use crate::mean::RunningMean;
use crate::meter::{Load, Meter, signed};
use crate::policy::Priority;
use crate::snapshot::{Level, TOKEN_ROUNDING};
use crate::time::{MINUTE, Time, micros};
use crate::verdict::ScopeKind;

const SECOND: Duration = Duration::from_secs(1);
/// How far our idea of a snapshot's time may be off.
const TIMING_ERROR: Duration = Duration::from_millis(250);
/// Added after a request that needed the whole bucket, since the next may travel faster.
const JITTER_GUARD: Duration = Duration::from_millis(40);
/// An inferred burst of this length or more is taken to be the usual minute.
const NEARLY_A_MINUTE: Duration = Duration::from_secs(50);

/// The most of a bucket that is left alone because others draw on it unseen, as one part in this.
const MOST_SLACK: i64 = 6;
/// A surprise is forgotten over this time.
const SLACK_FADES: Duration = MINUTE.saturating_mul(2);
/// A bucket that holds less than this has no room for slack.
const LEAST_BURST_FOR_SLACK: Duration = Duration::from_secs(10);

/// One header family, placed in our own time and sending order.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub level: Level,
    /// The point at which the upstream read its bucket.
    pub mark: SendPoint,
    /// What we have sent after that point.
    pub sent_since: Load,
    /// From that point to the reset, which is cut to the second; `None` if it tells nothing.
    pub until_full: Option<i64>,
}

#[derive(Clone, Debug)]
pub(super) struct MirroredBucket {
    pub meter: Meter,
    pub bucket: Bucket,
    /// The burst in microseconds. It may be far below a minute: 60 RPM as one a second.
    burst: RunningMean,
    last_read: Option<SendPoint>,
    /// The most that a recent snapshot was below the mirrored, and when.
    surprise: (i64, Time),
}

impl MirroredBucket {
    /// A mirrored whose level is known from elsewhere than a snapshot.
    pub fn new(meter: Meter, bucket: Bucket) -> MirroredBucket {
        MirroredBucket {
            meter,
            bucket,
            burst: RunningMean::default(),
            last_read: None,
            surprise: (0, Time::EPOCH),
        }
    }

    pub fn from_reading(now: Time, meter: Meter, reading: &Reading) -> MirroredBucket {
        let Reading { level, mark, .. } = *reading;
        let mut mirrored = MirroredBucket::new(meter, Bucket::new(mark.at, level.limit, MINUTE));
        mirrored.infer_capacity(mark.at, reading);
        mirrored.bucket = mirrored.bucket.holding(signed(level.remaining));
        mirrored.bucket.take(now, reading.sent_since[meter]);
        mirrored.observe(now, reading);
        mirrored
    }

    /// Level now = snapshot + refill since - what was sent since. Other users of the same
    /// organization need no special case. Returns by how much the mirrored was off.
    pub fn observe(&mut self, now: Time, reading: &Reading) -> u64 {
        if self.last_read.is_some_and(|last| reading.mark.is_before(&last)) {
            return 0;
        }
        self.last_read = Some(reading.mark);
        self.infer_capacity(now, reading);

        let remaining = signed(reading.level.remaining);
        let (mut low, mut high) = match self.meter {
            Meter::Requests => (remaining, remaining + 1),
            _ => (remaining - rounding(), remaining + rounding()),
        };
        // Zero hides a debt, which only the reset shows.
        if remaining == 0 {
            let level_if_full_in = |micros: i64| {
                let span = Duration::from_micros(micros.max(0).unsigned_abs());
                self.bucket.capacity() - self.bucket.refilled_in(span.min(10 * MINUTE))
            };
            let (second, error) = (signed(micros(SECOND)), signed(micros(TIMING_ERROR)));
            low = reading.until_full.map_or(i64::MIN / 2, |t| level_if_full_in(t + second + error));
            high = reading.until_full.map_or(high, |t| high.min(level_if_full_in(t - error)));
            // Those levels are rounded up, and must not promise the request that is not left.
            if self.meter == Meter::Requests {
                low = low.min(0);
            }
        }
        let since = reading.sent_since[self.meter];
        let believed = self.bucket.level(now);
        let miss =
            self.bucket.reconcile(now, reading.mark.at, low.min(high) - since..=high - since);
        let fall = (believed - self.bucket.level(now)).min(self.bucket.capacity() / MOST_SLACK);
        if fall > self.slack(now) {
            self.surprise = (fall, now);
        }
        miss
    }

    /// What others, such as replicas, may have taken since the last snapshot: as much as lately.
    fn slack(&self, now: Time) -> i64 {
        let (fall, at) = self.surprise;
        let left = micros(SLACK_FADES.saturating_sub(now - at));
        (i128::from(fall) * i128::from(left) / i128::from(micros(SLACK_FADES))) as i64
    }

    /// When there is room for `demand`, beside the output that is `expected`; `None` if now.
    pub fn ready_at(&self, now: Time, demand: &Demand, expected: i64) -> Option<Time> {
        let MirroredBucket { meter, ref bucket, .. } = *self;
        let ready_at = |of: &Demand| of.ready_at(now, ScopeKind::Upstream, meter, bucket, expected);
        match self.slack_for(now, demand, expected) {
            0 => ready_at(demand),
            slack => {
                let ahead = demand.ahead.with(meter, demand.ahead[meter] + slack);
                ready_at(&Demand { ahead, ..*demand })
            }
        }
    }

    /// The slack that `demand` leaves. If it needs most of the bucket, with the output that is
    /// `expected`, it could never leave any.
    fn slack_for(&self, now: Time, demand: &Demand, expected: i64) -> i64 {
        let yields = demand.can_wait && !demand.overdue && demand.priority != Priority::High;
        if !yields || now - self.surprise.1 >= SLACK_FADES {
            return 0;
        }
        let capacity = self.bucket.capacity();
        let owed = if self.meter == Meter::Output { expected } else { 0 };
        let has_room = demand.cost(self.meter) + owed < capacity / 2
            && capacity >= self.bucket.refilled_in(LEAST_BURST_FOR_SLACK);
        if has_room { self.slack(now).min(capacity / MOST_SLACK) } else { 0 }
    }

    /// Capacity = remaining + rate x time until full.
    fn infer_capacity(&mut self, now: Time, reading: &Reading) {
        let Level { limit, remaining, .. } = reading.level;
        let Some(until_full) = reading.until_full.filter(|_| limit > 0) else { return };
        let left = remaining.saturating_mul(micros(MINUTE)) / limit;
        // The cut takes half a second on average. We add less, as too large a capacity does harm.
        let sample = left.saturating_add((until_full + 400_000).max(0).unsigned_abs());
        let may_be_in_debt = remaining == 0 && self.meter != Meter::Requests;
        if !may_be_in_debt {
            self.burst.add(sample);
        } else if self.last_read.is_some() {
            return;
        }
        let burst = if self.burst.is_empty() { sample } else { self.burst.get() };
        let burst = Duration::from_micros(burst);
        self.bucket.resize(now, limit, if burst >= NEARLY_A_MINUTE { MINUTE } else { burst });
    }

    pub fn on_sent(&mut self, now: Time, load: Load) {
        self.bucket.take(now, load[self.meter]);
        if load[self.meter] >= self.bucket.capacity() {
            self.bucket.delay(JITTER_GUARD);
        }
    }

    /// Corrects the charge of the request sent at `mark`, unless a snapshot already has.
    pub fn correct(&mut self, now: Time, mark: &SendPoint, change: Load) {
        let seen = self.last_read.is_some_and(|read| match self.meter {
            Meter::Output => read.at > mark.at,
            _ => read.number >= mark.number,
        });
        if !seen {
            self.bucket.take(now, change[self.meter]);
        }
    }

    /// The upstream had no room for `cost`, and will have none for `wait`, rounded up.
    pub fn on_refused(&mut self, now: Time, cost: i64, wait: Duration) {
        let short_by = self.bucket.refilled_in(wait.min(MINUTE).saturating_sub(SECOND)).max(1);
        let at_most = cost.min(self.bucket.capacity()) - short_by;
        self.bucket.reconcile(now, now, i64::MIN / 2..=at_most);
    }
}

fn rounding() -> i64 {
    signed(TOKEN_ROUNDING / 2)
}
