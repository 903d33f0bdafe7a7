//! Implements `promotion.propose`, which keeps one pull request open for each Environment that has a release to take.
//!
//! The pull request edits the Environment to use the newest release that has passed in its upstream environments.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use chrono::Utc;
use tokio::sync::watch;

use super::Reviewer;
use super::listing::Listing;
use super::own_pulls::{content_digest, promotion_branch};
use crate::base::{Code, CommitId, Diagnostic, Digest, EnvId, Result};
use crate::infra::forge::{ForgeResult, Proposal, Pull, PullState};
use crate::infra::git::Rewrite;
use crate::model::record::{ProposalRecord, Release};
use crate::model::resolve::{Blueprint, Generation, Wanted};
use crate::repo::revise::{Editor, promote};
use crate::rules::promotion::newest_passed;
use crate::view::FileEdit;
use crate::view::markdown::proposal_text;

/// How many of its earlier commits a proposal remembers, in order to tell them from other people's commits.
const MAX_REMEMBERED_COMMITS: usize = 8;

/// The commit that a proposal should have.
struct ProposedChange<'a> {
    /// A digest of the release that is promoted.
    release: Digest,
    /// The branch of the Environment's stage.
    base: &'a str,
    /// The head of `base`.
    parent: CommitId,
    edits: Vec<FileEdit>,
    files: Vec<Rewrite>,
}

impl Reviewer {
    /// Brings the proposals up to date after each new listing, and never returns.
    pub(super) async fn proposal_loop(self: &Arc<Self>, mut listings: watch::Receiver<Arc<Listing>>) {
        // For each Environment, the digest of the inputs that its proposal is up to date with, or the last error.
        let mut last_results: HashMap<EnvId, Result<Digest, String>> = HashMap::new();
        while listings.changed().await.is_ok() {
            let listing = listings.borrow().clone();
            let generation = self.tracker.generations().borrow().clone();
            let environments = self.environments_to_check(&generation);
            last_results.retain(|id, _| environments.contains_key(id));
            if generation.is_stale {
                continue;
            }
            for (id, blueprint) in environments {
                let last_inputs = last_results.get(&id).and_then(|result| result.clone().ok());
                let result = self
                    .update_proposal(&id, blueprint, &generation, &listing, last_inputs)
                    .await;
                let result = result.map_err(|refusal| refusal.error.to_string());
                if let Err(message) = &result
                    && last_results.get(&id) != Some(&result)
                {
                    tracing::warn!(env = %id, "cannot propose its promotion: {message}");
                }
                last_results.insert(id, result);
            }
        }
    }

    /// Returns each Environment that asks for proposals, with the blueprint of its first member.
    ///
    /// An Environment that has a recorded proposal but does not ask for one is returned without a blueprint.
    fn environments_to_check<'g>(&self, generation: &'g Generation) -> BTreeMap<EnvId, Option<&'g Blueprint>> {
        let proposals = self.store.proposals().unwrap_or_default();
        let mut environments: BTreeMap<EnvId, Option<&Blueprint>> =
            proposals.into_keys().map(|id| (id, None)).collect();
        // The order is reversed so that the first copy of an Environment is handled last, and decides.
        for (id, env) in generation.envs.iter().rev() {
            match &env.wanted {
                Wanted::Present(blueprint)
                    if blueprint.promotion.as_ref().is_some_and(|promotion| promotion.propose) =>
                {
                    environments.insert(id.declared(), Some(blueprint));
                }
                // An error is no reason to close a pull request.
                Wanted::Invalid(_) => {
                    environments.remove(&id.declared());
                }
                _ => {}
            }
        }
        environments
    }

    /// Opens, updates or closes the proposal of one Environment.
    ///
    /// Returns a digest of everything that decided the outcome. Does nothing if that equals `last_inputs`.
    async fn update_proposal(
        self: &Arc<Self>,
        id: &EnvId,
        blueprint: Option<&Blueprint>,
        generation: &Arc<Generation>,
        listing: &Listing,
        last_inputs: Option<Digest>,
    ) -> ForgeResult<Digest> {
        let _turn = self.own_pull_turn.lock().await;
        let open_pull = find_open_proposal(listing, id);
        let histories = self.store.upstream_releases(blueprint)?;
        let release = newest_release_digest(blueprint, &histories)?;
        let parent = blueprint.and_then(|blueprint| generation.commit(&blueprint.stage));
        // The forge may be in the middle of merging the pull request. Closing it then would leave it marked as unmerged.
        let may_be_merging = open_pull.is_some() && (listing.may_lag || !Arc::ptr_eq(generation, &listing.generation));
        let open_head = open_pull.map(|pull| (pull.number, &pull.head));
        let inputs = Digest::of(&(release, parent, open_head, may_be_merging));
        if last_inputs == Some(inputs) {
            return Ok(inputs);
        }

        let record = self.store.proposals()?.remove(id).unwrap_or_default();
        if let Some(pull) = open_pull
            && !self.is_own_commit(&pull.head)?
        {
            tracing::warn!(env = %id, "pull request {} has someone else's commit, so it is left as it is", pull.number);
            return Ok(inputs);
        }
        let change = match (blueprint, release) {
            (Some(blueprint), Some(release)) => {
                self.proposed_change(blueprint, release, histories, generation, listing)
                    .await?
            }
            _ => None,
        };
        match (change, open_pull) {
            (Some(change), _) => self.publish_proposal(id, record, change, open_pull).await?,
            (None, Some(_)) if may_be_merging && release.is_some() => {}
            (None, Some(pull)) => self.close_proposal(id, record, pull).await?,
            (None, None) => self.store.set_proposal(id, None)?,
        }
        Ok(inputs)
    }

    /// Returns the change that promotes the release. Returns `None` if the Environment declares the release already.
    async fn proposed_change<'l>(
        self: &Arc<Self>,
        blueprint: &Blueprint,
        release: Digest,
        histories: Vec<Vec<Release>>,
        generation: &Arc<Generation>,
        listing: &'l Listing,
    ) -> Result<Option<ProposedChange<'l>>> {
        let member = blueprint.id.clone();
        let current = generation.clone();
        let (edits, files) = self
            .run_blocking(move |reviewer| reviewer.promotion_edits(&current, &member, &histories))
            .await?;
        if edits.is_empty() {
            return Ok(None);
        }
        let stage_entry = listing
            .stages_by_branch
            .iter()
            .find(|(_, stage)| **stage == blueprint.stage);
        let (Some((base, _)), Some(parent)) = (stage_entry, generation.commit(&blueprint.stage)) else {
            return Ok(None);
        };
        Ok(Some(ProposedChange {
            release,
            base,
            parent: parent.clone(),
            edits,
            files,
        }))
    }

    /// Edits the Environment's spec file in memory. Blocks.
    fn promotion_edits(
        &self,
        generation: &Arc<Generation>,
        id: &EnvId,
        histories: &[Vec<Release>],
    ) -> Result<(Vec<FileEdit>, Vec<Rewrite>)> {
        let mut editor = Editor::new(Arc::new(self.mirror.clone()));
        if let Err(errors) = promote(&self.reload_specs(generation)?, id, histories, &mut editor)? {
            let first_error = errors.into_iter().next();
            return Err(first_error.unwrap_or_else(|| Diagnostic::error(Code::Held, "it is held")));
        }
        Ok(editor.finish())
    }

    /// Commits and pushes a change, and opens or updates its pull request. Does nothing if it was proposed already.
    async fn publish_proposal(
        self: &Arc<Self>,
        id: &EnvId,
        mut record: ProposalRecord,
        change: ProposedChange<'_>,
        open_pull: Option<&Pull>,
    ) -> ForgeResult<()> {
        let content = content_digest(&change.files);
        let was_proposed = match open_pull {
            Some(_) => record.content == Some(content),
            // This release's pull request was merged a moment ago, or was closed by someone who does not want it.
            None => record.release == change.release && record.content.is_some(),
        };
        if was_proposed {
            return Ok(());
        }

        let title = format!("Promote {id}");
        let message = format!("{title}\n");
        let commit = self
            .run_blocking(move |reviewer| {
                reviewer
                    .mirror
                    .commit(&change.parent, &change.files, &message, &reviewer.store.digest_key)
            })
            .await?;
        // The commit is recorded before it is pushed, so that after a crash it is not taken for someone else's commit.
        remember_commit(&mut record, &commit, open_pull);
        record.content = None;
        self.store.set_proposal(id, Some(record.clone()))?;
        self.store.saved().await?;
        let branch = promotion_branch(id);
        self.push(commit, branch.clone()).await?;

        let proposal = Proposal {
            branch: &branch,
            base: change.base,
            title: &title,
            body: &proposal_text(id, &change.edits),
        };
        let number = self
            .forge
            .write_pull(open_pull.map(|pull| pull.number), &proposal)
            .await?;
        tracing::info!(env = %id, "pull request {number} proposes its promotion");
        record.release = change.release;
        record.content = Some(content);
        self.store.set_proposal(id, Some(record))?;
        self.poll_now();
        Ok(())
    }

    async fn push(self: &Arc<Self>, commit: CommitId, branch: String) -> Result<()> {
        self.run_blocking(move |reviewer| reviewer.mirror.push(&reviewer.tracker.remote()?, &commit, &branch))
            .await
    }

    /// Closes a pull request that has nothing left to promote.
    async fn close_proposal(&self, id: &EnvId, mut record: ProposalRecord, pull: &Pull) -> ForgeResult<()> {
        self.forge.close_pull(pull.number).await?;
        // Nobody declined this release, so it may be proposed again.
        record.content = None;
        Ok(self.store.set_proposal(id, Some(record))?)
    }
}

fn find_open_proposal<'l>(listing: &'l Listing, id: &EnvId) -> Option<&'l Pull> {
    let branch = promotion_branch(id);
    listing
        .pulls
        .values()
        .find(|pull| pull.state == PullState::Open && pull.branch.as_ref() == Some(&branch))
}

/// Returns a digest of the versions and values of the newest release that has passed, if there is one.
fn newest_release_digest(blueprint: Option<&Blueprint>, histories: &[Vec<Release>]) -> Result<Option<Digest>> {
    let Some(promotion) = blueprint.and_then(|blueprint| blueprint.promotion.as_ref()) else {
        return Ok(None);
    };
    let release = newest_passed(promotion, histories, Utc::now())?;
    Ok(release.map(|release| Digest::of(&(&release.uses, &release.values))))
}

/// Adds a new commit to those that trueup made for a proposal, and drops the oldest.
fn remember_commit(record: &mut ProposalRecord, commit: &CommitId, open_pull: Option<&Pull>) {
    let excess = record.commits.len().saturating_sub(MAX_REMEMBERED_COMMITS);
    record.commits.drain(..excess);
    // The current head is added again, so that it is still recognised after any number of failed pushes.
    if let Some(pull) = open_pull {
        record.commits.push(pull.head.clone());
    }
    record.commits.push(commit.clone());
}
