//! Traffic in virtual time. **Internal:** this crate offers no stable Rust API.
//!
//! A provider runs the same engine as the emulator, and a gateway runs the real pacer. Between them
//! passes only what passes on the wire: levels as the headers round them, and refusals as text.

mod caps;
mod client;
mod fault;
mod gateway;
mod grid;
mod headers;
mod journal;
mod provider;
mod rejection;
mod report;
pub mod scenario;
mod setup;
mod timeline;
pub mod traffic;
mod world;

pub use client::{Advice, Strategy};
pub use fault::{Fault, FaultPeriod, Flaw, Maintenance, PlannedMaintenance};
pub use journal::{Explanation, GatewayRefusal, Happened, JournalEntry};
pub use report::{CapUsage, PoolUsage, QuotaUsed, Report, WorkspaceReport};
pub use setup::{Balancer, ProviderSetup, Setup, Timing, USUAL_MODEL, WorkspaceSetup};
pub use timeline::{CHARTED_WORKSPACES, CallCounts, RampShares, TimeBin, Timeline};
pub use traffic::{Arrival, Call, Workers};
pub use world::{Simulation, run};
