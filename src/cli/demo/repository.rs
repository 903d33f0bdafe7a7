//! The bare repository that the stand-in forge hosts, and the working tree's pushes to it.

use std::path::{Path, PathBuf};

use git2::build::CheckoutBuilder;
use git2::{Oid, Repository, RepositoryInitOptions, Signature};

use crate::base::{Code, Diagnostic};

pub const TRUNK: &str = "main";
const TRUNK_REF: &str = "refs/heads/main";

type GitResult<T> = Result<T, git2::Error>;

/// The repository that the daemon follows. It is bare, because libgit2 cannot push to any other local repository.
#[derive(Clone)]
pub struct Origin {
    path: PathBuf,
}

impl Origin {
    /// Makes the repository, and sets it as the `origin` of `working_tree`.
    pub fn create(path: &Path, working_tree: &Path) -> GitResult<Self> {
        Repository::init_opts(path, RepositoryInitOptions::new().bare(true).initial_head(TRUNK))?;
        let origin = Self {
            path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()),
        };
        let clone = Repository::open(working_tree)?;
        clone.remote("origin", &origin.path.to_string_lossy())?;
        let mut config = clone.config()?;
        config.set_str("branch.main.remote", "origin")?;
        config.set_str("branch.main.merge", TRUNK_REF)?;
        push(working_tree, TRUNK)?;
        Ok(origin)
    }

    pub fn head_of(&self, branch: &str) -> GitResult<Oid> {
        Repository::open_bare(&self.path)?.refname_to_id(&format!("refs/heads/{branch}"))
    }

    /// Sets the ref from which the daemon fetches a pull request.
    pub fn set_pull_ref(&self, number: usize, head: Oid) -> GitResult<()> {
        Repository::open_bare(&self.path)?.reference(&format!("refs/pull/{number}/head"), head, true, "")?;
        Ok(())
    }

    /// Merges a commit into the trunk, and returns the merge commit. Fails if they conflict.
    pub fn merge(&self, head: Oid, message: &str) -> GitResult<Oid> {
        let repository = Repository::open_bare(&self.path)?;
        let trunk = repository.find_commit(self.head_of(TRUNK)?)?;
        let head = repository.find_commit(head)?;
        let mut index = repository.merge_commits(&trunk, &head, None)?;
        let tree = repository.find_tree(index.write_tree_to(&repository)?)?;
        let author = Signature::now("stand-in forge", "demo@example.invalid")?;
        repository.commit(Some(TRUNK_REF), &author, &author, message, &tree, &[&trunk, &head])
    }
}

pub fn push(working_tree: &Path, branch: &str) -> GitResult<()> {
    let clone = Repository::open(working_tree)?;
    let mut remote = clone.find_remote("origin")?;
    remote.push(&[format!("refs/heads/{branch}:refs/heads/{branch}")], None)
}

/// Switches the working tree to the trunk as `origin` has it.
pub fn pull_trunk(working_tree: &Path) -> GitResult<()> {
    let clone = Repository::open(working_tree)?;
    clone.find_remote("origin")?.fetch(&[TRUNK], None, None)?;
    let head = clone.refname_to_id("refs/remotes/origin/main")?;
    clone.checkout_tree(&clone.find_object(head, None)?, Some(CheckoutBuilder::new().force()))?;
    clone.reference(TRUNK_REF, head, true, "pull")?;
    clone.set_head(TRUNK_REF)
}

pub fn git_failed(error: git2::Error) -> Diagnostic {
    Diagnostic::error(Code::Git, format!("the demo's repository failed: {}", error.message()))
        .help("run it with `--dir DIR` to keep its files")
}
