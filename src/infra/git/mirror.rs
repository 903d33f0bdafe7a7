//! Opens a repository, reads its objects by id, and keeps trueup's own refs in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{env, fs};

use git2::{Oid, Repository, RepositoryInitOptions, StatusOptions};

use super::tree::CommitTree;
use super::{commit_id, failed, oid};
use crate::base::{BlobId, Blobs, Checkout, CommitId, Diagnostic, Result, Tree, locked, tree};
use crate::model::config::without_credentials;

/// Counts how often packs have been replaced. A reader that was opened before a replacement keeps the old packs open,
/// and so keeps their disk space in use, until the reader is opened again.
static PACK_GENERATION: AtomicU64 = AtomicU64::new(0);

/// Makes every mirror open its reader again before the next read.
pub(super) fn invalidate_readers() {
    PACK_GENERATION.fetch_add(1, Ordering::SeqCst);
}

/// A repository that is read by id: either trueup's own bare mirror, or the one behind a user's working tree.
#[derive(Clone)]
pub struct Mirror {
    path: PathBuf,
    /// The handle that reads share. A fetch opens its own, so that a slow server delays no read.
    reader: Arc<Mutex<Repository>>,
    /// The value of `PACK_GENERATION` when `reader` was opened.
    reader_generation: Arc<AtomicU64>,
    /// The URLs of the remotes that listed many refs at their last fetch.
    pub(super) remotes_with_many_refs: Arc<Mutex<BTreeSet<String>>>,
}

impl Mirror {
    /// Opens or creates trueup's own mirror. The caller must have locked the state folder.
    pub fn open_or_create(path: &Path) -> Result<Self> {
        let repository = Repository::open_bare(path)
            .or_else(|_| init_bare(path))
            .map_err(|error| Diagnostic::io("open the mirror", path, error.message()))?;
        remove_crash_leftovers(path);
        Ok(Self::from(repository))
    }

    /// Opens a mirror that another process has locked, and leaves that process's files alone.
    pub fn open_shared(path: &Path) -> Result<Self> {
        Repository::open_bare(path)
            .map(Self::from)
            .map_err(failed("open the mirror"))
    }

    /// Returns the repository that contains `path`, and the root of its working tree.
    pub fn discover(path: &Path) -> Option<(Self, PathBuf)> {
        let repository = Repository::discover(path).ok()?;
        let root = repository.workdir()?.canonicalize().ok()?;
        Some((Self::from(repository), root))
    }

    /// Returns the folder in which a local repository keeps its branches, so that it can be watched.
    pub fn refs_folder(path: &Path) -> Option<PathBuf> {
        let repository = Repository::open(path).ok()?;
        Some(repository.commondir().join("refs/heads"))
    }

    pub fn has_uncommitted_changes(path: &Path) -> bool {
        let Ok(repository) = Repository::open(path) else {
            return false;
        };
        let mut options = StatusOptions::new();
        options.include_untracked(true).exclude_submodules(true);
        repository
            .statuses(Some(&mut options))
            .is_ok_and(|changes| !changes.is_empty())
    }

    /// Returns the same repository with a reader of its own.
    pub fn reopen(&self) -> Result<Self> {
        self.open_handle().map(Self::from)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a separate handle, for work that would keep the shared reader busy for too long.
    pub(super) fn open_handle(&self) -> Result<Repository> {
        Repository::open(&self.path).map_err(failed("open the mirror"))
    }

    /// Locks the shared reader, after opening it again if packs have been replaced.
    pub(super) fn reader(&self) -> MutexGuard<'_, Repository> {
        let mut reader = locked(&self.reader);
        let generation = PACK_GENERATION.load(Ordering::SeqCst);
        let is_stale = self.reader_generation.swap(generation, Ordering::SeqCst) != generation;
        if is_stale && let Ok(fresh) = self.open_handle() {
            *reader = fresh;
        }
        reader
    }

    pub fn has_commit(&self, commit: &CommitId) -> bool {
        oid(commit).is_ok_and(|id| self.reader().find_commit(id).is_ok())
    }

    pub fn tree(&self, commit: &CommitId) -> Result<CommitTree> {
        let repository = self.reader();
        let commit = repository.find_commit(oid(commit)?).map_err(failed("read a commit"))?;
        Ok(CommitTree::new(self.clone(), commit.tree_id()))
    }

    /// Returns whether a remote has this URL, ignoring credentials and a trailing `/` or `.git`.
    pub fn has_remote(&self, url: &str) -> bool {
        let repository = self.reader();
        let Ok(names) = repository.remotes() else {
            return false;
        };
        let wanted = normalize_url(url);
        for name in names.iter().flatten().flatten() {
            if let Ok(remote) = repository.find_remote(name)
                && remote.url().is_ok_and(|url| normalize_url(url) == wanted)
            {
                return true;
            }
        }
        false
    }

    /// Returns the address of a working tree's remote `origin`.
    pub fn origin_url(&self) -> Option<String> {
        let repository = self.reader();
        let remote = repository.find_remote("origin").ok()?;
        remote.url().ok().map(str::to_owned)
    }

    /// Returns the name of the default branch, as far as a working tree can tell.
    pub fn trunk_name(&self) -> Option<String> {
        const REMOTE_PREFIX: &str = "refs/remotes/origin/";
        let remote_default = {
            let repository = self.reader();
            let head = repository.find_reference(&format!("{REMOTE_PREFIX}HEAD")).ok();
            head.and_then(|head| {
                Some(String::from_utf8_lossy(head.symbolic_target_bytes()?).replace(REMOTE_PREFIX, ""))
            })
        };
        let usual_name = ["main", "master"].into_iter().find(|name| self.resolve(name).is_some());
        remote_default
            .or(usual_name.map(str::to_owned))
            .or_else(|| Some(self.checked_out_branch()?.0))
    }

    /// Returns the commits at the heads of all branches, including remote ones.
    pub fn branch_tips(&self) -> Vec<CommitId> {
        let repository = self.reader();
        let Ok(branches) = repository.branches(None) else {
            return Vec::new();
        };
        branches
            .flatten()
            .filter_map(|(branch, _)| branch.get().target())
            .map(commit_id)
            .collect()
    }

    /// Returns the commit that a revision such as `HEAD~1` names.
    pub fn resolve(&self, revision: &str) -> Option<CommitId> {
        let repository = self.reader();
        let commit = repository.revparse_single(revision).ok()?.peel_to_commit().ok()?;
        Some(commit_id(commit.id()))
    }

    /// Returns the branch that a working tree has checked out, with its commit.
    pub fn checked_out_branch(&self) -> Option<(String, CommitId)> {
        let repository = self.reader();
        let head = repository.head().ok().filter(git2::Reference::is_branch)?;
        Some((
            String::from_utf8_lossy(head.shorthand_bytes()).into_owned(),
            commit_id(head.target()?),
        ))
    }

    /// Points `refs/trueup/NAME` at a commit, which keeps the commit whatever happens upstream.
    pub fn set_ref(&self, name: &str, commit: &CommitId) -> Result<()> {
        let repository = self.reader();
        let name = own_ref(name);
        let id = oid(commit)?;
        if repository.refname_to_id(&name).ok() != Some(id) {
            repository
                .reference(&name, id, true, "")
                .map_err(failed("write a ref in the mirror"))?;
        }
        Ok(())
    }

    /// Removes `refs/trueup/NAME` if it exists.
    pub fn remove_ref(&self, name: &str) {
        let repository = self.reader();
        if let Ok(mut reference) = repository.find_reference(&own_ref(name)) {
            let _ = reference.delete();
        }
    }

    /// Keeps a commit until a repack finds that no record needs it.
    pub fn pin(&self, commit: &CommitId) -> Result<()> {
        self.set_ref(&format!("pins/{commit}"), commit)
    }
}

impl From<Repository> for Mirror {
    fn from(repository: Repository) -> Self {
        Self {
            path: repository.path().to_owned(),
            reader: Arc::new(Mutex::new(repository)),
            reader_generation: Arc::default(),
            remotes_with_many_refs: Arc::default(),
        }
    }
}

impl Blobs for Mirror {
    fn size(&self, id: BlobId) -> Result<usize> {
        let failed = failed("read a file");
        let repository = self.reader();
        let objects = repository.odb().map_err(&failed)?;
        let id = Oid::from_bytes(&id.0).map_err(&failed)?;
        let (size, _) = objects.read_header(id).map_err(&failed)?;
        Ok(size)
    }

    fn read(&self, id: BlobId) -> Result<Arc<[u8]>> {
        let failed = failed("read a file");
        let id = Oid::from_bytes(&id.0).map_err(&failed)?;
        let repository = self.reader();
        let blob = repository.find_blob(id).map_err(&failed)?;
        Ok(blob.content().into())
    }

    fn open(&self, checkout: &Checkout) -> Result<Arc<dyn Tree>> {
        // The tree gets its own reader, because reading a whole checkout would block the shared one.
        let mirror = self.reopen()?;
        match checkout {
            Checkout::Commit(commit) => Ok(Arc::new(mirror.tree(commit)?)),
            Checkout::Tree(id) => {
                let failed = failed("read a tree");
                let root = Oid::from_bytes(&id.0).map_err(&failed)?;
                mirror.reader().find_tree(root).map_err(&failed)?;
                Ok(Arc::new(CommitTree::new(mirror, root)))
            }
            Checkout::WorkingFolder => Err(tree::no_repository()),
        }
    }

    fn pack(&self, commit: &CommitId) -> Result<Vec<(String, Vec<u8>)>> {
        let repository = self.open_handle()?;
        let id = oid(commit)?;
        let cannot_write = |error| Diagnostic::io("write a pack in", &env::temp_dir(), error);
        let dir = tempfile::tempdir().map_err(cannot_write)?;
        pack_commit(&repository, id, dir.path()).map_err(failed("pack a module"))?;
        let mut files = Vec::new();
        for entry in dir.path().read_dir().map_err(cannot_write)? {
            let entry = entry.map_err(cannot_write)?;
            let content = fs::read(entry.path()).map_err(cannot_write)?;
            files.push((entry.file_name().display().to_string(), content));
        }
        Ok(files)
    }
}

fn init_bare(path: &Path) -> Result<Repository, git2::Error> {
    // These files contain none of trueup's data, and a crash or damage can leave them in the way.
    for name in ["HEAD", "HEAD.lock", "config", "config.lock"] {
        let _ = fs::remove_file(path.join(name));
    }
    Repository::init_opts(path, RepositoryInitOptions::new().bare(true).external_template(false))
}

/// Removes lock files and unfinished packs. The state folder is locked, so only a crash can have left them.
fn remove_crash_leftovers(path: &Path) {
    let walk = ignore::WalkBuilder::new(path.join("refs"))
        .add(path.join("objects/pack"))
        .standard_filters(false)
        .build();
    for entry in walk.flatten() {
        let name = entry.file_name().to_string_lossy();
        if name.ends_with(".lock") || name.starts_with("pack_git2_") {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn pack_commit(repository: &Repository, commit: Oid, dir: &Path) -> Result<(), git2::Error> {
    let mut builder = repository.packbuilder()?;
    builder.insert_commit(commit)?;
    builder.write(dir, 0)
}

fn own_ref(name: &str) -> String {
    format!("refs/trueup/{name}")
}

fn normalize_url(url: &str) -> String {
    without_credentials(url)
        .trim_end_matches('/')
        .trim_end_matches(".git")
        .to_owned()
}
