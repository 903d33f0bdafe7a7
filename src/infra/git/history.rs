//! Answers questions about how commits relate to each other.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::compare::compare_trees;
use super::{Mirror, blob_id, commit_id, failed, oid};
use crate::base::text::clip;
use crate::base::{BlobId, CommitId, RepoPath, Result};

const MAX_SUMMARY_CHARS: usize = 200;

/// How far back the search for a file's earlier contents goes, in commits and in contents.
const MAX_COMMITS_SEARCHED: usize = 5000;
const MAX_EARLIER_CONTENTS: usize = 200;

/// The files that a commit changed or removed, each with the content that it had before.
type ReplacedFiles = Vec<(RepoPath, BlobId)>;

/// What a commit did to one path.
pub struct FileChange {
    /// The content that the file had before, or `None` if there was no such file.
    pub old: Option<BlobId>,
    pub is_removed: bool,
}

/// What a person knows a commit by.
#[derive(Clone)]
pub struct CommitSummary {
    pub author: String,
    pub subject: String,
}

impl Mirror {
    /// Returns whether `ancestor` is in the history of `commit`. A commit descends from itself.
    pub fn descends_from(&self, commit: &CommitId, ancestor: &CommitId) -> bool {
        self.merge_base(commit, ancestor).as_ref() == Some(ancestor)
    }

    /// Returns whether `commit` has all the changes of `head`, be it by a merge, a squash or a rebase.
    pub fn has_merged(&self, commit: &CommitId, head: &CommitId) -> bool {
        self.descends_from(commit, head)
            || self
                .merge(commit, head)
                .is_ok_and(|merge| merge.is_empty && merge.conflicts.is_empty())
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

    /// Returns a commit's time, in seconds since 1970.
    pub fn commit_time(&self, commit: &CommitId) -> Option<i64> {
        let repository = self.reader();
        let commit = repository.find_commit(oid(commit).ok()?).ok()?;
        Some(commit.time().seconds())
    }

    /// Returns the contents that a file has had in `head` and its first parents, newest first. It follows renames.
    pub fn contents_in_history(&self, head: &CommitId, file: &RepoPath) -> Vec<BlobId> {
        let repository = self.reader();
        let newest = oid(head).ok().and_then(|id| repository.find_commit(id).ok());
        let mut contents = Vec::new();
        let mut path = PathBuf::from(file.as_str());
        let mut child = None;
        for commit in std::iter::successors(newest, |commit| commit.parent(0).ok()).take(MAX_COMMITS_SEARCHED) {
            let Ok(tree) = commit.tree() else { break };
            if tree.get_path(&path).is_err()
                && let Some(child) = &child
                && let Some(old_path) = path_before_rename(&repository, &tree, child, &path)
            {
                path = old_path;
            }
            let Ok(content) = tree.get_path(&path).map(|entry| blob_id(entry.id())) else {
                break;
            };
            child = Some(tree);
            if contents.last() != Some(&content) {
                contents.push(content);
            }
            if contents.len() == MAX_EARLIER_CONTENTS {
                break;
            }
        }
        contents
    }

    pub fn summary(&self, commit: &CommitId) -> Option<CommitSummary> {
        let repository = self.reader();
        let commit = repository.find_commit(oid(commit).ok()?).ok()?;
        let shown = |bytes: &[u8]| clip(&String::from_utf8_lossy(bytes), MAX_SUMMARY_CHARS);
        Some(CommitSummary {
            author: shown(commit.author().name_bytes()),
            subject: shown(commit.summary_bytes().unwrap_or_default()),
        })
    }

    /// Returns a commit's first parent and the files that the commit replaced, or `None` if it has no parent.
    pub fn parent_and_replaced_files(&self, commit: &CommitId) -> Result<Option<(CommitId, ReplacedFiles)>> {
        let Some((parent, changes)) = self.parent_and_changed_files(commit)? else {
            return Ok(None);
        };
        let replaced = changes
            .into_iter()
            .filter_map(|(path, change)| Some((path, change.old?)));
        Ok(Some((parent, replaced.collect())))
    }

    /// Returns a commit's first parent and every path in which the two differ, or `None` if it has no parent.
    pub fn parent_and_changed_files(
        &self,
        commit: &CommitId,
    ) -> Result<Option<(CommitId, BTreeMap<RepoPath, FileChange>)>> {
        let repository = self.reader();
        let commit = repository.find_commit(oid(commit)?).map_err(failed("read a commit"))?;
        let Ok(parent) = commit.parent(0) else { return Ok(None) };
        let differences =
            compare_trees(&repository, parent.tree_id(), commit.tree_id()).map_err(failed("compare commits"))?;
        let mut changes = BTreeMap::new();
        for difference in differences {
            let change = FileChange {
                old: difference.old_content.map(blob_id),
                is_removed: difference.is_removed,
            };
            changes.insert(difference.path, change);
        }
        Ok(Some((commit_id(parent.id()), changes)))
    }
}

/// Returns the path in the tree `old` of the file that has been moved to `path` in the tree `new`.
fn path_before_rename(
    repository: &git2::Repository,
    old: &git2::Tree<'_>,
    new: &git2::Tree<'_>,
    path: &Path,
) -> Option<PathBuf> {
    let mut diff = repository.diff_tree_to_tree(Some(old), Some(new), None).ok()?;
    diff.find_similar(Some(git2::DiffFindOptions::new().renames(true)))
        .ok()?;
    let delta = diff.deltas().find(|delta| delta.new_file().path() == Some(path))?;
    delta.old_file().path().map(Path::to_owned)
}
