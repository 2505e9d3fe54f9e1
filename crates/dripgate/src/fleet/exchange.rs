//! Carries the engine's exchanges to `exchange.lua`, and its answers back.

use std::sync::Arc;

use dripgate_core::{Answer, Cell, Exchange, Meter, PoolId, Report, Term, WorkspaceId};
use serde::Serialize;

use super::store::LazyScript;
use super::{LEASE, Script, Store, prefix};
use crate::ledger::Month;

pub const SOURCE: &str = include_str!("exchange.lua");
pub static SCRIPT: LazyScript = LazyScript::new(|| Script::new(SOURCE));

const UNIT: i128 = 60_000_000;
/// Up to here, Lua's numbers are exact.
const EXACT: i128 = 1 << 53;
const DAY_SECONDS: u64 = 86_400;

/// Who speaks to the store.
#[derive(Clone, Debug)]
pub struct Identity {
    /// It lasts as long as the ledger does.
    pub replica: Arc<str>,
    /// It lasts as long as the process does.
    pub run: Arc<str>,
}

/// What the engine's numbers stand for.
pub trait Names {
    fn workspace(&self, id: WorkspaceId) -> &str;
    fn pool(&self, id: PoolId) -> &str;
    fn month(&self) -> Month;
}

/// One replica's exchanges about one organization. Their numbers make a resend harmless, and
/// show when the store has lost writes.
pub struct Conversation {
    identity: Identity,
    prefix: String,
    last_sent: u64,
    last_answered: u64,
}

pub struct Reply {
    /// The store has been emptied, or has lost writes in a failover.
    pub has_forgotten: bool,
    /// `None` if it has forgotten, and the exchange was not one that heals.
    pub answer: Option<Answer>,
}

/// An exchange as the script takes it.
pub struct Letter {
    keys: Vec<String>,
    argument: Vec<u8>,
}

#[derive(Serialize)]
struct Ask<'a> {
    replica: &'a str,
    number: u64,
    after: u64,
    heals: bool,
    cells: Vec<AskedCell<'a>>,
    claims: Vec<Vec<AskedTerm>>,
}

/// Each is dropped `seconds` after its last change.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum AskedCell<'a> {
    Bucket { per_minute: u64, capacity: [i64; 2], level: [i64; 2], debit: i64, seconds: u64 },
    Leased { part: i64, seconds: u64 },
    Kept { part: i64, author: &'a str, seconds: u64 },
}

/// Cells are counted from 1.
#[derive(Serialize)]
struct AskedTerm {
    cell: usize,
    amount: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    least: Option<[i64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    most: Option<i128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plus: Option<usize>,
}

impl Conversation {
    pub fn new(identity: Identity, org: &str) -> Conversation {
        Conversation { identity, prefix: prefix(org), last_sent: 0, last_answered: 0 }
    }

    pub fn write(&mut self, exchange: &Exchange, names: &impl Names) -> Letter {
        self.last_sent += 1;
        let own = format!("{}:run:{}", self.prefix, self.identity.run);
        let keys = exchange.cells.iter().map(|&(cell, _)| self.key(cell, names));
        let terms = |claim: &Vec<Term>| claim.iter().map(|term| asked(exchange, term)).collect();
        let ask = Ask {
            replica: &self.identity.replica,
            number: self.last_sent,
            after: self.last_answered,
            heals: exchange.heals,
            cells: exchange.cells.iter().map(|&(cell, report)| self.cell(cell, report)).collect(),
            claims: exchange.claims.iter().map(terms).collect(),
        };
        let argument = serde_json::to_vec(&ask).unwrap_or_default();
        Letter { keys: [own].into_iter().chain(keys).collect(), argument }
    }

    /// Sends the latest letter, which was written for `exchange`.
    pub async fn send(
        &mut self,
        (store, script): (&Store, &Script),
        exchange: &Exchange,
        letter: &Letter,
    ) -> anyhow::Result<Reply> {
        let (has_forgotten, verdicts, pairs): (bool, String, Vec<(i64, i64)>) =
            store.run(script, &letter.keys, &letter.argument).await?;
        if has_forgotten && !exchange.heals {
            return Ok(Reply { has_forgotten, answer: None });
        }
        self.last_answered = self.last_sent;
        let value = |((cell, _), (whole, fraction)): (&(Cell, Report), (i64, i64))| match cell {
            Cell::Bucket(..) => i128::from(whole) * UNIT + i128::from(fraction),
            _ => whole.into(),
        };
        let values = exchange.cells.iter().zip(pairs).map(value).collect();
        let granted = verdicts.bytes().map(|verdict| verdict == b'1').collect();
        Ok(Reply { has_forgotten, answer: Some(Answer { granted, values }) })
    }

    /// An organization's own cells have an empty workspace name.
    fn key(&self, cell: Cell, names: &impl Names) -> String {
        let prefix = &self.prefix;
        let of = |owner: Option<WorkspaceId>| owner.map_or("", |id| names.workspace(id));
        match cell {
            Cell::Bucket(owner, pool, meter) => {
                format!("{prefix}:bucket:{}:{}:{}", of(owner), meter_name(meter), names.pool(pool))
            }
            Cell::Slots(owner) => format!("{prefix}:slots:{}", of(owner)),
            Cell::Present(priority) => format!("{prefix}:present:{}", priority.name()),
            Cell::Held(owner) => format!("{prefix}:held:{}", of(owner)),
            Cell::Expected(owner, pool) => {
                format!("{prefix}:expected:{}:{}", of(owner), names.pool(pool))
            }
            Cell::Spent(owner) => format!("{prefix}:spent:{}:{}", of(owner), names.month()),
            Cell::Ramp(pool, meter, minute) => {
                format!("{prefix}:ramp:{minute}:{}:{}", meter_name(meter), names.pool(pool))
            }
        }
    }

    fn cell(&self, cell: Cell, report: Report) -> AskedCell<'_> {
        let Identity { replica, run } = &self.identity;
        match (cell, report) {
            (_, Report::Bucket { per_minute, capacity, level, debit }) => {
                let (capacity, level) = (pair(capacity), pair(level));
                AskedCell::Bucket { per_minute, capacity, level, debit, seconds: DAY_SECONDS }
            }
            (Cell::Spent(_), Report::Part(part)) => {
                AskedCell::Kept { part, author: replica, seconds: 40 * DAY_SECONDS }
            }
            // A replica's part of a ramp is in no ledger, so each of its runs has its own.
            (Cell::Ramp(..), Report::Part(part)) => {
                AskedCell::Kept { part, author: run, seconds: DAY_SECONDS + 120 }
            }
            (_, Report::Part(part)) => AskedCell::Leased { part, seconds: LEASE.as_secs() },
        }
    }
}

pub(super) fn meter_name(meter: Meter) -> &'static str {
    ["requests", "input", "output", "total_input"][meter as usize]
}

fn asked(exchange: &Exchange, &Term { cell, amount, bound, plus }: &Term) -> AskedTerm {
    let is_bucket = matches!(exchange.cells[cell], (Cell::Bucket(..), _));
    // Where the store rounds, it must never refuse what the engine would ask for again at once.
    let lenient = |most: i128| if most < EXACT { most } else { most + (most >> 44) };
    AskedTerm {
        cell: cell + 1,
        amount,
        least: bound.filter(|_| is_bucket).map(pair),
        most: bound.filter(|_| !is_bucket).map(lenient),
        plus: plus.map(|plus| plus + 1),
    }
}

fn pair(level: i128) -> [i64; 2] {
    let level = level.clamp(-EXACT / 2 * UNIT, EXACT / 2 * UNIT);
    [level.div_euclid(UNIT) as i64, level.rem_euclid(UNIT) as i64]
}
