//! The event loop.

mod caller;
mod paced;
mod trip;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use dripgate_core::Time;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use slotmap::SlotMap;

use self::caller::CallState;
use crate::client::Strategy;
use crate::gateway::Gateway;
use crate::provider::EmulatedProvider;
use crate::report::{Report, WorkspaceReport};
use crate::setup::{Setup, WorkspaceSetup};
use crate::traffic::{Arrival, CallId, Workers};

/// 2026-01-01T00:00:00Z. Any whole minute would do.
const START: Time = Time::from_secs(1_767_225_600);
const INSTANT: Duration = Duration::from_micros(1);

/// The next thing to happen to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Attempt,
    ReachProvider,
    RefusalReturns,
    CacheFills,
    StreamBegins,
    Generate,
    ReplyReturns,
}

/// One strategy before its own copy of the providers. It holds only the calls that are open.
pub struct Simulation<'a> {
    setup: Setup,
    strategy: Strategy,
    start: Time,
    now: Time,
    measured: Range<Time>,
    /// The end of the timeline's open bin.
    bin_ends: Time,
    events: BinaryHeap<Reverse<(Time, Event, CallId)>>,
    calls: SlotMap<CallId, CallState>,
    worker_groups: Vec<Workers<'a>>,
    providers: Vec<EmulatedProvider>,
    gateways: Vec<Gateway>,
    /// When a gateway must next be polled.
    gateways_wake: Time,
    rng: ChaCha8Rng,
    report: Report,
}

/// Runs until every call has ended. `arrivals` are in time order, and are read as time passes.
pub fn run(
    setup: &Setup,
    strategy: Strategy,
    arrivals: impl Iterator<Item = Arrival>,
    worker_groups: Vec<Workers>,
) -> Report {
    let mut simulation = Simulation::new(setup.clone(), strategy);
    worker_groups.into_iter().for_each(|group| simulation.add_workers(group));
    arrivals.for_each(|arrival| simulation.arrive(arrival));
    simulation.finish()
}

impl<'a> Simulation<'a> {
    pub fn new(mut setup: Setup, strategy: Strategy) -> Simulation<'a> {
        let (start, workspaces) = (START + setup.phase, std::mem::take(&mut setup.workspaces));
        let replicas = if strategy == Strategy::Dripgate { setup.replicas } else { 0 };
        let providers = 0..setup.providers.len();
        let report = Report::default();
        let mut simulation = Simulation {
            strategy,
            start,
            now: start,
            measured: start + setup.measured.start..start + setup.measured.end,
            bin_ends: start + report.timeline.open_until(),
            events: BinaryHeap::new(),
            calls: SlotMap::default(),
            worker_groups: Vec::new(),
            providers: providers
                .map(|number| EmulatedProvider::new(start, &setup, number))
                .collect(),
            gateways: (0..replicas).map(|n| Gateway::new(start, &setup, n)).collect(),
            gateways_wake: Time::NEVER,
            rng: ChaCha8Rng::seed_from_u64(setup.seed),
            report,
            setup,
        };
        workspaces.into_iter().for_each(|workspace| simulation.add_workspace(workspace));
        simulation
    }

    pub fn add_workspace(&mut self, workspace: WorkspaceSetup) {
        self.providers
            .iter_mut()
            .for_each(|provider| provider.add_workspace(&workspace, !self.gateways.is_empty()));
        self.gateways
            .iter_mut()
            .for_each(|gateway| gateway.add_workspace(self.now, &self.setup, &workspace));
        self.report.workspaces.push(WorkspaceReport::new(&workspace.at_gateway.name));
        self.setup.workspaces.push(workspace);
    }

    /// Sets a group to work at once.
    pub fn add_workers(&mut self, group: Workers<'a>) {
        let (number, workers) = (self.worker_groups.len(), group.workers);
        self.worker_groups.push(group);
        (0..workers).for_each(|_| self.next_of_group(number));
    }

    /// Lets time pass until the call comes.
    pub fn arrive(&mut self, Arrival { at, call }: Arrival) {
        let at = self.start + at;
        while self.step_before(at) {}
        self.move_to(at);
        let id = self.open(call, None);
        self.attempt(id);
    }

    /// Lets the next thing happen, and says whether there was one.
    pub fn step(&mut self) -> bool {
        self.step_before(Time::NEVER)
    }

    pub fn open_calls(&self) -> usize {
        self.calls.len()
    }

    pub fn calls_begun(&self) -> u64 {
        self.report.workspaces.iter().map(|workspace| workspace.requests).sum()
    }

    pub fn finish(mut self) -> Report {
        while self.step() {}
        self.close_bin(self.now);
        self.report.span = self.now.min(self.measured.end) - self.measured.start;
        self.report.quotas = self.providers.into_iter().flat_map(|p| p.quotas).collect();
        self.report
    }

    fn step_before(&mut self, end: Time) -> bool {
        let next = self.events.peek().map_or(Time::NEVER, |Reverse((at, ..))| *at);
        let due = next.min(self.gateways_wake);
        if due >= end {
            return false;
        }
        self.move_to(due);
        match (next == due).then(|| self.events.pop()).flatten() {
            Some(Reverse((_, event, id))) => self.handle(event, id),
            None => self.poll_gateways(),
        }
        true
    }

    fn handle(&mut self, event: Event, id: CallId) {
        match event {
            Event::Attempt => self.attempt(id),
            Event::ReachProvider => self.reach_provider(id),
            Event::RefusalReturns => self.refusal_returns(id),
            Event::CacheFills => self.cache_fills(id),
            Event::StreamBegins => self.gateway_sees_stream_begin(id),
            Event::Generate => self.generate(id),
            Event::ReplyReturns => {
                self.gateway_sees_end(id);
                self.end(id);
            }
        }
    }

    fn schedule(&mut self, at: Time, event: Event, id: CallId) {
        self.events.push(Reverse((at, event, id)));
    }

    fn move_to(&mut self, time: Time) {
        while self.bin_ends <= time && self.bin_ends < Time::NEVER {
            self.close_bin(self.bin_ends - INSTANT);
        }
        self.now = self.now.max(time);
    }

    fn close_bin(&mut self, at: Time) {
        self.report.timeline.close(self.providers.iter().flat_map(|provider| provider.views(at)));
        self.bin_ends = self.start + self.report.timeline.open_until();
    }

    fn is_measured(&self) -> bool {
        self.measured.contains(&self.now)
    }
}
