//! Merges a pull request's head into its base in memory, to see what the merge would produce.

use std::collections::BTreeSet;

use git2::{Commit, Index, Oid, Repository};

use super::tree::CommitTree;
use super::{Mirror, failed, oid};
use crate::base::{CommitId, Result};

/// The bits of an index entry's flags that say which side of a conflict the entry belongs to.
const STAGE_BITS: u16 = 0x3000;

pub struct Merge {
    /// The merged files. Where the two sides conflict, the head's version is used.
    pub tree: CommitTree,
    /// The files in which the result differs from the base.
    pub changed: BTreeSet<String>,
    pub conflicts: Vec<String>,
    /// Whether the base already has all of the head's changes, as it does after a squash merge.
    pub is_empty: bool,
}

impl Mirror {
    pub fn merge(&self, base: &CommitId, head: &CommitId) -> Result<Merge> {
        let is_fast_forward = self.descends_from(head, base);
        self.merge_commits(oid(base)?, oid(head)?, is_fast_forward)
            .map_err(failed("merge"))
    }

    fn merge_commits(&self, base: Oid, head: Oid, is_fast_forward: bool) -> Result<Merge, git2::Error> {
        let repository = self.reader();
        let base = repository.find_commit(base)?;
        let head = repository.find_commit(head)?;
        let mut conflicts = Vec::new();
        let root = if is_fast_forward {
            head.tree_id()
        } else {
            let mut index = repository.merge_commits(&base, &head, None)?;
            conflicts = resolve_conflicts_with_head(&mut index)?;
            index.write_tree_to(&repository)?
        };
        let changed = changed_files(&repository, base.tree_id(), root)?;
        // A delete that was squashed into the base can conflict with itself, when Git takes it for half of a rename.
        let is_empty =
            changed.is_empty() || (!conflicts.is_empty() && is_squashed(&repository, &base, &head).unwrap_or(false));
        Ok(Merge {
            tree: CommitTree::new(self.clone(), root),
            changed,
            conflicts,
            is_empty,
        })
    }
}

/// Returns whether every file that `head` has changed is the same in `base`.
fn is_squashed(repository: &Repository, base: &Commit<'_>, head: &Commit<'_>) -> Result<bool, git2::Error> {
    let merge_base = repository.find_commit(repository.merge_base(base.id(), head.id())?)?;
    let changed_by_head = changed_files(repository, merge_base.tree_id(), head.tree_id())?;
    let different_in_base = changed_files(repository, base.tree_id(), head.tree_id())?;
    Ok(different_in_base.is_disjoint(&changed_by_head))
}

fn changed_files(repository: &Repository, old_root: Oid, new_root: Oid) -> Result<BTreeSet<String>, git2::Error> {
    let old_tree = repository.find_tree(old_root)?;
    let new_tree = repository.find_tree(new_root)?;
    let diff = repository.diff_tree_to_tree(Some(&old_tree), Some(&new_tree), None)?;
    let mut paths = BTreeSet::new();
    for delta in diff.deltas() {
        if let Some(path) = delta.new_file().path_bytes() {
            paths.insert(String::from_utf8_lossy(path).into_owned());
        }
    }
    Ok(paths)
}

/// Resolves each conflict with the head's version, and returns the paths that conflicted.
fn resolve_conflicts_with_head(index: &mut Index) -> Result<Vec<String>, git2::Error> {
    let conflicts = index.conflicts()?.collect::<Result<Vec<_>, _>>()?;
    let mut paths = BTreeSet::new();
    for conflict in conflicts {
        let sides = [&conflict.ancestor, &conflict.our, &conflict.their];
        for entry in sides.into_iter().flatten() {
            let path = String::from_utf8_lossy(&entry.path).into_owned();
            if paths.insert(path.clone()) {
                index.conflict_remove(path.as_ref())?;
            }
        }
        if let Some(mut head_entry) = conflict.their {
            head_entry.flags &= !STAGE_BITS;
            index.add(&head_entry)?;
        }
    }
    Ok(paths.into_iter().collect())
}
