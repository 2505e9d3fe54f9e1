//! The routes that are in use, and how one is built from the settings.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use dripgate_core::{Engine, FlowId, PerMeter, SavedState, ScopeId, Time, UpstreamPoolId};
use dripgate_wire::catalog::{Catalog, UNKNOWN_POOL};
use dripgate_wire::platform::Platform;
use slotmap::SecondaryMap;

use crate::accounts::{AccountKey, Accounts};
use crate::registry::{Registry, Workspace};
use crate::request::{Caller, CredentialId};
use crate::route::{RequestKind, Route, RouteTarget};
use crate::settings::{Quota, Settings, UpstreamSettings};
use crate::stored::{StateKey, StateOwner};

/// A workspace tells this many unknown models apart. Further ones are paced and accounted as one, named `*`.
const MOST_UNKNOWN_MODELS: usize = 32;
/// No more unknown models than this are reported to the operator.
const MOST_REPORTED_MODELS: usize = 256;

#[derive(Debug)]
pub(crate) struct Routes {
    catalog: Arc<Catalog>,
    platform: Platform,
    by_workspace: SecondaryMap<ScopeId, WorkspaceRoutes>,
    pub accounts: Accounts,
    /// The state that the ledger held at start-up, until its pool is first used.
    recovered: HashMap<StateKey, SavedState>,
    /// One route of each flow that has been used since the state was last saved.
    unsaved: SecondaryMap<FlowId, Arc<Route>>,
    reported_models: HashSet<Arc<str>>,
    /// The unknown models that the host has yet to report.
    pub unreported_models: Vec<Arc<str>>,
}

#[derive(Debug, Default)]
struct WorkspaceRoutes {
    by_model: BTreeMap<Arc<str>, BTreeMap<Variant, Arc<Route>>>,
    unknown_models: usize,
}

/// What sets apart the routes of one workspace and model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Variant {
    credential: Option<CredentialId>,
    kind: RequestKind,
    location: Option<&'static str>,
}

/// The other parts of the pacer, which building a route changes.
pub(crate) struct Parts<'a> {
    pub engine: &'a mut Engine,
    pub registry: &'a mut Registry,
    pub now: Time,
}

impl Routes {
    pub fn new(recovered: HashMap<StateKey, SavedState>) -> Routes {
        Routes {
            catalog: Arc::new(Catalog::built_in().clone()),
            platform: Platform::default(),
            by_workspace: SecondaryMap::new(),
            accounts: Accounts::default(),
            recovered,
            unsaved: SecondaryMap::new(),
            reported_models: HashSet::new(),
            unreported_models: Vec::new(),
        }
    }

    /// The route for a caller's request, which is built on first use.
    pub fn find(
        &mut self,
        parts: &mut Parts,
        caller: &Caller,
        model: &str,
        kind: RequestKind,
    ) -> Arc<Route> {
        let variant = Variant { credential: caller.credential, kind, location: caller.location };
        let name = self.catalog.model(model).map_or(model, |model| &model.id);
        let known =
            self.by_workspace.get(caller.workspace.id).and_then(|routes| routes.by_model.get(name));
        if let Some(route) = known.and_then(|variants| variants.get(&variant)) {
            return route.clone();
        }
        let is_new_name = known.is_none();
        let name = Arc::<str>::from(name);
        let workspace = parts.registry.current(parts.engine, parts.now, &caller.workspace);
        if is_new_name && !self.admit_model_name(&workspace, &name) {
            return self.find(parts, caller, UNKNOWN_POOL, kind);
        }
        self.build(parts, &workspace, name, variant)
    }

    pub fn of_workspace(&self, id: ScopeId) -> impl Iterator<Item = &Arc<Route>> {
        let by_model =
            self.by_workspace.get(id).into_iter().flat_map(|routes| routes.by_model.values());
        by_model.flat_map(BTreeMap::values)
    }

    /// Takes on new settings, and drops the routes and the upstream accounts that they no longer have.
    /// `workspaces` are all that the settings list.
    pub fn replace_settings(
        &mut self,
        parts: &mut Parts,
        settings: &Settings,
        workspaces: &[Arc<Workspace>],
    ) {
        self.catalog = settings.catalog.clone();
        self.platform = settings.platform;
        let mut old = std::mem::take(&mut self.by_workspace);
        for workspace in workspaces {
            if let Some(routes) = old.remove(workspace.id) {
                self.build_again(parts, workspace, routes);
            }
        }
        let upstreams = workspaces.iter().flat_map(|workspace| &workspace.settings.upstreams);
        let in_use: HashSet<_> = upstreams.map(|upstream| &upstream.id).collect();
        self.accounts.remove(parts.engine, |account| !in_use.contains(&account.upstream));
    }

    /// Builds a workspace's routes again, because its settings have changed.
    pub fn rebuild(&mut self, parts: &mut Parts, workspace: &Arc<Workspace>) {
        if let Some(routes) = self.by_workspace.remove(workspace.id) {
            self.build_again(parts, workspace, routes);
        }
    }

    /// Drops the routes of an organization's `workspaces`, and what was recovered for it.
    pub fn forget_organization(&mut self, name: &str, workspaces: &[ScopeId]) {
        for &id in workspaces {
            self.by_workspace.remove(id);
        }
        self.recovered.retain(|key, _| *key.name != *name);
    }

    /// Drops the routes and the accounts of a caller's own credential.
    pub fn forget_credential(&mut self, engine: &mut Engine, credential: CredentialId) {
        for variants in
            self.by_workspace.values_mut().flat_map(|routes| routes.by_model.values_mut())
        {
            variants.retain(|variant, _| variant.credential != Some(credential));
        }
        self.accounts.remove(engine, |account| account.credential == Some(credential));
    }

    /// Tells the engine the limits that an upstream `published` for its configured credential.
    /// Configured limits win over them.
    pub fn publish_limits(
        &mut self,
        parts: &mut Parts,
        upstream: &UpstreamSettings,
        quota: Quota,
        published: PerMeter<Option<u64>>,
    ) {
        let account = AccountKey { upstream: upstream.id.clone(), credential: None };
        let pool =
            self.upstream_pool(parts, upstream, quota, &account, &upstream.pool_name(quota).into());
        let configured = upstream.configured_limits(quota).per_meter();
        parts.engine.set_upstream_limits(parts.now, pool, configured);
        parts.engine.publish_upstream_limits(parts.now, pool, published);
    }

    pub fn mark_unsaved(&mut self, route: &Arc<Route>) {
        if !self.unsaved.contains_key(route.flow) {
            self.unsaved.insert(route.flow, route.clone());
        }
    }

    /// The state of every pool that has been used since the last call.
    pub fn take_unsaved(&mut self, parts: &Parts) -> Vec<(StateKey, SavedState)> {
        let Parts { engine, registry, now } = parts;
        let mut states = HashMap::new();
        for (flow, route) in self.unsaved.drain().filter(|&(flow, _)| engine.has_flow(flow)) {
            for (scope, state) in engine.save_flow(*now, flow) {
                states.insert(registry.state_key(scope, &route.pool), state);
            }
            for target in &route.targets {
                if let Some(key) = &target.state_key {
                    states.insert(key.clone(), engine.save_upstream_pool(*now, target.pool));
                }
            }
        }
        states.into_iter().filter(|(_, state)| !state.is_empty()).collect()
    }

    /// Counts a model name that is new to `workspace`, and says whether it may have routes of its own.
    fn admit_model_name(&mut self, workspace: &Workspace, name: &Arc<str>) -> bool {
        if self.catalog.model(name).is_some() || **name == *UNKNOWN_POOL || name.is_empty() {
            return true;
        }
        // The names that an upstream lists come from the file, so they need no bound.
        if !workspace.settings.upstreams.iter().any(|upstream| upstream.models.contains(&**name)) {
            let routes = self.routes_of(workspace.id);
            if routes.unknown_models >= MOST_UNKNOWN_MODELS {
                return false;
            }
            routes.unknown_models += 1;
        }
        if self.reported_models.len() < MOST_REPORTED_MODELS
            && self.reported_models.insert(name.clone())
        {
            self.unreported_models.push(name.clone());
        }
        true
    }

    fn routes_of(&mut self, workspace: ScopeId) -> &mut WorkspaceRoutes {
        if !self.by_workspace.contains_key(workspace) {
            self.by_workspace.insert(workspace, WorkspaceRoutes::default());
        }
        &mut self.by_workspace[workspace]
    }

    fn build_again(&mut self, parts: &mut Parts, workspace: &Arc<Workspace>, old: WorkspaceRoutes) {
        self.routes_of(workspace.id).unknown_models = old.unknown_models;
        for (name, variants) in old.by_model {
            for variant in variants.into_keys() {
                self.build(parts, workspace, name.clone(), variant);
            }
        }
    }

    fn build(
        &mut self,
        parts: &mut Parts,
        workspace: &Arc<Workspace>,
        name: Arc<str>,
        variant: Variant,
    ) -> Arc<Route> {
        let catalog = self.catalog.clone();
        let model = catalog.model_or_unknown(&name);
        let quota = variant.kind.quota(model);
        let pool: Arc<str> = match quota {
            Quota::Route(pool) => pool.into(),
            Quota::Model { fast, .. } => {
                Settings::pool_name(&catalog, self.platform, model, fast, variant.location).into()
            }
        };
        let mut targets = Vec::new();
        // A call that manages objects names no model.
        let serves = |upstream: &&Arc<UpstreamSettings>| name.is_empty() || upstream.serves(&name);
        for upstream in workspace.settings.upstreams.iter().filter(serves) {
            targets.push(self.target(parts, upstream, &name, quota, variant.credential));
        }

        let Parts { engine, registry, now } = parts;
        let upstream_pools = targets.iter().map(|target| target.pool);
        let flow =
            engine.flow(*now, workspace.id, registry.policies.pool_id(&pool), upstream_pools);
        engine.restore_flow(*now, flow, |scope| {
            self.recovered.remove(&registry.state_key(scope, &pool))
        });
        let route = Arc::new(Route {
            workspace: workspace.clone(),
            model: model.clone(),
            pool,
            kind: variant.kind,
            flow,
            targets,
            // The number of resets is part of the name, so that a reset empties the organization's prompt cache.
            cache_scope: hash_of((workspace.id, registry.resets(workspace.org_id), &model.id)),
            model_name: name.clone(),
            catalog: catalog.clone(),
        });
        self.routes_of(workspace.id)
            .by_model
            .entry(name)
            .or_default()
            .insert(variant, route.clone());
        route
    }

    fn target(
        &mut self,
        parts: &mut Parts,
        upstream: &Arc<UpstreamSettings>,
        model_name: &str,
        quota: Quota,
        credential: Option<CredentialId>,
    ) -> RouteTarget {
        let pool_name: Arc<str> = match quota {
            // Unknown models share our limits, but surely not the upstream's.
            Quota::Model { model, .. } if model.id == UNKNOWN_POOL => {
                format!("{UNKNOWN_POOL} {model_name}").into()
            }
            _ => upstream.pool_name(quota).into(),
        };
        let credential = if upstream.takes_callers_credential { credential } else { None };
        let account = AccountKey { upstream: upstream.id.clone(), credential };
        let pool = self.upstream_pool(parts, upstream, quota, &account, &pool_name);
        parts.engine.set_upstream_limits(
            parts.now,
            pool,
            upstream.configured_limits(quota).per_meter(),
        );
        RouteTarget {
            upstream: upstream.clone(),
            pool,
            cache_scope: hash_of((&account, model_name)),
            state_key: state_key(&account, &pool_name),
            pool_name,
        }
    }

    /// An upstream pool with its recovered state. Limits are set afterwards, so that a limit which
    /// has not changed keeps the level that it had.
    fn upstream_pool(
        &mut self,
        parts: &mut Parts,
        upstream: &UpstreamSettings,
        quota: Quota,
        account: &AccountKey,
        name: &Arc<str>,
    ) -> UpstreamPoolId {
        let pool = self.accounts.pool(parts.engine, account, name, upstream.reservation(quota));
        if let Some(saved) = state_key(account, name).and_then(|key| self.recovered.remove(&key)) {
            parts.engine.restore_upstream_pool(parts.now, pool, &saved);
        }
        pool
    }
}

fn state_key(account: &AccountKey, pool: &Arc<str>) -> Option<StateKey> {
    if account.credential.is_some() {
        return None;
    }
    Some(StateKey {
        name: account.upstream.0.clone(),
        owner: StateOwner::Upstream,
        pool: pool.clone(),
    })
}

fn hash_of(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
