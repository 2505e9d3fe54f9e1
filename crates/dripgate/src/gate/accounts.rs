//! The engine's upstream accounts and their lanes, by name.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_core::{AccountId, Engine, Reservation, UpstreamPoolId};

use dripgate_config::Upstream;

/// One credential at one upstream.
pub(super) struct Account {
    id: AccountId,
    pub lanes: HashMap<Arc<str>, UpstreamPoolId>,
}

/// By [`name_of`] the upstream, and by the seat of a caller whose own credential is used.
#[derive(Default)]
pub(super) struct Accounts(pub HashMap<(Arc<str>, Option<usize>), Account>);

/// What was learned of an upstream does not hold once its name stands for another server.
pub(super) fn name_of(upstream: &Upstream) -> Arc<str> {
    format!("{} {} {}", upstream.name, upstream.platform, upstream.target).into()
}

impl Accounts {
    pub fn lane(
        &mut self,
        engine: &mut Engine,
        holder: (Arc<str>, Option<usize>),
        pool: Arc<str>,
        reservation: Reservation,
    ) -> UpstreamPoolId {
        let open = || Account { id: engine.add_account(), lanes: HashMap::new() };
        let account = self.0.entry(holder).or_insert_with(open);
        *account.lanes.entry(pool).or_insert_with(|| engine.add_lane(account.id, reservation))
    }

    /// Forgets what was learned of the credential that last had `seat`.
    pub fn clear_seat(&self, engine: &mut Engine, seat: usize) {
        for (_, account) in self.0.iter().filter(|((_, holder), _)| *holder == Some(seat)) {
            engine.reset_account(account.id, account.lanes.values().copied());
        }
    }
}
