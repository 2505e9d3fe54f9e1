//! A request's life: it is opened, waits, is sent, perhaps fails and waits again, and is finished.

use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{
    AdmissionRequest, AttemptFailure, Certainty, ColdPrefix, Decision, Levels, MINUTE, Members,
    Money, Obstacle, PositionSet, ReadAt, Snapshot, Ticket, Time, Tokens,
};
use dripgate_wire::cache::CacheUse;
use dripgate_wire::catalog::UNKNOWN_POOL;
use dripgate_wire::failure::FailureCause;
use dripgate_wire::price::{self, Modifiers};
use dripgate_wire::usage::Usage;

use super::{Mode, Pacer};
use crate::allowed_models::find_forbidden;
use crate::eligibility::Unservable;
use crate::history::{AttemptRecord, History};
use crate::members::MemberName;
use crate::request::{AttemptProgress, Caller, Left, ModelRequest, PacedRequest, tokens_of};
use crate::route::Route;
use crate::routes::Parts;

/// What the host must do next with a request.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Send the request to the upstream of its latest attempt.
    Send,
    /// Wait until [`Pacer::poll`] has a decision for the request's ticket.
    Wait,
    /// Finish the request as refused.
    Refuse(Obstacle),
    /// Finish the request with an error, because waiting would not help.
    Reject(Unservable),
}

/// The key and the user that a request is counted under.
struct Sender {
    members: Members,
    counted_user: Arc<str>,
}

/// What a reply has shown so far.
#[derive(Clone, Copy, Debug)]
pub struct ReplyProgress<'a> {
    /// The usage that the reply has reported.
    pub reported: Option<&'a Usage>,
    /// The output that has been seen.
    pub output: u64,
    /// The model may be generating output that cannot be seen, such as omitted thinking.
    pub has_hidden_output: bool,
}

impl Pacer {
    /// Finds a request's route. The request meets no limit until it is submitted.
    pub fn open(&mut self, now: Time, caller: Caller, request: ModelRequest) -> PacedRequest {
        let parts = &mut Parts { engine: &mut self.engine, registry: &mut self.registry, now };
        PacedRequest {
            route: self.routes.find(parts, &caller, &request.model, request.kind()),
            request,
            caller,
            history: History::default(),
            ticket: Ticket::default(),
            members: Members::NONE,
            counted_user: Arc::default(),
            excluded: PositionSet::EMPTY,
            continuation: None,
            predicted: CacheUse::default(),
            waiting_since: None,
            target: None,
            levels_at_admission: None,
            left_at_end: None,
            in_flight: None,
            dropped_attempts: Vec::new(),
        }
    }

    /// Puts a request that has just been opened before the limits.
    pub fn submit(&mut self, now: Time, paced: &mut PacedRequest) -> Step {
        self.advance_calendar(now, paced.route.workspace.org_id);
        let sender = self.acquire_sender(now, &paced.route, &paced.caller, &paced.request);
        paced.members = sender.members;
        paced.counted_user = sender.counted_user;
        if let Err(unservable) = self.place(now, paced) {
            return Step::Reject(unservable);
        }
        let (request, predicted) = self.describe(now, paced, &paced.route, paced.excluded);
        let submission = self.engine.submit(now, paced.route.flow, request);
        paced.ticket = submission.ticket;
        paced.predicted = predicted;
        match submission.decision {
            Some(decision) => self.decided(now, paced, decision),
            None => {
                paced.waiting_since = Some(now);
                Step::Wait
            }
        }
    }

    /// Makes the key and the user of a request active. They must be released again.
    fn acquire_sender(
        &mut self,
        now: Time,
        route: &Route,
        caller: &Caller,
        request: &ModelRequest,
    ) -> Sender {
        let workspace = &route.workspace;
        let user = self.registry.counted_user(workspace, request.user.as_ref());
        let counted_user = user.name.clone();
        let mut acquire =
            |member| self.registry.acquire_member(&mut self.engine, now, workspace, member);
        let key = caller.key.as_ref().map(|key| acquire(MemberName::key(key.id.clone())));
        Sender { members: Members { key, user: Some(acquire(user)) }, counted_user }
    }

    pub(super) fn release_members(&mut self, now: Time, members: Members) {
        for member in members.iter() {
            self.registry.members.release(&mut self.engine, now, member);
        }
    }

    /// Finds the thread that a request continues, and the upstreams that may get the request.
    fn place(&mut self, now: Time, paced: &mut PacedRequest) -> Result<(), Unservable> {
        if find_forbidden(&paced.route, &paced.caller, &paced.request).is_some() {
            return Err(Unservable::ForbiddenModel);
        }
        if self.mode == Mode::Provider {
            paced.continuation = self.threads.claim(now, paced).map_err(Unservable::Thread)?;
        } else {
            paced.continuation = self.threads.look_up(paced);
            paced.excluded = self.excluded_upstreams(now, paced, &paced.route)?;
        }
        Ok(())
    }

    /// Moves a waiting request to the route that `caller` has now, after its settings have changed.
    /// Fails if no upstream can serve it any more, and the request must be finished.
    pub fn reroute(
        &mut self,
        now: Time,
        paced: &mut PacedRequest,
        caller: Caller,
    ) -> Result<(), Unservable> {
        let parts = &mut Parts { engine: &mut self.engine, registry: &mut self.registry, now };
        let route = self.routes.find(parts, &caller, &paced.request.model, paced.request.kind());
        if find_forbidden(&route, &caller, &paced.request).is_some() {
            // The error is worded from the new settings.
            paced.route = route;
            paced.caller = caller;
            return Err(Unservable::ForbiddenModel);
        }
        let excluded = match self.mode {
            Mode::Gateway => self.excluded_upstreams(now, paced, &route)?,
            Mode::Provider => PositionSet::EMPTY,
        };
        let sender = self.acquire_sender(now, &route, &caller, &paced.request);
        let is_same_way = route.flow == paced.route.flow && excluded == paced.excluded;
        if is_same_way && sender.members == paced.members {
            self.release_members(now, sender.members);
        } else {
            let (request, predicted) = self.describe(now, paced, &route, excluded);
            let request = AdmissionRequest { members: sender.members, ..request };
            // A request that has been admitted in the meantime makes that attempt by its old route.
            if !self.engine.move_waiting(now, paced.ticket, route.flow, request) {
                self.release_members(now, sender.members);
                return Ok(());
            }
            self.release_members(now, paced.members);
            paced.members = sender.members;
            paced.counted_user = sender.counted_user;
            paced.predicted = predicted;
            paced.excluded = excluded;
            paced.target = None;
        }
        paced.route = route;
        paced.caller = caller;
        Ok(())
    }

    /// The next decision on a waiting request, for [`Pacer::decided`]. Call it after every other
    /// call, until it returns `None`.
    pub fn poll(&mut self, now: Time) -> Option<(Ticket, Decision)> {
        self.engine.poll(now)
    }

    /// When to poll again, if nothing else happens first.
    pub fn next_deadline(&self) -> Option<Time> {
        self.engine.next_deadline()
    }

    /// Acts on the engine's decision for a request.
    pub fn decided(&mut self, now: Time, paced: &mut PacedRequest, decision: Decision) -> Step {
        paced.stop_waiting(now);
        let admission = match decision {
            Decision::Admitted(admission) => admission,
            Decision::Refused(obstacle) => return Step::Refuse(obstacle),
        };
        self.routes.mark_unsaved(&paced.route);
        let mut targets = paced.route.targets.iter();
        paced.target = targets.position(|target| Some(target.pool) == admission.upstream);
        paced.levels_at_admission = Some(self.engine.levels(now, paced.route.flow, paced.members));
        paced.in_flight = Some(AttemptProgress {
            sent_at: now,
            reported: None,
            output: 0,
            has_hidden_output: self.mode == Mode::Gateway && !paced.request.is_stream(),
        });
        // Nearly every request has one attempt, and an open stream would keep room for four.
        paced.history.attempts.reserve_exact(1);
        paced.history.attempts.push(AttemptRecord {
            upstream: paced.target().map(|target| target.upstream.clone()),
            sent_at: now,
            ended_at: None,
            waited: paced.history.waited_since_last_attempt(),
            waited_for: admission.waited_for,
            would_refuse: admission.would_refuse,
            throttle: None,
            failure: None,
        });
        Step::Send
    }

    /// The upstream has accepted the request, and its headers show `snapshot`.
    pub fn accepted(
        &mut self,
        now: Time,
        paced: &PacedRequest,
        snapshot: &Snapshot,
        read_at: ReadAt,
    ) {
        self.engine.accepted(now, paced.ticket, snapshot, read_at);
    }

    /// Takes in what a reply has shown so far. A host that pays for a lock can first ask
    /// [`ReplyProgress::note_locally`] whether this call is needed.
    pub fn progressed(&mut self, now: Time, paced: &mut PacedRequest, progress: ReplyProgress) {
        let Some(in_flight) = &paced.in_flight else { return };
        if in_flight.reported.is_none()
            && let Some(usage) = progress.reported
        {
            // The first usage of a reply says how its prompt divides, and that its cache can be read.
            let prompt = paced.prompt_in(usage);
            // Reads must not be predicted at an upstream that does not cache.
            let has_used_cache = prompt.cache_read > 0 || prompt.cache_write > 0;
            if has_used_cache && paced.continuation.is_none() {
                let scope =
                    paced.target().map_or(paced.route.cache_scope, |target| target.cache_scope);
                self.cache.record(in_flight.sent_at, scope, &paced.request.prompt);
            }
            self.engine.began(now, paced.ticket, prompt);
        }
        if in_flight.output == 0
            && progress.output > 0
            && let Some(upstream) = paced.history.upstream()
        {
            self.upstream_results.note_output(now, upstream);
        }
        if progress.output > in_flight.output {
            self.routes.mark_unsaved(&paced.route);
            self.engine.generated(now, paced.ticket, progress.output);
        }
        progress.store_in(paced);
    }

    /// An attempt has failed, and the upstream surely did no work. Returns true if the request now
    /// waits for another attempt. Otherwise it must be finished, and has cost no tokens.
    pub fn attempt_failed(
        &mut self,
        now: Time,
        paced: &mut PacedRequest,
        failure: &AttemptFailure,
        snapshot: &Snapshot,
    ) -> bool {
        if let AttemptFailure::Throttled(throttle) = failure {
            paced.note_throttle(self.engine.verdict_on(paced.ticket, throttle));
        }
        if *failure == AttemptFailure::LacksModel
            && let Some(target) = paced.target()
        {
            self.eligibility.note_missing_model(now, &paced.route, target, &paced.request.model);
        }
        self.end_attempt(now, paced, FailureCause::of_attempt(failure));
        self.drop_attempt(now, paced);
        paced.levels_at_admission = None;
        let waits = self.engine.failed(now, paced.ticket, failure, snapshot);
        if waits {
            paced.waiting_since = Some(now);
        }
        waits
    }

    /// Notes the end of the latest attempt, in the request's history and for its upstream's health.
    pub(super) fn end_attempt(
        &mut self,
        now: Time,
        paced: &mut PacedRequest,
        failure: Option<FailureCause>,
    ) {
        let Some(attempt) = paced.history.attempts.last_mut() else { return };
        attempt.ended_at = Some(now);
        let Some(upstream) = &attempt.upstream else { return };
        attempt.failure = failure;
        if let Some(cause) = failure {
            self.upstream_results.note_failure(now, upstream, cause);
        }
    }

    /// How long the same request would have to wait if it came now, as far as the mirror knows.
    pub fn predict_wait(&self, now: Time, paced: &PacedRequest) -> Duration {
        if !self.engine.has_flow(paced.route.flow) {
            return Duration::ZERO;
        }
        // The engine weighs what it has merely guessed only for a request that may wait.
        let (request, _) = self.describe(now, paced, &paced.route, paced.excluded);
        self.engine.predict_wait(
            now,
            paced.route.flow,
            AdmissionRequest { max_wait: MINUTE, ..request },
        )
    }

    /// The levels of the workspace's and the organization's own buckets on a route that is current.
    pub fn levels_of_route(&self, now: Time, route: &Route) -> Levels {
        self.engine.levels(now, route.flow, Members::NONE)
    }

    /// The levels to show the caller: in each family the bucket with the least left, among ours and
    /// the `upstream`'s. Where the upstream showed nothing, our mirror of it stands in. Returns `None`
    /// if the upstream's own headers say it all.
    pub fn levels_to_show(
        &self,
        now: Time,
        paced: &PacedRequest,
        upstream: &Snapshot,
    ) -> Option<Snapshot> {
        let mut levels = self.left(now, paced)?.levels;
        let is_shown = upstream.families().present().next().is_some() || upstream.tokens.is_some();
        if is_shown && levels == Levels::default() {
            return None;
        }
        if let Some(at_admission) = &paced.levels_at_admission {
            levels = levels.with_requests_of(at_admission);
        }
        match paced.target().or(paced.route.targets.first()) {
            Some(target) if !is_shown => {
                Some(Snapshot::of(&levels, &self.engine.mirror(now, target.pool)))
            }
            _ => Some(Snapshot::of(&levels, upstream)),
        }
    }

    /// The least that is left of any budget that the request meets.
    pub fn budget_left(&self, now: Time, paced: &PacedRequest) -> Option<Money> {
        self.left(now, paced)?.budget
    }

    /// Returns `None` once the request's flow has been freed.
    pub(super) fn left(&self, now: Time, paced: &PacedRequest) -> Option<Left> {
        let flow = paced.route.flow;
        if !self.engine.has_flow(flow) {
            return None;
        }
        Some(paced.left_at_end.unwrap_or_else(|| Left {
            levels: self.engine.levels(now, flow, paced.members),
            budget: self.engine.budget_left(flow, paced.members),
        }))
    }

    /// The request in the engine's terms, at the upstream that has most of its prompt cached.
    fn describe(
        &self,
        now: Time,
        paced: &PacedRequest,
        route: &Route,
        excluded: PositionSet,
    ) -> (AdmissionRequest, CacheUse) {
        let PacedRequest { request, continuation, .. } = paced;
        let look_up = |scope| match continuation {
            // The index knows whole prompts, and a continuation has only the end of one.
            Some(thread) => CacheUse::of_continuation(thread.size, &request.prompt),
            None => self.cache.lookup(now, scope, &request.prompt),
        };
        // Of equal candidates the last wins, so the targets are taken in reverse.
        let eligible = route.targets.iter().enumerate().filter(|&(at, _)| !excluded.contains(at));
        let at_targets = eligible.rev().map(|(_, target)| (target, look_up(target.cache_scope)));
        let (best_target, mut cache) = match at_targets.max_by_key(|(_, cache)| cache.read) {
            Some((target, cache)) => (Some(target), cache),
            None => (None, look_up(route.cache_scope)),
        };
        let cached_at = if cache.read > 0 { best_target.map(|target| target.pool) } else { None };
        cache.read = cache.read.saturating_add(request.known_cache_reads);
        let tokens = tokens_of(cache);

        let mut cold_prefixes = Vec::new();
        let may_share_prefix = continuation.is_none() && !request.uses_no_tokens();
        if tokens.cache_write > 0 && !request.max_wait.is_zero() && may_share_prefix {
            let scope = best_target.map_or(route.cache_scope, |target| target.cache_scope);
            let cold = self.cache.cold_prefixes(now, scope, &request.prompt);
            cold_prefixes.extend(cold.into_iter().map(|(key, tokens)| ColdPrefix { key, tokens }));
        }
        let max_tokens = request.most_output(&route.model);
        let cost_with = |output| {
            price::worst_case(&route.model, tokens, cache.write_1h, output, request.modifiers)
        };
        let prompt_cost = cost_with(0);
        let own_worst_cost = cost_with(max_tokens);
        let described = AdmissionRequest {
            members: paced.members,
            priority: request.priority,
            tokens,
            certainty: match self.mode {
                Mode::Gateway => {
                    Certainty::Estimated { uncacheable: request.prompt.after_last_breakpoint() }
                }
                Mode::Provider => Certainty::Exact,
            },
            has_unknown_size: paced.continues_unknown_thread(),
            max_tokens,
            counts_cache_reads: route.model.counts_cache_reads,
            reservation: request.reservation,
            cached_at,
            excluded_upstreams: excluded,
            uses_no_tokens: request.uses_no_tokens(),
            is_stream: request.is_stream(),
            worst_cost: own_worst_cost + worst_cost_of_other_models(route, request, tokens),
            prompt_cost,
            output_cost: own_worst_cost - prompt_cost,
            max_wait: request.max_wait,
            bytes: request.bytes,
            cold_prefixes,
        };
        (described, cache)
    }

    fn excluded_upstreams(
        &self,
        now: Time,
        paced: &PacedRequest,
        route: &Route,
    ) -> Result<PositionSet, Unservable> {
        let thread_home = paced.continuation.as_ref().and_then(|thread| thread.upstream.as_ref());
        self.eligibility.excluded(now, route, &paced.request, thread_home)
    }
}

/// The most that a request's fallbacks and advisors can add, if each reads the whole `prompt` once. A
/// model that the server would choose has the highest prices.
pub(super) fn worst_cost_of_other_models(
    route: &Route,
    request: &ModelRequest,
    prompt: Tokens,
) -> Money {
    let uncached = Tokens { input: prompt.prompt(), ..Tokens::default() };
    let costs = request.other_models.iter().map(|other| {
        let model = route.catalog.model_or_unknown(other.name.as_deref().unwrap_or(UNKNOWN_POOL));
        let max_tokens = other.max_tokens.or(request.max_tokens).unwrap_or(u64::MAX);
        let modifiers =
            Modifiers { fast: other.fast || request.modifiers.fast, ..request.modifiers };
        price::worst_case(model, uncached, 0, max_tokens.min(model.max_output), modifiers)
    });
    costs.sum()
}

impl ReplyProgress<'_> {
    /// Stores the progress in `paced` if it changes no limit, and says whether it did so. Most events
    /// of a stream add no whole token, and need not reach the pacer.
    pub fn note_locally(self, paced: &mut PacedRequest) -> bool {
        let Some(in_flight) = &paced.in_flight else { return true };
        let begins = self.reported.is_some() && in_flight.reported.is_none();
        if begins || self.output > in_flight.output {
            return false;
        }
        self.store_in(paced);
        true
    }

    fn store_in(self, paced: &mut PacedRequest) {
        let Some(in_flight) = &mut paced.in_flight else { return };
        if let Some(usage) = self.reported
            && in_flight.reported.as_ref() != Some(usage)
        {
            in_flight.reported = Some(usage.clone());
        }
        in_flight.output = in_flight.output.max(self.output);
        in_flight.has_hidden_output = self.has_hidden_output;
    }
}
