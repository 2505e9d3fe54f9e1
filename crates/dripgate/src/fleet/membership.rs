//! Joining and leaving a fleet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::alerts::SharedAlerts;
use super::exchange::ReplicaName;
use super::heartbeat::Heartbeat;
use super::key_refresh;
use super::link::{Link, Task};
use super::managed_sync::ManagedSync;
use super::object_sync::ObjectSync;
use super::org_sync::OrgSync;
use super::replica::Replica;
use super::store::Store;
use super::usage_publisher::Publisher;
use crate::objects::Objects;
use crate::supervisor::supervised;

/// Leaving takes a few calls, each within `store_timeout`, and some reads of the ledger. It gets this
/// long beyond the time for those calls.
const LEAVE_ALLOWANCE: Duration = Duration::from_secs(10);
const CALLS_TO_LEAVE: u32 = 3;

/// This process's place in its fleet. Dropping it ends the fleet's tasks.
pub struct Membership {
    replica: Arc<Replica>,
    tasks: TaskTracker,
}

impl Membership {
    /// Joins the fleet of the configuration's `shared_state`, if it has one.
    pub async fn join(objects: &Arc<Objects>) -> anyhow::Result<Option<Membership>> {
        let instance = &objects.instance;
        let config = instance.config();
        let Some(address) = &config.shared_state else { return Ok(None) };
        let Some(ledger) = instance.accounting.ledger() else { return Ok(None) };
        let replica = Arc::new(Replica {
            instance: instance.clone(),
            link: Arc::new(Link::default()),
            store: Store::open(address, config.store_timeout).await?,
            name: ReplicaName {
                replica: ledger.replica.clone(),
                run: format!("{:016x}", rand::random::<u64>()).into(),
            },
            lease: config.store_lease,
            store_lost_data: Notify::new(),
            leaving: CancellationToken::new(),
        });
        instance.pacer.link_to_fleet(replica.link.clone());
        let mut heartbeat = Heartbeat::new(replica.clone());
        let cannot = || format!("cannot use the `shared_state` at {address}");
        heartbeat.beat(replica.lease).await.with_context(cannot)?;
        let mut managed_sync = ManagedSync::new(replica.clone());
        managed_sync.catch_up().await.with_context(cannot)?;
        instance.keep_requiring_keys(false);
        let object_sync = ObjectSync::start(replica.clone(), objects.clone()).await;

        let tasks = TaskTracker::new();
        sync_new_organizations(&replica, &tasks);
        tasks.spawn(supervised("heartbeat", heartbeat.run()));
        tasks.spawn(supervised("managed sync", managed_sync.run()));
        tasks.spawn(supervised("object sync", object_sync.run()));
        tasks.spawn(supervised("key refresh", key_refresh::run(replica.clone())));
        tasks.spawn(supervised("fleet reload", follow_reloads(replica.clone(), tasks.clone())));
        let publisher = Publisher::new(ledger.path.clone(), ledger.replica.clone());
        tasks.spawn(supervised("usage publisher", publish_usage(replica.clone(), publisher)));
        Ok(Some(Membership { replica, tasks }))
    }

    pub fn shared_alerts(&self) -> SharedAlerts {
        SharedAlerts(self.replica.clone())
    }

    /// Tells the store what it still lacks, and gives up this replica's share.
    pub async fn leave(self) {
        self.replica.leaving.cancel();
        self.tasks.close();
        let store_timeout = self.replica.instance.config().store_timeout;
        let longest = store_timeout * CALLS_TO_LEAVE + LEAVE_ALLOWANCE;
        if tokio::time::timeout(longest, self.tasks.wait()).await.is_err() {
            tracing::warn!(
                "the store may lack the latest usage until this ledger is started again"
            );
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.replica.leaving.cancel();
    }
}

/// Starts a task for each organization that has none.
fn sync_new_organizations(replica: &Arc<Replica>, tasks: &TaskTracker) {
    let pacer = &replica.instance.pacer;
    let orgs: Vec<_> = pacer.with(|pacer, _| {
        pacer.registry().organizations().map(|(id, name)| (id, name.clone())).collect()
    });
    for (position, (org, name)) in orgs.iter().enumerate() {
        let Some(wake) = replica.link.add_task(Task::OrgSync(*org)) else { continue };
        pacer.with(|pacer, _| {
            pacer.engine_for_fleet().share(*org);
            pacer.report_members_again(*org);
        });
        // The first sweeps are spread out, so that thousands of organizations do not come at once.
        let first_sweep = replica.sweep_period().mul_f64(position as f64 / orgs.len() as f64);
        let sync = OrgSync::new(replica.clone(), *org, name, wake, first_sweep);
        tasks.spawn(supervised("organization sync", sync.run()));
    }
}

async fn follow_reloads(replica: Arc<Replica>, tasks: TaskTracker) {
    let mut reloads = replica.instance.identity.watch_changes();
    while let Some(Ok(())) = replica.leaving.run_until_cancelled(reloads.changed()).await {
        sync_new_organizations(&replica, &tasks);
    }
}

/// Publishes usage until the replica leaves. A failure is only a debug event, because the next round
/// makes it good and the other tasks report the store's state.
async fn publish_usage(replica: Arc<Replica>, mut publisher: Publisher) {
    loop {
        let is_last = replica.leaving.is_cancelled();
        let now = replica.instance.clock().calendar_now();
        if let Err(error) = publisher.publish(&replica.store, now, is_last).await {
            tracing::debug!("cannot publish usage: {error:#}");
        }
        if is_last {
            return;
        }
        tokio::select! {
            () = replica.store_lost_data.notified() => publisher.start_over(),
            () = replica.leaving.cancelled() => {}
            () = tokio::time::sleep(replica.sweep_period()) => {}
        }
    }
}
