//! Opens the ledger's file, or says why it must not be used.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use rusqlite::Connection;

use crate::config::Role;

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
    /// Declared last, so that it is released after the connection has closed.
    _lock: File,
}

/// The emulator has a file of its own, so that made-up spend never mixes with real spend.
pub(super) fn path(dir: &Path, role: Role) -> PathBuf {
    dir.join(match role {
        Role::Gateway => "ledger.sqlite3",
        Role::Emulator => "emulator.sqlite3",
    })
}

pub(super) fn open(dir: &Path, role: Role) -> anyhow::Result<LedgerFile> {
    let path = path(dir, role);
    let cannot_open = || format!("cannot open the ledger {}", path.display());
    fs::create_dir_all(dir).with_context(cannot_open)?;
    let lock = File::create(path.with_extension("lock")).with_context(cannot_open)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(
            "another process holds the ledger {}; give each its own `data_dir`",
            path.display()
        ),
        locked => locked.with_context(cannot_open)?,
    }
    let connection = Connection::open(&path).with_context(cannot_open)?;
    let mut file = LedgerFile { connection, path: path.clone(), _lock: lock };
    let version = file.inspect()?;
    file.migrate(version).with_context(cannot_open)?;
    Ok(file)
}

impl LedgerFile {
    /// The version of the schema. Nothing is written before this has passed.
    fn inspect(&self) -> anyhow::Result<usize> {
        let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                     FROM pragma_application_id, pragma_user_version";
        let (id, version, tables): (i32, u32, u32) = self
            .connection
            .query_row(query, [], |row| row.try_into())
            .map_err(|error| self.damaged(error))?;
        let (path, known) = (self.path.display(), MIGRATIONS.len());
        if version as usize > known {
            bail!("the ledger {path} has format {version}, newer than this dripgate's {known}");
        }
        if tables > 0 && id != APPLICATION_ID {
            bail!("{path} is a SQLite file, but not a dripgate ledger");
        }
        match self.connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))
        {
            Ok(answer) if answer == "ok" => Ok(version as usize),
            Ok(fault) => Err(self.damaged(fault.replace('\n', " "))),
            Err(error) => Err(self.damaged(error)),
        }
    }

    fn migrate(&mut self, version: usize) -> rusqlite::Result<()> {
        self.connection.execute_batch(SETTINGS)?;
        for (migration, version) in MIGRATIONS.iter().zip(1_u32..).skip(version) {
            let step = self.connection.transaction()?;
            step.execute_batch(migration)?;
            step.pragma_update(None, "application_id", APPLICATION_ID)?;
            step.pragma_update(None, "user_version", version)?;
            step.commit()?;
        }
        Ok(())
    }

    pub fn damaged(&self, cause: impl Display) -> anyhow::Error {
        anyhow!(
            "the ledger {} is corrupt or unreadable ({cause}); restore it from a backup, or move \
             it away to start with no spend",
            self.path.display()
        )
    }
}
