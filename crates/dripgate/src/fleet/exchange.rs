//! Carries the engine's exchanges to `exchange.lua`, and its answers back.

use std::sync::Arc;

use dripgate_core::{
    BudgetPeriod, Cell, CellReport, Exchange, PARTS_PER_UNIT, PoolId, ScopeId, StoreAnswer, Term,
};
use serde::Serialize;
use std::time::Duration;

use super::keys::prefix;
use super::store::{LazyScript, Script, Store};

pub const SOURCE: &str = include_str!("exchange.lua");
pub static SCRIPT: LazyScript = LazyScript::new(|| Script::new(SOURCE));

/// Up to this bound, Lua's numbers are exact.
const EXACT: i128 = 1 << 53;
const DAY_SECONDS: u64 = 86_400;

/// Who speaks to the store.
#[derive(Clone, Debug)]
pub struct ReplicaName {
    /// This name lasts as long as the ledger does.
    pub replica: Arc<str>,
    /// This name lasts as long as the process does.
    pub run: Arc<str>,
}

/// What the engine's numbers stand for.
pub trait Names {
    /// An organization's own cells have an empty name.
    fn scope(&self, id: ScopeId) -> &str;
    fn pool(&self, id: PoolId) -> &str;
    /// Names the period that is open, such as `2026-05`.
    fn period(&self, period: BudgetPeriod) -> String;
}

/// One replica's exchanges about one organization. Their numbers make a resend harmless, and
/// show when the store has lost writes.
pub struct Conversation {
    name: ReplicaName,
    prefix: String,
    lease: Duration,
    last_sent: u64,
    last_answered: u64,
}

pub struct Reply {
    /// The store has been emptied, or has lost writes in a failover.
    pub store_lost_data: bool,
    /// There is no answer if the store has lost data, unless the exchange was one that rejoins.
    pub answer: Option<StoreAnswer>,
}

/// An exchange as the script takes it.
pub struct ScriptArgs {
    keys: Vec<String>,
    argument: Vec<u8>,
}

#[derive(Serialize)]
struct ScriptRequest<'a> {
    replica: &'a str,
    number: u64,
    after: u64,
    heals: bool,
    cells: Vec<ScriptCell<'a>>,
    claims: Vec<Vec<ScriptTerm>>,
}

/// Each cell is dropped `seconds` after its last change.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum ScriptCell<'a> {
    Bucket { per_minute: u64, capacity: [i64; 2], level: [i64; 2], debit: i64, seconds: u64 },
    Leased { part: i64, seconds: u64 },
    Kept { part: i64, author: &'a str, seconds: u64 },
}

/// Cells are counted from 1.
#[derive(Serialize)]
struct ScriptTerm {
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
    pub fn new(name: ReplicaName, org: &str, lease: Duration) -> Conversation {
        Conversation { name, prefix: prefix(org), lease, last_sent: 0, last_answered: 0 }
    }

    pub fn write(&mut self, exchange: &Exchange, names: &impl Names) -> ScriptArgs {
        self.last_sent += 1;
        let own = format!("{}:run:{}", self.prefix, self.name.run);
        let keys = exchange.cells.iter().map(|&(cell, _)| self.key(cell, names));
        let terms =
            |claim: &Vec<Term>| claim.iter().map(|term| script_term(exchange, term)).collect();
        let ask = ScriptRequest {
            replica: &self.name.replica,
            number: self.last_sent,
            after: self.last_answered,
            heals: exchange.rejoins,
            cells: exchange.cells.iter().map(|&(cell, report)| self.cell(cell, report)).collect(),
            claims: exchange.claims.iter().map(terms).collect(),
        };
        let argument = serde_json::to_vec(&ask).unwrap_or_default();
        ScriptArgs { keys: [own].into_iter().chain(keys).collect(), argument }
    }

    /// Sends the latest arguments, which were written for `exchange`.
    pub async fn send(
        &mut self,
        store: &Store,
        script: &Script,
        exchange: &Exchange,
        args: &ScriptArgs,
    ) -> anyhow::Result<Reply> {
        let (store_lost_data, verdicts, pairs): (bool, String, Vec<(i64, i64)>) =
            store.run(script, &args.keys, &args.argument).await?;
        if store_lost_data && !exchange.rejoins {
            return Ok(Reply { store_lost_data, answer: None });
        }
        self.last_answered = self.last_sent;
        let value = |((cell, _), (whole, fraction)): (&(Cell, CellReport), (i64, i64))| match cell {
            Cell::Bucket { .. } => i128::from(whole) * PARTS_PER_UNIT + i128::from(fraction),
            _ => whole.into(),
        };
        let values = exchange.cells.iter().zip(pairs).map(value).collect();
        let granted = verdicts.bytes().map(|verdict| verdict == b'1').collect();
        Ok(Reply { store_lost_data, answer: Some(StoreAnswer { granted, values }) })
    }

    /// The spelling of each key is part of the store's format.
    fn key(&self, cell: Cell, names: &impl Names) -> String {
        let prefix = &self.prefix;
        match cell {
            Cell::Bucket { scope, pool, meter } => {
                format!(
                    "{prefix}:bucket:{}:{}:{}",
                    names.scope(scope),
                    meter.stored_name(),
                    names.pool(pool)
                )
            }
            Cell::Slots { scope } => format!("{prefix}:slots:{}", names.scope(scope)),
            Cell::Held { scope } => format!("{prefix}:held:{}", names.scope(scope)),
            Cell::Expected { scope, pool } => {
                format!("{prefix}:expected:{}:{}", names.scope(scope), names.pool(pool))
            }
            Cell::Spent { scope, period, .. } => {
                format!("{prefix}:spent:{}:{}", names.scope(scope), names.period(period))
            }
            // Only an organization has these two kinds of cell, so their keys name no scope.
            Cell::Present { priority, .. } => format!("{prefix}:present:{}", priority.name()),
            Cell::Ramp { pool, meter, minute, .. } => {
                format!("{prefix}:ramp:{minute}:{}:{}", meter.stored_name(), names.pool(pool))
            }
        }
    }

    fn cell(&self, cell: Cell, report: CellReport) -> ScriptCell<'_> {
        let ReplicaName { replica, run } = &self.name;
        match (cell, report) {
            (_, CellReport::Bucket { per_minute, capacity, level, debit }) => {
                let (capacity, level) = (pair(capacity), pair(level));
                ScriptCell::Bucket { per_minute, capacity, level, debit, seconds: DAY_SECONDS }
            }
            (Cell::Spent { .. }, CellReport::Part(part)) => {
                ScriptCell::Kept { part, author: replica, seconds: 40 * DAY_SECONDS }
            }
            // A replica's part of a ramp is in no ledger, so each of its runs has its own.
            (Cell::Ramp { .. }, CellReport::Part(part)) => {
                ScriptCell::Kept { part, author: run, seconds: DAY_SECONDS + 120 }
            }
            (_, CellReport::Part(part)) => {
                ScriptCell::Leased { part, seconds: self.lease.as_secs() }
            }
        }
    }
}

fn script_term(exchange: &Exchange, &Term { cell, amount, bound, plus }: &Term) -> ScriptTerm {
    let is_bucket = matches!(exchange.cells[cell], (Cell::Bucket { .. }, _));
    // Where the store rounds, it must never refuse what the engine would ask for again at once.
    let lenient = |most: i128| if most < EXACT { most } else { most + (most >> 44) };
    ScriptTerm {
        cell: cell + 1,
        amount,
        least: bound.filter(|_| is_bucket).map(pair),
        most: bound.filter(|_| !is_bucket).map(lenient),
        plus: plus.map(|plus| plus + 1),
    }
}

fn pair(level: i128) -> [i64; 2] {
    let level = level.clamp(-EXACT / 2 * PARTS_PER_UNIT, EXACT / 2 * PARTS_PER_UNIT);
    [level.div_euclid(PARTS_PER_UNIT) as i64, level.rem_euclid(PARTS_PER_UNIT) as i64]
}
