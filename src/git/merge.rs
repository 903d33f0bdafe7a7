//! Merges and commits that are made in the mirror alone, with no working tree and no ref.

use std::collections::BTreeSet;

use git2::build::TreeUpdateBuilder;
use git2::{FileMode, Index, Oid, Repository, Signature};

use super::mirror::{blob_id, oid};
use super::tree::CommitTree;
use super::{Mirror, failed};
use crate::base::{BlobId, CommitId, Diagnostic, RepoPath, Result};

pub(super) const OWN_ADDRESS: &str = "trueup@noreply.invalid";

pub struct Merge {
    /// Where the two sides conflict, it has the head's.
    pub tree: CommitTree,
    /// The files in which it differs from the base.
    pub changed: BTreeSet<String>,
    pub conflicts: Vec<String>,
    /// The base has all that the head brings, as it has after a squash.
    pub is_empty: bool,
}

pub struct Rewrite {
    pub path: RepoPath,
    pub old: BlobId,
    pub new: Vec<u8>,
}

impl Mirror {
    pub fn merge(&self, base: &CommitId, head: &CommitId) -> Result<Merge> {
        let (is_ahead, base, head) = (self.descends_from(head, base), oid(base)?, oid(head)?);
        let merge = |repository: &Repository| {
            let (base, head) = (repository.find_commit(base)?, repository.find_commit(head)?);
            let (root, conflicts) = match is_ahead {
                true => (head.tree_id(), Vec::new()),
                false => take_theirs(repository, repository.merge_commits(&base, &head, None)?)?,
            };
            let changed = differences(repository, base.tree_id(), root)?;
            // A squashed delete can conflict with itself, when Git takes it for half of a rename.
            let is_squashed = || {
                let fork = repository.find_commit(repository.merge_base(base.id(), head.id())?)?.tree_id();
                let own = differences(repository, fork, head.tree_id())?;
                differences(repository, base.tree_id(), head.tree_id()).map(|apart| apart.is_disjoint(&own))
            };
            let is_empty = changed.is_empty() || (!conflicts.is_empty() && is_squashed().unwrap_or(false));
            Ok(Merge { tree: CommitTree::new(self.clone(), root), changed, conflicts, is_empty })
        };
        merge(&self.reader()).map_err(failed("merge"))
    }

    pub fn commit(&self, parent: &CommitId, files: &[Rewrite], message: &str) -> Result<CommitId> {
        let (repository, failed) = (self.reader(), failed("commit"));
        let parent = repository.find_commit(oid(parent)?).map_err(&failed)?;
        let (tree, mut update) = (parent.tree().map_err(&failed)?, TreeUpdateBuilder::new());
        for Rewrite { path, old, new } in files {
            let entry =
                tree.get_path(path.as_str().as_ref()).ok().filter(|entry| blob_id(entry.id()) == *old).ok_or_else(
                    || {
                        Diagnostic::error("git", format!("{path} is reached through a symlink"))
                            .help("keep the spec in a plain file")
                    },
                )?;
            let mode = if entry.filemode() & 0o100 == 0 { FileMode::Blob } else { FileMode::BlobExecutable };
            update.upsert(path.as_str(), repository.blob(new).map_err(&failed)?, mode);
        }
        let made = update.create_updated(&repository, &tree).and_then(|root| {
            let who = Signature::now("trueup", OWN_ADDRESS)?;
            repository.commit(None, &who, &who, message, &repository.find_tree(root)?, &[&parent])
        });
        Ok(CommitId(made.map_err(&failed)?.to_string()))
    }
}

fn differences(repository: &Repository, one: Oid, other: Oid) -> Result<BTreeSet<String>, git2::Error> {
    let diff =
        repository.diff_tree_to_tree(Some(&repository.find_tree(one)?), Some(&repository.find_tree(other)?), None)?;
    Ok(diff
        .deltas()
        .filter_map(|delta| Some(String::from_utf8_lossy(delta.new_file().path_bytes()?).into_owned()))
        .collect())
}

/// Writes a merged index as a tree, and names the files that conflicted.
fn take_theirs(repository: &Repository, mut index: Index) -> Result<(Oid, Vec<String>), git2::Error> {
    const STAGE: u16 = 0x3000;
    let (conflicts, mut paths) = (index.conflicts()?.collect::<Result<Vec<_>, _>>()?, BTreeSet::new());
    for conflict in conflicts {
        for entry in [&conflict.ancestor, &conflict.our, &conflict.their].into_iter().flatten() {
            let path = String::from_utf8_lossy(&entry.path).into_owned();
            if paths.insert(path.clone()) {
                index.conflict_remove(path.as_ref())?;
            }
        }
        if let Some(mut theirs) = conflict.their {
            theirs.flags &= !STAGE;
            index.add(&theirs)?;
        }
    }
    Ok((index.write_tree_to(repository)?, paths.into_iter().collect()))
}
