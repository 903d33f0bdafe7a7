//! Follows a merged pull request: reports each environment's result, and passes approvals on to the plans they cover.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{TimeDelta, Utc};

use super::commands::Activity;
use super::update::{PullCache, PullUpdate};
use crate::base::{CommitId, Digest, EnvId, Result};
use crate::infra::forge::ForgeResult;
use crate::model::record::{
    Approval, CommentDraft, EnvRecord, MergeRecord, PullApproval, ReviewRecord, RolloutResult, State,
};
use crate::rules::pull_approval;
use crate::view::{EnvView, markdown, template_status_messages};

/// How long a rollout is followed. If it has not ended by then, its comment keeps the last results.
const MAX_ROLLOUT_DURATION: TimeDelta = TimeDelta::days(30);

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
        let merge_commit = merge.commit.clone();
        let is_merge_loaded = self
            .reviewer
            .run_blocking(move |reviewer| Ok(reviewer.mirror.descends_from(&base_head, &merge_commit)))
            .await?;
        if is_merge_loaded {
            self.update_results(&mut merge, &draft, &review.head);
        }
        let (text_before, text_after) = markdown::rollout_header_and_footer(&merge, is_merge_loaded);
        draft.header = text_before;
        draft.footer = text_after;
        let is_complete = is_merge_loaded && merge.results.values().all(RolloutResult::is_final);
        review.is_finished = is_complete || Utc::now() - merge.seen_at > MAX_ROLLOUT_DURATION;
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

    /// Updates the result of each environment that the merge has changed. A final result is never replaced.
    fn update_results(&self, merge: &mut MergeRecord, draft: &CommentDraft, merged_head: &CommitId) {
        let generation = &self.generation;
        let records = self.reviewer.store.envs();
        let controls = self.reviewer.store.controls();
        let mut ids: BTreeSet<EnvId> = draft.envs.iter().chain(merge.results.keys()).cloned().collect();
        let preview_lists_envs = draft.head == *merged_head && !draft.envs.is_empty();
        if !preview_lists_envs {
            ids.extend(self.envs_triggered_by(&merge.commit, &records));
        }
        for id in ids {
            let previous = merge.results.get(&id);
            if previous.is_some_and(RolloutResult::is_final) {
                continue;
            }
            let fingerprint = generation.fingerprint(&id);
            let (state, message) = match generation.envs.get(&id) {
                None => (Some(State::Success), "removed".into()),
                // A later commit has changed the environment, so this merge has no result of its own there.
                Some(_) if previous.is_some_and(|previous| previous.fingerprint != fingerprint) => {
                    (None, String::new())
                }
                Some(env) => {
                    let record = records.get(&id).map(Arc::as_ref);
                    let (state, message) = progress(EnvView::with_controls(&controls, &id, env, record, generation));
                    (Some(state), message)
                }
            };
            let result = RolloutResult {
                fingerprint,
                state,
                message,
            };
            merge.results.insert(id, result);
        }
    }

    /// Returns the environments in which `commit` has started a run, or is about to start one.
    ///
    /// This is the fallback if no preview of the merged head lists the environments. It also finds those of any other
    /// merge that was fetched together with this one.
    fn envs_triggered_by(&self, commit: &CommitId, records: &BTreeMap<EnvId, Arc<EnvRecord>>) -> Vec<EnvId> {
        let mut ids = Vec::new();
        for (id, env) in &self.generation.envs {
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
