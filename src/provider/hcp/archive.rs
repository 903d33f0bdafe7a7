//! Packs a module into the `.tar.gz` archive that is uploaded for a run.
//!
//! The service runs the module in the workspace's working directory, a folder within the archive. The module is placed
//! in that folder, and every other file keeps its position relative to the module.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use ignore::{DirEntry, WalkBuilder};

use crate::base::{Code, Diagnostic, Limits, RepoPath, Result};
use crate::infra::exec::{Workspace, read_regular_file};
use crate::model::plan::Inputs;
use crate::model::source::{ReadScope, Source};
use crate::provider::ResourceContext;

/// What goes into an archive, by path in the repository. The maps are sorted, so the same files give the same bytes.
#[derive(Default)]
struct Contents {
    files: BTreeMap<RepoPath, PackedFile>,
    /// The committed symlinks, with their targets.
    symlinks: BTreeMap<RepoPath, PathBuf>,
}

#[derive(Clone)]
struct PackedFile {
    bytes: Vec<u8>,
    is_executable: bool,
}

/// Returns whether all of the module's files stay inside the archive when the module is placed in `working_directory`.
/// For example, a module that uses `../shared` does not fit at the archive's root.
pub fn fits_in_archive(source: &Source, working_directory: &str) -> bool {
    let Ok(directory) = RepoPath::parse(working_directory) else {
        return false;
    };
    source
        .files
        .keys()
        .all(|path| directory.join(&path.seen_from(&source.dir)).is_ok())
}

/// Returns whether the module may read files beyond its known ones, and there is a checkout to provide them.
pub fn may_read_repository(inputs: &Inputs) -> bool {
    inputs.source.read_scope == ReadScope::AnyFile && inputs.checkout.is_some()
}

/// Returns whether `working_directory` is the module's own folder, so that the archive has the repository's layout.
pub fn mirrors_repository(source: &Source, working_directory: &str) -> bool {
    RepoPath::parse(working_directory).is_ok_and(|directory| directory == source.dir)
}

/// Packs the checkout in `folder`. The files are read from disk rather than from Git, since hooks may have added some.
///
/// `committed` lists the files that come from Git. Fails if any other file contains a secret.
pub fn pack(
    folder: &Workspace,
    committed: &BTreeSet<RepoPath>,
    inputs: &Inputs,
    working_directory: &str,
    var_files: &[String],
    cx: &ResourceContext,
) -> Result<Vec<u8>> {
    let root = folder.source_path(&RepoPath::root());
    let working_directory = RepoPath::parse(working_directory)?;
    let module_dir = &inputs.source.dir;
    let mut contents = Contents::read(&root, committed, &files_only_for_hooks(inputs), cx)?;
    contents.add_var_files(folder, module_dir, var_files)?;
    contents.to_tar_gz(&root, module_dir, &working_directory)
}

/// Returns the files that trueup writes into the module's folder only for a hook. They are not uploaded.
fn files_only_for_hooks(inputs: &Inputs) -> BTreeSet<RepoPath> {
    let Some(workflow) = &inputs.workflow else {
        return BTreeSet::new();
    };
    let source = &inputs.source;
    let is_for_module =
        |path: &RepoPath| source.files.contains_key(path) || inputs.files.contains_key(&path.seen_from(&source.dir));
    let tasks = workflow.task_set.points.values().flatten();
    tasks
        .flat_map(|task| &task.files)
        .filter_map(|file| source.dir.join(&file.name).ok())
        .filter(|path| !is_for_module(path))
        .collect()
}

impl Contents {
    /// Reads everything below `root`, except for `.terraform` folders and the `excluded` files.
    fn read(
        root: &Path,
        committed: &BTreeSet<RepoPath>,
        excluded: &BTreeSet<RepoPath>,
        cx: &ResourceContext,
    ) -> Result<Self> {
        let max_bytes = cx.tools.config.limits.source_bytes;
        let walk = WalkBuilder::new(root)
            .standard_filters(false)
            .filter_entry(|entry| entry.file_name() != ".terraform")
            .build();
        let mut contents = Self::default();
        let mut total_bytes = 0;
        for entry in walk {
            let entry = entry.map_err(|error| Diagnostic::io("read", root, error))?;
            let path = RepoPath::parse(&entry.path().strip_prefix(root).unwrap_or(root).to_string_lossy())?;
            if entry.file_type().is_some_and(|file_type| file_type.is_dir()) || excluded.contains(&path) {
                continue;
            }
            let is_committed = committed.contains(&path);
            if is_committed && entry.path_is_symlink() {
                // The checkout has a link to itself in place of each file that it cannot provide, such as an LFS
                // pointer. Such a link does not resolve, and is left out.
                let resolves_in_checkout = entry.path().canonicalize().is_ok_and(|real| real.starts_with(root));
                if resolves_in_checkout && let Ok(target) = entry.path().read_link() {
                    contents.symlinks.insert(path, target);
                }
                continue;
            }
            let file = PackedFile::read(&entry, &path, max_bytes)?;
            if !is_committed && cx.redactor.finds_secret_in(&String::from_utf8_lossy(&file.bytes)) {
                let message = format!("`{path}` holds a secret, and would be uploaded");
                let help = "whoever can read the workspace can download it; use a sensitive variable";
                return Err(Diagnostic::error(Code::SecretExposed, message).help(help));
            }
            total_bytes += file.bytes.len();
            Limits::check(total_bytes, max_bytes, "bytes in a source folder", "sourceBytes")?;
            contents.files.insert(path, file);
        }
        Ok(contents)
    }

    /// Copies each of the spec's `varFiles` into the module's folder. A run takes no `-var-file` flags, but it loads
    /// every `*.auto.tfvars` file in alphabetical order, so the copies are named and numbered for that.
    fn add_var_files(&mut self, folder: &Workspace, module_dir: &RepoPath, var_files: &[String]) -> Result<()> {
        let root = folder.source_path(&RepoPath::root());
        for (index, name) in var_files.iter().enumerate() {
            let missing = || {
                let message = format!("there is no variable file `{name}`");
                Diagnostic::error(Code::MissingFile, message).help("correct `varFiles`")
            };
            // The name may be a symlink, in which case the content is stored under the link's target.
            let real_path = folder
                .source_path(&module_dir.join(name)?)
                .canonicalize()
                .map_err(|_| missing())?;
            let relative_path = real_path.strip_prefix(&root).map_err(|_| missing())?;
            let path = RepoPath::parse(&relative_path.to_string_lossy())?;
            let file = self.files.get(&path).cloned().ok_or_else(missing)?;
            let extension = if name.ends_with(".json") {
                "tfvars.json"
            } else {
                "tfvars"
            };
            self.files.insert(
                module_dir.child(&format!("zz_trueup_{index:03}.auto.{extension}")),
                file,
            );
        }
        Ok(())
    }

    /// Writes the archive, with `module_dir` placed at `working_directory`. `root` is used only in error messages.
    fn to_tar_gz(&self, root: &Path, module_dir: &RepoPath, working_directory: &RepoPath) -> Result<Vec<u8>> {
        let pack_error = |error| Diagnostic::io("pack", root, error);
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (path, file) in &self.files {
            let archive_path = working_directory.join(&path.seen_from(module_dir))?;
            let mut header = tar::Header::new_gnu();
            header.set_size(file.bytes.len() as u64);
            header.set_mode(if file.is_executable { 0o755 } else { 0o644 });
            archive
                .append_data(&mut header, archive_path.as_str(), &file.bytes[..])
                .map_err(pack_error)?;
        }
        // Symlinks come only with a whole checkout, whose archive has the repository's layout, so they keep their
        // paths.
        for (path, target) in &self.symlinks {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_size(0);
            header.set_mode(0o777);
            archive
                .append_link(&mut header, path.as_str(), target)
                .map_err(pack_error)?;
        }
        archive.into_inner().and_then(GzEncoder::finish).map_err(pack_error)
    }
}

impl PackedFile {
    /// Reads a regular file. It reads at most one byte more than `max_bytes`, which is enough to show that a file is
    /// too large.
    fn read(entry: &DirEntry, path: &RepoPath, max_bytes: usize) -> Result<Self> {
        let Some(bytes) = read_regular_file(entry.path(), max_bytes as u64 + 1) else {
            let error = Diagnostic::error(Code::InvalidValue, format!("`{path}` is not a plain file"));
            return Err(error.help("a hook must leave no link in the module"));
        };
        let is_executable = entry
            .metadata()
            .is_ok_and(|metadata| metadata.permissions().mode() & 0o100 != 0);
        Ok(Self { bytes, is_executable })
    }
}
