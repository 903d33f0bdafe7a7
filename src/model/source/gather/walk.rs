//! Adds files and folders to a source, following symlinks and enforcing the size limits.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::scan::{FileRole, FileScan, ScanCache, ScanKey, Scanner};
use super::{FetchedTree, Gatherer, SourceSettings, SpecStatus};
use crate::base::tree::{self, Found};
use crate::base::{BlobId, Code, Diagnostic, Digest, Entry, EntryKind, Limits, RepoPath, Result, Tree};
use crate::model::source::kustomize::remote::{MountedTree, mount_point_of};
use crate::model::source::placeholders::Placeholders;
use crate::model::source::{ReferenceSite, Source, SourceFile};

/// A source that is being gathered.
///
/// The methods return an error only for a problem that ends the walk, such as an exceeded limit. A mistake in one file
/// is added to `errors`, and the walk goes on.
pub struct Walk<'a> {
    /// The repository, with the remote bases that have been fetched so far.
    pub(in crate::model::source) mounted: &'a MountedTree<'a>,
    limits: &'a Limits,
    scans: &'a mut ScanCache,
    spec_status: &'a mut dyn FnMut(&RepoPath, BlobId) -> Result<SpecStatus>,
    pub(in crate::model::source) fetch: &'a dyn Fn(&str, &str) -> Result<Option<FetchedTree>>,
    /// The files and facts that have been gathered so far.
    pub source: Source,
    placeholders: Option<Placeholders>,
    /// Whether the parameters of OpenShift Templates become variables of the source.
    pub(super) declares_template_parameters: bool,
    total_bytes: usize,
    /// The mistakes found so far. If there are any at the end, gathering fails.
    pub errors: Vec<Diagnostic>,
    /// The folders whose references to other folders have been followed.
    pub visited_folders: BTreeSet<RepoPath>,
    /// The folders of a module whose files are all in the source, except for those in `left_out`.
    pub whole_folders: Vec<RepoPath>,
    /// The entries of added folders that are not in the source: spec files, files with no role, and unreadable entries
    /// whose role is `FileRole::Nearby`.
    pub left_out: Vec<RepoPath>,
}

/// A folder that `Walk::add_folder` has yet to list.
struct PendingFolder {
    /// The path by which the walk reached the folder, which may lead through symlinks.
    path: RepoPath,
    real_path: RepoPath,
    /// The real paths of the folders that the walk passed through to get here. They reveal a symlink loop.
    real_ancestors: Vec<RepoPath>,
}

impl PendingFolder {
    fn subfolder(&self, path: RepoPath, real_path: RepoPath) -> Self {
        let mut real_ancestors = self.real_ancestors.clone();
        real_ancestors.push(self.real_path.clone());
        Self {
            path,
            real_path,
            real_ancestors,
        }
    }

    /// Returns the file or folder that an entry of this folder leads to. Fails for a submodule or a broken symlink.
    fn resolve(&self, tree: &dyn Tree, entry: &Entry) -> Result<Found> {
        let target = resolve_entry(tree, &self.real_path, entry)?;
        if target.is_dir() && (target.path == self.real_path || self.real_ancestors.contains(&target.path)) {
            return Err(tree::link_loop(&self.path.child(&entry.name)));
        }
        Ok(target)
    }
}

/// Returns what an entry of the real folder `dir` leads to. Fails for a submodule or a broken symlink.
pub fn resolve_entry(tree: &dyn Tree, dir: &RepoPath, entry: &Entry) -> Result<Found> {
    let path = dir.child(&entry.name);
    match entry.kind {
        EntryKind::Submodule => Err(tree::submodule(&path)),
        EntryKind::Symlink => tree::find(tree, &path)?.ok_or_else(|| dangling_symlink_error(&path)),
        EntryKind::File { .. } | EntryKind::Dir => Ok(Found {
            path,
            entry: entry.clone(),
        }),
    }
}

impl<'a> Walk<'a> {
    pub(super) fn new<'g: 'a>(
        gatherer: Gatherer<'g>,
        mounted: &'a MountedTree<'a>,
        dir: &RepoPath,
        settings: &SourceSettings,
    ) -> Self {
        Self {
            mounted,
            limits: gatherer.limits,
            scans: gatherer.scans,
            spec_status: gatherer.spec_status,
            fetch: gatherer.fetch,
            source: Source {
                has_helm_settings: settings.remote_chart.is_some(),
                placeholders: settings.placeholders.clone(),
                ..Source::at(dir.clone())
            },
            placeholders: settings.placeholders.as_ref().and_then(Placeholders::new),
            declares_template_parameters: false,
            total_bytes: 0,
            errors: Vec::new(),
            visited_folders: BTreeSet::new(),
            whole_folders: Vec::new(),
            left_out: Vec::new(),
        }
    }

    /// Returns the source, or the errors followed by the warnings if there are any errors.
    pub(super) fn finish(self) -> Result<Source, Vec<Diagnostic>> {
        if self.errors.is_empty() {
            Ok(self.source)
        } else {
            Err([self.errors, self.source.warnings].concat())
        }
    }

    pub fn tree(&self) -> &'a dyn Tree {
        self.mounted
    }

    pub fn limits(&self) -> &'a Limits {
        self.limits
    }

    /// Records an error, or a warning or notice that has not been recorded yet.
    pub fn report_once(&mut self, diagnostic: Diagnostic) {
        if diagnostic.is_error() {
            self.errors.push(diagnostic);
        } else if !self.source.warnings.contains(&diagnostic) {
            self.source.warnings.push(diagnostic);
        }
    }

    /// Records errors, warnings and notices, without looking for duplicates.
    pub fn report_all(&mut self, diagnostics: Vec<Diagnostic>) {
        for diagnostic in diagnostics {
            if diagnostic.is_error() {
                self.errors.push(diagnostic);
            } else {
                self.source.warnings.push(diagnostic);
            }
        }
    }

    /// Adds every file below `dir`, except spec files, with the same role.
    pub fn add_whole_folder(&mut self, dir: &RepoPath, role: FileRole) -> Result<()> {
        self.add_folder(dir, &|_| true, &|_| Some(role))?;
        Ok(())
    }

    /// Adds the files below `dir`, except spec files, and returns each with its scan. A missing folder adds nothing.
    ///
    /// `should_enter` is given the name of each subfolder. `role_of` is given each path relative to `dir`, and returns
    /// `None` for a file that is to be left out.
    pub fn add_folder(
        &mut self,
        dir: &RepoPath,
        should_enter: &dyn Fn(&str) -> bool,
        role_of: &dyn Fn(&str) -> Option<FileRole>,
    ) -> Result<Vec<(RepoPath, Arc<FileScan>)>> {
        let Some(root) = tree::find(self.tree(), dir)? else {
            return Ok(Vec::new());
        };
        let max_folders = self.limits().source_files;
        let mut added = Vec::new();
        let mut folder_count = 0;
        let mut pending = vec![PendingFolder {
            path: dir.clone(),
            real_path: root.path,
            real_ancestors: Vec::new(),
        }];
        while let Some(folder) = pending.pop() {
            folder_count += 1;
            Limits::check(folder_count, max_folders, "folders in a source folder", "sourceFiles")?;
            for entry in self.tree().entries(&folder.real_path)?.iter() {
                let path = folder.path.child(&entry.name);
                let role = role_of(path.below(dir).unwrap_or_default());
                if role.is_none() && !should_enter(&entry.name) {
                    continue;
                }
                let target = match folder.resolve(self.tree(), entry) {
                    Ok(target) => target,
                    Err(error) => {
                        self.skip_broken_entry(path, role, error);
                        continue;
                    }
                };
                if target.is_dir() {
                    if should_enter(&entry.name) {
                        pending.push(folder.subfolder(path, target.path));
                    }
                } else if let Some(role) = role
                    && !self.may_be_spec_file(&path, &target, role)?
                {
                    let scan = self.add_file(&path, &target, role)?;
                    added.push((path, scan));
                } else {
                    self.left_out.push(path);
                }
            }
        }
        Ok(added)
    }

    /// Reports a submodule or broken symlink, unless its role is `FileRole::Nearby`. A failure to read the tree is
    /// always reported.
    fn skip_broken_entry(&mut self, path: RepoPath, role: Option<FileRole>, error: Diagnostic) {
        let is_read_failure = matches!(error.code, Code::Git | Code::Io);
        if role == Some(FileRole::Nearby) && !is_read_failure {
            self.left_out.push(path);
        } else {
            self.errors.push(error);
        }
    }

    /// Adds the file `target` under `path`. The two paths differ if a symlink led to the file.
    pub fn add_file(&mut self, path: &RepoPath, target: &Found, role: FileRole) -> Result<Arc<FileScan>> {
        let blob = self.tree().blob(&target.path, &target.entry)?;
        let scan = self
            .scan(path, blob, role)
            .map_err(|error| error.in_file(path, BlobId::default()))?;
        let file = SourceFile {
            blob,
            executable: target.entry.kind == EntryKind::File { executable: true },
            templated: scan.templated,
            encrypted: scan.encrypted,
        };
        // A file can be added in several roles. A later role counts if it needs more processing than the earlier one.
        let earlier = self.source.files.get(path).copied();
        if earlier
            .is_none_or(|earlier| (file.templated && !earlier.templated) || (file.encrypted && !earlier.encrypted))
        {
            self.source.files.insert(path.clone(), file);
            for (reference, position) in &scan.references {
                self.source.reference_sites.push(ReferenceSite {
                    reference: reference.clone(),
                    file: path.clone(),
                    at: *position,
                });
            }
        }
        if self.declares_template_parameters {
            for parameter in &scan.parameters {
                let is_sensitive = self
                    .source
                    .declared_variables
                    .entry(parameter.name.clone())
                    .or_default();
                *is_sensitive |= parameter.generated_from.is_some();
            }
        }
        for diagnostic in &scan.diagnostics {
            self.report_once(diagnostic.clone().in_file(path, blob));
        }
        if earlier.is_none() {
            self.total_bytes += scan.size;
        }
        self.check_limits()?;
        Ok(scan)
    }

    fn check_limits(&self) -> Result<()> {
        let limits = self.limits();
        let file_count = self.source.files.len();
        Limits::check(
            file_count,
            limits.source_files,
            "files in a source folder",
            "sourceFiles",
        )?;
        Limits::check(
            self.total_bytes,
            limits.source_bytes,
            "bytes in a source folder",
            "sourceBytes",
        )
    }

    /// Returns whether a file consists of specs, or is too broken to tell. A broken file is also reported as an error,
    /// unless its role is `FileRole::Nearby`.
    pub fn may_be_spec_file(&mut self, path: &RepoPath, target: &Found, role: FileRole) -> Result<bool> {
        if !path.is_yaml_or_json() || mount_point_of(path).is_some() {
            return Ok(false);
        }
        let blob = self.tree().blob(&target.path, &target.entry)?;
        match (self.spec_status)(&target.path, blob)? {
            SpecStatus::OnlySpecs => Ok(true),
            SpecStatus::Other => Ok(false),
            SpecStatus::Unreadable => {
                if role != FileRole::Nearby {
                    let message = format!("`{path}` is in the source folder, and has errors");
                    let error = Diagnostic::error(Code::SourceUnreadable, message).help("correct that file");
                    self.errors.push(error);
                }
                Ok(true)
            }
        }
    }

    /// Scans a file, or takes its scan from the cache.
    fn scan(&mut self, path: &RepoPath, blob: BlobId, role: FileRole) -> Result<Arc<FileScan>> {
        let source_dir = &self.source.dir;
        let placeholder_options = self.source.placeholders.as_ref();
        let key = ScanKey {
            blob,
            role,
            is_yaml_or_json: path.is_yaml_or_json(),
            placeholders: placeholder_options.map(|options| Digest::of(&(options, source_dir, path))),
        };
        let scanner = Scanner {
            tree: self.tree(),
            limits: self.limits(),
            source_dir,
            placeholders: self.placeholders.as_ref(),
        };
        self.scans.get_or_scan(key, || scanner.scan(path, blob, role))
    }
}

fn dangling_symlink_error(path: &RepoPath) -> Diagnostic {
    Diagnostic::error(Code::MissingFile, format!("the symlink `{path}` leads nowhere")).help("correct it, or remove it")
}
