//! The stored form of the limits' state. It is part of the ledger's format, so it is spelled out
//! here and does not follow the engine's types.

use dripgate_core::{BucketView, LaunchProgress, Meter, MinuteUse, PerMeter, SavedState, Time};
use dripgate_pacer::StateOwner;
use serde::{Deserialize, Serialize};

/// The columns `kind` and `workspace` of the table `state`.
pub(super) fn owner_columns(owner: &StateOwner) -> (&'static str, &str) {
    match owner {
        StateOwner::Workspace(name) => ("workspace", name),
        StateOwner::Organization => ("org", ""),
        StateOwner::Upstream => ("upstream", ""),
    }
}

pub(super) fn owner_of_columns(kind: &str, workspace: &str) -> StateOwner {
    match kind {
        "workspace" => StateOwner::Workspace(workspace.into()),
        "org" => StateOwner::Organization,
        _ => StateOwner::Upstream,
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct StoredState {
    at_micros: u64,
    /// The buckets of requests, input, output, and input with cache reads, in that order.
    buckets: [Option<StoredBucket>; 4],
    /// Each pair of a ramp is the number of a clock minute and the tokens used in it.
    input_ramp: Vec<(u64, u64)>,
    output_ramp: Vec<(u64, u64)>,
    /// The launch step that has been reached, and the time of that in microseconds.
    launch: Option<(usize, u64)>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
struct StoredBucket {
    per_minute: u64,
    capacity: i64,
    level: i64,
}

impl From<&SavedState> for StoredState {
    fn from(state: &SavedState) -> StoredState {
        let stored = |BucketView { per_minute, capacity, level }| StoredBucket {
            per_minute,
            capacity,
            level,
        };
        let pairs = |ramp: &[MinuteUse]| ramp.iter().map(|each| (each.minute, each.used)).collect();
        StoredState {
            at_micros: state.at.as_micros(),
            buckets: Meter::ALL.map(|meter| state.buckets[meter].map(stored)),
            input_ramp: pairs(&state.input_ramp),
            output_ramp: pairs(&state.output_ramp),
            launch: state.launch.map(|launch| (launch.step, launch.since.as_micros())),
        }
    }
}

impl From<StoredState> for SavedState {
    fn from(stored: StoredState) -> SavedState {
        let view = |StoredBucket { per_minute, capacity, level }| BucketView {
            per_minute,
            capacity,
            level,
        };
        let minutes = |pairs: Vec<(u64, u64)>| {
            pairs.into_iter().map(|(minute, used)| MinuteUse { minute, used }).collect()
        };
        SavedState {
            at: Time::from_micros(stored.at_micros),
            buckets: PerMeter::from_fn(|meter| stored.buckets[meter as usize].map(view)),
            input_ramp: minutes(stored.input_ramp),
            output_ramp: minutes(stored.output_ramp),
            launch: stored
                .launch
                .map(|(step, since)| LaunchProgress { step, since: Time::from_micros(since) }),
        }
    }
}
