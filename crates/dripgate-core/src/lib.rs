//! The limit engine of dripgate. **Internal:** this crate offers no stable Rust API.
//!
//! A request passes a chain of limits (workspace, organization, upstream), all or none. The answer
//! is *admit*, *wait until T because of limit L*, or *never fits*. Nothing here reads a clock or
//! does I/O: the engine is given `now`, and returns decisions and its next deadline.

mod bucket;
mod chain;
mod engine;
mod fleet;
mod flight;
mod ids;
mod limits;
mod mean;
mod meter;
mod money;
mod policy;
mod queue;
mod request;
mod reservation;
mod snapshot;
mod spill;
mod time;
mod upstream;
mod verdict;
mod view;

pub use engine::{Engine, Link, SavedState};
pub use fleet::{Answer, Cell, Exchange, Owner, Reach, Report, Term};
pub use ids::{AccountId, FlowId, OrgId, PoolId, Ticket, UpstreamPoolId, WorkspaceId};
pub use meter::{Meter, PerMeter, Tokens};
pub use money::Money;
pub use policy::{
    Amount, BudgetPeriod, LaunchPolicy, Limits, OrgPolicy, PoolLimits, Priority, QueueLimits,
    RampPolicy, RateLimits, ScopeLimits, Share, SpendCap, WorkspacePolicy,
};
pub use request::{Admission, Certainty, Decision, Outcome, Request};
pub use reservation::Reservation;
pub use snapshot::{Level, Levels, Snapshot};
pub use time::{MINUTE, Time};
pub use upstream::{AttemptFailure, ReadAt, Throttle};
pub use verdict::{Cause, Limit, Obstacle, Origin, Rule, ScopeKind, Verdict};
pub use view::{BucketView, FlowView, RampView, TallyView, UpstreamPoolView};
