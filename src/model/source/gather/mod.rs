//! Finds the files of a source folder and checks them, which turns the folder into a [`Source`].
//!
//! Each provider names a [`GatherFn`] in its [`Capabilities`]. Most use one from this module: [`objects`],
//! [`objects_with_parameters`], [`module`], [`text_folder`], [`whole_folder`] or [`nothing`]. A provider with a file
//! format of its own writes one from the methods of [`Walk`], usually starting with [`Walk::find_main_template`]. Such
//! a function must read only through the `Walk`, because intake caches its result by what was read.

mod form;
mod named;
mod scan;
mod walk;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use form::{SourceSettings, SourceSettingsFn};
pub use named::TemplateFormat;
pub use scan::{FileRole, FileScan, LFS_POINTER, ScanCache};
pub use walk::Walk;
pub(super) use walk::resolve_entry;

use super::kustomize::remote::MountedTree;
use super::{CHART_FILE, Capabilities, ReadScope, Source, chart, kustomize, manifest_folder};
use crate::base::text::suggest;
use crate::base::tree::{self, Found};
use crate::base::{BlobId, Code, CommitId, Diagnostic, EntryKind, Limits, RepoPath, Result, Tree};

/// A function that adds the files of a source folder to a [`Walk`].
///
/// It returns an error only if the walk cannot go on. A mistake in one file is reported to the walk instead, so that
/// the user sees all such mistakes at once.
pub type GatherFn = fn(walk: &mut Walk<'_>, dir: &RepoPath, settings: &SourceSettings) -> Result<()>;

/// Gathers Kubernetes objects from a Helm chart, a kustomization or plain manifests.
pub fn objects(walk: &mut Walk<'_>, dir: &RepoPath, settings: &SourceSettings) -> Result<()> {
    let has_kustomization = kustomize::find_kustomization_file(walk.tree(), dir)?.is_some();
    let has_chart_file = tree::find(walk.tree(), &dir.child(CHART_FILE))?.is_some();
    let is_chart = settings.remote_chart.is_some() || (has_chart_file && !has_kustomization);
    if settings.directory.is_some()
        && (settings.remote_chart.is_some() || (has_kustomization && settings.components.is_some()))
    {
        let message = "`directory` chooses among manifests, and this source is a chart or a kustomization";
        return Err(Diagnostic::error(Code::InvalidValue, message).help("remove it"));
    }
    if settings.remote_chart == Some(true) {
        // For a remote chart, the folder provides only the values files that the spec names.
        Ok(())
    } else if is_chart && settings.directory.is_none() {
        chart::gather(walk, dir)
    } else if has_kustomization && settings.directory.is_none() {
        kustomize::gather(walk, dir, settings)
    } else {
        manifest_folder::gather(walk, dir, settings)
    }
}

/// Gathers as [`objects`] does, and also declares the parameters of OpenShift Templates as variables.
pub fn objects_with_parameters(walk: &mut Walk<'_>, dir: &RepoPath, settings: &SourceSettings) -> Result<()> {
    walk.declares_template_parameters = true;
    objects(walk, dir, settings)
}

/// Gathers an OpenTofu or Terraform module, with its local modules and the files that its code and settings name.
pub fn module(walk: &mut Walk<'_>, dir: &RepoPath, settings: &SourceSettings) -> Result<()> {
    super::module::gather(walk, dir, settings.is_terraform, &settings.module_paths)
}

/// Gathers every file in the folder as text that may contain expressions.
pub fn text_folder(walk: &mut Walk<'_>, dir: &RepoPath, _settings: &SourceSettings) -> Result<()> {
    walk.add_whole_folder(dir, FileRole::Text)
}

/// Gathers every file in the folder, to be used unchanged.
pub fn whole_folder(walk: &mut Walk<'_>, dir: &RepoPath, _settings: &SourceSettings) -> Result<()> {
    walk.add_whole_folder(dir, FileRole::Copied)
}

/// Gathers no files, for a provider whose resources cannot have a source folder.
pub fn nothing(_walk: &mut Walk<'_>, _dir: &RepoPath, _settings: &SourceSettings) -> Result<()> {
    Ok(())
}

/// Whether a YAML or JSON file in a source folder consists of specs.
pub enum SpecStatus {
    /// The file contains nothing but specs. It is left out, so that editing a spec does not change the source.
    OnlySpecs,
    /// The file has errors that hide whether it contains specs.
    Unreadable,
    /// The file contains something other than specs, so it belongs to the source.
    Other,
}

/// The inputs and the cache that are needed to gather one source.
pub struct Gatherer<'a> {
    pub tree: &'a dyn Tree,
    pub limits: &'a Limits,
    pub scans: &'a mut ScanCache,
    /// Classifies a YAML or JSON file, given its real path and its blob.
    pub spec_status: &'a mut dyn FnMut(&RepoPath, BlobId) -> Result<SpecStatus>,
    /// Fetches a kustomization's remote base, given its repository's URL and a tag or commit. It returns `None` if this
    /// command does not fetch.
    pub fetch: &'a dyn Fn(&str, &str) -> Result<Option<FetchedTree>>,
}

/// A commit of an external repository, with its files.
pub struct FetchedTree {
    pub commit: CommitId,
    pub tree: Arc<dyn Tree>,
}

impl Gatherer<'_> {
    /// Gathers the folder `dir` for the provider that has these capabilities.
    pub fn gather(
        self,
        capabilities: &Capabilities,
        settings: &SourceSettings,
        dir: &RepoPath,
    ) -> Result<Source, Vec<Diagnostic>> {
        let folder = tree::find(self.tree, dir)?
            .filter(Found::is_dir)
            .ok_or_else(|| missing_folder_error(self.tree, dir))?;
        // The real path differs from the requested one if a symlink leads to the folder.
        let dir = &folder.path;
        let tree = MountedTree::new(self.tree);
        let mut walk = Walk::new(self, &tree, dir, settings);
        (capabilities.gather)(&mut walk, dir, settings)?;
        if settings.has_unknown_paths {
            walk.source.read_scope = ReadScope::AnyFile;
        }
        if let Some(paths) = &settings.include {
            if !(capabilities.accepts_include)(&walk.source) {
                let message = "`include` is for modules, kustomizations and `custom` resources";
                let help = "remove it; all the files of this source are known";
                return Err(Diagnostic::error(Code::InvalidValue, message).help(help).into());
            }
            walk.add_included(paths)?;
        }
        add_values_files(&mut walk, dir, settings)?;
        walk.finish()
    }

    /// Gathers a source that is a single file, such as the values or patches of an Override.
    pub fn gather_file(self, path: &RepoPath) -> Result<Source, Vec<Diagnostic>> {
        let Some(file) = tree::find(self.tree, path)?.filter(|found| !found.is_dir()) else {
            let error = Diagnostic::error(Code::MissingFile, format!("there is no file `{path}`"));
            return Err(error.help("correct the path, or commit it").into());
        };
        let tree = MountedTree::new(self.tree);
        let mut walk = Walk::new(self, &tree, &path.parent(), &SourceSettings::default());
        walk.add_file(path, &file, FileRole::Input)?;
        walk.finish()
    }
}

/// Adds the files that `helm.valuesFiles`, `helm.valuesFrom` and `substitute.from` name.
fn add_values_files(walk: &mut Walk<'_>, dir: &RepoPath, settings: &SourceSettings) -> Result<()> {
    let values_files = settings.values_files.iter();
    let values_files = values_files.map(|name| ("valuesFiles", name, settings.values_files_are_optional));
    let manifests = settings.value_source_files.iter();
    let manifests = manifests.map(|(name, is_optional)| ("file", name, *is_optional));
    let named: Vec<_> = values_files.chain(manifests).collect();
    if named.is_empty() {
        return Ok(());
    }
    let own_files: BTreeSet<RepoPath> = walk.source.files.keys().cloned().collect();
    for (setting, name, is_optional) in named {
        let added = match walk.add_named(dir, name, setting) {
            Err(error) if is_optional && error.code == Code::MissingFile => continue,
            result => result?,
        };
        let added = added.into_iter().filter(|path| !own_files.contains(path));
        walk.source.values_files.extend(added);
    }
    Ok(())
}

/// Returns the error for a source folder that does not exist, suggesting a sibling with a similar name.
fn missing_folder_error(tree: &dyn Tree, dir: &RepoPath) -> Diagnostic {
    let parent = tree::find(tree, &dir.parent()).ok().flatten().filter(Found::is_dir);
    let siblings = parent
        .and_then(|parent| tree.entries(&parent.path).ok())
        .unwrap_or_default();
    let sibling_folders = siblings
        .iter()
        .filter(|entry| entry.kind == EntryKind::Dir)
        .map(|entry| entry.name.as_str());
    let general_help =
        "correct `directoryPath`, or commit the folder; it starts from the repository's root, and `./x` from this file";
    let help = suggest(dir.name(), sibling_folders, general_help);
    Diagnostic::error(Code::MissingFolder, format!("there is no folder `{dir}`")).help(help)
}
