//! Detects a database that has lost writes.
//!
//! A database whose write-ahead log was cut short, or that was replaced by an older copy, opens as if it were whole. So
//! the number of writes is kept twice, in the database and in a file beside it, and the two are compared at startup.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::StateFolder;
use super::sqlite::{Database, RESTORE_HELP};
use crate::base::{Code, Diagnostic, Result, text};

/// The name of both the database key and the file that contain the count.
pub(super) const WRITE_COUNT: &str = "writes";

pub(super) struct WriteCounter {
    path: PathBuf,
    /// The database's count when the store was opened.
    pub count_at_start: u64,
    /// The file's count is never ahead of the database on disk, so the file needs no fsync of its own.
    file: Option<File>,
    /// Whether the database had a count at startup, but there was no file to compare it with.
    pub is_unverified: bool,
}

impl WriteCounter {
    /// Reads both counts, and fails if the database has lost writes.
    pub fn load(database: &Database, state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(WRITE_COUNT);
        let stored = database.get(WRITE_COUNT)?;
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
            count_at_start: db_count,
            file: None,
            is_unverified: file_count.is_none() && db_count > 0,
        })
    }

    /// Starts to keep the count in the file. Call this only once an unverified store has been treated as restored, and
    /// that is on disk.
    pub fn open_file(&mut self, folder: &StateFolder) -> Result<()> {
        if self.is_unverified || !self.path.exists() {
            folder.write(&self.path, format_count(self.count_at_start).as_bytes())?;
        }
        let file = File::options()
            .write(true)
            .open(&self.path)
            .map_err(|error| Diagnostic::io("write", &self.path, error))?;
        self.file = Some(file);
        Ok(())
    }

    /// Removes the file, so that the next start treats the store as restored.
    pub fn invalidate(&self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Diagnostic::io("remove", &self.path, error)),
            _ => Ok(()),
        }
    }

    /// Records in the file that the write with this number is on disk. A failure is ignored, because a count that is
    /// behind raises no false alarm, and the next write catches up.
    pub fn record_durable(&mut self, write_number: u64) {
        if let Some(file) = &self.file {
            let _ = file.write_all_at(format_count(write_number).as_bytes(), 0);
        }
    }
}

fn parse_count(bytes: &[u8]) -> Option<u64> {
    str::from_utf8(bytes).ok()?.trim().parse().ok()
}

/// Pads the count to a fixed length, so that overwriting it never needs more disk space.
fn format_count(count: u64) -> String {
    format!("{count:020}\n")
}
