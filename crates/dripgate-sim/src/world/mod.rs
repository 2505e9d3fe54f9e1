//! The event loop, and a call's life on the callers' side of the network.

mod gateway;
mod trip;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use dripgate_core::{Levels, Snapshot, Ticket, Time, Tokens};
use dripgate_wire::error::ApiError;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use slotmap::SlotMap;

use self::gateway::Gateway;
use crate::client::{Advice, Strategy};
use crate::provider::Emulated;
use crate::report::{Report, TeamReport};
use crate::setting::{Arrival, Call, Crew, Setting};

/// 2026-01-01T00:00:00Z. Any whole minute would do.
const START: Time = Time::from_secs(1_767_225_600);

slotmap::new_key_type! { struct CallId; }

/// The next thing to happen to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Attempt,
    ReachProvider,
    RefusalReturns,
    StreamBegins,
    Generate,
    ReplyReturns,
}

struct Active {
    call: Call,
    crew: Option<usize>,
    began: Time,
    retries: u32,
    left_at: Time,
    at_gateway: Option<Ticket>,
    at_provider: Option<Ticket>,
    admitted_at: Time,
    /// What the provider charges it, with the output generated so far.
    tokens: Tokens,
    levels: Levels,
    headers: Snapshot,
    refusal: Option<ApiError>,
}

struct World<'a> {
    setting: &'a Setting,
    strategy: Strategy,
    now: Time,
    measured: Range<Time>,
    events: BinaryHeap<Reverse<(Time, u64, Event, CallId)>>,
    scheduled: u64,
    calls: SlotMap<CallId, Active>,
    crews: Vec<Crew<'a>>,
    provider: Emulated,
    gateway: Gateway,
    rng: ChaCha8Rng,
    report: Report,
}

/// Runs until every call has ended. `arrivals` are in time order, and are read as time passes.
pub fn run<'a>(
    setting: &'a Setting,
    strategy: Strategy,
    arrivals: impl Iterator<Item = Arrival>,
    crews: Vec<Crew<'a>>,
) -> Report {
    let start = START + setting.phase;
    let teams = setting.teams.iter().map(|_| TeamReport::new()).collect();
    let mut world = World {
        setting,
        strategy,
        now: start,
        measured: start + setting.measured.start..start + setting.measured.end,
        events: BinaryHeap::new(),
        scheduled: 0,
        calls: SlotMap::default(),
        crews,
        provider: Emulated::new(start, setting),
        gateway: Gateway::new(start, setting),
        rng: ChaCha8Rng::seed_from_u64(setting.seed),
        report: Report { teams, ..Report::default() },
    };
    for crew in 0..world.crews.len() {
        (0..world.crews[crew].workers).for_each(|_| world.next_of_crew(crew));
    }
    for Arrival { at, call } in arrivals {
        world.run_until(start + at);
        world.now = world.now.max(start + at);
        world.begin(call, None);
    }
    world.run_until(Time::NEVER);
    world.report.span = world.now.min(world.measured.end) - world.measured.start;
    world.report
}

impl World<'_> {
    fn run_until(&mut self, end: Time) {
        loop {
            let next = self.events.peek().map_or(Time::NEVER, |Reverse((at, ..))| *at);
            let due = self.gateway.next_deadline().map_or(next, |deadline| deadline.min(next));
            if due >= end {
                return;
            }
            self.now = due;
            if let Some(Reverse((.., event, id))) =
                (next == due).then(|| self.events.pop()).flatten()
            {
                self.handle(event, id);
            }
            self.poll_gateway();
        }
    }

    fn handle(&mut self, event: Event, id: CallId) {
        match event {
            Event::Attempt if self.has_gateway(id) => self.submit_to_gateway(id),
            Event::Attempt => self.leave(id),
            Event::ReachProvider => self.reach_provider(id),
            Event::RefusalReturns => self.refusal_returns(id),
            Event::StreamBegins => self.gateway_sees_beginning(id),
            Event::Generate => self.generate(id),
            Event::ReplyReturns => {
                self.gateway_sees_end(id);
                self.end(id);
            }
        }
    }

    fn schedule(&mut self, after: Duration, event: Event, id: CallId) {
        self.scheduled += 1;
        self.events.push(Reverse((self.now + after, self.scheduled, event, id)));
    }

    fn has_gateway(&self, id: CallId) -> bool {
        self.strategy == Strategy::Dripgate
            && !self.setting.teams[self.calls[id].call.team].bypasses
    }

    fn is_measured(&self) -> bool {
        self.measured.contains(&self.now)
    }

    fn begin(&mut self, call: Call, crew: Option<usize>) {
        let id = self.calls.insert(Active {
            call,
            crew,
            began: self.now,
            retries: 0,
            left_at: self.now,
            at_gateway: None,
            at_provider: None,
            admitted_at: self.now,
            tokens: Tokens::default(),
            levels: Levels::default(),
            headers: Snapshot::default(),
            refusal: None,
        });
        self.schedule(Duration::ZERO, Event::Attempt, id);
    }

    fn next_of_crew(&mut self, crew: usize) {
        if self.now < self.measured.end
            && let Some(call) = self.crews[crew].calls.next()
        {
            self.begin(call, Some(crew));
        }
    }

    fn refusal_returns(&mut self, id: CallId) {
        if !self.gateway_retries(id)
            && let Some(refusal) = self.calls[id].refusal.take()
        {
            self.caller_is_refused(id, Advice::of(&refusal));
        }
    }

    fn caller_is_refused(&mut self, id: CallId, advice: Advice) {
        let active = &mut self.calls[id];
        match self.strategy.retry_at(self.now, active.began, active.retries, advice, &mut self.rng)
        {
            Some(at) => {
                active.retries += 1;
                self.schedule(at - self.now, Event::Attempt, id);
            }
            None => {
                self.report.teams[active.call.team].failed += 1;
                self.end(id);
            }
        }
    }

    fn end(&mut self, id: CallId) {
        if let Some(crew) = self.calls.remove(id).and_then(|active| active.crew) {
            self.next_of_crew(crew);
        }
    }
}
