//! Detects a database that has lost writes.
//!
//! sled opens a truncated file as if it were whole. So the number of writes is kept twice, in the database and in a
//! file beside it, and the two are compared at startup.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::StateFolder;
use super::open_db::{RESTORE_HELP, explain_open_error};
use crate::base::{Code, Diagnostic, Result, locked, text};

/// The name of both the database key and the file that contain the count.
pub(super) const WRITE_COUNT: &str = "writes";

pub(super) struct WriteCounter {
    path: PathBuf,
    /// The number of writes that have been applied to the database.
    applied: Mutex<u64>,
    file: Mutex<Option<CountFile>>,
    /// Whether the database had a count at startup, but there was no file to compare it with.
    pub is_unverified: bool,
}

/// The file's count is never ahead of the database on disk, so the file needs no fsync of its own.
struct CountFile {
    file: File,
    last_written: u64,
}

impl WriteCounter {
    /// Reads both counts, and fails if the database has lost writes.
    pub fn load(db: &sled::Db, state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(WRITE_COUNT);
        let stored = db
            .get(WRITE_COUNT)
            .map_err(|error| explain_open_error(state_dir, error))?;
        let db_count = stored.and_then(|bytes| parse_count(&bytes)).unwrap_or(0);
        let file_count = match fs::read(&path) {
            Ok(bytes) => parse_count(&bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(Diagnostic::io("read", &path, error)),
        };
        if let Some(file_count) = file_count
            && file_count > db_count
        {
            let lost = text::count((file_count - db_count) as usize, "write");
            let message = format!(
                "the store in {} has lost its last {lost}: it was cut short, or is an older copy",
                state_dir.display()
            );
            let help = format!(
                "{RESTORE_HELP}; or remove {} to go on with what is left, as after a restore",
                path.display()
            );
            return Err(Diagnostic::error(Code::StoreDamaged, message).help(help));
        }
        Ok(Self {
            path,
            applied: Mutex::new(db_count),
            file: Mutex::new(None),
            is_unverified: file_count.is_none() && db_count > 0,
        })
    }

    /// Starts to keep the count in the file. Call this only after an unverified store has been treated as restored,
    /// and when every applied write is on disk.
    pub fn open_file(&self, folder: &StateFolder) -> Result<()> {
        if self.is_unverified || !self.path.exists() {
            folder.write(&self.path, format_count(self.count()).as_bytes())?;
        }
        let file = File::options()
            .write(true)
            .open(&self.path)
            .map_err(|error| Diagnostic::io("write", &self.path, error))?;
        *locked(&self.file) = Some(CountFile { file, last_written: 0 });
        Ok(())
    }

    pub fn count(&self) -> u64 {
        *locked(&self.applied)
    }

    /// Removes the file, so that the next start treats the store as restored.
    pub fn invalidate(&self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Diagnostic::io("remove", &self.path, error)),
            _ => Ok(()),
        }
    }

    /// Applies `writes` together with the new count, and returns that count as the write's number.
    pub fn apply(&self, db: &sled::Db, mut writes: sled::Batch) -> sled::Result<u64> {
        let mut applied = locked(&self.applied);
        *applied += 1;
        writes.insert(WRITE_COUNT, applied.to_string().as_str());
        db.apply_batch(writes)?;
        Ok(*applied)
    }

    /// Records in the file that the write with this number is on disk.
    pub fn record_durable(&self, write_number: u64) -> io::Result<()> {
        if let Some(count_file) = &mut *locked(&self.file)
            && count_file.last_written < write_number
        {
            count_file.last_written = write_number;
            count_file.file.write_all_at(format_count(write_number).as_bytes(), 0)?;
        }
        Ok(())
    }
}

fn parse_count(bytes: &[u8]) -> Option<u64> {
    str::from_utf8(bytes).ok()?.trim().parse().ok()
}

/// Pads the count to a fixed length, so that overwriting it never needs more disk space.
fn format_count(count: u64) -> String {
    format!("{count:020}\n")
}
