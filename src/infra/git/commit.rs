//! Makes trueup's own commits in the mirror, without a working tree or a ref, and pushes them.

use git2::build::TreeUpdateBuilder;
use git2::{FileMode, Oid, PushOptions, Repository, Signature};

use super::remote::{Remote, RemoteSession, proxy_options};
use super::{MODE_EXECUTABLE_BIT, Mirror, blob_id, commit_id, failed, oid};
use crate::base::{BlobId, Code, CommitId, Diagnostic, DigestKey, RepoPath, Result};
use crate::infra::connect::Artifact;

/// The committer's address by which trueup recognizes its own commits.
const OWN_EMAIL: &str = "trueup@noreply.invalid";

/// The start of the line in a commit's message that shows that this state folder's daemon has made the commit.
const SEAL_TRAILER: &str = "Trueup-Seal: ";

/// A change to one file.
#[derive(Clone)]
pub struct Rewrite {
    pub path: RepoPath,
    /// The content that the file must have before, or `None` for a new file.
    pub old: Option<BlobId>,
    /// The new content, or `None` to delete the file.
    pub new: Option<Vec<u8>>,
}

impl Mirror {
    /// Stores an artifact as a commit with no parent, whose subject is the artifact's digest. The same artifact always
    /// gives the same commit.
    pub fn commit_artifact(&self, artifact: &Artifact) -> Result<CommitId> {
        let failed = failed("store an artifact");
        let repository = self.open_handle()?;
        let mut update = TreeUpdateBuilder::new();
        for file in &artifact.files {
            let mode = if file.is_executable {
                FileMode::BlobExecutable
            } else {
                FileMode::Blob
            };
            update.upsert(
                file.path.as_str(),
                repository.blob(&file.content).map_err(&failed)?,
                mode,
            );
        }
        let empty_root = repository.treebuilder(None).and_then(|builder| builder.write());
        let empty_tree = repository.find_tree(empty_root.map_err(&failed)?).map_err(&failed)?;
        let root = update.create_updated(&repository, &empty_tree).map_err(&failed)?;
        let tree = repository.find_tree(root).map_err(&failed)?;
        let author = Signature::new("trueup", OWN_EMAIL, &git2::Time::new(0, 0)).map_err(&failed)?;
        let id = repository.commit(None, &author, &author, &artifact.digest, &tree, &[]);
        Ok(commit_id(id.map_err(&failed)?))
    }

    /// Makes a commit on top of `parent` that applies `rewrites`, and seals it with `key`.
    pub fn commit(&self, parent: &CommitId, rewrites: &[Rewrite], message: &str, key: &DigestKey) -> Result<CommitId> {
        let failed = failed("commit");
        let repository = self.reader();
        let parent = repository.find_commit(oid(parent)?).map_err(&failed)?;
        let old_tree = parent.tree().map_err(&failed)?;
        let mut update = TreeUpdateBuilder::new();
        for rewrite in rewrites {
            let mode = mode_of_rewritten_file(&old_tree, rewrite)?;
            match &rewrite.new {
                Some(content) => update.upsert(rewrite.path.as_str(), repository.blob(content).map_err(&failed)?, mode),
                None => update.remove(rewrite.path.as_str()),
            };
        }
        let new_root = update.create_updated(&repository, &old_tree).map_err(&failed)?;
        let new_tree = repository.find_tree(new_root).map_err(&failed)?;
        let author = Signature::now("trueup", OWN_EMAIL).map_err(&failed)?;
        let message = format!("{}\n\n{}\n", message.trim_end(), seal(key, parent.id(), new_root));
        let id = repository
            .commit(None, &author, &author, &message, &new_tree, &[&parent])
            .map_err(&failed)?;
        Ok(commit_id(id))
    }

    /// Returns whether a commit was made by [`Self::commit`] with this key. Anyone can copy a committer's name, but a
    /// seal fits only the parent and the files that it was made for.
    pub fn is_sealed(&self, commit: &CommitId, key: &DigestKey) -> bool {
        let repository = self.reader();
        let Some(commit) = oid(commit).ok().and_then(|id| repository.find_commit(id).ok()) else {
            return false;
        };
        match Vec::from_iter(commit.parent_ids())[..] {
            [parent] => String::from_utf8_lossy(commit.message_bytes()).contains(&seal(key, parent, commit.tree_id())),
            _ => false,
        }
    }

    /// Force-pushes `commit` to `branch`, but only if the branch is new or its head is one of trueup's own commits.
    pub fn push(&self, remote: &Remote<'_>, commit: &CommitId, branch: &str) -> Result<()> {
        self.push_if(remote, commit, branch, &may_overwrite)
    }

    /// Pushes `commit` to `branch`, but only if the branch is still at `parent`.
    pub fn push_onto(&self, remote: &Remote<'_>, commit: &CommitId, parent: &CommitId, branch: &str) -> Result<()> {
        let parent = oid(parent)?;
        self.push_if(remote, commit, branch, &|_, remote_head| remote_head == parent)
    }

    fn push_if(&self, remote: &Remote<'_>, commit: &CommitId, branch: &str, may_replace: HeadCheck<'_>) -> Result<()> {
        let repository = self.open_handle()?;
        let session = RemoteSession::new(remote);
        let refspec = format!("+{commit}:refs/heads/{branch}");
        push_refspec(&repository, remote.url, &session, &refspec, may_replace).map_err(|error| {
            let message = session
                .explain(&error)
                .message
                .replacen("fetch", &format!("push `{branch}` to"), 1);
            Diagnostic::error(Code::PushFailed, message)
                .help("the source's token or key must be allowed to write that branch")
        })
    }
}

/// Decides whether a push may replace the head that the remote branch has.
type HeadCheck<'a> = &'a dyn Fn(&Repository, Oid) -> bool;

fn seal(key: &DigestKey, parent: Oid, tree: Oid) -> String {
    let digest = key.digest(&(SEAL_TRAILER, parent.to_string(), tree.to_string()));
    format!("{SEAL_TRAILER}{digest}")
}

/// Returns the mode that the file keeps. Fails unless the tree has the expected content at exactly that path.
fn mode_of_rewritten_file(tree: &git2::Tree<'_>, rewrite: &Rewrite) -> Result<FileMode> {
    match tree.get_path(rewrite.path.as_str().as_ref()) {
        Err(_) if rewrite.old.is_none() => Ok(FileMode::Blob),
        Ok(entry) if Some(blob_id(entry.id())) == rewrite.old => {
            let is_executable = entry.filemode() & MODE_EXECUTABLE_BIT != 0;
            Ok(if is_executable {
                FileMode::BlobExecutable
            } else {
                FileMode::Blob
            })
        }
        _ => {
            let message = format!("{} is reached through a symlink", rewrite.path);
            Err(Diagnostic::error(Code::Git, message).help("keep the spec in a plain file"))
        }
    }
}

fn push_refspec(
    repository: &Repository,
    url: &str,
    session: &RemoteSession<'_>,
    refspec: &str,
    may_replace: HeadCheck<'_>,
) -> Result<(), git2::Error> {
    let mut callbacks = session.callbacks();
    // libgit2 reports a ref that the server rejects only through this callback.
    callbacks.push_update_reference(|_, rejection| match rejection {
        Some(reason) => Err(git2::Error::from_str(reason)),
        None => Ok(()),
    });
    callbacks.push_negotiation(|updates| {
        if updates.iter().all(|update| may_replace(repository, update.src())) {
            Ok(())
        } else {
            Err(git2::Error::from_str("it has someone else's commit"))
        }
    });
    let mut options = PushOptions::new();
    options.remote_callbacks(callbacks).proxy_options(proxy_options());
    repository.remote_anonymous(url)?.push(&[refspec], Some(&mut options))
}

/// A `remote_head` of zero means that the branch does not exist yet.
fn may_overwrite(repository: &Repository, remote_head: Oid) -> bool {
    if remote_head.is_zero() {
        return true;
    }
    repository
        .find_commit(remote_head)
        .is_ok_and(|commit| commit.committer().email_bytes() == OWN_EMAIL.as_bytes())
}
