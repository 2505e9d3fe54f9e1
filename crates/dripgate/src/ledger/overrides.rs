//! Workspace limits that were set through the Admin API, and their table.

use std::collections::BTreeMap;
use std::sync::Arc;

use dripgate_core::Meter;
use rusqlite::{Connection, Result, params};

use super::tables::integer;

/// The stored name of each of [`Meter::ALL`].
const METERS: [&str; 4] = ["requests", "input", "output", "total_input"];

/// One limit of one workspace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LimitKey {
    pub org: Arc<str>,
    pub workspace: Arc<str>,
    pub pool: Arc<str>,
    pub meter: Meter,
}

/// Figures per minute.
pub type Overrides = BTreeMap<LimitKey, u64>;
/// `None` clears an override.
pub type OverrideChanges = BTreeMap<LimitKey, Option<u64>>;

pub(super) fn write(db: &Connection, key: &LimitKey, figure: Option<u64>) -> Result<()> {
    let (org, workspace, pool) = (&*key.org, &*key.workspace, &*key.pool);
    let meter = METERS[key.meter as usize];
    let written = match figure {
        Some(figure) => db.execute(
            "REPLACE INTO overrides VALUES (?, ?, ?, ?, ?)",
            params![org, workspace, pool, meter, integer(figure)],
        ),
        None => db.execute(
            "DELETE FROM overrides WHERE (org, workspace, pool, meter) = (?, ?, ?, ?)",
            [org, workspace, pool, meter],
        ),
    };
    written.map(drop)
}

pub(super) fn read(db: &Connection) -> Result<Overrides> {
    let mut overrides = Overrides::new();
    let mut rows =
        db.prepare("SELECT org, workspace, pool, per_minute FROM overrides WHERE meter = ?")?;
    for (meter, name) in Meter::ALL.into_iter().zip(METERS) {
        for row in rows.query([name])?.mapped(|row| row.try_into()) {
            let (org, workspace, pool, figure): (_, _, _, i64) = row?;
            overrides.insert(LimitKey { org, workspace, pool, meter }, figure.unsigned_abs());
        }
    }
    Ok(overrides)
}
