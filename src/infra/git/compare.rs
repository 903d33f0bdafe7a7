//! Finds what differs between two trees. libgit2's diff visits every file, whereas this skips identical folders.

use std::collections::BTreeMap;

use git2::{Oid, Repository, Tree, TreeEntry};

use super::{MODE_DIR, MODE_SUBMODULE, MODE_SYMLINK};
use crate::base::RepoPath;

/// A file that differs, or a folder that only one of the trees has.
pub struct Difference {
    pub path: RepoPath,
    /// Whether the path is a symlink or a submodule in either tree.
    pub is_link: bool,
    /// The content in the old tree, unless the path was absent, a folder or a submodule there.
    pub old_content: Option<Oid>,
    /// Whether the new tree has nothing at the path.
    pub is_removed: bool,
}

/// What one tree has under a name.
#[derive(Clone, Copy, PartialEq)]
struct Node {
    mode: i32,
    id: Oid,
}

impl Node {
    fn of(entry: &TreeEntry<'_>) -> Self {
        Self {
            mode: entry.filemode(),
            id: entry.id(),
        }
    }

    fn dir_id(self) -> Option<Oid> {
        (self.mode == MODE_DIR).then_some(self.id)
    }

    fn content_id(self) -> Option<Oid> {
        match self.mode {
            MODE_DIR | MODE_SUBMODULE => None,
            _ => Some(self.id),
        }
    }

    fn is_link(self) -> bool {
        matches!(self.mode, MODE_SYMLINK | MODE_SUBMODULE)
    }
}

/// What the two trees have under the same name.
#[derive(Default)]
struct NodePair {
    old: Option<Node>,
    new: Option<Node>,
}

/// A folder that is still to be compared, with its id in each tree that has it.
struct PendingDir {
    path: RepoPath,
    old: Option<Oid>,
    new: Option<Oid>,
}

pub fn compare_trees(repository: &Repository, old_root: Oid, new_root: Oid) -> Result<Vec<Difference>, git2::Error> {
    let mut differences = Vec::new();
    let mut pending = vec![PendingDir {
        path: RepoPath::root(),
        old: Some(old_root),
        new: Some(new_root),
    }];
    while let Some(dir) = pending.pop() {
        let old_tree = dir.old.map(|id| repository.find_tree(id)).transpose()?;
        let new_tree = dir.new.map(|id| repository.find_tree(id)).transpose()?;
        for (name, NodePair { old, new }) in differing_entries(old_tree.as_ref(), new_tree.as_ref()) {
            let path = dir.path.child(&String::from_utf8_lossy(&name));
            let old_dir = old.and_then(Node::dir_id);
            let new_dir = new.and_then(Node::dir_id);
            if old_dir.is_some() || new_dir.is_some() {
                pending.push(PendingDir {
                    path: path.clone(),
                    old: old_dir,
                    new: new_dir,
                });
            }
            let is_dir_in_both = old_dir.is_some() && new_dir.is_some();
            if !is_dir_in_both {
                differences.push(Difference {
                    path,
                    is_link: old.is_some_and(Node::is_link) || new.is_some_and(Node::is_link),
                    old_content: old.and_then(Node::content_id),
                    is_removed: new.is_none(),
                });
            }
        }
    }
    Ok(differences)
}

/// Returns the entries that differ, by name. Git keeps entries sorted, so both trees are walked side by side.
fn differing_entries(old_tree: Option<&Tree<'_>>, new_tree: Option<&Tree<'_>>) -> BTreeMap<Vec<u8>, NodePair> {
    let mut old_entries = old_tree.into_iter().flat_map(Tree::iter).peekable();
    let mut new_entries = new_tree.into_iter().flat_map(Tree::iter).peekable();
    let mut pairs: BTreeMap<Vec<u8>, NodePair> = BTreeMap::new();
    loop {
        let is_new_first = match (old_entries.peek(), new_entries.peek()) {
            (None, None) => return pairs,
            (Some(old), Some(new)) if Node::of(old) == Node::of(new) && old.name_bytes() == new.name_bytes() => {
                old_entries.next();
                new_entries.next();
                continue;
            }
            (Some(old), Some(new)) => new < old,
            (None, Some(_)) => true,
            (Some(_), None) => false,
        };
        if is_new_first {
            if let Some(entry) = new_entries.next() {
                pairs.entry(entry.name_bytes().to_vec()).or_default().new = Some(Node::of(&entry));
            }
        } else if let Some(entry) = old_entries.next() {
            pairs.entry(entry.name_bytes().to_vec()).or_default().old = Some(Node::of(&entry));
        }
    }
}
