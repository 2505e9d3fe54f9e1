//! One request's record, from its arrival until it is refused or settled.

use crate::chain::Chain;
use crate::flight::Flight;
use crate::ids::FlowId;
use crate::limits::Demand;
use crate::meter::{Load, Tokens, signed};
use crate::queue::{Binding, Waiter};
use crate::request::{Certainty, Request};
use crate::spill::{CACHE_LOYALTY, Preference};
use crate::time::Time;
use crate::verdict::Obstacle;

#[derive(Debug)]
pub(super) struct Job {
    pub flow: FlowId,
    pub request: Request,
    pub arrival: u64,
    pub arrived: Time,
    pub attempts: u32,
    /// See [`Preference::lacking`].
    pub lacking: u64,
    /// The limit that it last waited for.
    pub held_by: Option<Obstacle>,
    /// When it will have stood at the head of its line for too long.
    pub overdue_at: Option<Time>,
    /// It has had its one fresh look at a fleet's store.
    pub doubted: bool,
    pub waiter: Option<Waiter>,
    pub flight: Option<Flight>,
    /// What its turn in the line was priced by, and at.
    pub turn: Option<(Binding, u64)>,
}

impl Job {
    pub fn new(now: Time, flow: FlowId, arrival: u64, request: Request) -> Job {
        Job {
            flow,
            lacking: request.lacking,
            request,
            arrival,
            arrived: now,
            attempts: 0,
            held_by: None,
            overdue_at: None,
            doubted: false,
            waiter: None,
            flight: None,
            turn: None,
        }
    }

    pub fn deadline(&self) -> Time {
        self.arrived + self.request.max_wait
    }

    pub fn is_patient(&self) -> bool {
        !self.request.max_wait.is_zero()
    }

    /// No wait that it is allowed will clear `obstacle`.
    pub fn cannot_outwait(&self, obstacle: &Obstacle) -> bool {
        let too_late = obstacle.earliest() > Some(self.deadline());
        obstacle.is_final() || !self.is_patient() || too_late
    }

    pub fn preference(&self) -> Preference {
        let loyal_until = self.arrived + CACHE_LOYALTY.min(self.request.max_wait / 2);
        Preference { cached_at: self.request.cached_at, loyal_until, lacking: self.lacking }
    }

    /// Worked out afresh at each check, since replies teach the profile while a request waits.
    pub fn demand(&self, now: Time, chain: &Chain) -> Demand {
        let (request, profile) = (&self.request, chain.profile(self.flow));
        let (tokens, least_input) = match request.certainty {
            Certainty::Exact => (Tokens { output: 0, ..request.tokens }, None),
            Certainty::Estimated { uncacheable } => {
                let output = profile.expected_output(request.max_tokens);
                // An estimate is believed to be over a limit from one and a half times that limit.
                let least = signed(uncacheable) * 2 / 3 + 1;
                (Tokens { output, ..profile.correct(request.tokens) }, Some(least))
            }
        };
        let demand = Demand {
            max_tokens: if request.free { 0 } else { signed(request.max_tokens) },
            preference: self.preference(),
            load: request.load(tokens),
            ahead: Load::default(),
            least_input,
            priority: chain.policy(self.flow).priority,
            patient: self.is_patient(),
            overdue: self.overdue_at.is_some_and(|at| at <= now),
            free: request.free,
            duration: profile.duration(),
        };
        demand.under(request.reservation)
    }
}
