//! The engine's scopes by name, with the settings and the calendar of each.
//!
//! A name keeps its id until its organization is freed, also when a reload drops it. A workspace
//! that is removed and put back therefore gets no fresh burst and no fresh budget.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Engine, ScopeId, ScopeKind, ScopePolicy, Time};
use slotmap::SecondaryMap;

use crate::members::{AllMembers, MemberName, WorkspaceMember};
use crate::overrides::{OverrideChanges, Overrides};
use crate::periods::{Direction, Periods, Spenders};
use crate::policies::Policies;
use crate::settings::{OrgSettings, Organization, WorkspaceSettings};
use crate::spend_limits::{SpendLimitChanges, SpendScope};
use crate::stored::{RecoveredSpend, Spent, StateKey, StateOwner};

/// A workspace with the settings that it had at one time. Its ids outlast those settings.
#[derive(Debug)]
pub struct Workspace {
    pub id: ScopeId,
    pub org_id: ScopeId,
    pub org_name: Arc<str>,
    pub settings: Arc<WorkspaceSettings>,
    pub org_settings: Arc<OrgSettings>,
    pub(crate) per_key: Arc<ScopePolicy>,
    pub(crate) per_user: Arc<ScopePolicy>,
}

impl Workspace {
    pub fn name(&self) -> &Arc<str> {
        &self.settings.name
    }
}

#[derive(Debug)]
pub struct Registry {
    org_ids: HashMap<Arc<str>, ScopeId>,
    orgs: SecondaryMap<ScopeId, OrgEntry>,
    workspaces: SecondaryMap<ScopeId, WorkspaceEntry>,
    pub(crate) members: AllMembers,
    pub(crate) policies: Policies,
    /// The spend that the ledger held at start-up, until its organization is registered.
    recovered: RecoveredSpend,
    /// How far the host's time is ahead of the calendar.
    clock_lead: Duration,
}

#[derive(Debug)]
struct OrgEntry {
    name: Arc<str>,
    settings: Arc<OrgSettings>,
    workspace_ids: HashMap<Arc<str>, ScopeId>,
    periods: Periods,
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

    /// Returns `None` for a scope that is not a key or a user.
    pub fn member(&self, id: ScopeId) -> Option<&WorkspaceMember> {
        self.members.named_by(id)
    }

    pub fn organizations(&self) -> impl Iterator<Item = (ScopeId, &Arc<str>)> {
        self.orgs.iter().map(|(id, org)| (id, &org.name))
    }

    /// Returns `None` once the organization has been freed.
    pub fn periods(&self, org: ScopeId) -> Option<&Periods> {
        Some(&self.orgs.get(org)?.periods)
    }

    pub fn policies(&self) -> &Policies {
        &self.policies
    }
}

impl Registry {
    pub(crate) fn new(
        is_gateway: bool,
        recovered: RecoveredSpend,
        overrides: Overrides,
    ) -> Registry {
        Registry {
            org_ids: HashMap::new(),
            orgs: SecondaryMap::new(),
            workspaces: SecondaryMap::new(),
            members: AllMembers::default(),
            policies: Policies::new(is_gateway, overrides),
            recovered,
            clock_lead: Duration::ZERO,
        }
    }

    pub(crate) fn org_id(&self, name: &str) -> Option<ScopeId> {
        self.org_ids.get(name).copied()
    }

    pub(crate) fn workspaces_of(&self, org: ScopeId) -> Vec<Arc<Workspace>> {
        let ids = self.orgs[org].workspace_ids.values();
        ids.filter_map(|&id| self.workspace(id).cloned()).collect()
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
                per_key: Arc::new(self.policies.with_limits(&settings.per_key)),
                per_user: Arc::new(self.policies.with_limits(&settings.per_user)),
            });
            let old = self.workspaces[workspace.id].current.replace(workspace.clone());
            if old.is_some_and(|old| old.settings.per_user.budgets != settings.per_user.budgets) {
                self.report_members_again(&workspace);
            }
            listed.push(workspace);
        }
        self.apply_policies(engine, now, org_id, &listed);
        self.follow_calendar(engine, now, org_id, Direction::Forward);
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

    /// The user under which a request that names `user` is counted. One for whom an operator has set a
    /// spend limit always finds room.
    pub(crate) fn counted_user(
        &mut self,
        workspace: &Arc<Workspace>,
        user: Option<&Arc<str>>,
    ) -> MemberName {
        let named = MemberName::user(user.cloned().unwrap_or_default());
        let table = self.members.table_mut(workspace.id);
        if user.is_none()
            || table.has_room_for(&named.name, workspace.settings.max_users)
            || self.policies.has_spend_limit(workspace, &named)
        {
            return named;
        }
        if !std::mem::replace(&mut table.has_overflowed, true) {
            self.members.overflowed.push(workspace.clone());
        }
        MemberName::user(Arc::default())
    }

    /// Keeps a member active, and returns its scope. It must be released again.
    pub(crate) fn acquire_member(
        &mut self,
        engine: &mut Engine,
        now: Time,
        workspace: &Workspace,
        member: MemberName,
    ) -> ScopeId {
        let who = WorkspaceMember { workspace: workspace.id, member };
        self.members.acquire(engine, now, who, |member| self.policies.of_member(workspace, member))
    }

    /// Notes that a fleet's store may lack the spend of a workspace's members. It keeps that of every
    /// key, and of the users that have a budget.
    pub(crate) fn report_members_again(&mut self, workspace: &Workspace) {
        if !self.members.unreported.contains_key(&workspace.org_id) {
            return;
        }
        let Some(table) = self.members.table(workspace.id) else { return };
        let is_in_store = |member: &MemberName| {
            member.kind == ScopeKind::Key || self.policies.has_budget(workspace, member)
        };
        let members = table.names().filter(is_in_store);
        let members: Vec<_> =
            members.map(|member| WorkspaceMember { workspace: workspace.id, member }).collect();
        self.members.unreported.entry(workspace.org_id).or_default().extend(members);
    }

    /// Frees an organization with its workspaces, and returns their ids. Returns `None`, and frees
    /// nothing, while it has a request.
    pub(crate) fn remove(&mut self, engine: &mut Engine, org: ScopeId) -> Option<Vec<ScopeId>> {
        if !engine.remove_scope(org) {
            return None;
        }
        let entry = self.orgs.remove(org)?;
        self.org_ids.remove(&entry.name);
        self.policies.forget(&entry.name);
        let workspaces: Vec<ScopeId> = entry.workspace_ids.into_values().collect();
        for &id in &workspaces {
            self.workspaces.remove(id);
        }
        self.members.forget(org, &workspaces);
        Some(workspaces)
    }

    /// Fills an organization's buckets, and forgets its ramp, its spend and what was set while
    /// running. Returns the ids of its workspaces.
    pub(crate) fn reset(&mut self, engine: &mut Engine, now: Time, org: ScopeId) -> Vec<ScopeId> {
        let entry = &mut self.orgs[org];
        entry.resets += 1;
        entry.periods.forget_closed();
        self.policies.forget(&entry.name);
        let ids: Vec<ScopeId> = entry.workspace_ids.values().copied().collect();
        for &id in &ids {
            self.members.table_mut(id).forget_idle();
        }
        self.apply_policies(engine, now, org, &self.workspaces_of(org));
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
                Some(per_minute) => self.policies.overrides.insert(key.clone(), *per_minute),
                None => self.policies.overrides.remove(key),
            };
        }
        self.apply_changes_to(engine, now, changes.keys().map(|key| &key.org).collect());
    }

    pub(crate) fn change_spend_limits(
        &mut self,
        engine: &mut Engine,
        now: Time,
        changes: &SpendLimitChanges,
    ) {
        self.policies.spend_limits.apply(changes);
        self.apply_changes_to(engine, now, changes.keys().map(|key| &key.org).collect());
        for key in changes.keys() {
            let SpendScope::User { user, .. } = &key.scope else { continue };
            let Some(org) = self.org_id(&key.org) else { continue };
            let member = MemberName::user(user.clone());
            for &workspace in self.orgs[org].workspace_ids.values() {
                if self.members.table(workspace).is_some_and(|table| table.get(&member).is_some())
                    && let Some(unreported) = self.members.unreported.get_mut(&org)
                {
                    unreported.push(WorkspaceMember { workspace, member: member.clone() });
                }
            }
        }
    }

    /// Gives the engine the policies of the organizations with these `names`, and of those that were
    /// made from their settings.
    fn apply_changes_to(&mut self, engine: &mut Engine, now: Time, names: HashSet<&Arc<str>>) {
        let is_named =
            |org: &OrgEntry| names.contains(&org.name) || names.contains(&org.settings.name);
        let named = self.orgs.iter().filter(|(_, org)| is_named(org)).map(|(id, _)| id);
        for org in Vec::from_iter(named) {
            self.apply_policies(engine, now, org, &self.workspaces_of(org));
        }
    }

    /// Gives the engine the policies of an organization, of some of its `workspaces`, and of its
    /// active members.
    fn apply_policies(
        &mut self,
        engine: &mut Engine,
        now: Time,
        org: ScopeId,
        workspaces: &[Arc<Workspace>],
    ) {
        let OrgEntry { name, settings, .. } = &self.orgs[org];
        let mut policies = vec![(org, Arc::new(self.policies.of_organization(name, settings)))];
        for workspace in workspaces {
            policies.push((workspace.id, Arc::new(self.policies.of_workspace(workspace))));
        }
        for (id, WorkspaceMember { workspace, member }) in self.members.active() {
            let current = self.workspaces[*workspace].current.as_ref();
            if let Some(workspace) = current.filter(|workspace| workspace.org_id == org) {
                policies.push((id, self.policies.of_member(workspace, member)));
            }
        }
        engine.set_policies(now, policies);
    }

    /// What the calendar shows at the host's time `now`.
    pub(crate) fn calendar_time(&self, now: Time) -> Time {
        now - self.clock_lead
    }

    /// If the lead has grown, the calendar has gone back, and each organization's periods follow it.
    pub(crate) fn set_clock_lead(&mut self, engine: &mut Engine, now: Time, lead: Duration) {
        let has_gone_back = lead > self.clock_lead;
        self.clock_lead = lead;
        if has_gone_back {
            for org in Vec::from_iter(self.orgs.keys()) {
                self.follow_calendar(engine, now, org, Direction::Either);
            }
        }
    }

    /// Opens the next periods for `org` if the open ones have ended.
    pub(crate) fn advance_calendar(&mut self, engine: &mut Engine, now: Time, org: ScopeId) {
        let calendar_now = self.calendar_time(now);
        if self.periods(org).is_some_and(|periods| periods.has_any_ended(calendar_now)) {
            self.follow_calendar(engine, now, org, Direction::Forward);
        }
    }

    fn follow_calendar(
        &mut self,
        engine: &mut Engine,
        now: Time,
        org: ScopeId,
        direction: Direction,
    ) {
        let calendar_now = self.calendar_time(now);
        let OrgEntry { settings, workspace_ids, periods, .. } = &mut self.orgs[org];
        let mut spenders =
            Spenders { engine, members: &mut self.members, org, workspaces: workspace_ids, now };
        let reopened = periods.follow(&mut spenders, calendar_now, &settings.time_zone, direction);
        for (kind, Spent { workspace, member, amount }) in reopened {
            let workspace = self.workspace_id(engine, org, &workspace);
            match member {
                Some(member) => {
                    self.members.table_mut(workspace).add_spend(engine, &member, kind, amount);
                }
                None => {
                    engine.add_spend(workspace, kind, amount);
                    engine.add_spend(org, kind, amount);
                }
            }
        }
    }

    fn add_org(&mut self, engine: &mut Engine, org: &Organization) -> ScopeId {
        let id = engine.add_organization(ScopePolicy::default());
        let entry = OrgEntry {
            name: org.name.clone(),
            settings: org.settings.clone(),
            workspace_ids: HashMap::new(),
            periods: Periods::new(self.recovered.remove(&org.name).unwrap_or_default()),
            resets: 0,
        };
        self.orgs.insert(id, entry);
        self.org_ids.insert(org.name.clone(), id);
        id
    }

    /// The id of a workspace, which is added on first use.
    pub(crate) fn workspace_id(
        &mut self,
        engine: &mut Engine,
        org: ScopeId,
        name: &Arc<str>,
    ) -> ScopeId {
        *self.orgs[org].workspace_ids.entry(name.clone()).or_insert_with(|| {
            let id = engine.add_workspace(org, ScopePolicy::default());
            self.workspaces.insert(id, WorkspaceEntry { name: name.clone(), org, current: None });
            id
        })
    }
}
