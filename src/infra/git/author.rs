//! Commits and merges in a working tree. The demo uses this, because it must work without the `git` program.

use std::path::Path;

use git2::build::CheckoutBuilder;
use git2::{Commit, IndexAddOption, Repository, RepositoryInitOptions, Signature};

use super::failed;
use crate::base::Result;

/// Makes commits in a repository as the demo's user.
pub struct Author {
    repository: Repository,
}

impl Author {
    pub fn init(path: &Path) -> Result<Self> {
        let repository = Repository::init_opts(path, RepositoryInitOptions::new().initial_head("main"))
            .map_err(failed("make a repository"))?;
        Ok(Self { repository })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let repository = Repository::open(path).map_err(failed("open the repository"))?;
        Ok(Self { repository })
    }

    /// Commits the whole working tree to the current branch.
    pub fn commit(&self, message: &str) -> Result<()> {
        self.commit_working_tree(message, None).map_err(failed("commit"))
    }

    /// Starts a branch at the current commit, and switches to it.
    pub fn branch(&self, name: &str) -> Result<()> {
        let failed = failed("make a branch");
        let head = self.head_commit().map_err(&failed)?;
        self.repository.branch(name, &head, true).map_err(&failed)?;
        self.switch_to(name).map_err(&failed)
    }

    /// Merges the current branch into `trunk`, and switches to `trunk`. `trunk` must not have moved since the branch
    /// began.
    pub fn merge_into(&self, trunk: &str, message: &str) -> Result<()> {
        let failed = failed("merge");
        let merged = self.head_commit().map_err(&failed)?;
        self.switch_to(trunk).map_err(&failed)?;
        self.commit_working_tree(message, Some(&merged)).map_err(&failed)?;
        self.repository
            .checkout_head(Some(CheckoutBuilder::new().force()))
            .map_err(&failed)
    }

    fn head_commit(&self) -> Result<Commit<'_>, git2::Error> {
        self.repository.head()?.peel_to_commit()
    }

    /// Moves `HEAD`, and leaves the working tree as it is.
    fn switch_to(&self, branch: &str) -> Result<(), git2::Error> {
        self.repository.set_head(&format!("refs/heads/{branch}"))
    }

    fn commit_working_tree(&self, message: &str, second_parent: Option<&Commit<'_>>) -> Result<(), git2::Error> {
        let mut index = self.repository.index()?;
        index.add_all(["*"], IndexAddOption::FORCE, None)?;
        index.write()?;
        let tree = self.repository.find_tree(index.write_tree()?)?;
        // The first commit of a repository has no parent.
        let head = self.head_commit().ok();
        let parents: Vec<&Commit<'_>> = head.iter().chain(second_parent).collect();
        let author = Signature::now("trueup demo", "demo@example.invalid")?;
        self.repository
            .commit(Some("HEAD"), &author, &author, message, &tree, &parents)?;
        Ok(())
    }
}
