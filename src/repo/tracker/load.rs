//! Runs intake on a set of branch heads, and saves what a refresh finds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{StageBranch, Tracker};
use crate::base::{CommitId, Digest, Result};
use crate::infra::git::CommitTree;
use crate::model::catalog::Ledger;
use crate::model::config::Config;
use crate::model::record::{AdmittedPull, BranchHeads, IntakeRecord};
use crate::model::resolve::Generation;
use crate::repo::external::{ExternalHeads, ExternalRepositories, FetchPolicy};
use crate::repo::intake::{Cache, Intake, IntakeUpdate, StageInput};

/// Whether loading a generation may fetch and save.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LoadMode {
    /// External repositories are fetched, and the result is saved.
    Refresh,
    /// Nothing is fetched or saved.
    ReadOnly,
}

/// What one load leaves for the next.
#[derive(Default)]
pub struct LoadCache {
    /// The config file that the other fields are valid for.
    config: Arc<Config>,
    intake: Cache,
    last_load: Option<LastLoad>,
}

/// The last generation that was loaded, and what it was loaded from.
struct LastLoad {
    generation: Arc<Generation>,
    /// The head of each stage's branch, by branch name.
    heads: BTreeMap<String, CommitId>,
    pulls: Vec<AdmittedPull>,
    external_heads: ExternalHeads,
    mode: LoadMode,
}

impl LoadCache {
    fn reset_unless_for(&mut self, config: &Arc<Config>) {
        if !Arc::ptr_eq(config, &self.config) {
            *self = Self {
                config: config.clone(),
                ..Self::default()
            };
        }
    }

    /// Returns whether the last load was a refresh of exactly these heads.
    pub fn was_refreshed_at(&self, current: &BranchHeads) -> bool {
        self.last_load
            .as_ref()
            .is_some_and(|last| last.mode == LoadMode::Refresh && last.heads == current.heads)
    }

    /// Returns the last generation if loading `current` would only repeat it.
    fn reusable(
        &self,
        current: &BranchHeads,
        mode: LoadMode,
        external: &ExternalRepositories<'_>,
    ) -> Option<Arc<Generation>> {
        let last = self
            .last_load
            .as_ref()
            .filter(|last| last.heads == current.heads && last.pulls == current.pulls)?;
        let is_reusable = match mode {
            LoadMode::ReadOnly => true,
            // A refresh cannot reuse a read-only load, because that was never saved.
            LoadMode::Refresh => last.mode == LoadMode::Refresh && external.are_unchanged_since(&last.external_heads),
        };
        if is_reusable {
            Some(last.generation.clone())
        } else {
            None
        }
    }
}

impl Tracker {
    /// Returns the generation that the heads in `current` declare.
    pub(super) fn load(
        &self,
        cache: &mut LoadCache,
        mut current: BranchHeads,
        mode: LoadMode,
    ) -> Result<Arc<Generation>> {
        let config = self.config();
        cache.reset_unless_for(&config);
        let fetch_policy = match mode {
            LoadMode::Refresh => FetchPolicy::Always,
            LoadMode::ReadOnly => FetchPolicy::Never,
        };
        let external = ExternalRepositories::new(&config, &self.mirror, fetch_policy)
            .with_background(self.background_fetches.as_ref());
        let previous = self.store.branch_heads()?;
        if let Some(generation) = cache.reusable(&current, mode, &external) {
            if mode == LoadMode::Refresh {
                self.clear_fetch_error(previous)?;
            }
            return Ok(generation);
        }
        if mode == LoadMode::ReadOnly && current.heads.is_empty() {
            return Ok(Arc::default());
        }

        let inputs = self.inputs(&self.mirror, &current, &previous);
        let (record, ledger) = self.store.intake()?;
        let mut intake = Intake::for_stages(&config, &self.mirror, &inputs, &external, &mut cache.intake)?;
        intake.first_heads = self.unsearched_first_heads(&current, &record)?;
        let (generation, update) = intake.load_next(&inputs, &record, &ledger, &self.store.env_ids());

        if mode == LoadMode::Refresh {
            let mut needed_commits = self.force_pushed_heads(&inputs, &current, &previous);
            if let Some(update) = &update {
                needed_commits.extend(commits_of_new_versions(&ledger, &update.ledger, &external));
            }
            self.keep_in_mirror(&needed_commits, &current)?;
            self.advance_signed_heads(&config, &inputs, &mut current, &previous);
            self.save(&mut current, update)?;
        }
        let external_heads = external.into_heads();
        if mode == LoadMode::Refresh
            && let Some(fetches) = &self.background_fetches
        {
            fetches.retain(&external_heads);
        }
        cache.last_load = Some(LastLoad {
            generation: generation.clone(),
            heads: current.heads,
            pulls: current.pulls,
            external_heads,
            mode,
        });
        Ok(generation)
    }

    fn clear_fetch_error(&self, mut stored: BranchHeads) -> Result<()> {
        if stored.fetch_error.take().is_some() {
            self.store.save_branch_heads(&stored)?;
        }
        Ok(())
    }

    /// Returns the heads from the first fetch that have reached a stage's branch and have not been searched yet.
    fn unsearched_first_heads(
        &self,
        current: &BranchHeads,
        record: &IntakeRecord,
    ) -> Result<Vec<(CommitId, CommitTree)>> {
        let has_reached_a_stage = |commit: &CommitId| {
            self.mirror.has_commit(commit)
                && current
                    .heads
                    .values()
                    .any(|head| self.mirror.descends_from(head, commit))
        };
        let mut first_heads = Vec::new();
        for commit in current.first_heads.difference(&record.searched_heads) {
            if has_reached_a_stage(commit) {
                first_heads.push((commit.clone(), self.mirror.tree(commit)?));
            }
        }
        Ok(first_heads)
    }

    /// Returns the heads that a force-push has replaced. They may contain what an environment last applied.
    fn force_pushed_heads(
        &self,
        inputs: &[StageInput],
        current: &BranchHeads,
        previous: &BranchHeads,
    ) -> BTreeSet<CommitId> {
        inputs
            .iter()
            .zip(self.stages(current))
            .filter(|(input, _)| input.is_rewritten)
            .filter_map(|(_, stage)| previous.last_heads.get(&stage.branch))
            .filter(|replaced| self.mirror.has_commit(replaced))
            .cloned()
            .collect()
    }

    /// Points refs at `needed_commits` and at the current heads, so that the mirror keeps them.
    fn keep_in_mirror(&self, needed_commits: &BTreeSet<CommitId>, current: &BranchHeads) -> Result<()> {
        for commit in needed_commits {
            self.mirror.pin(commit)?;
        }
        for (branch, head) in &current.heads {
            self.mirror
                .set_ref(&format!("heads/{}", Digest::of(branch).short()), head)?;
        }
        Ok(())
    }

    /// Notes the newest signed commit of each branch. An unsigned or rewound head leaves the earlier commit in place.
    fn advance_signed_heads(
        &self,
        config: &Config,
        inputs: &[StageInput],
        current: &mut BranchHeads,
        previous: &BranchHeads,
    ) {
        let requires_signatures = !config.source.signers.is_empty();
        for (input, StageBranch { branch, .. }) in inputs.iter().zip(self.stages(current)) {
            let newest_signed = if requires_signatures && input.tree.is_ok() && !input.is_rewound {
                input.commit.clone()
            } else {
                self.newest_signed_commit(&branch, previous)
            };
            if let Some(commit) = newest_signed {
                current.signed_heads.insert(branch, commit);
            }
        }
    }

    /// Marks the current heads as read, and saves them in one step with whatever intake has changed.
    fn save(&self, current: &mut BranchHeads, update: Option<IntakeUpdate>) -> Result<()> {
        current.last_heads.extend(current.heads.clone());
        match update {
            Some(IntakeUpdate { record, ledger }) => self.store.save_intake(current, record, ledger)?,
            None => self.store.save_branch_heads(current)?,
        }
        self.store.flush()
    }
}

/// Returns the commits that newly frozen versions read their files from, including those of external repositories.
fn commits_of_new_versions(
    old_ledger: &Ledger,
    new_ledger: &Ledger,
    external: &ExternalRepositories<'_>,
) -> Vec<CommitId> {
    let mut commits: Vec<CommitId> = new_ledger
        .0
        .iter()
        .filter(|(id, _)| !old_ledger.0.contains_key(id))
        .filter_map(|(_, version)| version.commit.clone())
        .collect();
    if new_ledger.0.len() > old_ledger.0.len() {
        commits.extend(external.commits());
    }
    commits
}
