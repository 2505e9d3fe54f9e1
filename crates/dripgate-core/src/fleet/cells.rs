//! Where each of the store's cells lies in the chain.

use super::{Cell, Member, Owner, Reach, Report};
use crate::bucket::UNIT;
use crate::chain::Chain;
use crate::ids::{FlowId, OrgId, PoolId};
use crate::limits::{Ration, Tally};
use crate::meter::Meter;
use crate::money::Money;
use crate::time::Time;

/// Far from the ends of `i64`, so that a few can be added.
const LARGEST_PART: i64 = 1 << 60;

/// For each [`Reach`], how many past minutes of a ramp are read again. A reply corrects the minute
/// in which its request was admitted, and can take ten.
const MINUTES_BACK: [u64; 3] = [0, 1, 10];

impl Chain {
    /// The cells that bear on `flow`.
    pub fn cells_of(&self, now: Time, flow: FlowId, reach: Reach, cells: &mut Vec<Cell>) {
        let route = &self.routes[flow];
        let own = &self.workspace_pools[route.workspace_pool].ration;
        let shared = &self.org_pools[route.org_pool].ration;
        for (owner, ration) in [(Some(route.workspace), own), (None, shared)] {
            cells.extend(Meter::ALL.map(|meter| Cell::Bucket(owner, route.pool, meter)));
            let has_output = ration.buckets[Meter::Output].is_some();
            cells.extend(has_output.then_some(Cell::Expected(owner, route.pool)));
            self.cells_of_tally(route.org, owner, cells);
        }
        let org = &self.orgs[route.org];
        let (Some(policy), Some(member)) = (&org.policy.ramp, &org.member) else { return };
        let minute = now.minute();
        let stale_from = member.ramps.get(&route.pool).filter(|_| member.among.is_none());
        let from = stale_from.map_or(0, |ramp| ramp.stale_from);
        let from = from.min(minute.saturating_sub(MINUTES_BACK[reach as usize]));
        for minute in from.max(minute.saturating_sub(policy.minutes()))..=minute {
            cells.extend([Meter::Input, Meter::Output].map(|m| Cell::Ramp(route.pool, m, minute)));
        }
        cells.push(Cell::Ramp(route.pool, Meter::Requests, minute));
    }

    pub fn cells_of_tally(&self, org: OrgId, owner: Owner, cells: &mut Vec<Cell>) {
        let limits =
            owner.map_or(&self.orgs[org].policy.limits, |id| &self.workspaces[id].policy.limits);
        cells.extend([Cell::Slots(owner), Cell::Spent(owner)]);
        cells.extend(limits.spend_cap.map(|_| Cell::Held(owner)));
    }

    /// What this replica has in `cell`, less the `claimed` amount that the store has yet to grant.
    /// A bucket's debit counts as sent from here on. `None` for a bucket that does not exist.
    pub fn report(&mut self, now: Time, org: OrgId, cell: Cell, claimed: i64) -> Option<Report> {
        let nanos = |money: Money| i64::try_from(money.as_nanos()).unwrap_or(i64::MAX);
        let part = match cell {
            Cell::Bucket(owner, pool, meter) => {
                let unsent = &mut self.member(org).unsent.entry((owner, pool)).or_default()[meter];
                let debit = std::mem::replace(unsent, claimed).wrapping_sub(claimed);
                let bucket = self.ration(org, owner, pool)?.buckets[meter].as_ref()?;
                let (per_minute, capacity) = (bucket.per_minute(), bucket.target(i64::MAX, 0));
                let level = (bucket.scaled_level(now) + i128::from(claimed) * UNIT).min(capacity);
                let debit = if self.member(org).among.is_some() { 0 } else { debit };
                return Some(Report::Bucket { per_minute, capacity, level, debit });
            }
            Cell::Slots(owner) => self.tally(org, owner).slots.taken.into(),
            Cell::Present(priority) => self.member(org).present[priority as usize].into(),
            Cell::Held(owner) => nanos(self.tally(org, owner).held),
            Cell::Expected(owner, pool) => self.ration(org, owner, pool)?.expected_output,
            Cell::Spent(owner) => nanos(self.tally(org, owner).spent_here()),
            Cell::Ramp(pool, meter, minute) => self.member(org).used(pool, meter, minute),
        };
        Some(Report::Part(part.saturating_sub(claimed).clamp(0, LARGEST_PART)))
    }

    /// Brings the mirror in line with the store's `value`, and with what has happened here since.
    pub fn adopt(&mut self, now: Time, org: OrgId, cell: Cell, value: i128) -> Option<()> {
        let others = value.clamp(0, LARGEST_PART.into()) as i64;
        let money = Money::from_nanos(others.unsigned_abs());
        match cell {
            Cell::Bucket(owner, pool, meter) => {
                let unsent =
                    self.member(org).unsent.get(&(owner, pool)).map_or(0, |unsent| unsent[meter]);
                let bucket = self.ration(org, owner, pool)?.buckets[meter].as_mut()?;
                bucket.set(now, value.saturating_sub(i128::from(unsent) * UNIT));
            }
            Cell::Slots(owner) => {
                self.tally(org, owner).elsewhere.slots = others.try_into().unwrap_or(u32::MAX);
            }
            Cell::Present(priority) if others > 0 => self.tally(org, None).slots.see(now, priority),
            Cell::Present(_) => {}
            Cell::Held(owner) => self.tally(org, owner).elsewhere.held = money,
            Cell::Expected(owner, pool) => {
                self.ration(org, owner, pool)?.expected_elsewhere = others
            }
            Cell::Spent(owner) => self.tally(org, owner).learn_spent_elsewhere(money),
            Cell::Ramp(pool, meter, minute) => {
                let used = others.saturating_add(self.member(org).used(pool, meter, minute)).max(0);
                let policy = self.orgs[org].policy.ramp.as_ref()?;
                let pool = &mut self.org_pools[*self.orgs[org].pools.get(&pool)?];
                match meter {
                    Meter::Input => pool.input_ramp.set(minute, used.unsigned_abs(), policy),
                    Meter::Output => pool.output_ramp.set(minute, used.unsigned_abs(), policy),
                    _ if minute == now.minute() => {
                        pool.input_ramp.last_admitted = (used > 0).then_some(minute);
                        pool.output_ramp.last_admitted = pool.input_ramp.last_admitted;
                    }
                    _ => {}
                }
            }
        }
        Some(())
    }

    pub fn tally(&mut self, org: OrgId, owner: Owner) -> &mut Tally {
        match owner {
            Some(workspace) => &mut self.workspaces[workspace].tally,
            None => &mut self.orgs[org].tally,
        }
    }

    pub fn ration(&mut self, org: OrgId, owner: Owner, pool: PoolId) -> Option<&mut Ration> {
        Some(match owner {
            Some(id) => &mut self.workspace_pools[*self.workspaces[id].pools.get(&pool)?].ration,
            None => &mut self.org_pools[*self.orgs[org].pools.get(&pool)?].ration,
        })
    }
}

impl Member {
    fn used(&self, pool: PoolId, meter: Meter, minute: u64) -> i64 {
        let used = self.ramps.get(&pool).and_then(|ramp| ramp.minutes.get(&minute));
        used.map_or(0, |used| used[meter])
    }
}
