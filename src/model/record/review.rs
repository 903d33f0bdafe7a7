//! Defines what is stored about pull requests.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{CommitStatus, State};
use crate::base::{CommitId, Digest, EnvId, Timestamp};

/// The stored state of one pull request. The reporter writes `posted`. The review of the pull request writes all other
/// fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReviewRecord {
    pub number: u64,
    #[serde(default)]
    pub title: String,
    #[serde(default)]
    pub url: Option<String>,
    pub head: CommitId,
    /// The branch that the pull request would be merged into.
    pub base: String,
    /// The branch or ref that contains `head`.
    pub branch: String,
    /// The statuses of `head`, by context. A closed or merged pull request has none.
    pub statuses: BTreeMap<String, CommitStatus>,
    /// A digest of everything that the statuses were computed from.
    #[serde(rename = "basis")]
    pub inputs_digest: Digest,
    pub comment: Option<CommentDraft>,
    pub posted: Option<PostedComment>,
    /// The id of the newest comment that has been checked for commands.
    #[serde(rename = "heard")]
    pub last_comment_read: u64,
    /// Why the last command was refused.
    #[serde(rename = "reply")]
    pub command_refusal: Option<String>,
    /// Whether a user with write access has allowed `head` to be planned against `base`.
    #[serde(rename = "is_allowed")]
    pub is_planning_allowed: bool,
    /// The `/trueup approve` commands that were given for `head`.
    #[serde(rename = "assents")]
    pub approvals: Vec<PullApproval>,
    /// The projects whose files or environments the pull request touches. Their members may see it.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub projects: BTreeSet<String>,
    /// What the last preview with plans has shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<Shown>,
    /// The pipeline whose result decides whether the forge allows the merge, if the forge has such a thing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<Pipeline>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_entry: Option<QueueEntry>,
    pub merge: Option<MergeRecord>,
    /// Whether nothing is left to do except to post the final comment.
    #[serde(rename = "is_over")]
    pub is_finished: bool,
}

impl ReviewRecord {
    /// Returns whether the record is kept only to show a merged pull request, and needs no more work.
    pub fn is_archived(&self) -> bool {
        self.is_finished && self.merge.is_some() && self.comment.is_none()
    }

    /// Returns the comment on the forge, if it is about the current head and base.
    pub fn current_comment(&self) -> Option<&PostedComment> {
        self.posted
            .as_ref()
            .filter(|posted| posted.head == self.head && posted.base == self.base)
    }

    /// Returns the desired comment, if the forge does not have that version of it yet.
    pub fn unposted_comment(&self) -> Option<&CommentDraft> {
        let draft = self.comment.as_ref()?;
        match &self.posted {
            Some(posted) if posted.draft_digest == Digest::of(draft) => None,
            _ => Some(draft),
        }
    }
}

/// The ids of the items that a preview has shown changes to, by resource.
pub type ShownChanges = BTreeMap<String, BTreeSet<String>>;

/// What the preview of one head has shown. After the merge, a stateful plan that goes beyond it waits for approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub head: CommitId,
    pub envs: BTreeMap<EnvId, ShownChanges>,
}

/// A pipeline on GitLab. Its commit is not the merge request's head if it tests the result of the merge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    pub id: u64,
    pub project_id: u64,
    pub sha: CommitId,
    #[serde(rename = "ref")]
    pub git_ref: String,
}

/// The commit that a merge queue has made for a pull request. The queue waits for its statuses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueEntry {
    pub branch: String,
    pub commit: CommitId,
    /// The result of validating the commit, if that has failed. The commit also has the pull requests ahead of this one.
    pub validation: Option<CommitStatus>,
}

/// The comment that trueup should have on a pull request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommentDraft {
    pub head: CommitId,
    pub base: String,
    /// The plan, in Markdown.
    pub preview: String,
    /// The Markdown that goes before the preview.
    #[serde(rename = "before")]
    pub header: String,
    /// The Markdown that goes after the preview.
    #[serde(rename = "after")]
    pub footer: String,
    /// The environments that the merge would change.
    pub envs: BTreeSet<EnvId>,
    /// The plans in the preview that would wait for approval, each with its environment.
    pub plans: BTreeMap<Digest, EnvId>,
}

/// The comment as it was last posted to the forge. Its times come from the forge's clock, so that they can be compared
/// with the times of other users' comments and reviews.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PostedComment {
    /// The forge's id for the comment.
    pub id: u64,
    /// The digest of the draft that was posted.
    #[serde(rename = "draft")]
    pub draft_digest: Digest,
    pub head: CommitId,
    pub base: String,
    /// When the comment first showed this head against this base.
    pub since: Timestamp,
    /// When the comment first showed each plan.
    pub plans: BTreeMap<Digest, Timestamp>,
}

/// An approving review or a `/trueup approve` command from a user with write access.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PullApproval {
    pub by: String,
    pub at: Timestamp,
}

/// The merge of a pull request, and the progress of its rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MergeRecord {
    pub commit: CommitId,
    pub base: String,
    /// When trueup learned of the merge.
    #[serde(rename = "seen")]
    pub seen_at: Timestamp,
    /// The plans whose approval on the pull request has already been passed on to their environment.
    #[serde(rename = "spent")]
    pub forwarded_approvals: BTreeSet<Digest>,
    pub results: BTreeMap<EnvId, RolloutResult>,
    /// The statuses that the pull request had when it was merged.
    #[serde(default)]
    pub statuses: BTreeMap<String, CommitStatus>,
}

/// The result of a merge in one environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutResult {
    /// The fingerprint of the environment's blueprint when the result was recorded.
    pub fingerprint: Option<Digest>,
    /// The environment's state, or `None` if a later commit changed the environment before the rollout finished.
    pub state: Option<State>,
    pub message: String,
    /// What the environment's runs have applied since the merge, in words. It is empty if they have applied nothing.
    #[serde(default)]
    pub applied: String,
    /// Whether the environment only depends on a changed one, and it is not known yet whether it changes too.
    #[serde(default)]
    pub is_provisional: bool,
}

impl RolloutResult {
    /// Returns whether the result can no longer change, because the rollout succeeded or was superseded.
    pub fn is_final(&self) -> bool {
        matches!(self.state, None | Some(State::Success))
    }
}

/// The stored state of the pull request that trueup opens to promote a release to an Environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProposalRecord {
    /// The digest of the release that is proposed.
    pub release: Digest,
    /// A digest of the edited files, before and after the edit. It is set once the forge has the edit.
    pub content: Option<Digest>,
    /// The last few commits that trueup made for the proposal, oldest first.
    pub commits: Vec<CommitId>,
}

/// The stored state of the pull request that updates the images and charts of one stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpdateRecord {
    /// A digest of each update that was proposed.
    pub updates: Vec<Digest>,
    /// A digest of the edited files, before and after the edit.
    pub content: Digest,
}
