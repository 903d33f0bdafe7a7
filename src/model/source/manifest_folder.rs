//! Finds the files in a folder that is neither a chart nor a kustomization.

use globset::GlobSet;

use super::CHART_FILE;
use super::gather::{FileRole, SourceSettings, Walk, resolve_entry};
use super::kustomize::{self, is_kustomization};
use crate::base::tree::{self, Found};
use crate::base::{Code, Diagnostic, EntryKind, Limits, RepoPath, Result};
use crate::model::spec::{DirectoryOptions, file_patterns};

/// Adds the YAML and JSON files in `dir` and its subfolders to the walk. Hidden files and folders are skipped.
///
/// If the spec has kustomize settings, or the folder has both manifests and kustomizations, the folder is gathered for
/// a generated kustomization that lists them.
pub(super) fn gather(walk: &mut Walk<'_>, dir: &RepoPath, settings: &SourceSettings) -> Result<()> {
    let filter = FileFilter::new(&settings.directory.clone().unwrap_or_default())?;
    let mut content = FolderContent::default();
    content.add(walk, dir, dir, &filter, 0)?;

    // Kustomizations alone are most likely a base and its overlays, which must not all be deployed.
    let is_mixed = !content.kustomizations.is_empty() && !content.manifests.is_empty();
    if content.chart_file.is_none() && (settings.components.is_some() || is_mixed) {
        return kustomize::gather_generated(walk, dir, &content, settings);
    }
    // The files of a kustomization or a chart are not manifests. Report that one mistake, and not the errors in each
    // file.
    if let Some(nested) = content.chart_file.as_ref().or(content.kustomizations.first()) {
        let message = format!("`{dir}` is read as plain manifests, but contains `{nested}`");
        let help = if content.chart_file.is_some() {
            "point `directoryPath` at the chart, or leave it out with `directory.exclude`"
        } else {
            "point `directoryPath` at one kustomization, or deploy them all with `kustomize: {generate: true}`"
        };
        return Err(Diagnostic::error(Code::NestedSource, message).help(help));
    }
    for (path, found) in &content.manifests {
        walk.add_file(path, found, FileRole::Manifest)?;
    }
    Ok(())
}

/// The compiled form of a spec's `directory` settings.
pub struct FileFilter {
    recurse: bool,
    include: GlobSet,
    exclude: GlobSet,
}

impl FileFilter {
    pub fn new(options: &DirectoryOptions) -> Result<Self> {
        Ok(Self {
            recurse: options.recurse != Some(false),
            include: file_patterns(&options.include)?,
            exclude: file_patterns(&options.exclude)?,
        })
    }

    /// Returns whether a file is read, given its path from the source folder.
    pub fn accepts(&self, relative_path: &str) -> bool {
        (self.recurse || !relative_path.contains('/'))
            && (self.include.is_empty() || self.include.is_match(relative_path))
            && !self.exclude.is_match(relative_path)
    }
}

/// What a folder with no kustomization of its own consists of.
#[derive(Default)]
pub(super) struct FolderContent {
    /// The manifests, each with what its path leads to.
    pub manifests: Vec<(RepoPath, Found)>,
    /// The kustomization files in subfolders. Nothing else in those subfolders is listed.
    pub kustomizations: Vec<RepoPath>,
    chart_file: Option<RepoPath>,
    /// The real paths of the folders that are being listed. They reveal a symlink loop.
    open_folders: Vec<RepoPath>,
    folder_count: usize,
}

impl FolderContent {
    /// Adds what is in `dir`, which is `depth` folders below the source folder `top`.
    fn add(
        &mut self,
        walk: &mut Walk<'_>,
        top: &RepoPath,
        dir: &RepoPath,
        filter: &FileFilter,
        depth: usize,
    ) -> Result<()> {
        let Some(folder) = tree::find(walk.tree(), dir)? else {
            return Ok(());
        };
        if self.open_folders.contains(&folder.path) {
            walk.errors.push(tree::link_loop(dir));
            return Ok(());
        }
        self.folder_count += 1;
        let max_folders = walk.limits().source_files;
        Limits::check(
            self.folder_count,
            max_folders,
            "folders in a source folder",
            "sourceFiles",
        )?;
        if depth > Limits::MAX_DEPTH {
            let message = format!("more than {} folders inside each other", Limits::MAX_DEPTH);
            return Err(Diagnostic::error(Code::LimitExceeded, message).help("flatten them"));
        }

        let entries = walk.tree().entries(&folder.path)?;
        let is_accepted = |name: &str| filter.accepts(dir.child(name).below(top).unwrap_or_default());
        let accepted_file = |test: fn(&str) -> bool| {
            let mut files = entries.iter().filter(|entry| entry.kind != EntryKind::Dir);
            let file = files.find(|entry| test(&entry.name) && is_accepted(&entry.name))?;
            Some(dir.child(&file.name))
        };
        if let Some(kustomization) = accepted_file(is_kustomization) {
            if depth == 0 {
                let message = format!("`directory` chooses among manifests, and `{dir}` is a kustomization");
                return Err(Diagnostic::error(Code::InvalidValue, message).help("remove it, or exclude that file"));
            }
            self.kustomizations.push(kustomization);
            return Ok(());
        }
        if let Some(chart_file) = accepted_file(|name| name == CHART_FILE) {
            self.chart_file.get_or_insert(chart_file);
            return Ok(());
        }

        self.open_folders.push(folder.path.clone());
        for entry in entries.iter().filter(|entry| !entry.name.starts_with('.')) {
            let path = dir.child(&entry.name);
            let is_manifest = path.is_yaml_or_json() && is_accepted(&entry.name);
            let is_plain_file = matches!(entry.kind, EntryKind::File { .. });
            if !is_manifest && (is_plain_file || !filter.recurse) {
                continue;
            }
            match resolve_entry(walk.tree(), &folder.path, entry) {
                Ok(found) if found.is_dir() => {
                    if filter.recurse {
                        self.add(walk, top, &path, filter, depth + 1)?;
                    }
                }
                Ok(found) => {
                    if is_manifest && !walk.may_be_spec_file(&path, &found, FileRole::Manifest)? {
                        self.manifests.push((path, found));
                    }
                }
                Err(error) => walk.errors.push(error),
            }
        }
        self.open_folders.pop();
        Ok(())
    }
}
