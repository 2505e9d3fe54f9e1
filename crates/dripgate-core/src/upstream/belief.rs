//! The form that every belief about an upstream has.
//!
//! The pacer cannot see an upstream. It acts on beliefs, and a wrong belief can do more harm than no
//! gateway would. So each belief has a reach, evidence, a way to be disproved, and a time after which
//! it fades:
//!
//! | Belief | Reach | Evidence | Disproved by | Fades |
//! | --- | --- | --- | --- | --- |
//! | `mirrored_bucket` | pool | headers | the next headers | as it refills |
//! | `stated_limit` | pool | a 429 that states the limit | requests served beyond it | after a test |
//! | `hidden_workspace_limit` | pool | the `tokens` headers | headers that show more room | after ten minutes |
//! | `unshown_limit`, with its `learned_rate` | user, workspace or pool | 429s that no bucket explains | other workspaces being served | the pace doubles |
//! | `learned_concurrency` | account | a concurrency 429 | a request served beyond it | its rise doubles |
//! | `learned_ramp` | pool | a ramp 429 | requests served while it is closed | at the rate limit |
//! | `health` | workspace, pool or account | errors and silence | a request that is served | it is probed |
//! | `cache_prediction` | pool | a reply that read what we thought cold | a reply that wrote | after five minutes |
//!
//! Three rules hold for all of them.
//!
//! 1. **Evidence starts narrow.** A failure that names no cause concerns one request. A
//!    [`FailureRun`] widens it to a workspace when most of its requests fail, and to the pool when
//!    those of a second workspace do.
//! 2. **Beliefs fade with time,** counted from the failure that last confirmed them, and never with the
//!    number of requests sent. A belief that slows traffic would otherwise prolong itself.
//! 3. **Only a confirmed guess may refuse.** A guess holds a request back, but lets one through as a
//!    probe at least every [`PROBE_INTERVAL`]. Unless the upstream has refused within that time, a
//!    request whose `max_wait` is over is sent. [`Belief::basis`] carries that to the engine.
//!
//! A rate that has been measured, and a limit that two 429s have stated, count as confirmed until their
//! next test. A concurrency cap is probed only as it rises, and by requests whose `max_wait` is over.

use std::time::Duration;

use crate::ids::{Members, ScopeId};
use crate::time::{MINUTE, Time};
use crate::verdict::Basis;

/// A guess about a rate or a level never keeps the pacer from sending for longer than this.
pub(crate) const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// A belief that has been confirmed over this long is taken to describe the upstream, and not a
/// passing fault. It is then tested less often, since each test costs a 429.
const ESTABLISHED_AFTER: Duration = Duration::from_secs(75);
/// A limit that has fallen is more likely an incident, so it counts as established only after this long.
pub(super) const FALL_ESTABLISHED_AFTER: Duration = MINUTE.saturating_mul(10);
/// Nothing is remembered of failures after this long without one.
pub(super) const FORGOTTEN_AFTER: Duration = MINUTE.saturating_mul(5);

/// What one attempt's result is evidence about.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Evidence {
    pub workspace: ScopeId,
    pub members: Members,
    pub sent_at: Time,
    /// A request that fails again says more about itself than about the upstream.
    pub is_retry: bool,
}

/// When a belief was formed, and when a failure last confirmed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Belief {
    pub formed_at: Time,
    pub confirmed_at: Time,
}

impl Belief {
    pub fn new(now: Time) -> Belief {
        Belief { formed_at: now, confirmed_at: now }
    }

    /// Whether an attempt was sent in knowledge of the last failure. Attempts that were already on
    /// their way fail for the same reason, and confirm nothing.
    pub fn is_tested_by(&self, sent_at: Time) -> bool {
        sent_at > self.confirmed_at
    }

    pub fn confirm(&mut self, now: Time) {
        self.confirmed_at = now;
    }

    /// The time from the first failure to the last.
    pub fn age(&self) -> Duration {
        self.confirmed_at - self.formed_at
    }

    /// Whether the belief has been confirmed for long enough to be tested less often. `has_fallen` says
    /// that the upstream has allowed more before.
    pub fn is_established(&self, has_fallen: bool) -> bool {
        self.age() >= if has_fallen { FALL_ESTABLISHED_AFTER } else { ESTABLISHED_AFTER }
    }

    pub fn is_forgotten(&self, now: Time) -> bool {
        now - self.confirmed_at >= FORGOTTEN_AFTER
    }

    /// One failure forms a belief, and it takes a second and recent one to confirm it.
    pub fn basis(&self, now: Time) -> Basis {
        let is_confirmed = !self.age().is_zero() && now - self.confirmed_at < PROBE_INTERVAL;
        if is_confirmed { Basis::ConfirmedGuess } else { Basis::UnconfirmedGuess }
    }
}

/// Whom a belief concerns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Affected {
    Workspace(ScopeId),
    Everyone,
}

impl Affected {
    pub fn includes(self, workspace: ScopeId) -> bool {
        self == Affected::Everyone || self == Affected::Workspace(workspace)
    }

    pub fn and(self, other: Affected) -> Affected {
        if self == other { self } else { Affected::Everyone }
    }
}

/// Failures that have come close together.
///
/// Failures return at once, while an unstreamed success may take minutes. So the run does not wait
/// for successes. It compares its failures with the attempts that have been sent since it began.
#[derive(Clone, Copy, Debug)]
pub(super) struct FailureRun {
    pub affected: Affected,
    span: Belief,
    failures: u32,
    /// The failures that were some request's first.
    requests: u32,
    attempts: u32,
}

impl FailureRun {
    /// Adds a failure to `run`. A run that was mostly followed by other results is replaced.
    pub fn extend(run: Option<FailureRun>, now: Time, evidence: Evidence) -> FailureRun {
        let affected = Affected::Workspace(evidence.workspace);
        let goes_on = |run: &FailureRun| {
            !run.span.is_forgotten(now) && run.failures.saturating_mul(2) >= run.attempts
        };
        let mut run = run.filter(goes_on).unwrap_or(FailureRun {
            affected,
            span: Belief::new(now),
            failures: 0,
            requests: 0,
            attempts: 1,
        });
        run.span.confirm(now);
        run.affected = run.affected.and(affected);
        run.failures = run.failures.saturating_add(1);
        run.requests = run.requests.saturating_add(u32::from(!evidence.is_retry));
        run
    }

    pub fn on_sent(&mut self) {
        self.attempts = self.attempts.saturating_add(1);
    }

    /// Whether a success of an attempt sent at `sent_at` shows that the run is over.
    pub fn is_ended_by(&self, sent_at: Time) -> bool {
        sent_at >= self.span.formed_at
    }

    /// Whether there have been `least` failures, of more than one request, and three attempts in
    /// four have failed.
    pub fn is_conclusive(&self, least: u32) -> bool {
        let most_fail = u64::from(self.failures) * 4 >= u64::from(self.attempts) * 3;
        self.failures >= least && self.requests >= 2 && most_fail
    }

    pub fn is_forgotten(&self, now: Time) -> bool {
        self.span.is_forgotten(now)
    }
}
