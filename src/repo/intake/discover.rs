//! Finds and parses the spec files in a stage's tree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cache::FileKey;
use super::sets::Sets;
use super::stage_cache::{Invalidated, ScannedFile, StageCache};
use super::walk::find_candidates;
use super::{Intake, StageInput};
use crate::base::{Code, Diagnostic, Origin, RepoPath, Result, Tree, parallel, tree};
use crate::model::catalog::{Branch, Declared};
use crate::model::spec::{Body, Kind, SpecFile, SpecId};
use crate::rules::removal_risk::is_disposable;

/// What the spec files of one tree declare.
#[derive(Default)]
pub(super) struct Discovered {
    /// The specs, which do not have their sources yet.
    pub branch: Branch,
    /// The file that declares each spec.
    pub files: BTreeMap<SpecId, RepoPath>,
    /// The files that the next intake expects to contain specs.
    pub spec_files: BTreeSet<RepoPath>,
    /// The names of the variables that the files mark as sensitive.
    pub sensitive_names: BTreeSet<String>,
}

/// One place where a spec is declared.
struct Occurrence<'a> {
    id: &'a SpecId,
    origin: &'a Origin,
    /// The spec, or `None` if it has errors.
    declared: Option<&'a Arc<Declared>>,
}

impl Intake<'_> {
    /// Returns the specs in a stage's tree. `expected_files` are the files that contained specs at the last intake.
    pub(super) fn discover(
        &mut self,
        input: &StageInput,
        expected_files: &BTreeSet<RepoPath>,
        stage_cache: &mut StageCache,
    ) -> Discovered {
        let mut discovered = Discovered::new(input);
        let scanned_tree = input.tree.clone().and_then(|tree| {
            self.scan_tree(&*tree, expected_files, stage_cache)?;
            Ok(tree)
        });
        let tree = match scanned_tree {
            Ok(tree) => tree,
            Err(error) => {
                *stage_cache = StageCache::default();
                discovered.spec_files.clone_from(expected_files);
                discovered.branch.unreadable.push(error.clone());
                discovered.branch.diagnostics.push(error);
                return discovered;
            }
        };
        discovered.add_files(&stage_cache.files, &Sets::default());
        stage_cache
            .sets
            .expand(&discovered.branch, &*tree, &input.pulls, &self.config.limits);
        if !stage_cache.sets.is_empty() {
            // A set's Environments may clash with written ones, so all specs are collected together.
            discovered = Discovered::new(input);
            discovered.add_files(&stage_cache.files, &stage_cache.sets);
        }
        discovered
            .branch
            .diagnostics
            .extend(self.warn_of_missing_forge(&discovered.branch));
        let still_exists = |path: &RepoPath| matches!(tree::find(&*tree, path), Ok(Some(_)));
        discovered.branch.hides_specs = stage_cache.missed_files.iter().any(still_exists);
        if discovered.spec_files.is_empty() {
            let warning = Diagnostic::warning(Code::NoSpecs, format!("there are no specs in `{}`", self.scope))
                .help("a spec is a YAML file with `apiVersion: trueup/v1`; `trueup init` writes some");
            discovered.branch.diagnostics.push(warning);
        }
        discovered
    }

    /// Brings `stage_cache` up to date with a tree. Returns what that invalidated, or `None` after a full scan.
    pub(super) fn scan_tree(
        &mut self,
        tree: &dyn Tree,
        expected_files: &BTreeSet<RepoPath>,
        stage_cache: &mut StageCache,
    ) -> Result<Option<Invalidated>> {
        let invalidated = stage_cache.invalidate(tree, expected_files);
        let changed_paths = invalidated.as_ref().map(|invalidated| &invalidated.paths);
        let candidates = find_candidates(tree, &self.scope, expected_files, changed_paths)?;
        let parse_cache = &self.cache.files;
        let limits = &self.config.limits;
        let parsed = parallel::map(&candidates.files, |(path, target)| {
            let key = FileKey {
                path: path.clone(),
                blob: tree.blob(&target.path, &target.entry)?,
                is_expected: expected_files.contains(path),
            };
            let file = parse_cache.parse(tree, &key, limits)?;
            Ok((key, file))
        });
        for (key, file) in parsed.into_iter().collect::<Result<Vec<_>>>()? {
            if key.is_expected || file.has_specs() || !file.diagnostics.is_empty() || !file.sensitive.is_empty() {
                stage_cache
                    .files
                    .insert(key.path.clone(), ScannedFile::new(file.clone(), key.is_expected));
            }
            self.cache.files.insert(key, file);
        }
        stage_cache.missed_files = changed_paths
            .unwrap_or(expected_files)
            .iter()
            .filter(|path| expected_files.contains(path) && !stage_cache.files.contains_key(path))
            .cloned()
            .collect();
        // A change behind a symlink does not show up under the link's path, so such a tree is always scanned in full.
        stage_cache.tree = if candidates.may_leave_scope { None } else { tree.id() };
        Ok(invalidated)
    }
}

impl Discovered {
    fn new(input: &StageInput) -> Self {
        let mut discovered = Self::default();
        discovered.branch.stage.clone_from(&input.stage);
        discovered.branch.commit.clone_from(&input.commit);
        discovered
    }

    fn add_files(&mut self, files: &BTreeMap<RepoPath, ScannedFile>, sets: &Sets) {
        self.spec_files = files
            .iter()
            .filter(|(_, scanned)| scanned.file.has_specs())
            .map(|(path, _)| path.clone())
            .collect();
        let mut occurrences = Vec::new();
        for scanned in files.values().chain(sets.environments()) {
            self.add_findings(&scanned.file);
            occurrences.extend(scanned.specs.iter().map(|declared| Occurrence {
                id: &declared.spec.id,
                origin: &declared.spec.origin,
                declared: Some(declared),
            }));
            occurrences.extend(scanned.file.broken.iter().map(|(id, origin)| Occurrence {
                id,
                origin,
                declared: None,
            }));
        }
        self.add_specs(occurrences);

        // A set that cannot be expanded could declare any Environment.
        let branch = &mut self.branch;
        let broken_sets = branch.broken.iter().filter(|(id, _)| id.kind == Kind::EnvironmentSet);
        branch
            .unreadable
            .extend(broken_sets.flat_map(|(_, errors)| errors).chain(sets.errors()).cloned());
        branch.diagnostics.extend(sets.errors().cloned());
    }

    /// Adds everything that a file contributes apart from its valid specs.
    fn add_findings(&mut self, file: &SpecFile) {
        let branch = &mut self.branch;
        let errors = || file.diagnostics.iter().filter(|diagnostic| diagnostic.is_error());
        branch.diagnostics.extend(file.diagnostics.iter().cloned());
        if file.has_unidentified_specs {
            branch.unreadable.extend(errors().cloned());
        }
        self.sensitive_names.extend(file.sensitive.iter().cloned());
        for (key, spec_id) in &file.sealed {
            branch.sealed.entry(key.clone()).or_default().insert(spec_id.clone());
        }
        for (id, origin) in &file.broken {
            let spec_errors =
                errors().filter(|error| error.anchor.as_ref().is_some_and(|anchor| anchor.origin == *origin));
            branch
                .broken
                .entry(id.clone())
                .or_default()
                .extend(spec_errors.cloned());
        }
    }

    /// Adds the first occurrence of each spec, and reports the others as duplicates. `occurrences` are in path order.
    fn add_specs(&mut self, mut occurrences: Vec<Occurrence<'_>>) {
        // A map is built much faster from a sorted list. The sort is stable, so duplicates stay in path order.
        occurrences.sort_by_key(|occurrence| occurrence.id);
        let groups: Vec<&[Occurrence<'_>]> = occurrences.chunk_by(|a, b| a.id == b.id).collect();
        let firsts = || groups.iter().map(|group| &group[0]);
        let valid_specs = || firsts().filter_map(|first| first.declared);
        self.files = firsts()
            .map(|first| (first.id.clone(), first.origin.file.clone()))
            .collect();
        self.branch.specs = valid_specs()
            .map(|declared| (declared.spec.id.clone(), declared.clone()))
            .collect();
        self.branch.disposable = valid_specs()
            .filter(|declared| is_disposable_environment(declared))
            .map(|declared| declared.spec.id.clone())
            .collect();
        self.branch.pull_environments = valid_specs()
            .filter_map(|declared| Some((declared.spec.id.clone(), declared.spec.pull()?.number)))
            .collect();
        for group in &groups {
            let first = &group[0];
            for duplicate in &group[1..] {
                let (message, help) = match &first.origin.combination {
                    Some(combination) => (
                        format!("{} is also made by {combination}", first.id),
                        "put a key of each generator in `metadata.name`, or exclude one of them",
                    ),
                    None => (
                        format!("{} is also declared in {}", first.id, first.origin.file),
                        "rename or remove one of them",
                    ),
                };
                let error = Diagnostic::error(Code::DuplicateName, message)
                    .help(help)
                    .at(duplicate.origin.at("/metadata/name"));
                // The clash is this branch's mistake, even if it takes a pull request to show it.
                self.branch.pull_environments.remove(first.id);
                self.branch.report(first.id, error.into());
            }
        }
    }
}

fn is_disposable_environment(declared: &Declared) -> bool {
    match &declared.spec.body {
        Body::Environment(environment) => is_disposable(environment.deletion_policy, environment.approval),
        _ => false,
    }
}
