//! Talks to the forge, which is the service that hosts the repository: GitHub, Gitea, Forgejo or GitLab.
//!
//! This file has the [`Forge`] trait and the types that are the same for every forge.

mod app;
mod client;
mod fields;
mod github;
mod gitlab;
mod response;
mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
pub use webhook::DeliveryCheck;

use self::app::GitHubApp;
use self::client::{ApiClient, Auth};
use crate::base::{Code, CommitId, Diagnostic, Secret, Timestamp};
use crate::infra::connect::http_client;
use crate::model::config::{Config, ForgeType};
use crate::model::record::{CommitState, CommitStatus, Pipeline, QueueEntry, StatusRecord};

pub type ForgeResult<T> = Result<T, ForgeError>;

/// A request to the forge that failed.
#[derive(Clone)]
pub struct ForgeError {
    pub error: Diagnostic,
    /// The HTTP status, if the failure concerns only this request. It is `None` when the forge is down, is limiting
    /// requests or refuses the token.
    pub status: Option<u16>,
    /// How long the forge asked trueup to wait before the next request.
    pub pause: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct User {
    pub id: i64,
    pub login: String,
}

/// A pull request, or a merge request on GitLab.
#[derive(Clone, Debug, PartialEq)]
pub struct Pull {
    pub number: u64,
    pub title: String,
    /// The address of the pull request's page on the forge.
    pub url: Option<String>,
    pub state: PullState,
    pub head: CommitId,
    /// The branch that the pull request would merge into.
    pub base: String,
    /// The pull request's own branch, or `None` if that branch is in a fork.
    pub branch: Option<String>,
    /// The name of that branch, wherever it is.
    pub branch_name: String,
    pub labels: Vec<String>,
    pub author: User,
    /// Whether the pull request's branch is in a fork that may belong to someone other than the author.
    pub is_third_party_fork: bool,
    /// An opaque value that changes when someone comments on the pull request or reviews it.
    pub activity_marker: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PullState {
    Open,
    Closed,
    Merged(CommitId),
}

/// A comment on a pull request. Its times come from the forge's clock.
pub struct Comment {
    pub id: u64,
    pub author: User,
    pub body: String,
    pub created: Timestamp,
    pub updated: Timestamp,
}

/// An approving review that has been neither dismissed nor replaced.
pub struct ApprovingReview {
    pub by: User,
    /// The commit that was approved, or `None` if the forge does not say.
    pub commit: Option<CommitId>,
    pub at: Timestamp,
}

/// A pull request that trueup opens or edits.
pub struct Proposal<'a> {
    pub branch: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

/// The operations that trueup needs on one repository.
#[async_trait]
pub trait Forge: Send + Sync {
    /// Fails unless the token may post to the repository. Returns a description of its rights.
    async fn check(&self) -> ForgeResult<String>;

    /// Returns a token with which Git can fetch and push, if the forge issues one.
    async fn git_token(&self) -> ForgeResult<Option<Secret<String>>>;

    /// Returns the maximum size of a comment in bytes.
    fn comment_limit(&self) -> usize;

    /// Returns the Git ref under which the forge publishes a pull request's head.
    fn head_ref(&self, pull: u64) -> String;

    /// Returns the number of requests that remain and the rate limit, as the forge last reported them.
    fn quota(&self) -> Option<(u64, u64)>;

    /// Posts `status` to the commit and context that `record` names.
    async fn post_status(&self, record: &StatusRecord, status: &CommitStatus, link: Option<&str>) -> ForgeResult<()>;

    /// Returns the state of the commit's newest status with this context.
    async fn verdict_on(&self, commit: &CommitId, context: &str) -> ForgeResult<Option<CommitState>>;

    async fn open_pulls(&self) -> ForgeResult<Vec<Pull>>;

    async fn pull(&self, number: u64) -> ForgeResult<Pull>;

    /// Returns the one pipeline whose result decides whether a pull request may be merged, if the forge works that way.
    async fn deciding_pipeline(&self, _pull: u64) -> ForgeResult<Option<Pipeline>> {
        Ok(None)
    }

    /// Returns the commit that a merge queue has made for each pull request in it, by the pull request's number.
    async fn merge_queue(&self) -> ForgeResult<BTreeMap<u64, QueueEntry>> {
        Ok(BTreeMap::new())
    }

    /// Returns a pull request's comments, oldest first.
    async fn comments(&self, pull: u64) -> ForgeResult<Vec<Comment>>;

    /// Edits the comment `id`, or adds a new one.
    async fn write_comment(&self, pull: u64, id: Option<u64>, body: &str) -> ForgeResult<Comment>;

    async fn approving_reviews(&self, pull: u64) -> ForgeResult<Vec<ApprovingReview>>;

    /// Returns whether `user` has write access to the repository.
    async fn may_write(&self, user: &User) -> ForgeResult<bool>;

    /// Edits the pull request `number`, or opens a new one. Returns its number.
    async fn write_pull(&self, number: Option<u64>, proposal: &Proposal<'_>) -> ForgeResult<u64>;

    async fn close_pull(&self, number: u64) -> ForgeResult<()>;
}

/// Returns a client for the forge in the config file, or `None` if the file names no forge or no credentials for it.
pub fn open(config: &Config) -> Result<Option<Arc<dyn Forge>>, Diagnostic> {
    let Some(forge) = &config.forge else { return Ok(None) };
    let site = match forge.conflict(config) {
        Some(conflict) => Err(conflict),
        None => forge.site(config),
    };
    let site = site.map_err(|(message, help)| Diagnostic::error(Code::InvalidConfig, message).help(help))?;
    let auth = if let Some(app) = &forge.app {
        Auth::App(GitHubApp::new(app.clone(), &site))
    } else if let Some(token) = forge.token.as_ref().or(config.source.token.as_ref()) {
        Auth::Token(token.clone())
    } else {
        return Ok(None);
    };
    let ca_file = forge.ca_file.as_deref().or(config.source.ca_file.as_deref());
    let api = ApiClient::new(http_client(ca_file)?, &site, auth);
    Ok(Some(match site.r#type {
        ForgeType::GitLab => Arc::new(gitlab::GitLab::new(api)),
        ForgeType::GitHub | ForgeType::Gitea => Arc::new(github::GitHub::new(api, &site)),
    }))
}

impl User {
    /// Stands for an account that has been deleted, for which a forge sends no user.
    fn deleted() -> Self {
        Self {
            id: -1,
            login: String::new(),
        }
    }
}

impl From<Diagnostic> for ForgeError {
    fn from(error: Diagnostic) -> Self {
        Self {
            error,
            status: None,
            pause: None,
        }
    }
}

impl From<ForgeError> for Diagnostic {
    fn from(failure: ForgeError) -> Self {
        failure.error
    }
}
