//! The module as the archive that a run is made from.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::base::{Diagnostic, Limits, RepoPath, Result};
use crate::exec::{Workspace, read_own_file};
use crate::source::Source;

/// Whether every file has a place when the module is put in the workspace's working directory.
pub fn fits(source: &Source, directory: &str) -> bool {
    RepoPath::parse(directory)
        .is_ok_and(|at| source.files.keys().all(|path| at.join(&path.seen_from(&source.dir)).is_ok()))
}

/// From the folder on disk, since hooks may have added to it. The same files give the same bytes.
pub fn pack(
    folder: &Workspace,
    module: &RepoPath,
    directory: &str,
    var_files: &[String],
    limits: &Limits,
) -> Result<Vec<u8>> {
    let (root, directory) = (folder.source_path(&RepoPath::root()), RepoPath::parse(directory)?);
    let walk = ignore::WalkBuilder::new(&root)
        .standard_filters(false)
        .filter_entry(|entry| entry.file_name() != ".terraform")
        .build();
    let (mut files, mut size) = (BTreeMap::new(), 0);
    for entry in walk {
        let entry = entry.map_err(|error| Diagnostic::io("read", &root, error))?;
        let path = RepoPath::parse(&entry.path().strip_prefix(&root).unwrap_or(&root).to_string_lossy())?;
        if entry.file_type().is_some_and(|kind| kind.is_dir()) {
            continue;
        }
        let bytes = read_own_file(entry.path(), limits.source_bytes as u64 + 1).ok_or_else(|| {
            Diagnostic::error("invalid-value", format!("`{path}` is not a plain file"))
                .help("a hook must leave no link in the module")
        })?;
        size += bytes.len();
        Limits::check(size, limits.source_bytes, "bytes in a source folder", "sourceBytes")?;
        files.insert(path, (bytes, entry.metadata().is_ok_and(|about| about.permissions().mode() & 0o100 != 0)));
    }
    // A run takes no flags, but reads these by their names, in order.
    for (index, name) in var_files.iter().enumerate() {
        let missing = || {
            Diagnostic::error("missing-file", format!("there is no variable file `{name}`")).help("correct `varFiles`")
        };
        let content = files.get(&module.join(name)?).cloned().ok_or_else(missing)?;
        let end = if name.ends_with(".json") { ".json" } else { "" };
        files.insert(module.child(&format!("zz_trueup_{index:03}.auto.tfvars{end}")), content);
    }
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    let failed = |error| Diagnostic::io("pack", &root, error);
    for (path, (bytes, is_executable)) in &files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(if *is_executable { 0o755 } else { 0o644 });
        archive
            .append_data(&mut header, directory.join(&path.seen_from(module))?.as_str(), &bytes[..])
            .map_err(failed)?;
    }
    archive.into_inner().and_then(GzEncoder::finish).map_err(failed)
}
