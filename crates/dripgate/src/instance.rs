//! One running gateway or emulator, as its parts: who may call, the pacer, the accounts and the
//! observers. Each part owns its state. Only what must change several of them at once is here.

use std::sync::Arc;
use std::time::Duration;

use dripgate_config::{Config, Role};
use dripgate_pacer::{Change, Mode, Outcome, OverrideChanges, Pacer, SpendLimitChanges, Workspace};
use dripgate_wire::error::{ApiError, Speaker};
use dripgate_wire::failure::FailureCause;
use dripgate_wire::request::ScanCache;
use parking_lot::Mutex;

use crate::accounting::Accounting;
use crate::clock::Clock;
use crate::identity::{Directory, Identity, Principal, UnlistedKeyMeans};
use crate::ledger::Receipt;
use crate::live_pacer::LivePacer;
use crate::managed::{Entry, Merged, Setting};
use crate::ownership::NewObjects;
use crate::record::{Observer, Record};
use crate::server::caller::Keys;
use crate::server::{Response, reply};

const SAVE_EVERY: Duration = Duration::from_secs(1);

pub struct Instance {
    pub role: Role,
    /// In whose words errors are given.
    pub speaker: Speaker,
    pub identity: Identity,
    pub pacer: LivePacer,
    pub accounting: Accounting,
    pub new_objects: NewObjects,
    pub scan_cache: ScanCache,
    pub observers: Vec<Arc<dyn Observer>>,
    /// The Admin API changes one managed setting at a time, since each change starts from the last.
    pub admin_turn: tokio::sync::Mutex<()>,
    /// Whoever merges managed settings holds this, so that all parts get them in the same order.
    merging: Mutex<()>,
}

impl Instance {
    pub fn open(
        config: Config,
        role: Role,
        clock: Clock,
        observers: Vec<Arc<dyn Observer>>,
    ) -> anyhow::Result<Arc<Instance>> {
        let (mode, speaker, unlisted_key_means) = match role {
            Role::Gateway => (Mode::Gateway, Speaker::Gateway, UnlistedKeyMeans::UpstreamAccount),
            Role::Emulator => (Mode::Provider, Speaker::Provider, UnlistedKeyMeans::Organization),
        };
        let (accounting, contents) = Accounting::open(&config, role, clock.calendar_now())?;
        let mut pacer = Pacer::new(mode, rand::random(), contents.recovered);
        // The other half is for the bodies that are being read or sent.
        pacer.set_queue_bytes(config.max_body_memory as u64 / 2);
        let pacer = LivePacer::new(clock, pacer);
        let identity = Identity::new(unlisted_key_means, configure(&pacer, config, None));
        let instance = Instance {
            role,
            speaker,
            identity,
            pacer,
            accounting,
            new_objects: NewObjects::default(),
            scan_cache: ScanCache::new(rand::random()),
            observers,
            admin_turn: tokio::sync::Mutex::default(),
            merging: Mutex::default(),
        };
        instance.put_in_force(&contents.managed);
        instance.keep_requiring_keys(contents.has_had_keys && role == Role::Gateway);
        Ok(Arc::new(instance))
    }

    pub fn clock(&self) -> &Clock {
        &self.pacer.clock
    }

    /// The configuration that is in force.
    pub fn config(&self) -> Arc<Config> {
        self.identity.directory().config.clone()
    }

    pub fn identify(&self, keys: Keys) -> Result<Principal, ApiError> {
        self.identity.identify(keys, &self.pacer)
    }

    /// Puts another configuration in force. Levels, waiting requests and open streams are kept.
    /// A gateway that has required keys goes on requiring them, even if `config` has none left.
    pub fn reload(&self, mut config: Config) {
        config.requires_keys |= self.config().requires_keys;
        self.accounting.set_has_had_keys(config.requires_keys);
        let directory = configure(&self.pacer, config, Some(&self.identity.directory()));
        self.identity.replace(directory);
    }

    /// Requires keys although the file has none, if an earlier run did or some have been issued. Only
    /// `require_keys = false` opens such a gateway. Call this before anything else can reload.
    pub fn keep_requiring_keys(&self, has_had_keys: bool) {
        let config = self.config();
        let had_keys = has_had_keys || self.identity.managed.read().issued_keys().next().is_some();
        if had_keys && !config.requires_keys && config.require_keys_in_file.is_none() {
            tracing::warn!(
                "the file has no keys, but this gateway has had some, so it takes only keys that \
                 have been issued; `require_keys = false` opens it to every caller"
            );
            self.reload(Config { requires_keys: true, ..Config::clone(&config) });
        } else {
            self.accounting.set_has_had_keys(config.requires_keys);
        }
    }

    /// Puts in force those of `entries` that outrank what is known, and hands them to the ledger.
    /// Returns whether any of them was outranked itself.
    pub fn merge_managed(&self, entries: &[Entry]) -> bool {
        let _merging = self.merging.lock();
        let outcomes = self.put_in_force(entries);
        let is_new =
            |&(_, outcome): &(_, &Merged)| matches!(outcome, Merged::Added | Merged::Replaced);
        let new = entries.iter().zip(&outcomes).filter(is_new);
        self.accounting.set_managed(new.map(|(entry, _)| entry.clone()).collect());
        outcomes.contains(&Merged::Outranked)
    }

    fn put_in_force(&self, entries: &[Entry]) -> Vec<Merged> {
        let mut outcomes = Vec::new();
        let mut limits = SpendLimitChanges::new();
        let mut affects_callers = false;
        for entry in entries {
            let outcome = self.identity.managed.write().merge(entry);
            outcomes.push(outcome);
            match (&entry.setting, outcome) {
                (_, Merged::Same | Merged::Outranked) => {}
                // No request can be waiting under a key that has just been issued.
                (Setting::Key(key), Merged::Added) if key.is_issued => {}
                (Setting::Key(_), _) => affects_callers = true,
                (Setting::SpendLimit(limit), _) => {
                    limits.insert(limit.key(&entry.org), limit.in_force());
                }
            }
        }
        if !limits.is_empty() {
            self.pacer.with(|pacer, now| pacer.apply(now, &Change::SetSpendLimits(&limits)));
        }
        if affects_callers {
            self.identity.note_change();
        }
        outcomes
    }

    /// Puts overrides in force here, in the ledger and in the fleet. It all happens under the pacer's
    /// lock, so that each of them gets changes in the order in which they took effect.
    pub fn set_overrides(&self, changes: &OverrideChanges) -> Receipt {
        self.pacer.with(|pacer, now| {
            pacer.apply(now, &Change::SetOverrides(changes));
            let shared = self.pacer.fleet().and_then(|fleet| fleet.share_overrides(changes));
            self.accounting.set_overrides(changes).and_store(shared)
        })
    }

    /// Fills an organization's buckets, and forgets its ramp, spend, prompt cache, overrides and spend
    /// limits.
    pub fn reset_organization(&self, org: &Arc<str>) -> Receipt {
        let _merging = self.merging.lock();
        self.identity.managed.write().forget_limits(org);
        self.pacer.with(|pacer, now| {
            pacer.apply(now, &Change::ResetOrganization(org));
            self.accounting.forget(org)
        })
    }

    /// Ends a request that meets no limit, with its reply or with an error of our own.
    pub fn answer_without_pacing(
        &self,
        mut record: Record,
        answer: Result<Response, ApiError>,
    ) -> Response {
        let mut response = answer.unwrap_or_else(|error| {
            record.protocol.error_reply(&error, record.id(), self.speaker).map(reply::whole)
        });
        record.answered(response.status(), response.headers_mut());
        record.outcome = Outcome::of_status(response.status());
        let is_error = record.outcome != Outcome::Served;
        record.failure = match record.upstream {
            Some(_) => is_error.then(|| FailureCause::of_upstream_status(response.status())),
            None => FailureCause::of_own_status(response.status()),
        };
        self.report(&mut record);
        response
    }

    /// Counts in the ledger that a request of `workspace` has passed without being metered.
    pub fn count_unmetered(&self, workspace: &Arc<Workspace>) {
        let entry = self.pacer.with(|pacer, now| pacer.unmetered_entry(now, workspace));
        // The entry holds no money, so the reply need not wait for it.
        drop(self.accounting.record(vec![entry], true));
    }

    /// Tells the observers of a request that has ended.
    pub fn report(&self, record: &mut Record) {
        record.duration = self.clock().now() - record.arrived;
        // Observers read the id as a field, so it is made up now if the request has none yet.
        record.id();
        for observer in &self.observers {
            observer.ended(record);
        }
        if let Some(trace) = record.trace.take() {
            trace.end(record);
        }
    }

    /// Saves the state each second. It never returns.
    pub async fn keep_saving(&self) {
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            self.clock().follow_machine();
            self.save();
        }
    }

    /// Saves the state for the last time. Fails if the ledger is left without some usage.
    pub async fn close(&self) -> anyhow::Result<()> {
        self.save();
        match self.accounting.ledger() {
            Some(ledger) => ledger.close().await,
            None => Ok(()),
        }
    }

    fn save(&self) {
        let lead = self.clock().lead();
        let prune_at = self.clock().time_for_pruning();
        // The state is handed over under the lock, so that a reset cannot come in between.
        let overflowed = self.pacer.with(|pacer, now| {
            pacer.set_clock_lead(now, lead);
            self.accounting.save(pacer.maintain(now), prune_at);
            pacer.take_overflowed_workspaces()
        });
        for workspace in overflowed {
            tracing::warn!(
                "workspace {}/{} has reached its `max_users` of {}, so new users count as one shared user",
                workspace.org_name,
                workspace.name(),
                workspace.settings.max_users,
            );
        }
    }
}

fn configure(pacer: &LivePacer, config: Config, previous: Option<&Directory>) -> Directory {
    let settings = config.pacer_settings();
    let registered = pacer.with(|pacer, now| pacer.apply(now, &Change::Replace(&settings)));
    Directory::new(config, settings.catalog, registered, previous)
}
