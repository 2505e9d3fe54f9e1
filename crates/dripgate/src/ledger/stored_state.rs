//! The stored form of the limits' state. It is part of the ledger's format, so it is spelled out
//! here and does not follow the engine's types.

use std::sync::Arc;

use dripgate_core::{BucketView, Meter, PerMeter, SavedState, Time};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StateOwner {
    Workspace(Arc<str>),
    Organization,
    Upstream,
}

/// Whose limits for which pool.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StateKey {
    /// An organization or an upstream.
    pub owner: Arc<str>,
    pub holder: StateOwner,
    pub pool: Arc<str>,
}

impl StateOwner {
    pub(super) fn columns(&self) -> (&'static str, &str) {
        match self {
            StateOwner::Workspace(name) => ("workspace", name),
            StateOwner::Organization => ("org", ""),
            StateOwner::Upstream => ("upstream", ""),
        }
    }

    pub(super) fn from_columns(kind: &str, workspace: &str) -> StateOwner {
        match kind {
            "workspace" => StateOwner::Workspace(workspace.into()),
            "org" => StateOwner::Organization,
            _ => StateOwner::Upstream,
        }
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct StoredState {
    at_micros: u64,
    /// Requests, input, output, and input with cache reads.
    buckets: [Option<StoredBucket>; 4],
    input_ramp: Vec<(u64, u64)>,
    output_ramp: Vec<(u64, u64)>,
    /// The step, and since when in microseconds.
    launch: Option<(usize, u64)>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct StoredBucket {
    per_minute: u64,
    capacity: i64,
    level: i64,
}

impl From<&SavedState> for StoredState {
    fn from(memory: &SavedState) -> StoredState {
        let kept = |BucketView { per_minute, capacity, level }| StoredBucket {
            per_minute,
            capacity,
            level,
        };
        let [input_ramp, output_ramp] = memory.ramps.clone();
        StoredState {
            at_micros: memory.at.as_micros(),
            buckets: Meter::ALL.map(|meter| memory.buckets[meter].map(kept)),
            input_ramp,
            output_ramp,
            launch: memory.launch.map(|(step, since)| (step, since.as_micros())),
        }
    }
}

impl From<StoredState> for SavedState {
    fn from(kept: StoredState) -> SavedState {
        let view = |StoredBucket { per_minute, capacity, level }| BucketView {
            per_minute,
            capacity,
            level,
        };
        SavedState {
            at: Time::from_micros(kept.at_micros),
            buckets: PerMeter::from_fn(|meter| kept.buckets[meter as usize].map(view)),
            ramps: [kept.input_ramp, kept.output_ramp],
            launch: kept.launch.map(|(step, since)| (step, Time::from_micros(since))),
        }
    }
}
