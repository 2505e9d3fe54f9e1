//! Feeds the same traffic to a simulation of each strategy.

use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use dripgate_core::{MINUTE, Meter, Time};
use dripgate_sim::traffic::at_random;
use dripgate_sim::{Arrival, Call, Report, Setup, Simulation, Strategy, Workers};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::cast::Cast;
use super::{Comparison, Stage, tables};
use crate::trace::{Record, Trace};
use dripgate_wire::format::{counted, grouped};

/// In one simulation. It bounds the memory of a run.
const MOST_OPEN_CALLS: usize = 200_000;
/// The copies of a request are spread up to the next request, but no further than this.
const SPREAD: Duration = Duration::from_secs(1);
/// The progress bar is moved once in so many steps.
const STEPS_PER_TICK: u64 = 4_096;
const BAR_LENGTH: u64 = 1_000;

/// What flags say of the calls.
#[derive(Default)]
pub struct Traffic {
    /// For every call.
    pub model: Option<String>,
    /// For every call.
    pub max_tokens: Option<u64>,
    /// For the calls that name none.
    pub workspace: Option<String>,
}

pub enum Volume {
    /// `scale` multiplies its requests.
    Trace {
        trace: Box<Trace>,
        scale: f64,
    },
    Rate {
        like: Record,
        per_minute: f64,
        duration: Duration,
    },
    Batch {
        like: Record,
        requests: u64,
        workers: Option<u64>,
    },
}

struct Runs<'a> {
    stage: &'a Stage,
    cast: Cast<'a>,
    simulations: Vec<(Strategy, Simulation<'static>)>,
    /// How many of the cast's workspaces the simulations have.
    workspaces: usize,
    bar: ProgressBar,
}

pub fn compare(
    stage: &Stage,
    strategies: &[Strategy],
    traffic: &Traffic,
    volume: Volume,
) -> anyhow::Result<Comparison> {
    let cast = Cast::new(stage, traffic)?;
    let mut runs =
        Runs { stage, cast, simulations: Vec::new(), workspaces: 0, bar: progress_bar() };
    let mut notes = stage.notes.clone();
    let title = match volume {
        Volume::Trace { mut trace, scale } => {
            let title = runs.replay(strategies, &mut trace, scale)?;
            notes.extend(trace.notes());
            title
        }
        Volume::Rate { like, per_minute, duration } => {
            runs.offer(strategies, &like, per_minute, duration)?
        }
        Volume::Batch { like, requests, workers } => {
            runs.work(strategies, &like, requests, workers)?
        }
    };
    notes.extend(runs.cast.notes());
    let finish = |(strategy, run): (Strategy, Simulation)| (strategy.name(), run.finish());
    let reports: Vec<(_, Report)> = runs.simulations.into_iter().map(finish).collect();
    let ramp = stage.setup.providers[0].policy.ramp.map_or("", |_| ", with the assumed ramp limit");
    let setup = vec![format!("Platform: {}{ramp}. {}", stage.platform(), tables::quotas(&reports))];
    Ok(Comparison { title, setup, runs: reports, notes })
}

/// It is drawn on a terminal only.
fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("simulating {wide_bar} {percent:>3}%, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(BAR_LENGTH).with_style(style).with_finish(ProgressFinish::AndClear)
}

impl Runs<'_> {
    /// The ramp, and a caller who waits for the next minute, go by the clock of `first`.
    fn start(&mut self, strategies: &[Strategy], first: Time) {
        let phase = first - Time::start_of_minute(first.minute());
        let setup = Setup { phase, ..self.stage.setup.clone() };
        let start = |&strategy: &Strategy| (strategy, Simulation::new(setup.clone(), strategy));
        self.simulations = strategies.iter().map(start).collect();
    }

    fn call(&mut self, record: &Record, copy: u64) -> anyhow::Result<Call> {
        let call = self.cast.call(record, copy)?;
        for workspace in &self.cast.workspaces[self.workspaces..] {
            for (strategy, simulation) in &mut self.simulations {
                simulation.add_workspace(self.stage.workspace_for(*strategy, workspace));
            }
        }
        self.workspaces = self.cast.workspaces.len();
        Ok(call)
    }

    fn arrive(&mut self, at: Duration, call: &Call) -> anyhow::Result<()> {
        for (strategy, simulation) in &mut self.simulations {
            simulation.arrive(Arrival { at, call: call.clone() });
            ensure!(
                simulation.open_calls() <= MOST_OPEN_CALLS,
                "`{}` has over {} calls open at once, which is the limit; lower the load",
                strategy.name(),
                grouped(MOST_OPEN_CALLS as u64),
            );
        }
        Ok(())
    }

    fn replay(
        &mut self,
        strategies: &[Strategy],
        trace: &mut Trace,
        scale: f64,
    ) -> anyhow::Result<String> {
        let mut next = trace.next().transpose()?;
        let first = next.as_ref().map_or(Time::EPOCH, |record| record.time);
        self.start(strategies, first);
        let (mut records, mut requests, mut at) = (0, 0, Duration::ZERO);
        while let Some(record) = next {
            next = trace.next().transpose()?;
            (records, at) = (records + 1, record.time - first);
            let gap = next.as_ref().map_or(SPREAD, |next| next.time - record.time).min(SPREAD);
            let copies = ((records as f64 * scale).round() as u64).max(1) - requests;
            for copy in 0..copies {
                let call = self.call(&record, copy)?;
                self.arrive(at + gap * copy as u32 / copies as u32, &call)?;
                requests += 1;
                show(&self.bar, requests, || trace.progress());
            }
        }
        let scaled = if scale == 1.0 { String::new() } else { format!(" × {scale}") };
        let (requests, span) = (counted(requests, "request"), tables::span(at));
        let name = Path::new(trace.name()).file_name().unwrap_or_default().display();
        Ok(format!("{name}{scaled}: {requests} in {span}"))
    }

    fn offer(
        &mut self,
        strategies: &[Strategy],
        like: &Record,
        per_minute: f64,
        duration: Duration,
    ) -> anyhow::Result<String> {
        self.start(strategies, Time::EPOCH);
        let call = self.call(like, 0)?;
        let times = at_random(self.stage.setup.seed, per_minute, Duration::ZERO..duration);
        for (count, at) in (1..).zip(times) {
            self.arrive(at, &call)?;
            show(&self.bar, count, || Some(at.div_duration_f64(duration)));
        }
        Ok(format!(
            "{per_minute} requests a minute for {}, {}",
            tables::span(duration),
            sizes(&call)
        ))
    }

    fn work(
        &mut self,
        strategies: &[Strategy],
        like: &Record,
        requests: u64,
        workers: Option<u64>,
    ) -> anyhow::Result<String> {
        self.start(strategies, Time::EPOCH);
        let call = self.call(like, 0)?;
        let workers = workers.unwrap_or_else(|| self.enough_workers(&call)).min(requests);
        let all = (requests * strategies.len() as u64) as f64;
        for (done, (_, simulation)) in (0..).zip(&mut self.simulations) {
            simulation.add_workers(Workers::batch(
                workers as usize,
                requests as usize,
                call.clone(),
            ));
            let mut steps = 0;
            while simulation.step() {
                steps += 1;
                let begun = || done * requests + simulation.calls_begun();
                show(&self.bar, steps, || Some(begun() as f64 / all));
            }
        }
        let (requests, workers) = (counted(requests, "request"), counted(workers, "worker"));
        Ok(format!("A batch of {requests} by {workers}, {}", sizes(&call)))
    }

    /// Twice as many as the provider's limits keep busy.
    fn enough_workers(&self, call: &Call) -> u64 {
        let (setup, platform) = (&self.stage.setup, self.stage.platform());
        let provider = &setup.providers[0];
        let limits = provider.policy.limits.pools.get(setup.pool(platform, call.model));
        let weight = platform.reservation(&setup.models[call.model]).output_weight();
        let input = call.input.saturating_add(call.output.saturating_mul(weight));
        let costs = [(Meter::Requests, 1), (Meter::Input, input), (Meter::Output, call.output)];
        let rates = costs.into_iter().filter_map(|(meter, cost)| {
            Some(limits.amounts[meter]?.resolve(None)? as f64 / cost.max(1) as f64)
        });
        let minutes = provider.timing.in_flight(call.output).div_duration_f64(MINUTE);
        let busy = rates.fold(f64::INFINITY, f64::min) * minutes;
        ((2.0 * busy).ceil() as u64).clamp(2, MOST_OPEN_CALLS as u64)
    }
}

fn show(bar: &ProgressBar, steps: u64, progress: impl FnOnce() -> Option<f64>) {
    if let Some(share) = steps.is_multiple_of(STEPS_PER_TICK).then(progress).flatten() {
        bar.set_position((share * BAR_LENGTH as f64) as u64);
    }
}

fn sizes(call: &Call) -> String {
    let cached = (call.cached > 0).then(|| format!(", {} cached", grouped(call.cached)));
    let (input, output) = (counted(call.input, "token"), grouped(call.output));
    format!("each {input} in{} and {output} out", cached.unwrap_or_default())
}
