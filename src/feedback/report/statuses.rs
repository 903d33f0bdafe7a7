//! Posts commit statuses, and compares those on the forge with those in the store.

use super::Reporter;
use crate::base::{CommitId, Result};
use crate::infra::forge::ForgeResult;
use crate::model::record::{CommitState, CommitStatus, SYNC_CONTEXT, StatusRecord};

impl Reporter {
    /// Returns whether the forge has a status from trueup that this state folder cannot have posted.
    ///
    /// Such a status shows that the state folder has been replaced by an older snapshot. `unread_commits` are commits
    /// that this state folder has never read.
    pub async fn forge_has_unknown_status(&self, unread_commits: &[CommitId]) -> ForgeResult<bool> {
        let context = self.context_on_forge(SYNC_CONTEXT);
        for commit in unread_commits {
            if self.forge.verdict_on(commit, &context).await?.is_some() {
                return Ok(true);
            }
        }
        // After a restore from a backup, the store and the forge are expected to disagree.
        if self.store.records().iter().any(|record| record.is_restored) {
            return Ok(false);
        }
        for status in self.store.statuses()? {
            let was_posted_as_unsuccessful =
                status.context == SYNC_CONTEXT && status.desired.state != CommitState::Success && is_posted(&status);
            if was_posted_as_unsuccessful
                && self.forge.verdict_on(&status.commit, &context).await? == Some(CommitState::Success)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Posts one status, and records what was posted.
    pub(super) async fn post_status(&self, status: &StatusRecord) -> ForgeResult<()> {
        // A sync is always shown as started before it is shown as successful, however quickly it ends.
        let must_show_start =
            status.context == SYNC_CONTEXT && status.posted.is_none() && status.desired.state == CommitState::Success;
        let to_post = if must_show_start {
            CommitStatus::syncing()
        } else {
            status.desired.clone()
        };
        let destination = StatusRecord {
            context: self.context_on_forge(&status.context),
            ..status.clone()
        };
        let link = self.link_for(status);
        let posted = match self.forge.post_status(&destination, &to_post, link.as_deref()).await {
            Ok(()) => to_post,
            // The commit is gone, or has as many statuses as the forge allows. No retry can succeed.
            Err(refusal) if matches!(refusal.status, Some(400 | 422)) => {
                let commit = status.commit.short();
                tracing::warn!(
                    "`{}` is not posted to {commit}: {}",
                    status.context,
                    refusal.error.message
                );
                status.desired.clone()
            }
            Err(mut refusal) => {
                refusal.error = refusal.error.context("cannot post a commit status");
                return Err(refusal);
            }
        };
        Ok(self.record_posted(status, posted)?)
    }

    fn record_posted(&self, status: &StatusRecord, posted: CommitStatus) -> Result<()> {
        let is_same = |stored: &StatusRecord| stored.commit == status.commit && stored.context == status.context;
        self.store.update_statuses(|statuses| {
            if let Some(stored) = statuses.iter_mut().find(|stored| is_same(stored)) {
                // A pipeline that has appeared during the request still lacks the status.
                stored.posted = (stored.pipeline == status.pipeline).then_some(posted);
                return;
            }
            // The record was dropped during the request, because the text posted before had become the final text.
            // The request has just overwritten that text, so the record is restored in order to post it again.
            statuses.push(StatusRecord {
                desired: status.posted.as_ref().unwrap_or(&posted).clone(),
                posted: Some(posted),
                ..status.clone()
            });
        })
    }

    /// Inserts this daemon's name into a context, so that daemons that share a repository keep separate statuses.
    fn context_on_forge(&self, context: &str) -> String {
        match self.config.instance_name() {
            Some(name) => context.replacen('/', &format!("/{name}/"), 1),
            None => context.to_owned(),
        }
    }

    /// Returns the URL of the page that a status links to: its environment, its pull request, or else the start page.
    fn link_for(&self, status: &StatusRecord) -> Option<String> {
        let page = match status.context.strip_prefix(SYNC_CONTEXT) {
            Some("") => None,
            Some(env_path) => Some(format!("environments{env_path}")),
            None => self
                .store
                .reviews()
                .into_values()
                .find(|review| review.head == status.commit)
                .map(|review| format!("pulls/{}", review.number)),
        };
        self.config.link(&page.unwrap_or_default())
    }
}

/// Returns whether a status is about the sync of a commit or of one environment, as opposed to a pull request.
pub(super) fn is_about_sync(status: &StatusRecord) -> bool {
    status.context.starts_with(SYNC_CONTEXT)
}

fn is_posted(status: &StatusRecord) -> bool {
    status.posted.as_ref() == Some(&status.desired)
}

/// Chooses the next status to post.
///
/// Commits are finished one at a time, in the stored order, and those of the stages come before those of pull requests.
/// The overall `trueup/sync` status of a commit is updated only after the statuses of its environments.
pub(super) fn next_to_post(mut statuses: Vec<StatusRecord>) -> Option<StatusRecord> {
    statuses.retain(|status| !is_posted(status));
    let first = statuses
        .iter()
        .find(|status| is_about_sync(status))
        .or(statuses.first())?;
    let commit = first.commit.clone();
    statuses
        .into_iter()
        .filter(|status| status.commit == commit)
        .min_by_key(|status| {
            let updates_overall_status = status.context == SYNC_CONTEXT && status.posted.is_some();
            (!is_about_sync(status), updates_overall_status)
        })
}
