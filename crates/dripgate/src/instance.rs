//! One running gateway or emulator, as its parts: who may call, the pacer, the accounts and the
//! observers. Each part owns its state. Only what must change several of them at once is here.

use std::sync::Arc;
use std::time::Duration;

use dripgate_config::{Config, Role};
use dripgate_pacer::{Change, Mode, Outcome, OverrideChanges, Pacer, Workspace};
use dripgate_wire::error::{ApiError, Speaker};

use crate::accounting::Accounting;
use crate::clock::Clock;
use crate::identity::{Directory, Identity, Principal, UnlistedKeyMeans};
use crate::ledger::Receipt;
use crate::live_pacer::LivePacer;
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
    pub observers: Vec<Arc<dyn Observer>>,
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
        let (accounting, recovered) = Accounting::open(&config, role)?;
        let pacer = LivePacer::new(clock, Pacer::new(mode, rand::random(), recovered));
        let identity = Identity::new(unlisted_key_means, configure(&pacer, config, None));
        Ok(Arc::new(Instance { role, speaker, identity, pacer, accounting, observers }))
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
        let directory = configure(&self.pacer, config, Some(&self.identity.directory()));
        self.identity.replace(directory);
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

    /// Fills an organization's buckets, and forgets its ramp, spend, prompt cache and overrides.
    pub fn reset_organization(&self, org: &Arc<str>) -> Receipt {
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
        record.id();
        for observer in &self.observers {
            observer.ended(record);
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
        self.pacer.with(|pacer, now| {
            pacer.set_clock_lead(now, lead);
            self.accounting.save(pacer.maintain(now), prune_at);
        });
    }
}

fn configure(pacer: &LivePacer, config: Config, previous: Option<&Directory>) -> Directory {
    let settings = config.pacer_settings();
    let registered = pacer.with(|pacer, now| pacer.apply(now, &Change::Replace(&settings)));
    Directory::new(config, settings.catalog, registered, previous)
}
