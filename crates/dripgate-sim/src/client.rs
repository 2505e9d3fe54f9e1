//! What a caller does about a refusal.

use std::time::Duration;

use dripgate_core::Time;
use dripgate_wire::error::ApiError;
use rand::{Rng, RngExt};

/// The SDKs' default timeout, after which the callers who never count attempts give up.
const GIVE_UP: Duration = Duration::from_secs(600);
const SDK_RETRIES: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// The official SDKs' retry rules.
    Sdk,
    /// Try again at once.
    TightLoop,
    /// Try again when the clock minute turns.
    NextMinute,
    /// The official SDK, through the gateway.
    Dripgate,
}

/// What a caller reads in a refusal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Advice {
    pub retry: bool,
    pub wait: Option<Duration>,
}

impl Advice {
    pub fn of(error: &ApiError) -> Advice {
        let retry = error.should_retry.unwrap_or(error.status.as_u16() >= 429);
        Advice { retry, wait: error.retry_after }
    }
}

impl Strategy {
    /// When to try again after the refusal of a call that `began` and has had `retries`.
    pub(crate) fn retry_at(
        self,
        now: Time,
        began: Time,
        retries: u32,
        advice: Advice,
        rng: &mut impl Rng,
    ) -> Option<Time> {
        let at = match self {
            _ if !advice.retry => return None,
            Strategy::TightLoop => now,
            Strategy::NextMinute => now.next_minute(),
            Strategy::Sdk | Strategy::Dripgate => {
                let backoff = Duration::from_millis(500 << retries.min(4));
                let jittered = || backoff.mul_f64(rng.random_range(0.75..=1.0));
                return (retries < SDK_RETRIES).then(|| now + advice.wait.unwrap_or_else(jittered));
            }
        };
        (at - began < GIVE_UP).then_some(at)
    }
}
