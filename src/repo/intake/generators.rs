//! Finds the items of an EnvironmentSet's generators in a branch.
//!
//! An incomplete or empty result would remove environments, so both are errors.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::json;

use crate::base::text::wildcard;
use crate::base::tree::{self, Found};
use crate::base::{BlobId, Code, CommitId, Diagnostic, EntryKind, Limits, Origin, RepoPath, Result, Tree, yaml};
use crate::model::catalog::Branch;
use crate::model::record::AdmittedPull;
use crate::model::resolve::target_labels;
use crate::model::spec::set::{Item, PullSource};
use crate::model::spec::{Body, EnvironmentSet, Generator, Kind, PullRequests, Spec, TargetSelector};

/// The items in each file that a `files` generator has read.
pub(super) type ItemsByFile = HashMap<(RepoPath, BlobId), Vec<Arc<Item>>>;

/// Runs the generators of one set.
pub(super) struct Generators<'a> {
    pub spec: &'a Spec,
    pub set: &'a EnvironmentSet,
    pub tree: &'a dyn Tree,
    pub branch: &'a Branch,
    pub pulls: &'a [AdmittedPull],
    pub limits: &'a Limits,
    /// The files that were read at the last intake.
    pub known_files: &'a ItemsByFile,
    pub read_files: ItemsByFile,
}

impl Generators<'_> {
    pub fn items(&mut self, name: &str, generator: &Generator) -> Result<Vec<Arc<Item>>> {
        let mut items: Vec<Arc<Item>> = Item::of_list(self.spec, self.set, name)
            .into_iter()
            .map(Arc::new)
            .collect();
        for (path, _) in self.matching(generator.directories.iter().flatten(), true)? {
            items.push(Arc::new(Item::of_directory(&path)));
        }
        for (path, found) in self.matching(generator.files.iter().flatten(), false)? {
            items.extend(self.items_in_file(&path, &found)?);
        }
        if let Some(selector) = &generator.targets {
            items.extend(self.targets(selector)?);
        }
        // It is normal that no pull request is open, and a listing that fails never gets this far.
        if let Some(options) = &generator.pull_requests {
            let pulls = self
                .pulls
                .iter()
                .filter(|pull| pull.set == self.spec.id && !pull.is_expired);
            return Ok(pulls
                .map(|pull| pull_item(options, pull.number, &pull.commit, &pull.branch))
                .collect());
        }
        if items.is_empty() {
            return Err(finds_nothing(format!("the generator `{name}` has no items")));
        }
        Ok(items)
    }

    /// Returns the folders, or else the files, that match any of the patterns. Each pattern must match something.
    fn matching<'p>(
        &self,
        patterns: impl Iterator<Item = &'p String>,
        wants_folders: bool,
    ) -> Result<Vec<(RepoPath, Found)>> {
        let mut seen = BTreeSet::new();
        let mut all = Vec::new();
        for written in patterns {
            let is_relative_to_spec = matches!(written.split('/').next(), Some("." | ".."));
            let pattern = if is_relative_to_spec {
                self.spec.origin.file.parent().join(written)?
            } else {
                RepoPath::parse(written.trim_start_matches('/'))?
            };
            let mut matches = expand_pattern(self.tree, &pattern, self.limits)?;
            matches.retain(|(_, found)| found.is_dir() == wants_folders);
            if matches.is_empty() {
                let noun = if wants_folders { "folder" } else { "file" };
                return Err(finds_nothing(format!("no {noun} matches `{written}`")));
            }
            all.extend(matches.into_iter().filter(|(path, _)| seen.insert(path.clone())));
        }
        Ok(all)
    }

    fn items_in_file(&mut self, path: &RepoPath, found: &Found) -> Result<Vec<Arc<Item>>> {
        let blob = self.tree.blob(&found.path, &found.entry)?;
        let key = (path.clone(), blob);
        let items = match self.known_files.get(&key) {
            Some(items) => items.clone(),
            None => self
                .parse_file(path, blob)
                .map_err(|error| error.or_at(&Origin::new(path, blob, 0).at("")))?,
        };
        self.read_files.insert(key, items.clone());
        Ok(items)
    }

    fn parse_file(&self, path: &RepoPath, blob: BlobId) -> Result<Vec<Arc<Item>>> {
        let max_bytes = self.limits.spec_file_bytes;
        Limits::check(
            self.tree.size(blob)?,
            max_bytes,
            "bytes in a generator's file",
            "specFileBytes",
        )?;
        let bytes = self.tree.read(blob)?;
        if crate::model::source::is_encrypted(&bytes) {
            let error = Diagnostic::error(Code::SopsCiphertext, "a generator cannot read an encrypted file");
            return Err(error.help("keep secrets in the source's files, or in the config file"));
        }
        let mut items = Vec::new();
        for (index, document) in yaml::parse(&yaml::decode(&bytes)?, self.limits)?.iter().enumerate() {
            if !document.is_null() {
                items.extend(Item::of_document(&Origin::new(path, blob, index), document)?);
            }
        }
        if items.is_empty() {
            let error = Diagnostic::error(Code::EmptyGenerator, "this generator's file has no item");
            return Err(error.help("write `{}` in it, or delete it to remove its environments"));
        }
        Ok(items.into_iter().map(Arc::new).collect())
    }

    fn targets(&self, selector: &TargetSelector) -> Result<Vec<Arc<Item>>> {
        let project = &self.spec.id.project;
        if let Some(id) = self.branch.broken.keys().find(|id| id.kind == Kind::Target) {
            let message = format!("{id} has errors, and might be selected");
            return Err(Diagnostic::error(Code::NoTarget, message).help("correct it"));
        }
        let mut items = Vec::new();
        for declared in self.branch.of_kind(Kind::Target) {
            let spec = &declared.spec;
            let Body::Target(target) = &spec.body else { continue };
            let name = &spec.id.name;
            let labels = target_labels(name, &spec.metadata.labels);
            let is_visible = spec.id.project == *project || spec.is_shared_with(project);
            if is_visible && selector.matches(&labels, &target.tags) {
                let values = json!({"name": name, "labels": labels, "tags": target.tags});
                items.push(Arc::new(Item::computed(name, &values)));
            }
        }
        Ok(items)
    }
}

pub(super) fn pull_item(options: &PullRequests, number: u64, commit: &CommitId, branch: &str) -> Arc<Item> {
    let source = PullSource {
        number,
        commit: commit.clone(),
        allow: options.allow.clone(),
    };
    Arc::new(Item::of_pull(source, branch))
}

fn finds_nothing(message: String) -> Diagnostic {
    Diagnostic::error(Code::EmptyGenerator, message).help("correct it, or remove it; until then nothing is removed")
}

/// Returns the files and folders that match a path with `*` or `**` in it, in order. A wildcard skips hidden names, and
/// `**` follows no symlink.
pub fn expand_pattern(tree: &dyn Tree, pattern: &RepoPath, limits: &Limits) -> Result<Vec<(RepoPath, Found)>> {
    let segments: Vec<&str> = pattern.segments().collect();
    let mut matches = Vec::new();
    let mut visited = BTreeSet::new();
    let mut pending = vec![(RepoPath::root(), 0)];
    while let Some((path, matched)) = pending.pop() {
        if !visited.insert((path.clone(), matched)) {
            continue;
        }
        Limits::check(
            visited.len(),
            limits.source_files,
            "paths to try for a pattern",
            "sourceFiles",
        )?;
        let Some(found) = tree::find(tree, &path)? else {
            continue;
        };
        let Some(&segment) = segments.get(matched) else {
            matches.push((path, found));
            continue;
        };
        if !found.is_dir() {
            continue;
        }
        if !segment.contains('*') {
            pending.push((path.child(segment), matched + 1));
            continue;
        }
        if segment == "**" {
            pending.push((path.clone(), matched + 1));
        }
        for entry in tree.entries(&found.path)?.iter() {
            if entry.name.starts_with('.') && !segment.starts_with('.') {
                continue;
            }
            if segment != "**" && wildcard(segment, &entry.name) {
                pending.push((path.child(&entry.name), matched + 1));
            } else if segment == "**" && entry.kind == EntryKind::Dir {
                pending.push((path.child(&entry.name), matched));
            }
        }
    }
    matches.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(matches)
}
