use async_trait::async_trait;
use reqwest::Method;
use serde_json::json;

use super::http::Api;
use super::{Answer, Comment, Endorsement, Fate, Forge, Proposal, Pull, User, comment, commit, time, understood, user};
use crate::base::json::items;
use crate::base::text::clip;
use crate::base::{Diagnostic, Json, Secret};
use crate::record::{CommitStatus, StatusRecord, Verdict};

const DEVELOPER: u64 = 30;

pub struct GitLab {
    api: Api,
}

impl GitLab {
    pub fn new(api: Api) -> Self {
        Self { api }
    }

    /// Oldest first, with the system's own.
    async fn notes(&self, pull: u64) -> Answer<Vec<Json>> {
        self.api.list(&format!("/merge_requests/{pull}/notes?order_by=created_at&sort=asc&")).await
    }
}

#[async_trait]
impl Forge for GitLab {
    async fn check(&self) -> Answer<String> {
        let rights = &self.api.get("").await?["permissions"];
        match ["project_access", "group_access"]
            .iter()
            .any(|way| rights[way]["access_level"].as_u64() >= Some(DEVELOPER))
        {
            true => Ok("the token may write".into()),
            false => Err(Diagnostic::error("forge", "the token may not write to the project")
                .help("give it the Maintainer role")
                .into()),
        }
    }

    async fn git_token(&self) -> Answer<Option<Secret<String>>> {
        Ok(None)
    }

    fn comment_limit(&self) -> usize {
        // GitLab takes a million characters, and then is slow to show them.
        250_000
    }

    fn head_ref(&self, pull: u64) -> String {
        format!("refs/merge-requests/{pull}/head")
    }

    fn quota(&self) -> Option<(u64, u64)> {
        self.api.quota()
    }

    async fn post_status(&self, place: &StatusRecord, status: &CommitStatus, link: Option<&str>) -> Answer<()> {
        let state = match status.verdict {
            Verdict::Pending => "pending",
            Verdict::Success => "success",
            Verdict::Failure => "failed",
            Verdict::Error => "canceled",
        };
        let mut body =
            json!({"state": state, "name": clip(&place.context, 255), "description": clip(&status.description, 255)});
        // GitLab refuses a longer one.
        link.into_iter().filter(|link| link.len() <= 255).for_each(|link| body["target_url"] = link.into());
        place.branch.iter().for_each(|branch| body["ref"] = branch.as_str().into());
        let (path, mut is_first) = (format!("/statuses/{}", place.commit), true);
        loop {
            return match self.api.write(Method::POST, &path, body.clone()).await {
                // A pending status takes a new description only on its way to `running`, and after that none.
                Err(refusal) if refusal.error.message.contains("Cannot transition status") => {
                    if status.verdict == Verdict::Pending && std::mem::take(&mut is_first) {
                        body["state"] = "running".into();
                        continue;
                    }
                    Ok(())
                }
                Err(mut refusal)
                    if refusal.status == Some(404)
                        && refusal.error.message.to_lowercase().contains("commit not found") =>
                {
                    refusal.status = Some(422);
                    Err(refusal)
                }
                other => other.map(drop),
            };
        }
    }

    async fn open_pulls(&self) -> Answer<Vec<Pull>> {
        self.api.list("/merge_requests?state=opened&").await?.iter().map(pull).collect()
    }

    async fn pull(&self, number: u64) -> Answer<Pull> {
        pull(&self.api.get(&format!("/merge_requests/{number}")).await?)
    }

    async fn comments(&self, pull: u64) -> Answer<Vec<Comment>> {
        let notes = self.notes(pull).await?;
        notes
            .iter()
            .filter(|note| note["system"] != true)
            .map(|note| comment(note, user(&note["author"], "username")))
            .collect()
    }

    async fn write_comment(&self, pull: u64, id: Option<u64>, body: &str) -> Answer<Comment> {
        let (method, path) = match id {
            Some(id) => (Method::PUT, format!("/merge_requests/{pull}/notes/{id}")),
            None => (Method::POST, format!("/merge_requests/{pull}/notes")),
        };
        let written = self.api.write(method, &path, json!({"body": body})).await?;
        comment(&written, user(&written["author"], "username"))
    }

    /// An approval names no commit, and before GitLab 18 no time; the system's note of it has the time.
    async fn endorsements(&self, pull: u64) -> Answer<Vec<Endorsement>> {
        let approvals = self.api.get(&format!("/merge_requests/{pull}/approvals")).await?;
        let approvals = items(&approvals["approved_by"]);
        let notes = if approvals.iter().all(|one| one["approved_at"].is_string()) {
            Vec::new()
        } else {
            self.notes(pull).await?
        };
        let read = |approval: &Json| {
            let by = user(&approval["user"], "username");
            let is_its_note = |note: &&Json| {
                note["system"] == true && note["author"]["id"] == by.id && note["body"] == "approved this merge request"
            };
            let at =
                time(&approval["approved_at"]).or_else(|| time(&notes.iter().rfind(is_its_note)?["created_at"]))?;
            Some(Endorsement { by, commit: None, at })
        };
        Ok(approvals.iter().filter_map(read).collect())
    }

    async fn may_write(&self, user: &User) -> Answer<bool> {
        match self.api.get(&format!("/members/all/{}", user.id)).await {
            Ok(member) => Ok(member["access_level"].as_u64() >= Some(DEVELOPER) && member["state"] == "active"),
            Err(refusal) if refusal.status == Some(404) => Ok(false),
            Err(refusal) => Err(refusal),
        }
    }

    async fn write_pull(&self, number: Option<u64>, proposal: &Proposal<'_>) -> Answer<u64> {
        let mut body = json!({"title": proposal.title, "description": proposal.body});
        let written = match number {
            Some(number) => self.api.write(Method::PUT, &format!("/merge_requests/{number}"), body).await?,
            None => {
                (body["source_branch"], body["target_branch"]) = (proposal.branch.into(), proposal.base.into());
                self.api.write(Method::POST, "/merge_requests", body).await?
            }
        };
        understood(written["iid"].as_u64())
    }

    async fn close_pull(&self, number: u64) -> Answer<()> {
        self.api
            .write(Method::PUT, &format!("/merge_requests/{number}"), json!({"state_event": "close"}))
            .await
            .map(drop)
    }
}

fn pull(json: &Json) -> Answer<Pull> {
    let is_fork = json["source_project_id"] != json["target_project_id"];
    let read = || {
        let head = commit(&json["sha"]).unwrap_or_default();
        // A fast-forward has no merge commit.
        let merge = || commit(&json["merge_commit_sha"]).or(commit(&json["squash_commit_sha"])).unwrap_or(head.clone());
        Some(Pull {
            number: json["iid"].as_u64()?,
            title: json["title"].as_str().unwrap_or_default().to_owned(),
            url: super::page(&json["web_url"]),
            fate: match json["state"].as_str()? {
                "merged" => Fate::Merged(merge()),
                "closed" => Fate::Closed,
                _ => Fate::Open,
            },
            head,
            base: json["target_branch"].as_str()?.to_owned(),
            branch: json["source_branch"].as_str().filter(|_| !is_fork).map(str::to_owned),
            author: user(&json["author"], "username"),
            // The list does not say whose fork it is.
            is_borrowed: is_fork,
            stamp: format!("{} {}", json["updated_at"], json["user_notes_count"]),
        })
    };
    understood(read())
}
