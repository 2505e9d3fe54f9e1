//! The gate as one replica of a fleet: the tasks that talk to the store, and what they share with
//! the requests.

mod courier;
mod health;
mod roll_call;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use dripgate_core::{Engine, OrgId, Outcome, Ticket, Time};
use dripgate_wire::error::ApiError;
use http::StatusCode;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::courier::Courier;
pub use self::health::FleetStatus;
use self::health::Health;
use self::roll_call::RollCall;
use super::state::State;
use super::{Gate, Route, Tenant};
use crate::fleet::exchange::Identity;
use crate::fleet::usage::Publisher;
use crate::fleet::{LEASE, Store};
use crate::ledger::{OverrideChanges, Receipt};
use dripgate_config::OnStoreFailure;

/// The fleet's part of the gate's state.
#[derive(Default)]
pub(super) struct Outbox {
    orgs: HashMap<OrgId, Errand>,
    roll_call: Errand,
    /// Those that the store does not have yet.
    overrides: OverrideChanges,
    health: Health,
}

/// The way to one of the tasks.
#[derive(Default)]
struct Errand {
    wake: Arc<Notify>,
    /// Dropped once its next call to the store is over.
    receipts: Vec<oneshot::Sender<()>>,
    is_cut_off: bool,
}

/// What the tasks have in common.
struct Fleet {
    gate: Arc<Gate>,
    store: Store,
    identity: Identity,
    /// The store has lost something, so it may lack usage too.
    has_forgotten: Notify,
    leaving: CancellationToken,
    tasks: TaskTracker,
}

/// A gate's place in its fleet.
pub struct Membership(Arc<Fleet>);

impl Gate {
    /// Joins the fleet of the configuration's `shared_state`, if it has one.
    pub async fn join_fleet(self: &Arc<Gate>) -> anyhow::Result<Option<Membership>> {
        let address = self.directory().config.shared_state.clone();
        let (Some(address), Some(ledger)) = (address, &self.ledger) else { return Ok(None) };
        let run = format!("{:016x}", rand::random::<u64>()).into();
        let fleet = Arc::new(Fleet {
            gate: self.clone(),
            store: Store::open(&address).await?,
            identity: Identity { replica: ledger.replica.clone(), run },
            has_forgotten: Notify::new(),
            leaving: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        self.locked(|state, _| state.fleet = Some(Box::default()));
        let mut roll_call = RollCall::new(fleet.clone());
        roll_call
            .answer(LEASE)
            .await
            .with_context(|| format!("cannot use the `shared_state` at {address}"))?;
        fleet.enlist_orgs();
        fleet.tasks.spawn(roll_call.run());
        fleet.tasks.spawn(fleet.clone().follow_reloads());
        let publisher = Publisher::new(ledger.path.clone(), ledger.replica.clone());
        fleet.tasks.spawn(fleet.clone().publish_usage(publisher));
        Ok(Some(Membership(fleet)))
    }

    /// `None` without `shared_state`.
    pub fn fleet_status(&self) -> Option<FleetStatus> {
        self.locked(|state, _| Some(state.fleet.as_ref()?.health.status()))
    }

    /// Turns a request away if it would have to be served without the store, and may not be.
    pub(super) fn require_store(&self, tenant: &Tenant) -> Result<(), ApiError> {
        let is_cut_off = |state: &mut State, _| {
            let (org, outbox) = (state.roster.orgs[tenant.row].id, state.fleet.as_ref());
            outbox.and_then(|outbox| outbox.orgs.get(&org)).is_some_and(|errand| errand.is_cut_off)
        };
        if tenant.config.on_store_failure == OnStoreFailure::Share || !self.locked(is_cut_off) {
            return Ok(());
        }
        let message = "The store that holds this gateway's limits is not available.";
        let (retry_after, should_retry) = (Some(Duration::from_secs(1)), Some(true));
        Err(ApiError {
            retry_after,
            should_retry,
            ..ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
        })
    }
}

impl Membership {
    /// Tells the store what it still lacks, and gives up this replica's share.
    pub async fn leave(self) {
        self.0.leaving.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.leaving.cancel();
    }
}

impl Outbox {
    pub fn wake_couriers(&self, engine: &mut Engine) {
        while let Some(org) = engine.poll_touched() {
            self.orgs.get(&org).inspect(|errand| errand.wake.notify_one());
        }
    }

    pub fn share_overrides(&mut self, changes: &OverrideChanges) -> Receipt {
        self.overrides.extend(changes.clone());
        self.roll_call.receipt()
    }
}

impl Errand {
    fn receipt(&mut self) -> Receipt {
        if self.is_cut_off {
            return Receipt::default();
        }
        let (done, receipt) = oneshot::channel();
        self.receipts.push(done);
        self.wake.notify_one();
        receipt.into()
    }
}

impl State {
    /// Near a limit, the receipt waits for the store: the caller's next request may go to another
    /// replica, which must know of this one.
    pub(super) fn settle(
        &mut self,
        now: Time,
        (route, ticket): (&Route, Ticket),
        outcome: &Outcome,
    ) -> Receipt {
        let outbox = self.fleet.as_mut();
        let was_tight = outbox.is_some() && self.engine.is_tight(now, route.flow);
        self.engine.settle(now, ticket, outcome);
        let outbox = outbox.filter(|_| was_tight || self.engine.is_tight(now, route.flow));
        let errand =
            outbox.and_then(|outbox| outbox.orgs.get_mut(&self.roster.orgs[route.tenant.row].id));
        errand.map(Errand::receipt).unwrap_or_default()
    }

    fn outbox(&mut self) -> &mut Outbox {
        self.fleet.get_or_insert_default()
    }
}

impl Fleet {
    /// How often everything is brought up to date, idle or not: about 100 workspaces a second.
    fn sweep_period(&self) -> Duration {
        let workspaces = self.gate.directory().tenants.len() as u64;
        Duration::from_millis((workspaces * 10).clamp(1_000, 30_000))
    }

    /// Gives a courier to each organization that has none.
    fn enlist_orgs(self: &Arc<Fleet>) {
        self.gate.locked(|state, _| {
            for row in 0..state.roster.orgs.len() {
                let org = state.roster.orgs[row].id;
                if !state.outbox().orgs.contains_key(&org) {
                    self.tasks.spawn(Courier::new(self.clone(), state, row).run());
                }
            }
        });
    }

    async fn follow_reloads(self: Arc<Fleet>) {
        let mut reloaded = self.gate.reloaded.subscribe();
        while let Some(Ok(())) = self.leaving.run_until_cancelled(reloaded.changed()).await {
            self.enlist_orgs();
        }
    }

    /// A failure is made good by the next round, and the other tasks report the store's state.
    async fn publish_usage(self: Arc<Fleet>, mut publisher: Publisher) {
        loop {
            let is_last = self.leaving.is_cancelled();
            if let Err(error) = publisher.publish(&self.store, self.gate.clock.now()).await {
                tracing::debug!("cannot publish usage: {error:#}");
            }
            if is_last {
                return;
            }
            tokio::select! {
                () = self.has_forgotten.notified() => publisher.start_over(),
                () = self.leaving.cancelled() => {}
                () = tokio::time::sleep(self.sweep_period()) => {}
            }
        }
    }
}
