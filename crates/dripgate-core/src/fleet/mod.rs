//! Several engines that act as one, through a store that knows no policy.
//!
//! Each engine keeps its own queue, and its configured limits mirror the store's. It holds an
//! admission back as a *claim* until the store has granted it. For each organization, a host
//! carries one [`Exchange`] at a time to the store, and brings back the [`Answer`].

mod cells;
mod member;
mod terms;

pub(crate) use member::{Claim, Member};

use crate::ids::{FlowId, OrgId, PoolId, WorkspaceId};
use crate::meter::Meter;
use crate::policy::Priority;
use crate::time::Time;

/// A workspace, or with `None` its organization.
pub type Owner = Option<WorkspaceId>;

/// One number in the store. All but a bucket are sums, to which each replica gives its own part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    Bucket(Owner, PoolId, Meter),
    /// Requests in flight.
    Slots(Owner),
    /// Above zero while requests of this priority run or wait, so that slots are kept for them.
    Present(Priority),
    /// The most that the requests in flight can cost.
    Held(Owner),
    /// The output that is still expected of them.
    Expected(Owner, PoolId),
    /// This month's spend.
    Spent(Owner),
    /// The use in the clock minute with this number.
    Ramp(PoolId, Meter, u64),
}

/// What a replica says about a cell, leaving its open claims out. Levels and capacities are in
/// sixty-millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Report {
    Bucket {
        per_minute: u64,
        capacity: i128,
        /// The mirror's, for a store that lacks the bucket or has missed debits.
        level: i128,
        /// What it has been debited since the last exchange.
        debit: i64,
    },
    /// This replica's part of a sum.
    Part(i64),
}

/// What a claim asks of one cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term<C = usize> {
    pub cell: C,
    /// What is taken from the bucket, or added to the sum.
    pub amount: i64,
    /// The least that the bucket, or the most that the sum, may hold beforehand.
    pub bound: Option<i128>,
    /// Another sum that counts toward the bound.
    pub plus: Option<C>,
}

/// Which of an organization's cells an exchange covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Those of the requests that have just come or gone.
    Touched,
    /// Also those of requests in flight at any replica.
    Busy,
    All,
}

#[derive(Debug)]
pub struct Exchange {
    /// The replica has been cut off. It reports no debits, and no level may stay above its own.
    pub heals: bool,
    pub cells: Vec<(Cell, Report)>,
    /// Each is granted whole or not at all, in this order. Terms name cells by index.
    pub claims: Vec<Vec<Term>>,
    pub(crate) org: OrgId,
    pub(crate) flows: Vec<FlowId>,
    pub(crate) month_ends: Time,
}

#[derive(Debug)]
pub struct Answer {
    /// For each claim.
    pub granted: Vec<bool>,
    /// For each cell, after the claims: a bucket's level, or the other replicas' part of a sum.
    pub values: Vec<i128>,
}
