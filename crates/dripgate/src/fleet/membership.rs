//! Joining and leaving a fleet.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::exchange::ReplicaName;
use super::heartbeat::Heartbeat;
use super::link::{Link, Task};
use super::org_sync::OrgSync;
use super::replica::Replica;
use super::store::Store;
use super::usage::Publisher;
use crate::instance::Instance;

/// This process's place in its fleet. Dropping it ends the fleet's tasks.
pub struct Membership {
    replica: Arc<Replica>,
    tasks: TaskTracker,
}

impl Membership {
    /// Joins the fleet of the configuration's `shared_state`, if it has one.
    pub async fn join(instance: &Arc<Instance>) -> anyhow::Result<Option<Membership>> {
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
        heartbeat
            .beat(replica.lease)
            .await
            .with_context(|| format!("cannot use the `shared_state` at {address}"))?;

        let tasks = TaskTracker::new();
        sync_new_organizations(&replica, &tasks);
        tasks.spawn(heartbeat.run());
        tasks.spawn(follow_reloads(replica.clone(), tasks.clone()));
        tasks.spawn(publish_usage(
            replica.clone(),
            Publisher::new(ledger.path.clone(), ledger.replica.clone()),
        ));
        Ok(Some(Membership { replica, tasks }))
    }

    /// Tells the store what it still lacks, and gives up this replica's share.
    pub async fn leave(self) {
        self.replica.leaving.cancel();
        self.tasks.close();
        self.tasks.wait().await;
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
        pacer.with(|pacer, _| pacer.engine_for_fleet().share(*org));
        // The first sweeps are spread out, so that thousands of organizations do not come at once.
        let first_sweep = replica.sweep_period().mul_f64(position as f64 / orgs.len() as f64);
        tasks.spawn(OrgSync::new(replica.clone(), *org, name, wake, first_sweep).run());
    }
}

async fn follow_reloads(replica: Arc<Replica>, tasks: TaskTracker) {
    let mut reloads = replica.instance.identity.watch_reloads();
    while let Some(Ok(())) = replica.leaving.run_until_cancelled(reloads.changed()).await {
        sync_new_organizations(&replica, &tasks);
    }
}

/// A failure is made good by the next round, and the other tasks report the store's state.
async fn publish_usage(replica: Arc<Replica>, mut publisher: Publisher) {
    loop {
        let is_last = replica.leaving.is_cancelled();
        if let Err(error) = publisher.publish(&replica.store, replica.instance.clock().now()).await
        {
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
