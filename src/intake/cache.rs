//! What earlier commits taught, so that a new one costs only its changes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::look::Look;
use super::recall::Recall;
use crate::base::{BlobId, Blobs, CommitId, Limits, RepoPath, Result};
use crate::catalog::VersionId;
use crate::source::Scans;
use crate::spec::{self, SpecFile};

/// Only a look at a whole tree shows what is no longer needed, so there is one after this many changed files.
const CHANGES_BETWEEN_WHOLE_LOOKS: usize = 20_000;

type FileKey = (RepoPath, BlobId, bool);

/// It holds for one `Config`.
#[derive(Default)]
pub struct Cache {
    pub(super) files: SpecFiles,
    pub(super) scans: Scans,
    /// Versions that the history lacks, with the commit from which it was searched.
    pub(super) searched: HashMap<CommitId, BTreeSet<VersionId>>,
    /// By stage.
    pub(super) looks: HashMap<String, Look>,
    pub(super) recall: Recall,
    changes: usize,
}

impl Cache {
    /// Ends one intake.
    pub(super) fn age(&mut self) {
        match self.looks.values().map(Look::changes).sum::<Option<usize>>() {
            Some(changes) => self.changes += changes,
            None => {
                (self.files.old, self.changes) = (std::mem::take(&mut self.files.fresh), 0);
                self.scans.age();
            }
        }
        if self.changes > CHANGES_BETWEEN_WHOLE_LOOKS {
            self.looks.clear();
        }
    }
}

#[derive(Default)]
pub(super) struct SpecFiles {
    pub fresh: HashMap<FileKey, Arc<SpecFile>>,
    old: HashMap<FileKey, Arc<SpecFile>>,
}

impl SpecFiles {
    pub fn read(
        &mut self,
        blobs: &dyn Blobs,
        path: &RepoPath,
        blob: BlobId,
        expected: bool,
        limits: &Limits,
    ) -> Result<Arc<SpecFile>> {
        let key = (path.clone(), blob, expected);
        let file = self.look_up(blobs, &key, limits)?;
        self.fresh.insert(key, file.clone());
        Ok(file)
    }

    pub fn look_up(&self, blobs: &dyn Blobs, key: &FileKey, limits: &Limits) -> Result<Arc<SpecFile>> {
        let (path, blob, expected) = key;
        // A file that held specs when nobody expected it to reads the same now that somebody does.
        let unexpected = || self.old.get(&(path.clone(), *blob, false)).filter(|file| file.holds_specs());
        match self.fresh.get(key).or_else(|| self.old.get(key)).or_else(unexpected) {
            Some(known) => Ok(known.clone()),
            None => Ok(Arc::new(spec::read(path, *blob, &blobs.read(*blob)?, *expected, limits))),
        }
    }
}
