//! What is kept across a restart, so that a restart hands out no fresh burst.

use super::Engine;
use crate::bucket::Bucket;
use crate::ids::{FlowId, UpstreamPoolId};
use crate::limits::{Launch, Ramp};
use crate::meter::{Meter, PerMeter};
use crate::time::Time;
use crate::view::BucketView;

/// One scope's limits for one pool.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    Workspace(FlowId),
    Organization(FlowId),
    Upstream(UpstreamPoolId),
}

/// The state of a [`Link`] at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedState {
    pub at: Time,
    pub buckets: PerMeter<Option<BucketView>>,
    /// For input and for output: minute numbers and their use, oldest first.
    pub ramps: [Vec<(u64, u64)>; 2],
    /// The step that a launch has reached, and since when.
    pub launch: Option<(usize, Time)>,
}

impl Engine {
    pub fn remember(&self, now: Time, link: Link) -> SavedState {
        let mut memory = SavedState { at: now, ..SavedState::default() };
        match link {
            Link::Workspace(flow) => {
                let own = &self.chain.workspace_pools[self.chain.routes[flow].workspace_pool];
                let view = self.view_flow(now, flow);
                memory.buckets = view.workspace;
                memory.launch = view.launch.map(|_| (own.launch.step, own.launch.soaking_since));
            }
            Link::Organization(flow) => {
                let shared = &self.chain.org_pools[self.chain.routes[flow].org_pool];
                memory.buckets = self.view_flow(now, flow).organization;
                memory.ramps = [&shared.input_ramp, &shared.output_ramp]
                    .map(|ramp| ramp.minutes.iter().copied().collect());
            }
            Link::Upstream(lane) => {
                for (meter, bucket) in self.chain.lanes[lane].family_buckets() {
                    memory.buckets[meter] = Some(BucketView::of(now, bucket));
                }
            }
        }
        memory
    }

    /// Puts back what a link held, with the refill since. Limits that have changed stay changed.
    pub fn restore(&mut self, now: Time, link: Link, memory: &SavedState) {
        // If the clock has stepped back, refill resumes from now.
        let at = memory.at.min(now);
        let bucket = |meter: Meter| memory.buckets[meter].map(|view| Bucket::restored(at, view));
        let flow = match link {
            Link::Workspace(flow) => {
                let own = self.chain.own(flow);
                own.ration.restore(PerMeter::from_fn(bucket));
                if let Some((step, since)) = memory.launch {
                    own.launch = Launch::resumed(step, since.min(at), at);
                }
                flow
            }
            Link::Organization(flow) => {
                let shared = &mut self.chain.org_pools[self.chain.routes[flow].org_pool];
                shared.ration.restore(PerMeter::from_fn(bucket));
                [shared.input_ramp, shared.output_ramp] =
                    memory.ramps.each_ref().map(|minutes| Ramp::resumed(at, minutes));
                flow
            }
            Link::Upstream(lane) => {
                for (meter, bucket) in PerMeter::from_fn(bucket).present() {
                    self.chain.lanes[lane].inform(meter, bucket.clone());
                }
                return;
            }
        };
        self.apply_policy(now, flow);
    }
}
