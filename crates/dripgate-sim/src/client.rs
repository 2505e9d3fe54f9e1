//! What a caller does about a refusal.

use std::str::FromStr;
use std::time::Duration;

use dripgate_core::Time;
use dripgate_wire::error::ApiError;
use dripgate_wire::headers;
use http::Response;
use rand::{Rng, RngExt};

const SDK_RETRIES: u32 = 2;
const TIGHT_LOOP_PAUSE: Duration = Duration::from_millis(100);
const TIGHT_LOOP_RETRIES: u32 = 100;
/// Such a caller tries for ten minutes, which is the SDKs' default timeout.
const NEXT_MINUTE_RETRIES: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// The official SDKs' retry rules.
    Sdk,
    /// Try again after a short, fixed pause, whatever the reply says.
    TightLoop,
    /// Try again when the clock minute turns.
    NextMinute,
    /// The official SDK, through the gateway.
    Dripgate,
}

/// What a caller reads in a refusal.
#[derive(Clone, Copy, Debug)]
pub struct Advice {
    pub retry: bool,
    pub wait: Option<Duration>,
}

impl Advice {
    pub const RETRY: Advice = Advice { retry: true, wait: None };
    pub const GIVE_UP: Advice = Advice { retry: false, wait: None };

    pub fn of(error: &ApiError) -> Advice {
        let retry = error.should_retry.unwrap_or(error.status.as_u16() >= 429);
        Advice { retry, wait: error.retry_after }
    }

    pub fn in_reply<Body>(reply: &Response<Body>) -> Advice {
        let told = reply.headers().get("x-should-retry").map(|value| value == "true");
        let retry = told.unwrap_or(reply.status().as_u16() >= 429);
        Advice { retry, wait: headers::retry_after(reply.headers()) }
    }
}

impl Strategy {
    pub const ALL: [Strategy; 4] =
        [Strategy::Sdk, Strategy::TightLoop, Strategy::NextMinute, Strategy::Dripgate];

    /// Says what a caller with this strategy does, for a reader who has no manual.
    pub fn description(self) -> String {
        match self {
            Strategy::Sdk => format!(
                "The official SDK. It retries {SDK_RETRIES} times, after the wait that the provider asks for."
            ),
            Strategy::TightLoop => format!(
                "A caller who retries after {} ms, up to {TIGHT_LOOP_RETRIES} times.",
                TIGHT_LOOP_PAUSE.as_millis()
            ),
            Strategy::NextMinute => {
                format!("A caller who retries when the clock minute turns, up to {NEXT_MINUTE_RETRIES} times.")
            }
            Strategy::Dripgate => {
                "The official SDK behind the dripgate gateway, which queues a request until the limits have room.".into()
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Strategy::Sdk => "sdk",
            Strategy::TightLoop => "tight-loop",
            Strategy::NextMinute => "next-minute",
            Strategy::Dripgate => "dripgate",
        }
    }

    /// When to try again after the refusal of a call that has had `retries`.
    pub fn retry_at(
        self,
        now: Time,
        retries: u32,
        advice: Advice,
        rng: &mut impl Rng,
    ) -> Option<Time> {
        match self {
            _ if !advice.retry => None,
            Strategy::TightLoop => (retries < TIGHT_LOOP_RETRIES).then(|| now + TIGHT_LOOP_PAUSE),
            Strategy::NextMinute => (retries < NEXT_MINUTE_RETRIES).then(|| now.next_minute()),
            Strategy::Sdk | Strategy::Dripgate => {
                let backoff = Duration::from_millis(500 << retries.min(4));
                let jittered = || backoff.mul_f64(rng.random_range(0.75..=1.0));
                (retries < SDK_RETRIES).then(|| now + advice.wait.unwrap_or_else(jittered))
            }
        }
    }
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(text: &str) -> Result<Strategy, String> {
        let named = |strategy: &Strategy| text.trim().eq_ignore_ascii_case(strategy.name());
        let expected = || format!("expected one of {}", Self::ALL.map(Self::name).join(", "));
        Strategy::ALL.into_iter().find(named).ok_or_else(expected)
    }
}
