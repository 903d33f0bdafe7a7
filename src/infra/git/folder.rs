//! Presents a folder on disk as a [`Tree`], with the same ids that Git would give its files.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, DirEntry, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use openssl::sha::Sha1;

use super::{MODE_EXECUTABLE_BIT, MODE_SUBMODULE};
use crate::base::{BlobId, Blobs, Checkout, Code, Diagnostic, Entry, EntryKind, RepoPath, Result, Tree, locked};

/// File contents are cached up to this total size, so that most files are read only once.
const MAX_CACHED_BYTES: usize = 64 << 20;

const HASH_CHUNK_BYTES: usize = 1 << 20;

/// A folder as it would look if everything that Git does not ignore were committed.
pub struct Folder {
    root: PathBuf,
    /// The paths that Git tracks, or `None` if the folder is not a repository.
    tracked: Option<TrackedPaths>,
    cache: Mutex<Cache>,
}

/// The mode of each path in Git's index.
struct TrackedPaths(BTreeMap<String, u32>);

#[derive(Default)]
struct Cache {
    listings: HashMap<RepoPath, Arc<[Entry]>>,
    /// The ignore rules of each listed folder that has any.
    ignore_rules: HashMap<RepoPath, Gitignore>,
    ids: HashMap<RepoPath, BlobId>,
    blobs: HashMap<BlobId, Blob>,
    content_bytes: usize,
}

struct Blob {
    path: RepoPath,
    size: usize,
    /// The content, if there was room for it in the cache.
    content: Option<Arc<[u8]>>,
}

impl TrackedPaths {
    fn read(root: &Path) -> Option<Self> {
        let index = git2::Repository::open(root).ok()?.index().ok()?;
        let modes = index
            .iter()
            .map(|entry| (String::from_utf8_lossy(&entry.path).into_owned(), entry.mode));
        Some(Self(modes.collect()))
    }

    fn is_submodule(&self, path: &RepoPath) -> bool {
        self.0.get(path.as_str()) == Some(&(MODE_SUBMODULE as u32))
    }

    /// Returns whether `path` is tracked, or is a folder with a tracked path inside it.
    fn covers(&self, path: &RepoPath) -> bool {
        if self.0.contains_key(path.as_str()) {
            return true;
        }
        let prefix = format!("{path}/");
        let first_candidate = self.0.range(prefix.clone()..).next();
        first_candidate.is_some_and(|(tracked, _)| tracked.starts_with(&prefix))
    }
}

impl Cache {
    fn add_blob(&mut self, id: BlobId, path: &RepoPath, size: usize, content: Option<Arc<[u8]>>) {
        if content.is_some() {
            self.content_bytes += size;
        }
        self.ids.insert(path.clone(), id);
        self.blobs.entry(id).or_insert(Blob {
            path: path.clone(),
            size,
            content,
        });
    }
}

impl Folder {
    pub fn open(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            tracked: TrackedPaths::read(root),
            cache: Mutex::default(),
        }
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        locked(&self.cache)
    }

    fn disk_path(&self, path: &RepoPath) -> PathBuf {
        self.root.join(path.as_str())
    }

    fn list(&self, dir: &RepoPath, cache: &mut Cache) -> io::Result<Vec<Entry>> {
        if self.tracked.is_some()
            && let Some(rules) = self.read_ignore_rules(dir)
        {
            cache.ignore_rules.insert(dir.clone(), rules);
        }
        let mut entries = Vec::new();
        for dir_entry in fs::read_dir(self.disk_path(dir))? {
            let dir_entry = dir_entry?;
            let name = dir_entry.file_name().to_string_lossy().into_owned();
            let path = dir.child(&name);
            let is_dir = dir_entry.file_type()?.is_dir();
            if name == ".git" || self.is_ignored(&path, is_dir, cache) {
                continue;
            }
            if let Some(kind) = self.entry_kind(&path, &dir_entry)? {
                entries.push(Entry { name, kind, id: None });
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Returns `None` for anything that Git cannot store, such as an empty folder or a socket.
    fn entry_kind(&self, path: &RepoPath, dir_entry: &DirEntry) -> io::Result<Option<EntryKind>> {
        let file_type = dir_entry.file_type()?;
        let kind = if self.tracked.as_ref().is_some_and(|tracked| tracked.is_submodule(path)) {
            EntryKind::Submodule
        } else if file_type.is_symlink() {
            EntryKind::Symlink
        } else if file_type.is_file() {
            let mode = dir_entry.metadata()?.permissions().mode();
            EntryKind::File {
                executable: mode & MODE_EXECUTABLE_BIT as u32 != 0,
            }
        } else if file_type.is_dir() && !is_empty_dir(&dir_entry.path()) {
            EntryKind::Dir
        } else {
            return Ok(None);
        };
        Ok(Some(kind))
    }

    fn read_ignore_rules(&self, dir: &RepoPath) -> Option<Gitignore> {
        let disk_path = self.disk_path(dir);
        let mut builder = GitignoreBuilder::new(&disk_path);
        if dir.is_root() {
            builder.add(disk_path.join(".git/info/exclude"));
        }
        builder.add(disk_path.join(".gitignore"));
        builder.build().ok().filter(|rules| !rules.is_empty())
    }

    /// Returns whether Git would ignore `path`. As in Git, a path that is already tracked is never ignored.
    fn is_ignored(&self, path: &RepoPath, is_dir: bool, cache: &Cache) -> bool {
        let Some(tracked) = &self.tracked else {
            return false;
        };
        !cache.ignore_rules.is_empty() && self.matches_ignore_rule(path, is_dir, cache) && !tracked.covers(path)
    }

    /// Returns whether the ignore rules exclude `path`. The nearest folder with a matching rule decides.
    fn matches_ignore_rule(&self, path: &RepoPath, is_dir: bool, cache: &Cache) -> bool {
        let mut dir = path.parent();
        loop {
            if let Some(rules) = cache.ignore_rules.get(&dir) {
                match rules.matched_path_or_any_parents(self.disk_path(path), is_dir) {
                    Match::Ignore(_) => return true,
                    Match::Whitelist(_) => return false,
                    Match::None => {}
                }
            }
            if dir.is_root() {
                return false;
            }
            dir = dir.parent();
        }
    }
}

impl Tree for Folder {
    fn location(&self) -> Option<&Path> {
        Some(&self.root)
    }

    fn entries(&self, dir: &RepoPath) -> Result<Arc<[Entry]>> {
        let mut cache = self.cache();
        if let Some(entries) = cache.listings.get(dir) {
            return Ok(entries.clone());
        }
        let entries = self
            .list(dir, &mut cache)
            .map_err(|error| Diagnostic::io("list", &self.disk_path(dir), error))?;
        let entries: Arc<[Entry]> = entries.into();
        cache.listings.insert(dir.clone(), entries.clone());
        Ok(entries)
    }

    fn blob(&self, path: &RepoPath, entry: &Entry) -> Result<BlobId> {
        if let Some(id) = self.cache().ids.get(path) {
            return Ok(*id);
        }
        let file = self.disk_path(path);
        let cannot_read = |error| Diagnostic::io("read", &file, error);
        if let Ok(metadata) = fs::symlink_metadata(&file)
            && metadata.len() > MAX_CACHED_BYTES as u64
        {
            let id = hash_large_file(&file, metadata.len()).map_err(cannot_read)?;
            self.cache().add_blob(id, path, metadata.len() as usize, None);
            return Ok(id);
        }

        let is_symlink = entry.kind == EntryKind::Symlink;
        let bytes = if is_symlink {
            fs::read_link(&file).map_err(cannot_read)?.into_os_string().into_vec()
        } else {
            fs::read(&file).map_err(cannot_read)?
        };
        let id = hash_content(&bytes);
        let size = bytes.len();
        let mut cache = self.cache();
        // A symlink's target is always cached, because `read` would follow the link.
        let should_cache = is_symlink || cache.content_bytes + size <= MAX_CACHED_BYTES;
        let content = if should_cache { Some(bytes.into()) } else { None };
        cache.add_blob(id, path, size, content);
        Ok(id)
    }
}

impl Blobs for Folder {
    fn size(&self, id: BlobId) -> Result<usize> {
        self.cache()
            .blobs
            .get(&id)
            .map(|blob| blob.size)
            .ok_or_else(not_in_folder)
    }

    fn read(&self, id: BlobId) -> Result<Arc<[u8]>> {
        let cache = self.cache();
        let blob = cache.blobs.get(&id).ok_or_else(not_in_folder)?;
        if let Some(content) = &blob.content {
            return Ok(content.clone());
        }
        let path = blob.path.clone();
        drop(cache);

        let file = self.disk_path(&path);
        let bytes = fs::read(&file).map_err(|error| Diagnostic::io("read", &file, error))?;
        if hash_content(&bytes) != id {
            let message = format!("`{path}` changed while it was being read");
            return Err(Diagnostic::error(Code::Io, message).help("run the command again"));
        }
        Ok(bytes.into())
    }

    fn open(&self, checkout: &Checkout) -> Result<Arc<dyn Tree>> {
        match checkout {
            Checkout::WorkingFolder => Ok(Arc::new(Folder::open(&self.root))),
            Checkout::Commit(_) | Checkout::Tree(_) => Err(not_in_folder()),
        }
    }
}

/// A folder that cannot be read does not count as empty, so that listing it reports the error.
fn is_empty_dir(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

/// Starts the hash that Git uses as the id of a file with `size` bytes.
fn blob_hasher(size: u64) -> Sha1 {
    let mut hasher = Sha1::new();
    hasher.update(format!("blob {size}\0").as_bytes());
    hasher
}

pub fn hash_content(bytes: &[u8]) -> BlobId {
    let mut hasher = blob_hasher(bytes.len() as u64);
    hasher.update(bytes);
    BlobId(hasher.finish())
}

/// Hashes a file in chunks, because it may not fit in memory and no size limit has been applied to it yet.
fn hash_large_file(path: &Path, size: u64) -> io::Result<BlobId> {
    let mut file = File::open(path)?;
    let mut hasher = blob_hasher(size);
    let mut chunk = vec![0; HASH_CHUNK_BYTES];
    loop {
        let count = file.read(&mut chunk)?;
        if count == 0 {
            return Ok(BlobId(hasher.finish()));
        }
        hasher.update(&chunk[..count]);
    }
}

fn not_in_folder() -> Diagnostic {
    Diagnostic::error(Code::Git, "a file of an earlier commit is not in this folder")
        .help("run the command in a Git checkout")
}
