//! What a seed varies, beside the traffic.

use std::time::Duration;

use dripgate_sim::{ProviderSetup, Setup, WorkspaceSetup};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Latencies, speeds, clocks, and an estimate that is off by up to 40%.
pub fn varied(
    seed: u64,
    mut providers: Vec<ProviderSetup>,
    workspaces: Vec<WorkspaceSetup>,
) -> Setup {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    for provider in &mut providers {
        let trip = Duration::from_millis(rng.random_range(1..=60));
        provider.timing.network = trip..=trip * 3 / 2;
        provider.timing.first_token = Duration::from_millis(rng.random_range(200..=1_500));
        provider.timing.per_token = Duration::from_millis(rng.random_range(6..=20));
        provider.timing.coarse = false;
        provider.clock_ahead = Duration::from_millis(rng.random_range(0..=3_000));
        provider.hides_workspace_limits = true;
    }
    Setup {
        providers,
        estimate: [0.6..=1.4, 0.6..=0.6, 1.4..=1.4][seed as usize % 3].clone(),
        phase: Duration::from_secs(rng.random_range(0..60)),
        seed,
        ..Setup::new(Default::default(), workspaces)
    }
}
