//! Finds and reads a tree's spec files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{Input, Intake};
use crate::base::parallel;
use crate::base::tree::{self, Found};
use crate::base::{BlobId, Blobs, CommitId, Diagnostic, EntryKind, Limits, Origin, RepoPath, Result, Tree};
use crate::catalog::{Branch, Declared, VersionId};
use crate::source::Scans;
use crate::spec::{self, ApprovalMode, Body, DeletionPolicy, SpecFile, SpecId};

pub const IGNORE_FILE: &str = ".trueupignore";

type FileKey = (RepoPath, BlobId, bool);

/// What earlier commits taught, so that a new one costs only its changes.
#[derive(Default)]
pub struct Cache {
    pub(super) files: SpecFiles,
    pub(super) scans: Scans,
    /// Versions that the history lacks, with the commit from which it was searched.
    pub(super) searched: HashMap<CommitId, BTreeSet<VersionId>>,
}

#[derive(Default)]
pub(super) struct SpecFiles {
    fresh: HashMap<FileKey, Arc<SpecFile>>,
    old: HashMap<FileKey, Arc<SpecFile>>,
}

impl Cache {
    pub(super) fn age(&mut self) {
        self.files.old = std::mem::take(&mut self.files.fresh);
        self.scans.age();
    }
}

impl SpecFiles {
    pub fn read(
        &mut self,
        blobs: &dyn Blobs,
        path: &RepoPath,
        blob: BlobId,
        expected: bool,
        limits: &Limits,
    ) -> Result<Arc<SpecFile>> {
        let key = (path.clone(), blob, expected);
        let file = self.look_up(blobs, &key, limits)?;
        self.fresh.insert(key, file.clone());
        Ok(file)
    }

    fn look_up(&self, blobs: &dyn Blobs, key: &FileKey, limits: &Limits) -> Result<Arc<SpecFile>> {
        let (path, blob, expected) = key;
        // A file that held specs when nobody expected it to reads the same now that somebody does.
        let unexpected = || self.old.get(&(path.clone(), *blob, false)).filter(|file| file.holds_specs());
        match self.fresh.get(key).or_else(|| self.old.get(key)).or_else(unexpected) {
            Some(known) => Ok(known.clone()),
            None => Ok(Arc::new(spec::read(path, *blob, &blobs.read(*blob)?, *expected, limits))),
        }
    }
}

#[derive(Default)]
pub(super) struct Discovered {
    pub branch: Branch,
    pub files: BTreeMap<SpecId, RepoPath>,
    pub spec_files: BTreeSet<RepoPath>,
    pub sensitive: BTreeSet<String>,
}

impl Intake<'_> {
    /// `held` are the files that held specs before. The specs have no sources yet.
    pub(super) fn discover(&mut self, input: &Input, held: &BTreeSet<RepoPath>) -> Discovered {
        let branch = Branch { stage: input.stage.clone(), commit: input.commit.clone(), ..Branch::default() };
        let mut found = Discovered { branch, ..Discovered::default() };
        let read = input.tree.clone().and_then(|tree| {
            let candidates = candidates(&*tree, &self.scope, held)?;
            let mut unread =
                held.iter().filter(|file| candidates.binary_search_by(|(path, _)| path.cmp(file)).is_err());
            found.branch.hides_specs = unread.any(|file| matches!(tree::find(&*tree, file), Ok(Some(_))));
            let (known, limits) = (&self.cache.files, &self.config.limits);
            let read = parallel::map(&candidates, |(path, file)| {
                let key = (path.clone(), tree.blob(&file.path, &file.entry)?, held.contains(path));
                known.look_up(&*tree, &key, limits).map(|file| (key, file))
            });
            for (key, file) in read.into_iter().collect::<Result<Vec<_>>>()? {
                found.add(key.0.clone(), &file);
                self.cache.files.fresh.insert(key, file);
            }
            Ok(())
        });
        match read {
            Err(error) => {
                found.spec_files.extend(held.iter().cloned());
                found.branch.opaque.push(error.clone());
                found.branch.diagnostics.push(error);
            }
            Ok(()) if found.spec_files.is_empty() => found.branch.diagnostics.push(
                Diagnostic::warning("no-specs", format!("there are no specs in `{}`", self.scope))
                    .help("a spec is a YAML file with `apiVersion: trueup/v1`; `trueup init` writes some"),
            ),
            Ok(()) => {}
        }
        found
    }
}

impl Discovered {
    fn add(&mut self, path: RepoPath, file: &SpecFile) {
        let errors = || file.diagnostics.iter().filter(|found| found.is_error());
        self.branch.diagnostics.extend(file.diagnostics.iter().cloned());
        self.branch.opaque.extend(errors().filter(|_| file.opaque).cloned());
        self.sensitive.extend(file.sensitive.iter().cloned());
        for spec in &file.specs {
            if self.is_first(&spec.id, &spec.origin) {
                let is_disposable = matches!(&spec.body, Body::Environment(body) if body.deletion_policy == DeletionPolicy::Destroy && body.approval != ApprovalMode::Always);
                self.branch.disposable.extend(is_disposable.then(|| spec.id.clone()));
                self.branch
                    .specs
                    .insert(spec.id.clone(), Arc::new(Declared { spec: spec.clone(), sources: BTreeMap::new() }));
            }
        }
        for (id, origin) in &file.broken {
            self.is_first(id, origin);
            let own = errors().filter(|error| error.anchor.as_ref().is_some_and(|at| at.origin == *origin));
            self.branch.broken.entry(id.clone()).or_default().extend(own.cloned());
        }
        if file.holds_specs() {
            self.spec_files.insert(path);
        }
    }

    fn is_first(&mut self, id: &SpecId, origin: &Origin) -> bool {
        let Some(first) = self.files.get(id) else {
            return self.files.insert(id.clone(), origin.file.clone()).is_none();
        };
        let error = Diagnostic::error("duplicate-name", format!("{id} is also declared in {first}"))
            .help("rename or remove one of them");
        self.branch.report(id, error.at(origin.at("/metadata/name")).into());
        false
    }
}

/// Each YAML or JSON file below `scope` that is not ignored, in path order.
fn candidates(tree: &dyn Tree, scope: &RepoPath, held: &BTreeSet<RepoPath>) -> Result<Vec<(RepoPath, Found)>> {
    let top = tree::find(tree, scope)?.filter(Found::is_dir).ok_or_else(|| {
        Diagnostic::error("missing-folder", format!("there is no folder `{scope}` to read specs from"))
            .help("correct `source.path`")
    })?;
    let (mut files, mut visited) = (Vec::new(), BTreeSet::new());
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
        for entry in entries.iter() {
            let path = dir.child(&entry.name);
            let mut verdicts =
                rules.iter().rev().map(|rules| rules.matched(format!("/{path}"), entry.kind == EntryKind::Dir));
            if verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore()) {
                continue;
            }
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
                files.push((path, found));
            }
        }
    }
    files.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(files)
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
