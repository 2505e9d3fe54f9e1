//! Carries one organization's exchanges, one at a time. Whatever happens during one shares the next.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Exchange, OrgId, PoolId, Reach, Time, WorkspaceId};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::Fleet;
use crate::fleet::exchange::{Conversation, Names, Reply, SCRIPT};
use crate::gate::roster::Roster;
use crate::gate::state::State;
use crate::ledger::Month;

/// While requests are in flight, leases are renewed and output is debited this often.
const BEAT: Duration = Duration::from_millis(250);
/// A store that is back knows too little until the other replicas have reported to it too.
const REGROUP: Duration = Duration::from_millis(1_500);

pub(super) struct Courier {
    fleet: Arc<Fleet>,
    row: usize,
    org: OrgId,
    wake: Arc<Notify>,
    conversation: Conversation,
    standing: Standing,
    is_busy: bool,
    next_beat: Instant,
    next_sweep: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Joined,
    CutOff,
    /// The store answers again, but the replica keeps to its share until then.
    Regrouping(Instant),
}

impl Courier {
    pub fn new(fleet: Arc<Fleet>, state: &mut State, row: usize) -> Courier {
        let org = state.roster.orgs[row].id;
        state.engine.share(org);
        Courier {
            conversation: Conversation::new(fleet.identity.clone(), &state.roster.orgs[row].name),
            wake: state.outbox().orgs.entry(org).or_default().wake.clone(),
            standing: Standing::Joined,
            is_busy: false,
            next_beat: Instant::now(),
            // Thousands of organizations must not all come at once.
            next_sweep: Instant::now()
                + fleet.sweep_period().mul_f64(row as f64 / state.roster.orgs.len() as f64),
            fleet,
            row,
            org,
        }
    }

    pub async fn run(mut self) {
        while !self.fleet.leaving.is_cancelled() {
            let is_joined = self.standing == Standing::Joined;
            let beat = Some(self.next_beat).filter(|_| self.is_busy && is_joined);
            tokio::select! {
                biased;
                () = self.wake.notified(), if is_joined => {}
                () = sleep_until(beat.map_or(self.next_sweep, |beat| beat.min(self.next_sweep))) => {}
                () = self.fleet.leaving.cancelled() => {}
            }
            self.carry().await;
        }
        // For what has ended during the last one.
        if self.standing == Standing::Joined {
            self.carry().await;
        }
    }

    fn reach(&mut self) -> Reach {
        let now = Instant::now();
        let reach = if self.standing != Standing::Joined || now >= self.next_sweep {
            self.next_sweep = now + self.fleet.sweep_period();
            Reach::All
        } else if self.is_busy && now >= self.next_beat {
            Reach::Busy
        } else {
            return Reach::Touched;
        };
        self.next_beat = now + BEAT;
        reach
    }

    async fn carry(&mut self) {
        let (reach, fleet) = (self.reach(), self.fleet.clone());
        let (errand, _receipts) = fleet.gate.locked(|state, now| {
            let month = state.roster.month(&mut state.engine, now, self.row);
            let exchange = state.engine.exchange(now, self.org, reach);
            let names = RowNames { roster: &state.roster, row: self.row, month };
            let letter =
                (!exchange.cells.is_empty()).then(|| self.conversation.write(&exchange, &names));
            let receipts =
                mem::take(&mut state.outbox().orgs.entry(self.org).or_default().receipts);
            (letter.map(|letter| (exchange, letter)), receipts)
        });
        let Some((exchange, letter)) = errand else { return };
        let reply = self.conversation.send((&fleet.store, &SCRIPT), &exchange, &letter).await;
        fleet.gate.locked(|state, now| self.deliver(state, now, &exchange, reply));
    }

    fn deliver(
        &mut self,
        state: &mut State,
        now: Time,
        exchange: &Exchange,
        reply: anyhow::Result<Reply>,
    ) {
        if reply.as_ref().is_ok_and(|reply| reply.has_forgotten) {
            self.fleet.has_forgotten.notify_one();
        }
        let (address, outbox) = (&self.fleet.store.address, state.fleet.get_or_insert_default());
        let (errand, replicas) = (outbox.orgs.entry(self.org).or_default(), outbox.health.replicas);
        let pause = (self.fleet.sweep_period() / 4).max(BEAT);
        match reply.map(|reply| reply.answer) {
            Ok(Some(answer)) => {
                if self.standing == Standing::CutOff && replicas > 1 {
                    self.standing = Standing::Regrouping(Instant::now() + REGROUP);
                }
                if !matches!(self.standing, Standing::Regrouping(until) if Instant::now() < until) {
                    outbox.health.recover(errand);
                    state.engine.absorb(now, exchange, &answer);
                    (self.standing, self.is_busy) =
                        (Standing::Joined, state.engine.is_busy(self.org));
                    return;
                }
                self.next_sweep = Instant::now() + BEAT;
            }
            Ok(None) => {
                outbox.health.fail(errand, format!("the store at {address} has lost data"));
                (self.standing, self.next_sweep) = (Standing::CutOff, Instant::now());
            }
            Err(error) => {
                outbox.health.fail(errand, format!("the store at {address} fails: {error:#}"));
                (self.standing, self.next_sweep) = (Standing::CutOff, Instant::now() + pause);
            }
        }
        state.engine.cut_off(now, self.org, replicas);
    }
}

struct RowNames<'a> {
    roster: &'a Roster,
    row: usize,
    month: Month,
}

impl Names for RowNames<'_> {
    fn workspace(&self, id: WorkspaceId) -> &str {
        self.roster.orgs[self.row].workspace_name(id)
    }

    fn pool(&self, id: PoolId) -> &str {
        self.roster.pool_name(id)
    }

    fn month(&self) -> Month {
        self.month
    }
}
