//! The chain of scopes that one flow passes. Each method here is one loop over its links.

use super::{Scope, ScopePool, Scopes};
use crate::demand::Demand;
use crate::fleet::{Cell, Sharing, Term};
use crate::ids::{PoolId, ScopeId, ScopePoolId};
use crate::limits::{Ceiling, Question, RampLimit, TrafficProfile};
use crate::meter::{Load, PerMeter};
use crate::policy::{ScopePolicy, Share};
use crate::request::PositionSet;
use crate::saved::SavedState;
use crate::snapshot::Levels;
use crate::time::Time;
use crate::verdict::{Longest, Obstacle};
use crate::view::ScopePoolView;

#[derive(Debug)]
pub(crate) struct Chain {
    pub pool: PoolId,
    /// The flow's own scope comes first, and its organization last. The list is never empty.
    links: Vec<Link>,
    /// The upstream's limits, for which the buckets were last sized.
    sized_for: Option<PerMeter<Option<u64>>>,
}

/// One scope of a chain, with its state for the chain's pool.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    pub scope: ScopeId,
    pub pool: ScopePoolId,
}

/// The load of the waiting requests that will be served before some request.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ahead {
    /// The load from the request's own flow.
    pub own: Load,
    /// The load from all flows, the request's own included.
    pub all: Load,
}

/// What the scopes of a chain say to one request.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ScopeCheck {
    /// The longest obstacle among the scopes that other workspaces do not pass. It must never hold
    /// up another workspace.
    pub own: Option<Obstacle>,
    /// The longest obstacle among the scopes that workspaces share.
    pub shared: Option<Obstacle>,
    /// The longest obstacle among the scopes in shadow mode.
    pub would_refuse: Option<Obstacle>,
    /// The links in shadow mode that would have refused the request. They are not debited for it,
    /// so that their levels are what they would be if their limits were enforced.
    pub exempt: PositionSet,
}

impl Chain {
    pub fn new(scopes: &mut Scopes, scope: ScopeId, pool: PoolId) -> Chain {
        let ancestry = scopes.ancestry(scope).into_iter();
        let links = ancestry.map(|scope| Link { scope, pool: scopes.pool_of(scope, pool) });
        Chain { pool, links: links.collect(), sized_for: None }
    }

    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// The flow's own scope.
    pub fn innermost(&self) -> Link {
        self.links[0]
    }

    pub fn organization(&self) -> Link {
        self.links[self.links.len() - 1]
    }

    /// The widest scope that is not shared. Only a request within it can make room in the limits
    /// that [`ScopeCheck::own`] names.
    pub fn owner(&self) -> ScopeId {
        self.links[self.links.len().saturating_sub(2)].scope
    }

    /// The policy that sets the flow's priority and weight.
    pub fn policy<'a>(&self, scopes: &'a Scopes) -> &'a ScopePolicy {
        &scopes.scopes[self.innermost().scope].policy
    }

    pub fn profile<'a>(&self, scopes: &'a Scopes) -> &'a TrafficProfile {
        &scopes.pools[self.innermost().pool].profile
    }

    pub fn sharing(&self, scopes: &Scopes) -> Sharing {
        scopes.scopes[self.organization().scope].sharing
    }

    /// Makes the next [`Chain::resize`] do its work, because a policy has changed.
    pub fn forget_size(&mut self) {
        self.sized_for = None;
    }

    /// Brings the buckets in line with the policies, the launch steps and the `upstream`'s limits.
    /// `has_room` says whether the upstream could take more traffic.
    pub fn resize(
        &mut self,
        scopes: &mut Scopes,
        now: Time,
        upstream: PerMeter<Option<u64>>,
        has_room: impl Fn() -> bool,
    ) {
        let mut is_current = self.sized_for.replace(upstream) == Some(upstream);
        for link in &self.links {
            let pool = &mut scopes.pools[link.pool];
            let launch = scopes.scopes[link.scope].policy.launch.as_ref();
            let share = launch.map(|policy| pool.launch.share(now, policy, &has_room));
            is_current &= pool.launch_share == share;
            pool.launch_share = share;
        }
        if is_current {
            return;
        }
        // A limit may be a share of the one above it, so sizing starts from the organization.
        let mut ceiling = Ceiling { known: upstream, ..Ceiling::default() };
        for link in self.links.iter().rev() {
            let limits = scopes.scopes[link.scope].policy.limits.pools.get(self.pool);
            let pool = &mut scopes.pools[link.pool];
            let share = pool.launch_share.unwrap_or(Share::ALL);
            ceiling = pool.buckets.resize(now, limits, &ceiling, share);
            pool.ramp.rate_limits = ceiling.known;
        }
    }

    /// Checks every link and debits none.
    pub fn check(&self, scopes: &Scopes, now: Time, demand: &Demand, ahead: Ahead) -> ScopeCheck {
        let sharing = self.sharing(scopes);
        let mut result = ScopeCheck::default();
        for (position, link) in self.links.iter().enumerate() {
            let scope = &scopes.scopes[link.scope];
            let pool = &scopes.pools[link.pool];
            let ahead = if scope.kind.is_shared() { ahead.all } else { ahead.own };
            let demand = Demand { ahead, ..*demand }.times(sharing.debit_factor());
            let question = self.question(now, *link, scope, sharing, &demand);

            let mut found = Longest::default();
            pool.buckets.check(&question, &mut found);
            if !demand.uses_no_tokens {
                pool.ramp.check(&question, &mut found);
                scope.spend.check(&question, &scope.slots, &mut found);
                scope.slots.check(&question, &mut found);
            }
            let Some(obstacle) = found.0 else { continue };
            let longest = if scope.policy.limits.shadow {
                result.exempt.insert(position);
                &mut result.would_refuse
            } else if scope.kind.is_shared() {
                &mut result.shared
            } else {
                &mut result.own
            };
            *longest = Longest::of(*longest, Some(obstacle));
        }
        result
    }

    /// What a fleet's store must find and do for a request that has passed [`Chain::check`].
    pub fn terms(
        &self,
        scopes: &Scopes,
        now: Time,
        demand: &Demand,
        exempt: PositionSet,
    ) -> Vec<Term<Cell>> {
        let mut terms = Vec::new();
        for (position, link) in self.links.iter().enumerate() {
            let scope = &scopes.scopes[link.scope];
            let pool = &scopes.pools[link.pool];
            let question = self.question(now, *link, scope, Sharing::Joined, demand);
            let is_debited = !exempt.contains(position);
            if is_debited {
                pool.buckets.terms(&question, &mut terms);
            }
            if demand.uses_no_tokens {
                continue;
            }
            if is_debited {
                pool.ramp.terms(&question, &mut terms);
            }
            scope.slots.terms(&question, &mut terms);
            scope.spend.terms(&question, &scope.slots, &mut terms);
        }
        terms
    }

    /// Whether half of any limit is used, so that one request may decide the fate of the next.
    pub fn is_half_used(&self, scopes: &Scopes, now: Time) -> bool {
        self.links.iter().any(|link| {
            let Scope { policy, slots, spend, .. } = &scopes.scopes[link.scope];
            let pool = &scopes.pools[link.pool];
            let ramp = |meter| pool.ramp.view(now, policy.ramp.as_ref()?, meter);
            let mut ramps = RampLimit::METERS.into_iter().filter_map(ramp);
            pool.buckets.is_half_used(now)
                || ramps.any(|ramp| ramp.used >= ramp.allowed / 2)
                || slots.is_half_used(policy.limits.max_concurrent)
                || spend.is_half_used(&policy.limits.spend_caps)
        })
    }

    /// The exact levels, from which a reply's headers are made.
    pub fn levels(&self, scopes: &Scopes, now: Time) -> Levels {
        let mut levels = Levels::default();
        for link in &self.links {
            let kind = scopes.scopes[link.scope].kind;
            for (meter, bucket) in scopes.pools[link.pool].buckets.buckets.present() {
                levels.include(kind, meter, bucket.read(now));
            }
        }
        levels
    }

    pub fn view(&self, scopes: &Scopes, now: Time) -> Vec<ScopePoolView> {
        let view = |link: &Link| scopes.pools[link.pool].view(now, &scopes.scopes[link.scope]);
        self.links.iter().map(view).collect()
    }

    pub fn save(&self, scopes: &Scopes, now: Time) -> Vec<(ScopeId, SavedState)> {
        self.links.iter().map(|link| (link.scope, scopes.pools[link.pool].save(now))).collect()
    }

    /// Applies `change` to each scope's state for the chain's pool.
    pub fn change_pools(
        &self,
        scopes: &mut Scopes,
        mut change: impl FnMut(ScopeId, &mut ScopePool),
    ) {
        for link in &self.links {
            change(link.scope, &mut scopes.pools[link.pool]);
        }
    }

    fn question<'a>(
        &self,
        now: Time,
        link: Link,
        scope: &'a Scope,
        sharing: Sharing,
        demand: &'a Demand,
    ) -> Question<'a> {
        Question {
            now,
            scope: link.scope,
            kind: scope.kind,
            policy: &scope.policy,
            sharing,
            pool: self.pool,
            demand,
        }
    }
}
