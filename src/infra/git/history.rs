//! Answers questions about how commits relate to each other.

use super::compare::compare_trees;
use super::{Mirror, blob_id, commit_id, failed, oid};
use crate::base::{BlobId, CommitId, RepoPath, Result};

/// The files that a commit changed or removed, each with the content that it had before.
type ReplacedFiles = Vec<(RepoPath, BlobId)>;

impl Mirror {
    /// Returns whether `ancestor` is in the history of `commit`. A commit descends from itself.
    pub fn descends_from(&self, commit: &CommitId, ancestor: &CommitId) -> bool {
        self.merge_base(commit, ancestor).as_ref() == Some(ancestor)
    }

    pub fn merge_base(&self, one: &CommitId, other: &CommitId) -> Option<CommitId> {
        let base = self.reader().merge_base(oid(one).ok()?, oid(other).ok()?).ok()?;
        Some(commit_id(base))
    }

    /// Returns whether `commit` moves a branch forward from `earlier`. After a force-push, `commit` counts as a move
    /// forward only if its time is later. A commit's signature covers that time.
    pub fn comes_after(&self, commit: &CommitId, earlier: &CommitId) -> bool {
        let is_newer = match (self.commit_time(commit), self.commit_time(earlier)) {
            (Some(time), Some(earlier_time)) => time > earlier_time,
            _ => false,
        };
        self.descends_from(commit, earlier) || (is_newer && !self.descends_from(earlier, commit))
    }

    fn commit_time(&self, commit: &CommitId) -> Option<i64> {
        let repository = self.reader();
        let commit = repository.find_commit(oid(commit).ok()?).ok()?;
        Some(commit.time().seconds())
    }

    /// Returns a commit's first parent and the files that the commit replaced, or `None` if it has no parent.
    pub fn parent_and_replaced_files(&self, commit: &CommitId) -> Result<Option<(CommitId, ReplacedFiles)>> {
        let repository = self.reader();
        let commit = repository.find_commit(oid(commit)?).map_err(failed("read a commit"))?;
        let Ok(parent) = commit.parent(0) else { return Ok(None) };
        let differences =
            compare_trees(&repository, parent.tree_id(), commit.tree_id()).map_err(failed("compare commits"))?;
        let mut replaced = Vec::new();
        for difference in differences {
            if let Some(content) = difference.old_content {
                replaced.push((difference.path, blob_id(content)));
            }
        }
        Ok(Some((commit_id(parent.id()), replaced)))
    }
}
