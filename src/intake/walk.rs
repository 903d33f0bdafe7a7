//! Which files of a tree are searched for specs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::base::tree::{self, Found};
use crate::base::{Diagnostic, EntryKind, RepoPath, Result, Tree};

pub const IGNORE_FILE: &str = ".trueupignore";

#[derive(Default)]
pub struct Candidates {
    pub files: Vec<(RepoPath, Found)>,
    /// A symlink may bring in files from outside the scope.
    pub reaches_out: bool,
}

/// Each YAML or JSON file below `scope` that is not ignored. With `only`, those among these paths.
pub fn candidates(
    tree: &dyn Tree,
    scope: &RepoPath,
    held: &BTreeSet<RepoPath>,
    only: Option<&BTreeSet<RepoPath>>,
) -> Result<Candidates> {
    let top = tree::find(tree, scope)?.filter(Found::is_dir).ok_or_else(|| {
        Diagnostic::error("missing-folder", format!("there is no folder `{scope}` to read specs from"))
            .help("correct `source.path`")
    })?;
    let (mut all, mut visited, way) = (Candidates::default(), BTreeSet::new(), only.map(way_to));
    let mut ahead: Vec<(RepoPath, Vec<Arc<Gitignore>>)> = vec![(top.path.clone(), Vec::new())];
    while let Some((dir, mut rules)) = ahead.pop() {
        if !visited.insert(dir.clone()) {
            continue;
        }
        let entries = tree.entries(&dir)?;
        if let Some(entry) =
            entries.iter().find(|entry| entry.name == IGNORE_FILE && matches!(entry.kind, EntryKind::File { .. }))
        {
            let path = dir.child(IGNORE_FILE);
            rules.push(Arc::new(ignore_rules(&path, &tree.read(tree.blob(&path, entry)?)?)?));
        }
        let names = way.as_ref().map(|way| way.get(dir.as_str()));
        let is_on_the_way = |name: &str| names.is_none_or(|names| names.is_some_and(|names| names.contains(name)));
        for entry in entries.iter().filter(|entry| is_on_the_way(&entry.name)) {
            let path = dir.child(&entry.name);
            let mut verdicts =
                rules.iter().rev().map(|rules| rules.matched(format!("/{path}"), entry.kind == EntryKind::Dir));
            if verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore()) {
                continue;
            }
            all.reaches_out |= entry.kind == EntryKind::Symlink && !top.path.is_root();
            let held_specs = || held.iter().any(|file| *file == path || file.below(&path).is_some());
            let found = match entry.kind {
                EntryKind::Submodule if held_specs() => return Err(tree::submodule(&path)),
                EntryKind::Submodule => continue,
                // A link to something in the scope would only read it twice.
                EntryKind::Symlink => match tree::find(tree, &path) {
                    Ok(Some(found))
                        if found.path.below(&top.path).is_none() && top.path.below(&found.path).is_none() =>
                    {
                        found
                    }
                    Err(error) if held_specs() => return Err(error),
                    _ => continue,
                },
                _ => Found { path: path.clone(), entry: entry.clone() },
            };
            if found.is_dir() {
                ahead.push((found.path, rules.clone()));
            } else if path.is_yaml_or_json() {
                all.files.push((path, found));
            }
        }
    }
    Ok(all)
}

/// In each folder, the names that lead to any of the paths.
fn way_to(paths: &BTreeSet<RepoPath>) -> HashMap<&str, BTreeSet<&str>> {
    let mut way: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    for mut path in paths.iter().map(RepoPath::as_str) {
        while !path.is_empty() {
            let (dir, name) = path.rsplit_once('/').unwrap_or(("", path));
            way.entry(dir).or_default().insert(name);
            path = dir;
        }
    }
    way
}

fn ignore_rules(file: &RepoPath, bytes: &[u8]) -> Result<Gitignore> {
    let invalid = |error: ignore::Error| {
        Diagnostic::error("invalid-value", format!("{file}: {error}")).help("it has the syntax of .gitignore")
    };
    let mut builder = GitignoreBuilder::new(format!("/{}", file.parent().as_str()));
    for line in crate::yaml::decode(bytes).map_err(|error| error.context(file))?.lines() {
        builder.add_line(None, line).map_err(invalid)?;
    }
    builder.build().map_err(invalid)
}
