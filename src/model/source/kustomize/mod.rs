//! Finds the files that a kustomization uses, including those outside its own folder.
//!
//! kustomize has no wildcards. If a file that it needs is missed here, the build fails, and never renders fewer
//! objects.

pub mod charts;
pub mod edit;
pub mod paths;
pub mod remote;

use std::collections::BTreeSet;

use paths::{Reference, Usage, is_inline_content};

use super::gather::{FileRole, SourceSettings, Walk};
use super::manifest_folder::FolderContent;
use crate::base::tree::{self, Found};
use crate::base::{Code, Diagnostic, Origin, RepoPath, Result, Tree};

/// The names that kustomize accepts for a kustomization file.
pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Returns whether `name` is the name of a kustomization file.
pub fn is_kustomization(name: &str) -> bool {
    FILE_NAMES.contains(&name)
}

/// Finds the kustomization file in a folder. Returns its path in that folder, and what the path leads to.
pub(super) fn find_kustomization_file(files: &dyn Tree, dir: &RepoPath) -> Result<Option<(RepoPath, Found)>> {
    for name in FILE_NAMES {
        let path = dir.child(name);
        if let Some(found) = tree::find(files, &path)?
            && !found.is_dir()
        {
            return Ok(Some((path, found)));
        }
    }
    Ok(None)
}

/// Builds the error for a kustomization that refers to something remote which trueup does not fetch.
pub fn remote_base_error() -> Diagnostic {
    let message = "this address names no tag or commit of a Git repository, so Git would not say what runs";
    Diagnostic::error(Code::Unsupported, message)
        .help("add `?ref=TAG` to a remote base; commit a copy of a single file (`kustomize localize` makes one)")
}

/// A folder with a kustomization file in it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kustomization {
    dir: RepoPath,
    /// If this kustomization's objects configure plugins, the folder of the kustomization that runs those plugins.
    /// Paths in their configuration start from that folder.
    plugin_base_dir: Option<RepoPath>,
}

impl Kustomization {
    fn at(dir: RepoPath) -> Self {
        Self {
            dir,
            plugin_base_dir: None,
        }
    }
}

/// Adds the folder `dir` to the walk, and every file that its kustomization refers to, directly or indirectly.
pub(super) fn gather(walk: &mut Walk<'_>, dir: &RepoPath, settings: &SourceSettings) -> Result<()> {
    walk.add_folder(dir, &|_| true, &|_| Some(FileRole::Nearby))?;
    gather_with_components(walk, dir, vec![Kustomization::at(dir.clone())], settings)
}

/// Adds what a folder with no kustomization consists of, and records the `resources` of the one that it is to get.
pub(super) fn gather_generated(
    walk: &mut Walk<'_>,
    dir: &RepoPath,
    content: &FolderContent,
    settings: &SourceSettings,
) -> Result<()> {
    let mut resources = Vec::new();
    for (path, found) in &content.manifests {
        walk.add_file(path, found, FileRole::Manifest)?;
        resources.push(format!("./{}", path.seen_from(dir)));
    }
    let mut nested = Vec::new();
    for file in &content.kustomizations {
        resources.push(format!("./{}", file.parent().seen_from(dir)));
        nested.push(Kustomization::at(file.parent()));
    }
    resources.sort();
    walk.source.generated_resources = Some(resources);
    gather_with_components(walk, dir, nested, settings)
}

/// Adds the kustomizations in `pending`, the components that the spec adds to the one in `dir`, and all that they name.
fn gather_with_components(
    walk: &mut Walk<'_>,
    dir: &RepoPath,
    mut pending: Vec<Kustomization>,
    settings: &SourceSettings,
) -> Result<()> {
    for component in settings.components.iter().flatten() {
        let reference = Reference {
            usage: Usage::Resource,
            text: component.clone(),
            pointer: String::new(),
        };
        follow_reference(walk, &Kustomization::at(dir.clone()), &reference, &mut pending)
            .map_err(|error| error.context("`kustomize.components`"))?;
    }
    let mut visited = BTreeSet::new();
    while let Some(kustomization) = pending.pop() {
        if visited.insert(kustomization.clone()) {
            add_kustomization(walk, &kustomization, &mut pending)?;
        }
    }
    Ok(())
}

/// Adds a kustomization file and the files that it refers to. The kustomizations that it refers to go to `pending`.
fn add_kustomization(
    walk: &mut Walk<'_>,
    kustomization: &Kustomization,
    pending: &mut Vec<Kustomization>,
) -> Result<()> {
    let Some((path, found)) = find_kustomization_file(walk.tree(), &kustomization.dir)? else {
        return Ok(());
    };
    let blob = walk.tree().blob(&found.path, &found.entry)?;
    let bytes = walk.tree().read(blob)?;
    let documents = paths::documents(&bytes, walk.limits()).map_err(|error| error.in_file(&path, blob))?;
    // kustomize reads only the first document.
    let document = documents.into_iter().next().unwrap_or_default();
    let origin = Origin::new(&path, blob, 0);

    let references = paths::in_kustomization(&document);
    if let Some(real_dir) = symlink_target_to_keep(walk.tree(), &kustomization.dir, &references)? {
        walk.source.links.insert(kustomization.dir.clone(), real_dir.clone());
        pending.push(Kustomization {
            dir: real_dir,
            plugin_base_dir: kustomization.plugin_base_dir.clone(),
        });
        return Ok(());
    }

    add_input_file(walk, kustomization, &path, &found, FileRole::Input)?;
    let charts = charts::in_kustomization(&document, &kustomization.dir);
    for chart in charts.map_err(|error| error.at(origin.at("/helmCharts")))? {
        walk.source.has_helm_charts = true;
        remote::check_stays_inside(&kustomization.dir, &chart.dir)?;
        walk.add_whole_folder(&chart.dir, FileRole::Copied)?;
    }
    for reference in references {
        if let Err(error) = follow_reference(walk, kustomization, &reference, pending) {
            walk.errors.push(error.or_at(&origin.at(reference.pointer)));
        }
    }
    Ok(())
}

/// Returns the real path of `dir`, if `dir` is behind a symlink that must stay a symlink in the workspace.
///
/// Such a folder is normally written to the workspace as a copy. But kustomize resolves paths from a link's target, so
/// a copy is wrong if one of the references would lead somewhere else from it.
fn symlink_target_to_keep(files: &dyn Tree, dir: &RepoPath, references: &[Reference]) -> Result<Option<RepoPath>> {
    let real_dir = match tree::find(files, dir)? {
        Some(found) if found.path != *dir => found.path,
        _ => return Ok(None),
    };
    let real_path_from = |base: &RepoPath, reference: &Reference| {
        let (_, found) = look_up(files, base, &reference.text).ok()?;
        Some(found?.path)
    };
    let a_copy_would_differ = references
        .iter()
        .any(|reference| real_path_from(dir, reference) != real_path_from(&real_dir, reference));
    Ok(a_copy_would_differ.then_some(real_dir))
}

/// Joins `relative_path` to `base`. Returns the joined path, and what it leads to if it exists.
fn look_up(files: &dyn Tree, base: &RepoPath, relative_path: &str) -> Result<(RepoPath, Option<Found>)> {
    let path = base.join(relative_path)?;
    let found = tree::find(files, &path)?;
    Ok((path, found))
}

/// Adds the file that `reference` names. If it names another kustomization, adds that to `pending`.
fn follow_reference(
    walk: &mut Walk<'_>,
    kustomization: &Kustomization,
    reference: &Reference,
    pending: &mut Vec<Kustomization>,
) -> Result<()> {
    if reference.usage == Usage::InlinePlugin {
        return add_files_named_by_plugins(walk, &kustomization.dir, reference.text.as_bytes());
    }
    // A path that exists wins, even if it also looks like an inline patch or a remote address.
    let (path, found) = match look_up(walk.tree(), &kustomization.dir, &reference.text) {
        Ok((path, Some(found))) => (path, found),
        _ if is_inline_content(&reference.text) => return Ok(()),
        _ if reference.is_remote() && reference.usage == Usage::Resource => {
            if let Some(dir) = remote::fetch(walk, &reference.text)? {
                pending.push(Kustomization {
                    dir,
                    plugin_base_dir: kustomization.plugin_base_dir.clone(),
                });
            }
            return Ok(());
        }
        _ if reference.is_remote() => return Err(remote_base_error()),
        Ok((path, None)) => return Err(missing_file(format!("there is no `{path}`"))),
        Err(error) => return Err(error),
    };
    remote::check_stays_inside(&kustomization.dir, &found.path)?;

    if found.is_dir() {
        if find_kustomization_file(walk.tree(), &path)?.is_none() {
            return Err(missing_file(format!("`{path}` has no kustomization.yaml")));
        }
        let plugin_base_dir = if reference.usage == Usage::Plugin {
            Some(kustomization.dir.clone())
        } else {
            kustomization.plugin_base_dir.clone()
        };
        pending.push(Kustomization {
            dir: path,
            plugin_base_dir,
        });
        return Ok(());
    }

    let is_manifest = reference.usage == Usage::Resource && path.is_yaml_or_json();
    let role = if is_manifest {
        FileRole::KustomizeResource
    } else {
        FileRole::Input
    };
    add_input_file(walk, kustomization, &path, &found, role)?;
    if reference.usage == Usage::Plugin {
        let configuration = walk.tree().read(walk.source.files[&path].blob)?;
        add_files_named_by_plugins(walk, &kustomization.dir, &configuration)?;
    }
    Ok(())
}

fn missing_file(message: String) -> Diagnostic {
    Diagnostic::error(Code::MissingFile, message).help("correct the path, or commit what it names")
}

/// Adds one input file of a kustomization.
fn add_input_file(
    walk: &mut Walk<'_>,
    kustomization: &Kustomization,
    path: &RepoPath,
    found: &Found,
    role: FileRole,
) -> Result<()> {
    walk.add_file(path, found, role)?;
    // If the kustomization builds plugin configurations, a patch can put a path anywhere in them. So add every file
    // that any word of the input names.
    if let Some(plugin_base_dir) = &kustomization.plugin_base_dir {
        let bytes = walk.tree().read(walk.source.files[path].blob)?;
        let text = String::from_utf8_lossy(&bytes);
        for word in text.split(|c: char| c.is_whitespace() || "\"',=[]{}".contains(c)) {
            add_file_if_present(walk, plugin_base_dir, word)?;
        }
    }
    Ok(())
}

/// Adds the files that plugin configurations name. A path that does not exist is not an error here, because only
/// kustomize knows whether the plugin opens it.
fn add_files_named_by_plugins(walk: &mut Walk<'_>, dir: &RepoPath, configuration: &[u8]) -> Result<()> {
    for document in paths::documents(configuration, walk.limits()).unwrap_or_default() {
        for reference in paths::in_plugin(&document) {
            add_file_if_present(walk, dir, &reference.text)?;
        }
    }
    Ok(())
}

fn add_file_if_present(walk: &mut Walk<'_>, dir: &RepoPath, relative_path: &str) -> Result<()> {
    if let Ok((path, Some(found))) = look_up(walk.tree(), dir, relative_path)
        && !found.is_dir()
    {
        remote::check_stays_inside(dir, &found.path)?;
        walk.add_file(&path, &found, FileRole::Input)?;
    }
    Ok(())
}
