//! Reads usage from a ledger, also while another process writes it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use dripgate_core::{Money, Time, Tokens};
use rusqlite::{Connection, Row, named_params};

use super::tables::MONTH_WIDTH;
use super::{Period, UsageKey, UsageRows, UsageTotals, file, integer, tables};

/// The largest report takes about a second, so only a disk that hangs takes this long.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// One statement sees one moment, so nothing is missed or seen twice while `recent` is rolled up.
const QUERY: &str = "
    SELECT start, org, workspace, model, requests, input, cache_write, cache_write_1h, cache_read,
           output, web_searches, cost
    FROM usage WHERE width = :width AND start >= :from AND start < :to AND org = ifnull(:org, org)
    UNION ALL
    SELECT iif(:width = 0, month, second - second % :width) AS start, org, workspace, model,
           requests, input, cache_write, cache_write_1h, cache_read, output, web_searches, cost
    FROM recent WHERE start >= :from AND start < :to AND org = ifnull(:org, org)";

/// The name under which a fleet's store knows the ledger at `path`.
pub async fn replica(path: PathBuf) -> anyhow::Result<Arc<str>> {
    read(path, tables::replica).await
}

/// The usage in the ledger at `path`, of one organization or of all.
pub async fn usage(
    path: PathBuf,
    org: Option<String>,
    period: Period,
) -> anyhow::Result<UsageRows> {
    read(path, move |db| select(db, org.as_deref(), &period)).await
}

/// Runs `query` on a connection of its own, off the threads that carry traffic.
async fn read<T: Send + 'static>(
    path: PathBuf,
    query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let too_slow = anyhow!("the ledger {} was not read in {READ_TIMEOUT:?}", path.display());
    let reading = tokio::task::spawn_blocking(move || {
        query(&file::open_to_read(&path)?).map_err(|error| file::damaged(&path, error))
    });
    tokio::time::timeout(READ_TIMEOUT, reading).await.map_err(|_| too_slow)??
}

fn select(db: &Connection, org: Option<&str>, period: &Period) -> rusqlite::Result<UsageRows> {
    let (width, starts) = match period {
        Period::Buckets(width, range) => {
            (width.seconds(), range.start.as_secs()..range.end.as_secs())
        }
        Period::Month(month) => (MONTH_WIDTH, u64::from(month.0)..u64::from(month.0) + 1),
    };
    let mut statement = db.prepare(QUERY)?;
    let mut rows = statement.query(named_params! {
        ":width": width,
        ":from": integer(starts.start),
        ":to": integer(starts.end),
        ":org": org,
    })?;
    let mut usage = UsageRows::new();
    while let Some(row) = rows.next()? {
        let start = match period {
            Period::Buckets(..) => Time::from_secs(count(row, "start")?),
            Period::Month(_) => Time::EPOCH,
        };
        let key = UsageKey {
            org: row.get("org")?,
            workspace: row.get("workspace")?,
            model: row.get("model")?,
        };
        *usage.entry((start, key)).or_default() += totals(row)?;
    }
    Ok(usage)
}

fn totals(row: &Row) -> rusqlite::Result<UsageTotals> {
    Ok(UsageTotals {
        requests: count(row, "requests")?,
        tokens: Tokens {
            input: count(row, "input")?,
            cache_write: count(row, "cache_write")?,
            cache_read: count(row, "cache_read")?,
            output: count(row, "output")?,
        },
        write_1h: count(row, "cache_write_1h")?,
        web_searches: count(row, "web_searches")?,
        cost: Money::from_nanos(count(row, "cost")?),
    })
}

fn count(row: &Row, column: &str) -> rusqlite::Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}
