//! Where requests wait.
//!
//! Flows take turns in a [`FairQueue`]. Within a flow, keys and then users take turns, and one user's
//! requests are served in the order of their arrival. Two things take a request out of that order. A
//! *delayed* request waits for a time of its own, such as a backoff, and is in nobody's way until then.
//! A flow, a key or a user is *paused* while a limit of its own holds it, and gives up its place so that
//! it blocks no other.

mod fair_queue;
mod member_turns;
mod pauses;

use std::collections::{BTreeMap, BTreeSet};

use slotmap::{SecondaryMap, SlotMap};

use self::fair_queue::Place;
pub(crate) use self::fair_queue::{Bottleneck, FairQueue, Turn};
use self::member_turns::{KeyTurns, Ordered};
use self::pauses::{Paused, Pauses};
use crate::ids::{FairQueueId, FlowId, Members, ScopeId, Ticket};
use crate::meter::Load;
use crate::policy::{Priority, QueueLimits};
use crate::scopes::Ahead;
use crate::time::Time;
use crate::verdict::{Obstacle, ScopeKind};

/// Other flows may pass a blocked request with one part in this many of its price.
const PASSING_PART: u64 = 8;

/// A waiting request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub ticket: Ticket,
    pub flow: FlowId,
    /// The request's arrival number. A request that is retried keeps it, and so keeps its place.
    pub arrival: u64,
    pub members: Members,
    /// The load for which later requests may have to wait, at each scope.
    pub load: Ahead,
    /// What the request's turn costs its key and its user.
    pub price: u64,
    pub bytes: u64,
    pub is_delayed: bool,
    /// When the delay ends, or, for a request that is not delayed, when its `max_wait` does.
    pub due: Time,
}

impl Waiter {
    fn due_key(&self) -> DueKey {
        DueKey { at: self.due, is_deadline: !self.is_delayed, arrival: self.arrival }
    }
}

/// Orders waiters by their due time. At one instant, delays end before any deadline passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct DueKey {
    at: Time,
    is_deadline: bool,
    arrival: u64,
}

/// Orders flows so that the last is the first to be shed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ShedKey {
    priority: Priority,
    length: usize,
    flow: FlowId,
}

/// One flow's waiting requests, and its standing among the other flows.
#[derive(Debug)]
struct FlowQueue {
    fair_queue: FairQueueId,
    workspace: ScopeId,
    priority: Priority,
    weight: u32,
    requests: KeyTurns,
    /// The resource for which the flow's keys and users last competed.
    bottleneck: Bottleneck,
    /// The memory that the flow's waiting and delayed requests hold.
    bytes: u64,
    virtual_start: u64,
    /// How far the flow has stepped back so that small requests can pass its blocked first one.
    stepped_back: Option<u64>,
    /// By how much the prices of the flow's finished requests exceeded what they were charged.
    price_owed: i64,
    is_paused: bool,
}

impl FlowQueue {
    fn place(&self, flow: FlowId) -> Option<Place> {
        let arrival = self.requests.first().filter(|_| !self.is_paused)?.arrival;
        let virtual_start = self.virtual_start.saturating_add(self.stepped_back.unwrap_or(0));
        Some(Place { priority: self.priority, virtual_start, arrival, flow })
    }

    fn shed_key(&self, flow: FlowId) -> ShedKey {
        ShedKey { priority: self.priority, length: self.requests.len(), flow }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    pub fair_queues: SlotMap<FairQueueId, FairQueue>,
    /// The fair queues in which some flow has a place.
    pub busy: BTreeSet<FairQueueId>,
    flows: SecondaryMap<FlowId, FlowQueue>,
    shed_order: BTreeSet<ShedKey>,
    pauses: Pauses,
    due: BTreeMap<DueKey, Ticket>,
    bytes: u64,
}

impl Queue {
    pub fn add_flow(&mut self, id: FlowId, fair_queue: FairQueueId, workspace: ScopeId) {
        self.fair_queues[fair_queue].flows += 1;
        let flow = FlowQueue {
            fair_queue,
            workspace,
            priority: Priority::default(),
            weight: 1,
            requests: KeyTurns::default(),
            bottleneck: Bottleneck::default(),
            bytes: 0,
            virtual_start: 0,
            stepped_back: None,
            price_owed: 0,
            is_paused: false,
        };
        self.flows.insert(id, flow);
    }

    /// Frees a flow that has no waiting request. Returns true if that frees its fair queue too.
    pub fn remove_flow(&mut self, id: FlowId) -> bool {
        self.resume_flow(id);
        let Some(flow) = self.flows.remove(id) else { return false };
        self.fair_queues[flow.fair_queue].flows -= 1;
        let is_unused = self.fair_queues[flow.fair_queue].flows == 0;
        if is_unused {
            self.fair_queues.remove(flow.fair_queue);
        }
        is_unused
    }

    /// Sets a flow's priority and weight, and lets it try its limits again.
    pub fn set_standing(&mut self, id: FlowId, priority: Priority, weight: u32) {
        self.change(id, |flow| {
            // Each priority has a virtual time of its own.
            if flow.priority != priority {
                flow.virtual_start = 0;
            }
            flow.priority = priority;
            flow.weight = weight.max(1);
        });
        self.resume_flow(id);
    }

    pub fn fair_queue_of(&mut self, flow: FlowId) -> &mut FairQueue {
        &mut self.fair_queues[self.flows[flow].fair_queue]
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    pub fn len(&self) -> usize {
        self.due.len()
    }

    pub fn len_of(&self, flow: FlowId) -> usize {
        self.flows[flow].requests.len()
    }

    /// Whether any request waits for its turn in the fair queue of `flow`.
    pub fn has_backlog(&self, flow: FlowId) -> bool {
        self.fair_queues[self.flows[flow].fair_queue].priority().is_some()
    }

    pub fn is_paused(&self, flow: FlowId) -> bool {
        self.flows[flow].is_paused
    }

    /// The request that goes next when `flow` has a turn.
    pub fn first(&self, flow: FlowId) -> Option<Ticket> {
        Some(self.flows[flow].requests.first()?.ticket)
    }

    /// The first request of `flow`, or else one whose key or user is paused.
    pub fn any_waiting(&self, flow: FlowId) -> Option<Ticket> {
        self.flows[flow].requests.any_waiting()
    }

    /// The newest request of the key and the user that have most in `flow`, whether it is delayed or not.
    pub fn newest(&self, flow: FlowId) -> Option<Ticket> {
        self.flows[flow].requests.next_to_shed()
    }

    /// What last blocked the fair queue of `flow`.
    pub fn obstacle_ahead_of(&self, flow: FlowId) -> Option<Obstacle> {
        self.fair_queues[self.flows[flow].fair_queue].obstacle
    }

    /// What a new request of this flow would wait behind. Returns `None` if it would be next.
    pub fn ahead(&self, id: FlowId, members: Members, load: Load) -> Option<Ahead> {
        let flow = &self.flows[id];
        let fair_queue = &self.fair_queues[flow.fair_queue];
        let others_go_first = fair_queue.priority().is_some_and(|first| first <= flow.priority);
        if !flow.requests.has_any_before(members) && !others_go_first {
            return None;
        }
        let within = flow.requests.ahead(members, load);
        let shared = fair_queue.ahead(flow.priority, flow.weight, within.workspace, load);
        Some(Ahead { shared, ..within })
    }

    /// The resource in which the turns of a flow's keys and users are priced. `held_by` is what holds
    /// its latest request.
    pub fn bottleneck_within(&mut self, id: FlowId, held_by: Option<Obstacle>) -> Bottleneck {
        let common = held_by.filter(|obstacle| !obstacle.scope.is_member());
        if let Some(bottleneck) = common.and_then(|obstacle| Bottleneck::of(obstacle.rule)) {
            self.flows[id].bottleneck = bottleneck;
        }
        self.flows[id].bottleneck
    }

    pub fn insert(&mut self, waiter: &Waiter) {
        self.due.insert(waiter.due_key(), waiter.ticket);
        self.bytes += waiter.bytes;
        self.change(waiter.flow, |flow| {
            flow.bytes += waiter.bytes;
            flow.requests.insert(waiter);
        });
        // A request that has passed the first may be smaller, and fit where that one did not.
        if self.first(waiter.flow) == Some(waiter.ticket) {
            self.resume_flow(waiter.flow);
        }
    }

    pub fn remove(&mut self, waiter: &Waiter) {
        self.take_out(waiter, false);
    }

    /// Removes a request that has had its turn, and moves its flow back by `price`.
    pub fn serve(&mut self, waiter: &Waiter, price: u64) {
        self.take_out(waiter, true);
        self.charge_turn(waiter.flow, price);
    }

    fn take_out(&mut self, waiter: &Waiter, is_served: bool) {
        self.due.remove(&waiter.due_key());
        self.bytes -= waiter.bytes;
        let was_first = self.first(waiter.flow) == Some(waiter.ticket);
        self.change(waiter.flow, |flow| {
            flow.bytes -= waiter.bytes;
            if is_served {
                flow.requests.charge_turn(waiter);
            }
            flow.requests.remove(waiter);
            if was_first {
                flow.stepped_back = None;
            }
        });
        // The next request may be smaller, and fit where this one did not.
        if was_first {
            self.resume_flow(waiter.flow);
        }
        for kind in [ScopeKind::Key, ScopeKind::User] {
            let paused = self.paused_at(waiter.flow, waiter.members, kind);
            if paused.members != Members::NONE {
                self.resume(paused);
            }
        }
    }

    /// Notes that it is this flow's turn, so that flows which join from now on come after it.
    pub fn begin_turn(&mut self, id: FlowId) {
        let flow = &self.flows[id];
        let class = &mut self.fair_queues[flow.fair_queue].classes[flow.priority as usize];
        class.virtual_time = class.virtual_time.max(flow.virtual_start);
    }

    /// Lets other flows pass the first request of this one, which is blocked and has this `price`.
    /// Returns false if that has been done before.
    pub fn let_small_requests_pass(&mut self, id: FlowId, price: u64) -> bool {
        let is_new = self.flows[id].stepped_back.is_none();
        if is_new {
            self.change(id, |flow| {
                flow.stepped_back = Some(price / PASSING_PART / u64::from(flow.weight));
            });
        }
        is_new
    }

    /// Moves a flow back by `price`, and by what it owes for earlier turns.
    fn charge_turn(&mut self, id: FlowId, price: u64) {
        self.change(id, |flow| {
            let charged = price.saturating_add_signed(flow.price_owed);
            // A credit that exceeds this price is kept for the next turn.
            flow.price_owed = flow.price_owed.saturating_add_unsigned(price).min(0);
            let weighted = charged.div_ceil(u64::from(flow.weight));
            flow.virtual_start = flow.virtual_start.saturating_add(weighted);
        });
    }

    /// Notes that an earlier turn's price was too low by `change`, or too high if that is negative.
    pub fn correct_turn(&mut self, id: FlowId, change: i64) {
        self.flows[id].price_owed = self.flows[id].price_owed.saturating_add(change);
    }

    /// Pauses the requests of a flow that pass the same scope of this `kind` as those of `members` do.
    /// With no time, the pause lasts until one of that scope's requests ends.
    pub fn pause(&mut self, id: FlowId, members: Members, kind: ScopeKind, until: Option<Time>) {
        let paused = self.paused_at(id, members, kind);
        self.pauses.insert(paused, until.unwrap_or(Time::NEVER));
        self.set_paused(paused, true);
    }

    /// Resumes whatever a limit of `scope` has paused, because that limit may have room again.
    pub fn resume_held_by(&mut self, scope: ScopeId) {
        while let Some(paused) = self.pauses.first_held_by(scope) {
            self.resume(paused);
        }
    }

    pub fn resume_due(&mut self, now: Time) {
        while let Some((until, paused)) = self.pauses.first_to_end()
            && until <= now
        {
            self.resume(paused);
        }
    }

    fn paused_at(&self, flow: FlowId, members: Members, kind: ScopeKind) -> Paused {
        match (kind, members) {
            (ScopeKind::User, Members { user: Some(scope), .. }) => Paused { scope, flow, members },
            (ScopeKind::Key, Members { key: Some(scope), .. }) => {
                Paused { scope, flow, members: Members { user: None, ..members } }
            }
            _ => Paused { scope: self.flows[flow].workspace, flow, members: Members::NONE },
        }
    }

    fn resume_flow(&mut self, id: FlowId) {
        self.resume(self.paused_at(id, Members::NONE, ScopeKind::Workspace));
    }

    fn resume(&mut self, paused: Paused) {
        if self.pauses.remove(paused) {
            self.set_paused(paused, false);
        }
    }

    fn set_paused(&mut self, Paused { flow, members, .. }: Paused, is_paused: bool) {
        self.change(flow, |flow| match members {
            Members::NONE => flow.is_paused = is_paused,
            _ => flow.requests.set_paused(members, is_paused),
        });
    }

    /// The first request whose delay or deadline has passed.
    pub fn first_due(&self, now: Time) -> Option<Ticket> {
        let (key, &ticket) = self.due.first_key_value()?;
        (key.at <= now).then_some(ticket)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let due = self.due.keys().next().map(|key| key.at);
        let resumes = self.pauses.first_to_end().map(|(until, _)| until);
        due.into_iter().chain(resumes).min()
    }

    /// The request to shed if the queue is over its `limits`. With too many bytes, it is one of the
    /// workspace that holds most. With too many requests, it is one of the longest flow of the lowest
    /// priority. Within the flow, it is the newest of the key and the user that have most.
    pub fn excess(&self, limits: &QueueLimits) -> Option<Ticket> {
        let flow = if self.bytes > limits.bytes {
            self.largest_flow_of_largest_workspace()?
        } else if self.len() > limits.requests {
            &self.flows[self.shed_order.last()?.flow]
        } else {
            return None;
        };
        flow.requests.next_to_shed()
    }

    fn largest_flow_of_largest_workspace(&self) -> Option<&FlowQueue> {
        let flows = || self.shed_order.iter().map(|key| &self.flows[key.flow]);
        let mut bytes_by_workspace = BTreeMap::<ScopeId, u64>::new();
        for flow in flows() {
            *bytes_by_workspace.entry(flow.workspace).or_default() += flow.bytes;
        }
        flows().max_by_key(|flow| (bytes_by_workspace.get(&flow.workspace), flow.bytes))
    }

    /// Every change to a flow goes through here. It takes the flow out of each index, changes it, and
    /// puts it back, so no index can go stale.
    fn change(&mut self, id: FlowId, change: impl FnOnce(&mut FlowQueue)) {
        let flow = &mut self.flows[id];
        let fair_queue = &mut self.fair_queues[flow.fair_queue];
        self.shed_order.remove(&flow.shed_key(id));
        if let Some(place) = flow.place(id) {
            fair_queue.places.remove(&place);
            let class = &mut fair_queue.classes[flow.priority as usize];
            class.backlog = class.backlog.minus(flow.requests.backlog().shared);
            class.weight -= u64::from(flow.weight);
        }

        change(flow);

        if flow.requests.len() > 0 {
            self.shed_order.insert(flow.shed_key(id));
        }
        let class = &mut fair_queue.classes[flow.priority as usize];
        // A flow that has stepped back keeps its start, or it would fall behind again at each change.
        if flow.stepped_back.is_none() || flow.place(id).is_none() {
            flow.stepped_back = None;
            flow.virtual_start = flow.virtual_start.max(class.virtual_time);
        }
        if let Some(place) = flow.place(id) {
            fair_queue.places.insert(place);
            class.backlog = class.backlog.plus(flow.requests.backlog().shared);
            class.weight += u64::from(flow.weight);
        }
        if fair_queue.places.is_empty() {
            self.busy.remove(&flow.fair_queue);
            fair_queue.obstacle = None;
        } else {
            self.busy.insert(flow.fair_queue);
        }
    }
}
