//! What is kept across a restart, so that a restart hands out no fresh burst.

use crate::meter::PerMeter;
use crate::time::Time;
use crate::view::BucketView;

/// The state of one pool of a scope, or of an upstream pool, at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedState {
    pub at: Time,
    pub buckets: PerMeter<Option<BucketView>>,
    /// The ramp limit's history of input, oldest first.
    pub input_ramp: Vec<MinuteUse>,
    /// The ramp limit's history of output, oldest first.
    pub output_ramp: Vec<MinuteUse>,
    pub launch: Option<LaunchProgress>,
}

/// The tokens that were used in one clock minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MinuteUse {
    pub minute: u64,
    pub used: u64,
}

/// The step that a launch has reached, and when it reached it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchProgress {
    pub step: usize,
    pub since: Time,
}

impl SavedState {
    /// Whether the state holds nothing that is worth storing.
    pub fn is_empty(&self) -> bool {
        *self == SavedState { at: self.at, ..SavedState::default() }
    }
}
