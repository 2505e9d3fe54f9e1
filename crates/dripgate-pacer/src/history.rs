//! What has happened to one request, and the verdict and the outcome that follow from it.

use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Cause, Obstacle, Time, Verdict};
use dripgate_wire::failure::FailureCause;
use dripgate_wire::usage::Usage;
use http::StatusCode;

use crate::settings::UpstreamSettings;

/// How a request ended. It decides the request's charge, its verdict and its outcome.
#[derive(Clone, Debug)]
pub enum Ending {
    /// A whole reply reported this usage.
    Complete(Usage),
    /// A whole reply reported no usage, so the request is charged by the estimate.
    CompleteWithoutUsage,
    /// One of the limits refused the request.
    Refused(Obstacle),
    /// The upstream throttled the last attempt, and no further one is made.
    Throttled,
    /// The caller gets an error with this status, and no upstream did any work.
    Error(StatusCode),
    /// The request was sent, but the connection broke or fell silent before a reply began.
    NoReply,
    /// The reply began and broke off.
    Interrupted,
    /// The caller hung up.
    CallerLeft,
}

/// How a request is counted in the metrics and on the status pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Served,
    Throttled,
    /// The request itself was at fault.
    Rejected,
    Failed,
    Cancelled,
}

/// One admission of a request. A history keeps every one, in the order in which they were made.
#[derive(Clone, Debug)]
pub struct AttemptRecord {
    /// An emulator's attempts have no upstream.
    pub upstream: Option<Arc<UpstreamSettings>>,
    pub sent_at: Time,
    pub ended_at: Option<Time>,
    /// How long the request had waited just before this attempt.
    pub waited: Duration,
    /// The limit that the request last waited for before this attempt.
    pub waited_for: Option<Obstacle>,
    /// What a limit in shadow mode would have done to this attempt.
    pub would_refuse: Option<Obstacle>,
    /// The upstream's throttle, if the attempt met one.
    pub throttle: Option<Verdict>,
    pub failure: Option<FailureCause>,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub attempts: Vec<AttemptRecord>,
    /// The time that the request has spent waiting, before and between its attempts.
    pub waited: Duration,
    /// The head of a successful reply has gone to the caller.
    pub(crate) is_answered: bool,
    pub(crate) ending: Option<Ending>,
}

impl Ending {
    /// What this ending says of the attempt that was in flight. `throttle` is the one that it met.
    pub(crate) fn failure_of_attempt(&self, throttle: Option<Verdict>) -> Option<FailureCause> {
        let is_overload = throttle.is_some_and(|throttle| throttle.cause == Cause::Overloaded);
        match self {
            Ending::Throttled | Ending::Interrupted if is_overload => {
                Some(FailureCause::Overloaded)
            }
            Ending::Error(status) => Some(FailureCause::of_upstream_status(*status)),
            Ending::NoReply | Ending::Interrupted => Some(FailureCause::NoAnswer),
            Ending::Complete(_)
            | Ending::CompleteWithoutUsage
            | Ending::Refused(_)
            | Ending::Throttled
            | Ending::CallerLeft => None,
        }
    }
}

impl Outcome {
    pub const ALL: [Outcome; 5] = [
        Outcome::Served,
        Outcome::Throttled,
        Outcome::Rejected,
        Outcome::Failed,
        Outcome::Cancelled,
    ];

    /// The outcome of a request that no limit held back.
    pub fn of_status(status: StatusCode) -> Outcome {
        if status.is_server_error() {
            Outcome::Failed
        } else if status.is_client_error() {
            Outcome::Rejected
        } else {
            Outcome::Served
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Outcome::Served => "served",
            Outcome::Throttled => "throttled",
            Outcome::Rejected => "rejected",
            Outcome::Failed => "failed",
            Outcome::Cancelled => "cancelled",
        }
    }
}

impl History {
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// The usage that a whole reply has reported.
    pub fn reported_usage(&self) -> Option<&Usage> {
        if let Some(Ending::Complete(usage)) = &self.ending { Some(usage) } else { None }
    }

    /// The upstream of the latest attempt.
    pub fn upstream(&self) -> Option<&Arc<UpstreamSettings>> {
        self.attempts.last()?.upstream.as_ref()
    }

    /// What refused the request, or else what held it back. An upstream's own word is preferred to
    /// what the gateway made of it.
    pub fn verdict(&self) -> Option<Verdict> {
        if let Some(shadow) = self.would_refuse() {
            return Some(shadow.verdict());
        }
        let last_throttle = self.attempts.last().and_then(|attempt| attempt.throttle);
        match &self.ending {
            Some(Ending::Refused(obstacle)) if obstacle.is_final() => Some(obstacle.verdict()),
            Some(Ending::Refused(obstacle)) => last_throttle.or(Some(obstacle.verdict())),
            // What the request waited for does not explain its error.
            Some(Ending::Error(_) | Ending::NoReply) => None,
            _ => {
                let latest_throttle =
                    self.attempts.iter().rev().find_map(|attempt| attempt.throttle);
                let first_wait = self.attempts.iter().find_map(|attempt| attempt.waited_for);
                latest_throttle.or(first_wait.map(|obstacle| obstacle.verdict()))
            }
        }
    }

    /// What a limit in shadow mode would have done to the request, unless a real limit has stopped it.
    pub fn would_refuse(&self) -> Option<Obstacle> {
        let attempt = self.attempts.last()?;
        if attempt.throttle.is_some() || matches!(self.ending, Some(Ending::Refused(_))) {
            return None;
        }
        attempt.would_refuse
    }

    /// Why the request failed, unless it was served or a limit refused it.
    pub fn failure(&self) -> Option<FailureCause> {
        let of_last_attempt = self.attempts.last().and_then(|attempt| attempt.failure);
        match self.ending.as_ref()? {
            Ending::Complete(_) | Ending::CompleteWithoutUsage | Ending::CallerLeft => None,
            Ending::Refused(obstacle) if obstacle.is_final() => None,
            Ending::Error(status) => of_last_attempt.or(FailureCause::of_own_status(*status)),
            Ending::Refused(_) | Ending::Throttled | Ending::NoReply | Ending::Interrupted => {
                of_last_attempt
            }
        }
    }

    /// How long the request has waited since its last attempt, or in all if it has made none.
    pub fn waited_since_last_attempt(&self) -> Duration {
        self.waited.saturating_sub(self.attempts.iter().map(|attempt| attempt.waited).sum())
    }

    pub fn outcome(&self) -> Outcome {
        match &self.ending {
            Some(Ending::Complete(_) | Ending::CompleteWithoutUsage) => Outcome::Served,
            Some(Ending::Refused(_) | Ending::Throttled) => Outcome::Throttled,
            Some(Ending::Error(status)) => Outcome::of_status(*status),
            Some(Ending::NoReply | Ending::Interrupted) => Outcome::Failed,
            // A caller that stops reading a stream has had what it wanted.
            Some(Ending::CallerLeft) if self.is_answered => Outcome::Served,
            Some(Ending::CallerLeft) | None => Outcome::Cancelled,
        }
    }
}
