//! One request as the pacer knows it: who sent it, what it asks for, and how far it has come.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{
    Levels, Members, Money, Obstacle, PositionSet, Priority, Reservation, Ticket, Time, Tokens,
    Verdict,
};
use dripgate_wire::cache::CacheUse;
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Model};
use dripgate_wire::error::{ApiError, Speaker};
use dripgate_wire::estimate::Prompt;
use dripgate_wire::feature::{Feature, Features};
use dripgate_wire::objects::{ObjectApi, ObjectId};
use dripgate_wire::price::Modifiers;
use dripgate_wire::protocol::Operation;
use dripgate_wire::refusal::{RefusalContext, model_refusal, refusal};
use dripgate_wire::request::OtherModel;
use dripgate_wire::thread::{ThreadError, ThreadUse};
use dripgate_wire::usage::Usage;

use crate::allowed_models::find_forbidden;
use crate::eligibility::Unservable;
use crate::history::History;
use crate::registry::Workspace;
use crate::route::{RequestKind, Route, RouteTarget};
use crate::threads::Continuation;
use crate::usage::UsageEntry;

#[derive(Clone, Debug)]
pub struct Caller {
    pub workspace: Arc<Workspace>,
    /// There is no key where callers need none.
    pub key: Option<CallerKey>,
    /// The caller's own credential, if some upstream of its workspace is sent that.
    pub credential: Option<CredentialId>,
    /// Where the caller calls an emulated platform that has quotas for each location.
    pub location: Option<&'static str>,
}

/// One of a workspace's keys. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallerKey {
    /// The key's limits and its usage are kept under this id, which never changes.
    pub id: Arc<str>,
    /// This is what people call the key.
    pub name: Arc<str>,
}

/// The host's number for a credential that callers bring themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CredentialId(pub u64);

/// What a request asks of a model, as far as limits and prices care.
#[derive(Clone, Debug)]
pub struct ModelRequest {
    /// The model's name, as the caller spelled it.
    pub model: Arc<str>,
    pub other_models: Vec<OtherModel>,
    pub user: Option<Arc<str>>,
    /// The priority that the caller asks for. It counts only if it is below the workspace's.
    pub priority: Option<Priority>,
    pub operation: Operation,
    pub prompt: Prompt,
    /// Tokens beyond `prompt` that are known to be read from the cache, as a trace can state them.
    pub known_cache_reads: u64,
    pub max_tokens: Option<u64>,
    pub modifiers: Modifiers,
    /// The request can be served only by an upstream that has these features.
    pub needs: Features,
    pub thread: Option<ThreadUse>,
    /// The files, containers and threads that the request names.
    pub named: BTreeSet<ObjectId>,
    /// The name of the only upstream that may get the request, because it holds an object that is named.
    pub home: Option<Arc<str>>,
    /// The request is no message, but a call of this API. It then has no model and no prompt.
    pub object_api: Option<ObjectApi>,
    /// How our own input buckets count the request. Only an emulated platform reserves.
    pub reservation: Reservation,
    pub max_wait: Duration,
    /// The memory that the request's body holds.
    pub bytes: u64,
}

impl ModelRequest {
    /// A request with no options, whose caller does not wait.
    pub fn new(model: Arc<str>, operation: Operation, prompt: Prompt) -> ModelRequest {
        ModelRequest {
            model,
            other_models: Vec::new(),
            user: None,
            priority: None,
            operation,
            prompt,
            known_cache_reads: 0,
            max_tokens: None,
            modifiers: Modifiers::default(),
            needs: Features::NONE,
            thread: None,
            named: BTreeSet::new(),
            home: None,
            object_api: None,
            reservation: Reservation::None,
            max_wait: Duration::ZERO,
            bytes: 0,
        }
    }

    /// A call that manages batches or files.
    pub fn of_api(api: ObjectApi) -> ModelRequest {
        let no_prompt = Prompt::of_prefixes(0, std::iter::empty(), 0);
        let call = ModelRequest::new(Arc::default(), Operation::Message, no_prompt);
        ModelRequest {
            object_api: Some(api),
            needs: api.feature().into(),
            max_tokens: Some(0),
            ..call
        }
    }

    pub fn is_stream(&self) -> bool {
        self.operation == Operation::Stream
    }

    /// Whether the request costs one request of its route's pool and nothing else.
    pub fn uses_no_tokens(&self) -> bool {
        matches!(self.kind(), RequestKind::Route(_))
    }

    /// The most output that the request can have from `model`. A larger `max_tokens` is for the
    /// upstream to refuse, and must not hold more of a cap or a quota in the meantime.
    pub(crate) fn most_output(&self, model: &Model) -> u64 {
        self.max_tokens.unwrap_or(u64::MAX).min(model.max_output)
    }

    pub(crate) fn kind(&self) -> RequestKind {
        if let Some(api) = self.object_api {
            RequestKind::Route(api.pool())
        } else if self.operation == Operation::CountTokens {
            RequestKind::Route(COUNT_TOKENS_POOL)
        } else if self.modifiers.fast {
            RequestKind::Fast
        } else {
            RequestKind::Standard
        }
    }

    /// Whether the request names a file or a container, which only one account has.
    pub(crate) fn names_stored_object(&self) -> bool {
        self.needs.contains(Feature::Files) || self.needs.contains(Feature::Containers)
    }
}

/// A request from [`Pacer::open`](crate::Pacer::open) until [`Pacer::finish`](crate::Pacer::finish).
/// The host keeps it, and hands it back with each thing that happens to it.
#[derive(Debug)]
pub struct PacedRequest {
    pub request: ModelRequest,
    pub route: Arc<Route>,
    pub history: History,
    pub(crate) caller: Caller,
    pub(crate) ticket: Ticket,
    /// The request keeps these members active from its submission until it is finished.
    pub(crate) members: Members,
    /// The user under which the request is counted, which may be the shared one.
    pub(crate) counted_user: Arc<str>,
    /// The positions, among the route's targets, of the upstreams that must not get the request.
    pub(crate) excluded: PositionSet,
    pub(crate) continuation: Option<Continuation>,
    /// How the cache is predicted to divide the prompt, with a thread's history.
    pub(crate) predicted: CacheUse,
    pub(crate) waiting_since: Option<Time>,
    /// The position, among the route's targets, of the latest attempt's upstream.
    pub(crate) target: Option<usize>,
    /// The levels just after the latest admission, unless that attempt was taken back.
    pub(crate) levels_at_admission: Option<Levels>,
    /// What was left when the request was finished. Its members may be idle since.
    pub(crate) left_at_end: Option<Left>,
    pub(crate) in_flight: Option<AttemptProgress>,
    /// The charges for attempts that failed after the upstream had read their prompt.
    pub(crate) dropped_attempts: Vec<UsageEntry>,
}

/// What is left of the limits that a request passes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Left {
    pub levels: Levels,
    pub budget: Option<Money>,
}

/// How far the reply to the attempt in flight has come.
#[derive(Debug)]
pub(crate) struct AttemptProgress {
    pub sent_at: Time,
    pub reported: Option<Usage>,
    /// The output that has been seen.
    pub output: u64,
    /// The model may be generating output that cannot be seen.
    pub has_hidden_output: bool,
}

impl PacedRequest {
    /// Identifies the request in what [`Pacer::poll`](crate::Pacer::poll) returns.
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Whether the request is served in fast mode.
    pub fn is_fast(&self) -> bool {
        self.request.kind() == RequestKind::Fast && self.route.model.fast_mode
    }

    /// The prompt, as the cache is predicted to divide it.
    pub fn predicted_usage(&self) -> Usage {
        Usage::of(tokens_of(self.predicted), self.predicted.write_1h)
    }

    /// The prompt that a reply reports. One that reports none tells nothing of its cache, so the
    /// estimate stands in as plain input.
    pub(crate) fn prompt_in(&self, reported: &Usage) -> Tokens {
        let tokens = reported.tokens();
        if tokens.prompt() > 0 {
            return tokens;
        }
        Tokens { input: tokens_of(self.predicted).prompt(), ..tokens }
    }

    /// Notes that the head of a successful reply has gone to the caller.
    pub fn note_answered(&mut self) {
        self.history.is_answered = true;
    }

    /// Notes that the latest attempt never reached its upstream, so that finishing it costs nothing.
    pub fn note_never_written(&mut self) {
        self.in_flight = None;
    }

    /// Notes the upstream's throttle of the latest attempt.
    pub fn note_throttle(&mut self, verdict: Verdict) {
        if let Some(attempt) = self.history.attempts.last_mut() {
            attempt.throttle = Some(verdict);
        }
    }

    /// The error with which `speaker` refuses the request because of `obstacle`.
    pub fn refusal(&self, now: Time, obstacle: &Obstacle, speaker: Speaker) -> ApiError {
        refusal(obstacle, now, &self.refusal_context(speaker))
    }

    /// The error with which `speaker` says that the request cannot be served.
    pub fn rejection(&self, unservable: Unservable, speaker: Speaker) -> ApiError {
        if unservable == Unservable::ForbiddenModel
            && let Some(found) = find_forbidden(&self.route, &self.caller, &self.request)
        {
            let context = self.refusal_context(speaker);
            return model_refusal(found.scope, found.model, found.allowed, &context);
        }
        unservable.error(&self.request.model)
    }

    fn refusal_context(&self, speaker: Speaker) -> RefusalContext<'_> {
        RefusalContext {
            org: &self.route.workspace.org_name,
            workspace: self.route.workspace.name(),
            key: self.caller.key.as_ref().map_or("", |key| &key.name),
            user: &self.counted_user,
            model: self.request.object_api.map_or(&self.request.model, |api| api.pool()),
            fast: self.is_fast(),
            speaker,
        }
    }

    /// Whether the request may go to an upstream on another platform than its latest attempt's.
    pub fn has_other_platform(&self) -> bool {
        let Some(latest) = self.target() else { return false };
        let mut targets = self.route.targets.iter().enumerate();
        targets.any(|(position, target)| {
            !self.excluded.contains(position)
                && target.upstream.platform != latest.upstream.platform
        })
    }

    /// Whether the request continues a thread that may be at any of its upstreams.
    pub fn continues_unknown_thread(&self) -> bool {
        self.continuation.as_ref().is_some_and(|continuation| continuation.is_guess)
    }

    /// The error after which an SDK sends the whole conversation again, if only its thread keeps the
    /// request from another upstream than the latest attempt's.
    pub fn error_that_frees_thread(&self) -> Option<ThreadError> {
        if self.request.thread.is_none() || self.request.names_stored_object() {
            return None;
        }
        let mut error = None;
        for (position, target) in self.route.targets.iter().enumerate() {
            let missing = target.upstream.missing_features(&self.request);
            if Some(position) == self.target {
                continue;
            } else if !self.excluded.contains(position) {
                return None;
            } else if missing.is_empty() && self.continuation.is_some() {
                error = Some(ThreadError::NotFound);
            } else if missing == Feature::Threads.into() {
                error = error.or(Some(ThreadError::UnsupportedRequest));
            }
        }
        error
    }

    pub(crate) fn target(&self) -> Option<&RouteTarget> {
        self.route.targets.get(self.target?)
    }

    pub(crate) fn stop_waiting(&mut self, now: Time) {
        if let Some(since) = self.waiting_since.take() {
            self.history.waited += now - since;
        }
    }
}

/// The tokens of a prompt that the cache divides as `cache` says. They include no output.
pub fn tokens_of(cache: CacheUse) -> Tokens {
    Tokens {
        input: cache.uncached,
        cache_write: cache.write_5m + cache.write_1h,
        cache_read: cache.read,
        output: 0,
    }
}
