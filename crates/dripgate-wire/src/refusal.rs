//! Puts an obstacle into the API's words.
//!
//! Programs match on the provider's sentences, and one gateway may stand behind another, so both
//! speakers keep to the patterns that [`crate::classify`] reads.

use dripgate_core::{Cause, Limit, Meter, Obstacle, Rule, Scope, SpendCap, Time};
use http::StatusCode;

use crate::error::{ApiError, RAMP_CODE, TIER_SPEND_CODE};
use crate::headers::timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaker {
    /// The emulator, which answers as the real API would.
    Provider,
    Gateway,
}

/// Whose request is refused, and by whom.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    pub org: &'a str,
    pub workspace: &'a str,
    pub model: &'a str,
    pub fast: bool,
    pub speaker: Speaker,
}

/// The answer to a request that `obstacle` keeps out.
pub fn refusal(obstacle: &Obstacle, now: Time, subject: &Subject) -> ApiError {
    let wording = Wording { subject, scope: obstacle.scope };
    let is_gateway = subject.speaker == Speaker::Gateway;
    let passing = |message: String| ApiError {
        retry_after: obstacle.wait(now),
        should_retry: Some(true),
        ..ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
    };
    let lasting = |message: String| ApiError {
        should_retry: Some(false),
        ..ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
    };
    let mut error = match obstacle.rule {
        Rule::Rate { meter, per_minute } => passing(wording.rate(meter, per_minute)),
        Rule::UpstreamWorkspace { meter, per_minute } => {
            passing(wording.upstream_workspace(meter, per_minute))
        }
        Rule::NeverFits { meter, per_minute } => lasting(wording.never_fits(meter, per_minute)),
        Rule::Ramp { meter, allowed, next } => {
            ApiError { code: Some(RAMP_CODE), ..passing(wording.ramp(meter, allowed, next)) }
        }
        Rule::Concurrency { cap } => ApiError {
            // The real API never says when a slot will be free.
            retry_after: obstacle.wait(now).filter(|_| is_gateway),
            ..passing(wording.concurrency(cap))
        },
        Rule::SpendCap { cap, resets } => {
            let (status, code) = if cap.set_by_tier {
                (StatusCode::TOO_MANY_REQUESTS, Some(TIER_SPEND_CODE))
            } else {
                (StatusCode::BAD_REQUEST, None)
            };
            // No `retry-after`: an SDK would sleep until next month.
            let should_retry = is_gateway.then_some(false);
            ApiError { code, should_retry, ..ApiError::new(status, wording.spent(cap, resets)) }
        }
        Rule::SpendHeld { cap } => passing(wording.spend_held(cap)),
        Rule::Told { cause, limit } => {
            let message = wording.told(cause, limit);
            match cause {
                Cause::Overloaded if !is_gateway => ApiError::overloaded(),
                Cause::Overloaded => {
                    ApiError { message, retry_after: obstacle.wait(now), ..ApiError::overloaded() }
                }
                Cause::TooLarge => lasting(message),
                _ => passing(message),
            }
        }
        Rule::QueueFull => passing(wording.crowded("the queue is full")),
        Rule::Easing => passing(wording.crowded("requests are being let through gradually")),
    };
    if is_gateway {
        error.message.push_str(" Refused by dripgate.");
    }
    error
}

struct Wording<'a> {
    subject: &'a Subject<'a>,
    scope: Scope,
}

impl Wording<'_> {
    fn rate(&self, meter: Meter, per_minute: u64) -> String {
        let advice = match self.scope {
            Scope::Upstream => "It has no room within the allowed wait. Try again later.",
            _ => "The response headers show what is left. Try again later.",
        };
        format!("{} {advice}", self.exceeds(meter, per_minute))
    }

    fn never_fits(&self, meter: Meter, per_minute: u64) -> String {
        let exceeds = self.exceeds(meter, per_minute);
        format!("{exceeds} It needs more than a whole minute allows, so waiting will not help.")
    }

    fn exceeds(&self, meter: Meter, per_minute: u64) -> String {
        let limit = match self.scope {
            Scope::Workspace => {
                format!("the rate limit you configured in workspace {}", self.subject.workspace)
            }
            Scope::Organization => "your rate limit".to_owned(),
            Scope::Upstream => "the upstream's rate limit".to_owned(),
        };
        let (rate, names) = (self.per_minute(meter, per_minute), self.names());
        let note = if meter == Meter::TotalInput { " Cache reads count toward it." } else { "" };
        format!("This request would exceed {limit} of {rate} {names}.{note}")
    }

    /// We do not know what the upstream calls its workspace.
    fn upstream_workspace(&self, meter: Meter, per_minute: u64) -> String {
        let (rate, names) = (self.per_minute(meter, per_minute), self.names());
        format!(
            "This request would exceed the upstream's workspace rate limit of {rate} {names}. \
             It has no room within the allowed wait. Try again later."
        )
    }

    fn ramp(&self, meter: Meter, allowed: u64, next: u64) -> String {
        let (whose, unit, names) = (self.whose(), self.unit(meter.into()), self.names());
        let (allowed, next) = (grouped(allowed), grouped(next));
        format!(
            "This request would exceed {whose} maximum usage increase rate for {unit} {names}. \
             Your current limit is {allowed} {unit}, and will increase to {next} at the next \
             minute boundary. Raise your traffic in smaller steps."
        )
    }

    fn concurrency(&self, cap: u32) -> String {
        let (whose, cap, names) = (self.whose(), grouped(cap.into()), self.names());
        format!(
            "Number of concurrent requests across all models has exceeded {whose} limit. \
             It allows {cap} at a time {names}. Try again when one has finished."
        )
    }

    fn spent(&self, cap: SpendCap, resets: Time) -> String {
        let Subject { org, workspace, model, .. } = self.subject;
        let limits = match self.scope {
            _ if cap.set_by_tier => {
                "API usage limits: your organization has crossed its monthly API usage threshold"
            }
            Scope::Workspace => "specified workspace API usage limits",
            _ => "specified API usage limits",
        };
        let spender = match self.scope {
            Scope::Workspace => format!("Workspace {workspace} of organization {org}"),
            Scope::Organization => format!("Organization {org}"),
            Scope::Upstream => "The upstream account".to_owned(),
        };
        let (when, amount) = (timestamp(resets).strftime("%Y-%m-%d at %H:%M"), cap.amount);
        format!(
            "You have reached your {limits}. You will regain access on {when} UTC. \
             {spender} has spent its ${amount} for the month, so {model} cannot be called."
        )
    }

    fn spend_held(&self, cap: SpendCap) -> String {
        let (whose, amount, names) = (self.whose(), cap.amount, self.names());
        format!(
            "Requests in flight could use up {whose} monthly spend limit of ${amount} {names}. \
             Try again when they have finished."
        )
    }

    fn told(&self, cause: Cause, limit: Option<Limit>) -> String {
        let on = limit.map(|limit| format!(" on {}", self.unit(limit))).unwrap_or_default();
        let reason = match cause {
            Cause::Quota => format!("has reached its rate limit{on}"),
            Cause::Workspace => format!("has reached its workspace rate limit{on}"),
            Cause::Acceleration => format!("has reached its maximum usage increase rate{on}"),
            Cause::Concurrency => "takes no more concurrent requests".to_owned(),
            Cause::Spend => "has reached a spend limit".to_owned(),
            Cause::TooLarge => format!("finds this request too large for its rate limit{on}"),
            Cause::Overloaded => "is overloaded".to_owned(),
            Cause::Unknown => "is refusing requests without saying why".to_owned(),
        };
        format!("The upstream {reason} {}.", self.names())
    }

    fn crowded(&self, why: &str) -> String {
        format!("This request cannot be sent within the allowed wait: {why} {}.", self.names())
    }

    fn whose(&self) -> String {
        match self.scope {
            Scope::Workspace => format!("workspace {}'s", self.subject.workspace),
            Scope::Organization => "your organization's".to_owned(),
            Scope::Upstream => "the upstream's".to_owned(),
        }
    }

    fn names(&self) -> String {
        format!("(org: {}, model: {})", self.subject.org, self.subject.model)
    }

    fn per_minute(&self, meter: Meter, count: u64) -> String {
        format!("{} {}", grouped(count), self.unit(meter.into()))
    }

    fn unit(&self, limit: Limit) -> &'static str {
        match limit {
            Limit::Rpm => "requests per minute",
            Limit::Itpm if self.subject.fast => "fast mode input tokens per minute",
            Limit::Itpm => "input tokens per minute",
            Limit::Otpm if self.subject.fast => "fast mode output tokens per minute",
            Limit::Otpm => "output tokens per minute",
            Limit::Tpm => "tokens per minute",
            Limit::Other => "some other measure",
        }
    }
}

/// With commas between the thousands.
fn grouped(number: u64) -> String {
    match number {
        ..1_000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1_000), number % 1_000),
    }
}
