//! Loads the specs in a working tree, as if the working tree had been merged to the trunk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Checkout;
use crate::base::{Blobs, Code, CommitId, Diagnostic, EnvId, Result, Tree};
use crate::infra::git::{Folder, Layered, Mirror};
use crate::infra::store::{Store, StoredIntake};
use crate::model::catalog::{Ledger, Standing, VersionId};
use crate::model::config::Config;
use crate::model::resolve::{Generation, Wanted};
use crate::repo::intake::{Cache, DEFAULT_STAGE, Fetcher, Intake, IntakeOutput, OfflineFetcher, StageInput};
use crate::repo::{ExternalRepositories, FetchPolicy};
use crate::view::{EnvView, Report};

/// The settings for loading a checkout.
pub struct CheckoutLoader {
    pub config: Arc<Config>,
    /// Whether to check that the config file grants the connections and secrets that the specs use.
    pub check_grants: bool,
    /// The mirror that other repositories are fetched into. Without one, they are not fetched.
    pub mirror: Option<Mirror>,
    /// The store whose frozen versions and environments the checkout is compared with.
    pub store: Option<Arc<Store>>,
    /// Whether to fill in [`LoadedCheckout::versions_in_history`], which costs a walk through the Git history.
    pub search_history: bool,
}

/// The result of loading a checkout.
pub struct LoadedCheckout {
    /// What the working tree declares.
    pub intake: IntakeOutput,
    /// The versions that were frozen before this working tree. They are unknown if there is neither a store nor a base.
    pub ledger_before: Option<Ledger>,
    /// What the base revision declares, if the checkout has a base.
    pub base_generation: Option<Arc<Generation>>,
    /// The file contents of the working tree, its repository and the mirror.
    pub blobs: Arc<dyn Blobs>,
    /// The Git repository of the working tree, if it has one.
    pub repository: Option<Mirror>,
    /// Every template version that any branch has ever declared. This is empty unless the loader was asked for it.
    pub versions_in_history: BTreeSet<VersionId>,
}

/// Which diagnostics a report includes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DiagnosticScope {
    WholeCheckout,
    /// Leave out the diagnostics that concern none of the environments in the report.
    ReportedEnvironments,
}

impl CheckoutLoader {
    /// Runs intake over the checkout's base revision, if it has one, and then over its working tree. This blocks.
    pub fn read(&self, checkout: &Checkout) -> Result<LoadedCheckout> {
        self.read_tree(checkout, Arc::new(Folder::open(&checkout.root)))
    }

    /// Does what [`Self::read`] does, with other files in place of the checkout's working tree.
    pub fn read_tree(&self, checkout: &Checkout, working_tree: Arc<dyn Tree>) -> Result<LoadedCheckout> {
        let repository = match Mirror::discover(&checkout.root) {
            Some((repository, top)) if top == checkout.root => Some(repository),
            _ => None,
        };
        let blobs = self.layered_blobs(&working_tree, repository.as_ref());
        let base_commit = resolve_base(checkout, repository.as_ref())?;

        let other_repositories = self
            .mirror
            .as_ref()
            .map(|mirror| ExternalRepositories::new(&self.config, mirror, FetchPolicy::Always));
        let fetcher: &dyn Fetcher = match &other_repositories {
            Some(other_repositories) => other_repositories,
            None => &OfflineFetcher,
        };
        let scope = checkout.spec_folder(&self.config)?;
        let history = repository.as_ref().and_then(|repository| {
            let newest_commit = base_commit.clone().or_else(|| repository.resolve("HEAD"))?;
            Some((repository, newest_commit))
        });
        let mut intake = Intake {
            config: &self.config,
            check_grants: self.check_grants,
            is_working_tree: true,
            is_usage_unknown: true,
            scope,
            history,
            first_heads: Vec::new(),
            blobs: blobs.clone(),
            fetcher,
            cache: &mut Cache::default(),
        };

        // Each intake builds on the result of the one before: first the store's, then the base revision's.
        let mut previous: Option<StoredIntake> = None;
        let mut existing_envs: BTreeSet<EnvId> = BTreeSet::new();
        if let Some(store) = &self.store {
            previous = Some(store.intake()?);
            existing_envs.extend(store.envs().into_keys());
        }
        let mut base_generation = None;
        if let Some(repository) = &repository
            && let Some(commit) = base_commit
        {
            let base_tree = Arc::new(repository.tree(&commit)?);
            let (record, ledger) = previous.unwrap_or_default();
            let input = self.trunk_input(base_tree, Some(commit));
            let base = intake.load(&[input], &record, &ledger, &existing_envs);
            existing_envs.extend(base.generation.envs.keys().cloned());
            previous = Some((base.record.into(), base.ledger.into()));
            base_generation = Some(Arc::new(base.generation));
        }

        intake.is_usage_unknown = previous.is_none();
        let ledger_before = previous.as_ref().map(|(_, ledger)| Ledger::clone(ledger));
        let (record, ledger) = previous.unwrap_or_default();
        let input = self.trunk_input(working_tree, None);
        let declared = intake.load(&[input], &record, &ledger, &existing_envs);

        let versions_in_history = match &repository {
            Some(repository) if self.search_history => {
                intake.versions_ever_declared(repository, &repository.branch_tips())
            }
            _ => BTreeSet::new(),
        };
        Ok(LoadedCheckout {
            intake: declared,
            ledger_before,
            base_generation,
            blobs,
            repository,
            versions_in_history,
        })
    }

    /// Returns a source of file contents that tries the working tree, then its repository, and then the mirror.
    fn layered_blobs(&self, working_tree: &Arc<dyn Tree>, repository: Option<&Mirror>) -> Arc<dyn Blobs> {
        let mut layers = vec![working_tree.clone() as Arc<dyn Blobs>];
        if let Some(repository) = repository {
            layers.push(Arc::new(repository.clone()));
        }
        if let Some(mirror) = &self.mirror {
            layers.push(Arc::new(mirror.clone()));
        }
        Arc::new(Layered(layers))
    }

    /// Presents a tree to intake as the trunk, which is the last stage.
    fn trunk_input(&self, tree: Arc<dyn Tree>, commit: Option<CommitId>) -> StageInput {
        let stage = self.config.stages.last().map_or(DEFAULT_STAGE, |trunk| &trunk.name);
        StageInput {
            stage: stage.to_owned(),
            commit,
            tree: Ok(tree),
            is_rewritten: false,
            is_rewound: false,
            pulls: self
                .store
                .as_ref()
                .and_then(|store| store.branch_heads().ok())
                .unwrap_or_default()
                .pulls,
        }
    }
}

/// Returns the commit of the checkout's base revision, or `None` if it has no base.
fn resolve_base(checkout: &Checkout, repository: Option<&Mirror>) -> Result<Option<CommitId>> {
    let Some(revision) = &checkout.base else {
        return Ok(None);
    };
    let Some(commit) = repository.and_then(|repository| repository.resolve(revision)) else {
        let message = format!("there is no commit `{revision}` in {}", checkout.root.display());
        return Err(Diagnostic::error(Code::UnknownRevision, message)
            .help("run this in a Git checkout, and fetch the base first; a shallow clone may lack it"));
    };
    Ok(Some(commit))
}

impl LoadedCheckout {
    /// Builds a report from environments' views, each with the diagnostics from rendering or planning it.
    pub fn report(&mut self, views: Vec<(EnvView, Vec<Diagnostic>)>, scope: DiagnosticScope) -> Report {
        let generation = &self.intake.generation;
        let mut report = Report::of(generation, &BTreeMap::new());
        report.commit = self
            .repository
            .as_ref()
            .and_then(|repository| repository.resolve("HEAD"));
        if scope == DiagnosticScope::ReportedEnvironments {
            report.diagnostics.clear();
        }

        let mut diagnostics = Vec::new();
        for (view, view_diagnostics) in views {
            if let Some(desired) = generation.envs.get(&view.id())
                && let Wanted::Invalid(errors) = &desired.wanted
            {
                diagnostics.extend(errors.iter().cloned());
            }
            diagnostics.extend(view_diagnostics);
            report.environments.push(view);
        }
        self.describe_versions(&mut report, &mut diagnostics);
        self.intake.locator.locate(&mut diagnostics);
        report.add_diagnostics(diagnostics);
        report
    }

    /// Fills in which environments would use each version, and marks the versions that a merge would activate.
    fn describe_versions(&self, report: &mut Report, diagnostics: &mut Vec<Diagnostic>) {
        let generation = &self.intake.generation;
        let mut envs_by_version: BTreeMap<&VersionId, Vec<String>> = BTreeMap::new();
        for blueprint in generation.envs.keys().filter_map(|id| generation.blueprint(id)) {
            for version in blueprint.template_versions.iter() {
                envs_by_version
                    .entry(version)
                    .or_default()
                    .push(blueprint.id.to_string());
            }
        }

        // `Report::of` lists the versions in the generation's order.
        for (view, (id, status)) in report.versions.iter_mut().zip(&generation.versions) {
            view.environments = envs_by_version.remove(id).unwrap_or_default();
            // A version that was frozen from the working tree has no commit. Without an earlier ledger, no version has
            // a commit, so a missing commit says nothing.
            let frozen_version = self.intake.ledger.0.get(id);
            let is_new = self.ledger_before.is_some() && frozen_version.is_some_and(|version| version.commit.is_none());
            if *status == Standing::Active && is_new {
                view.state = Standing::Draft;
                view.activates = true;
                let message = format!("merging this to the trunk activates and freezes {id}");
                diagnostics.push(Diagnostic::notice(Code::WillActivate, message));
            }
        }
    }
}
