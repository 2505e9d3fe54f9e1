//! Reads usage from a ledger, also while another process writes it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use dripgate_core::{Money, Time, Tokens};
use rusqlite::{Connection, Row, params};

use super::tables::integer;
use super::{Account, Counts, Period, file};
use crate::config::{Config, Role};

/// By the start of the bucket, which for a month is [`Time::EPOCH`], and by account.
pub type UsageRows = BTreeMap<(Time, Account), Counts>;

/// One statement sees one moment, so nothing is missed or seen twice while `recent` is folded.
const QUERY: &str = "
    SELECT start, workspace, model, requests, input, cache_write, cache_write_1h, cache_read,
           output, web_searches, cost
    FROM usage WHERE width = ?1 AND start >= ?2 AND start < ?3 AND org = ?4
    UNION ALL
    SELECT iif(?1 = 0, month, second - second % ?1) AS start, workspace, model, requests, input,
           cache_write, cache_write_1h, cache_read, output, web_searches, cost
    FROM recent WHERE start >= ?2 AND start < ?3 AND org = ?4";

/// What `org` has used in `period`. Every report gets its figures here.
pub async fn usage(
    config: &Config,
    role: Role,
    org: &str,
    period: Period,
) -> anyhow::Result<UsageRows> {
    let dir = config.data_dir.as_deref().context("no ledger is kept without a file")?;
    let (path, org) = (file::path(dir, role), org.to_owned());
    tokio::task::spawn_blocking(move || read(&path, &org, &period)).await?
}

fn read(path: &Path, org: &str, period: &Period) -> anyhow::Result<UsageRows> {
    select(&file::open_to_read(path)?, org, period).map_err(|error| file::damaged(path, error))
}

fn select(db: &Connection, org: &str, period: &Period) -> rusqlite::Result<UsageRows> {
    let (width, from, to) = match period {
        Period::Buckets(width, range) => {
            (width.seconds(), range.start.as_secs(), range.end.as_secs())
        }
        Period::Month(month) => (0, month.0.into(), u64::from(month.0) + 1),
    };
    let mut statement = db.prepare(QUERY)?;
    let mut rows = statement.query(params![width, integer(from), integer(to), org])?;
    let (mut usage, org) = (UsageRows::new(), Arc::<str>::from(org));
    while let Some(row) = rows.next()? {
        let start = if width == 0 { Time::EPOCH } else { Time::from_secs(count(row, 0)?) };
        let account = Account { org: org.clone(), workspace: row.get(1)?, model: row.get(2)? };
        *usage.entry((start, account)).or_default() += counts(row)?;
    }
    Ok(usage)
}

fn counts(row: &Row) -> rusqlite::Result<Counts> {
    Ok(Counts {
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
