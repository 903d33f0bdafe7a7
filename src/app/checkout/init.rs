//! The `init` command, which writes an Environment for each folder that a provider could apply.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::Checkout;
use super::read::CheckoutLoader;
use crate::app::Setup;
use crate::base::text::list;
use crate::base::yaml::quote;
use crate::base::{BlobId, Diagnostic, EntryKind, Limits, RepoPath, Result, Severity, Tree};
use crate::infra::git::Folder;
use crate::model::source::{Gatherer, ScanCache, Source, SourceSettings, SpecStatus};
use crate::model::spec::{self, Kind, ProviderId};
use crate::provider::{self, Detection, FolderListing};
use crate::repo::intake::IntakeOutput;
use crate::view::{FileEdit, Report};

/// The folder that the new specs are written to.
const SPEC_FOLDER: &str = "trueup";

/// The folder that the example is written to, if the repository has nothing to apply.
const STARTER_FOLDER: &str = "hello";

/// The schema for editors, relative to `SPEC_FOLDER`. Its folder is hidden, so that a source folder of manifests that
/// contains `SPEC_FOLDER` does not take the schema for a manifest.
const SCHEMA_FILE: &str = ".schemas/Environment.json";

const MAX_NAME_CHARS: usize = 100;

/// A folder that a provider could apply.
struct Candidate {
    provider: ProviderId,
    source: Source,
}

/// Writes an Environment for each source folder below `dir` whose files no spec uses yet.
///
/// It never overwrites a file. It does blocking I/O, so it must not be called on an async worker thread.
pub fn init(setup: &Setup, checkout: &Checkout, dir: &RepoPath) -> Result<Report> {
    let basis = CheckoutLoader {
        config: setup.config.clone(),
        check_grants: false,
        mirror: None,
        store: None,
        search_history: false,
    };
    let existing = basis.read(checkout)?.intake;
    let root = &checkout.root;
    let mut report = Report {
        edited: Some(Vec::new()),
        ..Report::default()
    };

    let mut candidates = find_candidates(&Folder::open(root), dir, &setup.config.limits, &mut report)?;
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

/// Returns the folders below `top` that can be applied, except those that are part of another source of the same
/// provider. Adds a warning to `report` for each folder that a provider recognises but cannot use.
fn find_candidates(tree: &dyn Tree, top: &RepoPath, limits: &Limits, report: &mut Report) -> Result<Vec<Candidate>> {
    let Search { candidates, failures } = search(tree, top, limits)?;
    for (dir, error) in failures {
        if !candidates.iter().any(|candidate| candidate.includes_files_of(&dir)) {
            let mut warning = error.context(format!("`{dir}` has no spec"));
            warning.severity = Severity::Warning;
            report.add_diagnostics([warning]);
        }
    }
    let nested_dirs: BTreeSet<RepoPath> = candidates
        .iter()
        .filter(|inner| {
            candidates
                .iter()
                .any(|outer| outer.provider == inner.provider && outer.includes_files_of(&inner.source.dir))
        })
        .map(|inner| inner.source.dir.clone())
        .collect();
    Ok(candidates
        .into_iter()
        .filter(|candidate| !nested_dirs.contains(&candidate.source.dir))
        .collect())
}

/// The folders that providers have recognised.
#[derive(Default)]
struct Search {
    candidates: Vec<Candidate>,
    /// Each folder that could not be gathered, with its first error.
    failures: Vec<(RepoPath, Diagnostic)>,
}

/// Offers `top` and its visible subfolders to the providers, depth first, and gathers each that one recognises.
fn search(tree: &dyn Tree, top: &RepoPath, limits: &Limits) -> Result<Search> {
    let mut result = Search::default();
    let mut scans = ScanCache::default();
    let mut pending = vec![top.clone()];
    while let Some(dir) = pending.pop() {
        let entries = tree.entries(&dir)?;
        let folder = FolderListing {
            tree,
            dir: &dir,
            entries: &entries,
            limits,
        };
        if let Some((provider, detection)) = provider::detect(&folder) {
            if detection == Detection::Library {
                continue;
            }
            match gather(&folder, provider, &mut scans) {
                Ok(source) if source.files.is_empty() => {}
                Ok(source) => result.candidates.push(Candidate { provider, source }),
                Err(errors) => {
                    if let Some(error) = errors.into_iter().next() {
                        result.failures.push((dir.clone(), error));
                    }
                }
            }
            if detection == Detection::SourceWithSubfolders {
                continue;
            }
        }
        for entry in entries.iter().rev() {
            if entry.kind == EntryKind::Dir && !entry.name.starts_with('.') {
                pending.push(dir.child(&entry.name));
            }
        }
    }
    Ok(result)
}

/// Gathers a folder as intake would for a spec that has no settings.
fn gather(folder: &FolderListing<'_>, provider: ProviderId, scans: &mut ScanCache) -> Result<Source, Vec<Diagnostic>> {
    let tree = folder.tree;
    let limits = folder.limits;
    let mut spec_status = |path: &RepoPath, blob: BlobId| {
        let file = spec::read(path, blob, &tree.read(blob)?, false, limits);
        if file.has_other_content {
            Ok(SpecStatus::Other)
        } else {
            Ok(SpecStatus::OnlySpecs)
        }
    };
    let gatherer = Gatherer {
        tree,
        limits,
        scans,
        spec_status: &mut spec_status,
    };
    gatherer.gather(provider::capabilities(provider), &SourceSettings::default(), folder.dir)
}

impl Candidate {
    /// Returns whether this source uses a file that is directly in `dir`, a folder other than its own.
    fn includes_files_of(&self, dir: &RepoPath) -> bool {
        self.source.dir != *dir && self.source.files.keys().any(|file| file.parent() == *dir)
    }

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
    let path = match source_dir.below(top) {
        Some(relative_path) if !relative_path.is_empty() => relative_path.to_lowercase(),
        _ => repository_root
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase(),
    };
    let words: Vec<&str> = path
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() {
        "app".into()
    } else {
        words.join("-").chars().take(MAX_NAME_CHARS).collect()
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
fn create_file(root: &Path, file: &RepoPath, content: &str, description: &str, report: &mut Report) -> Result<()> {
    let path = root.join(file.as_str());
    let write = || -> io::Result<()> {
        fs::create_dir_all(root.join(file.parent().as_str()))?;
        File::create_new(&path)?.write_all(content.as_bytes())
    };
    write().map_err(|error| Diagnostic::io("create", &path, error))?;
    report.edited.get_or_insert_default().push(FileEdit {
        file: file.to_string(),
        change: description.to_owned(),
    });
    Ok(())
}
