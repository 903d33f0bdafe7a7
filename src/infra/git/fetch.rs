//! Fetches branches and tags from a remote repository into the mirror.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};

use git2::{AutotagOption, Direction, FetchOptions, Oid, RemoteConnection, RemoteHead};

use super::remote::{Remote, RemoteSession, local_path, proxy_options};
use super::{Mirror, commit_id, list_refs};
use crate::base::{Code, CommitId, Diagnostic, Result, locked};

/// The name by which [`Mirror::poll`] is asked for the default branch.
pub const DEFAULT_BRANCH_REF: &str = "HEAD";

const BRANCH_PREFIX: &str = "refs/heads/";
const TAG_PREFIX: &str = "refs/tags/";

/// A remote lists the commit behind an annotated tag under the tag's name with this suffix.
const PEELED_SUFFIX: &str = "^{}";

/// A remote with more refs than this is asked for single refs where possible. For one with fewer, the whole list costs
/// little, and a second request for each new commit would cost more.
const MANY_REFS: usize = 200;

/// The refs that a remote offers.
pub struct Advertised {
    pub default_branch: Option<String>,
    refs: BTreeMap<String, Oid>,
}

struct RemoteRef {
    full_name: String,
    commit: Oid,
}

impl Advertised {
    fn read(connection: &RemoteConnection<'_, '_, '_>) -> Result<Self, git2::Error> {
        let default_branch = default_branch(connection);
        let mut refs = BTreeMap::new();
        for head in connection.list()? {
            if let Some(name) = ref_name(head) {
                refs.insert(name, head.oid());
            }
        }
        Ok(Self { default_branch, refs })
    }

    pub fn has_branch(&self, name: &str) -> bool {
        self.find_branch_or_ref(name).is_some()
    }

    /// Returns the head of each branch. Shorter names come first, because long-lived branches tend to have them.
    pub fn branch_heads(&self) -> Vec<CommitId> {
        let mut branches: Vec<_> = self
            .refs
            .iter()
            .filter(|(name, _)| name.starts_with(BRANCH_PREFIX))
            .collect();
        branches.sort_by_key(|(name, _)| name.len());
        branches.into_iter().map(|(_, id)| commit_id(*id)).collect()
    }

    /// Returns the short names of the branches and tags.
    pub fn names(&self) -> Vec<String> {
        self.refs
            .keys()
            .filter_map(|name| name.strip_prefix(BRANCH_PREFIX).or(name.strip_prefix(TAG_PREFIX)))
            .filter(|name| !name.ends_with(PEELED_SUFFIX))
            .map(str::to_owned)
            .collect()
    }

    fn find_branch_or_ref(&self, name: &str) -> Option<RemoteRef> {
        if name.starts_with("refs/") {
            self.find_ref(name.to_owned())
        } else {
            self.find_ref(format!("{BRANCH_PREFIX}{name}"))
        }
    }

    fn find_branch_or_tag(&self, name: &str) -> Option<RemoteRef> {
        if let Some(branch) = self.find_ref(format!("{BRANCH_PREFIX}{name}")) {
            return Some(branch);
        }
        let full_name = format!("{TAG_PREFIX}{name}");
        match self.refs.get(&format!("{full_name}{PEELED_SUFFIX}")) {
            Some(&commit) => Some(RemoteRef { full_name, commit }),
            None => self.find_ref(full_name),
        }
    }

    fn find_ref(&self, full_name: String) -> Option<RemoteRef> {
        let commit = *self.refs.get(&full_name)?;
        Some(RemoteRef { full_name, commit })
    }
}

impl Mirror {
    /// Returns what [`Mirror::fetch`] would for `names`, if all of them exist and the mirror has their commits already.
    /// Finding that out costs little however many refs the remote has. `None` means that a fetch is needed.
    pub fn poll(&self, remote: &Remote<'_>, allow_tags: bool, names: &[String]) -> Option<BTreeMap<String, CommitId>> {
        if names.is_empty() || !locked(&self.remotes_with_many_refs).contains(remote.url) {
            return None;
        }
        let full_names_of = |name: &String| {
            if name == DEFAULT_BRANCH_REF || (!allow_tags && name.starts_with("refs/")) {
                vec![name.clone()]
            } else if allow_tags {
                vec![format!("{BRANCH_PREFIX}{name}"), format!("{TAG_PREFIX}{name}")]
            } else {
                vec![format!("{BRANCH_PREFIX}{name}")]
            }
        };
        let all_full_names: Vec<String> = names.iter().flat_map(full_names_of).collect();
        let listed = list_refs::commits_of(remote, &all_full_names)?;
        let mut commits = BTreeMap::new();
        for name in names {
            let id = full_names_of(name).iter().find_map(|full_name| listed.get(full_name))?;
            commits.insert(name.clone(), commit_id(*id));
        }
        commits
            .values()
            .all(|commit| self.has_commit(commit))
            .then_some(commits)
    }

    /// Downloads what `choose` names, and returns the commit of each name that exists. No ref is written, so the caller
    /// must keep the commits with `set_ref`.
    ///
    /// With `allow_tags`, a name is a branch or a tag. Without it, a name is a branch or a full ref.
    pub fn fetch(
        &self,
        remote: &Remote<'_>,
        allow_tags: bool,
        choose: impl FnOnce(&Advertised) -> Vec<String>,
    ) -> Result<BTreeMap<String, CommitId>> {
        if let Some(path) = local_path(remote.url)
            && !path.is_dir()
        {
            let message = format!("there is no folder {}", path.display());
            return Err(Diagnostic::error(Code::FetchFailed, message).help("give a Git repository's path or URL"));
        }
        // After a failure, the remote is not asked in two ways, each of which may wait for its timeout.
        locked(&self.remotes_with_many_refs).remove(remote.url);
        let repository = self.open_handle()?;
        let session = RemoteSession::new(remote);
        let explain = |error: git2::Error| session.explain(&error);
        let mut origin = repository.remote_anonymous(remote.url).map_err(explain)?;
        let mut connection = origin
            .connect_auth(Direction::Fetch, Some(session.callbacks()), Some(proxy_options()))
            .map_err(explain)?;

        let advertised = Advertised::read(&connection).map_err(explain)?;
        if advertised.refs.len() > MANY_REFS {
            locked(&self.remotes_with_many_refs).insert(remote.url.to_owned());
        }
        let mut chosen = BTreeMap::new();
        for name in choose(&advertised) {
            let found = if allow_tags {
                advertised.find_branch_or_tag(&name)
            } else {
                advertised.find_branch_or_ref(&name)
            };
            if let Some(found) = found {
                chosen.insert(name, found);
            }
        }

        let missing: Vec<&str> = chosen
            .values()
            .filter(|found| repository.find_commit(found.commit).is_err())
            .map(|found| found.full_name.as_str())
            .collect();
        if !missing.is_empty() {
            download(connection.remote(), &session, &missing).map_err(explain)?;
        }

        let mut commits = BTreeMap::new();
        for (name, found) in chosen {
            repository.find_commit(found.commit).map_err(explain)?;
            commits.insert(name, commit_id(found.commit));
        }
        Ok(commits)
    }
}

fn download(origin: &mut git2::Remote<'_>, session: &RemoteSession<'_>, refs: &[&str]) -> Result<(), git2::Error> {
    session.allow_another_login();
    let mut options = FetchOptions::new();
    options
        .remote_callbacks(session.callbacks())
        .proxy_options(proxy_options())
        .download_tags(AutotagOption::None);
    origin.download(refs, Some(&mut options))
}

fn default_branch(connection: &RemoteConnection<'_, '_, '_>) -> Option<String> {
    let full_name = connection.default_branch().ok()?;
    let name = full_name.as_str().ok()?.strip_prefix(BRANCH_PREFIX)?;
    Some(name.to_owned())
}

/// Returns a ref's name, or `None` if the name is not UTF-8. git2 panics on such a name, and anyone who can push could
/// create one.
fn ref_name(head: &RemoteHead<'_>) -> Option<String> {
    panic::catch_unwind(AssertUnwindSafe(|| head.name().to_owned())).ok()
}
