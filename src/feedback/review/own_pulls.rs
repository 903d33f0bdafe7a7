//! Opens the pull requests that people ask for, and keeps open the one that updates images and charts.

use std::sync::Arc;

use super::Reviewer;
use crate::base::{Code, CommitId, Diagnostic, Digest, EnvId, Result};
use crate::infra::forge::{Proposal, Pull};
use crate::infra::git::Rewrite;
use crate::model::record::UpdateRecord;
use crate::repo::Base;
use crate::view::pipelines::PullLink;

/// How the name of every branch that trueup pushes begins.
pub(super) const OWN_BRANCH_PREFIX: &str = "trueup/";

/// A pull request with one commit.
pub struct OwnPull {
    pub base: Base,
    pub title: String,
    pub body: String,
    /// The commit's message.
    pub message: String,
    pub files: Vec<Rewrite>,
}

pub fn promotion_branch(id: &EnvId) -> String {
    format!("{OWN_BRANCH_PREFIX}promote/{}/{}", id.project, id.name)
}

/// Returns the project that has asked for a pull request, if its branch is one that [`Reviewer::open_request`] pushes.
pub fn requesting_project(branch: &str) -> Option<&str> {
    let rest = branch.strip_prefix(OWN_BRANCH_PREFIX)?.strip_prefix("request/")?;
    rest.split('/').next()
}

/// Returns a digest of the edited files, before and after the edits.
pub(super) fn content_digest(files: &[Rewrite]) -> Digest {
    let contents: Vec<_> = files
        .iter()
        .map(|file| (&file.path, file.old, file.new.as_deref().map(Digest::of_bytes)))
        .collect();
    Digest::of(&contents)
}

impl Reviewer {
    /// Opens a pull request that changes the spec `name`. Fails if another such request is open, which it would undo.
    pub async fn open_request(self: &Arc<Self>, project: &str, name: &str, pull: OwnPull) -> Result<PullLink> {
        let _turn = self.own_pull_turn.lock().await;
        let prefix = format!("{OWN_BRANCH_PREFIX}request/{project}/{name}/");
        let branch = format!(
            "{prefix}{}",
            self.store.digest_key.digest(&content_digest(&pull.files)).short()
        );
        let is_about_spec = |branch: &str| branch.strip_prefix(&prefix).is_some_and(|rest| !rest.contains('/'));
        match self.find_open(is_about_spec).await? {
            Some(open) if open.branch.as_ref() == Some(&branch) => Ok(link_to(open)),
            Some(open) => {
                let message = format!("pull request {} already asks for a change to `{name}`", open.number);
                Err(Diagnostic::error(Code::AlreadyProposed, message).help("merge or close it first"))
            }
            None => self.publish(&branch, pull, None).await,
        }
    }

    /// Opens a pull request from `branch`, or replaces the commit of the one that is open. Fails if somebody else has
    /// committed to that.
    pub async fn open_or_update(self: &Arc<Self>, branch: &str, pull: OwnPull) -> Result<PullLink> {
        let _turn = self.own_pull_turn.lock().await;
        match self.find_open(|other| other == branch).await? {
            Some(open) if !self.is_own_commit(&open.head)? => {
                let message = format!(
                    "pull request {} is open for this, and has someone else's commit",
                    open.number
                );
                Err(Diagnostic::error(Code::AlreadyProposed, message).help("merge or close it first"))
            }
            open => self.publish(branch, pull, open.map(|open| open.number)).await,
        }
    }

    /// Opens, updates or closes the pull request with a stage's updates. `updates` has a digest of each.
    ///
    /// Unless `is_complete` is true, some versions are unknown, and so only a new update changes an open pull request.
    pub async fn propose_updates(
        self: &Arc<Self>,
        stage: &str,
        pull: OwnPull,
        updates: Vec<Digest>,
        is_complete: bool,
    ) -> Result<()> {
        let record = self.store.update_record(stage)?;
        if record.is_none() && pull.files.is_empty() {
            return Ok(());
        }
        let _turn = self.own_pull_turn.lock().await;
        let branch = format!("{OWN_BRANCH_PREFIX}update/{stage}");
        let content = content_digest(&pull.files);
        let was_proposed = |update: &Digest| record.as_ref().is_some_and(|record| record.updates.contains(update));
        let has_news = !updates.iter().all(was_proposed);
        if !is_complete && !has_news {
            return Ok(());
        }
        let open = self.find_open(|other| other == branch).await?;
        if let Some(open) = &open {
            // The forge may still list a pull request that it has just merged.
            let is_merged =
                || self.mirror.descends_from(&pull.base.commit, &open.head) || self.is_squashed(&pull, open);
            let is_current = record.as_ref().is_some_and(|record| record.content == content);
            if is_current || !self.is_own_commit(&open.head)? || is_merged() {
                return Ok(());
            }
        } else if !has_news && !pull.files.is_empty() {
            // Somebody has closed the pull request, and so declined these versions.
            return Ok(());
        }

        if pull.files.is_empty() {
            if let Some(open) = open {
                self.forge.close_pull(open.number).await?;
            }
            return self.store.set_update_record(stage, None);
        }
        let link = self.publish(&branch, pull, open.map(|open| open.number)).await?;
        tracing::info!("pull request {} proposes newer images or charts", link.number);
        self.store
            .set_update_record(stage, Some(UpdateRecord { updates, content }))
    }

    /// Returns whether the base has only just gained a pull request's changes, as it does by a squash or a rebase.
    fn is_squashed(&self, pull: &OwnPull, open: &Pull) -> bool {
        let age = self
            .mirror
            .commit_time(&pull.base.commit)
            .map(|time| self.store.now().timestamp() - time);
        let is_recent = age.is_some_and(|seconds| seconds < super::listing::FORGE_LAG.as_secs() as i64);
        is_recent && self.mirror.has_merged(&pull.base.commit, &open.head)
    }

    /// Returns whether this state folder's daemon has made a commit.
    pub(super) fn is_own_commit(&self, commit: &CommitId) -> Result<bool> {
        let is_recorded = self
            .store
            .proposals()?
            .values()
            .any(|proposal| proposal.commits.contains(commit));
        Ok(is_recorded || self.mirror.is_sealed(commit, &self.store.digest_key))
    }

    async fn find_open(&self, is_branch: impl Fn(&str) -> bool) -> Result<Option<Pull>> {
        let mut pulls = self.forge.open_pulls().await?.into_iter();
        Ok(pulls.find(|pull| pull.branch.as_deref().is_some_and(&is_branch)))
    }

    /// Commits and pushes the files, and opens a pull request or edits the one with this number.
    async fn publish(self: &Arc<Self>, branch: &str, pull: OwnPull, number: Option<u64>) -> Result<PullLink> {
        let OwnPull {
            base,
            title,
            body,
            message,
            files,
        } = pull;
        let pushed_branch = branch.to_owned();
        let commit_and_push = move |reviewer: &Self| {
            let mirror = &reviewer.mirror;
            let commit = mirror.commit(&base.commit, &files, &message, &reviewer.store.digest_key)?;
            mirror.push(&reviewer.tracker.remote()?, &commit, &pushed_branch)?;
            // A later push may replace the branch only if the mirror still has its head.
            mirror.set_ref(&format!("pushed/{}", Digest::of(&pushed_branch).short()), &commit)
        };
        self.run_blocking(commit_and_push).await?;
        let proposal = Proposal {
            branch,
            base: &base.branch,
            title: &title,
            body: &body,
        };
        let number = self.forge.write_pull(number, &proposal).await?;
        self.poll_now();
        let url = self.forge.pull(number).await.ok().and_then(|pull| pull.url);
        Ok(PullLink { number, url })
    }
}

fn link_to(pull: Pull) -> PullLink {
    PullLink {
        number: pull.number,
        url: pull.url,
    }
}
