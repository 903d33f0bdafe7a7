//! The parts of GitLab's replies that trueup reads. A field is an `Option` if GitLab may leave it out or send null.

use chrono::{TimeDelta, Utc};
use serde::Deserialize;

use crate::base::{CommitId, Timestamp};
use crate::infra::forge::fields::{commit_id, web_url};
use crate::infra::forge::{Comment, Pull, PullState, User};
use crate::model::record::Pipeline;

/// For this long after an update, a merge request can be approved without a change to `updated_at`. GitLab changes
/// that field only if it is over a minute old, and the second minute allows for clocks that differ.
const SILENT_APPROVAL_WINDOW: TimeDelta = TimeDelta::minutes(2);

#[derive(Deserialize)]
pub struct CurrentUser {
    pub id: i64,
    /// GitLab sends this field only to administrators.
    pub is_admin: Option<bool>,
}

#[derive(Deserialize)]
pub struct Member {
    pub access_level: u64,
    pub state: String,
}

#[derive(Deserialize)]
pub struct WithHeadPipeline {
    pub head_pipeline: Option<Pipeline>,
}

#[derive(Deserialize)]
pub struct PipelineRef {
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
}

#[derive(Deserialize)]
pub struct Status {
    pub id: u64,
    pub name: String,
    pub status: String,
}

#[derive(Deserialize)]
struct Account {
    id: i64,
    username: String,
}

/// A deleted account is sent as null.
fn user(account: Option<&Account>) -> User {
    match account {
        Some(account) => User {
            id: account.id,
            login: account.username.clone(),
        },
        None => User::deleted(),
    }
}

/// A user's comment, or GitLab's own record of an event if `system` is set.
#[derive(Deserialize)]
pub struct Note {
    id: u64,
    pub system: bool,
    author: Option<Account>,
    body: String,
    pub created_at: Timestamp,
    updated_at: Timestamp,
}

impl Note {
    pub fn records_approval_by(&self, approver: &User) -> bool {
        let is_by_approver = self.author.as_ref().is_some_and(|author| author.id == approver.id);
        self.system && is_by_approver && self.body == "approved this merge request"
    }
}

impl From<Note> for Comment {
    fn from(note: Note) -> Self {
        Self {
            id: note.id,
            author: user(note.author.as_ref()),
            body: note.body,
            created: note.created_at,
            updated: note.updated_at,
        }
    }
}

#[derive(Deserialize)]
pub struct Approvals {
    pub approved_by: Vec<Approval>,
}

#[derive(Deserialize)]
pub struct Approval {
    user: Option<Account>,
    /// GitLab sends the time from version 18 on.
    pub approved_at: Option<Timestamp>,
}

impl Approval {
    pub fn approver(&self) -> User {
        user(self.user.as_ref())
    }
}

/// The reply to opening or editing a merge request.
#[derive(Deserialize)]
pub struct WrittenMergeRequest {
    pub iid: u64,
}

#[derive(Deserialize)]
pub struct MergeRequest {
    iid: u64,
    title: Option<String>,
    web_url: Option<String>,
    state: String,
    author: Option<Account>,
    sha: Option<String>,
    source_branch: String,
    target_branch: String,
    /// A fork that has been deleted is sent as null.
    source_project_id: Option<u64>,
    target_project_id: u64,
    merge_commit_sha: Option<String>,
    squash_commit_sha: Option<String>,
    updated_at: Timestamp,
    user_notes_count: u64,
    labels: Option<Vec<String>>,
}

impl MergeRequest {
    fn head(&self) -> CommitId {
        commit_id(self.sha.as_deref()).unwrap_or_default()
    }

    fn pull_state(&self) -> PullState {
        match self.state.as_str() {
            "merged" => PullState::Merged(self.merged_commit()),
            "closed" => PullState::Closed,
            _ => PullState::Open,
        }
    }

    /// A fast-forward has no merge commit, so its result is the squashed commit or the head itself.
    fn merged_commit(&self) -> CommitId {
        commit_id(self.merge_commit_sha.as_deref())
            .or_else(|| commit_id(self.squash_commit_sha.as_deref()))
            .unwrap_or_else(|| self.head())
    }

    /// While an approval could go unnoticed, the marker includes the current time, so that approvals are read again.
    fn activity_marker(&self) -> String {
        let marker = format!("{} {}", self.updated_at, self.user_notes_count);
        let now = Utc::now();
        if now - self.updated_at < SILENT_APPROVAL_WINDOW {
            format!("{marker} {}", now.timestamp())
        } else {
            marker
        }
    }
}

impl From<MergeRequest> for Pull {
    fn from(reply: MergeRequest) -> Self {
        let is_from_fork = reply.source_project_id != Some(reply.target_project_id);
        Self {
            number: reply.iid,
            state: reply.pull_state(),
            head: reply.head(),
            activity_marker: reply.activity_marker(),
            author: user(reply.author.as_ref()),
            // The reply does not say who owns a fork, so every fork counts as someone else's.
            is_third_party_fork: is_from_fork,
            title: reply.title.unwrap_or_default(),
            url: web_url(reply.web_url),
            base: reply.target_branch,
            branch_name: reply.source_branch.clone(),
            labels: reply.labels.unwrap_or_default(),
            branch: if is_from_fork { None } else { Some(reply.source_branch) },
        }
    }
}
