//! Finds a launch schedule by trying some in the simulator, against the assumed ramp limit.

use std::time::Duration;

use dripgate_core::{LaunchPolicy, MINUTE, RampPolicy, ScopePolicy, Share};
use dripgate_sim::{Arrival, Call, Setup, Strategy, Workers, WorkspaceSetup};

use super::capacity::{Capacity, policy};
use super::{Quota, Volume, Workload};
use dripgate_config::format_duration;

/// The ramp counts by clock minute, and a step of this length spans a whole one.
const SOAK: Duration = Duration::from_mins(2);
/// The schedules to try, each of this many equal steps.
const STEP_COUNTS: [u32; 5] = [2, 4, 5, 10, 20];
/// Seconds into a clock minute at which each is started.
const PHASES: [u64; 3] = [0, 20, 40];
/// At 100% the gateway lets a minute's burst go at once, which can itself trip the ramp.
const LAST_STEPS: [u32; 2] = [100, 99];
/// The ramp is a share of the limits, so a workload is scaled down together with its limits until
/// this many workers saturate them.
const TRIAL_WORKERS: f64 = 400.0;

#[derive(Clone, Debug, PartialEq)]
pub enum Launch {
    /// The platform has no ramp limit, or no request fits.
    Moot,
    Needless,
    Staged(LaunchPolicy),
    /// No schedule that was tried got through.
    NotFound,
}

impl Launch {
    pub fn find(workload: &Workload, quota: &Quota, capacity: &Capacity) -> Launch {
        if quota.base_tier().is_none() || capacity.max_rate() == 0.0 {
            return Launch::Moot;
        }
        let trial = Trial::of(workload, capacity);
        if trial.passes(None) {
            return Launch::Needless;
        }
        let mut schedules = STEP_COUNTS
            .into_iter()
            .flat_map(|count| LAST_STEPS.map(|last| equal_steps(count, last)));
        let found = schedules.find(|schedule| trial.passes(Some(schedule)));
        found.map_or(Launch::NotFound, Launch::Staged)
    }

    /// The schedule as a line of the configuration.
    pub fn line(&self) -> Option<String> {
        let Launch::Staged(LaunchPolicy { steps, soak }) = self else { return None };
        let steps: Vec<_> =
            steps.iter().map(|step| format!("\"{}%\"", step.as_percent())).collect();
        let (steps, soak) = (steps.join(", "), format_duration(*soak));
        Some(format!("launch = {{ steps = [{steps}], soak = \"{soak}\" }}"))
    }
}

fn equal_steps(count: u32, last_percent: u32) -> LaunchPolicy {
    let steps = (1..=count).map(|step| Share::percent((100 * step / count).min(last_percent)));
    LaunchPolicy { steps: steps.collect(), soak: SOAK }
}

/// How long `schedule` takes to allow `share` of the limits, or else all that it ever will.
pub fn time_to(schedule: &LaunchPolicy, share: f64) -> Duration {
    let below = schedule.steps.iter().filter(|step| step.as_percent() < share * 100.0);
    schedule.soak * below.count().min(schedule.steps.len().saturating_sub(1)) as u32
}

/// A workload from a cold start, through a gateway that is told the limits but not the ramp.
struct Trial {
    limits: ScopePolicy,
    duration: Duration,
    call: Call,
    /// Requests a minute that come whatever happens. Without it, workers take all that they get.
    rate: Option<f64>,
    workers: usize,
    requests: usize,
}

impl Trial {
    fn of(workload: &Workload, capacity: &Capacity) -> Trial {
        let rate = capacity.served_rate(workload);
        // Enough to keep a minute's worth waiting.
        let saturating = rate * (1.0 + workload.duration_minutes());
        let scale = (TRIAL_WORKERS / saturating).min(1.0);
        let scaled = |figure: u64| (figure as f64 * scale).ceil() as u64;
        let limits = capacity.buckets.map(|bucket| bucket.limit.map(scaled));
        let [_, input, output] = capacity.buckets.map(|bucket| bucket.charged);
        let workers = workload.concurrency.unwrap_or(u64::MAX).min(saturating.ceil() as u64);
        Trial {
            limits: policy(limits),
            duration: workload.duration(),
            call: Call { input, output, max_tokens: workload.max_tokens(), ..Call::default() },
            rate: matches!(workload.volume, Volume::Rate { .. }).then_some(rate * scale),
            workers: scaled(workers) as usize,
            requests: match workload.volume {
                Volume::Batch(requests) => scaled(requests) as usize,
                _ => usize::MAX,
            },
        }
    }

    fn passes(&self, schedule: Option<&LaunchPolicy>) -> bool {
        PHASES.into_iter().all(|phase| self.refusals(schedule, Duration::from_secs(phase)) == 0)
    }

    fn refusals(&self, schedule: Option<&LaunchPolicy>, phase: Duration) -> u64 {
        let mut workspace = WorkspaceSetup::named("planned");
        workspace.at_gateway.launch = schedule.cloned();
        let climb = schedule.map_or(Duration::ZERO, |schedule| time_to(schedule, 1.0));
        let length = climb + 2 * self.duration + 4 * MINUTE;
        let provider = ScopePolicy { ramp: Some(RampPolicy::default()), ..self.limits.clone() };
        let mut setup = Setup::new(provider, vec![workspace]);
        setup.gateway.limits.others = self.limits.limits.pools.others;
        (setup.phase, setup.measured) = (phase, Duration::ZERO..length);

        let calls = std::iter::repeat_n(self.call.clone(), self.requests);
        let times =
            self.rate.into_iter().flat_map(|rate| (0..).map(move |n| n as f64 * 60.0 / rate));
        let times = times.take_while(|&seconds| seconds < length.as_secs_f64());
        let arrivals =
            times.map(|at| Arrival { at: Duration::from_secs_f64(at), call: self.call.clone() });
        let group =
            self.rate.is_none().then(|| Workers { workers: self.workers, calls: Box::new(calls) });
        dripgate_sim::run(&setup, Strategy::Dripgate, arrivals, Vec::from_iter(group)).upstream_429s
    }
}
