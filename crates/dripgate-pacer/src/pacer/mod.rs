//! The pacer: its parts, its settings, and what a host may read of it.
//!
//! `life` follows a request from its arrival, and `charge` ends it. `batches` does both for message
//! batches, and `standing` reads the limits and the spend of one scope.

mod batches;
mod charge;
mod life;
mod standing;

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_core::{Engine, Meter, PerMeter, QueueLimits, SavedState, ScopeId, Time};
use dripgate_wire::cache::PromptCache;

pub use self::charge::Settlement;
pub use self::life::{ReplyProgress, Step};
pub use self::standing::Standing;
use crate::accounts::AccountKey;
use crate::batch::HeldBatch;
use crate::eligibility::Eligibility;
use crate::members::{MemberName, WorkspaceMember};
use crate::overrides::OverrideChanges;
use crate::registry::{Registry, Workspace};
use crate::request::CredentialId;
use crate::routes::{Parts, Routes};
use crate::settings::{Organization, Quota, Settings, UpstreamId, UpstreamSettings};
use crate::spend_limits::SpendLimitChanges;
use crate::stored::{Recovered, StateKey};
use crate::survey::Survey;
use crate::threads::Threads;
use crate::upstream_health::{UpstreamHealth, UpstreamResults};

/// The index of the prompt cache holds at most this many entries.
const CACHE_ENTRIES: usize = 400_000;
/// An exchange reports this many members that have no request, so that it stays short.
const MEMBERS_PER_EXCHANGE: usize = 128;

/// Which side of the API the pacer is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Token counts are estimates, requests wait by priority, and they go to upstreams.
    Gateway,
    /// Token counts are exact, and the host itself generates the replies.
    Provider,
}

/// Every change of settings, whether it comes from the file, the Admin API or a fleet.
#[derive(Debug)]
pub enum Change<'a> {
    /// Puts a whole configuration in force. Levels, waiting requests and open streams are kept.
    Replace(&'a Settings),
    /// Adds or changes one organization and the workspaces that are listed with it.
    SetOrganization(&'a Organization),
    /// Frees an organization. It has no effect while the organization has a request.
    RemoveOrganization(&'a str),
    /// Fills an organization's buckets, and forgets its ramp, spend, prompt cache and threads, and the
    /// limits that were set while running.
    ResetOrganization(&'a str),
    SetOverrides(&'a OverrideChanges),
    SetSpendLimits(&'a SpendLimitChanges),
    /// Takes on the limits that an upstream's own Admin API gives for one of its quotas.
    PublishLimits {
        upstream: &'a UpstreamSettings,
        quota: Quota<'a>,
        limits: PerMeter<Option<u64>>,
    },
    /// Forgets what was learned of a caller's own credential, which has no request.
    ForgetCredential(CredentialId),
}

#[derive(Debug)]
pub struct Pacer {
    mode: Mode,
    engine: Engine,
    registry: Registry,
    routes: Routes,
    cache: PromptCache,
    eligibility: Eligibility,
    threads: Threads,
    upstream_results: UpstreamResults,
    /// The unfinished batches, by their ids.
    batch_holds: HashMap<String, Arc<HeldBatch>>,
}

impl Pacer {
    /// A pacer with no settings yet. `seed` fixes the jitter of retries.
    pub fn new(mode: Mode, seed: u64, recovered: Recovered) -> Pacer {
        Pacer {
            mode,
            engine: Engine::new(seed, QueueLimits::default()),
            registry: Registry::new(mode == Mode::Gateway, recovered.spend, recovered.overrides),
            routes: Routes::new(recovered.state),
            cache: PromptCache::new(CACHE_ENTRIES),
            eligibility: Eligibility::default(),
            threads: Threads::default(),
            upstream_results: UpstreamResults::default(),
            batch_holds: HashMap::new(),
        }
    }

    /// Puts a change in force at once. Returns the workspaces that it lists, in its order.
    pub fn apply(&mut self, now: Time, change: &Change) -> Vec<Arc<Workspace>> {
        let parts = &mut Parts { engine: &mut self.engine, registry: &mut self.registry, now };
        let mut listed = Vec::new();
        match *change {
            Change::Replace(settings) => {
                for org in &settings.orgs {
                    listed.extend(parts.registry.register(parts.engine, now, org));
                }
                self.routes.replace_settings(parts, settings, &listed);
                self.eligibility = Eligibility::default();
            }
            Change::SetOrganization(org) => {
                listed = parts.registry.register(parts.engine, now, org);
                for workspace in &listed {
                    self.routes.rebuild(parts, workspace);
                }
            }
            Change::RemoveOrganization(name) => {
                if let Some(org) = parts.registry.org_id(name)
                    && let Some(workspaces) = parts.registry.remove(parts.engine, org)
                {
                    self.routes.forget_organization(name, &workspaces);
                    self.batch_holds.retain(|_, batch| *batch.org != *name);
                }
            }
            Change::ResetOrganization(name) => {
                if let Some(org) = parts.registry.org_id(name) {
                    let workspaces = parts.registry.reset(parts.engine, now, org);
                    self.threads.forget_workspaces(&workspaces);
                    self.routes.forget_organization(name, &workspaces);
                }
            }
            Change::SetOverrides(changes) => {
                parts.registry.change_overrides(parts.engine, now, changes)
            }
            Change::SetSpendLimits(changes) => {
                parts.registry.change_spend_limits(parts.engine, now, changes)
            }
            Change::PublishLimits { upstream, quota, limits } => {
                self.routes.publish_limits(parts, upstream, quota, limits);
            }
            Change::ForgetCredential(credential) => {
                self.routes.forget_credential(parts.engine, credential)
            }
        }
        listed
    }

    /// Does what falls due with time alone, and returns the state that has changed since the last
    /// call. A host calls it about once a second, and stores the result if it has a ledger.
    pub fn maintain(&mut self, now: Time) -> Vec<(StateKey, SavedState)> {
        let orgs: Vec<ScopeId> = self.registry.organizations().map(|(id, _)| id).collect();
        for org in orgs {
            self.advance_calendar(now, org);
        }
        self.registry.members.release_reported(&mut self.engine, now);
        self.eligibility.forget_old(now);
        self.threads.forget_old(now);
        let parts = Parts { engine: &mut self.engine, registry: &mut self.registry, now };
        self.routes.take_unsaved(&parts)
    }

    /// Says how far the host's time is ahead of the calendar, as it is once the machine's clock has
    /// been set back. Periods and the minutes of usage follow the calendar.
    pub fn set_clock_lead(&mut self, now: Time, lead: std::time::Duration) {
        self.registry.set_clock_lead(&mut self.engine, now, lead);
    }

    /// Opens the next day, week and month for `org` if the open ones have ended.
    pub fn advance_calendar(&mut self, now: Time, org: ScopeId) {
        self.registry.advance_calendar(&mut self.engine, now, org);
    }

    /// The names of models that requests have asked for and the catalog lacks. Each comes once.
    pub fn take_unknown_models(&mut self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.routes.unreported_models)
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The engine, for a fleet's exchanges with its store.
    pub fn engine_for_fleet(&mut self) -> &mut Engine {
        &mut self.engine
    }

    /// Notes that a fleet's store may lack the spend of any member of `org`.
    pub fn report_members_again(&mut self, org: ScopeId) {
        self.registry.members.unreported.insert(org, Vec::new());
        for workspace in self.registry.workspaces_of(org) {
            self.registry.report_members_again(&workspace);
        }
    }

    /// Puts some of the members whose spend the store may lack into the next exchange about `org`.
    pub fn prepare_exchange(&mut self, now: Time, org: ScopeId) {
        self.registry.members.release_reported(&mut self.engine, now);
        let Some(unreported) = self.registry.members.unreported.get_mut(&org) else { return };
        let some = unreported.split_off(unreported.len().saturating_sub(MEMBERS_PER_EXCHANGE));
        unreported.shrink_to(2 * unreported.len());
        for WorkspaceMember { workspace, member } in some {
            self.exchange_member(now, workspace, member);
        }
    }

    /// Has the next exchange with a fleet's store bring a member up to date.
    pub fn exchange_member(&mut self, now: Time, workspace: ScopeId, member: MemberName) {
        let Some(workspace) = self.registry.workspace(workspace).cloned() else { return };
        let id = self.registry.acquire_member(&mut self.engine, now, &workspace, member);
        self.engine.exchange_member(id);
        self.registry.members.release(&mut self.engine, now, id);
    }

    /// Begins a survey that has no workspace yet.
    pub fn begin_survey(&self, now: Time) -> Survey {
        Survey::new(now, &self.engine)
    }

    /// Adds one workspace to `survey`, unless it has been freed.
    pub fn survey(&mut self, now: Time, workspace: ScopeId, survey: &mut Survey) {
        let Some(workspace) = self.registry.workspace(workspace).cloned() else { return };
        self.advance_calendar(now, workspace.org_id);
        survey.now = now;
        survey.add(
            &self.engine,
            &self.registry,
            &workspace,
            self.routes.of_workspace(workspace.id),
        );
    }

    /// Whether an upstream serves. `survey` must have all the workspaces that use it.
    pub fn upstream_health(&self, upstream: &UpstreamId, survey: &Survey) -> UpstreamHealth {
        let pools = survey.upstream_pools.values().filter(|pool| pool.upstream.id == *upstream);
        let overdue =
            pools.filter_map(|pool| pool.view.overdue).max_by_key(|overdue| overdue.count);
        self.upstream_results.health(survey.now, upstream, overdue)
    }

    /// Sets the memory that the bodies of waiting requests may hold together.
    pub fn set_queue_bytes(&mut self, bytes: u64) {
        self.engine.set_queue_bytes(bytes);
    }

    /// One limit of `quota`, summed over those of a workspace's upstreams where it is known.
    pub fn upstream_limit(
        &self,
        now: Time,
        workspace: &Workspace,
        quota: Quota,
        meter: Meter,
    ) -> Option<u64> {
        let limit_at = |upstream: &Arc<UpstreamSettings>| {
            let account = AccountKey { upstream: upstream.id.clone(), credential: None };
            let pool = self.routes.accounts.existing_pool(&account, &upstream.pool_name(quota));
            let learned =
                pool.and_then(|pool| self.engine.view_upstream_pool(now, pool).buckets[meter]);
            learned.map(|bucket| bucket.per_minute).or(upstream.configured_limits(quota).get(meter))
        };
        workspace.settings.upstreams.iter().filter_map(limit_at).reduce(u64::saturating_add)
    }
}
