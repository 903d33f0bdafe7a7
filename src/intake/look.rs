//! What was found in a stage's last tree, and which of it a new tree leaves standing.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use super::walk::IGNORE_FILE;
use crate::base::{BlobId, Blobs, Diagnostic, Entry, RepoPath, Result, Tree, locked};
use crate::catalog::Declared;
use crate::spec::{Spec, SpecFile};

#[derive(Default)]
pub struct Look {
    /// `None` if the next look must be a whole one.
    pub tree: Option<BlobId>,
    /// Those that have anything to say, or were expected to.
    pub files: BTreeMap<RepoPath, Noted>,
    /// Files that were expected to hold specs, and were not searched.
    pub missed: Vec<RepoPath>,
    /// By the address of the spec, which each keeps alive.
    pub gathered: HashMap<usize, Gathered>,
    /// The reads that would now get another answer. `None` after a whole look.
    spoiled: Option<HashSet<Read>>,
}

pub struct Noted {
    pub file: Arc<SpecFile>,
    pub was_expected: bool,
    /// Its specs, with no sources yet.
    pub declared: Vec<Arc<Declared>>,
}

/// A spec with its sources, which had no error.
pub struct Gathered {
    pub declared: Arc<Declared>,
    pub remarks: Vec<Diagnostic>,
    pub reads: Box<[Read]>,
}

/// A hash of one question to a tree. A collision only costs a second reading.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Read(u64);

impl Read {
    /// With no name, the folder was listed.
    fn of(dir: &RepoPath, name: Option<&str>) -> Self {
        let mut hasher = DefaultHasher::new();
        (dir, name).hash(&mut hasher);
        Self(hasher.finish())
    }
}

pub fn address<T>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl Look {
    /// Forgets what may read otherwise in `tree`, and returns those paths. `None` stands for all.
    pub fn move_to(&mut self, tree: &dyn Tree, held: &BTreeSet<RepoPath>) -> Option<BTreeSet<RepoPath>> {
        let changed = self.tree.take().and_then(|earlier| tree.changes_since(earlier));
        let Some(changed) = changed.filter(|all| all.iter().all(|path| path.name() != IGNORE_FILE)) else {
            *self = Self::default();
            return None;
        };
        let mut touched: BTreeSet<RepoPath> = changed.into_iter().chain(self.missed.drain(..)).collect();
        // A file reads otherwise once it is expected to hold specs, unless it plainly does.
        let mut expected = held.iter().peekable();
        for (path, noted) in &self.files {
            touched.extend(std::iter::from_fn(|| expected.next_if(|other| *other < path)).cloned());
            let is_expected = expected.next_if_eq(&path).is_some();
            if is_expected != noted.was_expected && !(is_expected && noted.file.holds_specs()) {
                touched.insert(path.clone());
            }
        }
        touched.extend(expected.cloned());
        touched.iter().for_each(|path| drop(self.files.remove(path)));
        let reads =
            touched.iter().flat_map(|path| [None, Some(path.name())].map(|name| Read::of(&path.parent(), name)));
        self.spoiled = Some(reads.collect());
        Some(touched)
    }

    /// About how many files the last look read again. `None` if it was a whole one.
    pub fn changes(&self) -> Option<usize> {
        self.spoiled.as_ref().map(|reads| reads.len() / 2)
    }

    /// What was gathered for a spec, unless anything that was read for it has changed.
    pub fn take_gathered(&mut self, spec: &Arc<Spec>) -> Option<Gathered> {
        let (known, spoiled) = (self.gathered.remove(&address(spec))?, self.spoiled.as_ref()?);
        known.reads.iter().all(|read| !spoiled.contains(read)).then_some(known)
    }
}

/// A tree that notes what it is asked.
pub struct Noting<'a> {
    tree: &'a dyn Tree,
    reads: Mutex<BTreeSet<Read>>,
}

impl<'a> Noting<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self { tree, reads: Mutex::default() }
    }

    pub fn reads(&self) -> Vec<Read> {
        locked(&self.reads).iter().copied().collect()
    }
}

impl Tree for Noting<'_> {
    fn entries(&self, dir: &RepoPath) -> Result<Arc<[Entry]>> {
        locked(&self.reads).insert(Read::of(dir, None));
        self.tree.entries(dir)
    }

    fn entry(&self, dir: &RepoPath, name: &str) -> Result<Option<Entry>> {
        locked(&self.reads).insert(Read::of(dir, Some(name)));
        self.tree.entry(dir, name)
    }

    fn blob(&self, path: &RepoPath, entry: &Entry) -> Result<BlobId> {
        self.tree.blob(path, entry)
    }
}

impl Blobs for Noting<'_> {
    fn size(&self, id: BlobId) -> Result<usize> {
        self.tree.size(id)
    }

    fn read(&self, id: BlobId) -> Result<Arc<[u8]>> {
        self.tree.read(id)
    }
}
