//! Opens the ledger's file, or says why it must not be used.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use dripgate_core::Time;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{Recovered, tables};
use dripgate_config::Role;

/// "drip", which marks a SQLite file as ours.
const APPLICATION_ID: i32 = 0x6472_6970;
/// Each takes the schema from its own index to the next version. Released ones never change.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];

/// Commits survive the process at once, and reach the disk at the writer's checkpoints. Each
/// rewrites a page, so pages are small.
const SETTINGS: &str = "
    PRAGMA page_size = 1024;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 0;
    PRAGMA journal_size_limit = 16777216;";

pub(super) struct LedgerFile {
    pub connection: Connection,
    pub path: PathBuf,
    pub replica: Arc<str>,
    /// Declared last, so that it is released after the connection has closed.
    _lock: Lock,
}

struct Lock(File);

/// Closing would not do: a child that is being started shares the lock until it runs its program.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// The emulator has a file of its own, so that made-up spend never mixes with real spend.
pub fn path(dir: &Path, role: Role) -> PathBuf {
    dir.join(match role {
        Role::Gateway => "ledger.sqlite3",
        Role::Emulator => "emulator.sqlite3",
    })
}

pub(super) fn open(dir: &Path, role: Role, now: Time) -> anyhow::Result<(LedgerFile, Recovered)> {
    let path = path(dir, role);
    let lock = lock(dir, &path)?;
    let mut connection = Connection::open(&path).with_context(|| cannot_open(&path))?;
    // Closing would fold the write-ahead log into a file that we may yet refuse.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let version = version(&connection, &path)?;
    check(&connection).map_err(|fault| damaged(&path, fault))?;
    migrate(&mut connection, version).with_context(|| cannot_open(&path))?;
    let past = tables::read_past(&connection, now).map_err(|error| damaged(&path, error))?;
    let replica = tables::replica(&connection).map_err(|error| damaged(&path, error))?;
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok((LedgerFile { connection, path, replica, _lock: lock }, past))
}

/// Takes no lock, and so works beside the writer.
pub(super) fn open_to_read(path: &Path) -> anyhow::Result<Connection> {
    if !path.try_exists().with_context(|| cannot_open(path))? {
        bail!("there is no ledger at {} yet; the first start makes it", path.display());
    }
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
        .with_context(|| cannot_open(path))?;
    version(&connection, path)?;
    Ok(connection)
}

fn lock(dir: &Path, path: &Path) -> anyhow::Result<Lock> {
    let lock = fs::create_dir_all(dir).and_then(|()| File::create(path.with_extension("lock")));
    let lock = lock.with_context(|| cannot_open(path))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(held(path)),
        locked => locked.map(|()| Lock(lock)).with_context(|| cannot_open(path)),
    }
}

/// The version of the schema, if it is one that this program knows.
fn version(db: &Connection, path: &Path) -> anyhow::Result<usize> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let marks: (i32, i32, u32) =
        db.query_row(query, [], |row| row.try_into()).map_err(|error| {
            match error.sqlite_error_code() {
                Some(ErrorCode::DatabaseBusy) => anyhow!(held(path)),
                Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
                    anyhow!(error).context(cannot_open(path))
                }
                _ => damaged(path, error),
            }
        })?;
    let (path, known) = (path.display(), MIGRATIONS.len());
    match marks {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, version @ 1.., _) if version as usize <= known => Ok(version as usize),
        (APPLICATION_ID, version @ 1.., _) => {
            bail!("the ledger {path} has format {version}, newer than this dripgate's {known}")
        }
        _ => bail!("{path} is a SQLite file, but not a dripgate ledger"),
    }
}

fn check(db: &Connection) -> Result<(), String> {
    match db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)) {
        Ok(answer) if answer == "ok" => Ok(()),
        Ok(fault) => Err(fault.replace('\n', " ")),
        Err(error) => Err(error.to_string()),
    }
}

fn migrate(db: &mut Connection, version: usize) -> rusqlite::Result<()> {
    db.execute_batch(SETTINGS)?;
    for (migration, version) in MIGRATIONS.iter().zip(1_u32..).skip(version) {
        let step = db.transaction()?;
        step.execute_batch(migration)?;
        step.pragma_update(None, "application_id", APPLICATION_ID)?;
        step.pragma_update(None, "user_version", version)?;
        step.commit()?;
    }
    Ok(())
}

fn cannot_open(path: &Path) -> String {
    format!("cannot open the ledger {}", path.display())
}

fn held(path: &Path) -> String {
    format!("another process holds the ledger {}; give each its own `data_dir`", path.display())
}

pub(super) fn damaged(path: &Path, cause: impl Display) -> anyhow::Error {
    anyhow!(
        "the ledger {} is corrupt or unreadable ({cause}); restore it from a backup, or move it \
         away to start with no spend",
        path.display()
    )
}
