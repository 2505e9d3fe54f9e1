//! The way that one workspace's calls for one model take through the engine, worked out once.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use dripgate_core::{FlowId, Link, Time, UpstreamPoolId, WorkspaceId};
use dripgate_wire::catalog::{COUNT_TOKENS_POOL, Catalog, Model, UNKNOWN_POOL};

use super::quotas::{Quota, Terms};
use super::state::State;
use super::{Caller, Tenant, accounts};
use crate::ledger::{StateKey, StateOwner};
use dripgate_config::Upstream;

/// Further unknown models are paced and accounted as one, named `*`.
const MOST_UNKNOWN_MODELS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Standard,
    Fast,
    Counting,
}

#[derive(Debug)]
pub struct Route {
    pub tenant: Arc<Tenant>,
    /// The catalog's id, or the name of an unknown model. There are few of them.
    pub model: Arc<str>,
    pub pool: Arc<str>,
    pub(super) kind: Kind,
    pub(super) flow: FlowId,
    /// The upstreams that have the model, in order of preference.
    pub(super) exits: Vec<Exit>,
    /// The prompt cache of a route with no upstream.
    pub(super) cache_scope: u64,
    /// It has been used since the state was last saved.
    pub(super) is_changed: AtomicBool,
}

#[derive(Debug)]
pub(super) struct Exit {
    /// An index into the configuration's upstreams.
    pub upstream: usize,
    pub lane: UpstreamPoolId,
    /// The upstream's name for the quota.
    pub pool: Arc<str>,
    pub cache_scope: u64,
    /// The upstream's name in the ledger. A caller's own credential leaves no trace there.
    pub saved_as: Option<Arc<str>>,
    /// Until when it is taken to lack the model, in microseconds.
    pub lacks_until: AtomicU64,
}

/// A workspace, a seat, a model's number, a kind and a location.
type RouteKey = (WorkspaceId, Option<usize>, usize, Kind, Option<&'static str>);

#[derive(Default)]
pub(super) struct Routes {
    pub table: HashMap<RouteKey, Arc<Route>>,
    model_numbers: HashMap<Box<str>, usize>,
    unknown_models: usize,
    pub changed: Vec<Arc<Route>>,
}

impl Routes {
    /// A number for `name`, and the name under which it is accounted.
    fn number<'a>(&mut self, catalog: &Catalog, name: &'a str) -> (usize, &'a str) {
        if let Some(&number) = self.model_numbers.get(name) {
            return (number, name);
        }
        if catalog.model(name).is_none() && name != UNKNOWN_POOL {
            if self.unknown_models == MOST_UNKNOWN_MODELS {
                return self.number(catalog, UNKNOWN_POOL);
            }
            self.unknown_models += 1;
            tracing::warn!(
                "the model {name:?} is not in the catalog: it shares the limits of \"*\" and is \
                 charged the highest price; a [models] table can describe it"
            );
        }
        let number = self.model_numbers.len();
        self.model_numbers.insert(name.into(), number);
        (number, name)
    }

    pub fn touch(&mut self, route: &Arc<Route>) {
        if !route.is_changed.swap(true, Ordering::Relaxed) {
            self.changed.push(route.clone());
        }
    }
}

impl Route {
    /// Its links in the engine, each with its name in the ledger.
    pub(super) fn links(&self) -> impl Iterator<Item = (StateKey, Link)> {
        let Tenant { org, workspace, .. } = &*self.tenant;
        let key = |owner: &Arc<str>, holder, pool: &Arc<str>| StateKey {
            owner: owner.clone(),
            holder,
            pool: pool.clone(),
        };
        let own = [
            (key(org, StateOwner::Organization, &self.pool), Link::Organization(self.flow)),
            (
                key(org, StateOwner::Workspace(workspace.clone()), &self.pool),
                Link::Workspace(self.flow),
            ),
        ];
        let upstreams = self.exits.iter().filter_map(move |exit| {
            let key = key(exit.saved_as.as_ref()?, StateOwner::Upstream, &exit.pool);
            Some((key, Link::Upstream(exit.lane)))
        });
        upstreams.chain(own)
    }
}

/// What a route is for.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    caller: &'a Caller,
    name: &'a str,
    model: &'a Model,
    kind: Kind,
}

impl State {
    pub(super) fn route(
        &mut self,
        now: Time,
        caller: &Caller,
        name: &str,
        kind: Kind,
    ) -> Arc<Route> {
        let catalog = &caller.tenant.config.catalog;
        let (number, name) = self.routes.number(catalog, name);
        let seat = caller.seat.as_ref().map(|seat| seat.number);
        let key = (caller.tenant.id, seat, number, kind, caller.location);
        let known = self.routes.table.get(&key);
        if let Some(route) = known.filter(|route| Arc::ptr_eq(&route.tenant, &caller.tenant)) {
            return route.clone();
        }
        let name = catalog.model(name).map_or(name, |model| &model.id);
        let wanted = Wanted { caller, name, model: catalog.model_or_unknown(name), kind };
        let route = Arc::new(self.lay_route(now, wanted));
        self.routes.table.insert(key, route.clone());
        route
    }

    fn lay_route(&mut self, now: Time, wanted: Wanted) -> Route {
        let tenant = wanted.caller.tenant.clone();
        let pool = match wanted.kind {
            Kind::Counting => COUNT_TOKENS_POOL.to_owned(),
            kind => tenant.config.pool_of(wanted.model, kind == Kind::Fast, wanted.caller.location),
        };
        let upstreams = tenant.settings().upstreams.iter().copied().zip(tenant.upstreams());
        let exits: Vec<Exit> = upstreams
            .filter(|(_, upstream)| {
                upstream.models.is_empty() || upstream.models.contains_key(wanted.name)
            })
            .map(|(index, upstream)| self.exit(now, wanted, index, upstream))
            .collect();
        let (pool_id, lanes) = (self.roster.pool_id(&pool), exits.iter().map(|exit| exit.lane));
        let route = Route {
            flow: self.engine.flow(now, tenant.id, pool_id, lanes),
            cache_scope: scope((tenant.id, self.roster.orgs[tenant.row].resets)),
            model: wanted.name.into(),
            pool: pool.into(),
            kind: wanted.kind,
            exits,
            is_changed: false.into(),
            tenant: tenant.clone(),
        };
        route.links().for_each(|(key, link)| self.restore(now, &key, link));
        route
    }

    fn exit(&mut self, now: Time, wanted: Wanted, index: usize, upstream: &Upstream) -> Exit {
        let Wanted { caller, name, model, kind } = wanted;
        let Terms { mut pool, reservation, stated } = Quota::of(model, kind).at(upstream);
        // Unknown models share our limits, but surely not the upstream's.
        if model.id == UNKNOWN_POOL && kind != Kind::Counting {
            pool = format!("{UNKNOWN_POOL} {name}").into();
        }
        let seat = caller.seat.as_deref().filter(|_| upstream.takes_callers_credential());
        let owner = accounts::name_of(upstream);
        let holder = (owner.clone(), seat.map(|seat| seat.number));
        let lane = self.accounts.lane(&mut self.engine, holder, pool.clone(), reservation);
        let cache_scope = scope((&owner, seat.map(|seat| seat.key)));
        let saved_as = seat.is_none().then_some(owner);
        if let Some(owner) = saved_as.clone() {
            // Before the quota, which may have changed since.
            let key = StateKey { owner, holder: StateOwner::Upstream, pool: pool.clone() };
            self.restore(now, &key, Link::Upstream(lane));
        }
        self.engine.inform(now, lane, stated);
        Exit { upstream: index, lane, pool, cache_scope, saved_as, lacks_until: 0.into() }
    }
}

fn scope(owner: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(owner)
}
