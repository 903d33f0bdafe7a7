//! Fetches external repositories, which are the Git repositories and OCI artifacts that specs, kustomizations and
//! modules name as sources.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::BackgroundFetches;
use crate::base::{Code, CommitId, Diagnostic, Digest, Result};
use crate::infra::blocking::block_on_own_thread;
use crate::infra::connect::{Connections, read_secret};
use crate::infra::git::{Advertised, Credentials, DEFAULT_BRANCH_REF, Mirror, Remote};
use crate::model::config::{Config, RepositoryConfig, without_credentials};
use crate::model::source::FetchedTree;
use crate::repo::intake::Fetcher;

/// The length of the shortest reference that is tried as an abbreviated commit id.
const MIN_COMMIT_ID_LENGTH: usize = 7;

/// A request by one project for a revision of an external repository.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ExternalRef {
    pub url: String,
    /// A branch, tag or commit id. `None` means the repository's default branch.
    reference: Option<String>,
    /// The project that asks, which decides the credentials.
    project: String,
}

impl ExternalRef {
    /// Returns the name of the mirror's ref that keeps the commit of the last fetch.
    fn mirror_ref(&self) -> String {
        format!("others/{}", Digest::of(&(&self.url, &self.reference)).short())
    }

    /// Returns the commit of the last fetch, by this process or an earlier one.
    fn stored_commit(&self, mirror: &Mirror) -> Option<CommitId> {
        mirror.resolve(&format!("refs/trueup/{}", self.mirror_ref()))
    }
}

/// The commit, or the error, that each request led to.
pub(super) type ExternalHeads = BTreeMap<ExternalRef, Result<CommitId>>;

/// Reads the credentials that the config file gives for a repository.
pub(super) fn read_credentials(access: &RepositoryConfig) -> Result<Credentials> {
    let token = access.token.as_ref().map(read_secret).transpose()?;
    let ssh_key = access.ssh_key.as_ref().map(read_secret).transpose()?;
    Ok(Credentials {
        username: access.username.clone(),
        token,
        ssh_key,
    })
}

/// When an external repository is fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FetchPolicy {
    /// Fetch every branch and tag that is asked for, and store where it points.
    Always,
    /// Use the commit of the last fetch.
    Never,
    /// Use the commit of the last fetch if there is one. Otherwise fetch, but do not store where the reference points.
    IfMissing,
}

/// Looks up external repositories for one intake, each reference at most once.
///
/// They are fetched into the same mirror as the main repository, so that any file can be read by its blob id alone.
pub struct ExternalRepositories<'a> {
    config: &'a Config,
    mirror: &'a Mirror,
    policy: FetchPolicy,
    /// The daemon's fetches, which a lookup uses in place of waiting for a server itself.
    background: Option<&'a BackgroundFetches>,
    heads: RefCell<ExternalHeads>,
}

impl<'a> ExternalRepositories<'a> {
    pub fn new(config: &'a Config, mirror: &'a Mirror, policy: FetchPolicy) -> Self {
        Self {
            config,
            mirror,
            policy,
            background: None,
            heads: RefCell::default(),
        }
    }

    pub fn with_background(self, background: Option<&'a BackgroundFetches>) -> Self {
        Self { background, ..self }
    }

    /// Returns the result of every lookup that was made.
    pub(super) fn into_heads(self) -> ExternalHeads {
        self.heads.into_inner()
    }

    /// Returns the commits that the lookups have found so far.
    pub(super) fn commits(&self) -> Vec<CommitId> {
        self.heads.borrow().values().flatten().cloned().collect()
    }

    /// Repeats the lookups of an earlier intake, and returns whether all of them give the same result.
    pub(super) fn are_unchanged_since(&self, earlier: &ExternalHeads) -> bool {
        earlier
            .iter()
            .all(|(request, head)| self.head(&request.url, request.reference.as_deref(), &request.project) == *head)
    }

    fn head(&self, url: &str, reference: Option<&str>, project: &str) -> Result<CommitId> {
        let request = ExternalRef {
            url: url.to_owned(),
            reference: reference.map(str::to_owned),
            project: project.to_owned(),
        };
        self.heads
            .borrow_mut()
            .entry(request)
            .or_insert_with_key(|request| self.look_up(request))
            .clone()
    }

    pub(super) fn look_up(&self, request: &ExternalRef) -> Result<CommitId> {
        let url = request.url.as_str();
        let reference = request.reference.as_deref();
        let access = self.config.repository_access(url, &request.project)?;
        let stored = request.stored_commit(self.mirror);
        if let Some(background) = self.background {
            if self.policy == FetchPolicy::Always {
                return background.head(request);
            }
            // A preview must not wait for a server that the daemon has not been able to fetch from.
            if stored.is_none()
                && let Some(error) = background.problem_with(request)
            {
                return Err(error);
            }
        }
        let commit = if !self.should_fetch(reference, stored.as_ref()) {
            stored.clone()
        } else if url.starts_with("oci://") {
            self.fetch_artifact(request, stored.as_ref())?
        } else {
            let remote = Remote {
                url,
                credentials: read_credentials(&access)?,
            };
            self.fetch(&remote, reference)?
        };
        let commit = commit.ok_or_else(|| missing_reference(url, reference))?;
        if self.policy == FetchPolicy::IfMissing {
            return Ok(commit);
        }
        // Keep a commit that a force-push has replaced, because an environment may still run its files.
        if let Some(replaced) = stored
            && !self.mirror.descends_from(&commit, &replaced)
        {
            self.mirror.pin(&replaced)?;
        }
        self.mirror.set_ref(&request.mirror_ref(), &commit)?;
        Ok(commit)
    }

    fn should_fetch(&self, reference: Option<&str>, stored: Option<&CommitId>) -> bool {
        match (self.policy, stored) {
            (FetchPolicy::Never, _) | (FetchPolicy::IfMissing, Some(_)) => false,
            (FetchPolicy::Always | FetchPolicy::IfMissing, None) => true,
            // Unlike a branch, a commit id never moves, so one fetch is enough.
            (FetchPolicy::Always, Some(stored)) => !as_commit_id(reference).is_some_and(|id| stored.0.starts_with(id)),
        }
    }

    /// Fetches an OCI artifact unless it is the stored one, and keeps it in the mirror as a commit.
    fn fetch_artifact(&self, request: &ExternalRef, stored: Option<&CommitId>) -> Result<Option<CommitId>> {
        let known_digest = stored.and_then(|commit| Some(self.mirror.summary(commit)?.subject));
        let connections = Connections::new(Arc::new(self.config.clone()));
        let download = connections.download_artifact(
            &request.url,
            request.reference.as_deref().unwrap_or("latest"),
            known_digest.as_deref(),
            &request.project,
            &self.config.limits,
        );
        match block_on_own_thread(download)?? {
            Some(artifact) => self.mirror.commit_artifact(&artifact).map(Some),
            None => Ok(stored.cloned()),
        }
    }

    /// Fetches a branch or tag. If there is none with that name, the name is tried as a commit id.
    fn fetch(&self, remote: &Remote<'_>, reference: Option<&str>) -> Result<Option<CommitId>> {
        let name = reference.unwrap_or(DEFAULT_BRANCH_REF).to_owned();
        if let Some(known_heads) = self.mirror.poll(remote, true, &[name]) {
            return Ok(known_heads.into_values().next());
        }
        let choose_reference = |advertised: &Advertised| {
            let name = reference.or(advertised.default_branch.as_deref());
            name.map(str::to_owned).into_iter().collect()
        };
        let head = self.mirror.fetch(remote, true, choose_reference)?.into_values().next();
        match (head, as_commit_id(reference)) {
            (None, Some(id)) => self.fetch_commit(remote, id),
            (head, _) => Ok(head),
        }
    }

    /// Fetches every branch and tag, and returns the commit with this id if one of them leads to it.
    ///
    /// It is not enough that the mirror has the commit, because the mirror also contains other repositories.
    fn fetch_commit(&self, remote: &Remote<'_>, id: &str) -> Result<Option<CommitId>> {
        let heads = self.mirror.fetch(remote, true, Advertised::names)?;
        let is_reachable = |commit: &CommitId| heads.values().any(|head| self.mirror.descends_from(head, commit));
        Ok(self.mirror.resolve(id).filter(is_reachable))
    }
}

impl Fetcher for ExternalRepositories<'_> {
    fn tree(&self, url: &str, reference: Option<&str>, project: &str) -> Result<Option<FetchedTree>> {
        let commit = self.head(url, reference, project)?;
        let tree = Arc::new(self.mirror.tree(&commit)?);
        Ok(Some(FetchedTree { commit, tree }))
    }
}

/// Returns the reference if it looks like a commit id.
fn as_commit_id(reference: Option<&str>) -> Option<&str> {
    reference.filter(|name| name.len() >= MIN_COMMIT_ID_LENGTH && name.chars().all(|c| c.is_ascii_hexdigit()))
}

fn missing_reference(url: &str, reference: Option<&str>) -> Diagnostic {
    let message = format!(
        "{} has no branch or tag `{}`",
        without_credentials(url),
        reference.unwrap_or("HEAD")
    );
    Diagnostic::error(Code::MissingBranch, message).help("correct `repositoryOptions.branch`, or push it")
}
