//! One pool of one upstream credential. It puts each request before all that is believed of the pool,
//! and tells each belief what the replies have shown.

use std::time::Duration;

use super::belief::{Evidence, PROBE_INTERVAL};
use super::cache_prediction::CachePrediction;
use super::cold_start::ColdStart;
use super::health::{Health, ReplyStage};
use super::learned_ramp::LearnedRamp;
use super::learned_rate::{Caution, UnshownThrottle};
use super::mirror::{Mirror, ReadAt};
use super::send_log::SendPoint;
use super::unshown_limit::UnshownLimit;
use super::{Account, Precedence, Throttle};
use crate::demand::Demand;
use crate::ids::{AccountId, ScopeId};
use crate::meter::{Load, Meter, PerMeter, signed};
use crate::policy::Priority;
use crate::reservation::Reservation;
use crate::snapshot::Snapshot;
use crate::time::{MINUTE, Time};
use crate::verdict::{Basis, Cause, Limit, Obstacle, Rule, ScopeKind};
use crate::view::{OverdueAnswers, UpstreamPoolView};

/// After this much silence one request goes whatever the mirror says, since only a reply can correct
/// it. A mirror that is in doubt, or whose limit has fallen, is probed far sooner.
const LONGEST_SILENCE: Duration = MINUTE.saturating_mul(2);
/// No bucket explains a wait that is longer than this.
const LONGEST_BUCKET_WAIT: Duration = MINUTE.saturating_mul(2);

/// What keeps a request from one upstream pool.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocker {
    pub obstacle: Obstacle,
    /// When the request may be able to go. For a guess, that can be as a probe before it has cleared.
    pub check_again: Option<Time>,
    /// Requests outside this scope of the held one may find room. `Upstream` says that none will.
    pub reach: ScopeKind,
}

/// Whom a 429 is known to concern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThrottleReach {
    /// It names a limit that all requests pass, so what is learned from it paces their retries too.
    Shared,
    /// It gives no such reason, and may be about that request alone.
    Unknown,
}

#[derive(Debug)]
pub(crate) struct UpstreamPool {
    pub account: AccountId,
    pub reservation: Reservation,
    /// The `max_tokens` of the requests in flight, where the quota reserves it.
    pub reserved: i64,
    /// The output that is still expected from the requests in flight.
    pub expected_output: i64,
    /// This is false once a request that should have written to the cache has reported no cache use.
    pub caches: bool,
    pub cache_prediction: CachePrediction,
    pub mirror: Mirror,
    pub health: Health,
    pub precedence: Option<Precedence>,
    /// When the latest of the requests that have been accepted was sent.
    pub latest_accepted: Option<Time>,
    last_sent_at: Option<Time>,
    overdue: Option<OverdueAnswers>,
    input_ramp: LearnedRamp,
    output_ramp: LearnedRamp,
    unshown_limit: UnshownLimit,
    cold_start: Option<ColdStart>,
}

impl UpstreamPool {
    pub fn new(account: AccountId, reservation: Reservation) -> UpstreamPool {
        UpstreamPool {
            account,
            reservation,
            reserved: 0,
            expected_output: 0,
            caches: true,
            cache_prediction: CachePrediction::default(),
            mirror: Mirror::new(),
            health: Health::default(),
            precedence: None,
            latest_accepted: None,
            last_sent_at: None,
            overdue: None,
            input_ramp: LearnedRamp::default(),
            output_ramp: LearnedRamp::default(),
            unshown_limit: UnshownLimit::default(),
            cold_start: Some(ColdStart::new()),
        }
    }

    pub fn view(&self, now: Time, account: &Account) -> UpstreamPoolView {
        let emptiest = |meter| self.mirror.emptiest(now, meter);
        UpstreamPoolView {
            buckets: PerMeter::from_fn(|meter| Some(emptiest(meter)?.bucket.view(now))),
            is_guess: PerMeter::from_fn(|meter| {
                emptiest(meter).is_some_and(|mirrored| mirrored.basis(now).is_guess())
            }),
            ramp: PerMeter::from_fn(|meter| match meter {
                Meter::Input => self.input_ramp.view(),
                Meter::Output => self.output_ramp.view(),
                Meter::Requests | Meter::TotalInput => None,
            }),
            reserved: (self.reservation != Reservation::None).then(|| self.reserved.unsigned_abs()),
            max_concurrent: account.cap(now),
            overdue: self.overdue,
        }
    }

    /// Changes the mirror other than by a reply. Limits that are known in advance spare the cold start.
    pub fn change_mirror(&mut self, change: impl FnOnce(&mut Mirror)) {
        change(&mut self.mirror);
        if self.mirror.limits().present().next().is_some() {
            self.cold_start = None;
        }
    }

    /// Until when the cold start holds the next request. Returns `None` if it may go now.
    pub fn cold_start_until(&self, now: Time) -> Option<Time> {
        self.cold_start.as_ref()?.holds_until(now)
    }

    /// Brings what changes with time alone up to `now`.
    pub fn advance(&mut self, now: Time, account: &Account) {
        let limits = self.mirror.limits();
        self.input_ramp.advance(account.their_time(now), limits[Meter::Input]);
        self.output_ramp.advance(account.their_time(now), limits[Meter::Output]);
        self.cold_start.take_if(|cold_start| !cold_start.advance(now));
    }

    /// The input quota as a rule, if it reserves.
    pub fn reserving(&self, max_tokens: i64, advised_max_tokens: Option<u64>) -> Option<Rule> {
        if self.reservation == Reservation::None {
            return None;
        }
        let per_minute = self.mirror.limits()[Meter::Input]?;
        let reserved = (self.reserved + max_tokens).unsigned_abs();
        Some(Rule::Reserving {
            limit: self.reservation.limit(),
            per_minute,
            reserved,
            enough: advised_max_tokens,
        })
    }

    /// The load that a request will probably put on this pool. It differs from the estimate in two
    /// cases, both only on a first attempt. A predicted cache write may be a read. And a prompt that is
    /// half as large again as the whole limit will most likely be rejected, so nobody should wait for
    /// it or pay for it before the upstream has accepted it.
    pub fn likely_load(&self, now: Time, demand: &Demand) -> Load {
        if !demand.is_untried_estimate {
            return demand.load;
        }
        let mut input = demand.load[Meter::Input];
        if self.cache_prediction.expects_reads(now) {
            input = (input - demand.predicted_write).max(0);
        }
        if self.is_far_over_limit(input) {
            return demand.load.with(Meter::Input, 0).with(Meter::TotalInput, 0);
        }
        demand.load.with(Meter::Input, input)
    }

    /// Whether a request that was sent shortly before `time`, or since, has been accepted.
    pub fn was_serving_at(&self, time: Time) -> bool {
        self.latest_accepted.is_some_and(|latest| time - latest < 2 * PROBE_INTERVAL)
    }

    /// Whether an estimate of `input` is half as large again as the whole limit.
    pub fn is_far_over_limit(&self, input: i64) -> bool {
        self.mirror.limits()[Meter::Input].is_some_and(|limit| input > signed(limit) / 2 * 3)
    }

    /// What to debit for a request until its reply states its prompt. An estimate never takes the last
    /// tenth of the limit, which urgent traffic needs if the request turns out to be invalid.
    pub fn first_debit(&self, now: Time, demand: &Demand) -> Load {
        let load = self.likely_load(now, demand);
        match self.mirror.limits()[Meter::Input] {
            Some(limit) if demand.least_input.is_some() => {
                load.with(Meter::Input, load[Meter::Input].min(signed(limit - limit / 10)))
            }
            _ => load,
        }
    }

    /// What keeps a request from the pool for longest. An unconfirmed guess does not count for a
    /// request that can wait no longer.
    pub(super) fn check(
        &self,
        now: Time,
        account: &Account,
        demand: &Demand,
        advised_max_tokens: Option<u64>,
    ) -> Option<Blocker> {
        let demand = &Demand { load: self.likely_load(now, demand), ..*demand };
        let demand = &demand.under(self.reservation);
        let mut blockers = Blockers { demand, longest: None };
        blockers.add(account.check(now, demand));
        self.check_mirror(now, advised_max_tokens, &mut blockers);
        if demand.can_wait {
            self.check_ramps(now, account, &mut blockers);
            blockers.add(self.unshown_limit.check(now, demand));
        }
        blockers.longest
    }

    pub fn on_sent(
        &mut self,
        now: Time,
        account: &Account,
        demand: &Demand,
        load: Load,
    ) -> SendPoint {
        self.last_sent_at = Some(now);
        self.input_ramp.add(account.their_time(now), load[Meter::Input]);
        self.input_ramp.on_sent(account.their_time(now));
        self.output_ramp.on_sent(account.their_time(now));
        self.unshown_limit.on_sent(now, demand, load);
        self.health.on_sent(now, demand);
        self.cache_prediction.on_sent(now);
        if let Some(cold_start) = &mut self.cold_start {
            cold_start.on_sent(now);
        }
        self.mirror.on_sent(now, load)
    }

    /// The attempt of `workspace` that was sent at `sent_at` is no longer in flight.
    pub fn on_ended(&mut self, workspace: ScopeId, sent_at: Time) {
        self.unshown_limit.on_ended(workspace, sent_at);
    }

    /// Debits output that was seen as it was generated.
    pub fn on_output(&mut self, now: Time, account: &Account, tokens: i64) {
        self.mirror.on_output(now, tokens);
        self.output_ramp.add(account.their_time(now), tokens);
    }

    /// Changes the charge of the request that was `sent` at that point.
    pub fn correct(&mut self, now: Time, account: &Account, sent: &SendPoint, change: Load) {
        self.mirror.correct(now, sent, change);
        self.input_ramp.add(account.their_time(sent.at), change[Meter::Input]);
        self.output_ramp.add(account.their_time(now), change[Meter::Output]);
    }

    /// Learns from the headers of the reply to the request that was `sent` at that point.
    pub fn observe(
        &mut self,
        now: Time,
        account: &mut Account,
        sent: &SendPoint,
        snapshot: &Snapshot,
        read_at: ReadAt,
    ) {
        if let Some(date) = snapshot.date {
            account.set_clock(now, sent.at, date);
        }
        self.mirror.observe(now, account, sent, snapshot, read_at);
    }

    /// Learns that a request was accepted, after its headers have been observed. `has_backlog` says
    /// whether other requests wait.
    pub fn on_accepted(
        &mut self,
        now: Time,
        evidence: Evidence,
        snapshot: &Snapshot,
        has_backlog: bool,
    ) {
        self.latest_accepted = self.latest_accepted.max(Some(evidence.sent_at));
        self.mirror.on_accepted(now, snapshot);
        self.unshown_limit.on_accepted(evidence);
        self.health.on_served(now, evidence, ReplyStage::Head);
        self.on_reply(now, has_backlog);
    }

    /// Learns that the upstream has dealt with a request, whether or not it was valid.
    fn on_reply(&mut self, now: Time, has_backlog: bool) {
        self.overdue = None;
        self.cold_start.take_if(|cold_start| !cold_start.on_reply(now, has_backlog));
    }

    /// Notes for the operator that an answer is overdue.
    pub fn on_overdue(&mut self, now: Time) {
        let overdue =
            self.overdue.get_or_insert(OverdueAnswers { count: 0, first: now, last: now });
        overdue.count = overdue.count.saturating_add(1);
        overdue.last = now;
    }

    /// Learns that a request was answered with an error that is its own fault.
    pub fn on_rejected(&mut self, now: Time, workspace: ScopeId, has_backlog: bool) {
        self.unshown_limit.on_other_error(workspace);
        self.on_reply(now, has_backlog);
    }

    /// Learns from a server error, a broken connection or silence.
    pub fn on_error(&mut self, now: Time, evidence: Evidence, stage: ReplyStage) {
        self.unshown_limit.on_other_error(evidence.workspace);
        self.health.on_error(now, evidence, stage);
    }

    /// Learns from a 429 that may be retried, after its headers have been observed and its charge has
    /// been taken back.
    pub fn on_throttled(
        &mut self,
        now: Time,
        account: &Account,
        evidence: Evidence,
        demand: &Demand,
        throttle: &Throttle,
        snapshot: &Snapshot,
    ) -> ThrottleReach {
        let meter = if throttle.limit == Some(self.reservation.limit()) {
            Some(Meter::Input)
        } else {
            throttle.limit.and_then(Limit::meter)
        };
        if throttle.cause == Cause::Acceleration {
            let is_output = meter == Some(Meter::Output);
            let ramp = if is_output { &mut self.output_ramp } else { &mut self.input_ramp };
            let sent_at = account.their_time(evidence.sent_at);
            ramp.on_refused(account.their_time(now), sent_at, throttle);
            return ThrottleReach::Shared;
        }
        if meter == Some(Meter::Input) {
            self.cache_prediction.on_refused();
        }
        // If most attempts meet a 429, another upstream is the better choice.
        self.health.on_error(now, evidence, ReplyStage::Head);
        let mut named = throttle.limit;
        if let Some(meter) = meter
            && throttle.retry_after.unwrap_or_default() <= LONGEST_BUCKET_WAIT
        {
            // The prompt may be twice its estimate. A large one that is refused must not make the
            // mirror emptier than the bucket is, or small requests would wait for nothing.
            let cost = demand.under(self.reservation).cost(meter);
            let cost = if meter == Meter::Input { cost.saturating_mul(2) } else { cost };
            if throttle.is_contradicted_by(snapshot, meter, cost) {
                // The reply's own headers contradict its words, so it has given no reason.
                named = None;
            } else if self.mirror.on_refused(now, evidence.sent_at, meter, cost, throttle) {
                return ThrottleReach::Shared;
            }
        }

        let shows_limits = self.mirror.shows_limits;
        let refusal = UnshownThrottle {
            sent_at: evidence.sent_at,
            rule: Rule::UpstreamSaid { cause: throttle.cause, limit: throttle.limit },
            retry_after: throttle.retry_after,
            caution: if shows_limits { Caution::SHOWS_LIMITS } else { Caution::SHOWS_NO_LIMITS },
            is_below_known_limit: self.mirror.limits().present().next().is_some(),
        };
        self.unshown_limit.on_refusal(now, evidence, &refusal, named, demand.load)
    }

    fn check_mirror(&self, now: Time, advised_max_tokens: Option<u64>, blockers: &mut Blockers) {
        let demand = blockers.demand;
        for (mirrored, rate_rule) in self.mirror.believed() {
            if !demand.is_counted_by(mirrored.meter) {
                continue;
            }
            let Some(until) = mirrored.ready_at(now, demand, self.expected_output) else {
                continue;
            };
            let mut rule = rate_rule;
            let mut basis = mirrored.basis(now);
            if mirrored.meter == Meter::Input {
                rule = self.reserving(demand.max_tokens, advised_max_tokens).unwrap_or(rate_rule);
                // Either this request or those in flight may cost far less than was predicted.
                let prediction = &self.cache_prediction;
                if prediction.expects_reads(now)
                    || (demand.predicted_write > 0 && prediction.is_untested(now))
                {
                    basis = Basis::UnconfirmedGuess;
                }
            }
            let may_soon_be_wrong = basis.is_guess() || mirrored.has_fallen(now);
            let silence = if may_soon_be_wrong { PROBE_INTERVAL } else { LONGEST_SILENCE };
            let next_probe = match self.last_sent_at {
                Some(last_sent_at) => last_sent_at + silence,
                None if basis.is_guess() => now,
                None => until,
            };
            if next_probe > now {
                let obstacle =
                    Obstacle { scope: ScopeKind::Upstream, rule, until: Some(until), basis };
                blockers.add_shared(obstacle, until.min(next_probe));
            }
        }
    }

    fn check_ramps(&self, now: Time, account: &Account, blockers: &mut Blockers) {
        let is_spread = blockers.demand.priority != Priority::High;
        // About half of the expected output has been generated unseen, or will be within moments.
        let output_cost = 1 + self.expected_output / 2;
        for (meter, ramp, cost) in [
            (Meter::Input, &self.input_ramp, blockers.demand.load[Meter::Input]),
            (Meter::Output, &self.output_ramp, output_cost),
        ] {
            let found = ramp.check(account.their_time(now), meter, cost.unsigned_abs(), is_spread);
            if let Some((mut obstacle, check_again)) = found {
                obstacle.until = obstacle.until.map(|until| account.our_time(until));
                blockers.add_shared(obstacle, account.our_time(check_again));
            }
        }
    }
}

/// Collects what holds one request, and keeps the blocker that lasts longest.
struct Blockers<'a> {
    demand: &'a Demand,
    longest: Option<Blocker>,
}

impl Blockers<'_> {
    fn add_shared(&mut self, obstacle: Obstacle, check_again: Time) {
        let check_again = Some(check_again);
        self.add(Some(Blocker { obstacle, check_again, reach: ScopeKind::Upstream }));
    }

    fn add(&mut self, blocker: Option<Blocker>) {
        let Some(new) = blocker else { return };
        if new.obstacle.basis == Basis::UnconfirmedGuess && self.demand.overrides_guesses {
            return;
        }
        let Some(old) = self.longest else {
            self.longest = Some(new);
            return;
        };
        let longer = if new.obstacle.until > old.obstacle.until { new } else { old };
        // A wait for a slot can end at any moment, and then the other blocker's own time counts.
        let timed = [old, new].into_iter().filter(|blocker| blocker.obstacle.until.is_some());
        self.longest = Some(Blocker {
            obstacle: longer.obstacle,
            check_again: timed.filter_map(|blocker| blocker.check_again).max(),
            reach: old.reach.min(new.reach),
        });
    }
}
