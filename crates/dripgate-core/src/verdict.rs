//! Why a request was held back: the rule in its way, and the verdict that names it.

use std::fmt;
use std::time::Duration;

use crate::meter::Meter;
use crate::policy::SpendCap;
use crate::time::{MINUTE_MICROS, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Quota,
    Workspace,
    Key,
    User,
    Acceleration,
    Concurrency,
    Reservation,
    Spend,
    TooLarge,
    Overloaded,
    Unknown,
}

impl Cause {
    pub const ALL: [Cause; 11] = [
        Cause::Quota,
        Cause::Workspace,
        Cause::Key,
        Cause::User,
        Cause::Acceleration,
        Cause::Concurrency,
        Cause::Reservation,
        Cause::Spend,
        Cause::TooLarge,
        Cause::Overloaded,
        Cause::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Cause::Quota => "quota",
            Cause::Workspace => "workspace",
            Cause::Key => "key",
            Cause::User => "user",
            Cause::Acceleration => "acceleration",
            Cause::Concurrency => "concurrency",
            Cause::Reservation => "reservation",
            Cause::Spend => "spend",
            Cause::TooLarge => "too_large",
            Cause::Overloaded => "overloaded",
            Cause::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Rpm,
    Itpm,
    Otpm,
    /// Input and output combined.
    Tpm,
    /// A named limit that we do not model.
    Other,
}

impl Limit {
    pub const ALL: [Limit; 5] = [Limit::Rpm, Limit::Itpm, Limit::Otpm, Limit::Tpm, Limit::Other];

    pub fn name(self) -> &'static str {
        match self {
            Limit::Rpm => "rpm",
            Limit::Itpm => "itpm",
            Limit::Otpm => "otpm",
            Limit::Tpm => "tpm",
            Limit::Other => "other",
        }
    }

    pub(crate) fn meter(self) -> Option<Meter> {
        Meter::ALL.into_iter().find(|&meter| Limit::from(meter) == self)
    }
}

impl From<Meter> for Limit {
    fn from(meter: Meter) -> Limit {
        match meter {
            Meter::Requests => Limit::Rpm,
            Meter::Input | Meter::TotalInput => Limit::Itpm,
            Meter::Output => Limit::Otpm,
        }
    }
}

/// Whether the gateway or the upstream held the request back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Gateway,
    Upstream,
}

impl Origin {
    pub fn name(self) -> &'static str {
        match self {
            Origin::Gateway => "gateway",
            Origin::Upstream => "upstream",
        }
    }
}

/// What tells apart the cases of one cause that call for different advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// The spend cap, the concurrency cap or the ramp is one that the operator has set.
    Configured,
    /// The spend cap is not spent, but what is left of it is held.
    Held,
    /// The rate limit is zero.
    ZeroLimit,
    QueueFull,
}

impl Detail {
    pub const ALL: [Detail; 4] =
        [Detail::Configured, Detail::Held, Detail::ZeroLimit, Detail::QueueFull];

    pub fn name(self) -> &'static str {
        match self {
            Detail::Configured => "configured",
            Detail::Held => "held",
            Detail::ZeroLimit => "zero_limit",
            Detail::QueueFull => "queue_full",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Verdict {
    pub cause: Cause,
    pub limit: Option<Limit>,
    pub origin: Origin,
    /// For a reservation, the `max_tokens` that recent replies would have fitted in.
    pub enough: Option<u64>,
    /// The `dripgate-verdict` header leaves this out, because the error's message says it.
    pub detail: Option<Detail>,
}

impl Verdict {
    /// Reads a `dripgate-verdict` value. Keys that a later version may add are skipped.
    pub fn parse(text: &str) -> Option<Verdict> {
        let pairs = text.split(',').filter_map(|pair| pair.trim().split_once('='));
        let value = |key| pairs.clone().find(|&(name, _)| name == key).map(|(_, value)| value);
        let cause = value("cause")?;
        let limit = value("limit");
        let origin = value("origin")?;
        Some(Verdict {
            cause: Cause::ALL.into_iter().find(|known| known.name() == cause)?,
            limit: Limit::ALL.into_iter().find(|known| Some(known.name()) == limit),
            origin: [Origin::Gateway, Origin::Upstream].into_iter().find(|o| o.name() == origin)?,
            enough: value("max_tokens").and_then(|tokens| tokens.parse().ok()),
            detail: None,
        })
    }
}

/// The value of the `dripgate-verdict` header.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cause={}", self.cause.name())?;
        if let Some(limit) = self.limit {
            write!(f, ", limit={}", limit.name())?;
        }
        write!(f, ", origin={}", self.origin.name())?;
        self.enough.map_or(Ok(()), |enough| write!(f, ", max_tokens={enough}"))
    }
}

/// Whose limit it is. The kinds sort from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ScopeKind {
    User,
    Key,
    Workspace,
    Organization,
    Upstream,
}

impl ScopeKind {
    /// Whether several workspaces pass limits of this kind. Such limits are shared out by the fair
    /// queue and keep headroom for urgent traffic. Any other limit holds up only its own workspace.
    pub fn is_shared(self) -> bool {
        match self {
            ScopeKind::User | ScopeKind::Key | ScopeKind::Workspace => false,
            ScopeKind::Organization | ScopeKind::Upstream => true,
        }
    }

    /// Whether this is a key or a user, whose limits hold up nobody else in its workspace.
    pub fn is_member(self) -> bool {
        matches!(self, ScopeKind::User | ScopeKind::Key)
    }

    pub fn name(self) -> &'static str {
        match self {
            ScopeKind::User => "user",
            ScopeKind::Key => "key",
            ScopeKind::Workspace => "workspace",
            ScopeKind::Organization => "organization",
            ScopeKind::Upstream => "upstream",
        }
    }
}

/// The limit that is in a request's way, with the numbers that a refusal quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The bucket holds too little.
    Rate {
        meter: Meter,
        per_minute: u64,
    },
    /// As `Rate`, for the limit of the upstream's own workspace.
    UpstreamWorkspace {
        meter: Meter,
        per_minute: u64,
    },
    /// As `Rate`, for an input quota of which `reserved` is held for `max_tokens`.
    Reserving {
        limit: Limit,
        per_minute: u64,
        reserved: u64,
        enough: Option<u64>,
    },
    /// No wait can make room for this request.
    NeverFits {
        meter: Meter,
        per_minute: u64,
    },
    /// This minute's allowance is used; the next minute allows `next`.
    Ramp {
        meter: Meter,
        allowed: u64,
        next: u64,
    },
    Concurrency {
        cap: u32,
    },
    /// The cap is spent until `resets`.
    SpendCap {
        cap: SpendCap,
        resets: Time,
    },
    /// The requests in flight could spend what is left under the cap.
    SpendHeld {
        cap: SpendCap,
    },
    /// The upstream said to wait, for a reason that no mirrored bucket shows.
    UpstreamSaid {
        cause: Cause,
        limit: Option<Limit>,
    },
    QueueFull,
}

/// How the pacer knows of an obstacle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The operator has set the limit.
    Configured,
    /// The upstream has shown the limit, in headers or in a 429.
    Shown,
    /// The limit is inferred, and the upstream has just borne it out with a 429.
    ConfirmedGuess,
    /// The limit is inferred. It may delay a request, but never refuses one.
    UnconfirmedGuess,
}

impl Basis {
    pub fn is_guess(self) -> bool {
        matches!(self, Basis::ConfirmedGuess | Basis::UnconfirmedGuess)
    }
}

/// What stands in a request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Obstacle {
    pub scope: ScopeKind,
    pub rule: Rule,
    /// When the obstacle clears. It is `None` if that takes another request's end, or never happens.
    pub until: Option<Time>,
    pub basis: Basis,
}

impl Obstacle {
    pub const fn configured(scope: ScopeKind, rule: Rule, until: Option<Time>) -> Obstacle {
        Obstacle { scope, rule, until, basis: Basis::Configured }
    }

    /// Whether no wait can clear the obstacle.
    pub fn is_final(&self) -> bool {
        matches!(self.rule, Rule::NeverFits { .. } | Rule::SpendCap { .. })
    }

    pub fn wait(&self, now: Time) -> Option<Duration> {
        self.until.map(|until| until - now)
    }

    /// The earliest time at which it might clear. Reservations come back faster than refill does.
    pub(crate) fn earliest(&self) -> Option<Time> {
        let Rule::Reserving { per_minute, reserved, .. } = self.rule else { return self.until };
        let refill = reserved.saturating_mul(MINUTE_MICROS) / per_minute.max(1);
        Some(self.until? - Duration::from_micros(refill))
    }

    /// Whether this is the better obstacle to wait at. One that cannot refuse is always the better.
    pub(crate) fn clears_before(&self, other: &Obstacle) -> bool {
        let rank =
            |obstacle: &Obstacle| (obstacle.basis != Basis::UnconfirmedGuess, obstacle.earliest());
        rank(self) < rank(other)
    }

    pub fn verdict(&self) -> Verdict {
        let (cause, limit) = match self.rule {
            Rule::Rate { meter, .. } => {
                let cause = match self.scope {
                    ScopeKind::User => Cause::User,
                    ScopeKind::Key => Cause::Key,
                    ScopeKind::Workspace => Cause::Workspace,
                    ScopeKind::Organization | ScopeKind::Upstream => Cause::Quota,
                };
                (cause, Some(meter.into()))
            }
            Rule::UpstreamWorkspace { meter, .. } => (Cause::Workspace, Some(meter.into())),
            Rule::Reserving { limit, per_minute, reserved, enough }
                if reserved > per_minute / 2 =>
            {
                return Verdict {
                    cause: Cause::Reservation,
                    limit: Some(limit),
                    origin: Origin::Gateway,
                    enough,
                    detail: None,
                };
            }
            Rule::Reserving { limit, .. } => (Cause::Quota, Some(limit)),
            Rule::NeverFits { meter, .. } => (Cause::TooLarge, Some(meter.into())),
            Rule::Ramp { meter, .. } => (Cause::Acceleration, Some(meter.into())),
            Rule::Concurrency { .. } => (Cause::Concurrency, None),
            Rule::SpendCap { .. } | Rule::SpendHeld { .. } => (Cause::Spend, None),
            Rule::UpstreamSaid { cause, limit } => (cause, limit),
            Rule::QueueFull => (Cause::Overloaded, None),
        };
        Verdict { cause, limit, origin: Origin::Gateway, enough: None, detail: self.detail() }
    }

    fn detail(&self) -> Option<Detail> {
        match self.rule {
            Rule::SpendHeld { .. } => Some(Detail::Held),
            Rule::NeverFits { per_minute: 0, .. } => Some(Detail::ZeroLimit),
            Rule::QueueFull => Some(Detail::QueueFull),
            Rule::SpendCap { cap, .. } if !cap.set_by_tier => Some(Detail::Configured),
            Rule::Concurrency { .. } | Rule::Ramp { .. } if self.scope != ScopeKind::Upstream => {
                Some(Detail::Configured)
            }
            _ => None,
        }
    }
}

/// Of the obstacles in a request's way, the one that holds it longest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Longest(pub Option<Obstacle>);

impl Longest {
    pub fn of(first: Option<Obstacle>, second: Option<Obstacle>) -> Option<Obstacle> {
        let mut found = Longest(first);
        if let Some(second) = second {
            found.add(second);
        }
        found.0
    }

    pub fn add(&mut self, new: Obstacle) {
        // Of several caps that are spent, the caller must hear of the one that returns last.
        let rank = |obstacle: &Obstacle| match obstacle.rule {
            Rule::SpendCap { resets, .. } => (true, Some(resets)),
            _ => (obstacle.is_final(), obstacle.until),
        };
        if self.0.is_none_or(|old| rank(&new) > rank(&old)) {
            self.0 = Some(new);
        }
    }

    /// Adds `rule` if it is in the way until some time.
    pub fn add_wait(&mut self, scope: ScopeKind, rule: Rule, until: Option<Time>) {
        if until.is_some() {
            self.add(Obstacle::configured(scope, rule, until));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_reads_back() {
        for cause in Cause::ALL {
            for limit in Limit::ALL.map(Some).into_iter().chain([None]) {
                for (origin, enough) in [(Origin::Gateway, Some(512)), (Origin::Upstream, None)] {
                    let verdict = Verdict { cause, limit, origin, enough, detail: None };
                    assert_eq!(Verdict::parse(&verdict.to_string()), Some(verdict));
                }
            }
        }
    }

    #[test]
    fn a_verdict_needs_a_known_cause_and_an_origin() {
        assert!(Verdict::parse("origin=gateway,later=1,cause=spend").is_some());
        for text in ["", "cause=quota", "cause=gremlins, origin=gateway"] {
            assert_eq!(Verdict::parse(text), None);
        }
    }
}
