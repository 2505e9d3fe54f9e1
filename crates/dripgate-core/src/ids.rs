//! Handles to the engine's tables.
//!
//! A handle carries the generation of its row, so the handle of a row that was freed never names
//! the row that takes its place. Handles sort by the position of their rows.

use slotmap::KeyData;

slotmap::new_key_type! {
    /// An organization, a workspace, a key or a user.
    pub struct ScopeId;
    /// One credential at one upstream.
    pub struct AccountId;
    /// One pool of one account.
    pub struct UpstreamPoolId;
    /// One workspace's traffic for one pool, over one list of upstream pools.
    pub struct FlowId;
    /// One request, from its arrival until it is refused or settled. A spent ticket is ignored.
    pub struct Ticket;
    /// One pool of one scope.
    pub(crate) struct ScopePoolId;
    /// The flows that take turns, because they share an organization's pool and its upstreams.
    pub(crate) struct FairQueueId;
}

impl FlowId {
    /// A handle that sorts before every real one, to start a range from.
    pub(crate) fn lowest() -> FlowId {
        KeyData::from_ffi(0).into()
    }
}

/// The key and the user that send a request. Each is a scope directly below the request's workspace,
/// because one user may call under several keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Members {
    pub key: Option<ScopeId>,
    pub user: Option<ScopeId>,
}

impl Members {
    pub const NONE: Members = Members { key: None, user: None };

    /// Lists the scopes in the order of a chain, which begins with the user.
    pub fn iter(self) -> impl Iterator<Item = ScopeId> {
        self.user.into_iter().chain(self.key)
    }
}

/// Models that share buckets. The host numbers its pools as it likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId(pub u32);
