//! Our copy of one upstream bucket, kept running between the replies that correct it.
//!
//! **Inputs.** What we send, and the [`Reading`]s that replies give of the bucket.
//!
//! **Rule.** A reading is from the past. The level now is the reading, plus the refill since, less what
//! we have sent since. Headers are rounded, so a reading gives a range, and the copy moves as little as
//! lies within it. Other users of the same organization need no special case: they show as a reading
//! that is lower than the copy. Lower priorities then leave that much *slack* for a while.
//!
//! **Doubt.** A reading that takes a quarter of the bucket away, or all that the copy held, may be a
//! fault in the headers. The copy follows it, but counts as a guess until a later reading agrees. So
//! does a limit for ten minutes after it has fallen. A guess is probed, and refuses nobody unless a 429
//! confirms it. A 429 that the copy foresaw ends the doubt.

use std::time::Duration;

use super::belief::{FALL_ESTABLISHED_AFTER, PROBE_INTERVAL};
use super::send_log::SendPoint;
use super::stated_limit::StatedLimit;
use crate::bucket::Bucket;
use crate::demand::{Demand, RECHECK};
use crate::mean::RunningMean;
use crate::meter::{Load, Meter, signed};
use crate::policy::Priority;
use crate::snapshot::{Level, TOKEN_ROUNDING};
use crate::time::{MINUTE, Time, micros};
use crate::verdict::{Basis, ScopeKind};

const SECOND: Duration = Duration::from_secs(1);
/// Our idea of a reading's time may be off by this much.
const TIMING_ERROR: Duration = Duration::from_millis(250);
/// After a request that needed the whole bucket, the copy is set back by this much refill, because the
/// next request may reach the upstream faster.
const JITTER_GUARD: Duration = Duration::from_millis(40);
/// An inferred burst of this length or more is taken to be the usual minute.
const NEARLY_A_MINUTE: Duration = Duration::from_secs(50);
/// A reset is cut to the second, which takes half a second on average. We add less than that back,
/// because too large a capacity causes 429s.
const RESET_ROUNDING_MICROS: i64 = 400_000;
/// No reading puts the bucket in debt by more than this much refill.
const DEEPEST_DEBT: Duration = MINUTE.saturating_mul(10);

/// Slack is at most one part in this many of the bucket.
const MOST_SLACK: i64 = 6;
const SLACK_FADES: Duration = MINUTE.saturating_mul(2);
/// A bucket that holds less refill than this has no room for slack.
const LEAST_BURST_FOR_SLACK: Duration = Duration::from_secs(10);

/// A fall by one part in this many of a minute's refill raises doubt.
const DOUBTFUL_FALL: i64 = 4;
/// A reading agrees with the copy if it is within one part in this many of a minute's refill.
const AGREEMENT: i64 = 32;
const DOUBT_FADES: Duration = MINUTE.saturating_mul(2);

/// One family of headers, placed in our own time and order of sending.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub level: Level,
    /// The point at which the upstream read its bucket.
    pub point: SendPoint,
    /// What we have sent after that point.
    pub sent_since: Load,
    /// The microseconds from that point to the reset, if the reset tells anything.
    pub until_full: Option<i64>,
}

/// Where a bucket's limit came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LimitSource {
    /// The operator set it as the upstream's `quota`.
    Configured,
    /// The upstream's Admin API gave it.
    Published,
    /// The headers show it.
    Headers,
    /// Only 429s state it.
    Stated(StatedLimit),
    /// An earlier run saved it, whatever it came from then.
    Saved,
}

/// The headers show a lower limit than they did before.
#[derive(Clone, Copy, Debug)]
struct LimitFall {
    at: Time,
    limit_before: u64,
}

#[derive(Clone, Debug)]
pub(super) struct MirroredBucket {
    pub meter: Meter,
    pub bucket: Bucket,
    pub source: LimitSource,
    /// The burst in microseconds. It may be far below a minute: 60 RPM as one request a second.
    burst: RunningMean,
    last_read: Option<SendPoint>,
    /// The most by which a recent reading was below the copy, and when that was.
    largest_fall: i64,
    fell_at: Time,
    level_doubted_until: Time,
    limit_doubted_until: Time,
    limit_fall: Option<LimitFall>,
    last_refused_at: Option<Time>,
}

impl MirroredBucket {
    pub fn new(meter: Meter, bucket: Bucket, source: LimitSource) -> MirroredBucket {
        MirroredBucket {
            meter,
            bucket,
            source,
            burst: RunningMean::default(),
            last_read: None,
            largest_fall: 0,
            fell_at: Time::EPOCH,
            level_doubted_until: Time::EPOCH,
            limit_doubted_until: Time::EPOCH,
            limit_fall: None,
            last_refused_at: None,
        }
    }

    pub fn from_reading(now: Time, meter: Meter, reading: &Reading) -> MirroredBucket {
        let Reading { level, point, .. } = *reading;
        let bucket = Bucket::new(point.at, level.limit, MINUTE);
        let mut mirrored = MirroredBucket::new(meter, bucket, LimitSource::Headers);
        mirrored.infer_capacity(point.at, reading);
        mirrored.bucket = mirrored.bucket.holding(signed(level.remaining));
        mirrored.bucket.take(now, reading.sent_since[meter]);
        mirrored.observe(now, reading);
        // What was sent before the limit was known may be far over it, and about to be rejected.
        mirrored.doubt_if_large(now, -mirrored.bucket.level(now));
        if level.remaining == 0 {
            // No earlier reading bears out that the bucket is empty.
            mirrored.doubt_if_large(now, mirrored.bucket.capacity());
        }
        mirrored
    }

    /// This bucket in the place of `old`, which had another limit. A limit that has fallen stays in
    /// doubt through further changes, until it is back at what it was.
    pub fn replacing(mut self, now: Time, old: Option<&MirroredBucket>) -> MirroredBucket {
        let Some(old) = old else { return self };
        let limit_before = match old.limit_fall {
            Some(fall) if old.has_fallen(now) => fall.limit_before,
            _ => old.bucket.per_minute(),
        };
        if self.bucket.per_minute() < limit_before {
            self.limit_doubted_until = now + FALL_ESTABLISHED_AFTER;
            self.limit_fall = Some(LimitFall { at: now, limit_before });
        }
        self
    }

    /// Whether the limit has lately fallen, and so may soon rise again.
    pub fn has_fallen(&self, now: Time) -> bool {
        self.limit_fall.is_some_and(|fall| now - fall.at < FALL_ESTABLISHED_AFTER)
    }

    pub fn has_been_read(&self) -> bool {
        self.last_read.is_some()
    }

    pub fn is_older_than(&self, reading: &Reading) -> bool {
        self.last_read.is_none_or(|last| !reading.point.is_before(&last))
    }

    /// Corrects the copy by a reading of the same limit. Returns by how many units it was off.
    pub fn observe(&mut self, now: Time, reading: &Reading) -> u64 {
        if !self.is_older_than(reading) {
            return 0;
        }
        self.last_read = Some(reading.point);
        if self.source != LimitSource::Configured {
            self.source = LimitSource::Headers;
        }
        let level_before = self.bucket.level(now);
        self.infer_capacity(now, reading);

        let believed = self.bucket.level(now);
        let (lowest, highest) = self.range_of(reading);
        let sent = reading.sent_since[self.meter];
        let error = self.bucket.reconcile(now, reading.point.at, lowest - sent..=highest - sent);
        let level = self.bucket.level(now);

        let fall = (believed - level).min(self.bucket.capacity() / MOST_SLACK);
        // A doubtful fall is a single event, and not the steady use of others.
        if fall > self.slack(now) && believed - level <= self.part_of_limit(DOUBTFUL_FALL) {
            self.largest_fall = fall;
            self.fell_at = now;
        }
        let agrees = level_before - level <= self.part_of_limit(AGREEMENT);
        if agrees && reading.level.remaining > 0 {
            self.level_doubted_until = Time::EPOCH;
        } else if now < self.level_doubted_until || (!agrees && reading.level.remaining == 0) {
            self.level_doubted_until = now + DOUBT_FADES;
        }
        self.doubt_if_large(now, level_before - self.bucket.level(now));
        error
    }

    /// How far the bucket can be relied on at `now`.
    pub fn basis(&self, now: Time) -> Basis {
        let is_doubted = now < self.level_doubted_until || now < self.limit_doubted_until;
        match self.source {
            LimitSource::Configured if !is_doubted => Basis::Configured,
            LimitSource::Published | LimitSource::Headers if !is_doubted => Basis::Shown,
            LimitSource::Stated(limit) => limit.basis(now),
            _ if self.was_just_refused(now) => Basis::ConfirmedGuess,
            _ => Basis::UnconfirmedGuess,
        }
    }

    /// When there is room for `demand`, beside the output that is `expected` from the requests in
    /// flight. Returns `None` if there is room now.
    pub fn ready_at(&self, now: Time, demand: &Demand, expected: i64) -> Option<Time> {
        let meter = self.meter;
        let slack = self.slack_for(now, demand, expected);
        let ahead = demand.ahead.with(meter, demand.ahead[meter] + slack);
        let with_slack = Demand { ahead, ..*demand };
        let at = with_slack.ready_at(now, ScopeKind::Upstream, meter, &self.bucket, expected)?;
        // A full bucket gains nothing by waiting, so `at` would stay just ahead of the clock.
        Some(if self.bucket.shortfall(now) == 0 { at.max(now + RECHECK) } else { at })
    }

    pub fn on_sent(&mut self, now: Time, load: Load) {
        self.bucket.take(now, load[self.meter]);
        if load[self.meter] >= self.bucket.capacity() {
            self.bucket.delay(JITTER_GUARD);
        }
    }

    /// Corrects the charge of the request that was `sent` at that point, unless a reading already has.
    pub fn correct(&mut self, now: Time, sent: &SendPoint, change: Load) {
        let is_corrected = self.last_read.is_some_and(|read| match self.meter {
            Meter::Output => read.at > sent.at,
            _ => read.number >= sent.number,
        });
        if !is_corrected {
            self.bucket.take(now, change[self.meter]);
        }
    }

    /// The upstream had no room for `cost`, and will have none for `wait`, which it has rounded up.
    pub fn on_refused(&mut self, now: Time, cost: i64, wait: Duration) {
        let level_before = self.bucket.level(now);
        let short_by = self.bucket.refilled_in(wait.min(MINUTE).saturating_sub(SECOND)).max(1);
        let at_most = cost.min(self.bucket.capacity()) - short_by;
        self.bucket.reconcile(now, now, i64::MIN / 2..=at_most);
        self.last_refused_at = Some(now);
        // A refusal that the copy foresaw bears it out.
        if level_before <= cost.min(self.part_of_limit(AGREEMENT)) {
            self.level_doubted_until = Time::EPOCH;
            self.limit_doubted_until = Time::EPOCH;
        }
        self.doubt_if_large(now, level_before - self.bucket.level(now));
    }

    fn was_just_refused(&self, now: Time) -> bool {
        self.last_refused_at.is_some_and(|at| now - at < PROBE_INTERVAL)
    }

    /// Puts the level in doubt if a `fall` that may be false is large.
    pub fn doubt_if_large(&mut self, now: Time, fall: i64) {
        if fall > self.part_of_limit(DOUBTFUL_FALL) {
            self.level_doubted_until = now + DOUBT_FADES;
        }
    }

    /// One of `parts` equal parts of the limit, and no less than the headers' rounding.
    fn part_of_limit(&self, parts: i64) -> i64 {
        let rounding = if self.meter == Meter::Requests { 1 } else { signed(TOKEN_ROUNDING) };
        (signed(self.bucket.per_minute()) / parts).max(rounding)
    }

    /// The lowest and the highest level that agree with `reading`, at the time of the reading.
    fn range_of(&self, reading: &Reading) -> (i64, i64) {
        let remaining = signed(reading.level.remaining);
        let half_rounding = signed(TOKEN_ROUNDING / 2);
        let (lowest, highest) = match self.meter {
            Meter::Requests => (remaining, remaining + 1),
            _ => (remaining - half_rounding, remaining + half_rounding),
        };
        if remaining > 0 {
            return (lowest, highest);
        }
        // A reading of zero may hide a debt, which only the time until the reset shows.
        let Some(until_full) = reading.until_full else { return (i64::MIN / 2, highest) };
        let level_if_full_in = |micros: i64| {
            let span = Duration::from_micros(micros.max(0).unsigned_abs());
            self.bucket.capacity() - self.bucket.refilled_in(span.min(DEEPEST_DEBT))
        };
        let highest = highest.min(level_if_full_in(until_full - signed(micros(TIMING_ERROR))));
        let mut lowest = level_if_full_in(until_full + signed(micros(SECOND + TIMING_ERROR)));
        if self.meter == Meter::Requests {
            // That level is rounded up, and must not promise the request that is not left.
            lowest = lowest.min(0);
        }
        (lowest.min(highest), highest)
    }

    /// What others, such as replicas, may have taken since the last reading: as much as they lately did.
    fn slack(&self, now: Time) -> i64 {
        let time_left = micros(SLACK_FADES.saturating_sub(now - self.fell_at));
        let faded = i128::from(self.largest_fall) * i128::from(time_left);
        (faded / i128::from(micros(SLACK_FADES))) as i64
    }

    /// The slack that `demand` leaves. A request that needs most of the bucket could never leave any.
    fn slack_for(&self, now: Time, demand: &Demand, expected: i64) -> i64 {
        let yields = demand.can_wait && !demand.overdue && demand.priority != Priority::High;
        if !yields || now - self.fell_at >= SLACK_FADES {
            return 0;
        }
        let capacity = self.bucket.capacity();
        let still_expected = if self.meter == Meter::Output { expected } else { 0 };
        let has_room = demand.cost(self.meter) + still_expected < capacity / 2
            && capacity >= self.bucket.refilled_in(LEAST_BURST_FOR_SLACK);
        if has_room { self.slack(now).min(capacity / MOST_SLACK) } else { 0 }
    }

    /// No header gives the capacity. It is what remains, plus the refill until the bucket is full.
    fn infer_capacity(&mut self, now: Time, reading: &Reading) {
        let Level { limit, remaining, .. } = reading.level;
        let Some(until_full) = reading.until_full else { return };
        if limit == 0 {
            return;
        }
        let remaining_micros = remaining.saturating_mul(micros(MINUTE)) / limit;
        let missing_micros = (until_full + RESET_ROUNDING_MICROS).max(0).unsigned_abs();
        let sample = remaining_micros.saturating_add(missing_micros).min(micros(2 * MINUTE));
        let may_be_in_debt = remaining == 0 && self.meter != Meter::Requests;
        if !may_be_in_debt {
            // A bucket that holds far more than its believed capacity disproves all earlier samples.
            if remaining_micros > self.burst.get() + micros(2 * SECOND) {
                self.burst = RunningMean::default();
            }
            self.burst.add(sample);
        } else if self.last_read.is_some() {
            return;
        }
        let burst = if self.burst.is_empty() { sample } else { self.burst.get() };
        let burst = Duration::from_micros(burst);
        self.bucket.resize(now, limit, if burst >= NEARLY_A_MINUTE { MINUTE } else { burst });
    }
}
