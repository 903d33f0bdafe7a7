//! Implements [`Forge`] for GitHub, and for Gitea and Forgejo, whose API follows GitHub's.

mod replies;

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;

use self::replies::{Collaborator, GitRef, IssueComment, PullRequest, Repository, Review, Status, WrittenPull};
use super::client::{ApiClient, path_segment};
use super::fields::commit_state;
use super::response::unexpected_reply;
use super::{ApprovingReview, Comment, Forge, ForgeError, ForgeResult, Proposal, Pull, User};
use crate::base::text::clip;
use crate::base::{Code, CommitId, Diagnostic, Limits, Secret};
use crate::model::config::{ForgeType, Site};
use crate::model::record::{CommitState, CommitStatus, QueueEntry, StatusRecord};

const MAX_DESCRIPTION_LENGTH: usize = 140;
const MAX_CONTEXT_LENGTH: usize = 255;

/// Gitea sets no limit on comments, but a page with larger ones is slow to show.
const GITEA_COMMENT_BYTES: usize = 250_000;

pub struct GitHub {
    api: ApiClient,
    is_gitea: bool,
}

impl GitHub {
    pub fn new(api: ApiClient, site: &Site) -> Self {
        Self {
            api,
            is_gitea: site.r#type == ForgeType::Gitea,
        }
    }

    /// Finds out whether the token has a permission, by a write that is invalid and so changes nothing. GitHub checks the
    /// permission first. The repository's `permissions` are those of the user, and not of a fine-grained token.
    async fn probe(&self, permission: &str, path: &str) -> ForgeResult<()> {
        match self.api.write_ignoring_reply(Method::POST, path, &json!({})).await {
            Err(failure) if matches!(failure.status, Some(403 | 404)) => Err(lacks_permission("the token", permission)),
            Err(failure) if failure.status.is_none() => Err(failure),
            _ => Ok(()),
        }
    }
}

fn lacks_permission(who: &str, permission: &str) -> ForgeError {
    let message = format!("{who} may not write {}", permission.replace('_', " "));
    Diagnostic::error(Code::Forge, message)
        .help("give it write access to commit statuses and to pull requests")
        .into()
}

#[async_trait]
impl Forge for GitHub {
    async fn check(&self) -> ForgeResult<String> {
        let repository: Repository = self.api.get("").await?;
        if let Some(permissions) = self.api.app_permissions().await? {
            let is_lacking = |name: &&str| permissions.get(*name).is_none_or(|level| level != "write");
            return match ["statuses", "pull_requests"].into_iter().find(is_lacking) {
                Some(name) => Err(lacks_permission("the App", name)),
                None => Ok("the App is installed, and may write".into()),
            };
        }
        let permissions = repository.permissions.unwrap_or_default();
        if !permissions.push {
            let error = Diagnostic::error(Code::Forge, "the token may not write to the repository");
            return Err(error.help("give it that right").into());
        }
        if self.is_gitea && permissions.admin != Some(true) {
            return Ok("the token may write, but not ask who else may: only `forge.writers` count as writers".into());
        }
        if !self.is_gitea {
            self.probe("statuses", &format!("/statuses/{}", "0".repeat(40))).await?;
            self.probe("pull_requests", "/pulls").await?;
        }
        Ok("the token may write".into())
    }

    /// GitHub's queue makes a branch `gh-readonly-queue/BASE/pr-NUMBER-SHA` for each pull request.
    async fn merge_queue(&self) -> ForgeResult<BTreeMap<u64, QueueEntry>> {
        if self.is_gitea {
            return Ok(BTreeMap::new());
        }
        let refs: Vec<GitRef> = match self.api.get("/git/matching-refs/heads/gh-readonly-queue/").await {
            // A token that may not read the contents cannot serve a queue, but can do everything else.
            Err(failure) if matches!(failure.status, Some(403 | 404 | 409)) => Vec::new(),
            result => result?,
        };
        Ok(refs.into_iter().filter_map(GitRef::into_queue_entry).collect())
    }

    async fn git_token(&self) -> ForgeResult<Option<Secret<String>>> {
        self.api.app_token().await
    }

    fn comment_limit(&self) -> usize {
        if self.is_gitea {
            GITEA_COMMENT_BYTES
        } else {
            Limits::SHORTEST_COMMENT_BYTES
        }
    }

    fn head_ref(&self, pull: u64) -> String {
        format!("refs/pull/{pull}/head")
    }

    fn quota(&self) -> Option<(u64, u64)> {
        self.api.quota()
    }

    async fn post_status(&self, record: &StatusRecord, status: &CommitStatus, link: Option<&str>) -> ForgeResult<()> {
        // GitHub refuses a description with a character that takes four bytes.
        let description =
            clip(&status.description, MAX_DESCRIPTION_LENGTH).replace(|c: char| c.len_utf8() == 4, "\u{fffd}");
        let context = clip(&record.context, MAX_CONTEXT_LENGTH);
        let mut body = json!({"state": status.state, "context": context, "description": description});
        if let Some(link) = link {
            body["target_url"] = link.into();
        }
        let path = format!("/statuses/{}", record.commit);
        let mut result = self.api.write_ignoring_reply(Method::POST, &path, &body).await;
        // For an unknown commit Gitea answers 500, but callers expect GitHub's 422.
        if let Err(failure) = &mut result
            && failure.error.message.contains("object does not exist")
        {
            failure.status = Some(422);
        }
        result
    }

    async fn verdict_on(&self, commit: &CommitId, context: &str) -> ForgeResult<Option<CommitState>> {
        let statuses: Vec<Status> = self.api.list(&format!("/commits/{commit}/statuses?")).await?;
        let matching = statuses.into_iter().filter(|status| status.context == context);
        let Some(newest) = matching.max_by_key(|status| status.id) else {
            return Ok(None);
        };
        match newest.state.or(newest.status) {
            Some(state) => Ok(Some(commit_state(&state))),
            None => Err(unexpected_reply("a commit status has no state")),
        }
    }

    async fn open_pulls(&self) -> ForgeResult<Vec<Pull>> {
        let pulls: Vec<PullRequest> = self.api.list("/pulls?state=open&").await?;
        Ok(pulls.into_iter().map(Pull::from).collect())
    }

    async fn pull(&self, number: u64) -> ForgeResult<Pull> {
        let pull: PullRequest = self.api.get(&format!("/pulls/{number}")).await?;
        Ok(pull.into())
    }

    async fn comments(&self, pull: u64) -> ForgeResult<Vec<Comment>> {
        let comments: Vec<IssueComment> = self.api.list(&format!("/issues/{pull}/comments?")).await?;
        Ok(comments.into_iter().map(Comment::from).collect())
    }

    async fn write_comment(&self, pull: u64, id: Option<u64>, body: &str) -> ForgeResult<Comment> {
        let (method, path) = match id {
            Some(id) => (Method::PATCH, format!("/issues/comments/{id}")),
            None => (Method::POST, format!("/issues/{pull}/comments")),
        };
        let written: IssueComment = self.api.write(method, &path, &json!({"body": body})).await?;
        Ok(written.into())
    }

    async fn approving_reviews(&self, pull: u64) -> ForgeResult<Vec<ApprovingReview>> {
        let reviews: Vec<Review> = self.api.list(&format!("/pulls/{pull}/reviews?")).await?;
        // Reviews come oldest first, so each user's newest decision replaces the earlier ones.
        let mut newest_decisions = HashMap::new();
        for review in reviews {
            if review.is_decision() {
                newest_decisions.insert(review.author(), review);
            }
        }
        Ok(newest_decisions.values().filter_map(Review::as_approval).collect())
    }

    async fn may_write(&self, user: &User) -> ForgeResult<bool> {
        let path = format!("/collaborators/{}/permission", path_segment(&user.login));
        match self.api.get::<Collaborator>(&path).await {
            Ok(collaborator) => Ok(matches!(collaborator.permission.as_str(), "write" | "admin" | "owner")),
            Err(failure) if failure.status == Some(404) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    async fn write_pull(&self, number: Option<u64>, proposal: &Proposal<'_>) -> ForgeResult<u64> {
        let mut body = json!({"title": proposal.title, "body": proposal.body});
        let written: WrittenPull = match number {
            Some(number) => {
                self.api
                    .write(Method::PATCH, &format!("/pulls/{number}"), &body)
                    .await?
            }
            None => {
                body["head"] = proposal.branch.into();
                body["base"] = proposal.base.into();
                self.api.write(Method::POST, "/pulls", &body).await?
            }
        };
        Ok(written.number)
    }

    async fn close_pull(&self, number: u64) -> ForgeResult<()> {
        let path = format!("/pulls/{number}");
        self.api
            .write_ignoring_reply(Method::PATCH, &path, &json!({"state": "closed"}))
            .await
    }
}
