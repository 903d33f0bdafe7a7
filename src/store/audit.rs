//! Who did what: a line of JSON each, only ever added to, and on disk before the deed.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use super::Store;
use crate::base::{Diagnostic, Result};
use crate::record::AuditEntry;
use crate::seams;

const FILE: &str = "audit.log";

impl Store {
    pub fn audit(&self, entry: &AuditEntry) -> Result<()> {
        let path = self.path(FILE);
        let append = || {
            seams::before_write()?;
            let mut file = File::options().create(true).read(true).append(true).mode(0o600).open(&path)?;
            let (length, mut last) = (file.metadata()?.len(), [b'\n']);
            file.read_at(&mut last, length.saturating_sub(1))?;
            // A line that a crash cut short must not take the next one with it.
            let line = format!("{}{}\n", if last == [b'\n'] { "" } else { "\n" }, serde_json::to_string(entry)?);
            file.write_all(line.as_bytes())?;
            file.sync_all()?;
            if length == 0 { File::open(self.folder.path())?.sync_all() } else { Ok(()) }
        };
        append().map_err(|error| Diagnostic::io("write", &path, error)).inspect(|()| self.announce())
    }

    /// Oldest first.
    pub fn audit_log(&self) -> Result<Vec<AuditEntry>> {
        match std::fs::read(self.path(FILE)) {
            Ok(bytes) => {
                Ok(bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect())
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(Diagnostic::io("read", &self.path(FILE), error)),
        }
    }
}
