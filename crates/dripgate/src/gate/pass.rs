//! One request's claim on the limits, from its arrival until it is sent or refused.

use std::mem;
use std::sync::Arc;

use dripgate_core::{
    Admission, AttemptFailure, Certainty, Decision, Levels, Obstacle, Request, Snapshot, Ticket,
    Time, Tokens, Verdict,
};
use dripgate_wire::cache::CacheUse;
use dripgate_wire::catalog::Model;
use dripgate_wire::error::ApiError;
use dripgate_wire::refusal::{Subject, refusal};
use dripgate_wire::usage::Usage;
use dripgate_wire::{headers, price};
use http::{HeaderMap, HeaderName, StatusCode};
use tokio::sync::oneshot;

use super::routes::Exit;
use super::settlement::Progress;
use super::state::State;
use super::{Call, Caller, Gate, Record, Route};
use crate::server::{Response, reply};
use dripgate_config::{Role, Upstream};

const VERDICT: HeaderName = HeaderName::from_static("dripgate-verdict");

pub struct Pass {
    pub gate: Arc<Gate>,
    pub call: Call,
    pub record: Record,
    pub(super) caller: Caller,
    pub(super) route: Arc<Route>,
    pub(super) ticket: Ticket,
    pub(super) stage: Stage,
    /// An index into the route's exits, once it has been admitted to one.
    exit: Option<usize>,
    /// How the cache was foreseen to divide the prompt.
    foreseen: CacheUse,
    /// The levels just after its admission.
    admitted: Option<Levels>,
}

pub(super) enum Stage {
    Decided(Decision),
    Waiting(oneshot::Receiver<Decision>),
    /// No upstream of its workspace has the model.
    Unroutable,
    Sent(Progress),
    Over,
}

impl Gate {
    pub fn submit(self: &Arc<Gate>, caller: Caller, call: Call, mut record: Record) -> Pass {
        let (route, foreseen, ticket, stage) = self.locked(|state, now| {
            let route = state.route(now, &caller, &call.model, call.kind());
            if self.role == Role::Gateway && route.exits.is_empty() {
                return (route, CacheUse::default(), Ticket::default(), Stage::Unroutable);
            }
            state.roster.month(&mut state.engine, now, route.tenant.row);
            let (request, foreseen) = self.describe(state, now, &route, &call);
            let (ticket, decision) = state.engine.submit(now, route.flow, request);
            let stage =
                decision.map_or_else(|| Stage::Waiting(state.wait_for(ticket)), Stage::Decided);
            (route, foreseen, ticket, stage)
        });
        record.asked(&call, route.clone());
        let (gate, exit, admitted) = (self.clone(), None, None);
        Pass { gate, call, record, caller, route, ticket, stage, exit, foreseen, admitted }
    }

    /// The call in the engine's terms, at the upstream that has most of its prompt cached.
    pub(super) fn describe(
        &self,
        state: &State,
        now: Time,
        route: &Route,
        call: &Call,
    ) -> (Request, CacheUse) {
        let look = |scope, lane| (state.cache.lookup(now, scope, &call.prompt), scope, lane);
        let exits = route.exits.iter().rev().map(|exit| look(exit.cache_scope, Some(exit.lane)));
        let best = exits.max_by_key(|(cache, ..)| cache.read);
        let (cache, scope, lane) = best.unwrap_or_else(|| look(route.cache_scope, None));

        let model = route.tenant.config.catalog.model_or_unknown(&route.model);
        let (tokens, max_tokens) = (tokens_of(cache), call.most_output(model));
        let may_follow = !call.max_wait.is_zero() && !call.only_counts;
        let request = Request {
            tokens,
            certainty: match self.role {
                Role::Emulator => Certainty::Exact,
                Role::Gateway => {
                    Certainty::Estimated { uncacheable: call.prompt.after_last_breakpoint() }
                }
            },
            max_tokens,
            counts_cache_reads: model.counts_cache_reads,
            reservation: call.reservation,
            cached_at: lane.filter(|_| cache.read > 0),
            lacking: route.lacking(now, call),
            free: call.only_counts,
            worst_cost: price::worst_case(
                model,
                tokens,
                cache.write_1h,
                max_tokens,
                call.modifiers,
            ),
            max_wait: call.max_wait,
            bytes: call.bytes,
            cold_prefixes: match may_follow && tokens.cache_write > 0 {
                true => state.cache.cold_prefixes(now, scope, &call.prompt),
                false => Vec::new(),
            },
        };
        (request, cache)
    }
}

fn tokens_of(cache: CacheUse) -> Tokens {
    let cache_write = cache.write_5m + cache.write_1h;
    Tokens { input: cache.uncached, cache_write, cache_read: cache.read, output: 0 }
}

impl Pass {
    /// Waits until the request may be sent, which it then must be.
    pub async fn turn(&mut self) -> Result<(), ApiError> {
        // Without the store, the engine decides by a share that a strict replica may not use.
        self.gate.require_store(&self.route.tenant)?;
        let decision = self.decision().await?;
        self.gate.require_store(&self.route.tenant)?;
        match decision {
            Decision::Admitted(admission) => {
                self.admit(admission);
                Ok(())
            }
            Decision::Refused(obstacle) => Err(self.refuse(&obstacle)),
        }
    }

    async fn decision(&mut self) -> Result<Decision, ApiError> {
        let receiver = match &mut self.stage {
            Stage::Decided(decision) => return self.gate.recheck(&self.caller).map(|()| *decision),
            Stage::Waiting(receiver) => receiver,
            _ => {
                let message = format!("model: no upstream here has {:?}", self.call.model);
                return Err(ApiError::new(StatusCode::NOT_FOUND, message));
            }
        };
        let mut reloaded = self.gate.reloaded.subscribe();
        loop {
            self.gate.recheck(&self.caller)?;
            let _timer = WaitTimer::new(&self.gate, &mut self.record);
            tokio::select! {
                biased;
                _ = reloaded.changed() => {}
                decision = &mut *receiver => return decision.map_err(|_| ApiError::overloaded()),
            }
        }
    }

    fn admit(&mut self, Admission { lane, waited_for, would_refuse }: Admission) {
        let route = &self.route;
        let (at, levels) = self.gate.locked(|state, now| {
            state.routes.touch(route);
            (now, state.engine.levels(now, route.flow))
        });
        let is_hidden = self.gate.role == Role::Gateway && !self.call.stream;
        (self.stage, self.admitted) = (Stage::Sent(Progress::new(at, is_hidden)), Some(levels));
        self.exit = route.exits.iter().position(|exit| Some(exit.lane) == lane);
        self.record.upstream = self.exit().map(|exit| exit.upstream);
        self.record.attempts += 1;
        self.record.would_refuse = would_refuse.is_some();
        let verdict = would_refuse.or(waited_for).map(|obstacle| obstacle.verdict());
        self.record.verdict = self.record.verdict.filter(|_| would_refuse.is_none()).or(verdict);
    }

    fn refuse(&mut self, obstacle: &Obstacle) -> ApiError {
        self.stage = Stage::Over;
        (self.record.verdict, self.record.would_refuse) = (Some(obstacle.verdict()), false);
        let subject = Subject {
            org: &self.route.tenant.org,
            workspace: &self.route.tenant.workspace,
            model: &self.call.model,
            fast: self.is_fast(),
            speaker: self.gate.speaker(),
        };
        refusal(obstacle, self.gate.clock.now(), &subject)
    }

    /// The upstream surely did no work. If this is true, the request waits for another
    /// [turn](Pass::turn). If not, it is over, and has cost no tokens.
    pub fn retries_after(&mut self, failure: &AttemptFailure, snapshot: &Snapshot) -> bool {
        let ticket = self.ticket;
        let (verdict, stage) = self.gate.locked(|state, now| {
            let verdict = match failure {
                AttemptFailure::Throttled(throttle) => {
                    Some(state.engine.verdict_on(ticket, throttle))
                }
                AttemptFailure::Unreachable | AttemptFailure::LacksModel => None,
            };
            let waits = state.engine.failed(now, ticket, failure, snapshot);
            (verdict, if waits { Stage::Waiting(state.wait_for(ticket)) } else { Stage::Over })
        });
        (self.stage, self.admitted) = (stage, None);
        if let Some(verdict) = verdict {
            self.note_throttle(verdict);
        }
        matches!(self.stage, Stage::Waiting(_))
    }

    /// An upstream has throttled the request.
    pub fn note_throttle(&mut self, verdict: Verdict) {
        (self.record.verdict, self.record.would_refuse) = (Some(verdict), false);
        self.gate.observers.iter().for_each(|observer| observer.throttled(&self.record, verdict));
    }

    /// Answers with an error of our own.
    pub fn fail(mut self, error: &ApiError) -> Response {
        let mut response = reply::error(error, self.record.id(), self.gate.speaker());
        self.record.status = error.status.as_u16();
        self.write_limits(&Snapshot::default(), response.headers_mut());
        response
    }

    /// Shows in each family the bucket with the least left, among ours and `upstream`'s. Where
    /// the upstream showed nothing, our mirror of it stands in. The gateway adds its verdict.
    pub fn write_limits(&self, upstream: &Snapshot, head: &mut HeaderMap) {
        let is_shown = upstream.families().present().next().is_some() || upstream.tokens.is_some();
        let exit = self.exit().or(self.route.exits.first()).filter(|_| !is_shown);
        let (levels, mirror) = self.gate.locked(|state, now| {
            let mirror = exit.map(|exit| state.engine.mirror(now, exit.lane));
            (state.engine.levels(now, self.route.flow), mirror)
        });
        if !is_shown || levels != Levels::default() {
            let levels = self.admitted.map_or(levels, |then| levels.with_requests_of(&then));
            let write = if self.is_fast() { headers::write_fast } else { headers::write };
            write(&Snapshot::of(&levels, mirror.as_ref().unwrap_or(upstream)), head);
        }
        let is_told = self.gate.role == Role::Gateway && !self.record.would_refuse;
        if let Some(verdict) = self.record.verdict.filter(|_| is_told) {
            reply::set_text(head, VERDICT, &verdict.to_string());
        }
    }

    /// The prompt as the cache was foreseen to divide it.
    pub fn foreseen(&self) -> Usage {
        Usage::of(tokens_of(self.foreseen), self.foreseen.write_1h)
    }

    pub fn model(&self) -> &Model {
        self.route.tenant.config.catalog.model_or_unknown(&self.route.model)
    }

    pub fn is_fast(&self) -> bool {
        self.call.modifiers.fast && !self.call.only_counts && self.model().fast_mode
    }

    /// Where it has been admitted to.
    pub fn upstream(&self) -> Option<&Upstream> {
        self.record.upstream()
    }

    pub(super) fn exit(&self) -> Option<&Exit> {
        self.route.exits.get(self.exit?)
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        drop(self.settle_unfinished());
        if let Stage::Decided(_) | Stage::Waiting(_) = mem::replace(&mut self.stage, Stage::Over) {
            self.gate.locked(|state, now| state.withdraw(now, self.ticket));
        }
        self.gate.report(&mut self.record);
    }
}

/// Adds to a request's waiting time, also when its caller leaves in the middle.
struct WaitTimer<'a> {
    gate: &'a Gate,
    record: &'a mut Record,
    since: Time,
}

impl<'a> WaitTimer<'a> {
    fn new(gate: &'a Gate, record: &'a mut Record) -> WaitTimer<'a> {
        WaitTimer { gate, record, since: gate.clock.now() }
    }
}

impl Drop for WaitTimer<'_> {
    fn drop(&mut self) {
        self.record.waited += self.gate.clock.now() - self.since;
    }
}
