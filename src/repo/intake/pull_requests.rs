//! Reads the sources of a pull request's Environments from its head. Every spec still comes from the stage's branch.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Intake;
use super::sources::SourceContext;
use super::stage_cache::StageCache;
use crate::base::{Checkout, Code, Diagnostic, RepoPath};
use crate::model::catalog::{Branch, Catalog, Declared, Ledger};
use crate::model::resolve::PullGenerator;
use crate::model::spec::{Body, Kind, Spec};

impl Intake<'_> {
    pub(super) fn attach_pull_request_sources(
        &mut self,
        branch: &mut Branch,
        expected_files: &BTreeSet<RepoPath>,
        ledger: &Ledger,
        stage_cache: &mut StageCache,
    ) {
        for id in Vec::from_iter(branch.pull_environments.keys().cloned()) {
            let Some(spec) = branch.specs.get(&id).map(|declared| declared.spec.clone()) else {
                continue;
            };
            let Some(pull) = spec.pull().filter(|_| !self.is_for_other_stage(&spec, &branch.stage)) else {
                continue;
            };
            stage_cache.has_uncached_sources = true;
            let tree = match self.blobs.open(&Checkout::Commit(pull.commit.clone())) {
                Ok(tree) => tree,
                Err(error) => {
                    branch.report(&id, error.at(spec.origin.at("/spec")).into());
                    continue;
                }
            };
            let mut context = SourceContext::new(&*tree, expected_files, ledger);
            context.pull_head = Some(pull.commit.clone());
            let own = self.read_sources(&spec, branch, &mut context);
            let mut declared = Declared::clone(&own.declared);
            let mut diagnostics = own.diagnostics;
            for template in templates_of(&spec, branch, ledger) {
                let read = self.read_sources(&template, branch, &mut context);
                diagnostics.extend(read.diagnostics);
                for (key, source) in &read.declared.sources {
                    declared
                        .sources
                        .insert(Declared::template_source_key(&template, key), source.clone());
                }
            }
            branch.specs.insert(id.clone(), Arc::new(declared));
            branch.report(&id, diagnostics);
        }
    }

    /// Warns of each `pullRequests` generator if the config file lets the daemon see no pull request.
    pub(super) fn warn_of_missing_forge(&self, branch: &Branch) -> Vec<Diagnostic> {
        let has_reviews = self
            .config
            .forge
            .as_ref()
            .is_some_and(|forge| forge.reviews != Some(false));
        if has_reviews || !self.check_grants {
            return Vec::new();
        }
        let warn = |generator: PullGenerator| {
            Diagnostic::warning(
                Code::IgnoredKey,
                "`pullRequests` finds nothing, since the daemon follows none",
            )
            .help("give the config file a `forge`, and leave its `reviews` on")
            .at(branch.specs[&generator.set].spec.origin.at("/spec/each"))
        };
        generators(std::slice::from_ref(branch)).into_iter().map(warn).collect()
    }
}

/// Returns the `pullRequests` generators of all valid sets.
pub(super) fn generators(branches: &[Branch]) -> Vec<PullGenerator> {
    let mut generators = Vec::new();
    for branch in branches {
        for declared in branch.of_kind(Kind::EnvironmentSet) {
            if let Body::EnvironmentSet(set) = &declared.spec.body
                && let Some((name, options)) = set.pull_requests()
            {
                generators.push(PullGenerator {
                    stage: branch.stage.clone(),
                    set: declared.spec.id.clone(),
                    name: name.clone(),
                    options: options.clone(),
                    exclusions: set.exclude.clone(),
                });
            }
        }
    }
    generators
}

/// Returns the templates that an Environment uses at the versions that the branch declares. An older version has no
/// folder on the branch, and so none in a pull request.
fn templates_of(environment: &Spec, branch: &Branch, ledger: &Ledger) -> Vec<Arc<Spec>> {
    let catalog = Catalog {
        ledger,
        branch,
        trunk: branch,
        assume_in_use: true,
    };
    let find = |kind: Kind, name: &str, pinned: Option<&str>, user: &Spec| {
        let template = &catalog
            .find(kind, name, &user.id.project, &user.origin.at(""))
            .ok()?
            .spec;
        (pinned.is_none() || pinned == template.version()).then(|| template.clone())
    };
    let mut templates = Vec::new();
    if let Body::Environment(body) = &environment.body
        && let Some(template) = &body.template
    {
        templates.extend(find(
            Kind::EnvironmentTemplate,
            &template.name,
            template.pinned_version(),
            environment,
        ));
    }
    let owners = templates.clone();
    for owner in owners.iter().map(Arc::as_ref).chain([environment]) {
        for entry in owner.resources().iter().filter(|entry| entry.uses_template()) {
            templates.extend(find(
                Kind::ResourceTemplate,
                entry.refers_to(),
                entry.pinned_version(),
                owner,
            ));
        }
    }
    templates
}
