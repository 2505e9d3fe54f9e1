//! The limits that are in force: the file's, with what has been set while running laid over them.

use std::borrow::Cow;
use std::sync::Arc;

use dripgate_core::{PerPeriod, PoolId, ScopeKind, ScopePolicy};

use crate::members::MemberName;
use crate::named_limits::NamedLimits;
use crate::overrides::{self, Overrides};
use crate::registry::Workspace;
use crate::settings::OrgSettings;
use crate::spend_limits::{SpendLimits, SpendScope};

/// What has been set while running, and the numbers of the pools.
///
/// An emulator makes many organizations from one set of settings. What is set under the name of those
/// settings holds for all of them, and what is set under an organization's own name wins over it.
#[derive(Debug)]
pub struct Policies {
    /// A provider knows nothing of priorities, weights and launches, so an emulator ignores them.
    is_gateway: bool,
    pool_names: Vec<Arc<str>>,
    pub(crate) overrides: Overrides,
    pub(crate) spend_limits: SpendLimits,
}

impl Policies {
    pub(crate) fn new(is_gateway: bool, overrides: Overrides) -> Policies {
        let spend_limits = SpendLimits::default();
        Policies { is_gateway, pool_names: Vec::new(), overrides, spend_limits }
    }

    pub fn overrides(&self) -> &Overrides {
        &self.overrides
    }

    pub fn pool_name(&self, id: PoolId) -> &str {
        self.pool_names.get(id.0 as usize).map_or("", |name| name)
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

    pub fn limits_of_organization(&self, name: &Arc<str>, settings: &OrgSettings) -> NamedLimits {
        let mut limits = settings.limits.clone();
        for org in [&settings.name, name] {
            self.spend_limits.overlay(&mut limits, org, &SpendScope::Organization);
        }
        limits
    }

    pub fn limits_of_workspace(&self, workspace: &Workspace) -> NamedLimits {
        let mut limits = workspace.settings.limits.clone();
        let scope = SpendScope::Workspace(workspace.name().clone());
        for org in [&workspace.org_settings.name, &workspace.org_name] {
            overrides::overlay(&mut limits, &self.overrides, org, workspace.name());
            self.spend_limits.overlay(&mut limits, org, &scope);
        }
        limits
    }

    /// The limits are borrowed from the settings unless the member has a spend limit of its own.
    pub fn limits_of_member<'a>(
        &self,
        workspace: &'a Workspace,
        member: &MemberName,
    ) -> Cow<'a, NamedLimits> {
        let mut limits = Cow::Borrowed(workspace.settings.limits_of(member));
        if self.spend_limits.is_empty() {
            return limits;
        }
        for org in [&workspace.org_settings.name, &workspace.org_name] {
            for scope in spend_scopes(workspace.name(), member) {
                if self.spend_limits.has_any(org, &scope) {
                    self.spend_limits.overlay(limits.to_mut(), org, &scope);
                }
            }
        }
        limits
    }

    /// Whether the file or a spend limit caps the member's spend in any period.
    pub fn has_budget(&self, workspace: &Workspace, member: &MemberName) -> bool {
        self.limits_of_member(workspace, member).budgets != PerPeriod::default()
    }

    pub(crate) fn has_spend_limit(&self, workspace: &Workspace, member: &MemberName) -> bool {
        matches!(self.limits_of_member(workspace, member), Cow::Owned(_))
    }

    pub(crate) fn of_organization(
        &mut self,
        name: &Arc<str>,
        settings: &OrgSettings,
    ) -> ScopePolicy {
        let limits = self.limits_of_organization(name, settings);
        ScopePolicy { ramp: settings.ramp, ..self.with_limits(&limits) }
    }

    pub(crate) fn of_workspace(&mut self, workspace: &Workspace) -> ScopePolicy {
        let mut policy = self.with_limits(&self.limits_of_workspace(workspace));
        if self.is_gateway {
            policy.priority = workspace.settings.priority;
            policy.weight = workspace.settings.weight;
            policy.launch = workspace.settings.launch.clone();
        }
        policy
    }

    /// Most members have their workspace's usual limits, and share one policy.
    pub(crate) fn of_member(
        &mut self,
        workspace: &Workspace,
        member: &MemberName,
    ) -> Arc<ScopePolicy> {
        let limits = self.limits_of_member(workspace, member);
        if std::ptr::eq(&*limits, &workspace.settings.per_key) {
            workspace.per_key.clone()
        } else if std::ptr::eq(&*limits, &workspace.settings.per_user) {
            workspace.per_user.clone()
        } else {
            Arc::new(self.with_limits(&limits))
        }
    }

    /// Drops what was set for an organization while running.
    pub(crate) fn forget(&mut self, org: &str) {
        self.overrides.retain(|key, _| *key.org != *org);
        self.spend_limits.forget(org);
    }

    pub(crate) fn with_limits(&mut self, limits: &NamedLimits) -> ScopePolicy {
        ScopePolicy::from(limits.numbered(|pool| self.pool_id(pool)))
    }
}

/// The scopes whose spend limits hold for a member. A later one wins over an earlier one.
fn spend_scopes(workspace: &Arc<str>, member: &MemberName) -> Vec<SpendScope> {
    let name = || member.name.clone();
    if member.kind == ScopeKind::Key {
        return vec![SpendScope::Key { workspace: workspace.clone(), key: name() }];
    }
    let user_in = |workspace| SpendScope::User { workspace, user: name() };
    vec![user_in(None), user_in(Some(workspace.clone()))]
}
