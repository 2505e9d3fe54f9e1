//! Where requests wait.
//!
//! Within a flow, requests are served in the order of their arrival. Flows take turns in a
//! [`FairQueue`]. Two things take a request out of that order. A *delayed* request waits for a time of
//! its own, such as a backoff, and is in nobody's way until then. A *paused* flow is held by a limit of
//! its own workspace, and gives up its place so that it blocks no other workspace.

mod fair_queue;

use std::collections::{BTreeMap, BTreeSet};

use slotmap::{SecondaryMap, SlotMap};

use self::fair_queue::Place;
pub(crate) use self::fair_queue::{Bottleneck, FairQueue, Turn};
use crate::ids::{FairQueueId, FlowId, ScopeId, Ticket};
use crate::meter::Load;
use crate::policy::{Priority, QueueLimits};
use crate::scopes::Ahead;
use crate::time::Time;

/// Other flows may pass a blocked request with one part in this many of its price.
const PASSING_PART: u64 = 8;

/// A waiting request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub ticket: Ticket,
    pub flow: FlowId,
    /// The request's arrival number. A request that is retried keeps it, and so keeps its place.
    pub arrival: u64,
    pub load: Load,
    /// The part of the load for which other flows may have to wait.
    pub competing_load: Load,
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
    /// The scope whose requests can end this flow's pause.
    owner: ScopeId,
    priority: Priority,
    weight: u32,
    /// The requests that wait for a turn, by arrival number.
    waiting: BTreeMap<u64, Ticket>,
    /// The requests that are delayed, by arrival number.
    delayed: BTreeMap<u64, Ticket>,
    /// The load of `waiting`.
    backlog: Load,
    /// The part of the backlog for which other flows may have to wait.
    competing_backlog: Load,
    /// The memory that the flow's waiting and delayed requests hold.
    bytes: u64,
    virtual_start: u64,
    /// How far the flow has stepped back so that small requests can pass its blocked first one.
    stepped_back: Option<u64>,
    /// By how much the prices of the flow's finished requests exceeded what they were charged.
    price_owed: i64,
    /// The pause also ends when one of the owner's requests ends.
    paused_until: Option<Time>,
}

impl FlowQueue {
    fn len(&self) -> usize {
        self.waiting.len() + self.delayed.len()
    }

    fn place(&self, flow: FlowId) -> Option<Place> {
        if self.paused_until.is_some() {
            return None;
        }
        let (&arrival, _) = self.waiting.first_key_value()?;
        let virtual_start = self.virtual_start.saturating_add(self.stepped_back.unwrap_or(0));
        Some(Place { priority: self.priority, virtual_start, arrival, flow })
    }

    fn shed_key(&self, flow: FlowId) -> ShedKey {
        ShedKey { priority: self.priority, length: self.len(), flow }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    pub fair_queues: SlotMap<FairQueueId, FairQueue>,
    /// The fair queues in which some flow has a place.
    pub busy: BTreeSet<FairQueueId>,
    flows: SecondaryMap<FlowId, FlowQueue>,
    shed_order: BTreeSet<ShedKey>,
    paused_by_owner: BTreeSet<(ScopeId, FlowId)>,
    paused_by_time: BTreeSet<(Time, FlowId)>,
    due: BTreeMap<DueKey, Ticket>,
    bytes: u64,
}

impl Queue {
    pub fn add_flow(&mut self, id: FlowId, fair_queue: FairQueueId, owner: ScopeId) {
        self.fair_queues[fair_queue].flows += 1;
        let flow = FlowQueue {
            fair_queue,
            owner,
            priority: Priority::default(),
            weight: 1,
            waiting: BTreeMap::new(),
            delayed: BTreeMap::new(),
            backlog: Load::default(),
            competing_backlog: Load::default(),
            bytes: 0,
            virtual_start: 0,
            stepped_back: None,
            price_owed: 0,
            paused_until: None,
        };
        self.flows.insert(id, flow);
    }

    /// Frees a flow that has no waiting request. Returns true if that frees its fair queue too.
    pub fn remove_flow(&mut self, id: FlowId) -> bool {
        self.resume(id);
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
            flow.paused_until = None;
        });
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
        self.flows[flow].len()
    }

    /// Whether any request waits for its turn in the fair queue of `flow`.
    pub fn has_backlog(&self, flow: FlowId) -> bool {
        self.fair_queues[self.flows[flow].fair_queue].priority().is_some()
    }

    pub fn is_paused(&self, flow: FlowId) -> bool {
        self.flows[flow].paused_until.is_some()
    }

    /// The request that goes next when `flow` has a turn.
    pub fn first(&self, flow: FlowId) -> Option<Ticket> {
        self.flows[flow].waiting.values().next().copied()
    }

    /// What a new request of this flow would wait behind. Returns `None` if it would be next.
    pub fn ahead(&self, id: FlowId, load: Load) -> Option<Ahead> {
        let flow = &self.flows[id];
        let fair_queue = &self.fair_queues[flow.fair_queue];
        let others_go_first = fair_queue.priority().is_some_and(|first| first <= flow.priority);
        if flow.waiting.is_empty() && !others_go_first {
            return None;
        }
        let all = fair_queue.ahead(flow.priority, flow.weight, flow.backlog, load);
        Some(Ahead { own: flow.backlog, all })
    }

    pub fn insert(&mut self, waiter: &Waiter) {
        self.due.insert(waiter.due_key(), waiter.ticket);
        self.bytes += waiter.bytes;
        self.change(waiter.flow, |flow| {
            flow.bytes += waiter.bytes;
            if waiter.is_delayed {
                flow.delayed.insert(waiter.arrival, waiter.ticket);
            } else {
                flow.waiting.insert(waiter.arrival, waiter.ticket);
                flow.backlog = flow.backlog.plus(waiter.load);
                flow.competing_backlog = flow.competing_backlog.plus(waiter.competing_load);
            }
        });
    }

    pub fn remove(&mut self, waiter: &Waiter) {
        self.due.remove(&waiter.due_key());
        self.bytes -= waiter.bytes;
        self.change(waiter.flow, |flow| {
            flow.bytes -= waiter.bytes;
            if waiter.is_delayed {
                flow.delayed.remove(&waiter.arrival);
                return;
            }
            // The next request may be smaller, and fit where the first did not.
            if flow.waiting.keys().next() == Some(&waiter.arrival) {
                flow.paused_until = None;
                flow.stepped_back = None;
            }
            flow.waiting.remove(&waiter.arrival);
            flow.backlog = flow.backlog.minus(waiter.load);
            flow.competing_backlog = flow.competing_backlog.minus(waiter.competing_load);
        });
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
    pub fn charge_turn(&mut self, id: FlowId, price: u64) {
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

    /// Pauses a flow until some time, or with `None` until one of its owner's requests ends.
    pub fn pause(&mut self, id: FlowId, until: Option<Time>) {
        self.change(id, |flow| flow.paused_until = Some(until.unwrap_or(Time::NEVER)));
    }

    /// Resumes every flow that has the same owner as `flow`, which has given something back.
    pub fn resume_flows_beside(&mut self, flow: FlowId) {
        let owner = self.flows[flow].owner;
        while let Some(&(found, id)) =
            self.paused_by_owner.range((owner, FlowId::lowest())..).next()
            && found == owner
        {
            self.resume(id);
        }
    }

    pub fn resume_due_flows(&mut self, now: Time) {
        while let Some(&(until, id)) = self.paused_by_time.first()
            && until <= now
        {
            self.resume(id);
        }
    }

    fn resume(&mut self, id: FlowId) {
        self.change(id, |flow| flow.paused_until = None);
    }

    /// The first request whose delay or deadline has passed.
    pub fn first_due(&self, now: Time) -> Option<Ticket> {
        let (key, &ticket) = self.due.first_key_value()?;
        (key.at <= now).then_some(ticket)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let due = self.due.keys().next().map(|key| key.at);
        let resumes = self.paused_by_time.first().map(|&(until, _)| until);
        due.into_iter().chain(resumes).min()
    }

    /// The request to shed if the queue is over its `limits`. With too many bytes, it is the newest of
    /// the workspace that holds most. With too many requests, it is the newest of the longest flow of
    /// the lowest priority.
    pub fn excess(&self, limits: &QueueLimits) -> Option<Ticket> {
        let flow = if self.bytes > limits.bytes {
            self.largest_flow_of_largest_owner()?
        } else if self.len() > limits.requests {
            &self.flows[self.shed_order.last()?.flow]
        } else {
            return None;
        };
        let (_, &newest) = flow.waiting.last_key_value().max(flow.delayed.last_key_value())?;
        Some(newest)
    }

    fn largest_flow_of_largest_owner(&self) -> Option<&FlowQueue> {
        let flows = || self.shed_order.iter().map(|key| &self.flows[key.flow]);
        let mut bytes_by_owner = BTreeMap::<ScopeId, u64>::new();
        for flow in flows() {
            *bytes_by_owner.entry(flow.owner).or_default() += flow.bytes;
        }
        flows().max_by_key(|flow| (bytes_by_owner.get(&flow.owner), flow.bytes))
    }

    /// Every change to a flow goes through here. It takes the flow out of each index, changes it, and
    /// puts it back, so no index can go stale.
    fn change(&mut self, id: FlowId, change: impl FnOnce(&mut FlowQueue)) {
        let flow = &mut self.flows[id];
        let fair_queue = &mut self.fair_queues[flow.fair_queue];
        self.shed_order.remove(&flow.shed_key(id));
        if let Some(until) = flow.paused_until {
            self.paused_by_owner.remove(&(flow.owner, id));
            self.paused_by_time.remove(&(until, id));
        }
        if let Some(place) = flow.place(id) {
            fair_queue.places.remove(&place);
            let class = &mut fair_queue.classes[flow.priority as usize];
            class.backlog = class.backlog.minus(flow.competing_backlog);
            class.weight -= u64::from(flow.weight);
        }

        change(flow);

        if flow.len() > 0 {
            self.shed_order.insert(flow.shed_key(id));
        }
        if let Some(until) = flow.paused_until {
            self.paused_by_owner.insert((flow.owner, id));
            self.paused_by_time.insert((until, id));
        }
        let class = &mut fair_queue.classes[flow.priority as usize];
        // A flow that has stepped back keeps its start, or it would fall behind again at each change.
        if flow.stepped_back.is_none() || flow.paused_until.is_some() {
            flow.stepped_back = None;
            flow.virtual_start = flow.virtual_start.max(class.virtual_time);
        }
        if let Some(place) = flow.place(id) {
            fair_queue.places.insert(place);
            class.backlog = class.backlog.plus(flow.competing_backlog);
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
