//! Checks specs and their sources without using the network, for `trueup validate`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::read::DiagnosticScope;
use super::{Checkout, load_without_state};
use crate::app::Setup;
use crate::base::{BlobId, Blobs, Code, Diagnostic, EnvId, Limits, RepoPath, Result, Severity};
use crate::model::resolve::{Blueprint, Generation, Wanted};
use crate::model::spec::{self, Kind, SpecFile, SpecId};
use crate::provider::check_standalone_file;
use crate::repo::intake::{IGNORE_FILE, IntakeOutput, Locator};
use crate::sync::check_objects;
use crate::view::Report;

/// The files and folders that the user asked about, and the specs in them.
struct Selection<'a> {
    paths: &'a [RepoPath],
    specs: BTreeSet<&'a SpecId>,
}

impl<'a> Selection<'a> {
    fn new(paths: &'a [RepoPath], intake: &'a IntakeOutput) -> Self {
        let specs = intake
            .files
            .iter()
            .filter(|(_, file)| is_within(file, paths))
            .map(|(id, _)| id)
            .collect();
        Self { paths, specs }
    }

    /// Whether the selection includes the environment's spec, one of its templates, or one of its source files.
    fn affects(&self, generation: &Generation, id: &EnvId) -> bool {
        let spec_id = SpecId::new(Kind::Environment, &id.project, &id.declared().name);
        if self.specs.contains(&spec_id) {
            return true;
        }
        let Some(blueprint) = generation.blueprint(id) else {
            return false;
        };
        let mut source_files = blueprint.managed().flat_map(|(_, managed)| managed.source.files.keys());
        let mut template_ids = blueprint.templates.iter().map(|template| &template.spec.id);
        source_files.any(|file| is_within(file, self.paths)) || template_ids.any(|id| self.specs.contains(id))
    }
}

/// Reports the problems that concern `paths`, and returns the report with the number of specs that were checked.
///
/// The whole checkout is loaded, because specs refer to each other.
pub async fn validate(
    setup: &Setup,
    checkout: Checkout,
    paths: &[RepoPath],
    shutdown: &CancellationToken,
) -> Result<(Report, usize)> {
    let root = checkout.root.clone();
    let covers_all_specs = paths
        .iter()
        .any(|path| path.is_root() || Some(path) == checkout.scope.as_ref());
    let (mut loaded, tools) = load_without_state(setup, checkout, None, shutdown).await?;
    let intake = &loaded.intake;
    let generation = &intake.generation;
    let selection = Selection::new(paths, intake);

    let mut diagnostics: Vec<Diagnostic> = Vec::new();
    let mut blueprints: Vec<&Blueprint> = Vec::new();
    for (id, desired) in &generation.envs {
        if !selection.affects(generation, id) {
            continue;
        }
        if let Wanted::Invalid(errors) = &desired.wanted {
            diagnostics.extend(errors.iter().cloned());
        }
        if let Some(blueprint) = generation.blueprint(id) {
            blueprints.push(blueprint);
        }
    }
    for branch in &intake.branches {
        for (id, errors) in branch.broken.iter().chain(&branch.refused_versions) {
            if selection.specs.contains(id) {
                diagnostics.extend(errors.iter().cloned());
            }
        }
    }
    diagnostics.extend(check_objects(&tools, generation, &blueprints).await);
    // A file that was named but that nothing uses still gets the checks that need no other file.
    for path in paths {
        let file = root.join(path.as_str());
        if file.is_file() && !is_spec_or_source(path, intake) {
            diagnostics.extend(check_file_alone(&file, path, &setup.config.limits)?);
        }
    }
    // If only source files were named, count the environments that use them.
    let checked_count = if selection.specs.is_empty() {
        blueprints.len()
    } else {
        selection.specs.len()
    };

    loaded.intake.locator.locate(&mut diagnostics);
    let mut report = loaded.report(Vec::new(), DiagnosticScope::WholeCheckout);
    if !covers_all_specs {
        report.diagnostics.retain(|diagnostic| match &diagnostic.file {
            Some(file) => RepoPath::parse(file).is_ok_and(|file| is_within(&file, paths)),
            None => true,
        });
    }
    report.add_diagnostics(diagnostics);
    // Freeing thousands of blueprints takes a while, so do that in the background.
    tokio::task::spawn_blocking(move || drop((loaded, tools)));
    Ok((report, checked_count))
}

/// Whether `file` is one of `paths`, or is inside one of them.
fn is_within(file: &RepoPath, paths: &[RepoPath]) -> bool {
    paths.iter().any(|path| path == file || file.below(path).is_some())
}

fn is_spec_or_source(path: &RepoPath, intake: &IntakeOutput) -> bool {
    let mut sources = intake
        .branches
        .iter()
        .flat_map(|branch| branch.specs.values())
        .flat_map(|declared| declared.sources.values());
    intake.record.spec_files.values().any(|files| files.contains(path))
        || sources.any(|source| source.files.contains_key(path))
}

/// Checks each file under `paths` by itself, without following references, for `validate --schema-only`. Returns the
/// report with the number of files that were checked.
pub fn validate_documents(paths: &[PathBuf], limits: &Limits) -> Result<(Report, usize)> {
    let files = find_documents(paths)?;
    let mut diagnostics = Vec::new();
    for file in &files {
        let name = RepoPath::root().child(&file.to_string_lossy());
        diagnostics.extend(check_file_alone(file, &name, limits)?);
    }
    // Nothing is deployed here, so a valid document may use a feature that trueup does not support.
    for diagnostic in &mut diagnostics {
        if diagnostic.code == Code::Unsupported {
            diagnostic.severity = Severity::Warning;
        }
    }
    let mut report = Report::default();
    report.add_diagnostics(diagnostics);
    Ok((report, files.len()))
}

/// Returns the files among `paths`, and the YAML and JSON files inside the folders among them.
fn find_documents(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let walk = ignore::WalkBuilder::new(path)
            .add_custom_ignore_filename(IGNORE_FILE)
            .sort_by_file_name(Ord::cmp)
            .build();
        for entry in walk {
            let entry = entry.map_err(|error| Diagnostic::io("read", path, error))?;
            let was_named = entry.depth() == 0;
            let file_name = RepoPath::root().child(&entry.file_name().to_string_lossy());
            if (was_named || file_name.is_yaml_or_json()) && !entry.path().is_dir() {
                files.push(entry.into_path());
            }
        }
    }
    Ok(files)
}

/// Checks one file without reading any other. The diagnostics call the file `name`.
fn check_file_alone(file: &Path, name: &RepoPath, limits: &Limits) -> Result<Vec<Diagnostic>> {
    let bytes: Arc<[u8]> = std::fs::read(file)
        .map_err(|error| Diagnostic::io("read", file, error))?
        .into();
    let must_parse = true;
    let mut spec_file = spec::read(name, BlobId::default(), &bytes, must_parse, limits);
    if spec_file.has_other_content {
        for mut diagnostic in check_other_documents(&spec_file, name, &bytes, limits) {
            if diagnostic.file.is_none() {
                diagnostic = diagnostic.in_file(name, BlobId::default());
            }
            spec_file.diagnostics.push(diagnostic);
        }
    }
    let sensitive_variables = spec_file.sensitive.into_iter().collect();
    Locator::new(Arc::new(SingleFile(bytes)), sensitive_variables, *limits).locate(&mut spec_file.diagnostics);
    Ok(spec_file.diagnostics)
}

/// Checks the documents in a file that are not specs, such as Kubernetes manifests and Heat templates.
fn check_other_documents(spec_file: &SpecFile, name: &RepoPath, bytes: &[u8], limits: &Limits) -> Vec<Diagnostic> {
    match check_standalone_file(name, bytes, limits) {
        Ok(Some(diagnostics)) => return diagnostics,
        Ok(None) => {}
        Err(error) => {
            // Arbitrary YAML is an invalid manifest too, but nothing suggests that it was meant to be a manifest.
            let is_arbitrary_yaml = error.code == Code::InvalidManifest
                && !spec_file.has_specs()
                && !String::from_utf8_lossy(bytes).contains("apiVersion");
            if !is_arbitrary_yaml {
                return vec![error];
            }
        }
    }
    let message = "this file holds no spec, manifest or template, so only its syntax was checked";
    vec![Diagnostic::warning(Code::NotASpec, message).help("a spec has `apiVersion: trueup/v1`")]
}

/// A source of file contents that returns the same file for every id.
struct SingleFile(Arc<[u8]>);

impl Blobs for SingleFile {
    fn size(&self, _: BlobId) -> Result<usize> {
        Ok(self.0.len())
    }

    fn read(&self, _: BlobId) -> Result<Arc<[u8]>> {
        Ok(self.0.clone())
    }
}
