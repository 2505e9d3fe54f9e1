//! Reads usage from a ledger, also while another process writes it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dripgate_core::{Money, Time, Tokens};
use rusqlite::{Connection, Row, params};

use super::tables::integer;
use super::{Period, UsageKey, UsageTotals, file, tables};

/// By the start of the bucket, which for a month is [`Time::EPOCH`], and by account.
pub type UsageRows = BTreeMap<(Time, UsageKey), UsageTotals>;

/// One statement sees one moment, so nothing is missed or seen twice while `recent` is folded.
const QUERY: &str = "
    SELECT start, workspace, model, requests, input, cache_write, cache_write_1h, cache_read,
           output, web_searches, cost, org
    FROM usage WHERE width = ?1 AND start >= ?2 AND start < ?3 AND org = ifnull(?4, org)
    UNION ALL
    SELECT iif(?1 = 0, month, second - second % ?1) AS start, workspace, model, requests, input,
           cache_write, cache_write_1h, cache_read, output, web_searches, cost, org
    FROM recent WHERE start >= ?2 AND start < ?3 AND org = ifnull(?4, org)";

/// The name in a fleet of the ledger at `path`.
pub async fn replica(path: PathBuf) -> anyhow::Result<Arc<str>> {
    tokio::task::spawn_blocking(move || Ok(tables::replica(&file::open_to_read(&path)?)?)).await?
}

/// What the ledger at `path` has, of one organization or of all.
pub async fn usage(
    path: PathBuf,
    org: Option<String>,
    period: Period,
) -> anyhow::Result<UsageRows> {
    tokio::task::spawn_blocking(move || read(&path, org.as_deref(), &period)).await?
}

fn read(path: &Path, org: Option<&str>, period: &Period) -> anyhow::Result<UsageRows> {
    select(&file::open_to_read(path)?, org, period).map_err(|error| file::damaged(path, error))
}

fn select(db: &Connection, org: Option<&str>, period: &Period) -> rusqlite::Result<UsageRows> {
    let (width, from, to) = match period {
        Period::Buckets(width, range) => {
            (width.seconds(), range.start.as_secs(), range.end.as_secs())
        }
        Period::Month(month) => (0, month.0.into(), u64::from(month.0) + 1),
    };
    let mut statement = db.prepare(QUERY)?;
    let mut rows = statement.query(params![width, integer(from), integer(to), org])?;
    let mut usage = UsageRows::new();
    while let Some(row) = rows.next()? {
        let start = if width == 0 { Time::EPOCH } else { Time::from_secs(count(row, 0)?) };
        let account = UsageKey { org: row.get(11)?, workspace: row.get(1)?, model: row.get(2)? };
        *usage.entry((start, account)).or_default() += counts(row)?;
    }
    Ok(usage)
}

fn counts(row: &Row) -> rusqlite::Result<UsageTotals> {
    Ok(UsageTotals {
        requests: count(row, 3)?,
        tokens: Tokens {
            input: count(row, 4)?,
            cache_write: count(row, 5)?,
            cache_read: count(row, 7)?,
            output: count(row, 8)?,
        },
        write_1h: count(row, 6)?,
        web_searches: count(row, 9)?,
        cost: Money::from_nanos(count(row, 10)?),
    })
}

fn count(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::unsigned_abs)
}
