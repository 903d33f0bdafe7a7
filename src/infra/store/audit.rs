//! The audit log: an append-only file of JSON lines that says who did what. An entry is on disk before its action.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::Store;
use crate::base::{Diagnostic, Result};
use crate::infra::blocking::without_stalling_others;
use crate::model::record::AuditEntry;

const AUDIT_FILE: &str = "audit.log";

impl Store {
    /// Appends `entry` to the audit log, and returns once it is on disk.
    pub fn audit(&self, entry: &AuditEntry) -> Result<()> {
        let path = self.path(AUDIT_FILE);
        without_stalling_others(|| self.append_audit_entry(&path, entry))
            .map_err(|error| Diagnostic::io("write", &path, error))?;
        self.notify_changed();
        Ok(())
    }

    fn append_audit_entry(&self, path: &Path, entry: &AuditEntry) -> io::Result<()> {
        self.folder.machine().before_write()?;
        let mut file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .mode(0o600)
            .open(path)?;
        let length = file.metadata()?.len();
        let mut last_byte = [b'\n'];
        file.read_at(&mut last_byte, length.saturating_sub(1))?;
        // If a crash cut the last line short, it is ended first, so that it does not spoil the new one.
        let separator = if last_byte == [b'\n'] { "" } else { "\n" };
        let line = format!("{separator}{}\n", serde_json::to_string(entry)?);
        file.write_all(line.as_bytes())?;
        file.sync_all()?;
        if length == 0 {
            // A new file survives a power cut only once its folder is synced.
            File::open(self.folder.path())?.sync_all()?;
        }
        Ok(())
    }

    /// Returns the entries, oldest first. Lines that cannot be parsed are skipped.
    pub fn audit_log(&self) -> Result<Vec<AuditEntry>> {
        let path = self.path(AUDIT_FILE);
        let bytes = match fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(Diagnostic::io("read", &path, error)),
        };
        let lines = bytes.split(|byte| *byte == b'\n');
        Ok(lines.filter_map(|line| serde_json::from_slice(line).ok()).collect())
    }
}
