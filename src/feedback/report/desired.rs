//! Works out what each commit status should say, and stores that for the posting loop.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;

use super::Reporter;
use super::statuses::is_about_sync;
use crate::base::{CommitId, Result};
use crate::model::record::{CommitState, CommitStatus, Pipeline, ReviewRecord, StatusRecord};
use crate::model::resolve::{Generation, Head};
use crate::view::commit_statuses;
use crate::view::pull::statuses_in_queue;

/// While the forge is down, at most this many unposted statuses are kept for commits that are no longer heads.
const MAX_BACKLOG: usize = 2000;

/// What each current status should say, by commit and context.
type DesiredStatuses<'a> = BTreeMap<(CommitId, String), DesiredStatus<'a>>;

struct DesiredStatus<'a> {
    status: CommitStatus,
    /// The branch or ref of the pull request that the status is about. `None` if it is about a stage's branch.
    pull_branch: Option<&'a String>,
    pipeline: Option<&'a Pipeline>,
}

impl Reporter {
    /// Stores what the statuses of the stages' heads and of the pull requests' heads should say.
    pub(super) fn update_desired_statuses(&self) -> Result<()> {
        let generation = self.generations.borrow().clone();
        // A failed fetch says nothing about the commit that was read before it.
        let knows_heads = !generation.is_stale && !generation.heads.is_empty();
        let heads = if knows_heads {
            heads_by_commit(&generation)
        } else {
            BTreeMap::new()
        };
        let records = self.store.records();
        let reviews = self.store.reviews();
        let controls = self.store.controls();
        self.store.update_statuses(|stored| {
            let mut desired = DesiredStatuses::new();
            for (commit, heads) in heads {
                let stored_contexts: Vec<&str> = stored
                    .iter()
                    .filter(|status| status.commit == *commit)
                    .map(|status| status.context.as_str())
                    .collect();
                let is_stored = |context: &str| stored_contexts.contains(&context);
                for (context, status) in commit_statuses(&heads, &generation, &records, &controls, &is_stored) {
                    let stage_status = DesiredStatus {
                        status,
                        pull_branch: None,
                        pipeline: None,
                    };
                    desired.insert((commit.clone(), context), stage_status);
                }
            }
            add_pull_statuses(&mut desired, &reviews);
            update_stored(stored, &mut desired, knows_heads);
            self.add_new_statuses(stored, desired);
        })
    }

    fn add_new_statuses(&self, stored: &mut Vec<StatusRecord>, new_statuses: DesiredStatuses<'_>) {
        let needs_stage_branch = new_statuses.values().any(|new| new.pull_branch.is_none());
        let branch_heads = if needs_stage_branch {
            self.store.branch_heads().unwrap_or_default().heads
        } else {
            BTreeMap::new()
        };
        let stage_branch_at = |commit: &CommitId| {
            let (branch, _) = branch_heads.iter().find(|(_, head)| *head == commit)?;
            Some(branch)
        };
        for ((commit, context), new) in new_statuses {
            let branch = new.pull_branch.or_else(|| stage_branch_at(&commit)).cloned();
            stored.push(StatusRecord {
                commit,
                context,
                branch,
                pipeline: new.pipeline.cloned(),
                since: Utc::now(),
                desired: new.status,
                posted: None,
            });
        }
    }
}

/// Groups the stages' heads by commit, because the branches of several stages can be at the same commit.
fn heads_by_commit(generation: &Generation) -> BTreeMap<&CommitId, Vec<&Head>> {
    let mut heads: BTreeMap<&CommitId, Vec<&Head>> = BTreeMap::new();
    for head in &generation.heads {
        if let Some(commit) = &head.commit {
            heads.entry(commit).or_default().push(head);
        }
    }
    heads
}

/// Adds the statuses of the pull requests. If two pull requests have the same head, the worse status wins.
fn add_pull_statuses<'a>(desired: &mut DesiredStatuses<'a>, reviews: &'a BTreeMap<u64, Arc<ReviewRecord>>) {
    for review in reviews.values() {
        for (context, status) in &review.statuses {
            let worst = desired
                .entry((review.head.clone(), context.clone()))
                .or_insert_with(|| DesiredStatus {
                    status: status.clone(),
                    pull_branch: Some(&review.branch),
                    pipeline: review.pipeline.as_ref(),
                });
            if severity(status) > severity(&worst.status) {
                worst.status = status.clone();
                worst.pipeline = review.pipeline.as_ref();
            }
        }
        if let Some(entry) = review.queue_entry.as_ref().filter(|_| !review.statuses.is_empty()) {
            for (context, status) in statuses_in_queue(&review.statuses, entry.validation.clone()) {
                let in_queue = DesiredStatus {
                    status,
                    pull_branch: Some(&entry.branch),
                    pipeline: None,
                };
                desired.insert((entry.commit.clone(), context), in_queue);
            }
        }
    }
}

fn severity(status: &CommitStatus) -> u8 {
    match status.state {
        CommitState::Success => 0,
        CommitState::Pending => 1,
        CommitState::Error => 2,
        CommitState::Failure => 3,
    }
}

/// Updates or drops each stored status, and leaves in `desired` only the statuses that are not stored yet.
///
/// The status of a commit that is no longer a head is kept until its last text has been posted. Unless `knows_heads`
/// is true, it is not known which commits those are, and the statuses of syncs stay as they are.
fn update_stored(stored: &mut Vec<StatusRecord>, desired: &mut DesiredStatuses<'_>, knows_heads: bool) {
    let mut backlog = 0;
    // Go from the newest to the oldest, so that a full backlog drops the oldest.
    stored.reverse();
    stored.retain_mut(|status| {
        if let Some(current) = desired.remove(&(status.commit.clone(), status.context.clone())) {
            status.desired = current.status;
            if current.pipeline.is_some() && current.pipeline != status.pipeline.as_ref() {
                status.pipeline = current.pipeline.cloned();
                status.posted = None;
            }
            return true;
        }
        if !knows_heads && is_about_sync(status) {
            return true;
        }
        if status.desired.state == CommitState::Pending {
            status.desired = CommitStatus::superseded(&status.context);
        }
        match &status.posted {
            Some(posted) => *posted != status.desired,
            None => {
                backlog += 1;
                backlog <= MAX_BACKLOG
            }
        }
    });
    stored.reverse();
}
