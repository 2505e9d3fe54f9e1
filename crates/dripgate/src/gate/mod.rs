//! The gate: the engine on a real clock, with names, keys, waiting callers and a ledger around it.
//!
//! The gateway and the emulator both [identify](Gate::identify) a caller and [submit](Gate::submit)
//! the call. The [`Pass`] that they get settles exactly once, also when it is dropped.

mod accounts;
mod call;
mod directory;
mod fleet;
mod overrides;
mod pass;
mod quotas;
mod record;
mod roster;
mod routes;
mod seats;
mod settlement;
mod spill;
mod state;
pub mod survey;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use dripgate_core::Time;
use dripgate_wire::error::ApiError;
use dripgate_wire::refusal::Speaker;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use call::Call;
pub use directory::{Caller, Directory, Tenant, workspace_id};
pub use fleet::{FleetStatus, Membership};
pub use pass::Pass;
pub use quotas::Quota;
pub use record::{Observer, Record};
pub use routes::Route;
use state::State;

use crate::clock::Clock;
use crate::ledger::{InMemoryUsage, Ledger, Receipt};
use crate::server::caller::Keys;
use dripgate_config::{Config, Role};

const MISSING_KEY: &str = "x-api-key header is required";
const INVALID_KEY: &str = "invalid x-api-key";
const SAVE_EVERY: Duration = Duration::from_secs(1);

pub struct Gate {
    pub clock: Clock,
    pub role: Role,
    /// `None` without a configuration file.
    pub ledger: Option<Ledger>,
    /// What an emulator has in its place.
    scratch: Option<InMemoryUsage>,
    directory: ArcSwap<Directory>,
    state: Mutex<State>,
    observers: Vec<Arc<dyn Observer>>,
    /// The engine's next deadline has come closer.
    hurry: Notify,
    reloaded: watch::Sender<()>,
}

impl Gate {
    pub fn open(
        config: Config,
        role: Role,
        clock: Clock,
        observers: Vec<Arc<dyn Observer>>,
    ) -> anyhow::Result<Arc<Gate>> {
        let now = clock.now();
        let opened = config.data_dir.as_deref().map(|dir| Ledger::open(dir, role, now));
        let (ledger, past) = opened.transpose()?.unzip();
        let scratch = (ledger.is_none() && role == Role::Emulator).then(InMemoryUsage::default);
        let mut state = State::new(role, past.unwrap_or_default());
        let directory = ArcSwap::from_pointee(state.configure(now, config));
        let (state, hurry, reloaded) = (state.into(), Notify::new(), watch::Sender::new(()));
        Ok(Arc::new(Gate {
            clock,
            role,
            ledger,
            scratch,
            directory,
            state,
            observers,
            hurry,
            reloaded,
        }))
    }

    pub fn directory(&self) -> arc_swap::Guard<Arc<Directory>> {
        self.directory.load()
    }

    pub fn speaker(&self) -> Speaker {
        match self.role {
            Role::Gateway => Speaker::Gateway,
            Role::Emulator => Speaker::Provider,
        }
    }

    /// Puts another configuration in force. Levels, waiters and open streams are kept.
    pub fn reload(&self, config: Config) {
        self.locked(|state, now| self.directory.store(state.configure(now, config).into()));
        self.reloaded.send_replace(());
    }

    /// The workspace of whoever presents `keys`.
    pub fn identify(&self, keys: Keys) -> Result<Caller, ApiError> {
        let key = keys.into_iter().flatten().next();
        let unknown = || {
            let message = if key.is_some() { INVALID_KEY } else { MISSING_KEY };
            ApiError::new(StatusCode::UNAUTHORIZED, message)
        };
        let tenant = self.directory().find(keys).ok_or_else(unknown)?.clone();
        let needs_seat = match self.role {
            Role::Gateway => tenant.forwards_credentials(),
            Role::Emulator => tenant.settings().keys.is_empty(),
        };
        let caller = Caller { tenant, keys, seat: None, location: None };
        match (needs_seat, key) {
            (false, _) => Ok(caller),
            (true, Some(key)) => self.locked(|state, now| state.seat(now, caller, key)),
            (true, None) if self.role == Role::Emulator => Err(unknown()),
            // Its upstream may need no credential, or one that we do not know.
            (true, None) => Ok(caller),
        }
    }

    /// A key that is revoked also stops its requests that were still uploading or waiting.
    fn recheck(&self, caller: &Caller) -> Result<(), ApiError> {
        let directory = self.directory();
        let is_current = Arc::ptr_eq(&directory.config, &caller.tenant.config);
        match is_current || directory.find(caller.keys).is_some() {
            true => Ok(()),
            false => Err(ApiError::new(StatusCode::UNAUTHORIZED, INVALID_KEY)),
        }
    }

    /// Fills the buckets of a tenant's organization, and forgets its ramp, spend, cache and
    /// overrides.
    pub fn reset(&self, tenant: &Tenant) -> Receipt {
        self.locked(|state, now| {
            state.reset(now, tenant);
            self.scratch.iter().for_each(|scratch| scratch.forget(&tenant.org));
            self.ledger.as_ref().map(|ledger| ledger.forget(tenant.org.clone())).unwrap_or_default()
        })
    }

    /// The number of requests in the queue.
    pub fn waiting(&self) -> usize {
        self.locked(|state, _| state.engine.waiting())
    }

    /// Tells the observers of a request that has ended.
    pub fn report(&self, record: &mut Record) {
        record.duration = self.clock.now() - record.arrived;
        record.id();
        self.observers.iter().for_each(|observer| observer.ended(record));
    }

    /// Wakes waiters when their time has come, and saves the state each second. It never returns.
    pub async fn keep_time(&self) {
        let wake_waiters = async {
            loop {
                let deadline = self.locked(|state, now| state.arm(now));
                tokio::select! {
                    () = self.clock.sleep_until(deadline), if deadline < Time::NEVER => {}
                    () = self.hurry.notified() => {}
                }
            }
        };
        let save = async {
            loop {
                tokio::time::sleep(SAVE_EVERY).await;
                self.clock.catch_up();
                self.save();
            }
        };
        tokio::join!(wake_waiters, save);
    }

    /// Saves the state for the last time.
    pub async fn close(&self) {
        self.save();
        if let Some(ledger) = &self.ledger {
            ledger.close().await;
        }
    }

    fn save(&self) {
        self.locked(|state, now| {
            state.roster.turn_months(&mut state.engine, now);
            // Taken also with no ledger, or the list of changed routes would only grow.
            let changes = state.changes(now);
            if let Some(ledger) = &self.ledger {
                ledger.save(now, changes);
            }
        });
    }

    /// Every use of the engine goes through here, since any of them may let a waiter go.
    fn locked<T>(&self, work: impl FnOnce(&mut State, Time) -> T) -> T {
        let state = &mut *self.state.lock();
        // Read under the lock, so that the engine never sees time run backward.
        let now = self.clock.now();
        let result = work(state, now);
        if state.release_waiters(now) {
            self.hurry.notify_one();
        }
        if let Some(outbox) = &state.fleet {
            outbox.wake_couriers(&mut state.engine);
        }
        result
    }
}
