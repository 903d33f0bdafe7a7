use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Checkout, read_offline};
use crate::app::Setup;
use crate::base::{BlobId, Blobs, Diagnostic, Limits, RepoPath, Result, Severity};
use crate::intake::Locator;
use crate::resolve::{Blueprint, Wanted};
use crate::spec::{self, Kind, SpecId};
use crate::view::Report;

/// Reads the whole repository, since specs refer to each other, and reports what touches `paths`.
/// Returns how many specs those hold, too.
pub async fn validate(
    setup: &Setup,
    checkout: Checkout,
    paths: &[RepoPath],
    shutdown: &CancellationToken,
) -> Result<(Report, usize)> {
    let (root, scope) = (checkout.root.clone(), checkout.scope.clone());
    let (reading, tools) = read_offline(setup, checkout, None, shutdown).await?;
    let (taken, generation) = (&reading.taken, &reading.taken.generation);
    let is_asked = |file: &RepoPath| paths.iter().any(|path| path == file || file.below(path).is_some());
    let asked: BTreeSet<&SpecId> = taken.files.iter().filter(|(_, file)| is_asked(file)).map(|(id, _)| id).collect();
    let is_used =
        |blueprint: &Blueprint| blueprint.managed().any(|(_, managed)| managed.source.files.keys().any(is_asked));
    let envs = generation.envs.iter().filter(|(id, _)| {
        asked.contains(&SpecId::new(Kind::Environment, &id.project, &id.declared().name))
            || generation.blueprint(id).is_some_and(|blueprint| {
                is_used(blueprint) || blueprint.templates.iter().any(|template| asked.contains(&template.spec.id))
            })
    });
    let mut found: Vec<Diagnostic> = Vec::new();
    for (_, want) in envs.clone() {
        found.extend(if let Wanted::Held(errors) = &want.wanted { &errors[..] } else { &[] }.iter().cloned());
    }
    let faulty = taken.branches.iter().flat_map(|branch| branch.broken.iter().chain(&branch.refused));
    found.extend(faulty.filter(|(id, _)| asked.contains(id)).flat_map(|(_, errors)| errors.clone()));
    let blueprints: Vec<&Blueprint> = envs.filter_map(|(id, _)| Some(&**generation.blueprint(id)?)).collect();
    found.extend(crate::run::check_objects(&tools, generation, &blueprints).await);
    for path in paths.iter().filter(|path| {
        root.join(path.as_str()).is_file() && !taken.record.spec_files.values().any(|files| files.contains(path))
    }) {
        let is_source = taken
            .branches
            .iter()
            .flat_map(|branch| branch.specs.values())
            .flat_map(|d| d.sources.values())
            .any(|source| source.files.contains_key(path));
        found.extend(if is_source {
            Vec::new()
        } else {
            alone(&root.join(path.as_str()), path, &setup.config.limits)?
        });
    }
    let count = if asked.is_empty() { blueprints.len() } else { asked.len() };
    let is_whole = paths.iter().any(|path| path.is_root() || Some(path) == scope.as_ref());
    let mut reading = reading;
    reading.taken.locator.locate(&mut found);
    let mut report = reading.report(Vec::new(), false);
    report.diagnostics.retain(|found| {
        is_whole || found.file.as_ref().is_none_or(|file| RepoPath::parse(file).is_ok_and(|file| is_asked(&file)))
    });
    report.add(found);
    // Freeing thousands of blueprints takes a while, and nobody need wait for it.
    tokio::task::spawn_blocking(move || drop((reading, tools)));
    Ok((report, count))
}

/// Each file alone, with no references followed. Returns how many files were read, too.
pub fn validate_documents(paths: &[PathBuf], limits: &Limits) -> Result<(Report, usize)> {
    let mut files = Vec::new();
    for path in paths {
        let below = ignore::WalkBuilder::new(path)
            .add_custom_ignore_filename(crate::intake::IGNORE_FILE)
            .sort_by_file_name(Ord::cmp)
            .build();
        for entry in below {
            let entry = entry.map_err(|error| Diagnostic::io("read", path, error))?;
            let is_document =
                entry.depth() == 0 || RepoPath::root().child(&entry.file_name().to_string_lossy()).is_yaml_or_json();
            files.extend((is_document && !entry.path().is_dir()).then(|| entry.into_path()));
        }
    }
    let mut report = Report::default();
    let mut found = Vec::new();
    for file in &files {
        found.extend(alone(file, &RepoPath::root().child(&file.to_string_lossy()), limits)?);
    }
    // Nothing runs here, so what trueup would not act on is no fault of the document's.
    found.iter_mut().filter(|found| found.code == "unsupported").for_each(|found| found.severity = Severity::Warning);
    report.add(found);
    Ok((report, files.len()))
}

fn alone(file: &std::path::Path, name: &RepoPath, limits: &Limits) -> Result<Vec<Diagnostic>> {
    let bytes: Arc<[u8]> = std::fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?.into();
    let mut read = spec::read(name, BlobId::default(), &bytes, true, limits);
    if read.foreign {
        let other = match crate::source::check_alone(name, &bytes, limits) {
            Ok(Some(faults)) => faults,
            Err(error)
                if read.holds_specs()
                    || error.code != "invalid-manifest"
                    || String::from_utf8_lossy(&bytes).contains("apiVersion") =>
            {
                vec![error]
            }
            _ => Diagnostic::warning(
                "not-a-spec",
                "this file holds no spec, manifest or template, so only its syntax was checked",
            )
            .help("a spec has `apiVersion: trueup/v1`")
            .into(),
        };
        read.diagnostics.extend(
            other
                .into_iter()
                .map(|found| if found.file.is_some() { found } else { found.in_file(name, BlobId::default()) }),
        );
    }
    Locator::new(Arc::new(OneFile(bytes)), read.sensitive.into_iter().collect(), *limits).locate(&mut read.diagnostics);
    Ok(read.diagnostics)
}

struct OneFile(Arc<[u8]>);

impl Blobs for OneFile {
    fn size(&self, _: BlobId) -> Result<usize> {
        Ok(self.0.len())
    }

    fn read(&self, _: BlobId) -> Result<Arc<[u8]>> {
        Ok(self.0.clone())
    }
}
