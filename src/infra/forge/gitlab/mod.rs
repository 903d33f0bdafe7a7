//! Implements [`Forge`] for GitLab, where pull requests are merge requests and comments are notes.

mod replies;

use std::collections::BTreeSet;

use async_trait::async_trait;
use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use self::replies::{
    Approvals, CurrentUser, Member, MergeRequest, Note, PipelineRef, Status, WithHeadPipeline, WrittenMergeRequest,
};
use super::client::ApiClient;
use super::fields::commit_state;
use super::{ApprovingReview, Comment, Forge, ForgeResult, Proposal, Pull, User};
use crate::base::text::clip;
use crate::base::{Code, CommitId, Diagnostic, Json, Secret};
use crate::model::record::{CommitState, CommitStatus, Pipeline, StatusRecord};

// These are GitLab's access levels.
const NO_ACCESS: u64 = 0;
const DEVELOPER: u64 = 30;
const MAINTAINER: u64 = 40;

/// GitLab refuses a status with a longer name, description or link.
const MAX_STATUS_FIELD_LENGTH: usize = 255;

/// GitLab accepts comments of a million characters, but is slow to show them.
const COMMENT_BYTES: usize = 250_000;

pub struct GitLab {
    api: ApiClient,
}

impl GitLab {
    pub fn new(api: ApiClient) -> Self {
        Self { api }
    }

    /// Returns a merge request's notes, oldest first. System notes are included.
    async fn notes(&self, pull: u64) -> ForgeResult<Vec<Note>> {
        self.api
            .list(&format!("/merge_requests/{pull}/notes?order_by=created_at&sort=asc&"))
            .await
    }

    /// Returns a user's access level, including access through parent groups and invited groups.
    async fn access_level(&self, user_id: i64) -> ForgeResult<u64> {
        match self.api.get::<Member>(&format!("/members/all/{user_id}")).await {
            Ok(member) if member.state == "active" => Ok(member.access_level),
            Ok(_) => Ok(NO_ACCESS),
            Err(failure) if failure.status == Some(404) => Ok(NO_ACCESS),
            Err(failure) => Err(failure),
        }
    }

    async fn pipelines(&self, commit: &CommitId) -> ForgeResult<Vec<PipelineRef>> {
        match self.api.list(&format!("/pipelines?sha={commit}&")).await {
            // These statuses mean that CI is switched off for the project.
            Err(failure) if matches!(failure.status, Some(403 | 404)) => Ok(Vec::new()),
            result => result,
        }
    }

    /// Returns the refs for which a status must be posted.
    ///
    /// A status joins the newest pipeline of its ref, and a merge request that has its own pipeline ignores all others.
    /// The branch's pipeline is updated too, because an earlier status may still be pending there.
    async fn status_refs(&self, record: &StatusRecord) -> ForgeResult<BTreeSet<String>> {
        let mut refs = BTreeSet::new();
        let is_sync_status = record.context.split('/').any(|word| word == "sync");
        if !is_sync_status {
            for pipeline in self.pipelines(&record.commit).await? {
                if let Some(name) = pipeline.git_ref
                    && (name.starts_with("refs/merge-requests/") || record.branch.as_ref() == Some(&name))
                {
                    refs.insert(name);
                }
            }
        }
        if refs.is_empty()
            && let Some(branch) = &record.branch
        {
            refs.insert(branch.clone());
        }
        Ok(refs)
    }

    async fn post_to_pipeline(&self, project_id: Option<u64>, commit: &CommitId, mut body: Json) -> ForgeResult<()> {
        let path = format!("/statuses/{commit}");
        loop {
            let result = match project_id {
                Some(id) => self.api.post_in_project(id, &path, &body).await,
                None => self.api.write_ignoring_reply(Method::POST, &path, &body).await,
            };
            let Err(mut failure) = result else {
                return Ok(());
            };
            let message = &failure.error.message;
            // A pending status accepts a new description only when it changes to `running`, and none after that.
            if message.contains("Cannot transition status") {
                if body["state"] != "pending" {
                    return Ok(());
                }
                body["state"] = "running".into();
                continue;
            }
            // For an unknown commit GitLab answers 404, but callers expect GitHub's 422.
            if failure.status == Some(404) && message.to_lowercase().contains("commit not found") {
                failure.status = Some(422);
            }
            return Err(failure);
        }
    }
}

#[async_trait]
impl Forge for GitLab {
    async fn check(&self) -> ForgeResult<String> {
        // The project is read only to see that it exists. Its `permissions` omit invited groups and administrators.
        self.api.get::<IgnoredAny>("").await?;
        let user: CurrentUser = self.api.current_user().await?;
        let level = if user.is_admin == Some(true) {
            MAINTAINER
        } else {
            self.access_level(user.id).await?
        };
        if level >= MAINTAINER {
            Ok("the token may write".into())
        } else if level >= DEVELOPER {
            Ok("the token may write, but not post statuses to a branch that only maintainers merge into".into())
        } else {
            let error = Diagnostic::error(Code::Forge, "the token may not write to the project");
            Err(error.help("give it the Maintainer role").into())
        }
    }

    async fn git_token(&self) -> ForgeResult<Option<Secret<String>>> {
        Ok(None)
    }

    fn comment_limit(&self) -> usize {
        COMMENT_BYTES
    }

    fn head_ref(&self, pull: u64) -> String {
        format!("refs/merge-requests/{pull}/head")
    }

    fn quota(&self) -> Option<(u64, u64)> {
        self.api.quota()
    }

    async fn post_status(&self, record: &StatusRecord, status: &CommitStatus, link: Option<&str>) -> ForgeResult<()> {
        let state = match status.state {
            CommitState::Pending => "pending",
            CommitState::Success => "success",
            CommitState::Failure => "failed",
            CommitState::Error => "canceled",
        };
        let mut body = json!({
            "state": state,
            "name": clip(&record.context, MAX_STATUS_FIELD_LENGTH),
            "description": clip(&status.description, MAX_STATUS_FIELD_LENGTH),
        });
        if let Some(link) = link
            && link.len() <= MAX_STATUS_FIELD_LENGTH
        {
            body["target_url"] = link.into();
        }
        let refs = self.status_refs(record).await?;
        if refs.is_empty() {
            self.post_to_pipeline(None, &record.commit, body.clone()).await?;
        }
        for name in refs {
            body["ref"] = name.into();
            self.post_to_pipeline(None, &record.commit, body.clone()).await?;
        }
        // Only this pipeline stops the merge. It may be in a fork, or for a commit with the result of the merge.
        let Some(pipeline) = &record.pipeline else {
            return Ok(());
        };
        body["ref"] = pipeline.git_ref.as_str().into();
        body["pipeline_id"] = pipeline.id.into();
        let result = self
            .post_to_pipeline(Some(pipeline.project_id), &pipeline.sha, body)
            .await;
        result.map_err(|mut failure| {
            if matches!(failure.status, Some(403 | 404)) {
                failure.error = failure
                    .error
                    .help("only this pipeline can stop the merge; if it is in a fork, run one in the project");
            }
            failure
        })
    }

    async fn deciding_pipeline(&self, pull: u64) -> ForgeResult<Option<Pipeline>> {
        let merge_request: WithHeadPipeline = self.api.get(&format!("/merge_requests/{pull}")).await?;
        Ok(merge_request.head_pipeline)
    }

    async fn verdict_on(&self, commit: &CommitId, context: &str) -> ForgeResult<Option<CommitState>> {
        let statuses: Vec<Status> = self
            .api
            .list(&format!("/repository/commits/{commit}/statuses?"))
            .await?;
        let newest = statuses
            .iter()
            .filter(|status| status.name == context)
            .max_by_key(|status| status.id);
        Ok(newest.map(|newest| commit_state(&newest.status)))
    }

    async fn open_pulls(&self) -> ForgeResult<Vec<Pull>> {
        let merge_requests: Vec<MergeRequest> = self.api.list("/merge_requests?state=opened&").await?;
        Ok(merge_requests.into_iter().map(Pull::from).collect())
    }

    async fn pull(&self, number: u64) -> ForgeResult<Pull> {
        let merge_request: MergeRequest = self.api.get(&format!("/merge_requests/{number}")).await?;
        Ok(merge_request.into())
    }

    async fn comments(&self, pull: u64) -> ForgeResult<Vec<Comment>> {
        let notes = self.notes(pull).await?;
        Ok(notes
            .into_iter()
            .filter(|note| !note.system)
            .map(Comment::from)
            .collect())
    }

    async fn write_comment(&self, pull: u64, id: Option<u64>, body: &str) -> ForgeResult<Comment> {
        let (method, path) = match id {
            Some(id) => (Method::PUT, format!("/merge_requests/{pull}/notes/{id}")),
            None => (Method::POST, format!("/merge_requests/{pull}/notes")),
        };
        let written: Note = self.api.write(method, &path, &json!({"body": body})).await?;
        Ok(written.into())
    }

    /// An approval names no commit. Before GitLab 18 it has no time either, so the time comes from its system note.
    async fn approving_reviews(&self, pull: u64) -> ForgeResult<Vec<ApprovingReview>> {
        let approvals: Approvals = self.api.get(&format!("/merge_requests/{pull}/approvals")).await?;
        let needs_notes = approvals
            .approved_by
            .iter()
            .any(|approval| approval.approved_at.is_none());
        let notes = if needs_notes {
            self.notes(pull).await?
        } else {
            Vec::new()
        };
        let mut reviews = Vec::new();
        for approval in approvals.approved_by {
            let by = approval.approver();
            let newest_note = notes.iter().rfind(|note| note.records_approval_by(&by));
            if let Some(at) = approval.approved_at.or(newest_note.map(|note| note.created_at)) {
                reviews.push(ApprovingReview { by, commit: None, at });
            }
        }
        Ok(reviews)
    }

    async fn may_write(&self, user: &User) -> ForgeResult<bool> {
        Ok(self.access_level(user.id).await? >= DEVELOPER)
    }

    async fn write_pull(&self, number: Option<u64>, proposal: &Proposal<'_>) -> ForgeResult<u64> {
        let mut body = json!({"title": proposal.title, "description": proposal.body});
        let written: WrittenMergeRequest = match number {
            Some(number) => {
                self.api
                    .write(Method::PUT, &format!("/merge_requests/{number}"), &body)
                    .await?
            }
            None => {
                body["source_branch"] = proposal.branch.into();
                body["target_branch"] = proposal.base.into();
                self.api.write(Method::POST, "/merge_requests", &body).await?
            }
        };
        Ok(written.iid)
    }

    async fn close_pull(&self, number: u64) -> ForgeResult<()> {
        let path = format!("/merge_requests/{number}");
        self.api
            .write_ignoring_reply(Method::PUT, &path, &json!({"state_event": "close"}))
            .await
    }
}
