//! Walks a tree to list the files that may contain specs, following symlinks and honouring `.trueupignore`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::base::tree::{self, Found};
use crate::base::{Code, Diagnostic, Entry, EntryKind, RepoPath, Result, Tree, yaml};

/// The name of the files that exclude paths from the search for specs. They have the syntax of `.gitignore`.
pub const IGNORE_FILE: &str = ".trueupignore";

/// The files that may contain specs.
#[derive(Default)]
pub struct Candidates {
    /// The path of each file, with what it leads to. The two differ for a symlink.
    pub files: Vec<(RepoPath, Found)>,
    /// Whether there is a symlink that may lead to files outside the scope.
    pub may_leave_scope: bool,
}

/// Returns each YAML or JSON file below `scope` that is not ignored. If `only` is given, other paths are skipped.
///
/// `expected_files` are the files that contained specs at the last intake. If a submodule or a broken symlink has taken
/// the place of one, that is an error, because its specs must not be mistaken for removed.
pub fn find_candidates(
    tree: &dyn Tree,
    scope: &RepoPath,
    expected_files: &BTreeSet<RepoPath>,
    only: Option<&BTreeSet<RepoPath>>,
) -> Result<Candidates> {
    let Some(root) = tree::find(tree, scope)?.filter(Found::is_dir) else {
        let message = format!("there is no folder `{scope}` to read specs from");
        return Err(Diagnostic::error(Code::MissingFolder, message).help("correct `source.path`"));
    };
    let root = root.path;
    let names_by_dir = only.map(names_leading_to);
    let no_names = BTreeSet::new();
    let mut candidates = Candidates::default();
    let mut visited = BTreeSet::new();
    let mut pending_dirs = vec![(root.clone(), IgnoreRules::default())];
    while let Some((dir, mut ignore_rules)) = pending_dirs.pop() {
        if !visited.insert(dir.clone()) {
            continue;
        }
        let entries = tree.entries(&dir)?;
        ignore_rules.add_from(tree, &dir, &entries)?;
        let only_names = names_by_dir
            .as_ref()
            .map(|names| names.get(dir.as_str()).unwrap_or(&no_names));
        for entry in entries.iter() {
            if only_names.is_some_and(|names| !names.contains(entry.name.as_str())) {
                continue;
            }
            let path = dir.child(&entry.name);
            if ignore_rules.ignores(&path, entry) {
                continue;
            }
            candidates.may_leave_scope |= entry.kind == EntryKind::Symlink && !root.is_root();
            let Some(target) = follow_entry(tree, &root, &path, entry, expected_files)? else {
                continue;
            };
            if target.is_dir() {
                pending_dirs.push((target.path, ignore_rules.clone()));
            } else if path.is_yaml_or_json() {
                candidates.files.push((path, target));
            }
        }
    }
    Ok(candidates)
}

/// Returns the file or folder that an entry leads to, or `None` if the walk from `root` skips the entry.
fn follow_entry(
    tree: &dyn Tree,
    root: &RepoPath,
    path: &RepoPath,
    entry: &Entry,
    expected_files: &BTreeSet<RepoPath>,
) -> Result<Option<Found>> {
    let had_specs = || {
        expected_files
            .iter()
            .any(|file| file == path || file.below(path).is_some())
    };
    match entry.kind {
        EntryKind::Submodule if had_specs() => Err(tree::submodule(path)),
        EntryKind::Submodule => Ok(None),
        EntryKind::Symlink => match tree::find(tree, path) {
            // Following a link into the scope, or to a folder that contains the scope, would read files twice.
            Ok(Some(target)) if target.path.below(root).is_none() && root.below(&target.path).is_none() => {
                Ok(Some(target))
            }
            Err(error) if had_specs() => Err(error),
            _ => Ok(None),
        },
        EntryKind::File { .. } | EntryKind::Dir => Ok(Some(Found {
            path: path.clone(),
            entry: entry.clone(),
        })),
    }
}

/// Returns, for each folder, the names of its entries that lead to any of `paths`.
fn names_leading_to(paths: &BTreeSet<RepoPath>) -> HashMap<&str, BTreeSet<&str>> {
    let mut names_by_dir: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    for mut path in paths.iter().map(RepoPath::as_str) {
        while !path.is_empty() {
            let (dir, name) = path.rsplit_once('/').unwrap_or(("", path));
            names_by_dir.entry(dir).or_default().insert(name);
            path = dir;
        }
    }
    names_by_dir
}

/// The ignore files that apply in a folder, from the outermost to the innermost.
#[derive(Clone, Default)]
struct IgnoreRules(Vec<Arc<Gitignore>>);

impl IgnoreRules {
    /// Adds the ignore file among a folder's entries, if there is one.
    fn add_from(&mut self, tree: &dyn Tree, dir: &RepoPath, entries: &[Entry]) -> Result<()> {
        let is_ignore_file = |entry: &&Entry| entry.name == IGNORE_FILE && matches!(entry.kind, EntryKind::File { .. });
        if let Some(entry) = entries.iter().find(is_ignore_file) {
            let path = dir.child(IGNORE_FILE);
            let bytes = tree.read(tree.blob(&path, entry)?)?;
            self.0.push(Arc::new(parse_ignore_file(&path, &bytes)?));
        }
        Ok(())
    }

    /// Returns whether a path is ignored. The innermost file that has a matching pattern decides.
    fn ignores(&self, path: &RepoPath, entry: &Entry) -> bool {
        self.0
            .iter()
            .rev()
            .map(|rules| rules.matched(format!("/{path}"), entry.kind == EntryKind::Dir))
            .find(|matched| !matched.is_none())
            .is_some_and(|matched| matched.is_ignore())
    }
}

fn parse_ignore_file(file: &RepoPath, bytes: &[u8]) -> Result<Gitignore> {
    let invalid = |error: ignore::Error| {
        Diagnostic::error(Code::InvalidValue, format!("{file}: {error}")).help("it has the syntax of .gitignore")
    };
    let text = yaml::decode(bytes).map_err(|error| error.context(file))?;
    let mut builder = GitignoreBuilder::new(format!("/{}", file.parent().as_str()));
    for line in text.lines() {
        builder.add_line(None, line).map_err(invalid)?;
    }
    builder.build().map_err(invalid)
}
