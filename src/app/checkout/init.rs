//! The `init` command, which writes an Environment for each folder that a provider could apply.

use std::collections::BTreeSet;
use std::path::Path;

use super::Checkout;
use super::candidates::{Candidate, find_candidates};
use super::edit::create_new_file;
use super::read::CheckoutLoader;
use crate::app::Setup;
use crate::base::text::list;
use crate::base::yaml::quote;
use crate::base::{Diagnostic, RepoPath, Result};
use crate::infra::git::Folder;
use crate::model::import::valid_name;
use crate::model::source::Source;
use crate::model::spec::{self, Kind};
use crate::provider;
use crate::repo::intake::IntakeOutput;
use crate::view::{FileEdit, Report};

/// The folder that the new specs are written to.
pub(super) const SPEC_FOLDER: &str = "trueup";

/// The folder that the example is written to, if the repository has nothing to apply.
const STARTER_FOLDER: &str = "hello";

/// The schema for editors, relative to `SPEC_FOLDER`. Its folder is hidden, so that a source folder of manifests that
/// contains `SPEC_FOLDER` does not take the schema for a manifest.
const SCHEMA_FILE: &str = ".schemas/Environment.json";

/// Writes an Environment for each source folder below `dir` whose files no spec uses yet.
///
/// It never overwrites a file. It does blocking I/O, so it must not be called on an async worker thread.
pub fn init(setup: &Setup, checkout: &Checkout, dir: &RepoPath) -> Result<Report> {
    let existing = read_offline(setup, checkout)?;
    let root = &checkout.root;
    let mut report = Report {
        edited: Some(Vec::new()),
        ..Report::default()
    };

    let (mut candidates, remarks) = find_candidates(&Folder::open(root), dir, &setup.config.limits)?;
    report.add_diagnostics(remarks);
    let is_empty_repository = candidates.is_empty() && report.diagnostics.is_empty() && existing.files.is_empty();
    if is_empty_repository && let Some((provider, starter)) = provider::starter() {
        let folder = dir.child(STARTER_FOLDER);
        let file = folder.child(starter.file_name);
        create_file(root, &file, starter.content, starter.description, &mut report)?;
        candidates.push(Candidate {
            provider,
            source: Source::at(folder),
        });
    }
    let used_files = files_used_by_specs(&existing);
    candidates.retain(|candidate| {
        let files = &candidate.source.files;
        // Only the starter example has no files, because its folder has not been gathered.
        files.is_empty() || files.keys().any(|file| !used_files.contains(file))
    });

    let spec_dir = dir.child(SPEC_FOLDER);
    let mut used_names = environment_names(&existing);
    for candidate in &candidates {
        let source = &candidate.source;
        let name = reserve_name(&name_for_folder(&source.dir, dir, root), &mut used_names);
        let file = spec_dir.child(&format!("{name}.yaml"));
        let description = format!("Environment `{name}`, for `{}`", source.dir);
        create_file(root, &file, &candidate.spec_text(&name, dir), &description, &mut report)?;
        report.add_diagnostics(provider::tooling(candidate.provider).init_notice(
            source,
            &name,
            candidate.resource_name(),
        ));
    }

    let schema_file = spec_dir.join(SCHEMA_FILE)?;
    if !candidates.is_empty() && !root.join(schema_file.as_str()).exists() {
        let schema = format!("{:#}\n", spec::schema(Kind::Environment));
        create_file(root, &schema_file, &schema, "the schema, for editors", &mut report)?;
    }
    Ok(report)
}

/// Loads the specs of a checkout, without fetching anything.
pub(super) fn read_offline(setup: &Setup, checkout: &Checkout) -> Result<IntakeOutput> {
    let loader = CheckoutLoader {
        config: setup.config.clone(),
        check_grants: false,
        mirror: None,
        store: None,
        search_history: false,
    };
    Ok(loader.read(checkout)?.intake)
}

fn files_used_by_specs(existing: &IntakeOutput) -> BTreeSet<&RepoPath> {
    existing
        .branches
        .iter()
        .flat_map(|branch| branch.specs.values())
        .flat_map(|declared| declared.sources.values())
        .flat_map(|source| source.files.keys())
        .collect()
}

fn environment_names(existing: &IntakeOutput) -> BTreeSet<String> {
    existing
        .files
        .keys()
        .filter(|id| id.kind == Kind::Environment)
        .map(|id| id.name.clone())
        .collect()
}

impl Candidate {
    fn resource_name(&self) -> &'static str {
        if provider::capabilities(self.provider).is_stateful {
            "infra"
        } else {
            "app"
        }
    }

    /// Returns the text of an Environment that applies this source, for a file in `SPEC_FOLDER` below `top`.
    fn spec_text(&self, name: &str, top: &RepoPath) -> String {
        let Self { provider, source } = self;
        let needed_options = provider::tooling(*provider).needed_options(source, name);
        let name = quote(name);
        let resource = self.resource_name();
        let relative_dir = format!("../{}", source.dir.below(top).unwrap_or_default());
        let directory_path = quote(relative_dir.trim_end_matches('/'));
        let mut text = format!(
            "\
# yaml-language-server: $schema={SCHEMA_FILE}
apiVersion: trueup/v1
kind: Environment
metadata:
  name: {name}
spec:
  resources:
    - name: {resource}
      provider: {provider}
      repositoryOptions:
        directoryPath: {directory_path}
"
        );
        if let Some(options) = needed_options {
            text += &format!("      providerOptions: {options}\n");
        }
        if let Some(options) = provider::tooling(*provider).example_options(source) {
            text += &format!("      # providerOptions: {options}\n");
        }
        if let Some(first_variable) = source.declared_variables.keys().next() {
            text += &format!("  # It takes: {}\n", list(source.declared_variables.keys(), 12));
            text += "  # variables:\n";
            text += &format!("  #   - {{name: {first_variable}, value: \"\"}}\n");
        }
        text
    }
}

/// Derives an environment's name from the path of its source folder below `top`. For `top` itself, the name comes from
/// the repository's folder on disk.
fn name_for_folder(source_dir: &RepoPath, top: &RepoPath, repository_root: &Path) -> String {
    match source_dir.below(top) {
        Some(relative_path) if !relative_path.is_empty() => valid_name(relative_path),
        _ => valid_name(&repository_root.file_name().unwrap_or_default().to_string_lossy()),
    }
}

/// Returns the first of `base`, `base-2`, `base-3` and so on that is not in `used_names`, and adds it there.
fn reserve_name(base: &str, used_names: &mut BTreeSet<String>) -> String {
    let mut name = base.to_owned();
    let mut number = 1;
    while !used_names.insert(name.clone()) {
        number += 1;
        name = format!("{base}-{number}");
    }
    name
}

/// Creates a file and lists it in the report. Fails if the file exists.
pub(super) fn create_file(
    root: &Path,
    file: &RepoPath,
    content: &str,
    description: &str,
    report: &mut Report,
) -> Result<()> {
    let path = root.join(file.as_str());
    create_new_file(&path, content.as_bytes()).map_err(|error| Diagnostic::io("create", &path, error))?;
    report.edited.get_or_insert_default().push(FileEdit {
        file: file.to_string(),
        change: description.to_owned(),
    });
    Ok(())
}
