//! The event loop.

mod caller;
mod paced;
mod status;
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
use crate::caps::Caps;
use crate::client::Strategy;
use crate::gateway::Gateway;
use crate::journal::{Happened, JournalEntry};
use crate::provider::EmulatedProvider;
use crate::report::{Report, WorkspaceReport};
use crate::setup::{Setup, WorkspaceSetup};
use crate::traffic::{Arrival, CallId, Workers};

/// 2026-01-01T00:00:00Z. Any whole minute would do.
const START: Time = Time::from_secs(1_767_225_600);
const INSTANT: Duration = Duration::from_micros(1);

/// Events at one instant happen in the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum WorldEvent {
    FaultBeginsOrEnds {
        provider: usize,
    },
    /// The index is into [`Setup::maintenance`].
    Maintenance {
        index: usize,
    },
    Call(CallEvent, CallId),
}

/// The next thing to happen to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum CallEvent {
    Attempt,
    ReachProvider,
    RejectionReturns,
    CacheFills,
    StreamBegins,
    Generate,
    ReplyReturns,
    CallerHangsUp,
    ReadStatus,
}

/// A run of one strategy against its own copy of the providers. It holds only the calls that are open.
pub struct Simulation<'a> {
    setup: Setup,
    strategy: Strategy,
    start: Time,
    now: Time,
    measured: Range<Time>,
    /// The end of the timeline's open bin.
    bin_ends: Time,
    events: BinaryHeap<Reverse<(Time, WorldEvent)>>,
    calls: SlotMap<CallId, CallState>,
    worker_groups: Vec<Workers<'a>>,
    providers: Vec<EmulatedProvider>,
    gateways: Vec<Gateway>,
    /// When a gateway must next be polled.
    gateways_wake: Time,
    rng: ChaCha8Rng,
    caps: Caps,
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
        let start = START + setup.phase;
        let workspaces = std::mem::take(&mut setup.workspaces);
        let replicas = if strategy == Strategy::Dripgate { setup.replicas } else { 0 };
        let provider = |provider| EmulatedProvider::new(start, setup.seed, provider);
        let report = Report::default();
        let mut simulation = Simulation {
            strategy,
            start,
            now: start,
            measured: start + setup.measured.start..start + setup.measured.end,
            bin_ends: start + report.timeline.open_until(),
            events: planned_events(start, &setup),
            calls: SlotMap::default(),
            worker_groups: Vec::new(),
            providers: setup.providers.iter().map(provider).collect(),
            gateways: (0..replicas).map(|number| Gateway::new(start, &setup, number)).collect(),
            gateways_wake: Time::NEVER,
            rng: ChaCha8Rng::seed_from_u64(setup.seed),
            caps: Caps::default(),
            report,
            setup,
        };
        for workspace in workspaces {
            simulation.add_workspace(workspace);
        }
        simulation
    }

    pub fn add_workspace(&mut self, workspace: WorkspaceSetup) {
        for provider in &mut self.providers {
            provider.add_workspace(&workspace, !self.gateways.is_empty());
        }
        for gateway in &mut self.gateways {
            gateway.add_workspace(self.now, &self.setup, &workspace);
        }
        self.report.workspaces.push(WorkspaceReport::new(&workspace.at_gateway.name));
        self.setup.workspaces.push(workspace);
    }

    /// Sets a group to work at once.
    pub fn add_workers(&mut self, group: Workers<'a>) {
        let number = self.worker_groups.len();
        let workers = group.workers;
        self.worker_groups.push(group);
        for _ in 0..workers {
            self.next_of_group(number);
        }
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
        self.report.caps = self.caps.into_usage(&self.report.workspaces);
        self.report
    }

    fn step_before(&mut self, end: Time) -> bool {
        let next = self.events.peek().map_or(Time::NEVER, |Reverse((at, ..))| *at);
        let due = next.min(self.gateways_wake);
        if due >= end {
            return false;
        }
        self.move_to(due);
        if next > due {
            self.poll_gateways();
        } else if let Some(Reverse((_, event))) = self.events.pop() {
            self.handle(event);
        }
        true
    }

    fn handle(&mut self, event: WorldEvent) {
        match event {
            WorldEvent::FaultBeginsOrEnds { provider } => {
                self.providers[provider].update_limits(self.now);
            }
            WorldEvent::Maintenance { index } => {
                self.maintain_gateways(self.setup.maintenance[index].what);
            }
            WorldEvent::Call(event, id) if self.calls.contains_key(id) => {
                self.handle_call_event(event, id);
            }
            WorldEvent::Call(..) => {}
        }
    }

    fn handle_call_event(&mut self, event: CallEvent, id: CallId) {
        match event {
            CallEvent::Attempt => self.attempt(id),
            CallEvent::ReachProvider => self.reach_provider(id),
            CallEvent::RejectionReturns => self.rejection_returns(id),
            CallEvent::CacheFills => self.cache_fills(id),
            CallEvent::StreamBegins => self.gateway_sees_stream_begin(id),
            CallEvent::Generate => self.generate(id),
            CallEvent::ReplyReturns => {
                self.gateway_sees_end(id);
                self.end(id);
            }
            CallEvent::CallerHangsUp => self.caller_hangs_up(id),
            CallEvent::ReadStatus => self.note_wait_reason(id),
        }
    }

    fn schedule(&mut self, at: Time, event: CallEvent, id: CallId) {
        self.events.push(Reverse((at, WorldEvent::Call(event, id))));
    }

    fn note(&mut self, id: CallId, happened: Happened) {
        if self.setup.keeps_journal {
            let call = &self.calls[id].call;
            let entry = JournalEntry {
                at: self.now - self.start,
                workspace: call.workspace,
                user: call.user.clone(),
                happened,
            };
            self.report.journal.push(entry);
        }
    }

    fn move_to(&mut self, time: Time) {
        while self.bin_ends <= time && self.bin_ends < Time::NEVER {
            self.close_bin(self.bin_ends - INSTANT);
        }
        self.now = self.now.max(time);
    }

    fn close_bin(&mut self, at: Time) {
        for buckets in self.caps.buckets() {
            buckets
                .read(at, &self.providers, &self.gateways)
                .lower_levels_of(&mut self.report.timeline.open);
        }
        self.report.timeline.close(self.providers.iter().flat_map(|provider| provider.views(at)));
        self.bin_ends = self.start + self.report.timeline.open_until();
    }

    fn is_measured(&self) -> bool {
        self.measured.contains(&self.now)
    }
}

fn planned_events(start: Time, setup: &Setup) -> BinaryHeap<Reverse<(Time, WorldEvent)>> {
    let mut events = BinaryHeap::new();
    for (provider, provider_setup) in setup.providers.iter().enumerate() {
        for period in &provider_setup.faults {
            for at in [period.during.start, period.during.end] {
                events.push(Reverse((start + at, WorldEvent::FaultBeginsOrEnds { provider })));
            }
        }
    }
    for (index, planned) in setup.maintenance.iter().enumerate() {
        events.push(Reverse((start + planned.at, WorldEvent::Maintenance { index })));
    }
    events
}
