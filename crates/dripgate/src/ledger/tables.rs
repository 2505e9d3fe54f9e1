//! The statements that change the ledger's tables and read them at start-up. `schema.sql` describes
//! the tables.

use std::sync::Arc;
use std::time::Duration;

use dripgate_core::{Money, SavedState, Time};
use rusqlite::types::Type;
use rusqlite::{Connection, Error, Result, params};

use super::inbox::UsageMinute;
use super::stored_state::{StoredState, owner_columns, owner_of_columns};
use super::{
    Month, Period, Recovered, RecoveredSpend, StateKey, UsageKey, UsageRows, UsageTotals, Width,
    integer, overrides,
};

/// The `width` of the rows that hold a calendar month.
pub(super) const MONTH_WIDTH: u32 = 0;
/// Unused state is deleted after a week. By then every bucket has refilled and every ramp has cooled.
const STATE_RETENTION: Duration = Duration::from_hours(7 * 24);

const SUM_COUNTS: &str = "
    sum(requests) AS requests, sum(input) AS input, sum(cache_write) AS cache_write,
    sum(cache_write_1h) AS cache_write_1h, sum(cache_read) AS cache_read, sum(output) AS output,
    sum(web_searches) AS web_searches, sum(cost) AS cost";
/// Each sum is capped, because SQLite turns an integer that overflows into a float.
const ADD_COUNTS: &str = "
    requests = requests + excluded.requests,
    input = min(input + excluded.input, 1 << 62),
    cache_write = min(cache_write + excluded.cache_write, 1 << 62),
    cache_write_1h = min(cache_write_1h + excluded.cache_write_1h, 1 << 62),
    cache_read = min(cache_read + excluded.cache_read, 1 << 62),
    output = min(output + excluded.output, 1 << 62),
    web_searches = min(web_searches + excluded.web_searches, 1 << 62),
    cost = min(cost + excluded.cost, 1 << 62)";
const RAISE_COUNTS: &str = "
    requests = max(requests, excluded.requests),
    input = max(input, excluded.input),
    cache_write = max(cache_write, excluded.cache_write),
    cache_write_1h = max(cache_write_1h, excluded.cache_write_1h),
    cache_read = max(cache_read, excluded.cache_read),
    output = max(output, excluded.output),
    web_searches = max(web_searches, excluded.web_searches),
    cost = max(cost, excluded.cost)";

pub(super) fn append_usage(db: &Connection, row: &UsageMinute, totals: &UsageTotals) -> Result<()> {
    let sql = "INSERT INTO recent VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    insert_usage(db, sql, [row.minute * 60, row.month.0.into()], &row.key, totals)
}

/// Raises each total of `period` to at least that in `rows`. Recent usage must have been rolled up.
pub(super) fn raise_usage(db: &Connection, period: &Period, rows: &UsageRows) -> Result<()> {
    let sql = format!(
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT DO UPDATE SET {RAISE_COUNTS}"
    );
    for ((start, key), totals) in rows {
        let width_and_start = match period {
            Period::Buckets(width, _) => [width.seconds().into(), start.as_secs()],
            Period::Month(month) => [MONTH_WIDTH.into(), month.0.into()],
        };
        insert_usage(db, &sql, width_and_start, key, totals)?;
    }
    Ok(())
}

/// The tables `recent` and `usage` differ only in their first two columns, which give the time.
fn insert_usage(
    db: &Connection,
    sql: &str,
    time_columns: [u64; 2],
    key: &UsageKey,
    totals: &UsageTotals,
) -> Result<()> {
    db.prepare_cached(sql)?.execute(params![
        integer(time_columns[0]),
        integer(time_columns[1]),
        &*key.org,
        &*key.workspace,
        &*key.model,
        integer(totals.requests),
        integer(totals.tokens.input),
        integer(totals.tokens.cache_write),
        integer(totals.write_1h),
        integer(totals.tokens.cache_read),
        integer(totals.tokens.output),
        integer(totals.web_searches),
        integer(totals.cost.as_nanos()),
    ])?;
    Ok(())
}

/// Moves the recent usage into the totals by minute, hour, day and month.
pub(super) fn roll_up(db: &Connection) -> Result<()> {
    // A `sum` that overflows is an error, so a row of over a million dollars is a group by itself.
    let mut statement = db.prepare_cached(&format!(
        "INSERT INTO usage
         SELECT ?1, iif(?1 = 0, month, second - second % ?1), org, workspace, model, requests,
                input, cache_write, cache_write_1h, cache_read, output, web_searches, cost
         FROM (SELECT second, month, org, workspace, model, {SUM_COUNTS} FROM recent
               GROUP BY 1, 2, 3, 4, 5, iif(cost > 1e15, rowid, 0))
         WHERE true ON CONFLICT DO UPDATE SET {ADD_COUNTS}"
    ))?;
    for width in Width::ALL {
        statement.execute([width.seconds()])?;
    }
    statement.execute([MONTH_WIDTH])?;
    // Without the condition, SQLite would write to the file even when the table is empty.
    db.prepare_cached("DELETE FROM recent WHERE true")?.execute([])?;
    Ok(())
}

/// Deletes the usage and the state that are past their retention at `now`.
pub(super) fn prune(db: &Connection, now: Time) -> Result<()> {
    for width in Width::ALL {
        let sql = "DELETE FROM usage WHERE width = ? AND start < ?";
        db.execute(sql, params![width.seconds(), integer(width.oldest(now).as_secs())])?;
    }
    let oldest_state = integer((now - STATE_RETENTION).as_secs());
    db.execute("DELETE FROM state WHERE saved < ?", [oldest_state])?;
    Ok(())
}

pub(super) fn write_state(db: &Connection, key: &StateKey, state: &SavedState) -> Result<()> {
    let json = serde_json::to_string(&StoredState::from(state))
        .map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
    let (kind, workspace) = owner_columns(&key.owner);
    let saved = integer(state.at.as_secs());
    db.prepare_cached("REPLACE INTO state VALUES (?, ?, ?, ?, ?, ?)")?
        .execute(params![&*key.name, kind, workspace, &*key.pool, saved, json])?;
    Ok(())
}

pub(super) fn forget(db: &Connection, org: &str) -> Result<()> {
    db.execute("DELETE FROM recent WHERE org = ?", [org])?;
    db.execute("DELETE FROM usage WHERE org = ?", [org])?;
    db.execute("DELETE FROM overrides WHERE org = ?", [org])?;
    db.execute("DELETE FROM state WHERE owner = ?", [org])?;
    Ok(())
}

pub(super) fn replica(db: &Connection) -> Result<Arc<str>> {
    db.query_row("SELECT id FROM replica", [], |row| row.get(0))
}

/// Reads what the pacer starts from.
pub(super) fn recover(db: &Connection) -> Result<Recovered> {
    let mut recovered = Recovered {
        overrides: overrides::read(db)?,
        spend: read_spend(db)?,
        ..Recovered::default()
    };
    let mut statement = db.prepare("SELECT owner, kind, workspace, pool, json FROM state")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let kind: String = row.get("kind")?;
        let workspace: String = row.get("workspace")?;
        let owner = owner_of_columns(&kind, &workspace);
        let key = StateKey { name: row.get("owner")?, owner, pool: row.get("pool")? };
        let json: String = row.get("json")?;
        let state: StoredState = serde_json::from_str(&json)
            .map_err(|error| Error::FromSqlConversionFailure(4, Type::Text, error.into()))?;
        recovered.state.insert(key, state.into());
    }
    Ok(recovered)
}

/// Reads the spend of every month, because a clock that is wrong at start-up may later name any.
fn read_spend(db: &Connection) -> Result<RecoveredSpend> {
    let mut spend = RecoveredSpend::new();
    let mut statement = db.prepare(
        "SELECT start AS month, org, workspace, cost FROM usage WHERE width = 0
         UNION ALL SELECT month, org, workspace, cost FROM recent",
    )?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let cost = Money::from_nanos(row.get::<_, i64>("cost")?.unsigned_abs());
        let by_workspace = spend.entry((row.get("org")?, Month(row.get("month")?))).or_default();
        by_workspace.push((row.get("workspace")?, cost));
    }
    Ok(spend)
}
