//! Everything that changes, behind the gate's one lock.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use dripgate_core::{Decision, Engine, Link, QueueLimits, SavedState, Ticket, Time};
use dripgate_wire::cache::PromptCache;
use dripgate_wire::error::ApiError;
use slotmap::SecondaryMap;
use tokio::sync::oneshot;

use super::accounts::Accounts;
use super::fleet::Outbox;
use super::roster::Roster;
use super::routes::Routes;
use super::seats::{MOST_SEATS, Seat, Seats};
use super::{Caller, Directory, Tenant};
use crate::ledger::{Recovered, StateKey};
use dripgate_config::{Config, KeyDigest, Role};

/// Half of the memory for request bodies, so that a full queue still lets urgent requests be read.
const QUEUE: QueueLimits = QueueLimits { requests: 20_000, bytes: 512 << 20 };
const CACHE_ENTRIES: usize = 400_000;

pub(super) struct State {
    role: Role,
    pub engine: Engine,
    pub cache: PromptCache,
    pub roster: Roster,
    pub accounts: Accounts,
    pub routes: Routes,
    /// `None` without `shared_state`.
    pub fleet: Option<Box<Outbox>>,
    seats: Seats,
    /// The emulator's organizations for keys that it was not told of, by seat.
    pub guests: Vec<Arc<Tenant>>,
    waiters: SecondaryMap<Ticket, oneshot::Sender<Decision>>,
    /// The deadline for which the timer sleeps.
    armed: Time,
    /// What the ledger held at start-up, until its route is first used.
    past: HashMap<StateKey, SavedState>,
}

impl State {
    pub fn new(role: Role, past: Recovered) -> State {
        State {
            role,
            engine: Engine::new(rand::random(), QUEUE),
            cache: PromptCache::new(CACHE_ENTRIES),
            roster: Roster::new(role, past.spend, past.overrides),
            accounts: Accounts::default(),
            routes: Routes::default(),
            fleet: None,
            seats: Seats::default(),
            guests: Vec::new(),
            waiters: SecondaryMap::new(),
            armed: Time::NEVER,
            past: past.state,
        }
    }

    pub fn configure(&mut self, now: Time, config: Config) -> Directory {
        let config = Arc::new(config);
        let mut tenants = Vec::new();
        for (index, org) in config.orgs.iter().enumerate() {
            let row = self.roster.row(&mut self.engine, &org.name);
            tenants.extend(self.roster.enrol(&mut self.engine, now, row, (&config, index)));
        }
        Directory::new(config, tenants)
    }

    /// Sets a caller apart by `key`: as an account at the upstream, or as an emulated organization.
    pub fn seat(&mut self, now: Time, caller: Caller, key: KeyDigest) -> Result<Caller, ApiError> {
        let (seat, is_new) = self.seats.take(now, key).ok_or_else(|| ApiError {
            message: format!("More than {MOST_SEATS} different keys have requests in flight."),
            ..ApiError::overloaded()
        })?;
        if is_new {
            self.accounts.clear_seat(&mut self.engine, seat.number);
            self.routes.table.retain(|&(_, holder, ..), _| holder != Some(seat.number));
        }
        let tenant = match self.role {
            Role::Gateway => caller.tenant,
            Role::Emulator => self.guest(now, &seat, is_new, &caller.tenant),
        };
        Ok(Caller { tenant, seat: Some(seat), ..caller })
    }

    /// An organization for `seat`, with the settings of `model`.
    fn guest(&mut self, now: Time, seat: &Seat, is_new: bool, model: &Tenant) -> Arc<Tenant> {
        let name = || format!("org-{:016x}", seat.key.prefix());
        let row = match self.guests.get(seat.number).cloned() {
            Some(last) if is_new => {
                self.reset(now, &last);
                self.roster.rename(last.row, &name());
                last.row
            }
            Some(own) if Arc::ptr_eq(&own.config, &model.config) => return own,
            Some(outdated) => outdated.row,
            None => self.roster.row(&mut self.engine, &name()),
        };
        let (org, workspace) = model.place;
        let tenants = self.roster.enrol(&mut self.engine, now, row, (&model.config, org));
        match self.guests.get_mut(seat.number) {
            Some(place) => *place = tenants[workspace].clone(),
            None => self.guests.push(tenants[workspace].clone()),
        }
        tenants[workspace].clone()
    }

    pub fn reset(&mut self, now: Time, tenant: &Tenant) {
        self.roster.clear_overrides(&mut self.engine, now, tenant.row);
        let org = &mut self.roster.orgs[tenant.row];
        org.resets += 1;
        self.engine.reset_org(now, org.id);
        self.routes.table.retain(|_, route| route.tenant.row != tenant.row);
        self.past.retain(|key, _| key.owner != tenant.org);
    }

    pub fn restore(&mut self, now: Time, key: &StateKey, link: Link) {
        if let Some(memory) = self.past.remove(key) {
            self.engine.restore(now, link, &memory);
        }
    }

    /// The state of every link that has been used since the last call.
    pub fn changes(&mut self, now: Time) -> Vec<(StateKey, SavedState)> {
        let changed = mem::take(&mut self.routes.changed);
        changed.iter().for_each(|route| route.is_changed.store(false, Ordering::Relaxed));
        let links: HashMap<_, _> = changed.iter().flat_map(|route| route.links()).collect();
        let memories = links.into_iter().map(|(key, link)| (key, self.engine.remember(now, link)));
        let blank = SavedState { at: now, ..SavedState::default() };
        memories.filter(|(_, memory)| *memory != blank).collect()
    }

    /// Where the decision on a waiting request will arrive.
    pub fn wait_for(&mut self, ticket: Ticket) -> oneshot::Receiver<Decision> {
        let (sender, receiver) = oneshot::channel();
        self.waiters.insert(ticket, sender);
        receiver
    }

    pub fn withdraw(&mut self, now: Time, ticket: Ticket) {
        self.waiters.remove(ticket);
        self.engine.withdraw(now, ticket);
    }

    /// Hands out the decisions that are due, and says whether the timer sleeps too long.
    pub fn release_waiters(&mut self, now: Time) -> bool {
        while let Some((ticket, decision)) = self.engine.poll(now) {
            // If its caller has just left, the pass withdraws it.
            if let Some(waiter) = self.waiters.remove(ticket) {
                let _ = waiter.send(decision);
            }
        }
        let next = self.engine.next_deadline().unwrap_or(Time::NEVER);
        let is_sooner = next < self.armed;
        self.armed = self.armed.min(next);
        is_sooner
    }

    /// The deadline for which the timer is to sleep.
    pub fn arm(&mut self, now: Time) -> Time {
        self.armed = Time::NEVER;
        self.release_waiters(now);
        self.armed
    }
}
