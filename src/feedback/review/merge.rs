//! Merges a pull request in memory, runs intake on the result, and compares that with the base. Nothing is saved.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use super::Reviewer;
use super::base_moves::{BaseMoves, MergeFootprint};
use crate::base::text::list;
use crate::base::{Code, CommitId, Diagnostic, Digest, EnvId, RepoPath, Result, Tree, locked};
use crate::infra::store::StoredIntake;
use crate::model::catalog::{Branch, Standing};
use crate::model::record::BranchHeads;
use crate::model::resolve::{Generation, Wanted};
use crate::repo::intake::{Cache, Fetcher, Footprint, Intake, IntakeOutput, Locator, OfflineFetcher, Side};
use crate::repo::{ExternalRepositories, FetchPolicy};
use crate::view::Report;

/// What the intakes of all pull requests share, so that each costs little more than the files that it changes.
#[derive(Default)]
pub struct IntakeCache {
    cache: Cache,
    /// The published generation that the fields below belong to.
    generation: Weak<Generation>,
    branch_heads: BranchHeads,
    record_and_ledger: StoredIntake,
    /// The same generation loaded without external repositories, which untrusted pull requests are compared with.
    offline_generation: Option<Arc<Generation>>,
    base_moves: BaseMoves,
}

impl IntakeCache {
    fn is_for(&self, generation: &Arc<Generation>) -> bool {
        self.generation.as_ptr() == Arc::as_ptr(generation)
    }
}

/// Whether an intake may read external repositories.
#[derive(Clone, Copy)]
pub enum ExternalAccess {
    Allowed,
    /// For untrusted pull requests, where the excerpt of an error could reveal the files of a private repository.
    Denied,
}

/// The merged files that take the place of one stage's branch.
struct MergedStage<'a> {
    stage: &'a str,
    head: &'a CommitId,
    tree: Arc<dyn Tree>,
}

/// What is known about a merge before anything is planned.
pub struct MergeResult {
    pub impact: Impact,
    /// The diagnostics that the merge introduces, and the versions that it activates.
    pub report: Report,
    /// Whether the base already has every change of the pull request.
    pub is_empty: bool,
    /// The projects whose files or environments the pull request changes.
    pub projects: BTreeSet<String>,
    /// Locates further diagnostics in the merged files.
    pub locator: Locator,
    /// What the merge touches, or `None` if any move of its base may change its result.
    pub footprint: Option<MergeFootprint>,
}

/// The environments that a merge may change.
pub struct Impact {
    /// The generation as it would be after the merge.
    pub generation: Arc<Generation>,
    /// The generation before the merge.
    pub base: Arc<Generation>,
    pub affected: BTreeSet<EnvId>,
    /// The affected environments whose specs are unchanged, but whose modules may read a file that the merge changes.
    /// Only a plan can tell whether they change.
    pub uncertain: BTreeSet<EnvId>,
    pub changes_policies: bool,
}

impl Reviewer {
    /// Works out what merging `head` into the branch of `stage` would change. Blocks.
    ///
    /// Fails with `Code::Interrupted` if the branches have moved on from `current`.
    pub(super) fn evaluate_merge(
        &self,
        current: &Arc<Generation>,
        stage: &str,
        head: &CommitId,
        access: ExternalAccess,
    ) -> Result<MergeResult> {
        let base = current.commit(stage).ok_or_else(base_has_moved)?;
        tracing::debug!("merging {} into {}", head.short(), base.short());
        let merge = self.mirror.merge(base, head)?;
        let changes = self.changes_of_head(base, head, &merge.tree);
        let merged_stage = MergedStage {
            stage,
            head,
            tree: Arc::new(merge.tree),
        };
        let mut cache = locked(&self.intake_cache);
        self.follow_base(&mut cache, current)?;
        let before = match access {
            ExternalAccess::Allowed => current.clone(),
            ExternalAccess::Denied => self.offline_generation(&mut cache, current)?,
        };
        let merged = self.run_intake(&mut cache, current, Some(merged_stage), access)?;
        let footprint = changes.and_then(|(merge_base, paths)| {
            let after = Side {
                generation: &merged.generation,
                branches: &merged.branches,
            };
            let footprint = Footprint::of(cache.base_moves.base()?, after, paths, &cache.cache)?;
            Some(MergeFootprint { footprint, merge_base })
        });
        drop(cache);

        let after = Arc::new(merged.generation);
        let comparison = Comparison::new(&before, &after, &merge.changed);
        let mut report = comparison.report();
        let mut impact = Impact {
            generation: after.clone(),
            base: before.clone(),
            affected: comparison.changed_envs(),
            uncertain: BTreeSet::new(),
            changes_policies: policy_digests(&before) != policy_digests(&after),
        };
        let mut projects: BTreeSet<String> = impact.affected.iter().map(|id| id.project.clone()).collect();
        for file in merge.changed.iter().chain(&merge.conflicts) {
            let users = [&before, &after].map(|generation| generation.projects_by_file.get(file));
            projects.extend(users.into_iter().flatten().flatten().cloned());
        }
        projects.extend(projects_declared_in(&merged.branches, &merge.changed));
        if merge.conflicts.is_empty() {
            impact.uncertain = comparison.envs_with_changed_module_files(&impact.affected);
            impact.affected.extend(impact.uncertain.iter().cloned());
        } else if concerns_trueup(&impact, &report) {
            // A conflicted merge is not what will be merged in the end, so only the conflict is reported.
            impact.affected.clear();
            impact.changes_policies = false;
            report = conflict_report(&merge.conflicts);
        }
        Ok(MergeResult {
            impact,
            report,
            is_empty: merge.is_empty,
            projects,
            locator: merged.locator,
            footprint: if merge.conflicts.is_empty() { footprint } else { None },
        })
    }

    /// Returns the commit at which `head` left its base, and the paths that it has changed since or that the merge
    /// changes. The two differ if the base has made the same edit, or has renamed a file.
    fn changes_of_head(
        &self,
        base: &CommitId,
        head: &CommitId,
        merged: &dyn Tree,
    ) -> Option<(CommitId, BTreeSet<RepoPath>)> {
        let tree_of = |commit: &CommitId| self.mirror.tree(commit).ok();
        let merge_base = self.mirror.merge_base(base, head)?;
        let mut paths = BTreeSet::from_iter(tree_of(head)?.changes_since(tree_of(&merge_base)?.id()?)?);
        paths.extend(merged.changes_since(tree_of(base)?.id()?)?);
        Some((merge_base, paths))
    }

    /// Returns whether merging `head` into `current` is known to give the same result as merging it into the generation
    /// `since` did. Blocks.
    pub(super) fn is_merge_unaffected(
        &self,
        current: &Arc<Generation>,
        stage: &str,
        head: &CommitId,
        merge: &MergeFootprint,
        since: &Weak<Generation>,
    ) -> bool {
        let merge_base = current
            .commit(stage)
            .and_then(|base| self.mirror.merge_base(base, head));
        let mut cache = locked(&self.intake_cache);
        merge_base.as_ref() == Some(&merge.merge_base)
            && self.follow_base(&mut cache, current).is_ok()
            && cache.base_moves.are_independent_of(&merge.footprint, since)
    }

    /// Reads the stages' branches, once for each published generation, and notes what has changed on them.
    fn follow_base(&self, cache: &mut IntakeCache, current: &Arc<Generation>) -> Result<()> {
        if !cache.base_moves.is_at(current) {
            let loaded = self.run_intake(cache, current, None, ExternalAccess::Allowed)?;
            cache.base_moves.advance(current, loaded, &cache.cache, &self.mirror);
        }
        Ok(())
    }

    /// Runs intake on the commits of `current` again, for a caller that needs the specs behind it. Blocks.
    pub(super) fn reload_specs(&self, current: &Arc<Generation>) -> Result<IntakeOutput> {
        self.run_intake(&mut locked(&self.intake_cache), current, None, ExternalAccess::Allowed)
    }

    fn offline_generation(&self, cache: &mut IntakeCache, current: &Arc<Generation>) -> Result<Arc<Generation>> {
        if cache.is_for(current)
            && let Some(generation) = &cache.offline_generation
        {
            return Ok(generation.clone());
        }
        let generation = Arc::new(
            self.run_intake(cache, current, None, ExternalAccess::Denied)?
                .generation,
        );
        cache.offline_generation = Some(generation.clone());
        Ok(generation)
    }

    /// Runs intake on the commits of `current`, with `merged` in place of one stage's files if it is given.
    fn run_intake(
        &self,
        cache: &mut IntakeCache,
        current: &Arc<Generation>,
        merged: Option<MergedStage<'_>>,
        access: ExternalAccess,
    ) -> Result<IntakeOutput> {
        if !cache.is_for(current) {
            let branch_heads = self.store.branch_heads()?;
            cache.record_and_ledger = self.store.intake()?;
            cache.branch_heads = branch_heads;
            cache.offline_generation = None;
            cache.generation = Arc::downgrade(current);
        }
        let mut inputs = self
            .tracker
            .inputs(&self.mirror, &cache.branch_heads, &cache.branch_heads);
        let stored_commits = inputs.iter().map(|input| &input.commit);
        if stored_commits.ne(current.heads.iter().map(|head| &head.commit)) {
            return Err(base_has_moved());
        }
        let external = ExternalRepositories::new(self.config(), &self.mirror, FetchPolicy::IfMissing)
            .with_background(self.tracker.background_fetches.as_ref());
        let fetcher: &dyn Fetcher = match access {
            ExternalAccess::Allowed => &external,
            ExternalAccess::Denied => &OfflineFetcher,
        };
        // The intake is set up before the merge is put in, so that it searches the real trunk's history for versions.
        let mut intake = Intake::for_stages(self.config(), &self.mirror, &inputs, fetcher, &mut cache.cache)?;
        if let Some(merged) = merged {
            for input in inputs.iter_mut().filter(|input| input.stage == merged.stage) {
                input.commit = Some(merged.head.clone());
                input.tree = Ok(merged.tree.clone());
            }
        }
        let (record, ledger) = &cache.record_and_ledger;
        Ok(intake.load(&inputs, record, ledger, &self.store.env_ids()))
    }
}

/// The generations before and after a merge.
struct Comparison<'a> {
    before: &'a Generation,
    after: &'a Generation,
    /// The files in which the merge differs from the base.
    changed_files: &'a BTreeSet<String>,
    diagnostics_before: BTreeSet<DiagnosticKey<'a>>,
}

/// What identifies a diagnostic across a merge. The line is left out, because an edit above it moves it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DiagnosticKey<'a> {
    code: Code,
    file: Option<&'a str>,
    message: &'a str,
}

impl<'a> DiagnosticKey<'a> {
    fn of(diagnostic: &'a Diagnostic) -> Self {
        Self {
            code: diagnostic.code,
            file: diagnostic.file.as_deref(),
            message: &diagnostic.message,
        }
    }
}

impl<'a> Comparison<'a> {
    fn new(before: &'a Generation, after: &'a Generation, changed_files: &'a BTreeSet<String>) -> Self {
        let diagnostics = before.heads.iter().flat_map(|head| &head.diagnostics);
        Self {
            before,
            after,
            changed_files,
            diagnostics_before: diagnostics.map(DiagnosticKey::of).collect(),
        }
    }

    /// Returns whether the pull request is responsible for a diagnostic.
    ///
    /// It is not responsible for what was wrong before, except for the errors in a file that it edits.
    fn is_introduced(&self, diagnostic: &Diagnostic) -> bool {
        let is_in_changed_file = diagnostic
            .file
            .as_ref()
            .is_some_and(|file| self.changed_files.contains(file));
        !self.diagnostics_before.contains(&DiagnosticKey::of(diagnostic))
            || (diagnostic.is_error() && is_in_changed_file)
    }

    /// Returns the environments whose desired state the merge changes.
    fn changed_envs(&self) -> BTreeSet<EnvId> {
        let mut changed = BTreeSet::new();
        for (id, env) in self.after.envs.iter().filter(|(_, env)| env.pull.is_none()) {
            let before = self.before.envs.get(id).map(|env| &env.wanted);
            let is_changed = match (before, &env.wanted) {
                (Some(Wanted::Invalid(_)), Wanted::Invalid(errors)) => {
                    errors.iter().any(|error| self.is_introduced(error))
                }
                (Some(before), after) => before.fingerprint() != after.fingerprint(),
                (None, Wanted::Removed(_)) => false,
                (None, _) => true,
            };
            if is_changed {
                changed.insert(id.clone());
            }
        }
        changed
    }

    /// Returns the environments outside `changed_envs` whose modules may read a file that the merge changes.
    fn envs_with_changed_module_files(&self, changed_envs: &BTreeSet<EnvId>) -> BTreeSet<EnvId> {
        let has_changed_files = |id: &EnvId| {
            let after = self.after.watched_modules_digest(id);
            after.is_some() && after != self.before.watched_modules_digest(id)
        };
        let ids = self.after.envs.keys();
        ids.filter(|id| !changed_envs.contains(id) && has_changed_files(id))
            .cloned()
            .collect()
    }

    /// Returns a report of the diagnostics that the merge introduces, and of the versions that it activates.
    fn report(&self) -> Report {
        let mut report = Report::of(self.after, &Default::default());
        report.diagnostics.retain(|diagnostic| self.is_introduced(diagnostic));
        for (view, (id, standing)) in report.versions.iter_mut().zip(&self.after.versions) {
            view.activates = *standing == Standing::Active && self.before.versions.get(id) != Some(standing);
        }
        report.versions.retain(|view| view.activates);
        report
    }
}

/// Returns a digest of the meaning of each of a generation's Policies.
pub fn policy_digests(generation: &Generation) -> Vec<Digest> {
    generation
        .policies
        .iter()
        .map(|policy| policy.content_digest())
        .collect()
}

fn concerns_trueup(impact: &Impact, report: &Report) -> bool {
    impact.changes_policies
        || !impact.affected.is_empty()
        || !report.diagnostics.is_empty()
        || !report.versions.is_empty()
}

fn conflict_report(conflicted_files: &[String]) -> Report {
    let message = format!("it conflicts with its base in {}", list(conflicted_files, 10));
    let mut report = Report::default();
    report.add_diagnostics([
        Diagnostic::error(Code::MergeConflict, message).help("merge the base into it, or rebase it")
    ]);
    report
}

fn base_has_moved() -> Diagnostic {
    Diagnostic::error(Code::Interrupted, "its base has just moved").help("it is tried again")
}

/// Returns the projects that have a spec in any of these files. Such a spec, like a template's new version, may change no
/// environment.
fn projects_declared_in(branches: &[Branch], files: &BTreeSet<String>) -> BTreeSet<String> {
    let specs = branches.iter().flat_map(|branch| &branch.specs);
    specs
        .filter(|(_, declared)| files.contains(declared.spec.origin.file.as_str()))
        .map(|(id, _)| id.owning_project().clone())
        .collect()
}
