//! Presents the files of one commit as a [`Tree`].

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use git2::{Oid, TreeEntry};

use super::compare::compare_trees;
use super::{MODE_DIR, MODE_EXECUTABLE_BIT, MODE_SUBMODULE, MODE_SYMLINK, Mirror, blob_id, failed};
use crate::base::{BlobId, Blobs, Code, Diagnostic, Entry, EntryKind, RepoPath, Result, Tree, locked};

/// One commit's files. Each folder is listed when it is first needed.
pub struct CommitTree {
    mirror: Mirror,
    root: Oid,
    listings: Mutex<HashMap<RepoPath, Arc<[Entry]>>>,
}

impl CommitTree {
    pub(super) fn new(mirror: Mirror, root: Oid) -> Self {
        Self {
            mirror,
            root,
            listings: Mutex::default(),
        }
    }

    /// Finds a folder in its parent's cached listing. libgit2 would parse a large parent again for each folder in it.
    fn dir_id(&self, dir: &RepoPath) -> Result<BlobId> {
        if dir.is_root() {
            return Ok(blob_id(self.root));
        }
        let entry = self.entry(&dir.parent(), dir.name())?;
        Ok(entry.and_then(|entry| entry.id).unwrap_or_default())
    }

    fn list(&self, dir: &RepoPath) -> Result<Arc<[Entry]>> {
        let failed = failed("read a tree");
        let id = Oid::from_bytes(&self.dir_id(dir)?.0).map_err(&failed)?;
        let repository = self.mirror.reader();
        let tree = repository.find_tree(id).map_err(&failed)?;
        let mut entries = Vec::new();
        for entry in tree.iter() {
            entries.push(convert_entry(dir, &entry)?);
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries.into())
    }
}

fn convert_entry(dir: &RepoPath, entry: &TreeEntry<'_>) -> Result<Entry> {
    let name = String::from_utf8_lossy(entry.name_bytes()).into_owned();
    // Git's own tools never write such a name, but someone can craft a tree that has one.
    if matches!(name.as_str(), "" | "." | "..") || name.contains('/') {
        let message = format!("`{dir}` has an entry named `{name}`");
        return Err(Diagnostic::error(Code::PathOutside, message).help("remove it"));
    }
    let kind = match entry.filemode() {
        MODE_DIR => EntryKind::Dir,
        MODE_SYMLINK => EntryKind::Symlink,
        MODE_SUBMODULE => EntryKind::Submodule,
        mode => EntryKind::File {
            executable: mode & MODE_EXECUTABLE_BIT != 0,
        },
    };
    Ok(Entry {
        name,
        kind,
        id: Some(blob_id(entry.id())),
    })
}

impl Tree for CommitTree {
    fn entries(&self, dir: &RepoPath) -> Result<Arc<[Entry]>> {
        if let Some(cached) = locked(&self.listings).get(dir) {
            return Ok(cached.clone());
        }
        let entries = self.list(dir)?;
        locked(&self.listings).insert(dir.clone(), entries.clone());
        Ok(entries)
    }

    fn blob(&self, _: &RepoPath, entry: &Entry) -> Result<BlobId> {
        Ok(entry.id.unwrap_or_default())
    }

    fn id(&self) -> Option<BlobId> {
        Some(blob_id(self.root))
    }

    fn changes_since(&self, earlier: BlobId) -> Option<Vec<RepoPath>> {
        let earlier_root = Oid::from_bytes(&earlier.0).ok()?;
        let differences = compare_trees(&self.mirror.reader(), earlier_root, self.root).ok()?;
        // A changed link can affect paths other than its own, so a list of paths would be incomplete.
        if differences.iter().any(|difference| difference.is_link) {
            return None;
        }
        Some(differences.into_iter().map(|difference| difference.path).collect())
    }
}

impl Blobs for CommitTree {
    fn size(&self, id: BlobId) -> Result<usize> {
        self.mirror.size(id)
    }

    fn read(&self, id: BlobId) -> Result<Arc<[u8]>> {
        self.mirror.read(id)
    }
}
