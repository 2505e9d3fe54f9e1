//! Simulated requests a second, on one core, by the process's CPU time (Linux only).
//!
//! `cargo run --release -p dripgate-sim --example speed [REQUESTS]`

use std::error::Error;
use std::time::Duration;

use dripgate_core::Limits;
use dripgate_sim::traffic::at_random;
use dripgate_sim::{
    Arrival, Call, ProviderSetup, Setup, Strategy, USUAL_MODEL, Workers, WorkspaceSetup, run,
};
use dripgate_wire::catalog::Catalog;
use dripgate_wire::platform::Platform;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

fn cpu_time() -> Result<Duration, Box<dyn Error>> {
    let stat = std::fs::read_to_string("/proc/self/schedstat")?;
    Ok(Duration::from_nanos(stat.split(' ').next().unwrap_or_default().parse()?))
}

/// Means of 1,200 tokens in and 200 out, with long tails, as in chat traffic.
fn calls() -> impl Iterator<Item = Call> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut draw = move |mean: f64| (-mean * rng.random_range(1e-4..1.0_f64).ln()) as u64;
    std::iter::repeat_with(move || Call::sized(draw(1_200.0), draw(200.0)))
}

fn main() -> Result<(), Box<dyn Error>> {
    let requests = std::env::args().nth(1).map_or(Ok(1_000_000), |count| count.parse())?;
    let model = Catalog::built_in().model_or_unknown(USUAL_MODEL);
    let limits = Limits::per_minute(Platform::Anthropic.default_quota(model, None));
    let provider = ProviderSetup::new(Platform::Anthropic, limits);
    let setup = Setup::at(provider, vec![model.clone()], vec![WorkspaceSetup::named("default")]);

    for strategy in [Strategy::Sdk, Strategy::Dripgate] {
        for (load, workers) in [("half of the limit", None), ("saturating batch", Some(120))] {
            let times = at_random(0, 500.0, Duration::ZERO..Duration::MAX);
            let arrivals = times.zip(calls()).map(|(at, call)| Arrival { at, call });
            let arrivals = arrivals.take(if workers.is_some() { 0 } else { requests });
            let group =
                workers.map(|workers| Workers { workers, calls: Box::new(calls().take(requests)) });
            let before = cpu_time()?;
            let report = run(&setup, strategy, arrivals, Vec::from_iter(group));
            let rate =
                report.all_workspaces().requests as f64 / (cpu_time()? - before).as_secs_f64();
            println!("{:<9} {load:<18} {rate:>9.0} requests a second", strategy.name());
        }
    }
    Ok(())
}
