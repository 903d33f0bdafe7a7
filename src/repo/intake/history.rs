//! Searches Git history for template versions.
//!
//! A spec may pin a version that the ledger lacks and no branch declares, for example after the state folder was lost.
//! That version is frozen with the last content that it had on the trunk.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::cache::FileKey;
use super::sources::SourceContext;
use super::stage_cache::StageCache;
use super::versions::{asks_to_be_frozen, check_template, version_id};
use super::{Intake, StageInput};
use crate::base::{BlobId, CommitId, RepoPath, Result, Tree, has_errors};
use crate::infra::git::Mirror;
use crate::model::catalog::{Branch, Catalog, Ledger, VersionId};
use crate::model::spec::{Body, Kind, Spec, SpecId};

impl Intake<'_> {
    /// Freezes the versions of one kind of template that some branch pins, but that only the trunk's history has.
    pub(super) fn recover_pinned_versions(
        &mut self,
        kind: Kind,
        trunk: &Branch,
        earlier_stages: &[Branch],
        ledger: &mut Ledger,
    ) {
        let mut undeclared = BTreeSet::new();
        for branch in earlier_stages.iter().chain([trunk]) {
            let catalog = Catalog {
                ledger,
                branch,
                trunk,
                assume_in_use: true,
            };
            for version in pinned_versions(kind, catalog) {
                if !declares_version(branch, &version) && !declares_version(trunk, &version) {
                    undeclared.insert(version);
                }
            }
        }
        self.recover_versions(undeclared, ledger);
    }

    /// Returns every version that was declared at any of `heads`, or in their first-parent history.
    pub fn versions_ever_declared(&mut self, mirror: &Mirror, heads: &[CommitId]) -> BTreeSet<VersionId> {
        let mut versions = BTreeSet::new();
        let mut visited = BTreeSet::new();
        for head in heads {
            let branch = self.specs_in(None, commit_tree(mirror, head));
            versions.extend(branch.specs.values().filter_map(|declared| version_id(&declared.spec)));
            let mut commit = head.clone();
            while visited.insert(commit.clone())
                && let Ok(Some((parent, replaced_files))) = mirror.parent_and_replaced_files(&commit)
            {
                for (path, blob) in &replaced_files {
                    versions.extend(self.versions_in_file(mirror, path, *blob));
                }
                commit = parent;
            }
        }
        versions
    }

    /// Walks back through the trunk's history until each of `missing` is frozen, or the history ends.
    fn recover_versions(&mut self, mut missing: BTreeSet<VersionId>, ledger: &mut Ledger) {
        let Some((mirror, trunk_head)) = self.history.clone() else {
            return;
        };
        missing.retain(|id| !ledger.0.contains_key(id));
        // The loop finds only what a commit has replaced. A working tree can replace a version that is still in HEAD.
        if self.is_working_tree && !missing.is_empty() {
            self.freeze_from_commit(mirror, &trunk_head, &mut missing, ledger);
        }
        let mut commit = trunk_head.clone();
        while !missing.is_empty() && !self.was_searched_in_vain(&commit, &missing) {
            let Ok(Some((parent, replaced_files))) = mirror.parent_and_replaced_files(&commit) else {
                break;
            };
            let parent_has_missing_version = replaced_files.iter().any(|(path, blob)| {
                let versions = self.versions_in_file(mirror, path, *blob);
                versions.iter().any(|version| missing.contains(version))
            });
            if parent_has_missing_version {
                self.freeze_from_commit(mirror, &parent, &mut missing, ledger);
            }
            commit = parent;
        }
        if !missing.is_empty() {
            let absent_versions = &mut self.cache.absent_versions;
            absent_versions.retain(|searched_from, _| *searched_from == trunk_head);
            absent_versions.entry(trunk_head).or_default().extend(missing);
        }
    }

    /// Returns whether an earlier search from `commit` failed to find every one of `versions`.
    fn was_searched_in_vain(&self, commit: &CommitId, versions: &BTreeSet<VersionId>) -> bool {
        let absent = self.cache.absent_versions.get(commit);
        absent.is_some_and(|absent| absent.is_superset(versions))
    }

    /// Returns the versions that a file declares. A file that cannot be read declares none.
    fn versions_in_file(&mut self, mirror: &Mirror, path: &RepoPath, blob: BlobId) -> Vec<VersionId> {
        if !path.is_yaml_or_json() {
            return Vec::new();
        }
        let key = FileKey::unexpected(path, blob);
        match self.cache.files.parse_and_cache(mirror, key, &self.config.limits) {
            Ok(file) => file.specs.iter().filter_map(|spec| version_id(spec)).collect(),
            Err(_) => Vec::new(),
        }
    }

    /// Returns the specs in a tree that belongs to no stage, without their sources.
    fn specs_in(&mut self, commit: Option<CommitId>, tree: Result<Arc<dyn Tree>>) -> Branch {
        let input = StageInput {
            stage: String::new(),
            commit,
            tree,
            is_rewritten: false,
            is_rewound: false,
            pulls: Vec::new(),
        };
        self.discover(&input, &BTreeSet::new(), &mut StageCache::default())
            .branch
    }

    /// Freezes each version in `missing` that `commit` declares validly, and removes it from `missing`.
    fn freeze_from_commit(
        &mut self,
        mirror: &Mirror,
        commit: &CommitId,
        missing: &mut BTreeSet<VersionId>,
        ledger: &mut Ledger,
    ) {
        let Ok(tree) = commit_tree(mirror, commit) else { return };
        let mut branch = self.specs_in(Some(commit.clone()), Ok(tree.clone()));
        let versions: Vec<VersionId> = missing
            .iter()
            .filter(|id| declares_version(&branch, id))
            .cloned()
            .collect();
        let resource_versions = resource_versions_of(&versions, &branch, ledger);

        // Checking an EnvironmentTemplate reads the sources of the ResourceTemplates that it uses.
        let has_environment_template = versions.iter().any(|id| id.template.kind == Kind::EnvironmentTemplate);
        let needs_sources = |id: &SpecId| {
            versions.iter().any(|version| version.template == *id)
                || (has_environment_template && id.kind == Kind::ResourceTemplate)
        };
        let no_expected_files = BTreeSet::new();
        let context = SourceContext::new(&*tree, &no_expected_files, ledger);
        self.attach_sources(context, &mut branch, &mut StageCache::default(), &needs_sources);

        // An EnvironmentTemplate can be frozen only after the versions of its resources.
        self.recover_versions(resource_versions, ledger);
        for id in versions {
            let Some(template) = branch.specs.get(&id.template) else {
                continue;
            };
            if !asks_to_be_frozen(&template.spec) {
                continue;
            }
            let checked = check_template(template, &branch, None, ledger);
            if !has_errors(&checked.diagnostics) {
                ledger.freeze(template, checked.resource_versions, Some(commit));
                missing.remove(&id);
            }
        }
    }
}

fn commit_tree(mirror: &Mirror, commit: &CommitId) -> Result<Arc<dyn Tree>> {
    Ok(Arc::new(mirror.tree(commit)?))
}

fn declares_version(branch: &Branch, id: &VersionId) -> bool {
    let declared = branch.specs.get(&id.template);
    declared.and_then(|declared| declared.spec.version()) == Some(&id.version)
}

/// Returns the versions of one kind of template that the specs of the catalog's branch pin.
fn pinned_versions(kind: Kind, catalog: Catalog<'_>) -> Vec<VersionId> {
    let mut versions = Vec::new();
    // Many Environments pin the same few versions, so each reference is looked up only once in each project.
    let mut seen = HashSet::new();
    for declared in catalog.branch.specs.values() {
        let spec = &declared.spec;
        for reference in template_references(spec, kind) {
            if reference.pinned_version.is_some()
                && seen.insert((&spec.id.project, reference))
                && let Some(version) = reference.resolve(kind, spec, catalog)
            {
                versions.push(version);
            }
        }
    }
    versions
}

/// Returns the ResourceTemplate versions, pinned or latest, that `templates` use. Panics unless `branch` declares
/// each of `templates`.
fn resource_versions_of(templates: &[VersionId], branch: &Branch, ledger: &Ledger) -> BTreeSet<VersionId> {
    let catalog = Catalog {
        ledger,
        branch,
        trunk: branch,
        assume_in_use: true,
    };
    let kind = Kind::ResourceTemplate;
    let mut versions = BTreeSet::new();
    for id in templates {
        let spec = &branch.specs[&id.template].spec;
        let references = template_references(spec, kind).into_iter();
        versions.extend(references.filter_map(|reference| reference.resolve(kind, spec, catalog)));
    }
    versions
}

/// A spec's reference to a template, as it is written.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(super) struct TemplateReference<'a> {
    name: &'a str,
    /// The version, or `None` for the latest.
    pinned_version: Option<&'a str>,
}

impl TemplateReference<'_> {
    /// Returns the version that this reference in `spec` means. A pinned version need not exist.
    fn resolve(self, kind: Kind, spec: &Spec, catalog: Catalog<'_>) -> Option<VersionId> {
        let project = &spec.id.project;
        let identified = catalog.identify(kind, self.name, project, &spec.origin.at("")).ok()?;
        let template = identified.unwrap_or_else(|| SpecId::new(kind, project, self.name));
        let version = match self.pinned_version {
            Some(version) => version,
            None => catalog.branch.specs.get(&template)?.spec.version()?,
        };
        Some(VersionId::new(&template, version))
    }
}

/// Returns a spec's references to templates of one kind.
pub(super) fn template_references(spec: &Spec, kind: Kind) -> Vec<TemplateReference<'_>> {
    match (&spec.body, kind) {
        (Body::Environment(environment), Kind::EnvironmentTemplate) => environment
            .template
            .iter()
            .map(|template| TemplateReference {
                name: &template.name,
                pinned_version: template.pinned_version(),
            })
            .collect(),
        (_, Kind::ResourceTemplate) => spec
            .resources()
            .iter()
            .filter(|entry| entry.uses_template())
            .map(|entry| TemplateReference {
                name: entry.refers_to(),
                pinned_version: entry.pinned_version(),
            })
            .collect(),
        _ => Vec::new(),
    }
}
