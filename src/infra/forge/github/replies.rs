//! The parts of GitHub's and Gitea's replies that trueup reads. A field is an `Option` if either may leave it out.

use serde::Deserialize;

use crate::base::Timestamp;
use crate::infra::forge::fields::{commit_id, web_url};
use crate::infra::forge::{ApprovingReview, Comment, Pull, PullState, User};
use crate::model::record::QueueEntry;

#[derive(Deserialize)]
pub struct GitRef {
    #[serde(rename = "ref")]
    name: String,
    object: GitObject,
}

#[derive(Deserialize)]
struct GitObject {
    sha: String,
}

impl GitRef {
    /// Returns the pull request that a merge queue's branch is for, or `None` if the branch is not one.
    pub fn into_queue_entry(self) -> Option<(u64, QueueEntry)> {
        let branch = self.name.strip_prefix("refs/heads/")?;
        let (number, _) = branch.rsplit('/').next()?.strip_prefix("pr-")?.split_once('-')?;
        let entry = QueueEntry {
            branch: branch.to_owned(),
            commit: commit_id(Some(&self.object.sha))?,
            validation: None,
        };
        Some((number.parse().ok()?, entry))
    }
}

#[derive(Deserialize)]
pub struct Repository {
    /// The token's rights, which may be absent for a GitHub App.
    pub permissions: Option<Permissions>,
}

#[derive(Default, Deserialize)]
pub struct Permissions {
    pub push: bool,
    pub admin: Option<bool>,
}

#[derive(Deserialize)]
pub struct Collaborator {
    pub permission: String,
}

#[derive(Deserialize)]
pub struct Status {
    pub id: u64,
    pub context: String,
    /// GitHub sends the state in this field.
    pub state: Option<String>,
    /// Gitea sends the state in this field.
    pub status: Option<String>,
}

#[derive(Deserialize)]
struct Account {
    id: i64,
    login: String,
}

/// A deleted account is sent as null.
fn user(account: Option<&Account>) -> User {
    match account {
        Some(account) => User {
            id: account.id,
            login: account.login.clone(),
        },
        None => User::deleted(),
    }
}

#[derive(Deserialize)]
pub struct IssueComment {
    id: u64,
    user: Option<Account>,
    body: Option<String>,
    created_at: Timestamp,
    updated_at: Timestamp,
}

impl From<IssueComment> for Comment {
    fn from(reply: IssueComment) -> Self {
        Self {
            id: reply.id,
            author: user(reply.user.as_ref()),
            body: reply.body.unwrap_or_default(),
            created: reply.created_at,
            updated: reply.updated_at,
        }
    }
}

#[derive(Deserialize)]
pub struct Review {
    user: Option<Account>,
    state: String,
    /// Gitea sets this flag on a dismissed review, where GitHub changes the state.
    dismissed: Option<bool>,
    commit_id: Option<String>,
    /// A review that is still a draft has no time.
    submitted_at: Option<Timestamp>,
}

impl Review {
    pub fn author(&self) -> User {
        user(self.user.as_ref())
    }

    /// Returns whether the review replaces its author's earlier decision. A review that only comments does not.
    pub fn is_decision(&self) -> bool {
        matches!(
            self.state.as_str(),
            "APPROVED" | "CHANGES_REQUESTED" | "REQUEST_CHANGES" | "DISMISSED"
        )
    }

    /// Returns the review as an approval, if it is one and says which commit was approved and when.
    pub fn as_approval(&self) -> Option<ApprovingReview> {
        if self.state != "APPROVED" || self.dismissed == Some(true) {
            return None;
        }
        let commit = commit_id(self.commit_id.as_deref())?;
        Some(ApprovingReview {
            by: self.author(),
            commit: Some(commit),
            at: self.submitted_at?,
        })
    }
}

/// The reply to opening or editing a pull request.
#[derive(Deserialize)]
pub struct WrittenPull {
    pub number: u64,
}

#[derive(Deserialize)]
pub struct PullRequest {
    number: u64,
    title: Option<String>,
    html_url: Option<String>,
    state: String,
    user: Option<Account>,
    head: Head,
    base: Base,
    merged_at: Option<Timestamp>,
    /// Before the merge, GitHub puts the id of a trial merge here.
    merge_commit_sha: Option<String>,
    updated_at: Option<Timestamp>,
    /// GitHub leaves the number of comments out of lists.
    comments: Option<u64>,
    labels: Option<Vec<Label>>,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

#[derive(Deserialize)]
struct Head {
    /// Gitea sends no commit for a branch that it cannot find.
    sha: Option<String>,
    #[serde(rename = "ref")]
    branch: String,
    /// A fork that has been deleted is sent as null.
    repo: Option<BranchRepository>,
}

#[derive(Deserialize)]
struct Base {
    #[serde(rename = "ref")]
    branch: String,
    repo: BranchRepository,
}

#[derive(Deserialize)]
struct BranchRepository {
    id: i64,
    owner: Option<RepositoryOwner>,
}

#[derive(Deserialize)]
struct RepositoryOwner {
    id: i64,
}

impl PullRequest {
    fn pull_state(&self) -> PullState {
        if self.state == "open" {
            return PullState::Open;
        }
        match commit_id(self.merge_commit_sha.as_deref()) {
            Some(merge) if self.merged_at.is_some() => PullState::Merged(merge),
            _ => PullState::Closed,
        }
    }

    fn is_from_fork(&self) -> bool {
        self.head.repo.as_ref().is_none_or(|repo| repo.id != self.base.repo.id)
    }

    fn head_owner_id(&self) -> Option<i64> {
        Some(self.head.repo.as_ref()?.owner.as_ref()?.id)
    }

    /// Returns the head's branch, if it is a branch of the repository itself.
    fn own_branch(&self) -> Option<String> {
        if self.is_from_fork() || self.head.branch.starts_with("refs/") {
            return None;
        }
        Some(self.head.branch.clone())
    }
}

impl From<PullRequest> for Pull {
    fn from(reply: PullRequest) -> Self {
        let author = user(reply.user.as_ref());
        Self {
            number: reply.number,
            state: reply.pull_state(),
            head: commit_id(reply.head.sha.as_deref()).unwrap_or_default(),
            branch: reply.own_branch(),
            is_third_party_fork: reply.is_from_fork() && reply.head_owner_id() != Some(author.id),
            activity_marker: format!("{:?} {:?}", reply.updated_at, reply.comments),
            author,
            title: reply.title.unwrap_or_default(),
            url: web_url(reply.html_url),
            base: reply.base.branch,
            branch_name: reply.head.branch,
            labels: reply.labels.into_iter().flatten().map(|label| label.name).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deleted_user_and_fork_are_accepted_but_a_missing_state_is_not() {
        let mut reply = json!({
            "number": 1, "state": "open", "user": null,
            "head": {"sha": "", "ref": "change", "repo": null},
            "base": {"ref": "main", "repo": {"id": 1}},
        });
        let pull = Pull::from(PullRequest::deserialize(&reply).unwrap());
        assert_eq!(pull.author, User::deleted());
        assert_eq!(pull.branch, None);
        assert!(pull.is_third_party_fork);

        reply.as_object_mut().unwrap().remove("state");
        assert!(PullRequest::deserialize(&reply).is_err());
    }
}
