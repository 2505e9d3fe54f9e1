//! What the fleet's tasks in one process have in common.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::exchange::ReplicaName;
use super::link::Link;
use super::store::Store;
use crate::instance::Instance;

pub(super) struct Replica {
    pub instance: Arc<Instance>,
    pub link: Arc<Link>,
    pub store: Store,
    pub name: ReplicaName,
    /// For how long a replica that has fallen silent keeps its holds and its place in the count.
    pub lease: Duration,
    /// Notified when the store has lost something, because it may then lack usage too.
    pub store_lost_data: Notify,
    pub leaving: CancellationToken,
}

impl Replica {
    /// How often everything is brought up to date, idle or not. That is about 100 workspaces a second.
    pub fn sweep_period(&self) -> Duration {
        let workspaces = self.instance.identity.directory().workspaces.len() as u64;
        Duration::from_millis((workspaces * 10).clamp(1_000, 30_000))
    }

    pub fn describe_failure(&self, error: &anyhow::Error) -> String {
        format!("the store at {} fails: {error:#}", self.store.address)
    }
}
