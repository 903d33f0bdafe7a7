use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::base::{Diagnostic, RepoPath, Result};

/// A program that outlived a killed daemon may use its workspace for as long as it runs.
const ABANDONED_AFTER: Duration = Duration::from_secs(86_400);

/// A fresh private folder, outside the state folder, that goes when it is dropped. It never holds a symlink of ours.
pub struct Workspace(tempfile::TempDir);

impl Workspace {
    pub fn new() -> Result<Self> {
        let made = tempfile::Builder::new().prefix("trueup-").permissions(fs::Permissions::from_mode(0o700)).tempdir();
        made.map(Self).map_err(|error| Diagnostic::io("make a workspace in", &std::env::temp_dir(), error))
    }

    /// At the same path each time, unless that is taken, since a plan that holds its own path must not differ by it.
    pub fn named(name: &str) -> Result<Self> {
        let prefix = format!("trueup-{name}");
        let path = std::env::temp_dir().join(&prefix);
        let left_by_a_crash = path.symlink_metadata().is_ok_and(|about| {
            let age = about.modified().ok().and_then(|at| at.elapsed().ok()).unwrap_or_default();
            about.is_dir() && about.uid() == rustix::process::geteuid().as_raw() && age > ABANDONED_AFTER
        });
        if left_by_a_crash {
            let _ = fs::remove_dir_all(&path);
        }
        let made = tempfile::Builder::new()
            .prefix(&prefix)
            .rand_bytes(0)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir();
        made.map(Self).or_else(|_| Self::new())
    }

    /// Also the programs' home, and the place for files that are not the repository's.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn source_path(&self, path: &RepoPath) -> PathBuf {
        self.path().join("source").join(path.as_str())
    }

    pub fn write_source(&self, path: &RepoPath, bytes: &[u8], executable: bool) -> Result<()> {
        let file = self.source_path(path);
        let write = || {
            fs::create_dir_all(self.source_path(&path.parent()))?;
            fs::write(&file, bytes)?;
            fs::set_permissions(&file, fs::Permissions::from_mode(if executable { 0o755 } else { 0o644 }))
        };
        write().map_err(|error| Diagnostic::io("write", &file, error))
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let file = self.path().join(name);
        fs::write(&file, bytes).map_err(|error| Diagnostic::io("write", &file, error))?;
        Ok(file)
    }

    /// Turns this workspace's paths in a program's message back into the repository's.
    pub fn relative(&self, text: &str) -> String {
        text.replace(&self.source_path(&RepoPath::root()).display().to_string(), "")
    }
}
