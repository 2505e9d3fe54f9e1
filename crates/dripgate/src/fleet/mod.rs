//! This process as one replica of a fleet, which shares limits, spend, overrides and usage through
//! Valkey or Redis.
//!
//! `store`, `exchange`, `members` and `usage` are the way to the store and the form of what lies
//! there. `org_sync` and `heartbeat` are the tasks that decide what to say and when, `link` is how
//! requests reach those tasks, and `membership` starts and stops them. Before that, `restore`
//! gives a ledger back what only the store still has.

pub mod exchange;
mod heartbeat;
mod keys;
mod link;
mod members;
mod membership;
mod org_sync;
mod replica;
mod restore;
mod store;
mod usage;

pub use membership::Membership;
pub use restore::restore_ledger;
pub use store::{Script, Store};
pub use usage::add_usage_of_other_replicas;
