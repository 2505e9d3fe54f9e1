//! The order in which flows that share buckets take turns: strict priority with a small floor,
//! then start-time fair queueing by weight.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::ids::FlowId;
use crate::meter::{Load, Meter, signed};
use crate::policy::Priority;
use crate::time::{MINUTE, MINUTE_MICROS, Time, micros};
use crate::verdict::{Obstacle, Rule};

/// A priority gets a turn when those above it have had this many times its cost: a floor of 2%.
const FLOOR_RATIO: u64 = 49;
/// A backlog leaves this far apart at first, and twice as fast after every `SLOPE_RUN` requests.
const SLOPE_SPACING: Duration = Duration::from_millis(10);
const SLOPE_RUN: u32 = 16;

/// The resource that last held a line up. Turns are priced in microseconds of it, so that costs
/// stay comparable when another resource takes over.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Binding {
    Rate { meter: Meter, per_minute: u64 },
    Slots(u32),
}

impl Binding {
    pub fn of(rule: Rule) -> Option<Binding> {
        match rule {
            Rule::Rate { meter, per_minute }
            | Rule::UpstreamWorkspace { meter, per_minute }
            | Rule::Ramp { meter, allowed: per_minute, .. } => {
                Some(Binding::Rate { meter, per_minute })
            }
            Rule::Reserving { per_minute, .. } => {
                Some(Binding::Rate { meter: Meter::Input, per_minute })
            }
            Rule::Concurrency { cap } => Some(Binding::Slots(cap)),
            _ => None,
        }
    }

    pub fn price(self, load: Load, duration: Duration) -> u64 {
        let price = match self {
            Binding::Rate { meter, per_minute } => {
                load[meter].unsigned_abs().saturating_mul(MINUTE_MICROS) / per_minute.max(1)
            }
            Binding::Slots(cap) => micros(duration) / u64::from(cap.max(1)),
        };
        price.clamp(1, 10 * MINUTE_MICROS)
    }
}

impl Default for Binding {
    /// Before anything has bound, every request costs the same.
    fn default() -> Binding {
        Binding::Rate { meter: Meter::Requests, per_minute: 600 }
    }
}

/// A flow's position in its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub priority: Priority,
    /// The virtual time at which its next request starts.
    pub tag: u64,
    /// Its first request's number of arrival, which breaks ties.
    pub arrival: u64,
    pub flow: FlowId,
}

/// The flows of one priority.
#[derive(Debug, Default)]
pub(super) struct Class {
    /// Virtual time. A flow that joins starts no earlier, so idleness earns no credit.
    pub clock: u64,
    pub backlog: Load,
    pub weight: u64,
    /// What higher priorities have been served since this one last was.
    passed_over: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Line {
    pub(super) places: BTreeSet<Place>,
    pub(super) classes: [Class; 3],
    pub binding: Binding,
    /// What last held the line up, while it has been busy.
    pub obstacle: Option<Obstacle>,
    pub last_served: Time,
    run: u32,
    last_retry: Time,
}

impl Line {
    /// Whose turn it is, and whether that is by the floor. `price` gives a flow's next cost.
    pub fn head(&self, price: impl Fn(FlowId) -> u64) -> Option<(FlowId, bool)> {
        let by_floor = [Priority::Low, Priority::Normal].into_iter().find_map(|priority| {
            let earned = self.classes[priority as usize].passed_over / FLOOR_RATIO;
            self.first_of(priority).filter(|&flow| earned > 0 && earned >= price(flow))
        });
        by_floor.map(|flow| (flow, true)).or(self.places.first().map(|place| (place.flow, false)))
    }

    pub fn priority(&self) -> Option<Priority> {
        self.places.first().map(|place| place.priority)
    }

    fn first_of(&self, priority: Priority) -> Option<FlowId> {
        let start = Place { priority, tag: 0, arrival: 0, flow: self.places.first()?.flow };
        let place = self.places.range(start..).next()?;
        (place.priority == priority).then_some(place.flow)
    }

    /// The load that a flow's `own` backlog, with a new request of `load`, will let by.
    pub(super) fn ahead(&self, priority: Priority, weight: u32, own: Load, load: Load) -> Load {
        let (higher, class) =
            (&self.classes[..priority as usize], &self.classes[priority as usize]);
        let higher = higher.iter().fold(Load::default(), |sum, class| sum.plus(class.backlog));
        let peers = Load::from_fn(|meter| {
            let turns = (own[meter] + load[meter]).unsigned_abs().saturating_mul(class.weight);
            signed(turns / u64::from(weight.max(1))).min(class.backlog[meter]).max(own[meter])
        });
        higher.plus(peers)
    }

    pub fn on_blocked(&mut self, obstacle: Obstacle) {
        self.binding = Binding::of(obstacle.rule).unwrap_or(self.binding);
        (self.obstacle, self.run) = (Some(obstacle), 0);
    }

    pub fn on_served(&mut self, now: Time, priority: Priority, price: u64) {
        (self.last_served, self.run) = (now, self.run.saturating_add(1));
        self.classes[priority as usize].passed_over = 0;
        for lower in &mut self.classes[priority as usize + 1..] {
            lower.passed_over = if lower.weight > 0 { lower.passed_over + price } else { 0 };
        }
    }

    /// When the next of a backlog may leave. A freed slot is refilled at once.
    pub fn slope(&self) -> Option<Time> {
        self.obstacle?.until?;
        Some(self.last_served + SLOPE_SPACING / (1 << (self.run / SLOPE_RUN).min(20)))
    }

    /// A time to come back, no earlier than `room_at` and `price` after the last one handed out.
    /// SDKs add no jitter to `retry-after`, so equal values would return as a herd.
    pub fn spread(&mut self, room_at: Time, price: u64) -> Time {
        let next = room_at.max(self.last_retry + Duration::from_micros(price));
        self.last_retry = if next - room_at > MINUTE { room_at } else { next };
        self.last_retry
    }
}
