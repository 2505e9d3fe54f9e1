//! One pool of one upstream credential: its mirrored buckets, and what has been sent to it.

use std::time::Duration;

use super::hidden_workspace_limit::HiddenWorkspaceLimit;
use super::learned_ramp::LearnedRamp;
use super::learned_rate::LearnedRate;
use super::mirrored_bucket::{MirroredBucket, Reading};
use super::send_log::{SendLog, SendPoint};
use super::{Account, Throttle};
use crate::bucket::Bucket;
use crate::demand::Demand;
use crate::ids::AccountId;
use crate::meter::{Load, Meter, PerMeter};
use crate::policy::Priority;
use crate::reservation::Reservation;
use crate::snapshot::{Level, Snapshot};
use crate::time::{MINUTE, Time};
use crate::verdict::{Cause, Limit, Longest, Obstacle, Rule, ScopeKind};
use crate::view::UpstreamPoolView;

/// Until the first reply, four requests may go at once and ten more each second.
const BLIND_PER_MINUTE: u64 = 600;
const BLIND_BURST: Duration = Duration::from_millis(400);
/// A workspace limit that has not shown for this long is forgotten.
const FORGET_UNNAMED: Duration = MINUTE.saturating_mul(10);
/// After this much silence one request goes whatever the mirror says. Only a reply can correct a
/// mirror, so a false debt would otherwise shut the lane for good.
const PROBE_AFTER: Duration = MINUTE.saturating_mul(10);

/// When the token families of a reply were read. Its request family is always read at admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadAt {
    /// A stream or a refusal shows the buckets as they were at admission.
    Admission,
    /// An unstreamed reply shows them after its own charge.
    End,
}

#[derive(Debug)]
pub(crate) struct UpstreamPool {
    pub account: AccountId,
    pub reservation: Reservation,
    /// The `max_tokens` of the requests in flight, where the quota reserves it.
    pub reserved: i64,
    /// Output still expected from the requests in flight.
    pub expected_output: i64,
    /// False once a request that should have written to the cache reported no cache use.
    pub caches: bool,
    /// The lowest known limit of each kind.
    pub limits: PerMeter<Option<u64>>,
    mirrored_buckets: PerMeter<Option<MirroredBucket>>,
    unnamed: Vec<HiddenWorkspaceLimit>,
    input_climb: LearnedRamp,
    output_climb: LearnedRamp,
    guess: Option<LearnedRate>,
    blind: Option<Bucket>,
    sent: SendLog,
}

impl UpstreamPool {
    pub fn new(account: AccountId, reservation: Reservation) -> UpstreamPool {
        UpstreamPool {
            account,
            reservation,
            reserved: 0,
            expected_output: 0,
            caches: true,
            limits: PerMeter::default(),
            mirrored_buckets: PerMeter::default(),
            unnamed: Vec::new(),
            input_climb: LearnedRamp::default(),
            output_climb: LearnedRamp::default(),
            guess: None,
            blind: Some(Bucket::new(Time::EPOCH, BLIND_PER_MINUTE, BLIND_BURST)),
            sent: SendLog::new(),
        }
    }

    /// Sets a bucket from something other than a reply. One of that size keeps its level.
    pub fn set_bucket(&mut self, meter: Meter, bucket: Bucket) {
        let known =
            self.mirrored_buckets[meter].as_ref().map(|mirrored| mirrored.bucket.per_minute());
        if known != Some(bucket.per_minute()) {
            self.mirrored_buckets[meter] = Some(MirroredBucket::new(meter, bucket));
        }
        self.blind = None;
        self.note_limits();
    }

    /// The buckets of the three plain header families.
    pub fn map_buckets<T>(&self, read: impl Fn(&Bucket) -> T) -> PerMeter<Option<T>> {
        self.mirrored_buckets.map_present(|mirrored| read(&mirrored.bucket))
    }

    /// Every mirrored that is believed, with the rule that it enforces.
    fn believed(&self) -> impl Iterator<Item = (&MirroredBucket, Rule)> {
        let families = self.mirrored_buckets.present().map(|(meter, mirrored)| {
            (mirrored, Rule::Rate { meter, per_minute: mirrored.bucket.per_minute() })
        });
        let unnamed = self.unnamed.iter().map(HiddenWorkspaceLimit::believed).map(|mirrored| {
            let (meter, per_minute) = (mirrored.meter, mirrored.bucket.per_minute());
            (mirrored, Rule::UpstreamWorkspace { meter, per_minute })
        });
        // A limit of zero is the upstream's to refuse, and may be lifted at any time.
        families.chain(unnamed).filter(|(mirrored, _)| mirrored.bucket.per_minute() > 0)
    }

    fn buckets_of(&self, meter: Meter) -> impl Iterator<Item = &Bucket> {
        self.believed().filter(move |(mirrored, _)| mirrored.meter == meter).map(|(g, _)| &g.bucket)
    }

    pub fn view(&self, now: Time, account: &Account) -> UpstreamPoolView {
        let emptiest =
            |meter| self.buckets_of(meter).map(|b| b.view(now)).min_by_key(|view| view.level);
        UpstreamPoolView {
            buckets: PerMeter::from_fn(emptiest),
            ramp: PerMeter::from_fn(|meter| match meter {
                Meter::Input => self.input_climb.view(),
                Meter::Output => self.output_climb.view(),
                Meter::Requests | Meter::TotalInput => None,
            }),
            reserved: (self.reservation != Reservation::None).then(|| self.reserved.unsigned_abs()),
            max_concurrent: account.cap(now),
        }
    }

    fn note_limits(&mut self) {
        self.limits = PerMeter::from_fn(|m| self.buckets_of(m).map(Bucket::per_minute).min());
    }

    /// Every bucket is clear of the headroom that the lowest priority leaves.
    pub fn has_room(&self, now: Time) -> bool {
        self.believed()
            .all(|(MirroredBucket { bucket, .. }, _)| bucket.level(now) >= bucket.capacity() / 5)
    }

    /// Until the first reply, when the next request may go; `None` if it may go now.
    pub fn cold_start_until(&self, now: Time) -> Option<Time> {
        self.blind.as_ref()?.ready_at(now, 1, 0)
    }

    /// Brings the ramp's minutes up to `now`.
    pub fn roll(&mut self, now: Time, account: &Account) {
        let limit = |meter| {
            self.mirrored_buckets[meter].as_ref().map(|g: &MirroredBucket| g.bucket.per_minute())
        };
        self.input_climb.roll(account.their_time(now), limit(Meter::Input));
        self.output_climb.roll(account.their_time(now), limit(Meter::Output));
    }

    /// The input quota as a rule, if it reserves. `enough` is the `max_tokens` to advise.
    pub fn reserving(&self, max_tokens: i64, enough: Option<u64>) -> Option<Rule> {
        let per_minute =
            self.limits[Meter::Input].filter(|_| self.reservation != Reservation::None)?;
        let reserved = (self.reserved + max_tokens).unsigned_abs();
        Some(Rule::Reserving { limit: self.reservation.limit(), per_minute, reserved, enough })
    }

    pub fn check(
        &self,
        now: Time,
        account: &Account,
        demand: &Demand,
        enough: Option<u64>,
    ) -> Option<Obstacle> {
        let demand = &demand.under(self.reservation);
        let mut found = Longest(account.check(now, demand));
        if self.sent.latest.number > 0 && now - self.sent.latest.at >= PROBE_AFTER {
            return found.0;
        }
        let reserving = self.reserving(demand.max_tokens, enough);
        for (mirrored, rule) in
            self.believed().filter(|(mirrored, _)| demand.is_counted_by(mirrored.meter))
        {
            let rule = reserving.filter(|_| mirrored.meter == Meter::Input).unwrap_or(rule);
            found.add_wait(
                ScopeKind::Upstream,
                rule,
                mirrored.ready_at(now, demand, self.expected_output),
            );
        }
        if !demand.can_wait {
            return found.0;
        }
        let paced = demand.priority != Priority::High;
        // About half of what is expected has been generated unseen, or will be within moments.
        for (meter, climb, cost) in [
            (Meter::Input, &self.input_climb, demand.load[Meter::Input]),
            (Meter::Output, &self.output_climb, 1 + self.expected_output / 2),
        ] {
            let ramp = climb.check(account.their_time(now), meter, cost.unsigned_abs(), paced);
            found.extend(
                ramp.map(|o| Obstacle { until: o.until.map(|t| account.our_time(t)), ..o }),
            );
        }
        found.extend(self.guess.as_ref().and_then(|guess| guess.check(now, paced)));
        found.0
    }

    pub fn on_sent(&mut self, now: Time, account: &Account, load: Load) -> SendPoint {
        self.all_gauges().for_each(|mirrored| mirrored.on_sent(now, load));
        self.input_climb.add(account.their_time(now), load[Meter::Input]);
        self.guess.take_if(|guess| !guess.on_sent(now));
        if let Some(blind) = self.blind.as_mut().filter(|blind| blind.level(now) > 0) {
            blind.take(now, 1);
        }
        self.sent.add_request(now, load)
    }

    /// Output that was seen as it was generated.
    pub fn on_output(&mut self, now: Time, account: &Account, tokens: i64) {
        let load = Load::from_fn(|meter| if meter == Meter::Output { tokens } else { 0 });
        self.all_gauges().for_each(|mirrored| mirrored.bucket.take(now, load[mirrored.meter]));
        self.output_climb.add(account.their_time(now), tokens);
        self.sent.add_load(now, load);
    }

    /// Changes the charge of the request that was sent at `mark`.
    pub fn correct(&mut self, now: Time, account: &Account, mark: &SendPoint, change: Load) {
        self.all_gauges().for_each(|mirrored| mirrored.correct(now, mark, change));
        self.input_climb.add(account.their_time(mark.at), change[Meter::Input]);
        self.output_climb.add(account.their_time(now), change[Meter::Output]);
    }

    /// Learns from the headers of the reply to the request that was sent at `sent`.
    pub fn observe(
        &mut self,
        now: Time,
        account: &mut Account,
        sent: &SendPoint,
        snapshot: &Snapshot,
        read_at: ReadAt,
    ) {
        self.blind = None;
        if let Some(date) = snapshot.date {
            account.set_clock(now, sent.at, date);
        }
        let token_mark =
            if read_at == ReadAt::End { self.sent.point_at_end_of(now, sent) } else { *sent };
        let (sent_since_admission, sent_since_read) =
            (self.sent.load_since(sent), self.sent.load_since(&token_mark));
        let reading = |level: Level, mark: SendPoint| Reading {
            level,
            mark,
            sent_since: if mark.at == sent.at { sent_since_admission } else { sent_since_read },
            until_full: account.micros_until(mark.at, level.full_at),
        };
        let families = snapshot.families();
        for (meter, &level) in families.present() {
            let reading = reading(level, if meter == Meter::Requests { *sent } else { token_mark });
            match &mut self.mirrored_buckets[meter] {
                Some(mirrored) if mirrored.bucket.per_minute() == level.limit => {
                    mirrored.observe(now, &reading);
                }
                slot => *slot = Some(MirroredBucket::from_reading(now, meter, &reading)),
            }
        }
        self.unnamed.retain(|unnamed| now - unnamed.last_seen < FORGET_UNNAMED);
        let is_named = |level: &Level| families.present().any(|(_, named)| named == level);
        if let Some(level) = snapshot.workspace_tokens().filter(|level| !is_named(level)) {
            let reading = reading(level, token_mark);
            let new = |meter| MirroredBucket::from_reading(now, meter, &reading);
            self.unnamed_of(now, level.limit, new).observe(now, &reading);
        }
        self.note_limits();
    }

    /// Learns from a 429, after its headers have been observed and its charge taken back.
    pub fn on_throttled(
        &mut self,
        now: Time,
        account: &Account,
        sent_at: Time,
        demand: &Demand,
        throttle: &Throttle,
    ) {
        let demand = demand.under(self.reservation);
        let is_input = throttle.limit == Some(self.reservation.limit());
        let meter = is_input.then_some(Meter::Input).or(throttle.limit.and_then(Limit::meter));
        let wait = throttle.retry_after.unwrap_or_default();
        if throttle.cause == Cause::Acceleration {
            let is_output = meter == Some(Meter::Output);
            let climb = if is_output { &mut self.output_climb } else { &mut self.input_climb };
            return climb.on_refused(
                account.their_time(now),
                account.their_time(sent_at),
                throttle,
            );
        }
        match meter.and_then(|meter| self.gauge_named_by(now, meter, throttle.stated)) {
            // No bucket explains a wait of minutes.
            Some(mirrored) if wait <= 2 * MINUTE => {
                mirrored.on_refused(now, demand.cost(mirrored.meter), wait)
            }
            _ => {
                let rule = Rule::UpstreamSaid { cause: throttle.cause, limit: throttle.limit };
                let known = self.guess.take();
                self.guess =
                    Some(LearnedRate::on_refused(known, now, sent_at, rule, throttle.retry_after));
            }
        }
        self.note_limits();
    }

    /// The mirrored that a 429 speaks of. A limit that only its message states gets one too.
    fn gauge_named_by(
        &mut self,
        now: Time,
        meter: Meter,
        stated: Option<u64>,
    ) -> Option<&mut MirroredBucket> {
        let known =
            self.mirrored_buckets[meter].as_ref().map(|mirrored| mirrored.bucket.per_minute());
        let Some(limit) = stated.filter(|&limit| Some(limit) != known) else {
            return self.mirrored_buckets[meter].as_mut();
        };
        let new = |meter| MirroredBucket::new(meter, Bucket::new(now, limit, MINUTE));
        let shows_in_tokens = self.unnamed.iter().any(|unnamed| unnamed.limit() == limit);
        if known.is_none() && !shows_in_tokens {
            return Some(self.mirrored_buckets[meter].insert(new(meter)));
        }
        if meter == Meter::Requests {
            return None;
        }
        let unnamed = self.unnamed_of(now, limit, new);
        (unnamed.named, unnamed.last_seen) = (Some(meter), now);
        unnamed.candidates.iter_mut().find(|mirrored| mirrored.meter == meter)
    }

    /// A workspace has at most two token limits, so a third replaces the oldest.
    fn unnamed_of(
        &mut self,
        now: Time,
        limit: u64,
        new: impl FnMut(Meter) -> MirroredBucket,
    ) -> &mut HiddenWorkspaceLimit {
        let place = self.unnamed.iter().position(|unnamed| unnamed.limit() == limit);
        let place = place.unwrap_or_else(|| {
            self.unnamed.sort_by_key(|unnamed| std::cmp::Reverse(unnamed.last_seen));
            self.unnamed.truncate(1);
            self.unnamed.push(HiddenWorkspaceLimit::new(now, new));
            self.unnamed.len() - 1
        });
        &mut self.unnamed[place]
    }

    fn all_gauges(&mut self) -> impl Iterator<Item = &mut MirroredBucket> {
        let unnamed = self.unnamed.iter_mut().flat_map(|unnamed| &mut unnamed.candidates);
        self.mirrored_buckets.present_mut().map(|(_, mirrored)| mirrored).chain(unnamed)
    }
}
