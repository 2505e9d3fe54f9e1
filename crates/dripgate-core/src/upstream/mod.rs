//! The mirror of an upstream's limits, learned from what its replies show and nothing else.

mod account;
mod cap;
mod climb;
mod gauge;
mod guess;
mod lane;
mod unnamed;

use std::time::Duration;

pub(crate) use account::Account;
pub(crate) use lane::{Lane, Mark};

use crate::verdict::{Cause, Limit, Origin, Verdict};

/// An upstream's refusal, as far as its reply explains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Throttle {
    pub cause: Cause,
    pub limit: Option<Limit>,
    pub retry_after: Option<Duration>,
    /// Trying again can help.
    pub retryable: bool,
    /// The per-minute limit that the message names; for a ramp, this minute's allowance.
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
    /// The upstream does not have the model.
    LacksModel,
}

/// When the token families of a reply were read. Its request family is always from admission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadAt {
    /// Streams and refusals.
    Admission,
    /// Unstreamed replies.
    End,
}
