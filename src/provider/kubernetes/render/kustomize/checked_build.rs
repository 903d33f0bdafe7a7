//! Checks every path that a kustomization names, and then runs kustomize on it.
//!
//! By default kustomize reads no file outside a kustomization's own folder. If a kustomization names such a file, that
//! restriction is lifted, as it is under Flux. kustomize could then read any file of this machine, so every path is
//! checked first.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::Files;
use crate::base::{Code, Diagnostic, Json, Limits, RepoPath, Result, yaml};
use crate::model::plan::Stop;
use crate::model::source::Source;
use crate::model::source::kustomize::paths::{self, Reference, Usage};
use crate::model::source::kustomize::{FILE_NAMES, charts, remote_base_error};
use crate::provider::kubernetes::render::helm::pull_files;
use crate::provider::kubernetes::render::programs::Builder;

const UNRESTRICTED_FLAG: &str = "--load-restrictor=LoadRestrictionsNone";

/// One build, with what the check of its paths has found so far.
pub struct Build<'a> {
    builder: Builder<'a>,
    subcommand: &'static str,
    /// The Helm program, if the source has `helmCharts`.
    helm_program: Option<PathBuf>,
    limits: &'a Limits,
    /// The files as they are in the workspace: decrypted, and with variables substituted.
    files: Files,
    source: &'a Source,
    /// The folders whose check has begun, whether or not it has ended.
    visited_dirs: BTreeSet<RepoPath>,
    /// The parsed documents of each kustomization and plugin file whose paths have been checked.
    checked_files: BTreeMap<RepoPath, Vec<Json>>,
    /// Whether any kustomization names a file outside its own folder.
    reads_outside_folder: bool,
}

impl<'a> Build<'a> {
    pub fn new(
        builder: Builder<'a>,
        subcommand: &'static str,
        helm_program: Option<PathBuf>,
        files: Files,
        source: &'a Source,
    ) -> Self {
        Self {
            limits: &builder.cx.tools.config.limits,
            builder,
            subcommand,
            helm_program,
            files,
            source,
            visited_dirs: BTreeSet::new(),
            checked_files: BTreeMap::new(),
            reads_outside_folder: false,
        }
    }

    /// Runs kustomize on `dir` and returns its output. The kustomization there must have been checked.
    pub async fn run(&self, dir: &RepoPath) -> Result<Vec<u8>, Stop> {
        let workspace = &self.builder.workspace;
        let mut arguments = vec![
            self.subcommand.to_owned(),
            workspace.source_path(dir).display().to_string(),
        ];
        if let Some(helm) = &self.helm_program {
            arguments.extend(["--enable-helm".to_owned(), format!("--helm-command={}", helm.display())]);
        }
        if self.reads_outside_folder || self.helm_program.is_some() {
            // Two parsers can disagree about YAML, so kustomize is given the very values that were checked, as JSON.
            for (path, documents) in &self.checked_files {
                workspace.write_source(path, to_json_stream(documents).as_bytes(), false)?;
            }
            arguments.push(UNRESTRICTED_FLAG.into());
        }
        self.builder.run(&arguments).await
    }

    /// Checks every path that the kustomization in `dir` names, and the kustomizations that it includes.
    pub async fn check_kustomization(&mut self, dir: &RepoPath) -> Result<(), Stop> {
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
        match self.prepare_charts(&path, &kustomization).await {
            Err(Stop::Fail(error)) if error.file.is_none() => return Err(Stop::Fail(error.context(&path))),
            result => result?,
        }
        self.checked_files.insert(path, vec![kustomization]);
        Ok(())
    }

    /// Checks the `helmCharts` of the kustomization at `path`, and fetches those that are not in Git.
    async fn prepare_charts(&self, path: &RepoPath, kustomization: &Json) -> Result<(), Stop> {
        let dir = path.parent();
        let charts = charts::in_kustomization(kustomization, &dir)?;
        if charts.is_empty() {
            return Ok(());
        }
        let references = paths::in_kustomization(kustomization);
        let values_files = references
            .iter()
            .filter(|reference| reference.pointer.to_lowercase().starts_with("/helmcharts/"))
            .filter_map(|reference| dir.join(&reference.text).ok());
        for input in values_files.chain([path.clone()]) {
            self.refuse_secrets_in(&input)?;
        }
        for chart in charts {
            let mut is_in_git = false;
            for file in self.files.keys().filter(|file| file.below(&chart.dir).is_some()) {
                self.refuse_secrets_in(file)?;
                is_in_git = true;
            }
            if let Some((url, version)) = &chart.remote
                && !is_in_git
            {
                for (file, bytes) in pull_files(self.builder.cx, url, &chart.name, version).await? {
                    let workspace = &self.builder.workspace;
                    workspace.write_source(&chart.dir.join(file.as_str())?, &bytes, false)?;
                }
            }
        }
        Ok(())
    }

    /// Fails if a file that a chart takes values from has a secret. What such a chart makes of it could not be masked.
    fn refuse_secrets_in(&self, path: &RepoPath) -> Result<()> {
        let is_encrypted = self.source.files.get(path).is_some_and(|file| file.encrypted);
        let is_templated = self.source.files.get(path).is_some_and(|file| file.templated);
        let content = self.files.get(path).map(|bytes| String::from_utf8_lossy(bytes));
        let has_secret = content.is_some_and(|text| self.builder.cx.redactor.finds_secret_in(&text));
        if is_encrypted || (is_templated && has_secret) {
            let message = format!("`{path}` has a secret, which a chart in `helmCharts` may not be given");
            return Err(Diagnostic::error(Code::SecretExposed, message)
                .help("make the chart a resource of its own, so that what it derives from the secret is masked"));
        }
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
        // This plugin would pass settings to Helm that have not been checked.
        if self.helm_program.is_some() && Json::from(plugins).to_string().contains("HelmChartInflationGenerator") {
            let message = "`HelmChartInflationGenerator` is not supported";
            return Err(Diagnostic::error(Code::Unsupported, message).help("write it as `helmCharts`"));
        }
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
        for (link, link_target) in &self.source.links {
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
pub fn to_json_stream(documents: &[Json]) -> String {
    let mut stream = String::new();
    for document in documents.iter().filter(|document| !document.is_null()) {
        stream.push_str(&format!("---\n{}\n", yaml::inline(document)));
    }
    stream
}
