//! File operations whose results survive a crash or a power cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::base::{Diagnostic, Result};
use crate::infra::blocking::without_stalling_others;

/// Writes a file that only its owner can read. A crash never leaves it half written.
pub fn write_atomically(file: &Path, bytes: &[u8]) -> Result<()> {
    without_stalling_others(|| write_and_rename(file, bytes)).map_err(|error| Diagnostic::io("write", file, error))
}

fn write_and_rename(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let dir = file.parent().unwrap_or(Path::new("."));
    create_dir_durably(dir)?;
    let mut temporary = tempfile::NamedTempFile::new_in(dir)?;
    temporary.write_all(bytes)?;
    temporary.as_file().sync_all()?;
    temporary.persist(file)?;
    sync_dir(dir)
}

/// Creates `dir` and its ancestors. A new folder survives a power cut only once its parent is synced.
pub(super) fn create_dir_durably(dir: &Path) -> io::Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    let Some(parent) = dir.parent() else {
        return Ok(());
    };
    create_dir_durably(parent)?;
    fs::create_dir_all(dir)?;
    sync_dir(parent)
}

pub(super) fn sync_dir(dir: &Path) -> io::Result<()> {
    without_stalling_others(|| File::open(dir)?.sync_all())
}
