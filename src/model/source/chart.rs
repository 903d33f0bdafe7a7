//! Finds the files of a Helm chart and of its local dependencies, and tells charts from other Kubernetes sources.

use std::collections::BTreeSet;

use super::Source;
use super::gather::{FileRole, Walk};
use super::kustomize::is_kustomization;
use super::values_files::{may_be_values_file, readable_prefixes};
use crate::base::{BlobId, Code, Diagnostic, Limits, RepoPath, Result, yaml};

pub const CHART_FILE: &str = "Chart.yaml";

/// The file in which a chart of `apiVersion: v1` lists its dependencies.
const REQUIREMENTS_FILE: &str = "requirements.yaml";

/// The form of a Kubernetes source, which decides how it is rendered into objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Manifests,
    Kustomization,
    Chart,
}

impl Source {
    /// Returns the source's layout. Helm settings in the spec decide first, then a kustomization file, then a chart
    /// file.
    pub fn layout(&self) -> Layout {
        let relative_paths = || self.files.keys().filter_map(|path| path.below(&self.dir));
        if self.has_helm_settings {
            Layout::Chart
        } else if self.generated_resources.is_some() || relative_paths().any(is_kustomization) {
            Layout::Kustomization
        } else if relative_paths().any(|path| path == CHART_FILE) {
            Layout::Chart
        } else {
            Layout::Manifests
        }
    }
}

/// An entry of the `dependencies` list in a chart's metadata or lock file. A missing key is read as an empty string.
pub struct Dependency {
    pub name: String,
    pub version: String,
    pub repository: String,
}

impl Dependency {
    /// Returns the dependency's folder, relative to the chart, if its repository is a `file://` path.
    fn local_path(&self) -> Option<&str> {
        self.repository.strip_prefix("file://")
    }
}

/// Parses the `dependencies` list of a `Chart.yaml`, `requirements.yaml` or lock file.
pub fn dependencies(bytes: &[u8], limits: &Limits) -> Result<Vec<Dependency>> {
    let documents = yaml::parse_like_helm(&yaml::decode(bytes)?, limits)?;
    let lists = documents.iter().filter_map(|document| document.get("dependencies"));
    let mut dependencies = Vec::new();
    for entry in lists.flat_map(yaml::Node::items) {
        let text_at = |key: &str| entry.text_at(key).unwrap_or_default().to_owned();
        dependencies.push(Dependency {
            name: text_at("name"),
            version: text_at("version"),
            repository: text_at("repository"),
        });
    }
    Ok(dependencies)
}

/// Adds the chart in `root` to the walk, with the local charts that it depends on, directly or indirectly.
pub(super) fn gather(walk: &mut Walk<'_>, root: &RepoPath) -> Result<()> {
    let mut pending_dirs = vec![root.clone()];
    while let Some(dir) = pending_dirs.pop() {
        if !walk.visited_folders.insert(dir.clone()) {
            continue;
        }
        walk.add_folder(&dir, &|_| true, &|relative_path| Some(role_in_chart(relative_path)))?;
        pending_dirs.extend(local_dependencies(walk, &dir)?);
        pending_dirs.extend(local_requirements(walk, &dir)?);
    }
    let mut relative_paths = walk.source.files.keys().filter_map(|path| path.below(root));
    if relative_paths.any(may_be_values_file) {
        walk.source.readable_by_templates = files_readable_by_templates(walk, root)?;
    }
    Ok(())
}

/// Returns how the paths begin that the gathered templates may read, or `None` if that is not known.
///
/// A library's templates run with the files of the chart that includes them, so those of all dependencies count. They
/// are not known if they are in an archive, still to be downloaded or encrypted. Nor is anything left out if a
/// dependency is in an unusual folder inside the chart, since its own files would look like values files.
fn files_readable_by_templates(walk: &Walk<'_>, root: &RepoPath) -> Result<Option<BTreeSet<String>>> {
    if walk
        .visited_folders
        .iter()
        .any(|dir| dir.below(root).is_some_and(|below| !below.starts_with("charts/")))
    {
        return Ok(None);
    }
    let mut prefixes = BTreeSet::new();
    for (path, file) in &walk.source.files {
        if [CHART_FILE, REQUIREMENTS_FILE].contains(&path.name()) {
            let is_remote =
                |dependency: &Dependency| !dependency.repository.is_empty() && dependency.local_path().is_none();
            match read_dependencies(walk, path, file.blob) {
                Ok(dependencies) if !dependencies.iter().any(is_remote) => continue,
                _ => return Ok(None),
            }
        }
        if path.name().ends_with(".tgz") {
            return Ok(None);
        }
        if path.segments().any(|segment| segment == "templates") {
            if file.encrypted || walk.tree().size(file.blob)? > walk.limits().manifest_bytes {
                return Ok(None);
            }
            prefixes.extend(readable_prefixes(&walk.tree().read(file.blob)?));
            if prefixes.contains("") {
                return Ok(None);
            }
        }
    }
    Ok(Some(prefixes))
}

/// Returns how a chart's file is used. Expressions are evaluated only in the values file, because the templates are
/// written in Helm's own language.
fn role_in_chart(relative_path: &str) -> FileRole {
    if relative_path == "values.yaml" {
        FileRole::Input
    } else if relative_path.starts_with("templates/") || relative_path.starts_with("crds/") {
        FileRole::Verbatim
    } else {
        FileRole::Copied
    }
}

/// Returns the folders of the local dependencies in a chart's `Chart.yaml`.
fn local_dependencies(walk: &Walk<'_>, dir: &RepoPath) -> Result<Vec<RepoPath>> {
    let path = dir.child(CHART_FILE);
    let Some(file) = walk.source.files.get(&path) else {
        let message = format!("`{dir}` is used as a chart, and has no {CHART_FILE}");
        return Err(Diagnostic::error(Code::MissingFile, message)
            .help("correct the path, or name a chart with `helm.repository`, `chart` and `version`"));
    };
    let mut folders = Vec::new();
    for dependency in read_dependencies(walk, &path, file.blob)? {
        if let Some(local_path) = dependency.local_path() {
            folders.push(dir.join(local_path).map_err(|error| error.in_file(&path, file.blob))?);
        }
    }
    Ok(folders)
}

/// Returns the folders of the local dependencies in a chart's `requirements.yaml`, if it has that file. A dependency is
/// left out if the chart has a copy of it under `charts/`.
fn local_requirements(walk: &Walk<'_>, dir: &RepoPath) -> Result<Vec<RepoPath>> {
    let path = dir.child(REQUIREMENTS_FILE);
    let Some(file) = walk.source.files.get(&path) else {
        return Ok(Vec::new());
    };
    let mut folders = Vec::new();
    for dependency in read_dependencies(walk, &path, file.blob)? {
        let Some(local_path) = dependency.local_path() else {
            continue;
        };
        // The copy is either the folder `charts/NAME` or the archive `charts/NAME-VERSION.tgz`.
        let copy_prefix = dir.child("charts").child(&dependency.name);
        let has_copy = walk
            .source
            .files
            .keys()
            .any(|known| known.as_str().starts_with(copy_prefix.as_str()));
        if !has_copy {
            folders.push(dir.join(local_path).map_err(|error| error.in_file(&path, file.blob))?);
        }
    }
    Ok(folders)
}

fn read_dependencies(walk: &Walk<'_>, path: &RepoPath, blob: BlobId) -> Result<Vec<Dependency>> {
    let bytes = walk.tree().read(blob)?;
    dependencies(&bytes, walk.limits()).map_err(|error| error.in_file(path, blob))
}
