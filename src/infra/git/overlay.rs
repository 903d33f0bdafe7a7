//! A tree with some of its files changed, so that an edit can be validated before it is written anywhere.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Rewrite, hash_content};
use crate::base::{BlobId, Blobs, Entry, EntryKind, RepoPath, Result, Tree, tree};

pub struct Overlay {
    base: Arc<dyn Tree>,
    /// The id of each changed file, or `None` if the file is deleted.
    files: BTreeMap<RepoPath, Option<BlobId>>,
    contents: BTreeMap<BlobId, Arc<[u8]>>,
}

impl Overlay {
    pub fn new(base: Arc<dyn Tree>, rewrites: &[Rewrite]) -> Self {
        let mut files = BTreeMap::new();
        let mut contents = BTreeMap::new();
        for Rewrite { path, new, .. } in rewrites {
            files.insert(path.clone(), new.as_deref().map(hash_content));
            contents.extend(new.as_deref().map(|bytes| (hash_content(bytes), bytes.into())));
        }
        Self { base, files, contents }
    }
}

impl Blobs for Overlay {
    fn size(&self, id: BlobId) -> Result<usize> {
        match self.contents.get(&id) {
            Some(content) => Ok(content.len()),
            None => self.base.size(id),
        }
    }

    fn read(&self, id: BlobId) -> Result<Arc<[u8]>> {
        match self.contents.get(&id) {
            Some(content) => Ok(content.clone()),
            None => self.base.read(id),
        }
    }
}

impl Tree for Overlay {
    fn entries(&self, dir: &RepoPath) -> Result<Arc<[Entry]>> {
        let changes: Vec<(&str, &Option<BlobId>)> = self
            .files
            .iter()
            .filter_map(|(path, id)| Some((path.below(dir)?, id)))
            .collect();
        if changes.is_empty() {
            return self.base.entries(dir);
        }
        let mut entries = BTreeMap::new();
        if tree::find(&*self.base, dir)?.is_some() {
            entries.extend(
                self.base
                    .entries(dir)?
                    .iter()
                    .map(|entry| (entry.name.clone(), entry.clone())),
            );
        }
        for (relative_path, id) in changes {
            let (name, kind, id) = match relative_path.split_once('/') {
                Some((folder, _)) if entries.contains_key(folder) => continue,
                Some((folder, _)) => (folder, EntryKind::Dir, None),
                None if id.is_none() => {
                    entries.remove(relative_path);
                    continue;
                }
                None => (relative_path, EntryKind::File { executable: false }, *id),
            };
            let name = name.to_owned();
            entries.insert(name.clone(), Entry { name, kind, id });
        }
        Ok(entries.into_values().collect())
    }

    fn blob(&self, path: &RepoPath, entry: &Entry) -> Result<BlobId> {
        match self.files.get(path) {
            Some(Some(id)) => Ok(*id),
            _ => self.base.blob(path, entry),
        }
    }
}
