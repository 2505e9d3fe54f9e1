//! Scopes, and the chain of them that a request passes.
//!
//! A scope is anything that has limits: an organization, or a workspace within one. Scopes form
//! trees, with an organization at each root. A request's [`Chain`] lists its own scope and then each
//! ancestor, and every rule about configured limits is a loop over that list. A request is checked
//! against the whole chain before any of it is debited, so it is charged to all scopes or to none.

mod cells;
mod chain;
mod charge;
mod scope;

use slotmap::SlotMap;

pub(crate) use self::cells::StoreMirror;
pub(crate) use self::chain::{Ahead, Chain, ScopeCheck};
pub(crate) use self::charge::ScopeCharge;
pub(crate) use self::scope::{Scope, ScopePool};
use crate::ids::{PoolId, ScopeId, ScopePoolId};
use crate::limits::Spend;
use crate::policy::ScopePolicy;
use crate::verdict::ScopeKind;

/// Every scope, and its state for each pool that it has used.
#[derive(Debug, Default)]
pub(crate) struct Scopes {
    pub scopes: SlotMap<ScopeId, Scope>,
    pub pools: SlotMap<ScopePoolId, ScopePool>,
}

impl Scopes {
    pub fn add(
        &mut self,
        parent: Option<ScopeId>,
        kind: ScopeKind,
        policy: ScopePolicy,
    ) -> ScopeId {
        let spend = match parent {
            Some(parent) => Spend::with_periods_of(&self.scopes[parent].spend),
            None => Spend::default(),
        };
        let id = self.scopes.insert(Scope::new(kind, parent, policy, spend));
        if let Some(parent) = parent {
            self.scopes[parent].children.insert(id);
        }
        id
    }

    /// Frees a scope and all the scopes below it. No chain may still lead through them.
    pub fn remove(&mut self, id: ScopeId) {
        if let Some(parent) = self.scopes[id].parent {
            self.scopes[parent].children.remove(&id);
        }
        for id in self.subtree(id) {
            let Some(scope) = self.scopes.remove(id) else { continue };
            for pool in scope.pools.into_values() {
                self.pools.remove(pool);
            }
        }
    }

    /// `id` and each of its ancestors, ending with the organization.
    pub fn ancestry(&self, id: ScopeId) -> Vec<ScopeId> {
        std::iter::successors(Some(id), |&id| self.scopes[id].parent).collect()
    }

    /// `id` and all the scopes below it.
    pub fn subtree(&self, id: ScopeId) -> Vec<ScopeId> {
        let mut found = vec![id];
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            found.extend(&self.scopes[id].children);
            next += 1;
        }
        found
    }

    /// Applies `change` to `id` and to all the scopes below it.
    pub fn change_subtree(&mut self, id: ScopeId, change: impl Fn(&mut Scope)) {
        for id in self.subtree(id) {
            change(&mut self.scopes[id]);
        }
    }

    /// Fills the buckets of `id` and of the scopes below it, and forgets their ramp, launch and
    /// spend. Their chains must then be resized.
    pub fn reset(&mut self, id: ScopeId) {
        for id in self.subtree(id) {
            let scope = &mut self.scopes[id];
            scope.spend.clear();
            for &pool in scope.pools.values() {
                self.pools[pool].reset();
            }
        }
    }

    /// A scope's state for `pool`, which is added on first use.
    fn pool_of(&mut self, scope: ScopeId, pool: PoolId) -> ScopePoolId {
        let known = self.scopes[scope].pools.entry(pool);
        *known.or_insert_with(|| self.pools.insert(ScopePool::default()))
    }
}
