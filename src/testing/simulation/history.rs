//! Stores a story's commits as plain data.

use std::collections::BTreeSet;

use super::declared::Declared;

pub struct Commit {
    pub parents: Vec<usize>,
    pub declared: Declared,
}

/// The commits of a story. Each commit comes after its parents, and all descend from the first commit.
#[derive(Default)]
pub struct History(pub Vec<Commit>);

impl History {
    pub fn add(&mut self, parents: Vec<usize>, declared: Declared) -> usize {
        self.0.push(Commit { parents, declared });
        self.0.len() - 1
    }

    /// Returns the commit and all of its ancestors.
    pub fn ancestors(&self, commit: usize) -> BTreeSet<usize> {
        let mut found = BTreeSet::from([commit]);
        for at in (0..=commit).rev() {
            if found.contains(&at) {
                found.extend(&self.0[at].parents);
            }
        }
        found
    }

    /// Merges two commits file by file. Where both sides changed a file, `theirs` wins.
    pub fn merged(&self, ours: usize, theirs: usize) -> Declared {
        let base = *self
            .ancestors(ours)
            .intersection(&self.ancestors(theirs))
            .last()
            .unwrap();
        let [base, ours, theirs] = [base, ours, theirs].map(|commit| &self.0[commit].declared);
        let chosen = ours.keys().chain(theirs.keys()).filter_map(|name| {
            let side = if theirs.get(name) == base.get(name) {
                ours
            } else {
                theirs
            };
            Some((name.clone(), side.get(name)?.clone()))
        });
        chosen.collect()
    }
}
