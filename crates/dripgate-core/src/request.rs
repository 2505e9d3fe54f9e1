//! What the engine is told about a request, and what it answers.

use std::time::Duration;

use crate::ids::UpstreamPoolId;
use crate::meter::{Load, Tokens};
use crate::money::Money;
use crate::reservation::Reservation;
use crate::verdict::Obstacle;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The prompt, split as the cache is predicted to split it. `output` is not read.
    pub tokens: Tokens,
    pub certainty: Certainty,
    pub max_tokens: u64,
    /// The model's cache reads count toward its input limit.
    pub counts_cache_reads: bool,
    /// How our own input buckets count it. An upstream's count it as their lane says.
    pub reservation: Reservation,
    /// The upstream for which `tokens` foresees cache reads.
    pub cached_at: Option<UpstreamPoolId>,
    /// One bit for each of the flow's lanes that is known to be unable to serve it.
    pub lacking: u64,
    /// Only the request buckets apply, as for `count_tokens`.
    pub free: bool,
    /// The most that it can cost, held against spend caps while it is in flight.
    pub worst_cost: Money,
    pub max_wait: Duration,
    /// The memory that it holds while it waits.
    pub bytes: u64,
    /// The cache entries that it would write, shortest first, with the tokens of each.
    pub cold_prefixes: Vec<(u64, u64)>,
}

impl Request {
    /// What `tokens` come to on each meter, for this request.
    pub(crate) fn load(&self, tokens: Tokens) -> Load {
        if self.free { Tokens::default() } else { tokens }.load(self.counts_cache_reads)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Certainty {
    /// The counts are the true ones, as they are for a provider. Nothing is learned or held.
    #[default]
    Exact,
    /// The counts are a gateway's estimate.
    Estimated {
        /// The tokens that no cache can hold: those after the last breakpoint.
        uncacheable: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Admitted(Admission),
    /// The ticket is spent, and nothing was debited.
    Refused(Obstacle),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    /// Where to send it; `None` for a flow with no upstream.
    pub lane: Option<UpstreamPoolId>,
    /// The limit that it last waited for.
    pub waited_for: Option<Obstacle>,
    /// What a limit in shadow mode would have done to it.
    pub would_refuse: Option<Obstacle>,
}

/// How an admitted request ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub tokens: Tokens,
    pub cost: Money,
    /// The reply was whole and `tokens` is its own count, so it is fit to learn from.
    pub measured: bool,
}
