//! The names of the engine's scopes and pools, and the settings and the month of each organization.
//!
//! A name keeps its id for as long as the process runs, also when a reload drops it. A workspace
//! that is removed and put back therefore gets no fresh burst and no fresh budget.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{BudgetPeriod, Engine, Money, PoolId, ScopeId, ScopeKind, ScopePolicy, Time};
use slotmap::SecondaryMap;

use crate::calendar::Month;
use crate::named_limits::NamedLimits;
use crate::overrides::{self, OverrideChanges, Overrides};
use crate::settings::{OrgSettings, Organization, WorkspaceSettings};
use crate::stored::{RecoveredSpend, StateKey, StateOwner};

/// A workspace with the settings that it had at one time. Its ids outlast those settings.
#[derive(Debug)]
pub struct Workspace {
    pub id: ScopeId,
    pub org_id: ScopeId,
    pub org_name: Arc<str>,
    pub settings: Arc<WorkspaceSettings>,
    pub org_settings: Arc<OrgSettings>,
}

impl Workspace {
    pub fn name(&self) -> &Arc<str> {
        &self.settings.name
    }
}

#[derive(Debug)]
pub struct Registry {
    /// A provider knows nothing of priorities, weights and launches, so an emulator ignores them.
    schedules: bool,
    org_ids: HashMap<Arc<str>, ScopeId>,
    orgs: SecondaryMap<ScopeId, OrgEntry>,
    workspaces: SecondaryMap<ScopeId, WorkspaceEntry>,
    pool_names: Vec<Arc<str>>,
    overrides: Overrides,
    /// This replica's spend in the months that are not open, from the ledger and from this run. A
    /// month gets its spend back when it is opened, as it is again if the clock is set back.
    closed_months: RecoveredSpend,
    /// How far the host's time is ahead of the calendar.
    clock_lead: Duration,
}

#[derive(Debug)]
struct OrgEntry {
    name: Arc<str>,
    settings: Arc<OrgSettings>,
    workspace_ids: HashMap<Arc<str>, ScopeId>,
    month: Month,
    month_ends: Time,
    resets: u64,
}

#[derive(Debug)]
struct WorkspaceEntry {
    name: Arc<str>,
    org: ScopeId,
    /// A workspace that only the ledger knows has no settings.
    current: Option<Arc<Workspace>>,
}

/// What hosts may read.
impl Registry {
    pub fn workspace_named(&self, org: &str, name: &str) -> Option<&Arc<Workspace>> {
        let org = &self.orgs[*self.org_ids.get(org)?];
        self.workspace(*org.workspace_ids.get(name)?)
    }

    /// The workspace with the settings that it has now.
    pub fn workspace(&self, id: ScopeId) -> Option<&Arc<Workspace>> {
        self.workspaces.get(id)?.current.as_ref()
    }

    /// Returns `None` for a scope that is not a workspace.
    pub fn workspace_name(&self, id: ScopeId) -> Option<&str> {
        Some(&self.workspaces.get(id)?.name)
    }

    pub fn organizations(&self) -> impl Iterator<Item = (ScopeId, &Arc<str>)> {
        self.orgs.iter().map(|(id, org)| (id, &org.name))
    }

    pub fn pool_name(&self, id: PoolId) -> &str {
        self.pool_names.get(id.0 as usize).map_or("", |name| name)
    }

    /// The month that is open for `org`.
    pub fn month(&self, org: ScopeId) -> Month {
        self.orgs.get(org).map_or(Month::default(), |org| org.month)
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    /// A workspace's own limits with its overrides. An organization that was made from the settings
    /// of another has the overrides of that one too.
    pub fn limits_in_force(&self, workspace: &Workspace) -> NamedLimits {
        let mut limits = workspace.settings.limits.clone();
        for org in [&workspace.org_settings.name, &workspace.org_name] {
            overrides::overlay(&mut limits, &self.overrides, org, workspace.name());
        }
        limits
    }
}

impl Registry {
    pub(crate) fn new(
        schedules: bool,
        recovered_spend: RecoveredSpend,
        overrides: Overrides,
    ) -> Registry {
        Registry {
            schedules,
            org_ids: HashMap::new(),
            orgs: SecondaryMap::new(),
            workspaces: SecondaryMap::new(),
            pool_names: Vec::new(),
            overrides,
            closed_months: recovered_spend,
            clock_lead: Duration::ZERO,
        }
    }

    pub(crate) fn pool_id(&mut self, name: &str) -> PoolId {
        // There are a few dozen pools, and this runs only when settings or routes are made.
        let position = self.pool_names.iter().position(|known| **known == *name);
        let position = position.unwrap_or_else(|| {
            self.pool_names.push(name.into());
            self.pool_names.len() - 1
        });
        PoolId(position as u32)
    }

    pub(crate) fn org_id(&self, name: &str) -> Option<ScopeId> {
        self.org_ids.get(name).copied()
    }

    pub(crate) fn month_ends(&self, org: ScopeId) -> Time {
        self.orgs[org].month_ends
    }

    /// How often `org` has been reset.
    pub(crate) fn resets(&self, org: ScopeId) -> u64 {
        self.orgs[org].resets
    }

    /// The name under which a scope's state for `pool` is stored.
    pub(crate) fn state_key(&self, scope: ScopeId, pool: &Arc<str>) -> StateKey {
        let (org, owner) = match self.workspaces.get(scope) {
            Some(workspace) => (workspace.org, StateOwner::Workspace(workspace.name.clone())),
            None => (scope, StateOwner::Organization),
        };
        StateKey { name: self.orgs[org].name.clone(), owner, pool: pool.clone() }
    }

    /// Puts in force the settings of an organization and of the workspaces that are listed with it.
    /// Returns those workspaces.
    pub(crate) fn register(
        &mut self,
        engine: &mut Engine,
        now: Time,
        org: &Organization,
    ) -> Vec<Arc<Workspace>> {
        let org_id = self.org_id(&org.name).unwrap_or_else(|| self.add_org(engine, org));
        self.orgs[org_id].settings = org.settings.clone();
        let mut listed = Vec::new();
        for settings in &org.workspaces {
            let workspace = Arc::new(Workspace {
                id: self.workspace_id(engine, org_id, &settings.name),
                org_id,
                org_name: self.orgs[org_id].name.clone(),
                settings: settings.clone(),
                org_settings: org.settings.clone(),
            });
            self.workspaces[workspace.id].current = Some(workspace.clone());
            listed.push(workspace);
        }
        let org_policy = ScopePolicy {
            ramp: org.settings.ramp,
            ..ScopePolicy::from(org.settings.limits.numbered(|pool| self.pool_id(pool)))
        };
        let mut policies = self.policies_of(&listed);
        policies.push((org_id, org_policy));
        engine.set_policies(now, policies);
        self.open_month(engine, now, org_id);
        listed
    }

    /// A caller's workspace with the settings that it has now. If its organization has been freed
    /// since the caller was identified, it is registered again.
    pub(crate) fn current(
        &mut self,
        engine: &mut Engine,
        now: Time,
        known: &Workspace,
    ) -> Arc<Workspace> {
        if let Some(current) = self.workspace(known.id) {
            return current.clone();
        }
        let org = Organization {
            name: known.org_name.clone(),
            settings: known.org_settings.clone(),
            workspaces: vec![known.settings.clone()],
        };
        self.register(engine, now, &org).swap_remove(0)
    }

    /// Frees an organization with its workspaces, and returns their ids. Returns `None`, and frees
    /// nothing, while it has a request.
    pub(crate) fn remove(&mut self, engine: &mut Engine, org: ScopeId) -> Option<Vec<ScopeId>> {
        if !engine.remove_scope(org) {
            return None;
        }
        let entry = self.orgs.remove(org)?;
        self.org_ids.remove(&entry.name);
        self.closed_months.retain(|(org, _), _| **org != *entry.name);
        self.overrides.retain(|key, _| key.org != entry.name);
        let workspaces: Vec<ScopeId> = entry.workspace_ids.into_values().collect();
        for &id in &workspaces {
            self.workspaces.remove(id);
        }
        Some(workspaces)
    }

    /// Fills an organization's buckets, and forgets its ramp, spend and overrides. Returns the ids of
    /// its workspaces.
    pub(crate) fn reset(&mut self, engine: &mut Engine, now: Time, org: ScopeId) -> Vec<ScopeId> {
        let entry = &mut self.orgs[org];
        entry.resets += 1;
        self.closed_months.retain(|(org, _), _| **org != *entry.name);
        let ids: Vec<ScopeId> = entry.workspace_ids.values().copied().collect();
        self.overrides.retain(|key, _| key.org != entry.name);
        let workspaces: Vec<_> = ids.iter().filter_map(|&id| self.workspace(id).cloned()).collect();
        engine.set_policies(now, self.policies_of(&workspaces));
        engine.reset_scope(now, org);
        ids
    }

    pub(crate) fn change_overrides(
        &mut self,
        engine: &mut Engine,
        now: Time,
        changes: &OverrideChanges,
    ) {
        for (key, change) in changes {
            match change {
                Some(per_minute) => self.overrides.insert(key.clone(), *per_minute),
                None => self.overrides.remove(key),
            };
        }
        let mut affected = Vec::new();
        for org in self.orgs.values() {
            for key in
                changes.keys().filter(|key| key.org == org.name || key.org == org.settings.name)
            {
                let id = org.workspace_ids.get(&key.workspace);
                affected.extend(id.and_then(|&id| self.workspace(id)).cloned());
            }
        }
        engine.set_policies(now, self.policies_of(&affected));
    }

    /// What the calendar shows at the host's time `now`.
    pub(crate) fn calendar_time(&self, now: Time) -> Time {
        now - self.clock_lead
    }

    /// If the lead has grown, the calendar has gone back, and each organization's month follows it.
    pub(crate) fn set_clock_lead(&mut self, engine: &mut Engine, now: Time, lead: Duration) {
        let has_gone_back = lead > self.clock_lead;
        self.clock_lead = lead;
        if !has_gone_back {
            return;
        }
        let calendar_now = self.calendar_time(now);
        for org_id in Vec::from_iter(self.orgs.keys()) {
            let org = &self.orgs[org_id];
            if Month::of(calendar_now, &org.settings.time_zone) < org.month {
                self.change_month(engine, calendar_now, org_id);
            }
        }
    }

    /// Opens the next month for `org` if the open one has ended.
    pub(crate) fn advance_calendar(&mut self, engine: &mut Engine, now: Time, org: ScopeId) {
        if self.orgs.get(org).is_some_and(|org| self.calendar_time(now) >= org.month_ends) {
            self.open_month(engine, now, org);
        }
    }

    /// Opens the month that holds `now` if it is later than the open one. A reload that changes the
    /// time zone therefore never goes back to an earlier month.
    fn open_month(&mut self, engine: &mut Engine, now: Time, org_id: ScopeId) {
        let calendar_now = self.calendar_time(now);
        let org = &mut self.orgs[org_id];
        if Month::of(calendar_now, &org.settings.time_zone) > org.month {
            self.change_month(engine, calendar_now, org_id);
        } else {
            org.month_ends = Month::end(calendar_now, &org.settings.time_zone);
            engine.move_period_end(org_id, BudgetPeriod::Month, org.month_ends);
        }
    }

    /// Closes the open month, and opens the one that holds `calendar_now` with the spend that it has.
    fn change_month(&mut self, engine: &mut Engine, calendar_now: Time, org_id: ScopeId) {
        let org = &mut self.orgs[org_id];
        for (workspace, &id) in &org.workspace_ids {
            let spent = engine.spent_here(id, BudgetPeriod::Month);
            if spent > Money::ZERO {
                let closed = self.closed_months.entry((org.name.to_string(), org.month));
                closed.or_default().push((workspace.to_string(), spent));
            }
        }
        org.month = Month::of(calendar_now, &org.settings.time_zone);
        org.month_ends = Month::end(calendar_now, &org.settings.time_zone);
        engine.open_period(org_id, BudgetPeriod::Month, org.month_ends);
        let earlier_spend = self.closed_months.remove(&(org.name.to_string(), org.month));
        for (workspace, amount) in earlier_spend.unwrap_or_default() {
            let workspace = self.workspace_id(engine, org_id, &workspace.into());
            engine.add_spend(workspace, BudgetPeriod::Month, amount);
        }
    }

    fn add_org(&mut self, engine: &mut Engine, org: &Organization) -> ScopeId {
        let id = engine.add_organization(ScopePolicy::default());
        let entry = OrgEntry {
            name: org.name.clone(),
            settings: org.settings.clone(),
            workspace_ids: HashMap::new(),
            month: Month::default(),
            month_ends: Time::EPOCH,
            resets: 0,
        };
        self.orgs.insert(id, entry);
        self.org_ids.insert(org.name.clone(), id);
        id
    }

    /// The id of a workspace, which is added on first use.
    fn workspace_id(&mut self, engine: &mut Engine, org: ScopeId, name: &Arc<str>) -> ScopeId {
        *self.orgs[org].workspace_ids.entry(name.clone()).or_insert_with(|| {
            let id = engine.add_scope(org, ScopeKind::Workspace, ScopePolicy::default());
            self.workspaces.insert(id, WorkspaceEntry { name: name.clone(), org, current: None });
            id
        })
    }

    fn policies_of(&mut self, workspaces: &[Arc<Workspace>]) -> Vec<(ScopeId, ScopePolicy)> {
        let mut policies = Vec::new();
        for workspace in workspaces {
            let limits = self.limits_in_force(workspace).numbered(|pool| self.pool_id(pool));
            let mut policy = ScopePolicy::from(limits);
            if self.schedules {
                policy.priority = workspace.settings.priority;
                policy.weight = workspace.settings.weight;
                policy.launch = workspace.settings.launch.clone();
            }
            policies.push((workspace.id, policy));
        }
        policies
    }
}
