//! Where requests wait. Each flow is first come, first served, and flows take turns in a line.

mod line;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use line::{Binding, Line};

use self::line::Place;
use crate::chain::Ahead;
use crate::ids::{FlowId, LineId, Table, Ticket, WorkspaceId};
use crate::meter::Load;
use crate::policy::{Priority, QueueLimits};
use crate::time::Time;

/// A waiting request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub ticket: Ticket,
    pub flow: FlowId,
    /// Its number of arrival. A request that is retried keeps it, and so its place.
    pub arrival: u64,
    pub load: Load,
    /// Its own workspace's limits hold it longest, so other flows will not wait behind it.
    pub fenced_in: bool,
    pub bytes: u64,
    /// It waits for its own `due` time, out of everyone's way, and not for a turn.
    pub aside: bool,
    /// When it comes back from aside, or else gives up.
    pub due: Time,
}

impl Waiter {
    fn contending(&self) -> Load {
        if self.fenced_in { Load::default() } else { self.load }
    }
}

#[derive(Debug)]
struct Flow {
    line: LineId,
    workspace: WorkspaceId,
    priority: Priority,
    weight: u32,
    waiting: BTreeMap<u64, Ticket>,
    aside: BTreeMap<u64, Ticket>,
    backlog: Load,
    /// The part of the backlog that is not fenced in.
    contending: Load,
    tag: u64,
    /// By how much its finished requests cost more than they were charged.
    owed: i64,
    /// Its own workspace's limits hold it until then, or until one of its requests ends.
    parked: Option<Time>,
}

impl Flow {
    fn len(&self) -> usize {
        self.waiting.len() + self.aside.len()
    }

    fn place(&self, flow: FlowId) -> Option<Place> {
        let (&arrival, _) = self.waiting.first_key_value().filter(|_| self.parked.is_none())?;
        Some(Place { priority: self.priority, tag: self.tag, arrival, flow })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    pub lines: Table<LineId, Line>,
    /// The lines in which some flow stands.
    pub busy: BTreeSet<LineId>,
    flows: Table<FlowId, Flow>,
    by_length: BTreeSet<(Priority, usize, FlowId)>,
    parked: BTreeSet<(WorkspaceId, FlowId)>,
    unpark_at: BTreeSet<(Time, FlowId)>,
    /// Waiters by due time. At one instant, those aside come back before any gives up.
    due: BTreeMap<(Time, bool, u64), Ticket>,
    bytes: u64,
}

impl Queue {
    pub fn add_flow(&mut self, line: LineId, workspace: WorkspaceId) -> FlowId {
        let (priority, waiting, aside, backlog, contending) = Default::default();
        let (weight, tag, owed, parked) = (1, 0, 0, None);
        let flow = Flow {
            line,
            workspace,
            priority,
            weight,
            waiting,
            aside,
            backlog,
            contending,
            tag,
            owed,
            parked,
        };
        self.flows.push(flow)
    }

    pub fn len_of(&self, flow: FlowId) -> usize {
        self.flows[flow].len()
    }

    /// Sets a flow's standing, and lets it try its limits again.
    pub fn rank(&mut self, id: FlowId, priority: Priority, weight: u32) {
        self.change(id, |flow| {
            // Each priority has its own virtual clock.
            flow.tag = if flow.priority == priority { flow.tag } else { 0 };
            (flow.priority, flow.weight, flow.parked) = (priority, weight.max(1), None);
        });
    }

    pub fn line_of(&mut self, flow: FlowId) -> &mut Line {
        &mut self.lines[self.flows[flow].line]
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    pub fn len(&self) -> usize {
        self.due.len()
    }

    pub fn first(&self, flow: FlowId) -> Option<Ticket> {
        self.flows[flow].waiting.values().next().copied()
    }

    /// What a new request of this flow would wait behind; `None` if it is nobody.
    pub fn ahead(&self, id: FlowId, load: Load) -> Option<Ahead> {
        let flow = &self.flows[id];
        let line = &self.lines[flow.line];
        let behind =
            !flow.waiting.is_empty() || line.priority().is_some_and(|p| p <= flow.priority);
        behind.then(|| Ahead {
            own: flow.backlog,
            all: line.ahead(flow.priority, flow.weight, flow.backlog, load),
        })
    }

    pub fn insert(&mut self, waiter: &Waiter) {
        self.due.insert((waiter.due, !waiter.aside, waiter.arrival), waiter.ticket);
        self.bytes += waiter.bytes;
        self.change(waiter.flow, |flow| {
            if waiter.aside {
                flow.aside.insert(waiter.arrival, waiter.ticket);
            } else {
                flow.waiting.insert(waiter.arrival, waiter.ticket);
                flow.backlog = flow.backlog.plus(waiter.load);
                flow.contending = flow.contending.plus(waiter.contending());
            }
        });
    }

    pub fn remove(&mut self, waiter: &Waiter) {
        self.due.remove(&(waiter.due, !waiter.aside, waiter.arrival));
        self.bytes -= waiter.bytes;
        self.change(waiter.flow, |flow| {
            if flow.aside.remove(&waiter.arrival).is_none() {
                // The next request may be smaller, and fit where the first did not.
                flow.parked.take_if(|_| flow.waiting.keys().next() == Some(&waiter.arrival));
                flow.waiting.remove(&waiter.arrival);
                flow.backlog = flow.backlog.minus(waiter.load);
                flow.contending = flow.contending.minus(waiter.contending());
            }
        });
    }

    /// It is this flow's turn: flows that join from now on come after it.
    pub fn begin_turn(&mut self, id: FlowId) {
        let flow = &self.flows[id];
        let clock = &mut self.lines[flow.line].classes[flow.priority as usize].clock;
        *clock = flow.tag.max(*clock);
    }

    pub fn charge_turn(&mut self, id: FlowId, price: u64) {
        self.change(id, |flow| {
            let due = price.saturating_add_signed(flow.owed);
            flow.owed = flow.owed.saturating_add_unsigned(price).min(0);
            flow.tag = flow.tag.saturating_add(due.div_ceil(u64::from(flow.weight)));
        });
    }

    pub fn correct_turn(&mut self, id: FlowId, change: i64) {
        self.flows[id].owed = self.flows[id].owed.saturating_add(change);
    }

    pub fn park(&mut self, id: FlowId, until: Option<Time>) {
        self.change(id, |flow| flow.parked = Some(until.unwrap_or(Time::NEVER)));
    }

    /// Lets the flows of `flow`'s workspace try again, now that it has given something back.
    pub fn unpark_peers(&mut self, flow: FlowId) {
        let workspace = self.flows[flow].workspace;
        while let Some(&(_, id)) =
            self.parked.range((workspace, FlowId::FIRST)..).next().filter(|(w, _)| *w == workspace)
        {
            self.change(id, |flow| flow.parked = None);
        }
    }

    pub fn unpark_due(&mut self, now: Time) {
        while let Some(&(_, id)) = self.unpark_at.first().filter(|(at, _)| *at <= now) {
            self.change(id, |flow| flow.parked = None);
        }
    }

    pub fn first_due(&self, now: Time) -> Option<Ticket> {
        self.due.first_key_value().filter(|((due, ..), _)| *due <= now).map(|(_, &ticket)| ticket)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let due = self.due.keys().next().map(|&(due, ..)| due);
        due.into_iter().chain(self.unpark_at.first().map(|&(at, _)| at)).min()
    }

    /// Whom to shed while over `limits`: the newest of the longest flow of the lowest priority.
    pub fn excess(&self, limits: &QueueLimits) -> Option<Ticket> {
        let over = self.len() > limits.requests || self.bytes > limits.bytes;
        let flow = &self.flows[self.by_length.last().filter(|_| over)?.2];
        flow.waiting.last_key_value().max(flow.aside.last_key_value()).map(|(_, &ticket)| ticket)
    }

    /// Every change to a flow goes through here, which keeps the indexes true.
    fn change(&mut self, id: FlowId, change: impl FnOnce(&mut Flow)) {
        let flow = &mut self.flows[id];
        let line = &mut self.lines[flow.line];
        self.by_length.remove(&(flow.priority, flow.len(), id));
        if let Some(until) = flow.parked {
            self.parked.remove(&(flow.workspace, id));
            self.unpark_at.remove(&(until, id));
        }
        if let Some(place) = flow.place(id) {
            line.places.remove(&place);
            let class = &mut line.classes[flow.priority as usize];
            class.backlog = class.backlog.minus(flow.contending);
            class.weight -= u64::from(flow.weight);
        }

        change(flow);

        if flow.len() > 0 {
            self.by_length.insert((flow.priority, flow.len(), id));
        }
        if let Some(until) = flow.parked {
            self.parked.insert((flow.workspace, id));
            self.unpark_at.insert((until, id));
        }
        let class = &mut line.classes[flow.priority as usize];
        flow.tag = flow.tag.max(class.clock);
        if let Some(place) = flow.place(id) {
            line.places.insert(place);
            class.backlog = class.backlog.plus(flow.contending);
            class.weight += u64::from(flow.weight);
        }
        if line.places.is_empty() {
            self.busy.remove(&flow.line);
            line.obstacle = None;
        } else {
            self.busy.insert(flow.line);
        }
    }
}
