//! The engine's organizations, workspaces and pools, by name. A name keeps its row across reloads.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_core::{Engine, OrgId, OrgPolicy, PoolId, Time, WorkspaceId, WorkspacePolicy};
use jiff::tz::TimeZone;

use super::{Tenant, overrides};
use crate::ledger::{Month, OverrideChanges, Overrides, RecoveredSpend};
use crate::server::Allowance;
use dripgate_config::{Config, NamedLimits, Org, Role, Workspace};

pub(super) struct Roster {
    role: Role,
    pub orgs: Vec<OrgRow>,
    pub overrides: Overrides,
    rows: HashMap<Arc<str>, usize>,
    pools: HashMap<String, PoolId>,
    /// What the ledger held at start-up, until its month is opened.
    past_spend: RecoveredSpend,
}

pub(super) struct OrgRow {
    pub name: Arc<str>,
    pub id: OrgId,
    /// A configuration, and the index in it of the organization whose settings it has.
    settings: Option<(Arc<Config>, usize)>,
    zone: TimeZone,
    month: Month,
    workspaces: HashMap<Arc<str>, (WorkspaceId, Allowance)>,
    workspace_names: HashMap<WorkspaceId, Arc<str>>,
    /// How often it has been reset. A reset leaves its prompt cache behind.
    pub resets: u64,
}

impl OrgRow {
    /// The organizations whose overrides it has. An emulator's guest has those of its model too.
    fn names(&self) -> impl Iterator<Item = &str> {
        let model = self.settings.as_ref().map(|(config, index)| &*config.orgs[*index].name);
        model.filter(|model| *model != &*self.name).into_iter().chain([&*self.name])
    }

    fn workspace(&mut self, engine: &mut Engine, name: &Arc<str>) -> (WorkspaceId, Allowance) {
        let add = || {
            let id = engine.add_workspace(self.id, Default::default());
            self.workspace_names.insert(id, name.clone());
            (id, Allowance::default())
        };
        self.workspaces.entry(name.clone()).or_insert_with(add).clone()
    }

    pub fn workspace_name(&self, id: WorkspaceId) -> &str {
        self.workspace_names.get(&id).map_or("", |name| name)
    }
}

impl Roster {
    pub fn new(role: Role, past_spend: RecoveredSpend, overrides: Overrides) -> Roster {
        let (orgs, rows, pools) = Default::default();
        Roster { role, orgs, overrides, rows, pools, past_spend }
    }

    pub fn pool_id(&mut self, name: &str) -> PoolId {
        let next = PoolId(self.pools.len() as u32);
        self.pools.get(name).copied().unwrap_or_else(|| {
            self.pools.insert(name.to_owned(), next);
            next
        })
    }

    pub fn pool_name(&self, id: PoolId) -> &str {
        self.pools.iter().find(|&(_, &known)| known == id).map_or("", |(name, _)| name)
    }

    pub fn row(&mut self, engine: &mut Engine, name: &str) -> usize {
        self.rows.get(name).copied().unwrap_or_else(|| {
            let (name, id) = (Arc::<str>::from(name), engine.add_org(OrgPolicy::default()));
            self.rows.insert(name.clone(), self.orgs.len());
            let (zone, (settings, month, workspaces, workspace_names, resets)) =
                (TimeZone::UTC, Default::default());
            self.orgs.push(OrgRow {
                name,
                id,
                settings,
                zone,
                month,
                workspaces,
                workspace_names,
                resets,
            });
            self.orgs.len() - 1
        })
    }

    /// Hands a row that has been reset to another organization.
    pub fn rename(&mut self, row: usize, name: &str) {
        let org = &mut self.orgs[row];
        self.rows.remove(&org.name);
        (org.name, org.month) = (name.into(), Month::default());
        self.rows.insert(org.name.clone(), row);
    }

    /// Gives `row` the settings of the organization at `index` in `config`.
    pub fn enrol(
        &mut self,
        engine: &mut Engine,
        now: Time,
        row: usize,
        (config, index): (&Arc<Config>, usize),
    ) -> Vec<Arc<Tenant>> {
        let (org, mut tenants) = (&config.orgs[index], Vec::new());
        for (place, settings) in org.workspaces.iter().enumerate() {
            let workspace = settings.name.as_str().into();
            let (id, allowance) = self.orgs[row].workspace(engine, &workspace);
            let (config, org, place) =
                (config.clone(), self.orgs[row].name.clone(), (index, place));
            tenants.push(Arc::new(Tenant { config, org, workspace, allowance, place, row, id }));
        }
        self.orgs[row].settings = Some((config.clone(), index));
        self.apply(engine, now, row);
        self.orgs[row].zone = org.time_zone.clone();
        self.turn_month(engine, now, row);
        tenants
    }

    /// Gives the engine the policies that follow from a row's settings and its overrides.
    fn apply(&mut self, engine: &mut Engine, now: Time, row: usize) {
        let Some((config, index)) = self.orgs[row].settings.clone() else { return };
        let (org, mut policies) = (&config.orgs[index], Vec::new());
        for settings in &org.workspaces {
            let (id, _) = self.orgs[row].workspace(engine, &settings.name.as_str().into());
            policies.push((id, self.workspace_policy(row, settings)));
        }
        engine.reconfigure(now, self.orgs[row].id, self.org_policy(org), policies);
    }

    pub fn change_overrides(&mut self, engine: &mut Engine, now: Time, changes: &OverrideChanges) {
        for (key, figure) in changes {
            match figure {
                Some(figure) => self.overrides.insert(key.clone(), *figure),
                None => self.overrides.remove(key),
            };
        }
        for row in 0..self.orgs.len() {
            if self.orgs[row].names().any(|name| changes.keys().any(|key| *key.org == *name)) {
                self.apply(engine, now, row);
            }
        }
    }

    pub fn clear_overrides(&mut self, engine: &mut Engine, now: Time, row: usize) {
        self.overrides.retain(|key, _| key.org != self.orgs[row].name);
        self.apply(engine, now, row);
    }

    pub fn limits(&self, row: usize, workspace: &Workspace) -> NamedLimits {
        let mut limits = workspace.limits.clone();
        for org in self.orgs[row].names() {
            overrides::overlay(&mut limits, &self.overrides, org, &workspace.name);
        }
        limits
    }

    fn org_policy(&mut self, org: &Org) -> OrgPolicy {
        OrgPolicy { limits: org.limits.numbered(|pool| self.pool_id(pool)), ramp: org.ramp }
    }

    fn workspace_policy(&mut self, row: usize, workspace: &Workspace) -> WorkspacePolicy {
        let limits = self.limits(row, workspace).numbered(|pool| self.pool_id(pool));
        let Workspace { priority, weight, ref launch, .. } = *workspace;
        match self.role {
            Role::Gateway => WorkspacePolicy { limits, priority, weight, launch: launch.clone() },
            // The real API knows nothing of priorities and launches.
            Role::Emulator => WorkspacePolicy { limits, ..WorkspacePolicy::default() },
        }
    }

    /// The month in which the organization spends at `now`.
    pub fn month(&mut self, engine: &mut Engine, now: Time, row: usize) -> Month {
        if now >= engine.month_ends(self.orgs[row].id) {
            self.turn_month(engine, now, row);
        }
        self.orgs[row].month
    }

    /// Opens the new month of idle organizations too, so that last month's spend is not shown.
    pub fn turn_months(&mut self, engine: &mut Engine, now: Time) {
        for row in 0..self.orgs.len() {
            self.month(engine, now, row);
        }
    }

    /// A month only ever follows an earlier one, even when a reload changes the time zone.
    fn turn_month(&mut self, engine: &mut Engine, now: Time, row: usize) {
        let org = &mut self.orgs[row];
        let (month, ends) = (Month::of(now, &org.zone), Month::end(now, &org.zone));
        if month <= org.month {
            return engine.move_month_end(org.id, ends);
        }
        org.month = month;
        engine.open_month(org.id, ends);
        let past = self.past_spend.remove(&(org.name.to_string(), month));
        for (workspace, amount) in past.into_iter().flatten() {
            let (workspace, _) = org.workspace(engine, &workspace.into());
            engine.add_spend(org.id, Some(workspace), amount);
        }
    }
}
