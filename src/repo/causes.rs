//! Finds the commit that last changed what an environment is made from, and describes commits for people.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use crate::base::{BlobId, Blobs, CommitId, Digest, Limits, Origin, RepoPath, locked, yaml};
use crate::infra::git::{CommitSummary, FileChange, Mirror};
use crate::model::resolve::Blueprint;

/// How many commits a search goes back.
const MAX_COMMITS: usize = 200;

/// How many commits' summaries are kept in memory.
const MAX_SUMMARIES: usize = 2000;

pub struct Causes {
    mirror: Mirror,
    limits: Limits,
    cache: Mutex<Cache>,
    summaries: Mutex<HashMap<CommitId, Option<CommitSummary>>>,
}

/// What searches have read. One commit changes many environments, and each of them searches the same history.
#[derive(Default)]
struct Cache {
    /// The commit from which the last search started.
    head: CommitId,
    /// `None` stands for a commit that has no parent, or cannot be read.
    steps: HashMap<CommitId, Option<Arc<Step>>>,
    /// The digest of each document in a spec file.
    documents: HashMap<BlobId, Arc<[Digest]>>,
}

/// What one commit did to its first parent.
struct Step {
    parent: CommitId,
    files: BTreeMap<RepoPath, FileChange>,
}

/// What a blueprint is made from.
struct Ingredients<'b> {
    specs: Vec<&'b Origin>,
    files: HashSet<&'b RepoPath>,
    folders: BTreeSet<&'b RepoPath>,
}

impl<'b> Ingredients<'b> {
    fn of(blueprint: &'b Blueprint) -> Self {
        let templates = blueprint.templates.iter().map(|template| &template.spec.origin);
        let mut ingredients = Self {
            specs: templates
                .chain([&blueprint.origin])
                .chain(&blueprint.other_specs)
                .collect(),
            files: HashSet::new(),
            folders: BTreeSet::new(),
        };
        // A frozen version's files change only with the version, which is in a spec.
        for (_, managed) in blueprint.managed().filter(|(_, managed)| managed.frozen_at.is_none()) {
            let overrides = managed.overrides.iter().filter_map(|entry| entry.source.as_ref());
            for source in overrides.chain([&managed.source]) {
                if source.external_commit.is_none() && !source.files.is_empty() {
                    ingredients.files.extend(source.files.keys());
                    ingredients.folders.insert(&source.dir);
                }
            }
        }
        ingredients
    }
}

impl Causes {
    pub fn new(mirror: Mirror, limits: Limits) -> Self {
        Self {
            mirror,
            limits,
            cache: Mutex::default(),
            summaries: Mutex::default(),
        }
    }

    /// Returns the newest commit, from `head` back along first parents, that changed one of the blueprint's specs or
    /// source files. A change to another spec in the same file does not count.
    pub fn newest_change_to(&self, blueprint: &Blueprint, head: &CommitId) -> Option<CommitId> {
        let ingredients = Ingredients::of(blueprint);
        self.search(head, |step| {
            let changes_source = step.files.iter().any(|(path, change)| {
                let is_in_folder = || ingredients.folders.iter().any(|folder| path.below(folder).is_some());
                ingredients.files.contains(path) || (change.is_removed && is_in_folder())
            });
            changes_source || ingredients.specs.iter().any(|origin| self.changes_spec(step, origin))
        })
    }

    /// Returns the newest commit, from `head` back along first parents, that changed a file or something in a folder.
    pub fn newest_change_at(&self, path: &RepoPath, head: &CommitId) -> Option<CommitId> {
        self.search(head, |step| {
            step.files
                .keys()
                .any(|changed| changed == path || changed.below(path).is_some())
        })
    }

    /// Returns the newest commit, from `head` back along first parents, that changed or removed one of these files.
    pub fn newest_change_among(&self, files: &[&RepoPath], head: &CommitId) -> Option<CommitId> {
        if files.is_empty() {
            return None;
        }
        self.search(head, |step| files.iter().any(|file| step.files.contains_key(file)))
    }

    /// Returns the files in which a blueprint's specs are.
    pub fn spec_files(blueprint: &Blueprint) -> BTreeSet<RepoPath> {
        let templates = blueprint.templates.iter().map(|template| &template.spec.origin);
        let origins = templates.chain([&blueprint.origin]).chain(&blueprint.other_specs);
        origins.map(|origin| origin.file.clone()).collect()
    }

    /// Returns whether `commit` has all that `change` and its ancestors did.
    pub fn contains(&self, commit: &CommitId, change: &CommitId) -> bool {
        self.mirror.has_merged(commit, change)
    }

    /// Returns a commit's author and subject, or `None` if the mirror no longer has the commit.
    pub fn summary(&self, commit: &CommitId) -> Option<CommitSummary> {
        if let Some(known) = locked(&self.summaries).get(commit) {
            return known.clone();
        }
        let summary = self.mirror.summary(commit);
        let mut summaries = locked(&self.summaries);
        if summaries.len() >= MAX_SUMMARIES {
            summaries.clear();
        }
        summaries.insert(commit.clone(), summary.clone());
        summary
    }

    fn search(&self, head: &CommitId, is_change: impl Fn(&Step) -> bool) -> Option<CommitId> {
        {
            let mut cache = locked(&self.cache);
            // Each stage has a head of its own, so the cache is kept until it is as large as a whole search.
            if cache.head != *head && cache.steps.len() + cache.documents.len() >= MAX_COMMITS {
                *cache = Cache::default();
            }
            cache.head = head.clone();
        }
        let mut commit = head.clone();
        for _ in 0..MAX_COMMITS {
            // The first commit of a repository brought everything.
            let Some(step) = self.step(&commit).filter(|step| !is_change(step)) else {
                return Some(commit);
            };
            commit = step.parent.clone();
        }
        None
    }

    fn step(&self, commit: &CommitId) -> Option<Arc<Step>> {
        let mut cache = locked(&self.cache);
        let read = || {
            let (parent, files) = self.mirror.parent_and_changed_files(commit).ok()??;
            Some(Arc::new(Step { parent, files }))
        };
        cache.steps.entry(commit.clone()).or_insert_with(read).clone()
    }

    /// Returns whether a spec's file was changed, and did not have the spec as it is now before that.
    fn changes_spec(&self, step: &Step, origin: &Origin) -> bool {
        let Some(change) = step.files.get(&origin.file) else {
            return false;
        };
        let (Some(old), Some(current)) = (change.old, self.documents(origin.blob).get(origin.document).copied()) else {
            return true;
        };
        !self.documents(old).contains(&current)
    }

    /// Returns the digests of a file's documents. A file that cannot be parsed has none.
    fn documents(&self, blob: BlobId) -> Arc<[Digest]> {
        let read = || -> Option<Vec<Digest>> {
            let bytes = self.mirror.read(blob).ok()?;
            let documents = yaml::parse(&yaml::decode(&bytes).ok()?, &self.limits).ok()?;
            Some(
                documents
                    .iter()
                    .map(|document| Digest::of(&document.to_json().ok()))
                    .collect(),
            )
        };
        let mut cache = locked(&self.cache);
        cache
            .documents
            .entry(blob)
            .or_insert_with(|| read().unwrap_or_default().into())
            .clone()
    }
}
