//! Works out which Environments each one must wait for.
//!
//! The originals form a tree, in which a parent deploys the objects of its children. The Environments are flat, and a
//! draft that only groups others has none, so the order that the tree implied is spelt out.

use std::collections::BTreeSet;

use super::Draft;

/// Replaces each draft's dependencies by the drafts with an Environment that stand for them.
pub fn resolve_dependencies(drafts: &mut [Draft]) {
    let wanted: Vec<BTreeSet<usize>> = (0..drafts.len()).map(|index| prerequisites(drafts, index)).collect();
    for draft in drafts.iter_mut() {
        draft.depends_on.clear();
    }
    for (index, others) in wanted.into_iter().enumerate() {
        if drafts[index].resources.is_empty() {
            continue;
        }
        for other in others.into_iter().filter(|other| *other != index) {
            if leads_to(drafts, other, index) {
                let note = format!("it does not wait for {}, which waits for it", drafts[other].from);
                drafts[index].notes.remark(note);
            } else {
                drafts[index].depends_on.push(other);
            }
        }
    }
}

fn prerequisites(drafts: &[Draft], index: usize) -> BTreeSet<usize> {
    let mut search = Search {
        drafts,
        found: BTreeSet::new(),
        visited: BTreeSet::new(),
    };
    search.add_what_precedes(index);
    search.found
}

struct Search<'a> {
    drafts: &'a [Draft],
    found: BTreeSet<usize>,
    visited: BTreeSet<usize>,
}

impl Search<'_> {
    /// Adds what must be ready before a draft's objects are deployed.
    fn add_what_precedes(&mut self, index: usize) {
        if !self.visited.insert(index) {
            return;
        }
        let draft = &self.drafts[index];
        for dependency in &draft.depends_on {
            self.add_with_children(*dependency);
        }
        let Some(parent) = draft.parent else { return };
        // The objects of a parent that waits may need the child to become ready, so the child cannot wait for them.
        let may_need_child = self.drafts[parent].waits_for_children && !self.drafts[parent].is_ready_alone;
        if self.drafts[parent].resources.is_empty() || may_need_child {
            self.add_what_precedes(parent);
        } else {
            self.found.insert(parent);
        }
    }

    /// Adds what must be ready for a draft's original to count as ready.
    fn add_with_children(&mut self, index: usize) {
        let drafts = self.drafts;
        if drafts[index].resources.is_empty() {
            self.add_what_precedes(index);
        } else {
            self.found.insert(index);
        }
        if drafts[index].waits_for_children {
            for child in (0..drafts.len()).filter(|child| drafts[*child].parent == Some(index)) {
                self.add_with_children(child);
            }
        }
    }
}

fn leads_to(drafts: &[Draft], start: usize, goal: usize) -> bool {
    let mut pending = vec![start];
    let mut visited = BTreeSet::new();
    while let Some(index) = pending.pop() {
        if visited.insert(index) {
            pending.extend(&drafts[index].depends_on);
        }
    }
    visited.contains(&goal)
}
