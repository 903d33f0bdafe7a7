//! Keeps the numbered versions of an OpenTofu module's state in its vault.

use std::fs;
use std::io::{self, ErrorKind};

use serde::Deserialize;

use super::Vault;
use crate::base::{Code, Diagnostic, Result, Timestamp};

const FILE_PREFIX: &str = "state-";
const MAX_VERSIONS: usize = 20;

/// The fields that identify a state (`lineage`) and one revision of it (`serial`).
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct StateHeader {
    pub lineage: String,
    pub serial: u64,
}

impl StateHeader {
    /// Parses a state's header. Returns `None` unless `bytes` are a complete state. OpenTofu writes its file in place,
    /// so the bytes are often incomplete.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let header: Self = serde_json::from_slice(bytes).ok()?;
        if header.lineage.is_empty() { None } else { Some(header) }
    }
}

impl Vault {
    /// Returns the numbers of the stored versions, oldest first.
    pub fn state_versions(&self) -> Result<Vec<u64>> {
        let listing = fs::read_dir(&self.dir).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let entries = match listing {
            Ok(entries) => entries,
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(Diagnostic::io("read", &self.dir, error)),
        };
        let mut versions: Vec<u64> = entries.iter().filter_map(version_of).collect();
        versions.sort_unstable();
        Ok(versions)
    }

    pub fn next_state_version(&self) -> Result<u64> {
        Ok(self.state_versions()?.last().map_or(1, |newest| newest + 1))
    }

    pub fn state(&self, version: u64) -> Result<Option<Vec<u8>>> {
        match self.read(&file_name(version)) {
            Err(error) if error.code == Code::StoreDamaged => {
                Err(error.help("`trueup state pull --version` gives an earlier one, for `state push --force`"))
            }
            result => result,
        }
    }

    pub fn newest_state(&self) -> Result<Option<Vec<u8>>> {
        match self.state_versions()?.last() {
            Some(version) => self.state(*version),
            None => Ok(None),
        }
    }

    pub fn state_saved_at(&self, version: u64) -> Option<Timestamp> {
        let metadata = self.dir.join(file_name(version)).metadata().ok()?;
        Some(metadata.modified().ok()?.into())
    }

    /// Saves a version, and removes the oldest ones beyond the limit.
    pub fn save_state(&self, version: u64, bytes: &[u8]) -> Result<()> {
        self.write(&file_name(version), bytes)?;
        for old_version in self.state_versions()?.into_iter().rev().skip(MAX_VERSIONS) {
            self.remove(&file_name(old_version))?;
        }
        Ok(())
    }
}

fn file_name(version: u64) -> String {
    format!("{FILE_PREFIX}{version:06}")
}

fn version_of(entry: &fs::DirEntry) -> Option<u64> {
    entry.file_name().to_str()?.strip_prefix(FILE_PREFIX)?.parse().ok()
}
