//! Puts an obstacle into the API's words.
//!
//! Programs match on the provider's sentences, and one gateway may stand behind another, so both
//! speakers keep to the patterns that [`crate::classify`] reads.

mod batch;
#[cfg(test)]
mod tests;

use dripgate_core::{
    BudgetPeriod, Cause, Detail, Limit, Meter, Obstacle, Rule, ScopeKind, SpendCap, Time,
};
use http::StatusCode;

pub use self::batch::batch_refusal;
use crate::error::{ApiError, RAMP_CODE, Speaker, TIER_SPEND_CODE};
use crate::format::{grouped, time_span};
use crate::headers::timestamp;
use crate::model_list::ModelList;

/// Each of the gateway's refusals ends with this sentence, by which `explain` tells it from the provider's.
pub const GATEWAY_SIGNATURE: &str = "Refused by dripgate";
const ZERO_LIMIT: &str = "The limit is set to zero";

/// Whose request is refused, and by whom.
#[derive(Clone, Copy, Debug)]
pub struct RefusalContext<'a> {
    pub org: &'a str,
    pub workspace: &'a str,
    /// This is the key's name. It is empty where callers need no key.
    pub key: &'a str,
    /// This is empty for the user that stands for all who have no limits of their own.
    pub user: &'a str,
    pub model: &'a str,
    pub fast: bool,
    pub speaker: Speaker,
}

/// Words the answer to a request that `obstacle` keeps out.
pub fn refusal(obstacle: &Obstacle, now: Time, context: &RefusalContext) -> ApiError {
    let wording = Wording { context, scope: obstacle.scope };
    let is_gateway = context.speaker == Speaker::Gateway;
    let retryable = |message: String| ApiError {
        retry_after: obstacle.wait(now),
        should_retry: Some(true),
        ..ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
    };
    let permanent = |message: String| ApiError {
        should_retry: Some(false),
        ..ApiError::new(StatusCode::TOO_MANY_REQUESTS, message)
    };
    let mut error = match obstacle.rule {
        Rule::Rate { meter, per_minute } => retryable(wording.rate(meter, per_minute)),
        Rule::UpstreamWorkspace { meter, per_minute } => {
            retryable(wording.upstream_workspace(meter, per_minute))
        }
        Rule::Reserving { limit, per_minute, reserved, enough } => {
            retryable(wording.reserving(limit, per_minute, reserved, enough))
        }
        Rule::NeverFits { meter, per_minute } => permanent(wording.never_fits(meter, per_minute)),
        Rule::Ramp { meter, allowed, next } => {
            ApiError { code: Some(RAMP_CODE), ..retryable(wording.ramp(meter, allowed, next)) }
        }
        Rule::Concurrency { cap } => ApiError {
            // The real API never says when a slot will be free.
            retry_after: if is_gateway { obstacle.wait(now) } else { None },
            ..retryable(wording.concurrency(cap))
        },
        Rule::SpendCap { cap, resets } => {
            let (status, code) = if cap.set_by_tier {
                (StatusCode::TOO_MANY_REQUESTS, Some(TIER_SPEND_CODE))
            } else {
                (StatusCode::BAD_REQUEST, None)
            };
            // There is no `retry-after`, because an SDK would sleep until next month.
            let should_retry = is_gateway.then_some(false);
            ApiError {
                code,
                should_retry,
                ..ApiError::new(status, wording.spent(cap, now, resets))
            }
        }
        Rule::SpendHeld { cap } => retryable(wording.spend_held(cap)),
        Rule::UpstreamSaid { cause, limit } => {
            let message = wording.upstream_said(cause, limit);
            match cause {
                Cause::Overloaded if !is_gateway => ApiError::overloaded(),
                Cause::Overloaded => {
                    ApiError { message, retry_after: obstacle.wait(now), ..ApiError::overloaded() }
                }
                Cause::TooLarge => permanent(message),
                _ => retryable(message),
            }
        }
        Rule::QueueFull => retryable(wording.queue_full()),
    };
    if obstacle.scope.is_member() && !matches!(obstacle.rule, Rule::SpendCap { .. }) {
        // A name comes last, since its text must not be taken for the cause.
        error.message += &format!(" The limit is that of {}.", context.name_of(obstacle.scope));
        if let Some(wait) = obstacle.wait(now) {
            error.message += &format!(" It has room again in {}.", time_span(wait));
        }
    }
    context.signed(error)
}

/// Reads the verdict's detail back from the `message` of one of the gateway's refusals.
pub fn detail_in(message: &str) -> Option<Detail> {
    let is_upstreams = message.contains("the upstream's");
    let phrases = [
        ("Requests in flight could use up", Some(Detail::Held)),
        (ZERO_LIMIT, Some(Detail::ZeroLimit)),
        ("the queue is full", Some(Detail::QueueFull)),
        ("You have reached your specified", Some(Detail::Configured)),
        ("Number of concurrent requests", (!is_upstreams).then_some(Detail::Configured)),
        ("maximum usage increase rate for", (!is_upstreams).then_some(Detail::Configured)),
    ];
    phrases.into_iter().find(|(phrase, _)| message.contains(phrase))?.1
}

/// Words the answer to a request for a `model` that the `allowed` models of a scope leave out. The
/// request names no model if it leaves its fallbacks to the server.
pub fn model_refusal(
    scope: ScopeKind,
    model: Option<&str>,
    allowed: &ModelList,
    context: &RefusalContext,
) -> ApiError {
    let asked = match model {
        Some(name) => format!("The model {:?} is not allowed", format!("{name:.200}")),
        None => "Fallbacks that the server chooses are not allowed".to_owned(),
    };
    let message = format!("{asked} for {}. Allowed: {allowed}.", context.name_of(scope));
    let error = ApiError::new(StatusCode::FORBIDDEN, message);
    context.signed(ApiError { should_retry: Some(false), ..error })
}

impl RefusalContext<'_> {
    /// Ends the message with [`GATEWAY_SIGNATURE`], if it is the gateway that refuses.
    fn signed(&self, mut error: ApiError) -> ApiError {
        if self.speaker == Speaker::Gateway {
            error.message += &format!(" {GATEWAY_SIGNATURE}.");
        }
        error
    }

    /// Names a scope as it reads within a sentence.
    fn name_of(&self, scope: ScopeKind) -> String {
        let RefusalContext { org, workspace, key, user, .. } = self;
        match scope {
            ScopeKind::User if user.is_empty() => {
                format!("the shared user of workspace {workspace}")
            }
            ScopeKind::User => format!("user {user:?} of workspace {workspace}"),
            ScopeKind::Key => format!("key {key:?} of workspace {workspace}"),
            ScopeKind::Workspace => format!("workspace {workspace} of organization {org}"),
            ScopeKind::Organization => format!("organization {org}"),
            ScopeKind::Upstream => "the upstream account".to_owned(),
        }
    }
}

struct Wording<'a> {
    context: &'a RefusalContext<'a>,
    scope: ScopeKind,
}

impl Wording<'_> {
    fn rate(&self, meter: Meter, per_minute: u64) -> String {
        let advice = match self.scope {
            ScopeKind::Upstream => "It has no room within the allowed wait. Try again later.",
            _ => "The response headers show what is left. Try again later.",
        };
        format!("{} {advice}", self.exceeds(meter, per_minute))
    }

    fn never_fits(&self, meter: Meter, per_minute: u64) -> String {
        let exceeds = self.exceeds(meter, per_minute);
        if per_minute == 0 {
            return format!("{exceeds} {ZERO_LIMIT}, so waiting will not help.");
        }
        format!("{exceeds} It needs more than a whole minute allows, so waiting will not help.")
    }

    fn exceeds(&self, meter: Meter, per_minute: u64) -> String {
        let limit = match self.scope {
            ScopeKind::User | ScopeKind::Key => format!("{} rate limit", self.whose()),
            ScopeKind::Workspace => {
                format!("the rate limit you configured in workspace {}", self.context.workspace)
            }
            ScopeKind::Organization => "your rate limit".to_owned(),
            ScopeKind::Upstream => "the upstream's rate limit".to_owned(),
        };
        let rate = self.per_minute(meter, per_minute);
        let names = self.names();
        let note = if meter == Meter::TotalInput { " Cache reads count toward it." } else { "" };
        format!("This request would exceed {limit} of {rate} {names}.{note}")
    }

    /// This message names no workspace, because the upstream's name for it is not known.
    fn upstream_workspace(&self, meter: Meter, per_minute: u64) -> String {
        let rate = self.per_minute(meter, per_minute);
        let names = self.names();
        format!(
            "This request would exceed the upstream's workspace rate limit of {rate} {names}. \
             It has no room within the allowed wait. Try again later."
        )
    }

    fn reserving(&self, limit: Limit, quota: u64, reserved: u64, enough: Option<u64>) -> String {
        let quota = grouped(quota);
        let unit = self.unit(limit);
        let names = self.names();
        let advice = enough.map(|tokens| format!(" Recent replies fit in max_tokens {tokens}."));
        format!(
            "This request would exceed the upstream's rate limit of {quota} {unit} {names}. \
             It reserves max_tokens while a request runs, {} with this one.{}",
            grouped(reserved),
            advice.unwrap_or_default(),
        )
    }

    fn ramp(&self, meter: Meter, allowed: u64, next: u64) -> String {
        let whose = self.whose();
        let unit = self.unit(meter.into());
        let names = self.names();
        let allowed = grouped(allowed);
        let next = grouped(next);
        format!(
            "This request would exceed {whose} maximum usage increase rate for {unit} {names}. \
             Your current limit is {allowed} {unit}, and will increase to {next} at the next \
             minute boundary. Raise your traffic in smaller steps."
        )
    }

    fn concurrency(&self, cap: u32) -> String {
        let whose = self.whose();
        let cap = grouped(cap.into());
        let names = self.names();
        format!(
            "Number of concurrent requests across all models has exceeded {whose} limit. \
             It allows {cap} at a time {names}. Try again when one has finished."
        )
    }

    fn spent(&self, cap: SpendCap, now: Time, resets: Time) -> String {
        let limits = match self.scope {
            _ if cap.set_by_tier => {
                "API usage limits: your organization has crossed its monthly API usage threshold"
            }
            ScopeKind::Workspace => "specified workspace API usage limits",
            _ => "specified API usage limits",
        };
        let mut spender = self.context.name_of(self.scope);
        if let Some(first_letter) = spender.get_mut(..1) {
            first_letter.make_ascii_uppercase();
        }
        let when = timestamp(resets).strftime("%Y-%m-%d at %H:%M");
        let mut message = format!(
            "You have reached your {limits}. You will regain access on {when} UTC. \
             {spender} has spent its ${} for the {}, so {} cannot be called.",
            cap.amount,
            cap.period.noun(),
            self.context.model,
        );
        // The provider has only monthly caps of workspaces and organizations, and says no more.
        if self.scope.is_member() || cap.period != BudgetPeriod::Month {
            message += &format!(
                " The budget returns in {}. To go on sooner, ask your administrator to raise it.",
                time_span(resets - now)
            );
        }
        if self.scope == ScopeKind::User && self.context.user.is_empty() {
            message +=
                " Requests that name no user share it, and so do the users past `max_users`.";
        }
        message
    }

    fn spend_held(&self, cap: SpendCap) -> String {
        let whose = self.whose();
        let amount = cap.amount;
        let names = self.names();
        format!(
            "Requests in flight could use up {whose} {} spend limit of ${amount} {names}. \
             Batches in progress count too. Try again when they have finished.",
            cap.period.adjective()
        )
    }

    fn upstream_said(&self, cause: Cause, limit: Option<Limit>) -> String {
        let on = limit.map(|limit| format!(" on {}", self.unit(limit))).unwrap_or_default();
        let reason = match cause {
            Cause::Quota => format!("has reached its rate limit{on}"),
            Cause::Workspace => format!("has reached its workspace rate limit{on}"),
            Cause::Key => format!("has reached your key's rate limit{on}"),
            Cause::User => format!("has reached your user's rate limit{on}"),
            Cause::Acceleration => format!("has reached its maximum usage increase rate{on}"),
            Cause::Concurrency => "takes no more concurrent requests".to_owned(),
            Cause::Reservation => "has its quota reserved for max_tokens".to_owned(),
            Cause::Spend => "has reached a spend limit".to_owned(),
            Cause::TooLarge => format!("finds this request too large for its rate limit{on}"),
            Cause::Overloaded => "is overloaded".to_owned(),
            Cause::Unknown => "is refusing requests without saying why".to_owned(),
        };
        format!("The upstream {reason} {}.", self.names())
    }

    fn queue_full(&self) -> String {
        format!(
            "This request cannot be sent within the allowed wait: the queue is full {}.",
            self.names()
        )
    }

    fn whose(&self) -> String {
        match self.scope {
            ScopeKind::User => "your user's".to_owned(),
            ScopeKind::Key => "your key's".to_owned(),
            ScopeKind::Workspace => format!("workspace {}'s", self.context.workspace),
            ScopeKind::Organization => "your organization's".to_owned(),
            ScopeKind::Upstream => "the upstream's".to_owned(),
        }
    }

    fn names(&self) -> String {
        format!("(org: {}, model: {})", self.context.org, self.context.model)
    }

    fn per_minute(&self, meter: Meter, count: u64) -> String {
        format!("{} {}", grouped(count), self.unit(meter.into()))
    }

    fn unit(&self, limit: Limit) -> &'static str {
        match limit {
            Limit::Rpm => "requests per minute",
            Limit::Itpm if self.context.fast => "fast mode input tokens per minute",
            Limit::Itpm => "input tokens per minute",
            Limit::Otpm if self.context.fast => "fast mode output tokens per minute",
            Limit::Otpm => "output tokens per minute",
            Limit::Tpm => "tokens per minute",
            Limit::Other => "some other measure",
        }
    }
}
