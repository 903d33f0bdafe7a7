//! The numbered versions of a module's state.

use serde::Deserialize;

use super::Vault;
use crate::base::{Result, Timestamp};

const PREFIX: &str = "state-";
const VERSIONS_KEPT: usize = 20;

/// What tells one state, and one moment of it, from another.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct StateHeader {
    pub lineage: String,
    pub serial: u64,
}

impl StateHeader {
    /// `None` unless the bytes are a whole state. The program writes its file in place, so it is often not.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice::<Self>(bytes).ok().filter(|header| !header.lineage.is_empty())
    }
}

impl Vault {
    /// Oldest first.
    pub fn state_versions(&self) -> Result<Vec<u64>> {
        let files = match std::fs::read_dir(&self.dir).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            files => files.map_err(|error| crate::base::Diagnostic::io("read", &self.dir, error))?,
        };
        let numbers = files.iter().filter_map(|file| file.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok());
        let mut numbers: Vec<u64> = numbers.collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn next_state_version(&self) -> Result<u64> {
        Ok(self.state_versions()?.last().map_or(1, |last| last + 1))
    }

    pub fn state(&self, version: u64) -> Result<Option<Vec<u8>>> {
        self.read(&name(version)).map_err(|error| match &*error.code {
            "store-damaged" => {
                error.help("`trueup state pull --version` gives an earlier one, for `state push --force`")
            }
            _ => error,
        })
    }

    pub fn newest_state(&self) -> Result<Option<Vec<u8>>> {
        self.state_versions()?.last().map_or(Ok(None), |version| self.state(*version))
    }

    pub fn state_saved_at(&self, version: u64) -> Option<Timestamp> {
        Some(self.dir.join(name(version)).metadata().ok()?.modified().ok()?.into())
    }

    pub fn save_state(&self, version: u64, bytes: &[u8]) -> Result<()> {
        self.write(&name(version), bytes)?;
        self.state_versions()?.iter().rev().skip(VERSIONS_KEPT).try_for_each(|old| self.remove(&name(*old)))
    }
}

fn name(version: u64) -> String {
    format!("{PREFIX}{version:06}")
}
