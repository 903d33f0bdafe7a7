//! A kustomization and what it refers to.

use super::gather::{Role, Walk};
use crate::base::tree::{self, Found};
use crate::base::{Diagnostic, Position, RepoPath, Result, Tree};
use crate::yaml::{self, Node};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Where a kustomization names paths. Lists along the way are searched item by item.
const PATH_KEYS: [&str; 20] = [
    "resources",
    "bases",
    "components",
    "crds",
    "configurations",
    "generators",
    "transformers",
    "validators",
    "patches",
    "patches.path",
    "patchesStrategicMerge",
    "patchesJson6902.path",
    "replacements.path",
    "openapi.path",
    "configMapGenerator.files",
    "configMapGenerator.envs",
    "configMapGenerator.env",
    "secretGenerator.files",
    "secretGenerator.envs",
    "secretGenerator.env",
];

/// Where a built-in plugin's own configuration names paths.
const PLUGIN_KEYS: [&str; 5] = ["path", "paths", "files", "envs", "replacements.path"];

pub fn is_kustomization(name: &str) -> bool {
    FILE_NAMES.contains(&name)
}

pub(super) fn file_in(tree: &dyn Tree, dir: &RepoPath) -> Result<Option<(RepoPath, Found)>> {
    for path in FILE_NAMES.map(|name| dir.child(name)) {
        if let Some(found) = tree::find(tree, &path)?.filter(|found| !found.is_dir()) {
            return Ok(Some((path, found)));
        }
    }
    Ok(None)
}

pub(super) fn gather(walk: &mut Walk<'_>, dir: &RepoPath) -> Result<()> {
    walk.add_folder(dir, &|_| true, &|_| Some(Role::Carried))?;
    let mut ahead: Vec<(RepoPath, RepoPath, Found)> = Vec::new();
    ahead.extend(file_in(walk.tree(), dir)?.map(|(path, found)| (dir.clone(), path, found)));
    while let Some((base, path, found)) = ahead.pop() {
        if !walk.followed.insert(path.clone()) {
            continue;
        }
        walk.add_file(&path, &found, Role::Fragment)?;
        let blob = walk.tree().blob(&found.path, &found.entry)?;
        let named = references(&walk.tree().read(blob)?, is_kustomization(path.name()), walk);
        for (key, text, at) in named.map_err(|error| error.in_file(&path, blob))? {
            if let Err(error) = follow(walk, &base, key, &text, &mut ahead) {
                walk.errors.push(if error.file.is_some() { error } else { error.in_file(&path, blob).position(at) });
            }
        }
    }
    Ok(())
}

fn references(bytes: &[u8], is_kustomization: bool, walk: &Walk<'_>) -> Result<Vec<(&'static str, String, Position)>> {
    let mut named = Vec::new();
    for document in yaml::parse(&yaml::decode(bytes)?, walk.limits())? {
        if let Some((key, _)) = ["helmCharts", "helmChartInflationGenerator"].iter().find_map(|key| document.entry(key))
        {
            return Err(Diagnostic::error("unsupported", "a kustomization cannot render a chart")
                .help("make the chart a resource of its own")
                .position(key.at));
        }
        for key in if is_kustomization { &PATH_KEYS[..] } else { &PLUGIN_KEYS[..] } {
            let nodes = key.split('.').fold(vec![&document], |nodes, step| {
                let values = nodes.into_iter().filter_map(|node| node.get(step));
                values.flat_map(|value| std::iter::once(value).chain(value.items())).collect::<Vec<&Node>>()
            });
            // Text with several lines is a patch or a plugin written in place.
            let is_path = |text: &&str| !text.contains('\n') && !text.starts_with(['{', '[']);
            let paths = nodes
                .into_iter()
                .filter(|node| !node.is_null())
                .filter_map(|node| Some((node.text().filter(is_path)?, node.at)));
            named.extend(paths.map(|(text, at)| (*key, text.to_owned(), at)));
        }
    }
    Ok(named)
}

fn follow(
    walk: &mut Walk<'_>,
    base: &RepoPath,
    key: &str,
    text: &str,
    ahead: &mut Vec<(RepoPath, RepoPath, Found)>,
) -> Result<()> {
    let text = if key.ends_with("files") { text.split_once('=').map_or(text, |(_, path)| path) } else { text };
    if text.contains("://") || text.starts_with("git@") || text.starts_with("github.com") || text.contains("?ref=") {
        return Err(Diagnostic::error(
            "unsupported",
            "a remote base cannot be frozen or checked, so it is not fetched",
        )
        .help("commit a copy (`kustomize localize` makes one), or use a `Repository` for it"));
    }
    let path = base.join(text)?;
    let missing =
        |what: String| Diagnostic::error("missing-file", what).help("correct the path, or commit what it names");
    let found = tree::find(walk.tree(), &path)?.ok_or_else(|| missing(format!("there is no `{path}`")))?;
    if found.is_dir() {
        let inner =
            file_in(walk.tree(), &path)?.ok_or_else(|| missing(format!("`{path}` has no kustomization.yaml")))?;
        ahead.push((path, inner.0, inner.1));
    } else if matches!(key, "generators" | "transformers" | "validators") {
        ahead.push((base.clone(), path, found));
    } else {
        let is_manifest = key == "resources" && path.is_yaml_or_json();
        walk.add_file(&path, &found, if is_manifest { Role::Manifest } else { Role::Fragment })?;
    }
    Ok(())
}
