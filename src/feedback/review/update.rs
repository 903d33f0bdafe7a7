//! Brings the record of one pull request up to date. If nothing has changed, an update makes no request and no write.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use tokio_util::sync::CancellationToken;

use super::commands::Activity;
use super::listing::Listing;
use super::preview::Preview;
use super::{Reviewer, mirror_ref};
use crate::base::{CommitId, Digest, locked};
use crate::infra::forge::{ForgeResult, Pull, PullState};
use crate::model::record::{CommentDraft, MergeRecord, ReviewRecord};
use crate::model::resolve::Generation;
use crate::rules::pull_approval;
use crate::view;
use crate::view::markdown::{ENVIRONMENTS_ENDED, Footer, footer};

const RETARGETED_NOTICE: &str = "**This no longer goes into a stage's branch, so the plan below does not apply.**\n\n";

/// How long a merged pull request is followed, and kept for the web page.
const KEPT_AFTER_MERGE: TimeDelta = TimeDelta::days(30);

pub fn has_expired(review: &ReviewRecord) -> bool {
    review
        .merge
        .as_ref()
        .is_some_and(|merge| Utc::now() - merge.seen_at > KEPT_AFTER_MERGE)
}

/// One update of one pull request, with the listing and the generation that it began with.
pub struct PullUpdate {
    pub reviewer: Arc<Reviewer>,
    pub number: u64,
    pub listing: Arc<Listing>,
    pub generation: Arc<Generation>,
    /// Cancelled at shutdown, and when the pull request ends or gets a new head or base.
    pub superseded: CancellationToken,
}

/// What one update of a pull request leaves for the next. A restart loses it, which costs only time.
#[derive(Default)]
pub struct PullCache {
    pub activity: Activity,
    preview: Option<Preview>,
    /// The `Listing::round` in which the pull request's pipeline was last asked for.
    pipeline_round: u64,
    last_failure: Option<Failure>,
}

struct Failure {
    /// The `Listing::round` in which the update failed.
    round: u64,
    message: String,
}

impl PullUpdate {
    /// Runs the update. After a failure, the pull request is left alone until the next listing.
    pub async fn run(&self, cache: &mut PullCache) {
        let round = self.listing.round;
        if cache
            .last_failure
            .as_ref()
            .is_some_and(|failure| failure.round == round)
        {
            return;
        }
        let Err(refusal) = Box::pin(self.try_run(cache)).await else {
            cache.last_failure = None;
            return;
        };
        let message = refusal.error.to_string();
        let is_repeat = cache
            .last_failure
            .as_ref()
            .is_some_and(|failure| failure.message == message);
        if !is_repeat && !self.superseded.is_cancelled() {
            tracing::warn!("pull request {}: {message}", self.number);
        }
        cache.last_failure = Some(Failure { round, message });
    }

    /// Takes the step that fits the pull request's state.
    async fn try_run(&self, cache: &mut PullCache) -> ForgeResult<()> {
        let review = self.reviewer.store.review(self.number).map(Arc::unwrap_or_clone);
        let pull = self.listing.pulls.get(&self.number);
        match (review, pull) {
            (Some(review), _) if review.merge.is_some() && !review.is_finished => {
                self.follow_rollout(review, cache).await
            }
            (review, Some(pull)) if pull.state == PullState::Open && self.listing.targets_a_stage(pull) => {
                let review = review.unwrap_or_else(|| ReviewRecord {
                    number: self.number,
                    ..ReviewRecord::default()
                });
                self.update_open(review, pull, cache).await
            }
            (Some(review), _) if review.is_finished && review.unposted_comment().is_none() => self.retire(review),
            (Some(review), Some(pull)) if !review.is_finished => match &pull.state {
                PullState::Merged(commit) if self.listing.targets_a_stage(pull) => {
                    self.begin_rollout(review, pull, commit, cache).await
                }
                _ => self.end_review(review, pull),
            },
            _ => Ok(()),
        }
    }

    /// Drops what is no longer needed of a pull request that has ended, and whose last comment has been posted. A merged
    /// one stays for a while, so that the links to it work.
    fn retire(&self, review: ReviewRecord) -> ForgeResult<()> {
        let reviewer = &self.reviewer;
        locked(&reviewer.trials).remove(&self.number);
        if review.merge.is_some() && !has_expired(&review) {
            return Ok(reviewer.store.save_review(&ReviewRecord {
                comment: None,
                ..review
            })?);
        }
        reviewer.mirror.remove_ref(&mirror_ref(self.number));
        Ok(reviewer.store.update_review(self.number, |review| *review = None)?)
    }

    /// Notes that the pull request was merged as `commit`, and starts to follow its rollout.
    async fn begin_rollout(
        &self,
        mut review: ReviewRecord,
        pull: &Pull,
        commit: &CommitId,
        cache: &mut PullCache,
    ) -> ForgeResult<()> {
        let statuses = std::mem::take(&mut review.statuses);
        pull_approval::follow_head_and_base(&mut review, &pull.head, &pull.base);
        review.merge = Some(MergeRecord {
            commit: commit.clone(),
            base: pull.base.clone(),
            seen_at: Utc::now(),
            forwarded_approvals: Default::default(),
            results: Default::default(),
            statuses,
        });
        // The approving reviews must be read again, because one may have been withdrawn just before the merge.
        cache.activity = Activity::default();
        self.reviewer.tracker.poll_now();
        self.follow_rollout(review, cache).await
    }

    /// Ends the review of a pull request that was closed, or whose base is not a stage's branch any more.
    fn end_review(&self, mut review: ReviewRecord, pull: &Pull) -> ForgeResult<()> {
        review.statuses.clear();
        review.shown = None;
        if let Some(draft) = &mut review.comment {
            if !self.listing.targets_a_stage(pull) {
                draft.header = RETARGETED_NOTICE.into();
            } else if !draft.header.is_empty() {
                draft.header = ENVIRONMENTS_ENDED.into();
            }
        }
        review.is_finished = true;
        Ok(self.reviewer.store.save_review(&review)?)
    }

    /// Reads the new commands on an open pull request, previews it if necessary, and saves its comment and statuses.
    async fn update_open(&self, mut review: ReviewRecord, pull: &Pull, cache: &mut PullCache) -> ForgeResult<()> {
        // If the generation is newer than the listing, this pull request may just have been merged.
        let is_listing_current = Arc::ptr_eq(&self.generation, &self.listing.generation);
        if self.listing.unfetched.contains(&self.number) || self.generation.is_stale || !is_listing_current {
            return Ok(());
        }
        self.copy_details(&mut review, pull);

        // While a new comment is waiting to be posted, it is not known which text the author of a command saw.
        if review.unposted_comment().is_none() && cache.activity.is_outdated(&pull.activity_marker, self.listing.round)
        {
            let asks_for_new_plan = self
                .read_activity(&mut review, &pull.activity_marker, &mut cache.activity)
                .await?;
            if asks_for_new_plan {
                cache.preview = None;
                review.inputs_digest = Digest::default();
            }
        }
        if let Some(preview) = &mut cache.preview {
            self.carry_over(preview, pull).await;
        }
        if !cache
            .preview
            .as_ref()
            .is_some_and(|preview| self.is_current(preview, pull))
        {
            cache.preview = self.preview(&mut review, pull, cache.preview.as_ref()).await?;
        }
        let Some(preview) = &mut cache.preview else {
            return Ok(());
        };
        // If the base has moved during the preview, the next update checks the preview against it before it is shown.
        if !Arc::ptr_eq(&self.generation, &self.reviewer.tracker.generations().borrow()) {
            return Ok(());
        }
        self.show_preview(&mut review, pull, preview, &cache.activity)?;
        self.follow_pipeline(&mut review, &mut cache.pipeline_round).await?;
        self.follow_queue(&mut review, pull).await?;
        Ok(self.reviewer.store.save_review(&review)?)
    }

    fn copy_details(&self, review: &mut ReviewRecord, pull: &Pull) {
        pull_approval::follow_head_and_base(review, &pull.head, &pull.base);
        review.title.clone_from(&pull.title);
        review.url.clone_from(&pull.url);
        review.is_finished = false;
        review.branch = match &pull.branch {
            Some(branch) => branch.clone(),
            None => self.reviewer.forge.head_ref(self.number),
        };
    }

    /// Makes a preview available to the web page, and saves it as the pull request's comment and statuses.
    fn show_preview(
        &self,
        review: &mut ReviewRecord,
        pull: &Pull,
        preview: &mut Preview,
        activity: &Activity,
    ) -> ForgeResult<()> {
        if let Some(report) = &preview.unsaved_report {
            self.reviewer.store.save_preview(self.number, report)?;
            review.projects.clone_from(&preview.projects);
            review.shown = preview.shown();
            preview.unsaved_report = None;
        }
        // A pull request that has nothing to do with trueup gets no comment, but an existing comment is kept current.
        let header = self.reviewer.environments_text(self.number, &self.generation);
        review.comment = if preview.has_content || !header.is_empty() || review.posted.is_some() {
            Some(CommentDraft {
                head: pull.head.clone(),
                base: pull.base.clone(),
                preview: preview.markdown.clone(),
                header,
                footer: comment_footer(review, pull, preview, activity),
                envs: preview.changed_envs().cloned().collect(),
                plans: preview.shown_plans.clone(),
            })
        } else {
            None
        };
        review.statuses = view::pull::replace_statuses(&review.statuses, preview.statuses.clone());
        review.inputs_digest = preview.basis;
        Ok(self.reviewer.store.save_review(review)?)
    }
}

/// Returns the end of the comment, which says what was planned, who has approved it and what is still needed.
fn comment_footer(review: &ReviewRecord, pull: &Pull, preview: &Preview, activity: &Activity) -> String {
    let mut approvals = pull_approval::approved_plans(review, &activity.approving_reviews);
    approvals.retain(|plan, _| preview.shown_plans.contains_key(plan));
    let changes_environments = preview.changed_envs().next().is_some();
    let distrust = match preview.distrust {
        Some(distrust) if changes_environments => Some((distrust.reason(), distrust.can_be_allowed())),
        _ => None,
    };
    footer(&Footer {
        head: &pull.head,
        base: &pull.base,
        untrusted: distrust,
        truncated_plans: preview.omitted_plan_count,
        unapproved_plans: preview.shown_plans.len() - approvals.len(),
        approvers: approvals.values().map(|approval| approval.by.as_str()).collect(),
        command_refusal: review.command_refusal.as_deref(),
    })
}
