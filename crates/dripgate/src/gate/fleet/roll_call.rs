//! Keeps this replica in the fleet's count, and its overrides equal to the fleet's.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::Time;
use tokio::time::{Instant, sleep};

use super::Fleet;
use crate::fleet::LEASE;
use crate::fleet::roll::{self, Call, LEDGER_VERSION, Roll};
use crate::gate::state::State;
use crate::ledger::{OverrideChanges, Overrides};

const EVERY: Duration = Duration::from_millis(500);

pub(super) struct RollCall {
    fleet: Arc<Fleet>,
    /// That of this replica's overrides.
    version: u64,
    is_listed: bool,
    has_twin: bool,
    /// Until then, the store may not have heard from every replica.
    count_unsure_until: Instant,
}

impl RollCall {
    pub fn new(fleet: Arc<Fleet>) -> RollCall {
        // A new replica has nothing to give an empty store, and must not outrank those that have.
        let version = if fleet.gate.overrides().is_empty() { 0 } else { LEDGER_VERSION };
        RollCall {
            fleet,
            version,
            is_listed: false,
            has_twin: false,
            count_unsure_until: Instant::now(),
        }
    }

    pub async fn run(mut self) {
        let fleet = self.fleet.clone();
        let wake = fleet.gate.locked(|state, _| state.outbox().roll_call.wake.clone());
        let mut lease = LEASE;
        while !lease.is_zero() {
            tokio::select! {
                () = wake.notified() => {}
                () = sleep(EVERY) => {}
                () = fleet.leaving.cancelled() => lease = Duration::ZERO,
            }
            let outcome = self.answer(lease).await;
            fleet.gate.locked(|state, _| {
                let (outbox, address) = (state.outbox(), &fleet.store.address);
                match outcome {
                    Ok(()) => outbox.health.recover(&mut outbox.roll_call),
                    Err(error) => {
                        let cause = format!("the store at {address} fails: {error:#}");
                        outbox.health.fail(&mut outbox.roll_call, cause);
                    }
                }
            });
        }
    }

    pub async fn answer(&mut self, lease: Duration) -> anyhow::Result<()> {
        let fleet = self.fleet.clone();
        let (changes, _receipts) = fleet.gate.locked(|state, _| {
            let outbox = state.outbox();
            (outbox.overrides.clone(), mem::take(&mut outbox.roll_call.receipts))
        });
        let call = Call {
            identity: &fleet.identity,
            lease,
            version: self.version,
            all: None,
            changes: &changes,
        };
        let mut roll = roll::answer(&fleet.store, &call).await?;
        fleet.gate.locked(|state, _| self.count(state, &roll));
        if roll.version < self.version {
            let all = fleet.gate.overrides();
            roll = roll::answer(&fleet.store, &Call { all: Some(&all), ..call }).await?;
        }
        self.version = roll.version;
        fleet.gate.locked(|state, now| {
            state.outbox().overrides.retain(|key, figure| changes.get(key) != Some(figure));
            roll.overrides.inspect(|theirs| self.adopt(state, now, theirs));
        });
        Ok(())
    }

    fn count(&mut self, state: &mut State, roll: &Roll) {
        let was_listed = mem::replace(&mut self.is_listed, true);
        match &roll.previous_run {
            None if was_listed => {
                self.count_unsure_until = Instant::now() + LEASE;
                self.fleet.has_forgotten.notify_one();
            }
            Some(run) if was_listed && **run != *self.fleet.identity.run && !self.has_twin => {
                self.has_twin = true;
                tracing::error!(
                    "another replica has a copy of this one's ledger, so their holds and spend \
                     overwrite each other; give it an empty `data_dir`"
                );
            }
            _ => {}
        }
        let known = &mut state.outbox().health.replicas;
        let is_sure = Instant::now() >= self.count_unsure_until;
        *known = if is_sure { roll.replicas } else { roll.replicas.max(*known) };
    }

    /// Takes on the store's overrides, but for those that have been changed here since.
    fn adopt(&self, state: &mut State, now: Time, theirs: &Overrides) {
        let own = &state.roster.overrides;
        let differing =
            own.keys().chain(theirs.keys()).filter(|&key| own.get(key) != theirs.get(key));
        let mut changes: OverrideChanges =
            differing.map(|key| (key.clone(), theirs.get(key).copied())).collect();
        changes.retain(|key, _| !state.outbox().overrides.contains_key(key));
        drop(self.fleet.gate.change_overrides(state, now, changes));
    }
}
