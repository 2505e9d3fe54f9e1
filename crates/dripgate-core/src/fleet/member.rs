//! What an engine has yet to tell the store about one organization.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cell, Owner, Term};
use crate::chain::Chain;
use crate::ids::{FlowId, OrgId, PoolId, Ticket};
use crate::meter::{Load, Meter};
use crate::request::Admission;
use crate::time::Time;

#[derive(Debug, Default)]
pub(crate) struct Member {
    /// While it is cut off from the store, among how many replicas the limits are divided.
    pub among: Option<u32>,
    /// By how much each mirror has been debited and the store has not, open claims included.
    pub unsent: BTreeMap<(Owner, PoolId), Load>,
    pub ramps: BTreeMap<PoolId, OwnRamp>,
    /// By priority, whether requests run or wait here.
    pub present: [bool; 3],
    pub touched: BTreeSet<FlowId>,
    /// Oldest first. An exchange that is under way carries the first of them.
    pub claims: Vec<Claim>,
}

/// This replica's part of a pool's use by clock minute.
#[derive(Debug, Default)]
pub(crate) struct OwnRamp {
    pub minutes: BTreeMap<u64, Load>,
    /// The first minute that may have changed since the last exchange.
    pub stale_from: u64,
}

/// A request that waits for the store.
#[derive(Debug)]
pub(crate) struct Claim {
    pub ticket: Ticket,
    pub flow: FlowId,
    /// `None` for a request that the mirror would turn down, and that is decided on a fresh one.
    pub admission: Option<Admission>,
    pub terms: Vec<Term<Cell>>,
    /// The request's, to be put back if the claim fails.
    pub overdue_at: Option<Time>,
}

impl Member {
    /// How many times a debit counts. A replica that is cut off takes the others to be as busy as
    /// itself, which leaves it an even share.
    pub fn weight(&self) -> i64 {
        self.among.map_or(1, i64::from)
    }

    pub fn note_debit(&mut self, owner: Owner, pool: PoolId, load: Load) {
        let unsent = self.unsent.entry((owner, pool)).or_default();
        *unsent = unsent.plus(load);
    }

    /// The store has made a claim's debits.
    pub fn note_granted(&mut self, claim: &Claim) {
        for term in &claim.terms {
            if let Cell::Bucket(owner, pool, meter) = term.cell {
                self.note_debit(owner, pool, Load::default().with(meter, -term.amount));
            }
        }
    }

    /// What the open claims come to in each cell.
    pub fn claimed(&self) -> BTreeMap<Cell, i64> {
        let mut claimed = BTreeMap::<Cell, i64>::new();
        for term in self.claims.iter().flat_map(|claim| &claim.terms) {
            let sum = claimed.entry(term.cell).or_default();
            *sum = sum.saturating_add(term.amount);
        }
        claimed
    }

    /// As in a ramp, output counts when it is generated, and the rest when it was admitted.
    pub fn note_use(&mut self, now: Time, admitted: Time, pool: PoolId, load: Load) {
        let ramp = self.ramps.entry(pool).or_default();
        let output = Load::default().with(Meter::Output, load[Meter::Output]);
        for (at, load) in [(admitted, load.minus(output)), (now, output)] {
            let used = ramp.minutes.entry(at.minute()).or_default();
            *used = used.plus(load);
            ramp.stale_from = ramp.stale_from.min(at.minute());
        }
    }
}

impl Chain {
    /// Makes the organization a shared one, if it is not.
    pub fn member(&mut self, org: OrgId) -> &mut Member {
        self.orgs[org].member.get_or_insert_default()
    }

    /// Calls for an exchange that covers `flow`, if its organization is shared.
    pub fn touch(&mut self, flow: FlowId) {
        let org = self.routes[flow].org;
        let Some(member) = &mut self.orgs[org].member else { return };
        if member.touched.insert(flow) && member.touched.len() == 1 {
            self.touched_orgs.push(org);
        }
    }
}
