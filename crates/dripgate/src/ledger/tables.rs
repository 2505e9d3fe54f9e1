//! The statements that keep the ledger's tables. `schema.sql` describes them.

use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Money, SavedState, Time};
use jiff::tz::TimeZone;
use rusqlite::types::Type;
use rusqlite::{Connection, Error, Result, params};

use super::stored_state::{StoredState, owner_columns, owner_of_columns};
use super::{Month, Recovered, StateKey, UsageEntry, UsageTotals, Width, overrides};

const DAY: Duration = Duration::from_hours(24);
/// By then every bucket has refilled and every ramp has cooled.
const STATE_DAYS: u32 = 7;

/// An overflowing `sum` is an error, so a cost of over a million dollars a row is summed apart.
const SUM_COUNTS: &str = "
    sum(requests) AS requests, sum(input) AS input, sum(cache_write) AS cache_write,
    sum(cache_write_1h) AS cache_write_1h, sum(cache_read) AS cache_read, sum(output) AS output,
    sum(web_searches) AS web_searches, sum(cost) AS cost";
/// Each count, kept from overflowing into a float.
const ADD_COUNTS: &str = "
    requests = requests + excluded.requests,
    input = min(input + excluded.input, 1 << 62),
    cache_write = min(cache_write + excluded.cache_write, 1 << 62),
    cache_write_1h = min(cache_write_1h + excluded.cache_write_1h, 1 << 62),
    cache_read = min(cache_read + excluded.cache_read, 1 << 62),
    output = min(output + excluded.output, 1 << 62),
    web_searches = min(web_searches + excluded.web_searches, 1 << 62),
    cost = min(cost + excluded.cost, 1 << 62)";

pub(super) fn integer(count: u64) -> i64 {
    count.min(1 << 62) as i64
}

pub(super) fn append(db: &Connection, entry: &UsageEntry) -> Result<()> {
    let UsageEntry { key: account, minute, month, totals: counts } = entry;
    let UsageTotals { requests, tokens, write_1h, web_searches, cost } = *counts;
    let sql = "INSERT INTO recent VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    db.prepare_cached(sql)?.execute(params![
        integer(minute * 60),
        month.0,
        &*account.org,
        &*account.workspace,
        &*account.model,
        integer(requests),
        integer(tokens.input),
        integer(tokens.cache_write),
        integer(write_1h),
        integer(tokens.cache_read),
        integer(tokens.output),
        integer(web_searches),
        integer(cost.as_nanos()),
    ])?;
    Ok(())
}

/// Moves the recent usage into the roll-ups.
pub(super) fn fold(db: &Connection) -> Result<()> {
    let mut statement = db.prepare_cached(&format!(
        "INSERT INTO usage
         SELECT ?1, iif(?1 = 0, month, second - second % ?1), org, workspace, model, requests,
                input, cache_write, cache_write_1h, cache_read, output, web_searches, cost
         FROM (SELECT second, month, org, workspace, model, {SUM_COUNTS} FROM recent
               GROUP BY 1, 2, 3, 4, 5, iif(cost > 1e15, rowid, 0))
         WHERE true ON CONFLICT DO UPDATE SET {ADD_COUNTS}"
    ))?;
    for width in Width::ALL.map(Width::seconds).into_iter().chain([0]) {
        statement.execute([width])?;
    }
    // With a condition, an empty table is not written to.
    db.prepare_cached("DELETE FROM recent WHERE true")?.execute([]).map(drop)
}

pub(super) fn prune(db: &Connection, now: Time) -> Result<()> {
    for width in Width::ALL {
        let sql = "DELETE FROM usage WHERE width = ? AND start < ?";
        db.execute(sql, params![width.seconds(), integer(width.oldest(now).as_secs())])?;
    }
    let stale = integer((now - DAY * STATE_DAYS).as_secs());
    db.execute("DELETE FROM state WHERE saved < ?", [stale]).map(drop)
}

pub(super) fn keep(db: &Connection, key: &StateKey, memory: &SavedState) -> Result<()> {
    let json = serde_json::to_string(&StoredState::from(memory))
        .map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
    let ((kind, workspace), saved) = (owner_columns(&key.owner), integer(memory.at.as_secs()));
    db.prepare_cached("REPLACE INTO state VALUES (?, ?, ?, ?, ?, ?)")?
        .execute(params![&*key.name, kind, workspace, &*key.pool, saved, json])
        .map(drop)
}

pub(super) fn forget(db: &Connection, org: &str) -> Result<()> {
    db.execute("DELETE FROM recent WHERE org = ?", [org])?;
    db.execute("DELETE FROM usage WHERE org = ?", [org])?;
    db.execute("DELETE FROM overrides WHERE org = ?", [org])?;
    db.execute("DELETE FROM state WHERE owner = ?", [org]).map(drop)
}

pub(super) fn replica(db: &Connection) -> Result<Arc<str>> {
    db.query_row("SELECT id FROM replica", [], |row| row.get(0))
}

/// The overrides, the state, and the spend of each month that is not yet over in every time zone.
pub(super) fn read_past(db: &Connection, now: Time) -> Result<Recovered> {
    let mut past = Recovered { overrides: overrides::read(db)?, ..Recovered::default() };
    let mut spend = db.prepare(
        "SELECT start, org, workspace, cost FROM usage WHERE width = 0 AND start >= ?1
         UNION ALL SELECT month, org, workspace, cost FROM recent WHERE month >= ?1",
    )?;
    for row in spend.query([Month::of(now - DAY, &TimeZone::UTC).0])?.mapped(|row| row.try_into()) {
        let (month, org, workspace, cost): (u32, String, String, i64) = row?;
        let spent = (workspace, Money::from_nanos(cost.unsigned_abs()));
        past.spend.entry((org, Month(month))).or_default().push(spent);
    }
    let mut state = db.prepare("SELECT owner, kind, workspace, pool, json FROM state")?;
    for row in state.query([])?.mapped(|row| row.try_into()) {
        let (owner, kind, workspace, pool, json): (String, String, String, String, String) = row?;
        let kept: StoredState = serde_json::from_str(&json)
            .map_err(|error| Error::FromSqlConversionFailure(4, Type::Text, error.into()))?;
        let holder = owner_of_columns(&kind, &workspace);
        past.state
            .insert(StateKey { name: owner.into(), owner: holder, pool: pool.into() }, kept.into());
    }
    Ok(past)
}
