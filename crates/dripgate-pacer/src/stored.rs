//! What a host stores between runs, under names that outlast the engine's handles.

use std::collections::HashMap;
use std::sync::Arc;

use dripgate_core::{Money, SavedState};

use crate::calendar::Month;
use crate::overrides::Overrides;

/// What an earlier run left behind.
#[derive(Debug, Default)]
pub struct Recovered {
    pub spend: RecoveredSpend,
    pub state: HashMap<StateKey, SavedState>,
    pub overrides: Overrides,
}

/// What each workspace has spent, by the name of its organization and the month.
pub type RecoveredSpend = HashMap<(String, Month), Vec<(String, Money)>>;

/// Names the saved state of one pool.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StateKey {
    /// The name of an organization, or the id of an upstream.
    pub name: Arc<str>,
    pub owner: StateOwner,
    pub pool: Arc<str>,
}

/// Whose limits a saved state holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StateOwner {
    Workspace(Arc<str>),
    Organization,
    Upstream,
}
