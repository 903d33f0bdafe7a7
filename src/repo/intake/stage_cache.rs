//! Caches what was found in a stage's last tree, and works out which entries a new tree invalidates.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use super::cache::Address;
use super::sets::Sets;
use super::walk::IGNORE_FILE;
use crate::base::{BlobId, Blobs, Diagnostic, Entry, RepoPath, Result, Tree, locked};
use crate::model::catalog::Declared;
use crate::model::spec::SpecFile;

/// The spec files and sources of one stage's last tree.
#[derive(Default)]
pub struct StageCache {
    /// The tree that the other fields describe. `None` forces a full scan of the next tree.
    pub tree: Option<BlobId>,
    /// The files that have specs, diagnostics or sensitive names, and the files that were expected to have specs.
    pub files: BTreeMap<RepoPath, ScannedFile>,
    /// The Environments that the sets in `files` make.
    pub sets: Sets,
    /// The files that were expected to contain specs, but that the scan did not reach.
    pub missed_files: Vec<RepoPath>,
    /// The specs with their sources, by the address of the `Spec`, which each entry keeps alive.
    pub sources: HashMap<Address, SpecSources>,
    /// Whether some spec has sources that could not be cached in `sources`.
    pub has_uncached_sources: bool,
    /// How many files were read again during this intake. `None` if the tree was scanned in full.
    pub changed_files: Option<usize>,
}

/// A parsed file in a stage's tree.
#[derive(Clone)]
pub struct ScannedFile {
    pub file: Arc<SpecFile>,
    /// Whether the file was expected to contain specs when it was parsed.
    pub was_expected: bool,
    /// The file's valid specs, without their sources.
    pub specs: Vec<Arc<Declared>>,
}

impl ScannedFile {
    pub fn new(file: Arc<SpecFile>, was_expected: bool) -> Self {
        let without_sources = file.specs.iter().map(|spec| Declared {
            spec: spec.clone(),
            sources: BTreeMap::new(),
        });
        Self {
            specs: without_sources.map(Arc::new).collect(),
            file,
            was_expected,
        }
    }
}

/// The result of reading the sources of one spec.
pub struct SpecSources {
    /// The spec, with the sources that could be read.
    pub declared: Arc<Declared>,
    pub diagnostics: Vec<Diagnostic>,
    /// The lookups that were made in the tree. The result is valid until one of them would give another answer.
    pub lookups: Box<[TreeLookup]>,
    /// Whether there are Git modules or remote bases. Their branches can move at any time, so the result must not be cached.
    pub has_moving_parts: bool,
}

/// What a new tree has removed from a stage's cache.
pub struct Invalidated {
    /// The paths that must be read again.
    pub paths: BTreeSet<RepoPath>,
    /// The entries that the cache had for those paths.
    pub files: BTreeMap<RepoPath, ScannedFile>,
    /// The specs whose sources may have changed.
    pub specs: Vec<Arc<Declared>>,
}

impl StageCache {
    /// Removes and returns the entries that `tree` invalidates.
    ///
    /// Returns `None`, and empties the cache, if the tree must be scanned in full. `expected_files` are the files that
    /// contained specs at the last intake.
    pub fn invalidate(&mut self, tree: &dyn Tree, expected_files: &BTreeSet<RepoPath>) -> Option<Invalidated> {
        let changes = self.tree.take().and_then(|last_tree| tree.changes_since(last_tree));
        let Some(changes) = changes.filter(|paths| paths.iter().all(|path| path.name() != IGNORE_FILE)) else {
            *self = Self::default();
            return None;
        };
        let mut paths: BTreeSet<RepoPath> = changes.into_iter().chain(self.missed_files.drain(..)).collect();
        self.add_changed_expectations(expected_files, &mut paths);
        let files = paths.iter().filter_map(|path| self.files.remove_entry(path)).collect();
        let specs = self.invalidate_sources(&paths);
        if let Some(count) = &mut self.changed_files {
            *count += paths.len();
        }
        Some(Invalidated { paths, files, specs })
    }

    /// Adds the files that may parse differently because they have joined or left `expected_files`.
    fn add_changed_expectations(&self, expected_files: &BTreeSet<RepoPath>, paths: &mut BTreeSet<RepoPath>) {
        // Both collections are sorted, so one pass over them replaces a lookup for each file.
        let mut expected = expected_files.iter().peekable();
        for (path, scanned) in &self.files {
            while let Some(uncached) = expected.next_if(|expected_path| *expected_path < path) {
                paths.insert(uncached.clone());
            }
            let is_expected = expected.next_if_eq(&path).is_some();
            // A file that does contain specs parses the same once it is expected to.
            let parses_the_same = is_expected == scanned.was_expected || (is_expected && scanned.file.has_specs());
            if !parses_the_same {
                paths.insert(path.clone());
            }
        }
        paths.extend(expected.cloned());
    }

    /// Removes the sources for which one of `paths` was looked up, or its folder was listed. Returns their specs.
    fn invalidate_sources(&mut self, paths: &BTreeSet<RepoPath>) -> Vec<Arc<Declared>> {
        let outdated = TreeLookup::changed_by(paths);
        self.sources
            .extract_if(|_, sources| sources.lookups.iter().any(|lookup| outdated.contains(lookup)))
            .map(|(_, sources)| sources.declared)
            .collect()
    }
}

/// A hash of one lookup in a tree. A collision only causes a source to be read again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TreeLookup(u64);

impl TreeLookup {
    /// Returns the lookups that may give another answer once these paths have changed.
    pub fn changed_by(paths: &BTreeSet<RepoPath>) -> BTreeSet<Self> {
        let mut lookups = BTreeSet::new();
        for path in paths {
            let dir = path.parent();
            lookups.extend([Self::listing(&dir), Self::entry(&dir, path.name())]);
        }
        lookups
    }

    fn listing(dir: &RepoPath) -> Self {
        Self::hash_of(dir, None)
    }

    fn entry(dir: &RepoPath, name: &str) -> Self {
        Self::hash_of(dir, Some(name))
    }

    fn hash_of(dir: &RepoPath, name: Option<&str>) -> Self {
        let mut hasher = DefaultHasher::new();
        (dir, name).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// Wraps a tree, and records which folders are listed and which entries are looked up.
pub struct RecordingTree<'a> {
    tree: &'a dyn Tree,
    lookups: Mutex<BTreeSet<TreeLookup>>,
}

impl<'a> RecordingTree<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self {
            tree,
            lookups: Mutex::default(),
        }
    }

    pub fn lookups(&self) -> Vec<TreeLookup> {
        locked(&self.lookups).iter().copied().collect()
    }
}

impl Tree for RecordingTree<'_> {
    fn entries(&self, dir: &RepoPath) -> Result<Arc<[Entry]>> {
        locked(&self.lookups).insert(TreeLookup::listing(dir));
        self.tree.entries(dir)
    }

    fn entry(&self, dir: &RepoPath, name: &str) -> Result<Option<Entry>> {
        locked(&self.lookups).insert(TreeLookup::entry(dir, name));
        self.tree.entry(dir, name)
    }

    fn blob(&self, path: &RepoPath, entry: &Entry) -> Result<BlobId> {
        self.tree.blob(path, entry)
    }
}

impl Blobs for RecordingTree<'_> {
    fn size(&self, id: BlobId) -> Result<usize> {
        self.tree.size(id)
    }

    fn read(&self, id: BlobId) -> Result<Arc<[u8]>> {
        self.tree.read(id)
    }
}
