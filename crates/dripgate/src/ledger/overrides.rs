//! Workspace limits that were set through the Admin API, and their table.

use dripgate_core::Meter;
use dripgate_pacer::{LimitKey, Overrides};
use rusqlite::{Connection, Result, params};

use super::tables::integer;

pub(super) fn write(db: &Connection, key: &LimitKey, figure: Option<u64>) -> Result<()> {
    let (org, workspace, pool) = (&*key.org, &*key.workspace, &*key.pool);
    let meter = key.meter.stored_name();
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
    for meter in Meter::ALL {
        for row in rows.query([meter.stored_name()])?.mapped(|row| row.try_into()) {
            let (org, workspace, pool, figure): (_, _, _, i64) = row?;
            overrides.insert(LimitKey { org, workspace, pool, meter }, figure.unsigned_abs());
        }
    }
    Ok(overrides)
}
