//! Finds the files that a kustomization uses, including those outside its own folder.
//!
//! kustomize has no wildcards. If a file that it needs is missed here, the build fails, and never renders fewer
//! objects.

pub mod paths;

use std::collections::BTreeSet;

use paths::{Reference, Usage, is_inline_content};

use super::gather::{FileRole, Walk};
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

/// Builds the error for a kustomization that refers to a URL or another Git repository.
pub fn remote_base_error() -> Diagnostic {
    Diagnostic::error(
        Code::Unsupported,
        "a remote base cannot be frozen or checked, so it is not fetched",
    )
    .help("commit a copy (`kustomize localize` makes one), or use a `Repository` for it")
}

/// A folder with a kustomization file in it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kustomization {
    dir: RepoPath,
    /// If this kustomization's objects configure plugins, the folder of the kustomization that runs those plugins.
    /// Paths in their configuration start from that folder.
    plugin_base_dir: Option<RepoPath>,
}

/// Adds the folder `dir` to the walk, and every file that its kustomization refers to, directly or indirectly.
pub(super) fn gather(walk: &mut Walk<'_>, dir: &RepoPath) -> Result<()> {
    walk.add_folder(dir, &|_| true, &|_| Some(FileRole::Nearby))?;
    let mut visited = BTreeSet::new();
    let mut pending = vec![Kustomization {
        dir: dir.clone(),
        plugin_base_dir: None,
    }];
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
    let origin = Origin {
        file: path.clone(),
        blob,
        document: 0,
    };
    if let Some(pointer) = paths::chart_in(&document) {
        return Err(
            Diagnostic::error(Code::Unsupported, "a kustomization cannot render a chart")
                .help("make the chart a resource of its own")
                .at(origin.at(pointer)),
        );
    }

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
        _ if reference.is_remote() => return Err(remote_base_error()),
        Ok((path, None)) => return Err(missing_file(format!("there is no `{path}`"))),
        Err(error) => return Err(error),
    };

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
        walk.add_file(&path, &found, FileRole::Input)?;
    }
    Ok(())
}
