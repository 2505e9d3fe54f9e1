//! What can go wrong at a provider, and with a call.

use std::ops::Range;
use std::time::Duration;

/// A fault that a provider has for a part of the run.
#[derive(Clone, Debug)]
pub struct FaultPeriod {
    pub during: Range<Duration>,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Every request gets a 529.
    Overloaded,
    /// Every request gets a 429 that names no limit and no wait, with headers that show room.
    Bare429,
    /// Every request gets a 500.
    ServerError,
    /// Every request gets a 503.
    Unavailable,
    /// Every request gets a 401.
    CredentialRefused,
    /// Every request gets a 403 that does not blame the credential.
    Forbidden,
    /// Every request gets the error for a credit balance that is too low.
    OutOfMoney,
    /// Connections are refused at once.
    RefusesConnections,
    /// Attempts to connect get no answer, and time out.
    DropsConnections,
    /// Each connection is reset once its request has been written.
    Resets,
    /// Requests get no answer. Their connections are reset when the fault ends.
    Hangs,
    /// No more than this many requests may be in flight.
    ConcurrencyCap(u32),
    /// Every rate limit is this percentage of what it usually is.
    LimitsScaled { percent: u64 },
    /// Requests are served, but the headers show every bucket empty.
    ShowsEmptyBuckets,
    /// Requests are served, but the headers show a hundredth of each limit.
    ShowsTinyLimits,
    /// Requests are served, but every reply has the headers of the first in the period.
    ShowsStaleHeaders,
    /// Requests are served, but the `date` header is an hour ahead.
    ShowsWrongDate,
    /// Requests are served without limit headers.
    ShowsNoLimits,
}

impl Fault {
    /// Whether the provider serves nothing at all while it has this fault.
    pub fn is_outage(self) -> bool {
        match self {
            Fault::Overloaded
            | Fault::Bare429
            | Fault::ServerError
            | Fault::Unavailable
            | Fault::CredentialRefused
            | Fault::Forbidden
            | Fault::OutOfMoney
            | Fault::RefusesConnections
            | Fault::DropsConnections
            | Fault::Resets
            | Fault::Hangs => true,
            Fault::ConcurrencyCap(_)
            | Fault::LimitsScaled { .. }
            | Fault::ShowsEmptyBuckets
            | Fault::ShowsTinyLimits
            | Fault::ShowsStaleHeaders
            | Fault::ShowsWrongDate
            | Fault::ShowsNoLimits => false,
        }
    }
}

/// Why a call would fail even at a provider that is well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// It gets a 400.
    Invalid,
    /// It gets a 500.
    CausesServerError,
    /// It gets a 429 that names no limit, as a request with a throttled beta feature does.
    AlwaysThrottled,
    /// It gets a 429 that blames the input limit, with headers that show room.
    ThrottledForInput,
    /// Its attempts take turns: two get a 429 that blames the request limit, and the third a 400.
    ThrottledOrInvalid,
    /// Its caller hangs up after this long, and does not try again.
    Abandoned { after: Duration },
}

/// Something that is done to the gateways while they serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    /// The settings are put in force again, unchanged.
    Reload,
    /// New gateways take the new calls, while the old ones finish theirs. With a ledger, the new
    /// ones start from the state that the old ones saved.
    Restart { has_ledger: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct PlannedMaintenance {
    pub at: Duration,
    pub what: Maintenance,
}
