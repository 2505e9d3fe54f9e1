//! The engine: the chain of limits with a queue before it.
//!
//! A host [submits](Engine::submit) each request and reports how its reply goes. After any call it
//! [polls](Engine::poll) for decisions on waiting requests, and again at the
//! [next deadline](Engine::next_deadline).

mod arrival;
mod claim;
mod dispatch;
mod exchange;
mod job;
mod memory;
mod reply;
mod retry;
mod setup;
mod view;
mod warm;

use std::collections::{BTreeMap, VecDeque};

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use slotmap::SlotMap;

use self::job::Job;
pub use self::memory::{Link, SavedState};
use self::warm::Herd;
use crate::chain::Chain;
use crate::ids::{FlowId, LineId, OrgPoolId, PoolId, Ticket, UpstreamPoolId, WorkspaceId};
use crate::meter::Meter;
use crate::policy::QueueLimits;
use crate::queue::Queue;
use crate::request::Decision;
use crate::snapshot::{Levels, Snapshot};
use crate::time::Time;

#[derive(Debug)]
pub struct Engine {
    chain: Chain,
    queue: Queue,
    queue_limits: QueueLimits,
    jobs: SlotMap<Ticket, Job>,
    arrivals: u64,
    /// Requests that share a cold cache prefix, by that prefix.
    herds: BTreeMap<u64, Herd>,
    decided: VecDeque<(Ticket, Decision)>,
    /// When the first blocked line can move.
    wake: Option<Time>,
    jitter: ChaCha8Rng,
    index: Index,
}

/// Finds the rows that flows share.
#[derive(Debug, Default)]
struct Index {
    lines: BTreeMap<(OrgPoolId, Vec<UpstreamPoolId>), LineId>,
    flows: BTreeMap<(WorkspaceId, PoolId, Vec<UpstreamPoolId>), FlowId>,
}

impl Engine {
    pub fn new(seed: u64, queue_limits: QueueLimits) -> Engine {
        Engine {
            chain: Chain::default(),
            queue: Queue::default(),
            queue_limits,
            jobs: SlotMap::default(),
            arrivals: 0,
            herds: BTreeMap::new(),
            decided: VecDeque::new(),
            wake: None,
            jitter: ChaCha8Rng::seed_from_u64(seed),
            index: Index::default(),
        }
    }

    /// The levels of the configured buckets that `flow` passes.
    pub fn levels(&self, now: Time, flow: FlowId) -> Levels {
        let route = &self.chain.routes[flow];
        Levels {
            workspace: self.chain.workspace_pools[route.workspace_pool].ration.levels(now),
            organization: self.chain.org_pools[route.org_pool].ration.levels(now),
        }
    }

    /// The levels that a lane's buckets are believed to have.
    pub fn mirror(&self, now: Time, lane: UpstreamPoolId) -> Snapshot {
        let level = |wanted| {
            let mut buckets = self.chain.lanes[lane].family_buckets();
            buckets.find(|&(meter, _)| meter == wanted).map(|(_, bucket)| bucket.read(now))
        };
        let [requests, input, output] = [Meter::Requests, Meter::Input, Meter::Output].map(level);
        Snapshot { requests, input, output, ..Snapshot::default() }
    }

    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    pub fn in_flight(&self) -> usize {
        self.jobs.len() - self.queue.len()
    }
}
