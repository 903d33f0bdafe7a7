//! Intake loads the specs on each stage's branch, and resolves them into a generation.
//!
//! Intake saves nothing. It returns the new record and ledger to its caller, so `validate` and the daemon share it.
//! [`Intake::load`] lists the steps, and the decisions are made in `rules`.
//!
//! Two terms recur. The *trunk* is the branch of the last stage. The *members* of an Environment are the environments
//! that it declares: the Environment itself if it has one target, or else a copy for each target.

mod blueprint_cache;
mod cache;
mod checks;
mod discover;
mod environments;
mod excerpt;
mod fast_path;
mod footprint;
mod generators;
mod git_modules;
mod history;
mod predating;
mod presence;
mod projects;
mod pull_requests;
mod renames;
mod resolve;
mod secret_ranges;
mod sets;
mod source_refs;
mod sources;
mod stage_cache;
#[cfg(test)]
mod tests;
mod versions;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use cache::Cache;
pub use excerpt::Locator;
pub use fast_path::IntakeUpdate;
pub use footprint::{Footprint, Side};
use sources::SourceContext;
pub use sources::{Fetcher, OfflineFetcher};
pub use walk::IGNORE_FILE;

use crate::base::{BlobId, Blobs, CommitId, EnvId, RepoPath, Result, Tree, has_errors};
use crate::infra::git::{CommitTree, Layered, Mirror};
use crate::model::catalog::{Branch, Declared, Ledger};
use crate::model::config::Config;
use crate::model::record::{AdmittedPull, IntakeRecord};
use crate::model::resolve::{Blueprint, Generation, Head, Wanted, WantedEnv};
use crate::model::spec::{Kind, Spec, SpecId};

/// The name of the only stage when the config file lists no stages.
pub const DEFAULT_STAGE: &str = "default";

/// The files of one stage, as intake receives them.
pub struct StageInput {
    pub stage: String,
    /// The commit that the files come from. `None` for a working tree or a missing branch.
    pub commit: Option<CommitId>,
    /// The files, or the reason why they cannot be used.
    pub tree: Result<Arc<dyn Tree>>,
    /// Whether the branch was force-pushed, so that the commit does not descend from the last commit that was read.
    pub is_rewritten: bool,
    /// Whether signatures are required and the commit is older than a signed commit that the branch had before.
    pub is_rewound: bool,
    /// The pull requests into this branch that have environments.
    pub pulls: Vec<AdmittedPull>,
}

impl StageInput {
    fn tree_id(&self) -> Option<BlobId> {
        self.tree.as_ref().ok()?.id()
    }
}

/// The settings and resources that an intake works with.
pub struct Intake<'a> {
    pub config: &'a Config,
    /// Whether connections and secrets are checked against `config`. Otherwise they are only listed.
    pub check_grants: bool,
    /// Whether the input is a working tree, which declares the Environments of every stage.
    pub is_working_tree: bool,
    /// Whether it is unknown which versions the environments run. A disabled version is then assumed to be in use.
    pub is_usage_unknown: bool,
    /// The folder that is searched for specs.
    pub scope: RepoPath,
    /// The repository and trunk commit whose history is searched for old template versions.
    pub history: Option<(&'a Mirror, CommitId)>,
    /// The commits that were branch heads when the state folder was made, and that have not been searched yet.
    pub first_heads: Vec<(CommitId, CommitTree)>,
    /// The content that the inputs may lack, which is that of frozen versions and external repositories.
    pub blobs: Arc<dyn Blobs>,
    /// Fetches the files of external repositories.
    pub fetcher: &'a dyn Fetcher,
    pub cache: &'a mut Cache,
}

/// Everything that a full intake produces.
pub struct IntakeOutput {
    pub generation: Generation,
    /// The record to pass to the next intake.
    pub record: IntakeRecord,
    /// The ledger to pass to the next intake.
    pub ledger: Ledger,
    /// What each stage's branch declares, in stage order.
    pub branches: Vec<Branch>,
    /// The file that declares each spec, on the last stage that has the spec.
    pub files: BTreeMap<SpecId, RepoPath>,
    /// Adds line numbers and excerpts to further diagnostics about these files.
    pub locator: Locator,
    /// Whether no project has an error, including the projects that this daemon does not serve.
    is_error_free: bool,
}

/// The specs of all stages, with their sources.
#[derive(Default)]
struct StageSpecs {
    branches: Vec<Branch>,
    /// The file that declares each spec, on the last stage that has the spec.
    files: BTreeMap<SpecId, RepoPath>,
    /// The names of the variables that spec files mark as sensitive.
    sensitive_names: BTreeSet<String>,
}

impl<'a> Intake<'a> {
    /// Sets up an intake of the stages' branches, as the daemon reads them.
    pub fn for_stages(
        config: &'a Config,
        mirror: &'a Mirror,
        inputs: &[StageInput],
        fetcher: &'a dyn Fetcher,
        cache: &'a mut Cache,
    ) -> Result<Self> {
        let readable_trunk = inputs.last().filter(|trunk| trunk.tree.is_ok());
        let trunk_commit = readable_trunk.and_then(|trunk| trunk.commit.clone());
        Ok(Self {
            config,
            check_grants: true,
            is_working_tree: false,
            is_usage_unknown: false,
            scope: RepoPath::parse(&config.source.path)?,
            history: trunk_commit.map(|commit| (mirror, commit)),
            first_heads: Vec::new(),
            blobs: Arc::new(mirror.clone()),
            fetcher,
            cache,
        })
    }

    /// Runs a full intake.
    ///
    /// `inputs` are in stage order. `recorded_envs` are the environments that have a record in the store.
    pub fn load(
        &mut self,
        inputs: &[StageInput],
        previous_record: &IntakeRecord,
        previous_ledger: &Ledger,
        recorded_envs: &BTreeSet<EnvId>,
    ) -> IntakeOutput {
        self.cache.baseline = None;
        let mut record = previous_record.clone();
        let mut ledger = previous_ledger.clone();
        let StageSpecs {
            mut branches,
            files,
            mut sensitive_names,
        } = self.read_stages(inputs, previous_record, &ledger, &mut record);
        let blobs = self.all_blobs(inputs);
        let policies = trunk_policies(&branches);

        checks::check_projects(&mut branches);
        self.check_policies(&mut branches, &policies, &*blobs);
        self.update_versions(&mut branches, &mut ledger);
        self.note_predating(&branches, &mut record);
        self.check_stages(&mut branches);
        let mut envs = self.desired_environments(&mut branches, inputs, &ledger, &mut record, recorded_envs);
        checks::check_overrides(&mut branches, &envs);
        versions::delete_withdrawn(&mut branches, &mut ledger, &record);

        add_sensitive_names(&mut sensitive_names, &branches, &ledger, &envs);
        let mut locator = Locator::new(blobs, sensitive_names, self.config.limits);
        for env in envs.values_mut() {
            if let Wanted::Invalid(errors) = &mut env.wanted {
                locator.locate(errors);
            }
        }
        let heads = make_heads(&mut branches, inputs, &mut locator);
        self.cache.end_intake();

        let mut generation = Generation {
            versions: versions::standings(&branches, &ledger),
            frozen_at: Arc::new(versions::freezing_commits(&ledger)),
            latest_versions: Arc::new(versions::latest(&branches, &ledger)),
            pull_generators: pull_requests::generators(&branches),
            members: projects::members_by_project(&branches),
            projects_by_file: projects::projects_by_file(&heads, &branches, &files),
            heads,
            envs,
            policies,
            is_stale: false,
        };
        let had_errors = has_any_error(&generation);
        if let Some(served_projects) = &self.config.projects {
            projects::restrict_to(&mut generation, served_projects, &mut locator);
        }
        let is_error_free = !had_errors && !has_any_error(&generation);
        IntakeOutput {
            generation,
            record,
            ledger,
            branches,
            files,
            locator,
            is_error_free,
        }
    }

    /// Reads each stage's specs and their sources, and notes in `record` which files contain specs.
    fn read_stages(
        &mut self,
        inputs: &[StageInput],
        previous_record: &IntakeRecord,
        ledger: &Ledger,
        record: &mut IntakeRecord,
    ) -> StageSpecs {
        // A working tree is compared with the spec files of all stages. A new stage has none to be compared with.
        let mut default_expected = BTreeSet::new();
        if self.is_working_tree {
            default_expected = previous_record.spec_files.values().flatten().cloned().collect();
        }
        let mut stage_specs = StageSpecs::default();
        for input in inputs {
            let expected_files = match previous_record.spec_files.get(&input.stage) {
                Some(spec_files) if !self.is_working_tree => spec_files,
                _ => &default_expected,
            };
            let mut stage_cache = self.cache.stages.remove(&input.stage).unwrap_or_default();
            let mut discovered = self.discover(input, expected_files, &mut stage_cache);
            if let Ok(tree) = &input.tree {
                let context = SourceContext::new(&**tree, expected_files, ledger);
                self.attach_sources(context, &mut discovered.branch, &mut stage_cache, &|_| true);
                self.attach_pull_request_sources(&mut discovered.branch, expected_files, ledger, &mut stage_cache);
                record.spec_files.insert(input.stage.clone(), discovered.spec_files);
                self.cache.stages.insert(input.stage.clone(), stage_cache);
            }
            stage_specs.files.append(&mut discovered.files);
            stage_specs.sensitive_names.extend(discovered.sensitive_names);
            stage_specs.branches.push(discovered.branch);
        }
        stage_specs
    }

    /// Returns a reader for the content of the inputs and of `self.blobs`.
    fn all_blobs(&self, inputs: &[StageInput]) -> Arc<dyn Blobs> {
        let trees = inputs
            .iter()
            .filter_map(|input| input.tree.clone().ok())
            .map(|tree| tree as Arc<dyn Blobs>);
        Arc::new(Layered(trees.chain([self.blobs.clone()]).collect()))
    }

    /// Returns the config file if connections and secrets are to be checked against it.
    fn grants(&self) -> Option<&'a Config> {
        self.check_grants.then_some(self.config)
    }
}

fn trunk_policies(branches: &[Branch]) -> Vec<Arc<Spec>> {
    let Some(trunk) = branches.last() else {
        return Vec::new();
    };
    trunk.of_kind(Kind::Policy).map(|policy| policy.spec.clone()).collect()
}

/// Returns the id of every Environment that any branch declares, valid or not. An id may occur more than once.
fn declared_environments(branches: &[Branch]) -> impl Iterator<Item = EnvId> {
    branches
        .iter()
        .flat_map(|branch| branch.specs.keys().chain(branch.broken.keys()))
        .filter_map(environment_id)
}

/// Returns the id of the environment that a spec declares, or `None` if the spec is not an Environment.
fn environment_id(id: &SpecId) -> Option<EnvId> {
    match id.kind {
        Kind::Environment => Some(EnvId::new(&id.project, &id.name)),
        _ => None,
    }
}

fn environment_spec_id(id: &EnvId) -> SpecId {
    SpecId::new(Kind::Environment, &id.project, &id.name)
}

/// Adds the names of the variables that modules and blueprints mark as sensitive, which excerpts must mask.
fn add_sensitive_names(
    names: &mut BTreeSet<String>,
    branches: &[Branch],
    ledger: &Ledger,
    envs: &BTreeMap<EnvId, WantedEnv>,
) {
    let branch_specs = branches.iter().flat_map(|branch| branch.specs.values());
    let frozen_specs = ledger.0.values().map(|version| &version.declared);
    for declared in branch_specs.chain(frozen_specs) {
        names.extend(sensitive_in_sources(declared).cloned());
    }
    for env in envs.values() {
        if let Wanted::Present(blueprint) = &env.wanted {
            names.extend(sensitive_in_blueprint(blueprint).cloned());
        }
    }
}

/// Returns the names of the variables that a spec's modules mark as sensitive.
fn sensitive_in_sources(declared: &Declared) -> impl Iterator<Item = &String> {
    declared
        .sources
        .values()
        .flat_map(|source| &source.declared_variables)
        .filter(|(_, is_sensitive)| **is_sensitive)
        .map(|(name, _)| name)
}

/// Returns the names of a blueprint's sensitive variables.
fn sensitive_in_blueprint(blueprint: &Blueprint) -> impl Iterator<Item = &String> {
    blueprint
        .nodes
        .iter()
        .flat_map(|node| &node.variables)
        .filter(|variable| variable.sensitive)
        .map(|variable| &variable.name)
}

/// Returns the head of each stage. Each branch's diagnostics are moved to its head, and get their line numbers.
fn make_heads(branches: &mut [Branch], inputs: &[StageInput], locator: &mut Locator) -> Vec<Head> {
    let mut heads = Vec::new();
    for (branch, input) in branches.iter_mut().zip(inputs) {
        let mut diagnostics = std::mem::take(&mut branch.diagnostics);
        locator.locate(&mut diagnostics);
        heads.push(Head {
            stage: branch.stage.clone(),
            commit: branch.commit.clone(),
            tree: input.tree_id(),
            is_incomplete: !branch.unreadable.is_empty(),
            is_rewound: input.is_rewound,
            diagnostics,
        });
    }
    heads
}

fn has_any_error(generation: &Generation) -> bool {
    generation.heads.iter().any(|head| has_errors(&head.diagnostics))
}
