//! The temporary folders in which programs run, and the removal of those that a crash has left behind.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, symlinkat, unlinkat};

use super::{Bounds, WorkspaceTurn};
use crate::base::{Diagnostic, RepoPath, Result};

const NAME_PREFIX: &str = "trueup-ws-";
const RANDOM_NAME_LENGTH: usize = 8;

/// The folder in a workspace for the repository's files.
const SOURCE_DIR: &str = "source";

/// A workspace with this entry is never removed, because it may contain the only copy of a state.
const PIN_MARKER: &str = ".pinned";

/// The disk counts as full with less room than this, since a program that filled it may free a little as it ends.
const MIN_FREE_BYTES: usize = 256 << 10;

/// A new private folder outside the state folder. It is removed when this value is dropped.
///
/// No write through this type follows a symlink, since a program may have left one in the way.
pub struct Workspace {
    path: PathBuf,
    /// The open folder. Its shared lock shows that the workspace is in use.
    folder: File,
    /// The turn is released only after the folder has been removed.
    turn: Option<WorkspaceTurn>,
}

impl Workspace {
    pub fn new(bounds: &Bounds) -> Result<Self> {
        Self::create(bounds, "", RANDOM_NAME_LENGTH)
    }

    /// Creates the workspace at the same path each time, unless that path is taken.
    ///
    /// A plan may contain its workspace's path, and two plans must not differ only by that.
    pub fn named(bounds: &Bounds, turn: WorkspaceTurn) -> Result<Self> {
        let Some(work) = &bounds.work else {
            return Self::new(bounds);
        };
        remove_if_abandoned(&work.join(format!("{NAME_PREFIX}{}", turn.name)));
        let mut workspace = Self::create(bounds, &turn.name, 0).or_else(|_| Self::new(bounds))?;
        workspace.turn = Some(turn);
        Ok(workspace)
    }

    fn create(bounds: &Bounds, name: &str, random_length: usize) -> Result<Self> {
        let root = bounds.work.clone().unwrap_or_else(std::env::temp_dir);
        Self::create_in(&root, name, random_length).map_err(|error| Diagnostic::io("make a workspace in", &root, error))
    }

    fn create_in(root: &Path, name: &str, random_length: usize) -> io::Result<Self> {
        let path = tempfile::Builder::new()
            .prefix(&format!("{NAME_PREFIX}{name}"))
            .rand_bytes(random_length)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(root.canonicalize()?)?
            .keep();
        Ok(Self {
            folder: mark_in_use(&path)?,
            path,
            turn: None,
        })
    }

    /// Removes the workspaces that a crash left behind, since they contain inputs in the clear.
    pub fn sweep(bounds: &Bounds) {
        let Some(work) = &bounds.work else { return };
        let Ok(entries) = fs::read_dir(work) else { return };
        for entry in entries.flatten() {
            if entry.file_name().to_string_lossy().starts_with(NAME_PREFIX) {
                remove_if_abandoned(&entry.path());
            }
        }
    }

    /// Protects the workspace at `path` from removal, or ends that protection.
    pub fn set_pinned(path: &Path, is_pinned: bool) {
        let marker = path.join(PIN_MARKER);
        let _ = if is_pinned {
            fs::create_dir(marker)
        } else {
            fs::remove_dir(marker)
        };
    }

    /// Returns whether writes to the workspace at `path` may have failed for lack of room.
    ///
    /// It tries a real write, because `statvfs` does not show quotas.
    pub fn is_disk_full(path: &Path) -> bool {
        let written = tempfile::tempfile_in(path).and_then(|mut file| file.write_all(&vec![0; MIN_FREE_BYTES]));
        written.is_err_and(|error| matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    /// Returns the workspace's folder. It is also the programs' HOME, and has the files that are not the repository's.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn open_root(&self) -> io::Result<File> {
        self.folder.try_clone()
    }

    /// Returns where a file of the repository is in this workspace.
    pub fn source_path(&self, path: &RepoPath) -> PathBuf {
        self.path.join(SOURCE_DIR).join(path.as_str()).components().collect()
    }

    pub fn write_source(&self, path: &RepoPath, bytes: &[u8], executable: bool) -> Result<()> {
        let mode = if executable { 0o755 } else { 0o644 };
        self.write_source_with_mode(path, bytes, mode)
    }

    pub fn write_source_with_mode(&self, path: &RepoPath, bytes: &[u8], mode: u32) -> Result<()> {
        self.write_file(&source_segments(path), bytes, mode)?;
        Ok(())
    }

    /// Creates a symlink among the repository's files. The caller has checked that `target` stays in the repository.
    pub fn link_source(&self, path: &RepoPath, target: &str) -> Result<()> {
        let write_error = |error: io::Error| Diagnostic::io("write", &self.source_path(path), error);
        let dir = self
            .open_or_create_dir(&source_segments(&path.parent()))
            .map_err(write_error)?;
        symlinkat(target, &dir, path.name()).map_err(|error| write_error(error.into()))
    }

    pub fn make_source_dir(&self, dir: &RepoPath) -> Result<()> {
        self.open_or_create_dir(&source_segments(dir))
            .map_err(|error| Diagnostic::io("make", &self.source_path(dir), error))?;
        Ok(())
    }

    /// Resolves the symlinks among the folders of `path`. If they lead out of the repository, `path` is returned as is.
    pub fn resolve(&self, path: &RepoPath) -> RepoPath {
        self.try_resolve(path).unwrap_or_else(|| path.clone())
    }

    fn try_resolve(&self, path: &RepoPath) -> Option<RepoPath> {
        let source_root = self.source_path(&RepoPath::root());
        // Only the deepest folder that exists can be resolved. The rest of the path is appended to it.
        let mut dir = path.parent();
        while !dir.is_root() {
            if let Ok(real_dir) = self.source_path(&dir).canonicalize() {
                let in_repository = real_dir.strip_prefix(&source_root).ok()?.to_str()?;
                return RepoPath::parse(in_repository).ok()?.join(path.below(&dir)?).ok();
            }
            dir = dir.parent();
        }
        None
    }

    /// Writes a file that is not the repository's, and returns its path. `name` may include folders.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let segments: Vec<&str> = name.split('/').collect();
        self.write_file(&segments, bytes, 0o644)
    }

    /// Replaces this workspace's paths in a program's message with paths in the repository.
    pub fn with_repository_paths(&self, text: &str) -> String {
        let prefix = format!("{}/", self.source_path(&RepoPath::root()).display());
        text.replace(&prefix, "")
    }

    fn write_file(&self, segments: &[&str], bytes: &[u8], mode: u32) -> Result<PathBuf> {
        let path = self.path.join(segments.join("/"));
        self.create_file(segments, mode)
            .and_then(|mut file| file.write_all(bytes))
            .map_err(|error| Diagnostic::io("write", &path, error))?;
        Ok(path)
    }

    /// Replaces any existing entry with a new file, so that a link in its place is not followed.
    fn create_file(&self, segments: &[&str], mode: u32) -> io::Result<File> {
        let (name, parents) = segments.split_last().ok_or(io::ErrorKind::InvalidInput)?;
        let dir = self.open_or_create_dir(parents)?;
        let _ = unlinkat(&dir, *name, AtFlags::empty());
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(openat(&dir, *name, flags, Mode::from_raw_mode(mode as _))?.into())
    }

    /// Opens a folder one segment at a time, and fails at a symlink.
    fn open_or_create_dir(&self, segments: &[&str]) -> io::Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut dir = OwnedFd::from(self.open_root()?);
        for name in segments {
            let _ = mkdirat(&dir, *name, Mode::from(0o755));
            dir = openat(&dir, *name, flags, Mode::empty())?;
        }
        Ok(dir)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        remove_unless_pinned(&self.path);
    }
}

fn source_segments(path: &RepoPath) -> Vec<&str> {
    let mut segments = vec![SOURCE_DIR];
    segments.extend(path.segments());
    segments
}

/// Reads up to `max_bytes` of a regular file that a program wrote.
///
/// It follows no symlink, because a confined program must not get the daemon to read a hidden file for it.
pub fn read_regular_file(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    if !file.metadata().ok()?.is_file() || path.canonicalize().ok()? != path {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Takes a shared lock on a workspace. The workspace does not count as abandoned until the returned file is closed.
pub(super) fn mark_in_use(path: &Path) -> io::Result<File> {
    let folder = File::open(path)?;
    folder.lock_shared()?;
    Ok(folder)
}

pub(super) fn remove_if_abandoned(path: &Path) {
    let Ok(folder) = File::open(path) else { return };
    if folder.try_lock().is_ok() {
        remove_unless_pinned(path);
    }
}

fn remove_unless_pinned(path: &Path) {
    if path.join(PIN_MARKER).exists() {
        return;
    }
    if fs::remove_dir_all(path).is_ok() {
        return;
    }
    // Go, for one, leaves folders that their owner may not write to.
    make_folders_writable(path);
    if let Err(error) = fs::remove_dir_all(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {}, which may hold secrets: {error}", path.display());
    }
}

fn make_folders_writable(root: &Path) {
    let mut pending = vec![root.to_owned()];
    while let Some(dir) = pending.pop() {
        let _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
        let Ok(entries) = dir.read_dir() else { continue };
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            }
        }
    }
}
