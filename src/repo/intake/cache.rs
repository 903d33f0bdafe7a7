//! Keeps work from earlier intakes, so that a new commit costs only as much as it changes.
//!
//! The cache only saves time. Intake must give the same result with an empty cache, which `tests.rs` checks.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::blueprint_cache::BlueprintCache;
use super::fast_path::Baseline;
use super::stage_cache::StageCache;
use crate::base::{BlobId, Blobs, CommitId, Limits, RepoPath, Result};
use crate::model::catalog::VersionId;
use crate::model::source::ScanCache;
use crate::model::spec::{self, SpecFile};

/// After this many changed files, the next intake scans each tree in full. Only a full scan shows which cache entries
/// are no longer needed.
const MAX_CHANGES_BETWEEN_FULL_SCANS: usize = 20_000;

/// The address of a shared value. It identifies the value only for as long as the value is kept alive.
pub(super) type Address = usize;

pub(super) fn address_of<T>(shared: &Arc<T>) -> Address {
    Arc::as_ptr(shared).addr()
}

/// Everything that one intake leaves for the next. A cache is valid for only one `Config`.
#[derive(Default)]
pub struct Cache {
    pub(super) files: ParseCache,
    pub(super) scans: ScanCache,
    /// The versions that a search of the history did not find, by the commit at which the search started.
    pub(super) absent_versions: HashMap<CommitId, BTreeSet<VersionId>>,
    /// What was found in the last tree of each stage, by stage name.
    pub(super) stages: HashMap<String, StageCache>,
    pub(super) blueprints: BlueprintCache,
    /// The last intake, if the fast path can start from it.
    pub(super) baseline: Option<Baseline>,
    changes_since_full_scan: usize,
}

impl Cache {
    /// Ends an intake. If it scanned a tree in full, drops the entries that were unused since the full scan before.
    pub(super) fn end_intake(&mut self) {
        let mut changed_files = 0;
        let mut had_full_scan = false;
        for stage in self.stages.values_mut() {
            match stage.changed_files.replace(0) {
                Some(count) => changed_files += count,
                None => had_full_scan = true,
            }
        }
        if had_full_scan {
            self.files.older = std::mem::take(&mut self.files.recent);
            self.scans.evict_unused();
            self.changes_since_full_scan = 0;
        } else {
            self.changes_since_full_scan += changed_files;
        }
        if self.changes_since_full_scan > MAX_CHANGES_BETWEEN_FULL_SCANS {
            self.stages.clear();
        }
    }
}

/// Everything that the result of parsing a file depends on.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct FileKey {
    pub path: RepoPath,
    pub blob: BlobId,
    /// Whether the file contained specs at the last intake, which makes a failure to parse it an error.
    pub is_expected: bool,
}

impl FileKey {
    /// Returns the key of a file that is not expected to contain specs.
    pub fn unexpected(path: &RepoPath, blob: BlobId) -> Self {
        Self {
            path: path.clone(),
            blob,
            is_expected: false,
        }
    }
}

/// The parsed YAML and JSON files.
#[derive(Default)]
pub(super) struct ParseCache {
    /// The files that were used since the last full scan ended.
    recent: HashMap<FileKey, Arc<SpecFile>>,
    /// The files that were used before that. Those that are not used again are dropped after the next full scan.
    older: HashMap<FileKey, Arc<SpecFile>>,
}

impl ParseCache {
    /// Returns the parsed file, from the cache if possible, and keeps it in the cache.
    pub fn parse_and_cache(&mut self, blobs: &dyn Blobs, key: FileKey, limits: &Limits) -> Result<Arc<SpecFile>> {
        let file = self.parse(blobs, &key, limits)?;
        self.insert(key, file.clone());
        Ok(file)
    }

    /// Returns the parsed file, from the cache if possible. The cache is not changed, so threads can share it.
    pub fn parse(&self, blobs: &dyn Blobs, key: &FileKey, limits: &Limits) -> Result<Arc<SpecFile>> {
        if let Some(file) = self.get(key) {
            return Ok(file.clone());
        }
        let file = match SpecFile::too_large(&key.path, blobs.size(key.blob)?, limits) {
            Some(refused) => refused,
            None => spec::read(&key.path, key.blob, &blobs.read(key.blob)?, key.is_expected, limits),
        };
        Ok(Arc::new(file))
    }

    pub fn insert(&mut self, key: FileKey, file: Arc<SpecFile>) {
        self.recent.insert(key, file);
    }

    fn get(&self, key: &FileKey) -> Option<&Arc<SpecFile>> {
        if let Some(file) = self.recent.get(key).or_else(|| self.older.get(key)) {
            return Some(file);
        }
        // A file that does contain specs parses the same whether or not that was expected.
        let unexpected = self.older.get(&FileKey::unexpected(&key.path, key.blob));
        unexpected.filter(|file| file.has_specs())
    }
}
