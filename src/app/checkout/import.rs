//! The `import` command, which writes specs for what Flux, Argo CD or Atlantis deploys from a checkout.

use std::collections::BTreeMap;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::import_workspace::CheckoutWorkspace;
use super::init::{SPEC_FOLDER, create_file, read_offline};
use super::{Checkout, Scratch};
use crate::app::{Setup, interrupted, run_blocking};
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, EnvId, Json, RepoPath, Result, Tree, tree, yaml};
use crate::model::import::{Entry, ExistingSpecs, IMPORTED_FROM, Import, Status};
use crate::model::resolve::Wanted;
use crate::model::spec::{Kind, SpecId};
use crate::repo::intake::IntakeOutput;
use crate::view::Report;

/// Imports what is below `dir`. It never changes a file that exists. With `is_live`, it reads the cluster too.
pub async fn import(
    setup: Setup,
    checkout: Checkout,
    dir: RepoPath,
    is_live: bool,
    shutdown: &CancellationToken,
) -> Result<Report> {
    let runtime = Handle::current();
    let stop = shutdown.clone();
    run_blocking(shutdown, move || {
        let scratch = Scratch::new(&setup)?;
        let workspace = CheckoutWorkspace::new(&setup, &checkout, &scratch.mirror, is_live, runtime, stop.clone());
        let connections: Vec<String> = setup.config.connections.keys().cloned().collect();
        let import = Import {
            workspace: &workspace,
            tree: &*workspace.working_tree,
            dir: &dir,
            spec_dir: &dir.child(SPEC_FOLDER),
            origin: &workspace.origin,
            connections: &connections,
        };
        let existing = existing_specs(&read_offline(&setup, &checkout)?, &*workspace.working_tree, &setup);
        let mut outcome = import.run(&existing)?;
        // A rendering that was cut short would pass for an object that needs work.
        if stop.is_cancelled() {
            return Err(interrupted());
        }

        let mut report = Report {
            edited: Some(Vec::new()),
            ..Report::default()
        };
        for file in &outcome.files {
            create_file(
                &checkout.root,
                &file.path,
                &file.content,
                &file.description,
                &mut report,
            )?;
        }
        add_validation_errors(&mut outcome.entries, &read_offline(&setup, &checkout)?);
        if workspace.origin.url.is_none() && !outcome.entries.is_empty() {
            let message = "this checkout has no remote `origin`, so every address was taken for another repository";
            report.add_diagnostics([Diagnostic::warning(Code::Import, message).help("add it with `git remote add`")]);
        }
        report.imported = Some(outcome.entries);
        Ok(report)
    })
    .await?
}

/// Lists the specs of the default project. It reads their files again, so that a spec with errors counts too.
fn existing_specs(intake: &IntakeOutput, tree: &dyn Tree, setup: &Setup) -> ExistingSpecs {
    let mut existing = ExistingSpecs::default();
    let mut documents_by_file = BTreeMap::new();
    let read = |file: &RepoPath| -> Option<Vec<Json>> {
        let found = tree::find(tree, file).ok()??;
        let bytes = tree.read(tree.blob(&found.path, &found.entry).ok()?).ok()?;
        let nodes = yaml::parse(&yaml::decode(&bytes).ok()?, &setup.config.limits).ok()?;
        Some(nodes.iter().filter_map(|node| node.to_json().ok()).collect())
    };
    for (id, file) in &intake.files {
        let documents = documents_by_file
            .entry(file)
            .or_insert_with(|| read(file).unwrap_or_default());
        let is_spec = |document: &&Json| document["kind"] == id.kind.name() && document["metadata"]["name"] == id.name;
        let document = documents.iter().find(is_spec).cloned().unwrap_or_default();
        if let Some(from) = document["metadata"]["annotations"][IMPORTED_FROM].as_str() {
            existing
                .imported
                .insert(from.to_owned(), (id.name.clone(), file.clone()));
        }
        if id.project == DEFAULT_PROJECT {
            existing.names.insert((id.kind, id.name.clone()));
            if let Some(url) = document["spec"]["endpoint"].as_str() {
                existing.repositories.insert(url.to_owned(), id.name.clone());
            }
        }
    }
    existing
}

/// Takes back `exact` from each entry whose Environment is not valid.
fn add_validation_errors(entries: &mut [Entry], intake: &IntakeOutput) {
    for entry in entries.iter_mut().filter(|entry| entry.status == Status::Exact) {
        let Some(name) = &entry.environment else { continue };
        let id = SpecId::new(Kind::Environment, DEFAULT_PROJECT, name);
        let mut errors: Vec<&Diagnostic> = intake
            .branches
            .iter()
            .filter_map(|branch| branch.broken.get(&id))
            .flatten()
            .collect();
        if let Some(env) = intake.generation.envs.get(&EnvId::new(DEFAULT_PROJECT, name))
            && let Wanted::Invalid(own_errors) = &env.wanted
        {
            errors.extend(own_errors.iter());
        }
        if let Some(error) = errors.first() {
            entry.status = Status::NeedsWork;
            entry.notes.insert(
                0,
                format!("`trueup validate` finds an error in its spec: {}", error.headline()),
            );
        }
    }
}
