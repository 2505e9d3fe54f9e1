//! This process as one replica of a fleet, which shares limits, spend, settings and usage through
//! Valkey or Redis.
//!
//! `store`, `exchange`, `check_in`, `usage` and `alerts` are the way to the store and the form of what lies
//! there. `org_sync`, `heartbeat`, `managed_sync`, `object_sync`, `key_refresh` and `usage_publisher` are
//! the tasks that decide what to say and when, `link` is how requests reach those tasks, and `membership`
//! starts and stops them. Before that, `restore` gives a ledger back what only the store still has.

mod alert_call;
mod alerts;
mod check_in;
pub mod exchange;
mod heartbeat;
mod key_refresh;
mod keys;
mod link;
mod managed_sync;
mod membership;
mod object_sync;
mod org_sync;
mod replica;
mod restore;
mod store;
mod usage;
mod usage_publisher;

pub use alert_call::{AlertsAnswer, AlertsCall};
pub use alerts::SharedAlerts;
pub use membership::Membership;
pub use restore::restore_ledger;
pub use store::{Script, Store};
pub use usage::add_usage_of_other_replicas;
