//! The store through which replicas share limits, spend, overrides and usage: Valkey or Redis.
//!
//! This is the way there and the form of what lies there. What to say, and when, is the gate's.

pub mod exchange;
pub mod roll;
mod store;
pub mod usage;

use std::time::Duration;

pub use store::{Script, Store};

/// For how long a replica that has fallen silent keeps its holds and its place in the count.
pub const LEASE: Duration = Duration::from_secs(10);

/// The start of every key of `org`. The number is the format's version, and the braces keep the
/// keys on one shard.
fn prefix(org: &str) -> String {
    format!("dripgate:1:{{{org}}}")
}
