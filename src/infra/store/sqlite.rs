//! Keeps keys and their values in one SQLite table.
//!
//! The database is in write-ahead mode, so a read never waits for a write, and a transaction costs one fsync.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::{Connection, ErrorCode, OptionalExtension};

use crate::base::{Code, Diagnostic, Result, locked};

/// The folder of the database, inside the state folder.
pub(super) const DATABASE_DIR: &str = "store";
const DATABASE_FILE: &str = "records.db";

pub(super) const RESTORE_HELP: &str = "`trueup restore` a backup into a new folder";

const PAGE_BYTES: u64 = 4096;

/// `auto_vacuum` gives the pages of removed records back to the disk. It has an effect only before the table exists.
const SCHEMA: &str = "
    PRAGMA page_size = 4096;
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = WAL;
    CREATE TABLE records (key TEXT PRIMARY KEY NOT NULL, value BLOB NOT NULL);
";

/// The caches are small, because the store keeps the records that are read often in memory.
const CONNECTION_SETTINGS: &str = "
    PRAGMA synchronous = FULL;
    PRAGMA cache_size = -512;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA temp_store = MEMORY;
";

pub(super) struct Database {
    state_dir: PathBuf,
    reader: Mutex<Connection>,
    writer: Mutex<Connection>,
    /// The database's file, which is opened only to notice its removal. Closing any descriptor of a file drops the
    /// process's locks on it, so this field must be dropped after the connections.
    file: File,
}

impl Database {
    /// Opens the database of a state folder, and creates it if there is none.
    pub fn open(state_dir: &Path) -> Result<Self> {
        let dir = state_dir.join(DATABASE_DIR);
        let path = dir.join(DATABASE_FILE);
        let io_error = |error: io::Error| Diagnostic::io("open the store", &dir, error);
        let sqlite_error = |error: rusqlite::Error| explain(state_dir, &error);
        fs::create_dir_all(&dir).map_err(io_error)?;
        if ends_inside_a_page(&path) {
            return Err(damaged(state_dir));
        }
        let writer = connect(&path).map_err(sqlite_error)?;
        if !writer.table_exists(None::<&str>, "records").map_err(sqlite_error)? {
            writer.execute_batch(SCHEMA).map_err(sqlite_error)?;
            // A new folder survives a power cut only once its parent is synced. SQLite syncs only the folder itself.
            File::open(state_dir)
                .and_then(|parent| parent.sync_all())
                .map_err(io_error)?;
        }
        Ok(Self {
            state_dir: state_dir.to_owned(),
            reader: Mutex::new(connect(&path).map_err(sqlite_error)?),
            writer: Mutex::new(writer),
            file: File::open(&path).map_err(io_error)?,
        })
    }

    /// Fails if the database's file has been removed. Writes to such a file would still succeed.
    pub fn check_exists(&self) -> Result<()> {
        if self.file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
            let message = format!("the store in {} was removed while trueup ran", self.state_dir.display());
            let error = Diagnostic::error(Code::StoreFailed, message);
            return Err(error.help("stop trueup, and `trueup restore` a backup"));
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        locked(&self.reader)
            .prepare_cached("SELECT value FROM records WHERE key = ?")
            .and_then(|mut query| query.query_row([key], |row| row.get(0)).optional())
            .map_err(|error| explain(&self.state_dir, &error))
    }

    /// Returns the keys from `start` up to but not including `end`, in order.
    pub fn keys(&self, start: &str, end: &str) -> Result<Vec<String>> {
        locked(&self.reader)
            .prepare_cached("SELECT key FROM records WHERE key >= ? AND key < ? ORDER BY key")
            .and_then(|mut query| query.query_map([start, end], |row| row.get(0))?.collect())
            .map_err(|error| explain(&self.state_dir, &error))
    }

    /// Makes all of the changes or none, and returns once they are on disk. A value of `None` removes its key.
    pub fn write<'a>(&self, changes: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>) -> Result<()> {
        write_in_transaction(&mut locked(&self.writer), changes).map_err(|error| explain(&self.state_dir, &error))
    }

    /// Calls `visit` with every key and value, all as they were at one moment. Reads and writes go on meanwhile.
    pub fn for_each(&self, mut visit: impl FnMut(&str, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let path = self.state_dir.join(DATABASE_DIR).join(DATABASE_FILE);
        let connection = connect(&path).map_err(io::Error::other)?;
        let mut query = connection
            .prepare("SELECT key, value FROM records")
            .map_err(io::Error::other)?;
        let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)));
        for row in rows.map_err(io::Error::other)? {
            let (key, value): (String, Vec<u8>) = row.map_err(io::Error::other)?;
            visit(&key, &value)?;
        }
        Ok(())
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.execute_batch(CONNECTION_SETTINGS)?;
    Ok(connection)
}

fn write_in_transaction<'a>(
    connection: &mut Connection,
    changes: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    for (key, value) in changes {
        match value {
            Some(value) => transaction
                .prepare_cached("INSERT INTO records VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2")?
                .execute((key, value))?,
            None => transaction
                .prepare_cached("DELETE FROM records WHERE key = ?")?
                .execute([key])?,
        };
    }
    transaction.commit()
}

/// Returns whether the file was cut off in the middle of a page, which SQLite would fill up with zeros. While there is
/// a write-ahead log, that log may still have the whole page.
fn ends_inside_a_page(path: &Path) -> bool {
    let has_log = path.with_extension("db-wal").metadata().is_ok_and(|log| log.len() > 0);
    !has_log && path.metadata().is_ok_and(|file| file.len() % PAGE_BYTES != 0)
}

/// Reports an error of SQLite as either damage, or a failure of the disk that may pass.
fn explain(state_dir: &Path, error: &rusqlite::Error) -> Diagnostic {
    if let Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) = error.sqlite_error_code() {
        return damaged(state_dir);
    }
    let message = format!("cannot use the store in {}: {error}", state_dir.display());
    Diagnostic::error(Code::StoreFailed, message)
        .help("check the disk and its free space; a daemon goes on by itself once it can write")
}

pub(super) fn damaged(state_dir: &Path) -> Diagnostic {
    let message = format!(
        "the store in {} is damaged: a file is cut short, or has been overwritten",
        state_dir.display()
    );
    let help = format!("{RESTORE_HELP}; with none, move the folder away, and a new one asks before it takes over");
    Diagnostic::error(Code::StoreDamaged, message).help(help)
}
