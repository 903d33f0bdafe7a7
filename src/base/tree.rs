//! A read-only view of files, whether they are in a commit or in a folder.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BlobId, Code, CommitId, Diagnostic, RepoPath, Result};

const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File { executable: bool },
    Dir,
    Symlink,
    Submodule,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub kind: EntryKind,
    /// A commit knows the id at once. A folder on disk leaves it out, and computes it in `Tree::blob`.
    pub id: Option<BlobId>,
}

/// Identifies all the files of a repository at one moment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Checkout {
    Commit(CommitId),
    /// The merge of a pull request has a tree and no commit.
    Tree(BlobId),
    /// The folder that a command such as `plan` was run in.
    WorkingFolder,
}

/// Reads the content of files by its id.
pub trait Blobs: Send + Sync {
    fn size(&self, id: BlobId) -> Result<usize>;
    fn read(&self, id: BlobId) -> Result<Arc<[u8]>>;

    fn open(&self, _checkout: &Checkout) -> Result<Arc<dyn Tree>> {
        Err(no_repository())
    }

    /// Returns a Git pack and its index, each with its file name. The pack has one commit and its files, but no
    /// history.
    fn pack(&self, _commit: &CommitId) -> Result<Vec<(String, Vec<u8>)>> {
        Err(no_repository())
    }
}

pub fn no_repository() -> Diagnostic {
    Diagnostic::error(Code::Git, "the files of that commit are not here").help("run the command in a Git checkout")
}

pub trait Tree: Blobs {
    /// Lists the entries of a folder, sorted by name. `dir` must be a real folder, not a symlink.
    fn entries(&self, dir: &RepoPath) -> Result<Arc<[Entry]>>;
    /// Returns the id of a file's content, or of a symlink's target.
    fn blob(&self, path: &RepoPath, entry: &Entry) -> Result<BlobId>;

    fn entry(&self, dir: &RepoPath, name: &str) -> Result<Option<Entry>> {
        let entries = self.entries(dir)?;
        match entries.binary_search_by(|entry| entry.name.as_str().cmp(name)) {
            Ok(index) => Ok(Some(entries[index].clone())),
            Err(_) => Ok(None),
        }
    }

    /// Returns the tree's path on this machine, if the tree is a folder on disk.
    fn location(&self) -> Option<&std::path::Path> {
        None
    }

    /// Returns Git's id for the whole tree. A folder on disk has none.
    fn id(&self) -> Option<BlobId> {
        None
    }

    /// Lists the files that differ from the earlier tree, and the folders that only one of the two trees has.
    /// Returns `None` if the changes are not known, or if a symlink or a submodule differs.
    fn changes_since(&self, _earlier: BlobId) -> Option<Vec<RepoPath>> {
        None
    }
}

/// The file or folder that a path leads to. It is never a symlink.
#[derive(Clone, Debug)]
pub struct Found {
    pub path: RepoPath,
    pub entry: Entry,
}

impl Found {
    fn folder(path: RepoPath) -> Self {
        let entry = Entry {
            name: String::new(),
            kind: EntryKind::Dir,
            id: None,
        };
        Self { path, entry }
    }

    pub fn is_dir(&self) -> bool {
        self.entry.kind == EntryKind::Dir
    }
}

/// Looks a path up, following symlinks as long as they stay in the tree.
pub fn find(tree: &dyn Tree, path: &RepoPath) -> Result<Option<Found>> {
    // The segments are in reverse order, so that a symlink can push those of its target.
    let mut pending: Vec<String> = path.segments().rev().map(str::to_owned).collect();
    let mut current = Found::folder(RepoPath::root());
    let mut links_followed = 0;
    while let Some(name) = pending.pop() {
        if !current.is_dir() {
            return Ok(None);
        }
        if name == ".." {
            let parent = current.path.join("..").map_err(|_| link_outside(path))?;
            current = Found::folder(parent);
            continue;
        }
        let Some(entry) = tree.entry(&current.path, &name)? else {
            return Ok(None);
        };
        let entry_path = current.path.child(&name);
        match entry.kind {
            EntryKind::Submodule => return Err(submodule(&entry_path)),
            EntryKind::Symlink => {
                links_followed += 1;
                if links_followed > MAX_LINKS {
                    return Err(link_loop(path));
                }
                let content = tree.read(tree.blob(&entry_path, &entry)?)?;
                let target = String::from_utf8_lossy(&content);
                if target.starts_with('/') {
                    return Err(link_outside(path));
                }
                let segments = target.rsplit('/').filter(|segment| !matches!(*segment, "" | "."));
                pending.extend(segments.map(str::to_owned));
            }
            EntryKind::File { .. } | EntryKind::Dir => {
                current = Found {
                    path: entry_path,
                    entry,
                }
            }
        }
    }
    Ok(Some(current))
}

fn link_outside(path: &RepoPath) -> Diagnostic {
    Diagnostic::error(
        Code::PathOutside,
        format!("`{path}` is a symlink that leaves the repository"),
    )
    .help("commit the file itself, or link to one inside the repository")
}

pub fn link_loop(path: &RepoPath) -> Diagnostic {
    Diagnostic::error(Code::SymlinkLoop, format!("the symlink `{path}` leads back to itself")).help("remove the link")
}

pub fn submodule(path: &RepoPath) -> Diagnostic {
    Diagnostic::error(
        Code::Submodule,
        format!("`{path}` is a Git submodule, whose files are not fetched"),
    )
    .help("declare it as a `Repository` and name that in `repositoryOptions.name`, or commit the files")
}
