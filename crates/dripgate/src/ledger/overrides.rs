//! Workspace limits that were set through the Admin API, and their table.

use dripgate_core::Meter;
use dripgate_pacer::{LimitKey, Overrides};
use rusqlite::{Connection, Result, params};

use super::integer;

/// Sets an override, or removes it if there is no `per_minute`.
pub(super) fn write(db: &Connection, key: &LimitKey, per_minute: Option<u64>) -> Result<()> {
    let meter = key.meter.stored_name();
    match per_minute {
        Some(per_minute) => db.execute(
            "REPLACE INTO overrides VALUES (?, ?, ?, ?, ?)",
            params![key.org, key.workspace, key.pool, meter, integer(per_minute)],
        )?,
        None => db.execute(
            "DELETE FROM overrides WHERE (org, workspace, pool, meter) = (?, ?, ?, ?)",
            params![key.org, key.workspace, key.pool, meter],
        )?,
    };
    Ok(())
}

pub(super) fn read(db: &Connection) -> Result<Overrides> {
    let mut overrides = Overrides::new();
    let mut statement =
        db.prepare("SELECT org, workspace, pool, per_minute FROM overrides WHERE meter = ?")?;
    for meter in Meter::ALL {
        let mut rows = statement.query([meter.stored_name()])?;
        while let Some(row) = rows.next()? {
            let key = LimitKey {
                org: row.get("org")?,
                workspace: row.get("workspace")?,
                pool: row.get("pool")?,
                meter,
            };
            overrides.insert(key, row.get::<_, i64>("per_minute")?.unsigned_abs());
        }
    }
    Ok(overrides)
}
