//! Follows a merged pull request: reports each environment's result, and passes approvals on to the plans they cover.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use futures::future::join_all;
use tokio::time::timeout;

use super::commands::Activity;
use super::update::{PullCache, PullUpdate, has_expired};
use crate::base::text::clip;
use crate::base::{CommitId, Digest, EnvId, Result};
use crate::infra::blocking::without_stalling_others;
use crate::infra::forge::ForgeResult;
use crate::model::record::{
    Approval, CommentDraft, EnvRecord, MergeRecord, PullApproval, ReviewRecord, RolloutResult, RunRecord, State,
};
use crate::model::resolve::Generation;
use crate::rules::pull_approval;
use crate::sync::fleet;
use crate::view::{EnvView, markdown, template_status_messages};

const MAX_ERROR_CHARS: usize = 300;

/// How long an update waits for the runs of an environment that looks done, and of those that it depends on.
const SETTLING_TIME: Duration = Duration::from_millis(500);

impl PullUpdate {
    /// Updates the comment of a merged pull request with the results so far, and passes on its approvals.
    pub(super) async fn follow_rollout(&self, mut review: ReviewRecord, cache: &mut PullCache) -> ForgeResult<()> {
        let store = &self.reviewer.store;
        let Some(mut merge) = review.merge.clone() else {
            return Ok(());
        };
        let Some(mut draft) = review.comment.clone() else {
            // Without a comment there is nowhere to report, and no plan was shown that could have been approved.
            review.is_finished = true;
            return Ok(store.save_review(&review)?);
        };
        let Some(base_head) = self.current_head_of(&merge.base) else {
            return Ok(store.save_review(&review)?);
        };
        let (reported, head) = (merge.commit.clone(), review.head.clone());
        let arrival = self.reviewer.run_blocking(move |reviewer| {
            if reviewer.mirror.descends_from(&base_head, &reported) {
                return Ok(Some(reported));
            }
            // GitLab can rebase a merge request as it merges it, and then names none of the new commits.
            Ok((reported == head && reviewer.mirror.has_merged(&base_head, &head)).then_some(base_head))
        });
        let arrival = arrival.await?;
        let is_merge_loaded = arrival.is_some();
        if let Some(commit) = arrival {
            merge.commit = commit;
            self.update_results(&mut merge, &draft, &review.head).await?;
        }
        let (text_before, text_after) = markdown::rollout_header_and_footer(&merge, is_merge_loaded);
        draft.header = text_before;
        draft.footer = text_after;
        let is_complete = is_merge_loaded && merge.results.values().all(RolloutResult::is_final);
        review.is_finished = is_complete || has_expired(&review);
        let waiting_plans = self.waiting_plans(&draft, &merge);
        review.comment = Some(draft);
        review.merge = Some(merge.clone());
        store.save_review(&review)?;

        // The listing has no activity marker for a merged pull request, so its activity is read once in each round.
        if !waiting_plans.is_empty() && cache.activity.round != self.listing.round {
            self.read_activity(&mut review, "", &mut cache.activity).await?;
        }
        Ok(self.pass_on_approvals(&review, merge, waiting_plans, &cache.activity)?)
    }

    /// Returns the commit that the generation has for a branch. Returns `None` if it is stale or no stage has the branch.
    fn current_head_of(&self, branch: &str) -> Option<CommitId> {
        if self.generation.is_stale {
            return None;
        }
        let stage = self.listing.stages_by_branch.get(branch)?;
        self.generation.commit(stage).cloned()
    }

    /// Returns the plans in the comment that are now waiting for approval, and that have not been approved yet.
    fn waiting_plans(&self, draft: &CommentDraft, merge: &MergeRecord) -> BTreeMap<Digest, EnvId> {
        let mut plans = draft.plans.clone();
        plans.retain(|plan, id| {
            let is_awaited = |record: Arc<EnvRecord>| record.awaited_plans().any(|awaited| awaited == plan);
            !merge.forwarded_approvals.contains(plan)
                && merge.results.get(id).is_some_and(|result| !result.is_final())
                && self.reviewer.store.env(id).is_some_and(is_awaited)
        });
        plans
    }

    /// Approves each of `waiting_plans` that was approved on the pull request. Each approval is used once.
    fn pass_on_approvals(
        &self,
        review: &ReviewRecord,
        mut merge: MergeRecord,
        waiting_plans: BTreeMap<Digest, EnvId>,
        activity: &Activity,
    ) -> Result<()> {
        let approvals = pull_approval::approved_plans(review, &activity.approving_reviews);
        for (plan, id) in waiting_plans {
            let Some(approval) = approvals.get(&plan) else { continue };
            // The approval is marked as used before it is given. After a crash in between, the plan waits, which is safe.
            merge.forwarded_approvals.insert(plan);
            self.reviewer.store.save_review(&ReviewRecord {
                merge: Some(merge.clone()),
                ..review.clone()
            })?;
            self.approve_unless_rejected(&id, plan, approval)?;
            self.reviewer.engine.request_sync(id);
        }
        Ok(())
    }

    /// Stores an approval of a plan, unless someone has rejected the plan.
    ///
    /// A rejection wins, because its author saw the plan as it is waiting, while the approver saw only the preview.
    fn approve_unless_rejected(&self, id: &EnvId, plan: Digest, approval: &PullApproval) -> Result<()> {
        let store = &self.reviewer.store;
        let by = format!("{} in pull request {}", approval.by, self.number);
        tracing::info!(env = %id, "approved by {by}: {}", plan.short());
        let _guard = store.lock_decisions();
        if store.rejections(id)?.iter().any(|rejection| rejection.plan == plan) {
            return Ok(());
        }
        let at = approval.at;
        store.approve(id, Approval { plan, by, at }, None, Utc::now())
    }

    /// Updates the result of each environment that the merge has affected. A final result is never replaced.
    async fn update_results(
        &self,
        merge: &mut MergeRecord,
        draft: &CommentDraft,
        merged_head: &CommitId,
    ) -> Result<()> {
        let mut changed = draft.envs.clone();
        let preview_lists_envs = draft.head == *merged_head && !draft.envs.is_empty();
        if !preview_lists_envs {
            changed.extend(self.envs_triggered_by(&merge.commit, &self.reviewer.store.envs()));
            let certain = merge.results.iter().filter(|(_, result)| !result.is_provisional);
            changed.extend(certain.map(|(id, _)| id.clone()));
        }
        let mut open = fleet::waves_with_dependents(&self.generation, &changed, dependencies_of).concat();
        open.retain(|id| !merge.results.get(id).is_some_and(RolloutResult::is_final));
        let settled = join_all(Vec::from_iter(open.iter().map(|id| self.is_settled(id)))).await;

        for (id, is_settled) in open.into_iter().zip(settled) {
            let runs = self.runs_since_merge(&id, merge, merged_head)?;
            let mut result = self.result_in(&id, merge, &runs);
            let dependencies = dependencies_of(&self.generation, &id).into_iter();
            let mut earlier_results = dependencies.filter_map(|dependency| merge.results.get(dependency));
            let is_untouched = !changed.contains(&id) && runs.is_empty();
            if earlier_results.any(|earlier| !earlier.is_final()) || !is_settled {
                // An environment that looks done may be about to take up what its dependencies have changed.
                if is_untouched || result.state == Some(State::Success) {
                    result.state = Some(State::InProgress);
                    result.message.clear();
                }
                result.is_provisional = is_untouched;
            } else if is_untouched {
                merge.results.remove(&id);
                continue;
            }
            merge.results.insert(id, result);
        }
        Ok(())
    }

    /// Returns whether no run is under way or due, in an environment or in those that it depends on.
    async fn is_settled(&self, id: &EnvId) -> bool {
        let dependencies = dependencies_of(&self.generation, id);
        let ids = dependencies.into_iter().chain([id]).cloned().collect();
        timeout(SETTLING_TIME, self.reviewer.engine.wait_until_idle(ids)).await == Ok(true)
    }

    /// Returns an environment's result so far. `runs` are its syncs since the merge.
    fn result_in(&self, id: &EnvId, merge: &MergeRecord, runs: &[RunRecord]) -> RolloutResult {
        let generation = &self.generation;
        let store = &self.reviewer.store;
        let previous = merge.results.get(id);
        let fingerprint = generation.fingerprint(id);
        let mut applied = markdown::applied_in_words(runs.iter().flat_map(|run| run.changes.values().flatten()));
        let (state, message) = match generation.envs.get(id) {
            None => (Some(State::Success), "removed".into()),
            // A later commit has changed the environment, so this merge has no result of its own there.
            Some(_) if previous.is_some_and(|previous| previous.fingerprint != fingerprint) => {
                applied = previous.map(|previous| previous.applied.clone()).unwrap_or_default();
                (None, String::new())
            }
            Some(env) => {
                let record = store.env(id);
                let view = EnvView::with_controls(&store.controls(), id, env, record.as_deref(), generation);
                let (state, mut message) = progress(view);
                if let Some(error) = record.as_ref().and_then(|record| record.error_behind_wait()) {
                    message = format!("it failed: {}; now {message}", clip(error, MAX_ERROR_CHARS));
                }
                (Some(state), message)
            }
        };
        RolloutResult {
            fingerprint,
            state,
            message,
            applied,
            is_provisional: false,
        }
    }

    /// Returns the environment's syncs of commits that have the merge, the oldest first.
    fn runs_since_merge(&self, id: &EnvId, merge: &MergeRecord, merged_head: &CommitId) -> Result<Vec<RunRecord>> {
        let mirror = &self.reviewer.mirror;
        let has_merge =
            |commit: &CommitId| mirror.descends_from(commit, &merge.commit) || mirror.has_merged(commit, merged_head);
        let mut runs = self.reviewer.store.runs(id)?;
        runs.retain(|run| run.action.is_none() && !run.is_repair);
        let last_before =
            without_stalling_others(|| runs.iter().rposition(|run| !run.commit.as_ref().is_some_and(has_merge)));
        Ok(runs.split_off(last_before.map_or(0, |index| index + 1)))
    }

    /// Returns the environments in which `commit` has started a run, or is about to start one.
    ///
    /// This is the fallback if no preview of the merged head lists the environments. It also finds those of any other
    /// merge that was fetched together with this one.
    fn envs_triggered_by(&self, commit: &CommitId, records: &BTreeMap<EnvId, Arc<EnvRecord>>) -> Vec<EnvId> {
        let mut ids = Vec::new();
        for (id, env) in self.generation.envs.iter().filter(|(_, env)| env.pull.is_none()) {
            let fingerprint = env.wanted.fingerprint();
            let is_triggered = match records.get(id) {
                Some(record) if record.attempted == fingerprint => record.attempted_commit.as_ref() == Some(commit),
                _ => fingerprint.is_some() && self.generation.commit(&env.stage) == Some(commit),
            };
            if is_triggered {
                ids.push(id.clone());
            }
        }
        ids
    }
}

/// Returns the state and the message that the comment shows for an environment.
fn progress(view: EnvView) -> (State, String) {
    match view.state {
        State::Success if view.message.is_empty() => (State::Success, template_status_messages(&view)),
        State::Pending | State::InProgress => (State::InProgress, template_status_messages(&view)),
        state => (state, view.message),
    }
}

fn dependencies_of<'g>(generation: &'g Generation, id: &EnvId) -> Vec<&'g EnvId> {
    match generation.blueprint(id) {
        Some(blueprint) => blueprint.depends_on.iter().collect(),
        None => Vec::new(),
    }
}
