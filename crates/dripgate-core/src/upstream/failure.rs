//! The ways in which an attempt can fail before the upstream has done any work.

use std::time::Duration;

use crate::verdict::{Cause, Limit, Origin, Verdict};

/// An upstream's refusal, as far as its reply explains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    pub cause: Cause,
    pub limit: Option<Limit>,
    pub retry_after: Option<Duration>,
    /// Trying again can help.
    pub retryable: bool,
    /// The per-minute limit that the message names. For a ramp, it is this minute's allowance.
    pub stated: Option<u64>,
    /// For a ramp, the next minute's allowance.
    pub next: Option<u64>,
}

impl Throttle {
    pub fn verdict(&self) -> Verdict {
        Verdict { cause: self.cause, limit: self.limit, origin: Origin::Upstream, enough: None }
    }
}

/// An attempt for which the upstream surely did no work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptFailure {
    Throttled(Throttle),
    /// No connection could be made.
    Unreachable,
    /// The upstream has answered that it is not in service.
    Unavailable,
    /// The upstream does not accept the gateway's credential.
    CredentialRefused,
    /// The upstream does not have the model.
    LacksModel,
}

impl AttemptFailure {
    /// The wait that the upstream asked for. It is zero if it asked for none.
    pub(crate) fn retry_after(&self) -> Duration {
        match self {
            AttemptFailure::Throttled(throttle) => throttle.retry_after.unwrap_or_default(),
            _ => Duration::ZERO,
        }
    }
}
