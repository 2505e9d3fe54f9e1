//! The pacer of dripgate. **Internal:** this crate offers no stable Rust API.
//!
//! The engine in `dripgate-core` knows scopes and pools by number, and requests by their tokens. The
//! [`Pacer`] puts everything around it that the gateway, the emulator and the simulator have in
//! common: names and settings, the prompt cache, prices, and a request's life from its arrival to its
//! charge. Like the engine, it reads no clock and does no I/O, so a simulation runs the very code
//! that serves.
//!
//! A host [opens](Pacer::open) and [submits](Pacer::submit) each request, reports what the reply
//! shows, and [finishes](Pacer::finish) it with an [`Ending`]. Settings change only through
//! [`Pacer::apply`].

mod accounts;
mod allowed_models;
mod batch;
mod calendar;
mod eligibility;
mod history;
mod members;
mod named_limits;
mod overrides;
mod pacer;
mod periods;
mod policies;
mod registry;
mod request;
mod route;
mod routes;
mod settings;
mod spend_limits;
mod stored;
mod survey;
mod threads;
mod upstream_health;
mod usage;

pub use batch::{BatchDraft, BatchUsage, HeldBatch, UserHold};
pub use calendar::{CalendarPeriod, Day, Month, time_of, timestamp};
pub use eligibility::Unservable;
pub use history::{AttemptRecord, Ending, History, Outcome};
pub use members::{MemberName, WorkspaceMember};
pub use named_limits::NamedLimits;
pub use overrides::{LimitKey, OverrideChanges, Overrides};
pub use pacer::{Change, Mode, Pacer, ReplyProgress, Settlement, Standing, Step};
pub use periods::Periods;
pub use policies::Policies;
pub use registry::{Registry, Workspace};
pub use request::{Caller, CallerKey, CredentialId, ModelRequest, PacedRequest, tokens_of};
pub use route::Route;
pub use settings::{
    OrgSettings, Organization, Quota, Settings, USUAL_MAX_USERS, UpstreamId, UpstreamSettings,
    WorkspaceSettings,
};
pub use spend_limits::{SpendLimit, SpendLimitChanges, SpendLimitKey, SpendScope};
pub use stored::{Recovered, RecoveredSpend, Spent, StateKey, StateOwner};
pub use survey::{FlowSurvey, OrgSurvey, Survey, UpstreamPoolSurvey, WorkspaceSurvey};
pub use upstream_health::UpstreamHealth;
pub use usage::{UsageEntry, UsageKey, UsageTotals};
