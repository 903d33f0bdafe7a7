//! Reads the `/trueup` commands and the approving reviews on a pull request. Only users with write access count.

use std::time::Duration;

use tokio::time::Instant;

use super::update::PullUpdate;
use crate::base::CommitId;
use crate::infra::forge::ForgeResult;
use crate::model::record::{PullApproval, ReviewRecord};
use crate::rules::pull_approval::{self, CommandKind};
use crate::view::markdown;

/// How long after a stamp (see `SeenStamp`) is first seen the pull request can get more activity without a new stamp.
/// Stamps count only whole seconds.
const STAMP_SETTLING_TIME: Duration = Duration::from_secs(2);

/// The result of the last reading of a pull request's comments and reviews.
#[derive(Default)]
pub struct Activity {
    /// The approving reviews by users with write access, each with its commit if the forge says which that is.
    pub approving_reviews: Vec<(Option<CommitId>, PullApproval)>,
    /// The `Listing::round` in which the comments and reviews were read.
    pub round: u64,
    stamp: Option<SeenStamp>,
}

/// A stamp is a value of `Pull::activity_marker`, which the forge changes when the pull request is commented on or
/// reviewed.
struct SeenStamp {
    value: String,
    first_seen: Instant,
    /// Whether the reading was made so long after `first_seen` that it has everything under this stamp.
    is_settled: bool,
}

impl Activity {
    /// Returns whether the comments and reviews must be read again, given the pull request's current stamp.
    pub fn is_outdated(&self, stamp: &str, round: u64) -> bool {
        match &self.stamp {
            Some(seen) if seen.value == stamp => !seen.is_settled && round != self.round,
            _ => true,
        }
    }
}

impl PullUpdate {
    /// Saves the effect of the new commands in `review`, and replaces `activity`.
    ///
    /// Returns whether a command asks for a new plan.
    pub(super) async fn read_activity(
        &self,
        review: &mut ReviewRecord,
        stamp: &str,
        activity: &mut Activity,
    ) -> ForgeResult<bool> {
        let started = Instant::now();
        let asks_for_new_plan = self.apply_new_commands(review).await?;
        let shows_plans = review.posted.as_ref().is_some_and(|posted| !posted.plans.is_empty());
        let approving_reviews = if shows_plans {
            self.read_approving_reviews().await?
        } else {
            Vec::new()
        };
        self.reviewer.store.save_review(review)?;

        let first_seen = match &activity.stamp {
            Some(seen) if seen.value == stamp => seen.first_seen,
            _ => started,
        };
        *activity = Activity {
            approving_reviews,
            round: self.listing.round,
            stamp: Some(SeenStamp {
                value: stamp.to_owned(),
                first_seen,
                is_settled: started - first_seen >= STAMP_SETTLING_TIME,
            }),
        };
        Ok(asks_for_new_plan)
    }

    /// Applies the commands in the comments that have not been read yet. Returns whether one asks for a new plan.
    async fn apply_new_commands(&self, review: &mut ReviewRecord) -> ForgeResult<bool> {
        let mut asks_for_new_plan = false;
        let mut comments = self.reviewer.forge.comments(self.number).await?;
        comments.retain(|comment| comment.id > review.last_comment_read);
        let mut last_question = None;
        for comment in comments {
            review.last_comment_read = review.last_comment_read.max(comment.id);
            // An outsider gets only a line in trueup's own comment, so that nobody can make it flood a pull request.
            if let Some(question) = pull_approval::parse_question(&comment.body)
                && self.reviewer.has_write_access(&comment.author).await?
            {
                last_question = Some(question);
                continue;
            }
            let Some(command) = pull_approval::parse_command(&comment.body) else {
                continue;
            };
            let accepted = if self.reviewer.has_write_access(&comment.author).await? {
                pull_approval::check_command(&command, comment.created, review)
            } else {
                Err("only someone who can write to this repository gives commands")
            };
            review.command_refusal = None;
            match accepted {
                Ok(CommandKind::Plan) => {
                    review.is_planning_allowed = true;
                    asks_for_new_plan = true;
                }
                Ok(CommandKind::Approve) => review.approvals.push(PullApproval {
                    by: comment.author.login,
                    at: comment.created,
                }),
                // A reply is part of trueup's comment, so there is no reply before that has been posted.
                Err(reason) if review.posted.is_some() => review.command_refusal = Some(reason.to_owned()),
                Err(_) => {}
            }
        }
        if let Some(question) = last_question {
            // The question counts as read first, so that a crash cannot cause a second answer.
            self.reviewer.store.save_review(review)?;
            let answer = markdown::command_answer(question);
            if let Err(refusal) = self.reviewer.forge.write_comment(self.number, None, &answer).await {
                tracing::warn!(
                    "pull request {}: cannot answer a command: {}",
                    self.number,
                    refusal.error
                );
            }
        }
        Ok(asks_for_new_plan)
    }

    async fn read_approving_reviews(&self) -> ForgeResult<Vec<(Option<CommitId>, PullApproval)>> {
        let mut approvals = Vec::new();
        for review in self.reviewer.forge.approving_reviews(self.number).await? {
            if self.reviewer.has_write_access(&review.by).await? {
                let approval = PullApproval {
                    by: review.by.login,
                    at: review.at,
                };
                approvals.push((review.commit, approval));
            }
        }
        Ok(approvals)
    }
}
