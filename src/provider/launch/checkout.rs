//! Writes a source into a workspace: either a checkout of the whole repository, or only the source's known files.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::base::text::list;
use crate::base::{BlobId, Checkout, Code, Entry, EntryKind, Limits, RepoPath, Result, Tree, tree};
use crate::infra::exec::Workspace;
use crate::model::source::{DATA_FOLDER, LFS_POINTER, ReadScope, Source};
use crate::provider::ResourceContext;

/// What a checkout has at one path.
enum CheckoutEntry {
    File {
        blob: BlobId,
        executable: bool,
    },
    Symlink {
        target: String,
    },
    Submodule,
    /// A symlink that leaves the repository, is part of a loop, or has an invalid target.
    RefusedSymlink,
}

impl ResourceContext {
    /// Writes a source into the workspace, and returns the paths that were written.
    ///
    /// With a `checkout`, the whole repository is written if possible. Otherwise only the source's known files are.
    pub fn check_out_source(
        &self,
        workspace: &Workspace,
        source: &Source,
        checkout: Option<&Checkout>,
    ) -> Result<BTreeSet<RepoPath>> {
        workspace.make_source_dir(&source.dir)?;
        if let Some(checkout) = checkout
            && let Some(paths) = tokio::task::block_in_place(|| self.write_checkout(workspace, source, checkout))?
        {
            return Ok(paths);
        }
        for (path, file) in &source.files {
            workspace.write_source(path, &self.tools.blobs.read(file.blob)?, file.executable)?;
        }
        Ok(source.files.keys().cloned().collect())
    }

    /// Writes the whole repository into the workspace, and returns the paths that were written.
    ///
    /// If the repository is too large or its commit is lost, this returns `None` for a source that needs only its known
    /// files, and fails for a source that may read any file.
    fn write_checkout(
        &self,
        workspace: &Workspace,
        source: &Source,
        checkout: &Checkout,
    ) -> Result<Option<BTreeSet<RepoPath>>> {
        let may_read_any_file = source.read_scope == ReadScope::AnyFile;
        let hidden_paths = self.tools.runner.bounds.hidden.as_deref().unwrap_or_default();
        let listing = self.tools.blobs.open(checkout).and_then(|repository| {
            let entries = list_entries(&*repository, hidden_paths, &self.tools.config.limits)?;
            Ok((repository, entries))
        });
        let (repository, entries) = match listing {
            Ok(listing) => listing,
            Err(error) if !may_read_any_file => {
                self.note(&format!("only the known files are checked out: {}", error.message));
                return Ok(None);
            }
            Err(error) if error.code == Code::LimitExceeded => {
                let help = "list what the module reads in `repositoryOptions.include`, \
                            or raise `limits.sourceFiles` or `limits.sourceBytes`";
                return Err(error.help(help));
            }
            Err(error) => return Err(error),
        };

        let mut submodules = Vec::new();
        for (path, entry) in &entries {
            write_entry(workspace, &*repository, path, entry)?;
            if matches!(entry, CheckoutEntry::Submodule) {
                submodules.push(path);
            }
        }
        if may_read_any_file && !submodules.is_empty() {
            let paths = list(submodules, 3);
            self.warn(&format!(
                "Git submodules are not fetched, so `fileset` finds nothing in {paths}"
            ));
        }
        Ok(Some(entries.into_iter().map(|(path, _)| path).collect()))
    }
}

fn write_entry(workspace: &Workspace, repository: &dyn Tree, path: &RepoPath, entry: &CheckoutEntry) -> Result<()> {
    match entry {
        CheckoutEntry::File { blob, executable } => {
            let bytes = repository.read(*blob)?;
            if bytes.starts_with(LFS_POINTER) {
                write_unreadable(workspace, path)
            } else {
                workspace.write_source(path, &bytes, *executable)
            }
        }
        CheckoutEntry::Symlink { target } => workspace.link_source(path, target),
        CheckoutEntry::Submodule | CheckoutEntry::RefusedSymlink => write_unreadable(workspace, path),
    }
}

/// Writes a symlink to itself in place of content that trueup cannot provide.
///
/// A program that opens the path then fails. If the path were missing, the program might carry on with a wrong result.
fn write_unreadable(workspace: &Workspace, path: &RepoPath) -> Result<()> {
    workspace.link_source(path, path.name())
}

/// Lists everything in the repository that belongs in a checkout.
///
/// A working folder may contain paths that no program may read, such as the state folder. `hidden_paths` lists those.
fn list_entries(
    repository: &dyn Tree,
    hidden_paths: &[PathBuf],
    limits: &Limits,
) -> Result<Vec<(RepoPath, CheckoutEntry)>> {
    let hidden_paths: Vec<PathBuf> = hidden_paths
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let is_hidden = |path: &RepoPath| {
        repository
            .location()
            .is_some_and(|root| hidden_paths.contains(&root.join(path.as_str())))
    };
    let mut entries = Vec::new();
    let mut entry_count = 0;
    let mut total_bytes = 0;
    let mut pending_dirs = vec![RepoPath::root()];
    while let Some(dir) = pending_dirs.pop() {
        for entry in repository.entries(&dir)?.iter() {
            if entry.name == DATA_FOLDER || entry.name == ".git" {
                continue;
            }
            entry_count += 1;
            Limits::check(
                entry_count,
                limits.source_files,
                "files in the repository",
                "sourceFiles",
            )?;
            let path = dir.child(&entry.name);
            if is_hidden(&path) {
                continue;
            }
            let checkout_entry = match entry.kind {
                EntryKind::Dir => {
                    pending_dirs.push(path);
                    continue;
                }
                EntryKind::File { executable } => {
                    let blob = repository.blob(&path, entry)?;
                    total_bytes += repository.size(blob)?;
                    Limits::check(
                        total_bytes,
                        limits.source_bytes,
                        "bytes in the repository",
                        "sourceBytes",
                    )?;
                    CheckoutEntry::File { blob, executable }
                }
                EntryKind::Symlink => read_symlink(repository, &path, entry)?,
                EntryKind::Submodule => CheckoutEntry::Submodule,
            };
            entries.push((path, checkout_entry));
        }
    }
    Ok(entries)
}

/// Reads a symlink's target, and decides whether the symlink may be written into a workspace.
fn read_symlink(repository: &dyn Tree, path: &RepoPath, entry: &Entry) -> Result<CheckoutEntry> {
    let blob = repository.blob(path, entry)?;
    let target = String::from_utf8_lossy(&repository.read(blob)?).into_owned();
    let stays_inside = match tree::find(repository, path) {
        Ok(Some(_)) => true,
        // The symlink dangles, but a program may yet create its target. A `..` after a name is refused, because where
        // it leads depends on what that name turns out to be.
        Ok(None) => path.parent().join(&target).is_ok() && !target.trim_start_matches(['.', '/']).contains(".."),
        Err(_) => false,
    };
    let is_valid = !target.is_empty() && !target.contains('\0');
    if stays_inside && is_valid {
        Ok(CheckoutEntry::Symlink { target })
    } else {
        Ok(CheckoutEntry::RefusedSymlink)
    }
}
