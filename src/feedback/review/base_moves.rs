//! Remembers what the recent moves of the stages' branches have touched, so that only the pull requests which they
//! affect are merged and read again.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Weak};

use crate::base::{CommitId, RepoPath, Tree};
use crate::infra::git::Mirror;
use crate::model::catalog::Branch;
use crate::model::resolve::Generation;
use crate::repo::intake::{Cache, Footprint, IntakeOutput, Side};

/// A preview that is more than this many moves old is made again.
const MOVES_KEPT: usize = 16;

#[derive(Default)]
pub struct BaseMoves {
    base: Option<Base>,
    /// The moves that have led to `base`, oldest first.
    moves: VecDeque<Move>,
}

/// The stages' branches, read in the same way as a pull request's merge.
struct Base {
    published: Weak<Generation>,
    generation: Generation,
    branches: Vec<Branch>,
}

struct Move {
    /// The generation that was published before the move.
    from: Weak<Generation>,
    footprint: Option<Footprint>,
}

/// What a pull request's merge touches.
pub struct MergeFootprint {
    pub footprint: Footprint,
    /// The newest commit that the head and the base share. With another one, the head would bring other changes.
    pub merge_base: CommitId,
}

impl BaseMoves {
    pub fn is_at(&self, published: &Arc<Generation>) -> bool {
        self.base
            .as_ref()
            .is_some_and(|base| base.published.as_ptr() == Arc::as_ptr(published))
    }

    pub fn base(&self) -> Option<Side<'_>> {
        let base = self.base.as_ref()?;
        Some(Side {
            generation: &base.generation,
            branches: &base.branches,
        })
    }

    /// Records the move to `published`. `loaded` is the result of the last intake with `cache`, which read its commits.
    pub fn advance(&mut self, published: &Arc<Generation>, loaded: IntakeOutput, cache: &Cache, mirror: &Mirror) {
        let after = Side {
            generation: &loaded.generation,
            branches: &loaded.branches,
        };
        if let Some(old) = &self.base
            && let Some(before) = self.base()
        {
            let paths = changed_paths(mirror, before.generation, after.generation);
            let footprint = paths.and_then(|paths| Footprint::of(before, after, paths, cache));
            let from = old.published.clone();
            self.moves.push_back(Move { from, footprint });
        }
        if self.moves.len() > MOVES_KEPT {
            self.moves.pop_front();
        }
        self.base = Some(Base {
            published: Arc::downgrade(published),
            generation: loaded.generation,
            branches: loaded.branches,
        });
    }

    /// Returns whether every move since the generation `since` is known to be independent of `footprint`.
    pub fn are_independent_of(&self, footprint: &Footprint, since: &Weak<Generation>) -> bool {
        let Some(first) = self.moves.iter().rposition(|step| step.from.ptr_eq(since)) else {
            return false;
        };
        self.moves.range(first..).all(|step| {
            let moved = step.footprint.as_ref();
            moved.is_some_and(|moved| moved.is_independent_of(footprint))
        })
    }
}

/// Returns the paths that differ on any stage's branch, or `None` if they cannot be listed.
fn changed_paths(mirror: &Mirror, before: &Generation, after: &Generation) -> Option<BTreeSet<RepoPath>> {
    let mut paths = BTreeSet::new();
    for (old, new) in before.heads.iter().zip(&after.heads) {
        if old.commit != new.commit {
            paths.extend(mirror.tree(new.commit.as_ref()?).ok()?.changes_since(old.tree?)?);
        }
    }
    Some(paths)
}
