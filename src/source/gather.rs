//! Walks a source folder and checks its files.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::module::ModuleFacts;
use super::{CHART_FILE, Mention, ProviderId, Source, SourceFile, chart, kustomize, manifests, module, substitute};
use crate::base::text::suggest;
use crate::base::tree::{self, Found};
use crate::base::{BlobId, Diagnostic, EntryKind, Limits, Position, RepoPath, Result, Tree};
use crate::expr::Reference;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

pub enum SpecStatus {
    /// Nothing but specs: editing it must not count as editing the folder around it.
    OnlySpecs,
    Unreadable,
    Other,
}

/// How a file is used, which decides how it is checked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Carried,
    Text,
    Manifest,
    /// A patch, a values file or another input of kustomize or Helm.
    Fragment,
    Module,
}

#[derive(Default)]
pub(super) struct Scan {
    size: usize,
    templated: bool,
    mentions: Vec<(Reference, Position)>,
    errors: Vec<Diagnostic>,
    pub module: ModuleFacts,
}

/// What is known of file contents, so that a commit costs only the files that it changes.
#[derive(Default)]
pub struct Scans {
    fresh: HashMap<(BlobId, Role, bool), Arc<Scan>>,
    old: HashMap<(BlobId, Role, bool), Arc<Scan>>,
}

impl Scans {
    /// Forgets whatever has not been used since the last call.
    pub fn age(&mut self) {
        self.old = std::mem::take(&mut self.fresh);
    }
}

pub struct Gatherer<'a> {
    pub tree: &'a dyn Tree,
    pub limits: &'a Limits,
    pub scans: &'a mut Scans,
    pub spec_status: &'a mut dyn FnMut(&RepoPath, BlobId) -> Result<SpecStatus>,
}

impl<'a> Gatherer<'a> {
    pub fn gather(self, provider: ProviderId, dir: &RepoPath) -> Result<Source, Vec<Diagnostic>> {
        let found = tree::find(self.tree, dir)?.filter(Found::is_dir).ok_or_else(|| no_folder(self.tree, dir))?;
        let source = Source::at(found.path.clone());
        let mut walk = Walk { with: self, source, bytes: 0, errors: Vec::new(), followed: BTreeSet::new() };
        match provider {
            ProviderId::Files => walk.add_folder(&found.path, &|_| true, &|_| Some(Role::Text)).map(drop),
            ProviderId::OpenTofu => module::gather(&mut walk, &found.path, true),
            ProviderId::Kubernetes if kustomize::file_in(walk.tree(), &found.path)?.is_some() => {
                kustomize::gather(&mut walk, &found.path)
            }
            ProviderId::Kubernetes if tree::find(walk.tree(), &found.path.child(CHART_FILE))?.is_some() => {
                chart::gather(&mut walk, &found.path)
            }
            ProviderId::Kubernetes => manifests::gather(&mut walk, &found.path),
        }?;
        if walk.errors.is_empty() { Ok(walk.source) } else { Err(walk.errors) }
    }
}

/// Its methods fail for what ends the walk, such as a limit; a mistake in one file goes to `errors`.
pub(super) struct Walk<'a> {
    with: Gatherer<'a>,
    pub source: Source,
    bytes: usize,
    pub errors: Vec<Diagnostic>,
    /// Folders whose references have been followed.
    pub followed: BTreeSet<RepoPath>,
}

impl<'a> Walk<'a> {
    pub fn tree(&self) -> &'a dyn Tree {
        self.with.tree
    }

    pub fn limits(&self) -> &'a Limits {
        self.with.limits
    }

    /// Adds what is below `dir`, in the folders that `enter` allows. `role` is given each file's path below `dir`.
    pub fn add_folder(
        &mut self,
        dir: &RepoPath,
        enter: &dyn Fn(&str) -> bool,
        role: &dyn Fn(&str) -> Option<Role>,
    ) -> Result<Vec<(RepoPath, Arc<Scan>)>> {
        let Some(top) = tree::find(self.tree(), dir)? else { return Ok(Vec::new()) };
        let mut added = Vec::new();
        let mut folders = 0;
        // Each has its path as it is reached, and the real folders above it.
        let mut ahead = vec![(dir.clone(), vec![top.path])];
        while let Some((seen_at, real)) = ahead.pop() {
            folders += 1;
            Limits::check(folders, self.limits().source_files, "folders in a source folder", "sourceFiles")?;
            let here = &real[real.len() - 1];
            for entry in self.tree().entries(here)?.iter() {
                let (path, at) = (seen_at.child(&entry.name), here.child(&entry.name));
                let role = role(path.below(dir).unwrap_or_default());
                if role.is_none() && !enter(&entry.name) {
                    continue;
                }
                let found = match entry.kind {
                    EntryKind::Submodule => Err(tree::submodule(&at)),
                    EntryKind::Symlink => {
                        tree::find(self.tree(), &at).and_then(|found| found.ok_or_else(|| dangling(&at)))
                    }
                    _ => Ok(Found { path: at, entry: entry.clone() }),
                };
                match (found, role) {
                    (Err(error), _) => self.errors.push(error),
                    (Ok(found), _) if found.is_dir() && real.contains(&found.path) => {
                        self.errors.push(tree::link_loop(&path))
                    }
                    (Ok(found), _) if found.is_dir() => {
                        ahead.extend(enter(&entry.name).then(|| (path, [&real[..], &[found.path]].concat())));
                    }
                    (Ok(found), Some(role)) if !self.is_spec(&path, &found)? => {
                        added.push((path.clone(), self.add_file(&path, &found, role)?));
                    }
                    _ => {}
                }
            }
        }
        Ok(added)
    }

    /// Adds `found` under `path`, which differs from its own where a symlink led to it.
    pub fn add_file(&mut self, path: &RepoPath, found: &Found, role: Role) -> Result<Arc<Scan>> {
        let blob = self.tree().blob(&found.path, &found.entry)?;
        let scan = self.scan(path, blob, role).map_err(|error| error.in_file(path, BlobId::default()))?;
        let executable = found.entry.kind == EntryKind::File { executable: true };
        let file = SourceFile { blob, executable, templated: scan.templated };
        let before = self.source.files.get(path).copied();
        if before.is_none_or(|before| file.templated && !before.templated) {
            self.source.files.insert(path.clone(), file);
            let mentions = scan.mentions.iter().cloned();
            self.source.mentions.extend(mentions.map(|(reference, at)| Mention { reference, file: path.clone(), at }));
        }
        self.errors.extend(scan.errors.iter().map(|error| error.clone().in_file(path, blob)));
        self.bytes += if before.is_none() { scan.size } else { 0 };
        Limits::check(self.source.files.len(), self.limits().source_files, "files in a source folder", "sourceFiles")?;
        Limits::check(self.bytes, self.limits().source_bytes, "bytes in a source folder", "sourceBytes")?;
        Ok(scan)
    }

    fn is_spec(&mut self, path: &RepoPath, found: &Found) -> Result<bool> {
        if !path.is_yaml_or_json() {
            return Ok(false);
        }
        let blob = self.tree().blob(&found.path, &found.entry)?;
        match (self.with.spec_status)(&found.path, blob)? {
            SpecStatus::OnlySpecs => Ok(true),
            SpecStatus::Other => Ok(false),
            SpecStatus::Unreadable => {
                let error =
                    Diagnostic::error("source-unreadable", format!("`{path}` is in the source folder, and has errors"));
                self.errors.push(error.help("correct that file"));
                Ok(true)
            }
        }
    }

    fn scan(&mut self, path: &RepoPath, blob: BlobId, role: Role) -> Result<Arc<Scan>> {
        let key = (blob, role, path.is_yaml_or_json());
        let scans = &mut *self.with.scans;
        let scan = match scans.fresh.get(&key).or_else(|| scans.old.get(&key)) {
            Some(known) => known.clone(),
            None => Arc::new(scan(self.with.tree, path, blob, role, self.with.limits)?),
        };
        scans.fresh.insert(key, scan.clone());
        Ok(scan)
    }
}

fn scan(tree: &dyn Tree, path: &RepoPath, blob: BlobId, role: Role, limits: &Limits) -> Result<Scan> {
    let mut scan = Scan { size: tree.size(blob)?, ..Scan::default() };
    Limits::check(scan.size, limits.source_bytes, "bytes in a source folder", "sourceBytes")?;
    if role == Role::Carried && scan.size > 1024 {
        return Ok(scan);
    }
    if !matches!(role, Role::Carried | Role::Text) {
        Limits::check(scan.size, limits.manifest_bytes, "bytes in a manifest file", "manifestBytes")?;
    }
    let bytes = tree.read(blob)?;
    let checked = match role {
        _ if bytes.starts_with(LFS_POINTER) => {
            Err(Diagnostic::error("lfs-pointer", "this is a Git LFS pointer, not the file")
                .help("commit the file itself; LFS content is not fetched")
                .into())
        }
        Role::Carried | Role::Text => Ok(()),
        Role::Manifest => manifests::check(&bytes, limits),
        Role::Fragment => manifests::refuse_unsupported(&bytes).map_err(Vec::from),
        Role::Module => {
            module::facts(&bytes, path.is_yaml_or_json()).map(|facts| scan.module = facts).map_err(Vec::from)
        }
    };
    scan.errors = checked.err().unwrap_or_default();
    if scan.errors.is_empty() && !matches!(role, Role::Carried | Role::Module) {
        match substitute::mentions(path, &bytes, limits) {
            Ok(mentions) => (scan.templated, scan.mentions) = (mentions.is_some(), mentions.unwrap_or_default()),
            Err(error) => scan.errors.push(error),
        }
    }
    Ok(scan)
}

fn no_folder(tree: &dyn Tree, dir: &RepoPath) -> Diagnostic {
    let parent = tree::find(tree, &dir.parent()).ok().flatten().filter(Found::is_dir);
    let entries = parent.and_then(|parent| tree.entries(&parent.path).ok()).unwrap_or_default();
    let folders = entries.iter().filter(|entry| entry.kind == EntryKind::Dir).map(|entry| entry.name.as_str());
    let otherwise =
        "correct `directoryPath`, or commit the folder; it starts from the repository's root, and `./x` from this file";
    Diagnostic::error("missing-folder", format!("there is no folder `{dir}`")).help(suggest(
        dir.name(),
        folders,
        otherwise,
    ))
}

fn dangling(path: &RepoPath) -> Diagnostic {
    Diagnostic::error("missing-file", format!("the symlink `{path}` leads nowhere")).help("correct it, or remove it")
}
