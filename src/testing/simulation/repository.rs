//! Writes a story's commits to a real Git repository.

use std::path::Path;

use git2::{FileMode, Oid, Signature, Time};

use super::declared::{Declared, STAGES, files};
use super::history::History;

pub struct Repository {
    git: git2::Repository,
    pub is_reachable: bool,
    commits: Vec<Oid>,
    /// The commit that a fetch would find on each stage's branch.
    pub heads: [Option<usize>; 2],
}

impl Repository {
    pub fn new(address: &Path) -> Self {
        let mut options = git2::RepositoryInitOptions::new();
        options.bare(true).external_template(false).initial_head(STAGES[1]);
        let git = git2::Repository::init_opts(address, &options).unwrap();
        Self {
            git,
            is_reachable: true,
            commits: Vec::new(),
            heads: [None; 2],
        }
    }

    /// Runs `fetch`. During an outage the repository is moved away only while `fetch` runs, so that people can still
    /// push.
    pub fn offer<T>(&self, fetch: impl FnOnce() -> T) -> T {
        if self.is_reachable {
            return fetch();
        }
        let here = self.git.path();
        let away = here.with_extension("away");
        std::fs::rename(here, &away).unwrap();
        let fetched = fetch();
        std::fs::rename(away, here).unwrap();
        fetched
    }

    pub fn push(&mut self, history: &History, stage: usize, commit: usize) {
        while self.commits.len() <= commit {
            let number = self.commits.len();
            let git = &self.git;
            let next = &history.0[number];
            let who = Signature::new("a", "a@example.invalid", &Time::new(number as i64, 0)).unwrap();
            let parents: Vec<_> = next
                .parents
                .iter()
                .map(|at| git.find_commit(self.commits[*at]).unwrap())
                .collect();
            let tree = git.find_tree(self.tree(&next.declared)).unwrap();
            self.commits.push(
                git.commit(None, &who, &who, "edit", &tree, &Vec::from_iter(&parents))
                    .unwrap(),
            );
        }
        self.git
            .reference(&branch(stage), self.commits[commit], true, "")
            .unwrap();
        self.heads[stage] = Some(commit);
    }

    pub fn delete_branch(&mut self, stage: usize) {
        if self.heads[stage].take().is_some() {
            self.git.find_reference(&branch(stage)).unwrap().delete().unwrap();
        }
    }

    fn tree(&self, declared: &Declared) -> Oid {
        let mut top = self.git.treebuilder(None).unwrap();
        for (folder, files) in files(declared) {
            let mut own = self.git.treebuilder(None).unwrap();
            for (name, text) in files {
                let builder = if folder.is_empty() { &mut top } else { &mut own };
                builder
                    .insert(name, self.git.blob(text.as_bytes()).unwrap(), FileMode::Blob.into())
                    .unwrap();
            }
            if !folder.is_empty() {
                top.insert(folder, own.write().unwrap(), FileMode::Tree.into()).unwrap();
            }
        }
        top.write().unwrap()
    }
}

fn branch(stage: usize) -> String {
    format!("refs/heads/{}", STAGES[stage])
}
