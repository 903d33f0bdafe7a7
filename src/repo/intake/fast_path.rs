//! Handles the most common commit, which edits a few Environments or their files, without a full intake.
//!
//! The fast path resolves the edited Environments again, and swaps their blueprints into the last generation. It must
//! give the same result as a full intake, so it gives up as soon as a change could affect anything else.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::blueprint_cache::ResolvedEnvironment;
use super::cache::address_of;
use super::history::template_references;
use super::renames::outline_of;
use super::resolve::Member;
use super::source_refs::{has_only_local_sources, has_sources};
use super::sources::SourceContext;
use super::stage_cache::{Invalidated, StageCache, TreeLookup};
use super::{Intake, StageInput, sensitive_in_blueprint, sensitive_in_sources};
use crate::base::{Digest, EnvId, RepoPath, Tree};
use crate::model::catalog::{Branch, Catalog, Declared, Ledger};
use crate::model::record::IntakeRecord;
use crate::model::resolve::{Blueprint, Generation, Resolver, Wanted};
use crate::model::spec::{Body, Kind, Spec, SpecFile};
use crate::provider;

/// An intake that found no error and changed neither the record nor the ledger, so repeating it would change nothing.
pub struct Baseline {
    generation: Arc<Generation>,
    branches: Vec<Branch>,
    recorded_envs: Arc<BTreeSet<EnvId>>,
}

/// The record and the ledger after an intake that changed at least one of them.
pub struct IntakeUpdate {
    pub record: IntakeRecord,
    pub ledger: Ledger,
}

/// An Environment whose spec or sources a commit has changed.
struct EditedEnvironment {
    /// The index of the branch that has the edit.
    branch: usize,
    old: Arc<Declared>,
    new: Arc<Declared>,
}

impl Intake<'_> {
    /// Loads the next generation, by the fast path if possible and otherwise by a full intake.
    ///
    /// The caller must pass in the `record` and `ledger` that its last call left it with. The update is `None` if both
    /// are unchanged.
    pub fn load_next(
        &mut self,
        inputs: &[StageInput],
        record: &IntakeRecord,
        ledger: &Ledger,
        recorded_envs: &Arc<BTreeSet<EnvId>>,
    ) -> (Arc<Generation>, Option<IntakeUpdate>) {
        // Which pull requests have environments can change with no commit, so only a full intake deals with them.
        let is_ordinary_commit =
            inputs.iter().all(|input| !input.is_rewritten && input.pulls.is_empty()) && self.first_heads.is_empty();
        if let Some(baseline) = self.cache.baseline.take()
            && is_ordinary_commit
            && baseline.recorded_envs == *recorded_envs
            && let Some(baseline) = self.try_fast_path(baseline, inputs, record, ledger)
        {
            self.cache.end_intake();
            let generation = baseline.generation.clone();
            self.cache.baseline = Some(baseline);
            return (generation, None);
        }

        let output = self.load(inputs, record, ledger, recorded_envs);
        let generation = Arc::new(output.generation);
        if output.record != *record || output.ledger.changes_from(ledger).next().is_some() {
            let update = IntakeUpdate {
                record: output.record,
                ledger: output.ledger,
            };
            return (generation, Some(update));
        }
        if output.is_error_free && is_ordinary_commit {
            self.cache.baseline = Some(Baseline {
                generation: generation.clone(),
                branches: output.branches,
                recorded_envs: recorded_envs.clone(),
            });
        }
        (generation, None)
    }

    /// Brings the baseline up to date with `inputs`. Returns `None` if a full intake is needed.
    fn try_fast_path(
        &mut self,
        mut baseline: Baseline,
        inputs: &[StageInput],
        record: &IntakeRecord,
        ledger: &Ledger,
    ) -> Option<Baseline> {
        let mut edits = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let mut stage_cache = self.cache.stages.remove(&input.stage)?;
            let expected_files = record.spec_files.get(&input.stage)?;
            let stage_edits = self.update_branch(&mut baseline, index, input, expected_files, ledger, &mut stage_cache);
            self.cache.stages.insert(input.stage.clone(), stage_cache);
            edits.extend(stage_edits?);
        }
        let mut generation = (*baseline.generation).clone();
        for (head, input) in generation.heads.iter_mut().zip(inputs) {
            head.commit.clone_from(&input.commit);
            head.tree = input.tree_id();
            head.is_rewound = input.is_rewound;
        }
        for edit in edits {
            self.swap_blueprints(&edit, &baseline.branches, record, ledger, &mut generation)?;
        }
        baseline.generation = Arc::new(generation);
        Some(baseline)
    }

    /// Puts the edited Environments of one stage into the baseline's branch, and returns them.
    ///
    /// Returns `None` if a full intake is needed.
    fn update_branch(
        &mut self,
        baseline: &mut Baseline,
        index: usize,
        input: &StageInput,
        expected_files: &BTreeSet<RepoPath>,
        ledger: &Ledger,
        stage_cache: &mut StageCache,
    ) -> Option<Vec<EditedEnvironment>> {
        if stage_cache.has_uncached_sources {
            return None;
        }
        let tree = input.tree.as_deref().ok()?;
        let Ok(Some(invalidated)) = self.scan_tree(tree, expected_files, stage_cache) else {
            return None;
        };
        if stage_cache
            .sets
            .depend_on_any(&TreeLookup::changed_by(&invalidated.paths))
        {
            return None;
        }
        let mut context = SourceContext::new(tree, expected_files, ledger);
        let branch = baseline.branches.get_mut(index)?;
        let generation = &baseline.generation;
        let mut edits = Vec::new();
        for mut new in edited_specs(invalidated, stage_cache)? {
            let old = branch.specs.get(&new.spec.id)?.clone();
            if spec_interface(&old.spec)? != spec_interface(&new.spec)? || !has_only_local_sources(&new.spec) {
                return None;
            }
            stage_cache.sources.remove(&address_of(&old.spec));
            if has_sources(&new.spec) && !self.is_for_other_stage(&new.spec, &branch.stage) {
                let sources = self.read_sources(&new.spec, branch, &mut context);
                if !sources.diagnostics.is_empty() || sources.has_moving_parts {
                    return None;
                }
                new = sources.declared.clone();
                stage_cache.sources.insert(address_of(&new.spec), sources);
            }
            let changes_nothing_else = self.satisfies_policies(&new, &branch.stage, generation, tree)
                && has_no_diagnostics(&old, generation)
                && has_no_diagnostics(&new, generation)
                && sensitive_in_sources(&old).eq(sensitive_in_sources(&new));
            if !changes_nothing_else {
                return None;
            }
            branch.specs.insert(new.spec.id.clone(), new.clone());
            edits.push(EditedEnvironment {
                branch: index,
                old,
                new,
            });
        }
        branch.commit.clone_from(&input.commit);
        Some(edits)
    }

    /// Returns whether the generation's Policies give neither an error nor a warning for this spec.
    fn satisfies_policies(
        &self,
        declared: &Arc<Declared>,
        stage: &str,
        generation: &Generation,
        tree: &dyn Tree,
    ) -> bool {
        let mut branch = Branch {
            stage: stage.to_owned(),
            specs: [(declared.spec.id.clone(), declared.clone())].into(),
            ..Branch::default()
        };
        self.check_policies(std::slice::from_mut(&mut branch), &generation.policies, tree);
        branch.diagnostics.is_empty()
    }

    /// Resolves an edited Environment, and puts its new blueprints into `generation` and the cache.
    ///
    /// Returns `None` if a full intake is needed.
    fn swap_blueprints(
        &mut self,
        edit: &EditedEnvironment,
        branches: &[Branch],
        record: &IntakeRecord,
        ledger: &Ledger,
        generation: &mut Generation,
    ) -> Option<()> {
        let grants = self.grants();
        let cache = &mut self.cache.blueprints;
        let Some(previous) = cache.resolved.remove(&address_of(&edit.old)) else {
            // The old spec was never resolved, because another stage's branch is authoritative for the Environment.
            return Some(());
        };
        let spec = &edit.new.spec;
        let id = EnvId::new(&spec.id.project, &spec.id.name);
        let memo = record.envs.get(&id)?;
        // A new outline (see `outline_of`) must be saved in the record, which only a full intake can change.
        if memo.content_digest != outline_of(spec) {
            return None;
        }
        cache.index.specs.insert(id, Some(edit.new.clone()));
        let resolver = Resolver {
            capabilities: provider::capabilities,
            catalog: Catalog {
                ledger,
                branch: &branches[edit.branch],
                trunk: branches.last()?,
                assume_in_use: self.is_usage_unknown,
            },
            grants,
            environments: &cache.index.specs,
            copies: &cache.index.copies,
        };
        let mut members = Vec::new();
        for old_member in &previous.members {
            let member = Member::resolve(&resolver, &old_member.id, &edit.new, memo.stage.as_ref()?, &memo.uses);
            let blueprint = member.blueprint.as_ref()?;
            let has_same_interface =
                blueprint_interface(blueprint) == blueprint_interface(old_member.blueprint.as_ref()?);
            if !has_same_interface || member.diagnostics != old_member.diagnostics {
                return None;
            }
            if let Some(env) = generation.envs.get_mut(&member.id) {
                env.wanted = Wanted::Present(blueprint.clone());
            }
            members.push(member);
        }
        let resolved = ResolvedEnvironment::new(&resolver, &edit.new, &memo.uses, members);
        cache.resolved.insert(address_of(&edit.new), resolved);
        Some(())
    }
}

/// Returns the specs whose file or sources have changed.
///
/// Returns `None` if a spec file was added or removed, or if one has changed in more than the bodies of its specs.
fn edited_specs(invalidated: Invalidated, stage_cache: &StageCache) -> Option<Vec<Arc<Declared>>> {
    let mut specs = invalidated.specs;
    // If a spec's own file has changed too, the loop below adds the spec as it was parsed again.
    specs.retain(|declared| !invalidated.paths.contains(&declared.spec.origin.file));
    for path in &invalidated.paths {
        match (invalidated.files.get(path), stage_cache.files.get(path)) {
            (None, None) => {}
            (Some(old), Some(new)) if only_bodies_differ(&old.file, &new.file) => {
                specs.extend(new.specs.iter().cloned());
            }
            _ => return None,
        }
    }
    Some(specs)
}

/// Returns whether two versions of a file have no diagnostics, and have the same spec ids and the same secret names.
fn only_bodies_differ(old: &SpecFile, new: &SpecFile) -> bool {
    let is_clean = |file: &SpecFile| file.diagnostics.is_empty() && !file.specs.is_empty();
    let old_ids = old.specs.iter().map(|spec| &spec.id);
    let new_ids = new.specs.iter().map(|spec| &spec.id);
    is_clean(old) && is_clean(new) && old_ids.eq(new_ids) && old.sensitive == new.sensitive && old.sealed == new.sealed
}

/// Returns a digest of the parts of an Environment that the rest of intake reads, or `None` for another kind of spec.
fn spec_interface(spec: &Spec) -> Option<Digest> {
    let Body::Environment(environment) = &spec.body else {
        return None;
    };
    let templates = [Kind::ResourceTemplate, Kind::EnvironmentTemplate].map(|kind| template_references(spec, kind));
    Some(Digest::of(&(
        &environment.stage,
        &environment.previous_names,
        &environment.sharing,
        &environment.target,
        templates,
    )))
}

/// Returns a digest of the parts of a blueprint that the rest of intake reads.
fn blueprint_interface(blueprint: &Blueprint) -> Digest {
    let sensitive_names: BTreeSet<&String> = sensitive_in_blueprint(blueprint).collect();
    let upstreams = (&blueprint.depends_on, Vec::from_iter(blueprint.promoted_after()));
    Digest::of(&(
        &blueprint.template_versions,
        &blueprint.targets_and_overrides,
        &blueprint.roots["target"]["name"],
        upstreams,
        sensitive_names,
    ))
}

/// Returns whether no diagnostic is about the file of a spec or about any file of its sources.
fn has_no_diagnostics(declared: &Declared, generation: &Generation) -> bool {
    let is_clean = |file: &RepoPath| !generation.projects_by_file.contains_key(file.as_str());
    is_clean(&declared.spec.origin.file)
        && declared
            .sources
            .values()
            .all(|source| source.warnings.is_empty() && source.files.keys().all(is_clean))
}
