//! Finds a launch schedule by trying some in the simulator, against the assumed ramp limit.
//!
//! The schedules are tried from the fewest steps to the most. The first that meets no 429 from a
//! cold start, at whichever second of a clock minute it begins, is the advice.

use std::time::Duration;

use dripgate_config::format_duration;
use dripgate_core::{LaunchPolicy, Limits, MINUTE, RampPolicy, RateLimits, ScopePolicy, Share};
use dripgate_sim::traffic::repeated;
use dripgate_sim::{Call, Setup, Strategy, Workers, WorkspaceSetup};

use super::capacity::{Capacity, LimitUse, policy};
use super::{LimitSource, Volume, Workload};

/// The ramp counts by clock minute, and a step of this length spans a whole one.
const SOAK: Duration = Duration::from_mins(2);
/// The numbers of equal steps in the schedules to try.
const STEP_COUNTS: [u32; 5] = [2, 4, 5, 10, 20];
/// Each schedule is started this many seconds into a clock minute.
const START_SECONDS: [u64; 3] = [0, 20, 40];
/// At 100% the gateway lets a minute's burst go at once, which can itself trip the ramp.
const LAST_STEPS: [u32; 2] = [100, 99];
/// The ramp is a share of the limits, so a workload is scaled down together with its limits until
/// this many workers saturate them.
const TRIAL_WORKERS: f64 = 400.0;

#[derive(Clone, Debug, PartialEq)]
pub enum LaunchAdvice {
    /// The platform has no ramp limit, or no request fits.
    NotApplicable,
    /// A cold start meets no 429 even without a schedule.
    NotNeeded,
    Staged(LaunchPolicy),
    /// No schedule that was tried got through.
    NotFound,
}

impl LaunchAdvice {
    pub fn find(workload: &Workload, source: &LimitSource, capacity: &Capacity) -> LaunchAdvice {
        if source.base_tier().is_none() || capacity.max_rate() == 0.0 {
            return LaunchAdvice::NotApplicable;
        }
        let trial = Trial::of(workload, capacity);
        if trial.passes(None) {
            return LaunchAdvice::NotNeeded;
        }
        for count in STEP_COUNTS {
            for last_percent in LAST_STEPS {
                let schedule = equal_steps(count, last_percent);
                if trial.passes(Some(&schedule)) {
                    return LaunchAdvice::Staged(schedule);
                }
            }
        }
        LaunchAdvice::NotFound
    }

    /// The schedule as a line of the configuration.
    pub fn config_line(&self) -> Option<String> {
        let LaunchAdvice::Staged(LaunchPolicy { steps, soak }) = self else { return None };
        let steps: Vec<_> =
            steps.iter().map(|step| format!("\"{}%\"", step.as_percent())).collect();
        let steps = steps.join(", ");
        let soak = format_duration(*soak);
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
    load: TrialLoad,
}

enum TrialLoad {
    /// Requests arrive evenly, whatever became of the earlier ones.
    Arrivals { per_minute: f64 },
    /// Each worker sends its next request as soon as its last has ended.
    Workers { workers: usize, requests: usize },
}

impl Trial {
    fn of(workload: &Workload, capacity: &Capacity) -> Trial {
        let rate = capacity.served_rate(workload);
        // This many workers keep a minute's worth of requests waiting.
        let saturating = rate * (1.0 + workload.duration_minutes());
        let scale = (TRIAL_WORKERS / saturating).min(1.0);
        let scaled = |figure: u64| (figure as f64 * scale).ceil() as u64;
        let scaled_limit = |of: LimitUse| of.limit.map(scaled);
        let limits = RateLimits {
            rpm: scaled_limit(capacity.requests),
            itpm: scaled_limit(capacity.input),
            otpm: scaled_limit(capacity.output),
        };
        let workers = workload.concurrency.unwrap_or(u64::MAX).min(saturating.ceil() as u64);
        let workers = scaled(workers) as usize;
        Trial {
            limits: policy(Limits::per_minute(limits)),
            duration: workload.duration(),
            call: Call {
                input: capacity.input.charged,
                output: capacity.output.charged,
                max_tokens: workload.max_tokens(),
                ..Call::default()
            },
            load: match workload.volume {
                Volume::Rate { .. } => TrialLoad::Arrivals { per_minute: rate * scale },
                Volume::Batch(requests) => {
                    TrialLoad::Workers { workers, requests: scaled(requests) as usize }
                }
                Volume::Unbounded => TrialLoad::Workers { workers, requests: usize::MAX },
            },
        }
    }

    fn passes(&self, schedule: Option<&LaunchPolicy>) -> bool {
        START_SECONDS
            .into_iter()
            .all(|phase| self.refusals(schedule, Duration::from_secs(phase)) == 0)
    }

    fn refusals(&self, schedule: Option<&LaunchPolicy>, phase: Duration) -> u64 {
        let mut workspace = WorkspaceSetup::named("planned");
        workspace.at_gateway.launch = schedule.cloned();
        let time_to_last_step = schedule.map_or(Duration::ZERO, |schedule| time_to(schedule, 1.0));
        let length = time_to_last_step + 2 * self.duration + 4 * MINUTE;
        let provider = ScopePolicy { ramp: Some(RampPolicy::default()), ..self.limits.clone() };
        let mut setup = Setup::new(provider, vec![workspace]);
        setup.gateway.limits.others = self.limits.limits.pools.others;
        setup.phase = phase;
        setup.measured = Duration::ZERO..length;

        let report = match self.load {
            TrialLoad::Arrivals { per_minute } => {
                let times = (0..)
                    .map(|number| f64::from(number) * 60.0 / per_minute)
                    .take_while(|&seconds| seconds < length.as_secs_f64())
                    .map(Duration::from_secs_f64);
                let arrivals = repeated(self.call.clone(), times);
                dripgate_sim::run(&setup, Strategy::Dripgate, arrivals, Vec::new())
            }
            TrialLoad::Workers { workers, requests } => {
                let workers = Workers::batch(workers, requests, self.call.clone());
                dripgate_sim::run(&setup, Strategy::Dripgate, std::iter::empty(), vec![workers])
            }
        };
        report.upstream_429s
    }
}
