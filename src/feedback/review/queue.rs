//! Finds the other places in which a forge waits for a pull request's statuses: a merge queue's commit, and a pipeline.

use super::Reviewer;
use super::merge::ExternalAccess;
use super::update::PullUpdate;
use crate::base::Code;
use crate::infra::forge::{ForgeResult, Pull};
use crate::model::record::{CommitState, CommitStatus, QueueEntry, ReviewRecord};
use crate::view;

impl PullUpdate {
    /// Notes the pipeline that decides about the merge. A new pipeline has none of the old one's statuses, which matters
    /// only while one of them is not green.
    pub(super) async fn follow_pipeline(&self, review: &mut ReviewRecord, asked_in_round: &mut u64) -> ForgeResult<()> {
        let would_block = review
            .statuses
            .values()
            .any(|status| status.state != CommitState::Success);
        if would_block && *asked_in_round != self.listing.round {
            review.pipeline = self.reviewer.forge.deciding_pipeline(self.number).await?;
            *asked_in_round = self.listing.round;
        }
        Ok(())
    }

    /// Notes the pull request's commit in the merge queue, if it has one, and validates that commit once.
    pub(super) async fn follow_queue(&self, review: &mut ReviewRecord, pull: &Pull) -> ForgeResult<()> {
        let Some(listed) = self.listing.queue.get(&self.number) else {
            review.queue_entry = None;
            return Ok(());
        };
        if review
            .queue_entry
            .as_ref()
            .is_some_and(|known| known.commit == listed.commit)
        {
            return Ok(());
        }
        let current = self.generation.clone();
        let stage = self.listing.stages_by_branch[&pull.base].clone();
        let entry = listed.clone();
        let validate = move |reviewer: &Reviewer| {
            reviewer.fetch_branch(&entry.branch)?;
            reviewer.evaluate_merge(&current, &stage, &entry.commit, ExternalAccess::Denied)
        };
        let validation = match self.reviewer.run_blocking(validate).await {
            Ok(merge) => {
                Some(view::pull::validation_status(&merge.report)).filter(|status| status.state != CommitState::Success)
            }
            Err(error) if error.code == Code::LimitExceeded => Some(CommitStatus::of_error(&error)),
            Err(error) => return Err(error.into()),
        };
        review.queue_entry = Some(QueueEntry {
            validation,
            ..listed.clone()
        });
        Ok(())
    }
}
