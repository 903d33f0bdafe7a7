//! Commits and merges in a working tree, for the demo, which must not need the `git` program.

use std::path::Path;

use git2::build::CheckoutBuilder;
use git2::{IndexAddOption, Repository, RepositoryInitOptions, Signature};

use super::failed;
use crate::base::Result;

pub struct Author(Repository);

impl Author {
    pub fn init(path: &Path) -> Result<Self> {
        Repository::init_opts(path, RepositoryInitOptions::new().initial_head("main"))
            .map(Self)
            .map_err(failed("make a repository"))
    }

    pub fn open(path: &Path) -> Result<Self> {
        Repository::open(path).map(Self).map_err(failed("open the repository"))
    }

    /// Commits the whole working tree to the current branch.
    pub fn commit(&self, message: &str) -> Result<()> {
        self.commit_with(message, None).map_err(failed("commit"))
    }

    /// Starts a branch at the current commit, and switches to it.
    pub fn branch(&self, name: &str) -> Result<()> {
        let made = self.0.head().and_then(|head| self.0.branch(name, &head.peel_to_commit()?, true).map(drop));
        made.and_then(|()| self.0.set_head(&format!("refs/heads/{name}"))).map_err(failed("make a branch"))
    }

    /// Merges the current branch into `trunk`, which must not have moved since, and switches to that.
    pub fn merge_into(&self, trunk: &str, message: &str) -> Result<()> {
        let merge = || {
            let tip = self.0.head()?.peel_to_commit()?;
            self.0.set_head(&format!("refs/heads/{trunk}"))?;
            self.commit_with(message, Some(&tip))?;
            self.0.checkout_head(Some(CheckoutBuilder::new().force()))
        };
        merge().map_err(failed("merge"))
    }

    fn commit_with(&self, message: &str, merged: Option<&git2::Commit<'_>>) -> Result<(), git2::Error> {
        let mut index = self.0.index()?;
        index.add_all(["*"], IndexAddOption::FORCE, None)?;
        index.write()?;
        let tree = self.0.find_tree(index.write_tree()?)?;
        let head = self.0.head().and_then(|head| head.peel_to_commit()).ok();
        let parents: Vec<&git2::Commit<'_>> = head.iter().chain(merged).collect();
        let who = Signature::now("trueup demo", "demo@example.invalid")?;
        self.0.commit(Some("HEAD"), &who, &who, message, &tree, &parents).map(drop)
    }
}
