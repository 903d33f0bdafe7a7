//! Reads the source folders and files that specs name, and attaches them to the specs.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::Intake;
use super::cache::{FileKey, address_of};
use super::source_refs::{SourceRef, has_only_local_sources, has_sources, source_refs};
use super::stage_cache::{RecordingTree, SpecSources, StageCache, TreeLookup};
use crate::base::{BlobId, Code, CommitId, Diagnostic, Digest, RepoPath, Result, Tree, has_errors};
use crate::model::catalog::{Branch, Catalog, Declared, Ledger};
use crate::model::source::{FetchedTree, Gatherer, Source, SpecStatus};
use crate::model::spec::{Body, Kind, RepositoryType, Spec, SpecId};
use crate::provider::capabilities;

/// Gives intake the files of external repositories.
pub trait Fetcher {
    /// Returns the files at a branch, tag or commit, or at the default branch if `reference` is `None`.
    ///
    /// Returns `None` if this fetcher does not fetch. `project` decides which credentials may be used.
    fn tree(&self, url: &str, reference: Option<&str>, project: &str) -> Result<Option<FetchedTree>>;
}

/// A fetcher that fetches nothing, for offline commands and untrusted pull requests.
pub struct OfflineFetcher;

impl Fetcher for OfflineFetcher {
    fn tree(&self, _url: &str, _reference: Option<&str>, _project: &str) -> Result<Option<FetchedTree>> {
        Ok(None)
    }
}

/// What the specs of one tree share while their sources are read.
pub(super) struct SourceContext<'a> {
    tree: &'a dyn Tree,
    /// The commit of `tree`, if that is a pull request's head and not the stage's branch.
    pub pull_head: Option<CommitId>,
    /// The files that contained specs at the last intake.
    expected_files: &'a BTreeSet<RepoPath>,
    ledger: &'a Ledger,
    /// The folders that have been read, so that specs with the same source share one reading. The key is the external
    /// commit, if any, and a digest of the folder's path and of how it is read.
    folders: HashMap<(Option<CommitId>, Digest), FolderReading>,
}

impl<'a> SourceContext<'a> {
    pub fn new(tree: &'a dyn Tree, expected_files: &'a BTreeSet<RepoPath>, ledger: &'a Ledger) -> Self {
        Self {
            tree,
            pull_head: None,
            expected_files,
            ledger,
            folders: HashMap::new(),
        }
    }
}

/// The result of reading a folder, with the lookups that it depends on.
struct FolderReading {
    source: Result<Arc<Source>, Vec<Diagnostic>>,
    lookups: Vec<TreeLookup>,
    /// Whether the reading asked for a remote base. It then depends on the spec's project and frozen version.
    has_remote_bases: bool,
}

/// A folder to gather, and the way to its remote bases.
struct FolderRequest<'a> {
    tree: &'a dyn Tree,
    path: &'a RepoPath,
    /// The commit of `tree`, if it is from an external repository.
    external_commit: Option<CommitId>,
    fetch: &'a dyn Fn(&str, &str) -> Result<Option<FetchedTree>>,
}

/// What accumulates while the sources of one spec are read. The fields become those of `SpecSources`.
#[derive(Default)]
struct Findings {
    diagnostics: Vec<Diagnostic>,
    lookups: Vec<TreeLookup>,
    has_moving_parts: bool,
}

impl Intake<'_> {
    /// Attaches its sources to each spec of `branch` that `is_needed` accepts, using `stage_cache` where possible.
    pub(super) fn attach_sources(
        &mut self,
        mut context: SourceContext<'_>,
        branch: &mut Branch,
        stage_cache: &mut StageCache,
        is_needed: &dyn Fn(&SpecId) -> bool,
    ) {
        let uncached_specs = self.attach_cached_sources(branch, stage_cache, is_needed);
        stage_cache.has_uncached_sources = false;
        for spec in uncached_specs {
            let sources = self.read_sources(&spec, branch, &mut context);
            branch.specs.insert(spec.id.clone(), sources.declared.clone());
            branch.report(&spec.id, sources.diagnostics.clone());
            // An error may be temporary, and an external repository can change without a commit to this repository.
            let is_cacheable = stage_cache.tree.is_some()
                && !has_errors(&sources.diagnostics)
                && has_only_local_sources(&spec)
                && !sources.has_moving_parts;
            if is_cacheable {
                stage_cache.sources.insert(address_of(&spec), sources);
            } else {
                stage_cache.has_uncached_sources = true;
            }
        }
    }

    /// Attaches the cached sources, and drops the unused entries. Returns the specs whose sources must still be read.
    fn attach_cached_sources(
        &self,
        branch: &mut Branch,
        stage_cache: &mut StageCache,
        is_needed: &dyn Fn(&SpecId) -> bool,
    ) -> Vec<Arc<Spec>> {
        let mut still_used = HashMap::with_capacity(stage_cache.sources.len());
        let mut uncached_specs = Vec::new();
        for declared in branch.specs.values_mut() {
            let is_read_elsewhere =
                declared.spec.pull().is_some() || self.is_for_other_stage(&declared.spec, &branch.stage);
            if !is_needed(&declared.spec.id) || is_read_elsewhere {
                continue;
            }
            if let Some(cached) = stage_cache.sources.remove(&address_of(&declared.spec)) {
                *declared = cached.declared.clone();
                branch.diagnostics.extend(cached.diagnostics.iter().cloned());
                still_used.insert(address_of(&declared.spec), cached);
            } else if has_sources(&declared.spec) {
                uncached_specs.push(declared.spec.clone());
            }
        }
        stage_cache.sources = still_used;
        uncached_specs
    }

    /// Returns whether a spec is an Environment of another stage than `stage`.
    ///
    /// Such a spec is never resolved from this branch, so its folders need not exist there.
    pub(super) fn is_for_other_stage(&self, spec: &Spec, stage: &str) -> bool {
        let Body::Environment(environment) = &spec.body else {
            return false;
        };
        let has_several_branches = !self.is_working_tree && self.config.stages.len() > 1;
        has_several_branches && environment.stage.as_ref().is_some_and(|declared| declared != stage)
    }

    /// Reads all the sources of one spec.
    pub(super) fn read_sources(
        &mut self,
        spec: &Arc<Spec>,
        branch: &Branch,
        context: &mut SourceContext<'_>,
    ) -> SpecSources {
        let mut sources = BTreeMap::new();
        let mut findings = Findings::default();
        for mut source_ref in source_refs(spec) {
            match source_ref.included_paths(spec) {
                Ok(paths) => source_ref.form.include = paths,
                Err(error) => findings
                    .diagnostics
                    .push(error.at(source_ref.options_anchor.child("include"))),
            }
            let is_optional = source_ref
                .provider
                .is_some_and(|provider| !capabilities(provider).needs_source);
            if is_optional && !source_ref.options.names_folder() {
                sources.insert(source_ref.key.to_owned(), Arc::default());
                continue;
            }
            match self.read_source(spec, &source_ref, branch, context, &mut findings) {
                Ok(source) => {
                    if source.files.is_empty() && !source.unfetched && !source.has_helm_settings {
                        findings.diagnostics.push(empty_source_warning(&source, &source_ref));
                    }
                    let warnings = source.warnings.iter().cloned();
                    findings
                        .diagnostics
                        .extend(warnings.map(|warning| warning.or_at(&source_ref.path_anchor)));
                    sources.insert(source_ref.key.to_owned(), source);
                }
                Err(errors) => {
                    let located = errors.into_iter().map(|error| error.or_at(&source_ref.path_anchor));
                    findings.diagnostics.extend(located);
                }
            }
        }
        SpecSources {
            declared: Arc::new(Declared {
                spec: spec.clone(),
                sources,
            }),
            diagnostics: findings.diagnostics,
            lookups: findings.lookups.into(),
            has_moving_parts: findings.has_moving_parts,
        }
    }

    /// Reads one source, fetching its repository and its Git modules if necessary.
    fn read_source(
        &mut self,
        spec: &Spec,
        source_ref: &SourceRef<'_>,
        branch: &Branch,
        context: &mut SourceContext<'_>,
        findings: &mut Findings,
    ) -> Result<Arc<Source>, Vec<Diagnostic>> {
        let path = source_ref.path(spec)?;
        let mut external = None;
        if let Some(repository) = &source_ref.options.name {
            if let Some(frozen) = frozen_external_source(spec, source_ref, &path, context.ledger) {
                return Ok(frozen.clone());
            }
            external = self.fetch_repository(spec, source_ref, repository, branch, context.ledger)?;
            if external.is_none() {
                findings.diagnostics.push(not_fetched_notice(repository, source_ref));
                return Ok(Arc::new(Source::unfetched()));
            }
        }

        let external_commit = external
            .as_ref()
            .map(|fetched| fetched.commit.clone())
            .or(context.pull_head.clone());
        let folder_digest = Digest::of(&(source_ref.provider, &source_ref.form, &path));
        let key = (external_commit.clone(), folder_digest);
        let reading = match context.folders.remove(&key) {
            Some(reading) if !reading.has_remote_bases => reading,
            _ => {
                let tree = RecordingTree::new(external.as_ref().map_or(context.tree, |fetched| &*fetched.tree));
                let has_remote_bases = Cell::new(false);
                let fetcher = self.fetcher;
                let fetch = |url: &str, reference: &str| {
                    has_remote_bases.set(true);
                    let frozen = frozen_remote_base(spec, source_ref, url, reference, context.ledger);
                    fetcher.tree(url, Some(frozen.unwrap_or(reference)), &spec.id.project)
                };
                let folder = FolderRequest {
                    tree: &tree,
                    path: &path,
                    external_commit,
                    fetch: &fetch,
                };
                FolderReading {
                    source: self.gather_files(folder, source_ref, context.expected_files),
                    lookups: tree.lookups(),
                    has_remote_bases: has_remote_bases.get(),
                }
            }
        };
        findings.lookups.extend_from_slice(&reading.lookups);
        findings.has_moving_parts |= reading.has_remote_bases;
        let source = reading.source.clone();
        context.folders.insert(key, reading);
        let source = source?;

        let git_modules = self.git_modules_to_fetch(spec, &source, context.ledger);
        if git_modules.is_empty() {
            return Ok(source);
        }
        findings.has_moving_parts = true;
        let pinned = self.fetch_git_modules(spec, &source, git_modules, &source_ref.path_anchor)?;
        Ok(Arc::new(pinned))
    }

    /// Fetches the Repository called `name`. Returns `None` if this intake does not fetch.
    fn fetch_repository(
        &self,
        spec: &Spec,
        source_ref: &SourceRef<'_>,
        name: &str,
        branch: &Branch,
        ledger: &Ledger,
    ) -> Result<Option<FetchedTree>, Vec<Diagnostic>> {
        let catalog = Catalog {
            ledger,
            branch,
            trunk: branch,
            assume_in_use: true,
        };
        let project = &spec.id.project;
        let name_anchor = source_ref.options_anchor.child("name");
        let repository_spec = &catalog.find(Kind::Repository, name, project, &name_anchor)?.spec;
        match &repository_spec.body {
            Body::Repository(repository) if repository.r#type != RepositoryType::Helm => {
                let reference = source_ref.options.branch.as_deref();
                let fetched = self.fetcher.tree(&repository.endpoint, reference, project);
                fetched.map_err(|error| error.at(repository_spec.origin.at("/spec/endpoint")).into())
            }
            _ => {
                let message = format!("`{name}` is a Helm repository, which has no folders");
                let error = Diagnostic::error(Code::InvalidValue, message)
                    .help("name it in `providerOptions.kubernetes.helm.repository`")
                    .at(name_anchor);
                Err(error.into())
            }
        }
    }

    /// Collects the files that a source consists of.
    fn gather_files(
        &mut self,
        folder: FolderRequest<'_>,
        source_ref: &SourceRef<'_>,
        expected_files: &BTreeSet<RepoPath>,
    ) -> Result<Arc<Source>, Vec<Diagnostic>> {
        let FolderRequest {
            tree,
            path,
            external_commit,
            fetch,
        } = folder;
        let limits = &self.config.limits;
        let parse_cache = &mut self.cache.files;
        let mut spec_status = |path: &RepoPath, blob: BlobId| {
            let key = FileKey {
                path: path.clone(),
                blob,
                is_expected: external_commit.is_none() && expected_files.contains(path),
            };
            let file = parse_cache.parse_and_cache(tree, key, limits)?;
            Ok(if file.has_unidentified_specs {
                SpecStatus::Unreadable
            } else if file.has_other_content {
                SpecStatus::Other
            } else {
                SpecStatus::OnlySpecs
            })
        };
        let gatherer = Gatherer {
            tree,
            limits,
            scans: &mut self.cache.scans,
            spec_status: &mut spec_status,
            fetch,
        };
        let mut source = match source_ref.provider {
            Some(provider) => gatherer.gather(capabilities(provider), &source_ref.form, path)?,
            None => gatherer.gather_file(path)?,
        };
        source.external_commit = external_commit;
        Ok(Arc::new(source))
    }
}

/// Returns the ledger's copy of an external source, if the spec's version is frozen with the same path.
///
/// A frozen version keeps the commit that it was frozen with, so its repository need not be fetched.
fn frozen_external_source<'l>(
    spec: &Spec,
    source_ref: &SourceRef<'_>,
    path: &RepoPath,
    ledger: &'l Ledger,
) -> Option<&'l Arc<Source>> {
    let frozen = ledger.get(&spec.id, spec.version()?)?;
    let source = frozen.declared.sources.get(source_ref.key)?;
    (source.external_commit.is_some() && source.dir == *path).then_some(source)
}

/// Returns the commit that a remote base had when the spec's version was frozen, if it is frozen.
fn frozen_remote_base<'l>(
    spec: &Spec,
    source_ref: &SourceRef<'_>,
    url: &str,
    reference: &str,
    ledger: &'l Ledger,
) -> Option<&'l str> {
    let source = ledger
        .get(&spec.id, spec.version()?)?
        .declared
        .sources
        .get(source_ref.key)?;
    let mut bases = source.remote_bases.values();
    let base = bases.find(|base| base.url == url && base.reference == reference)?;
    Some(&base.commit.0)
}

fn not_fetched_notice(repository: &str, source_ref: &SourceRef<'_>) -> Diagnostic {
    let message = format!("the files in the Repository `{repository}` are not checked offline");
    Diagnostic::notice(Code::NotChecked, message)
        .help("`trueup render` fetches them")
        .at(source_ref.options_anchor.clone())
}

fn empty_source_warning(source: &Source, source_ref: &SourceRef<'_>) -> Diagnostic {
    Diagnostic::warning(Code::EmptySource, format!("`{}` has nothing to apply", source.dir))
        .help("whatever it made before is pruned, after approval")
        .at(source_ref.path_anchor.clone())
}
