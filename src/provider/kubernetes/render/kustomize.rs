//! Builds a kustomization with `kustomize`, or with the copy of it in `kubectl`.
//!
//! By default kustomize reads no file outside a kustomization's own folder. If a kustomization names such a file, that
//! restriction is lifted, as it is under Flux. kustomize could then read any file of this machine, so every path is
//! checked first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::Sources;
use super::programs::{Builder, build_digest, missing_program};
use crate::base::{Code, Diagnostic, Json, Limits, RepoPath, Result};
use crate::infra::exec::{Workspace, find_program};
use crate::model::plan::Stop;
use crate::model::source::kustomize::paths::{self, Reference, Usage};
use crate::model::source::kustomize::{FILE_NAMES, remote_base_error};
use crate::model::source::objects;
use crate::provider::ResourceContext;

const UNRESTRICTED_FLAG: &str = "--load-restrictor=LoadRestrictionsNone";

/// Builds the kustomization in the source folder and returns its objects.
pub async fn build(sources: &Sources<'_>) -> Result<Vec<Json>, Stop> {
    let source = &sources.inputs.source;
    let cx = sources.cx;
    let limits = &cx.tools.config.limits;
    let (program, subcommand) = find_kustomize(cx)?;
    let files = read_source(sources)?;
    cx.note("building with kustomize");
    let digest = build_digest(&program, &files, &(&source.dir, &source.links));
    let build = async {
        let workspace = cx.tools.runner.workspace()?;
        write_source(&workspace, &files, &source.links)?;
        let mut build = Build {
            builder: Builder {
                name: "kustomize",
                code: Code::Kustomize,
                program,
                dir: workspace.source_path(&source.dir),
                workspace,
                env: BTreeMap::new(),
                cx,
            },
            subcommand,
            limits,
            files,
            links: &source.links,
            visited_dirs: BTreeSet::new(),
            checked_files: BTreeMap::new(),
            reads_outside_folder: false,
        };
        build.check_kustomization(&source.dir).await?;
        build.run(&source.dir).await
    };
    let output = cx
        .tools
        .builds
        .get_or_build(digest, &cx.superseded, Box::pin(build))
        .await?;
    Ok(objects(&output, limits).map_err(|error| error.context("in kustomize's output"))?)
}

/// Returns the program to run, and its subcommand that builds a kustomization.
///
/// `kubectl` is a fallback only if the config file names no kustomize program.
fn find_kustomize(cx: &ResourceContext) -> Result<(PathBuf, &'static str)> {
    let configured = cx.tools.config.programs.kustomize.as_deref();
    if let Some(kustomize) = find_program("kustomize", configured) {
        return Ok((kustomize, "build"));
    }
    if configured.is_none()
        && let Some(kubectl) = find_program("kubectl", None)
    {
        return Ok((kubectl, "kustomize"));
    }
    Err(missing_program("kustomize"))
}

/// Returns the content of the source's files, except those that are reached through a symlink.
fn read_source(sources: &Sources<'_>) -> Result<BTreeMap<RepoPath, Arc<[u8]>>> {
    let source = &sources.inputs.source;
    let mut files = BTreeMap::new();
    for (path, file) in &source.files {
        if !is_below_link(path, &source.links) {
            files.insert(path.clone(), sources.read(source, path, file)?);
        }
    }
    Ok(files)
}

fn write_source(
    workspace: &Workspace,
    files: &BTreeMap<RepoPath, Arc<[u8]>>,
    links: &BTreeMap<RepoPath, RepoPath>,
) -> Result<()> {
    for (path, bytes) in files {
        workspace.write_source(path, bytes, false)?;
    }
    for (link, target) in links {
        if !is_below_link(link, links) {
            workspace.link_source(link, &format!("./{}", target.seen_from(&link.parent())))?;
        }
    }
    Ok(())
}

fn is_below_link(path: &RepoPath, links: &BTreeMap<RepoPath, RepoPath>) -> bool {
    links.keys().any(|link| path.below(link).is_some())
}

/// One build, with what the check of its paths has found so far.
struct Build<'a> {
    builder: Builder<'a>,
    subcommand: &'static str,
    limits: &'a Limits,
    /// The files as they are in the workspace: decrypted, and with variables substituted.
    files: BTreeMap<RepoPath, Arc<[u8]>>,
    /// The target of each symlink in the source.
    links: &'a BTreeMap<RepoPath, RepoPath>,
    /// The folders whose check has begun, whether or not it has ended.
    visited_dirs: BTreeSet<RepoPath>,
    /// The parsed documents of each kustomization and plugin file whose paths have been checked.
    checked_files: BTreeMap<RepoPath, Vec<Json>>,
    /// Whether any kustomization names a file outside its own folder.
    reads_outside_folder: bool,
}

impl Build<'_> {
    /// Runs kustomize on `dir` and returns its output. The kustomization there must have been checked.
    async fn run(&self, dir: &RepoPath) -> Result<Vec<u8>, Stop> {
        let workspace = &self.builder.workspace;
        let mut arguments = vec![
            self.subcommand.to_owned(),
            workspace.source_path(dir).display().to_string(),
        ];
        if self.reads_outside_folder {
            // Two parsers can disagree about YAML, so kustomize is given the very values that were checked, as JSON.
            for (path, documents) in &self.checked_files {
                workspace.write_source(path, to_json_stream(documents).as_bytes(), false)?;
            }
            arguments.push(UNRESTRICTED_FLAG.into());
        }
        self.builder.run(&arguments).await
    }

    /// Checks every path that the kustomization in `dir` names, and the kustomizations that it includes.
    async fn check_kustomization(&mut self, dir: &RepoPath) -> Result<(), Stop> {
        let Some(path) = self.kustomization_in(dir) else {
            return Ok(());
        };
        let is_first_visit = self.visited_dirs.insert(dir.clone());
        if !is_first_visit {
            return Ok(());
        }
        let mut kustomization = self.parse_file(&path)?.into_iter().next().unwrap_or_default();
        for reference in paths::in_kustomization(&kustomization) {
            let inline_plugins = match self.check_reference(dir, &reference).await {
                Ok(inline_plugins) => inline_plugins,
                Err(Stop::Fail(error)) if error.file.is_none() => return Err(Stop::Fail(error.context(&path))),
                Err(stop) => return Err(stop),
            };
            if let Some(plugins) = inline_plugins
                && let Some(entry) = kustomization.pointer_mut(&reference.pointer)
            {
                *entry = to_json_stream(&plugins).into();
            }
        }
        self.checked_files.insert(path, vec![kustomization]);
        Ok(())
    }

    /// Checks one reference of the kustomization in `dir`.
    ///
    /// Returns the checked plugin configurations that are to replace the reference in the kustomization, if any.
    async fn check_reference(&mut self, dir: &RepoPath, reference: &Reference) -> Result<Option<Vec<Json>>, Stop> {
        if reference.usage == Usage::InlinePlugin {
            let plugins = paths::documents(reference.text.as_bytes(), self.limits)?;
            self.check_plugins(dir, &plugins)?;
            return Ok(Some(plugins));
        }
        let target = self.check_path(dir, reference)?;
        let is_plugin = reference.usage == Usage::Plugin;
        if self.kustomization_in(&target).is_none() {
            if is_plugin && self.files.contains_key(&target) {
                self.check_plugin_file(dir, target)?;
            }
            return Ok(None);
        }

        if self.visited_dirs.contains(&target) && !self.is_checked(&target) {
            let error = Diagnostic::error(Code::Cycle, format!("`{target}` includes itself"))
                .help("remove one of the references between the kustomizations");
            return Err(error.into());
        }
        Box::pin(self.check_kustomization(&target)).await?;
        if !is_plugin {
            return Ok(None);
        }
        // The plugin configurations are the output of another kustomization, so that must be built to check them.
        let output = self.run(&target).await?;
        let plugins = paths::documents(&output, self.limits)?;
        self.check_plugins(dir, &plugins)?;
        Ok(if plugins.is_empty() { None } else { Some(plugins) })
    }

    /// Checks a file of plugin configurations that the kustomization in `dir` names.
    fn check_plugin_file(&mut self, dir: &RepoPath, path: RepoPath) -> Result<()> {
        let plugins = self.parse_file(&path)?;
        self.check_plugins(dir, &plugins)?;
        // A kustomization counts as checked once it is in `checked_files`, so only its own check may add it.
        let is_kustomization = self
            .visited_dirs
            .iter()
            .any(|visited| self.kustomization_in(visited).as_ref() == Some(&path));
        if !is_kustomization {
            self.checked_files.entry(path).or_insert(plugins);
        }
        Ok(())
    }

    fn check_plugins(&mut self, dir: &RepoPath, plugins: &[Json]) -> Result<()> {
        for reference in plugins.iter().flat_map(paths::in_plugin) {
            self.check_path(dir, &reference)?;
        }
        Ok(())
    }

    /// Returns the path that a reference leads to. Fails if that is remote or outside the repository.
    fn check_path(&mut self, dir: &RepoPath, reference: &Reference) -> Result<RepoPath> {
        // An inline patch may contain any text, and names no file.
        if reference.usage == Usage::File && is_inline_object(&reference.text, self.limits) {
            return Ok(dir.child("(inline)"));
        }
        let target = self.follow_link(dir.join(&reference.text)?)?;
        let is_file = self.files.contains_key(&target);
        if reference.is_remote() && (!is_file || reference.text.contains(':')) {
            return Err(remote_base_error());
        }
        if is_file && target.below(dir).is_none() {
            self.reads_outside_folder = true;
        }
        Ok(target)
    }

    /// Resolves a path that is a symlink or lies below one. Any other path is returned unchanged.
    fn follow_link(&self, path: RepoPath) -> Result<RepoPath> {
        for (link, link_target) in self.links {
            let below_link = path.below(link);
            if path == *link || below_link.is_some() {
                return link_target.join(below_link.unwrap_or_default());
            }
        }
        Ok(path)
    }

    /// Returns the path of the kustomization file in `dir`, if there is one.
    fn kustomization_in(&self, dir: &RepoPath) -> Option<RepoPath> {
        FILE_NAMES
            .iter()
            .map(|name| dir.child(name))
            .find(|path| self.files.contains_key(path))
    }

    /// Whether the check of the kustomization in `dir` has ended.
    fn is_checked(&self, dir: &RepoPath) -> bool {
        self.kustomization_in(dir)
            .is_some_and(|path| self.checked_files.contains_key(&path))
    }

    fn parse_file(&self, path: &RepoPath) -> Result<Vec<Json>> {
        paths::documents(&self.files[path], self.limits).map_err(|error| error.context(path))
    }
}

/// Whether the text is a Kubernetes object that could not also be read as a path out of the repository.
fn is_inline_object(text: &str, limits: &Limits) -> bool {
    let Ok(documents) = paths::documents(text.as_bytes(), limits) else {
        return false;
    };
    documents.iter().any(|document| document["kind"].is_string()) && RepoPath::parse(text).is_ok()
}

/// Writes a YAML stream in which each document is JSON. Empty documents are left out.
fn to_json_stream(documents: &[Json]) -> String {
    let mut stream = String::new();
    for document in documents.iter().filter(|document| !document.is_null()) {
        stream.push_str(&format!("---\n{document}\n"));
    }
    stream
}
