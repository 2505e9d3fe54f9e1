//! The engine's upstream accounts and their pools, by name.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_core::{AccountId, Engine, Reservation, UpstreamPoolId};

use crate::request::CredentialId;
use crate::settings::UpstreamId;

/// One credential at one upstream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AccountKey {
    pub upstream: UpstreamId,
    /// The caller's own credential. Without one, the account is that of the configured credential.
    pub credential: Option<CredentialId>,
}

#[derive(Debug, Default)]
pub(crate) struct Accounts {
    by_key: HashMap<AccountKey, Account>,
}

#[derive(Debug)]
struct Account {
    id: AccountId,
    pools: HashMap<Arc<str>, UpstreamPoolId>,
}

impl Accounts {
    /// An account's pool of this name. Both are added on first use.
    pub fn pool(
        &mut self,
        engine: &mut Engine,
        key: &AccountKey,
        name: &Arc<str>,
        reservation: Reservation,
    ) -> UpstreamPoolId {
        let add = || Account { id: engine.add_account(), pools: HashMap::new() };
        let account = self.by_key.entry(key.clone()).or_insert_with(add);
        let pool = account.pools.entry(name.clone());
        *pool.or_insert_with(|| engine.add_upstream_pool(account.id, reservation))
    }

    pub fn existing_pool(&self, key: &AccountKey, name: &str) -> Option<UpstreamPoolId> {
        self.by_key.get(key)?.pools.get(name).copied()
    }

    /// Frees the accounts that are `unwanted`, except for those that still have a request.
    pub fn remove(&mut self, engine: &mut Engine, unwanted: impl Fn(&AccountKey) -> bool) {
        self.by_key.retain(|key, account| !(unwanted(key) && engine.remove_account(account.id)));
    }
}
